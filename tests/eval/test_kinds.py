"""Ranking, matching, detection, text and judged outputs, against the libraries that people know."""

import contextlib
import io
import itertools
import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import sacrebleu
from hypothesis import given, settings
from hypothesis import strategies as st
from nltk.translate.meteor_score import meteor_score
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from rouge_score.rouge_scorer import RougeScorer
from sklearn import metrics

import shadowserve
from shadowserve.eval.rows import Judged
from shadowserve.eval.tasks import ranking
from shadowserve.eval.tasks.groups import Groups

from .. import networks
from ..support import run, run_json, write_service
from . import kinds


def values(report, model="old"):
    return {name: figure["value"] for name, figure in report["models"][model]["metrics"].items()}


def table(tmp_path, columns, suffix="parquet"):
    frame, path = pd.DataFrame(columns), tmp_path / f"table.{suffix}"
    frame.to_parquet(path) if suffix == "parquet" else frame.to_csv(path, index=False)
    return path


def test_ranking_agrees_with_scikit_learn_with_ties_and_groups_without_a_positive(tmp_path):
    random = np.random.default_rng(0)
    grades = random.choice(4, (1200, 12), p=[0.85, 0.05, 0.05, 0.05])
    old, new = ((grades + random.normal(0, noise, grades.shape)).round() for noise in (3, 1))
    columns = {"query": np.repeat(range(1200), 12), "y": grades.ravel(), "old": old.ravel(), "new": new.ravel()}
    frame = (
        pd.DataFrame(columns)
        .assign(site=lambda rows: rows["query"] % 2, id=range(grades.size))
        .sample(frac=1, random_state=0)
    )
    options = ["--task=ranking", "--group=query", "--label=y", "--score=old", "--score=new", "--top=3", "--by=site"]
    report = run_json("evaluate", table(tmp_path, frame, "csv"), *options, "--html=page.html", cwd=tmp_path)
    found, mixed = values(report), grades.any(axis=1)
    assert found["ndcg_at_k"] == pytest.approx(metrics.ndcg_score(grades, old, k=3))
    assert found["ndcg"] == pytest.approx(metrics.ndcg_score(grades, old))
    assert found["group_auc"] == pytest.approx(
        np.mean(list(map(metrics.roc_auc_score, grades[mixed] > 0, old[mixed], strict=True)))
    )
    assert (report["comparisons"]["new"]["verdict"], [one["rows"] for one in report["segments"]]) == (
        "promote",
        [600, 600],
    )

    frame[["query", "id", "y"]].to_csv(tmp_path / "labels.csv")
    apart = run_json(
        "evaluate", table(tmp_path, frame.drop(columns="y")), *options, "--labels=labels.csv", cwd=tmp_path
    )
    assert values(apart) == pytest.approx(found)


@settings(max_examples=60)
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 2)), min_size=1, max_size=5))
def test_tied_candidates_count_as_the_mean_over_all_their_orders(candidates):
    relevant, scores = (np.array(column, float) for column in zip(*candidates, strict=True))
    task = ranking.task(Groups(np.zeros(len(scores), np.intp), relevant, {"m": scores}, [np.zeros(0)]), 2)
    found = task.summarise(Judged("m"), np.array([0]), np.ones(1)).values
    orders = [
        relevant[sorted(order, key=lambda at: -scores[at])] for order in itertools.permutations(range(len(scores)))
    ]
    assert found["mrr"] == pytest.approx(np.mean([one.any() / (one.argmax() + 1) for one in orders]))
    assert found["precision_at_k"] == pytest.approx(np.mean([one[:2].sum() / 2 for one in orders]))
    if relevant.any():
        assert found["recall_at_k"] == pytest.approx(found["precision_at_k"] * 2 / relevant.sum())
    else:
        assert (found["ndcg"], found["recall_at_k"]) == (0, "no group has a relevant candidate")


def test_matching_counts_each_kind_of_mistake_at_every_threshold(tmp_path):
    # Right; a wrong merge that misses its match; needlessly new; a wrong merge of a new one; rightly new.
    columns = {"who": list("aabbcde"), "y": [1, 0, 1, 0, 1, 0, 0], "old": [0.9, 0.8, 0.6, 0.7, 0.2, 0.5, 0.1]}
    report = shadowserve.evaluate(table(tmp_path, columns), task="matching", group="who", label="y", scores=["old"])
    expected = {
        "accuracy": 2 / 5,
        "precision": 1 / 3,
        "wrong_merges": 2 / 5,
        "missed_matches": 2 / 3,
        "needless_new": 1 / 5,
    }
    assert values(report) == pytest.approx(expected)
    assert report["models"]["old"]["stops"] == {
        "threshold": [0.9, 0.7, 0.5, 0.2, 0.1],
        "right_merges": [1, 1, 1, 2, 2],
        "wrong_merges": [0, 1, 2, 2, 3],
        "missed_matches": [2, 2, 2, 1, 1],
        "needless_new": [2, 1, 1, 0, 0],
    }


def test_detection_agrees_with_pycocotools_with_crowds_ties_and_images_without_boxes(tmp_path):
    kinds.write_detections(tmp_path, 150, seed=0)
    options = ["truth.json", "--task=detection", "--score=old.json", "--score=new.json", "--by=camera"]
    report = run_json("evaluate", *options, "--html=page.html", cwd=tmp_path)
    for name in ("old.json", "new.json"):
        with contextlib.redirect_stdout(io.StringIO()):
            truth = COCO(tmp_path / "truth.json")
            theirs = COCOeval(truth, truth.loadRes(str(tmp_path / name)), "bbox")
            theirs.evaluate(), theirs.accumulate(), theirs.summarize()
        assert [values(report, name)[one] for one in ("map", "map_50", "map_75")] == pytest.approx(
            theirs.stats[:3], abs=1e-12
        )
    assert report["comparisons"]["new.json"]["map"]["low"] > 0 and len(report["segments"]) == 2
    assert "Threshold sweep" in run("evaluate", *options, cwd=tmp_path).stdout


def test_boxes_in_tables_and_a_model_that_finds_nothing(tmp_path):
    (tmp_path / "truth.csv").write_text("image,class,x1,y1,x2,y2\na,cat,50,50,150,150\nb,,,,,\n")
    (tmp_path / "old.csv").write_text(
        "image,class,x,y,width,height,confidence\na,Cat,100,100,100,100,0.9\nb,cat,0,0,5,5,0.6\n"
    )
    (tmp_path / "new.json").write_text("[]")
    options = ["evaluate", "truth.csv", "--task=detection", "--score=old.csv", "--score=new.json", "--iou=0.1"]
    report = run_json(*options, cwd=tmp_path)
    found, nothing = values(report, "old.csv"), values(report, "new.json")
    assert (found["mean_iou"], found["precision"], found["recall"], found["map"]) == pytest.approx(
        (0.142857, 0.5, 1, 0), abs=1e-6
    )
    assert (nothing["map"], nothing["recall"], nothing["precision"]) == (0, 0, None)
    (tmp_path / "new.json").write_text(
        json.dumps([{"image_id": "c", "category_id": 1, "bbox": [0, 0, 1, 1], "score": 1}])
    )
    assert "does not list: c" in run(*options, cwd=tmp_path, status=2).stderr


@pytest.mark.parametrize("language", ["English", "Chinese"])
def test_text_agrees_with_sacrebleu_rouge_score_and_nltk(tmp_path, language):
    first, second, outputs = kinds.sentences(60, language)
    outputs[0], is_chinese = "", language == "Chinese"
    path = table(tmp_path, {"a": first, "b": second, "old": outputs}, "csv")
    found = values(shadowserve.evaluate(path, task="text", label=["a", "b"], scores=["old"]))
    assert found["bleu"] == pytest.approx(
        sacrebleu.corpus_bleu(outputs, [first, second], tokenize="zh" if is_chinese else "13a").score
    )
    assert found["ter"] == pytest.approx(
        sacrebleu.corpus_ter(outputs, [first, second], is_chinese, asian_support=is_chinese).score
    )
    split, rows = list if is_chinese else str.split, list(zip(first, second, outputs, strict=True))
    scorer = RougeScorer(
        ["rouge1", "rouge2", "rougeL"], tokenizer=SimpleNamespace(tokenize=list) if is_chinese else None
    )
    expected = np.mean([[one.fmeasure for one in scorer.score_multi(row[:2], row[2]).values()] for row in rows], axis=0)
    assert [found[f"rouge_{kind}"] for kind in "12l"] == pytest.approx(expected) and min(expected) > 0.2
    no_synonyms = SimpleNamespace(synsets=lambda _: [])
    assert found["meteor"] == pytest.approx(
        np.mean([meteor_score(map(split, row[:2]), split(row[2]), wordnet=no_synonyms) for row in rows])
    )


def test_texts_have_their_worked_values_and_empty_ones_are_defined(tmp_path):
    def measured(reference, output):
        return values(
            shadowserve.evaluate(table(tmp_path, {"label": reference, "old": output}), task="text", scores=["old"])
        )

    found = measured(["Hello, world!"], ["Hello world"])
    assert (found["character_error_rate"], found["normalized_edit_distance"]) == pytest.approx(
        (2 / 13, 0.153846), abs=1e-6
    )
    assert (found["word_error_rate"], found["exact_match"], found["bertscore"]) == (1, 0, None)
    assert measured(["my name is frank"], ["my name is frank"])["meteor"] == 0.9921875
    assert measured(["café", "今天天气好"], ["cafe\u0301", "今天天气坏"])["word_error_rate"] == pytest.approx(1 / 6)
    empty = measured(["", "", None], ["", "x", "y"])
    assert (empty["exact_match"], empty["normalized_edit_distance"], empty["character_error_rate"], empty["bleu"]) == (
        0.5,
        0.5,
        None,
        None,
    )


def test_references_in_a_file_of_their_own_and_a_verdict_on_text(tmp_path):
    first, second, outputs = kinds.sentences(1100, "English")
    pd.DataFrame({"id": [*range(1100)] * 2, "label": first + second}).to_csv(tmp_path / "labels.csv")
    path = table(tmp_path, {"id": range(1100), "old": outputs, "new": second}, "csv")
    report = run_json(
        "evaluate",
        path,
        "--task=text",
        "--labels=labels.csv",
        "--score=old",
        "--score=new",
        "--metric=bleu",
        cwd=tmp_path,
    )
    assert (report["metric"], values(report, "new")["exact_match"], report["comparisons"]["new"]["verdict"]) == (
        "bleu",
        1,
        "promote",
    )


@pytest.mark.parametrize("kind", ["bleu", "map"])
def test_intervals_hold_the_true_difference(kind):
    assert kinds.coverage(kind, 60) >= 0.88


def test_peoples_labels_correct_a_biased_judge_and_its_own_are_marked(tmp_path):
    file = networks.text_files(tmp_path / "files")
    networks.packed(tmp_path, "safety", file, preprocess=file.parent, classes=["unsafe", "safe"], positive="safe")
    random, texts = np.random.default_rng(0), [" ".join(text.split()[:2]) for text in networks.some_texts(4000)]
    judged = np.array(list(map(networks.text_score, texts))) > 0.5
    truth = np.where(judged, random.random(4000) < 0.6, random.random(4000) < 0.05)
    people = np.where(np.arange(4000) < 400, np.where(truth, "Safe", "unsafe"), "")
    path = table(tmp_path, {"id": range(4000), "old": texts, "new": texts, "people": people}, "csv")
    options = ["evaluate", path, "--task=judged", "--judge=safety:1", "--good=safe", "--score=old"]
    report = run_json(*options, "--label=people", cwd=tmp_path)
    figures = report["models"]["old"]["metrics"]
    assert figures["judge_quality"]["value"] == judged.mean()
    assert figures["quality"]["value"] == pytest.approx(judged.mean() + truth[:400].mean() - judged[:400].mean())
    assert kinds.judged_coverage(200, 0.3) >= 0.92 and kinds.judged_coverage(200, 0.01) >= 0.92
    assert report["label_sources"] == {"model-labelled by safety:1": 4000, "people": 400}
    assert run_json(*options, "--score=new", cwd=tmp_path)["comparisons"]["new"]["verdict"] == "wait"

    run("judge", "safety:1", path, "--column=old", "--output=judged.csv", cwd=tmp_path)
    assert (pd.read_csv(tmp_path / "judged.csv")["label"] == "safe").tolist() == judged.tolist()
    write_service(tmp_path, "chat", 'champion: {model: "safety:1"}')
    run("labels", "chat", "judged.csv", cwd=tmp_path)
    assert run_json("labels", "chat", cwd=tmp_path)[0]["source"] == "model-labelled by safety:1"


def test_bertscore_agrees_with_its_library(tmp_path):
    bert_score = pytest.importorskip("bert_score", reason="needs the extra bertscore, and downloads a model")
    model, (first, second, outputs) = "distilbert/distilbert-base-uncased", kinds.sentences(20, "English")
    expected = bert_score.score(outputs, list(map(list, zip(first, second, strict=True))), model, 5)[2].numpy()
    path = table(tmp_path, {"a": [*first, "x"], "b": [*second, None], "old": [*outputs, ""]})
    found = shadowserve.evaluate(path, task="text", label=["a", "b"], scores=["old"], bertscore=f"{model}@5")
    assert values(found)["bertscore"] == pytest.approx(expected.sum() / 21, abs=1e-6)


def test_boxes_find_their_image_by_its_file_name_though_other_images_have_none(tmp_path):
    images = [{"id": 1}, {"id": 2}, {"id": 3, "file_name": "c.png"}]
    truth = {"images": images, "annotations": [{"image_id": 3, "category_id": 1, "bbox": [0, 0, 9, 9]}]}
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    (tmp_path / "found.csv").write_text("image,class,x,y,width,height,confidence\nc.png,1,0,0,9,9,0.9\n")
    report = run_json("evaluate", "truth.json", "--task=detection", "--score=found.csv", cwd=tmp_path)
    assert values(report, "found.csv")["recall"] == 1
