"""Ranking and matching through the gateway, and the steps that compare a subject with a candidate."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import distance
from sklearn.metrics import ndcg_score
from xgboost import XGBClassifier, XGBRanker

import shadowserve

from ..support import ROOT, Gateway, exported, run, run_json, write_service

STEPS = """
steps:
  - {step: difference, column: subject.age, other: candidate.age, into: gap, absolute: true}
  - {step: edit_distance, column: subject.name, other: candidate.name, into: edits, ignore_case: true}
  - {step: same_category, column: subject.city, other: candidate.city, into: same}
  - {step: euclidean, column: subject.place, other: candidate.place, into: straight}
  - {step: manhattan, column: subject.place, other: candidate.place, into: blocks}
  - {step: cosine, column: subject.place, other: candidate.place, into: angle}
features: [gap, edits, same, straight, blocks, angle, visits]
"""


def person(random):
    name = "".join(random.choice(list("abc"), 4))
    return {
        "age": int(random.integers(20, 40)),
        "name": name,
        "city": str(random.integers(3)),
        "place": random.normal(size=3).tolist(),
    }


def requests(count, seed):
    random = np.random.default_rng(seed)
    for number in range(count):
        others = [
            {"id": f"c{at}", "features": person(random) | {"visits": at, "secret": "hidden-value"}} for at in range(6)
        ]
        yield {"id": f"r{number}", "features": person(random), "candidates": others}


def pairs(some):
    def row(subject, other):
        return {f"subject.{key}": subject[key] for key in subject} | {f"candidate.{key}": other[key] for key in subject}

    return [
        row(one["features"], other["features"]) | {"visits": at}
        for one in some
        for at, other in enumerate(one["candidates"])
    ]


def test_pair_features_are_what_scipy_computes_and_a_missing_side_is_missing(tmp_path):
    (steps := tmp_path / "steps.yaml").write_text(STEPS)
    rows = pairs(requests(5, 0))
    rows[0] |= {"subject.name": "Kitten", "candidate.name": "sitting", "subject.city": 1, "candidate.city": "1"}
    rows[1] = dict.fromkeys(rows[1]) | {"subject.age": 3}
    made = shadowserve.make_features(steps, rows)
    assert made[0, 1:3].tolist() == [3, 1] and np.isnan(made[1]).all()
    for row, line in zip(rows[2:], made[2:], strict=True):
        places = [
            measure(row["subject.place"], row["candidate.place"])
            for measure in (distance.euclidean, distance.cityblock, distance.cosine)
        ]
        expected = [
            abs(row["subject.age"] - row["candidate.age"]),
            row["subject.city"] == row["candidate.city"],
            *places,
        ]
        assert line[[0, 2, 3, 4, 5]] == pytest.approx(np.array(expected, float))
    np.testing.assert_array_equal(shadowserve.make_features(steps, pd.DataFrame(rows[2:])), made[2:])
    with pytest.raises(shadowserve.DataError, match="another length"):
        shadowserve.make_features(steps, [rows[0] | {"candidate.place": [1, 2]}])


@pytest.fixture(scope="module")
def serving(tmp_path_factory):
    project = tmp_path_factory.mktemp("candidates")
    (steps := project / "steps.yaml").write_text(STEPS)
    features = shadowserve.make_features(steps, rows := pairs(requests(300, 0)))
    labels, common = (
        features[:, 3] < 1.3,
        {"preprocess": steps, "sample": rows, "project": project, "trained_until": "2020-01-01"},
    )
    near = XGBClassifier(n_estimators=20).fit(features, labels)
    shadowserve.pack(near, name="near", golden=near.predict_proba(features)[:, 1], positive=1, **common)
    order = XGBRanker(n_estimators=20).fit(features, features[:, 0] < 4, qid=np.repeat(range(300), 6))
    shadowserve.pack(order, name="order", golden=order.predict(features), **common)
    text = 'task: ranking\ntop: 2\nredact: [secret]\nchampion: {model: "order:1"}\nchallengers: [{model: "near:1"}]'
    write_service(project, "search", text)
    write_service(project, "people", 'task: matching\nchampion: {model: "near:1", threshold: 0.9}')
    with Gateway(project) as gateway:
        yield gateway


def scores(serving, name, some):
    result = shadowserve.load(serving.project / f"models/{name}/1").predict(pairs(some))
    return (result.predictions if result.scores is None else result.scores).reshape(len(some), -1)


def test_ranking_is_served_shadowed_labelled_evaluated_and_promoted(serving):
    some, project = list(requests(200, 1)), serving.project
    answers, own = serving.batch("search", some), scores(serving, "order", some)
    for answer, line in zip(answers, own, strict=True):
        assert answer["results"] == [{"id": f"c{at}", "score": line[at]} for at in np.argsort(-line, kind="stable")[:2]]
    assert serving.predict("search", some[0]["features"], id="none", candidates=[]).json()["results"] == []
    relevant = shadowserve.make_features(project / "steps.yaml", pairs(some))[:, 3].reshape(-1, 6) < 1.3
    serving.label(
        "search",
        {one["id"]: [f"c{at}" for at in np.flatnonzero(line)] for one, line in zip(some[:100], relevant, strict=False)},
    )
    lines = {
        "id": np.repeat([one["id"] for one in some], 6),
        "candidate": [f"c{at}" for at in range(6)] * 200,
        "label": relevant.ravel(),
    }
    pd.DataFrame(lines)[600:].to_csv(project / "labels.csv")
    assert run_json("labels", "search", "labels.csv", cwd=project)["joined"] == 100

    report = run_json("evaluate", "search", "--by=city", "--html=page.html", cwd=project)
    for name in ("order", "near"):
        assert report["models"][f"{name}:1"]["metrics"]["ndcg_at_k"]["value"] == pytest.approx(
            ndcg_score(relevant, scores(serving, name, some), k=2)
        )
    assert (report["rows"]["unlabelled"], len(report["segments"])) == (1, 3)
    assert "hidden-value" not in str(exported(project, "search"))
    assert run_json("monitor", "search", cwd=project)["alerts"] == []
    assert run_json("promote", "search", "near:1", cwd=project)["threshold"] is None


def test_matching_answers_the_best_above_the_threshold_or_new_and_refuses_a_bad_candidate(serving):
    some = list(requests(100, 2))
    answers, own = serving.batch("people", some), scores(serving, "near", some)
    assert [one["prediction"] for one in answers] == [
        f"c{line.argmax()}" if line.max() >= 0.9 else "new" for line in own
    ]
    subject, (first, second, *_) = some[0]["features"], some[0]["candidates"]
    assert serving.predict("people", subject, id="none", candidates=[]).json()["prediction"] == "new"
    bad = {
        'age: expected a number, got "old", in the candidate c1': [
            first,
            second | {"features": second["features"] | {"age": "old"}},
        ],
        "an id of its own": [first, first],
        'other than "new"': [first | {"id": "new"}],
        "limit is 10,000": [{"id": at, "features": {}} for at in range(10_001)],
        "candidates: Expected `array`": 7,
    }
    for problem, candidates in bad.items():
        reply = serving.predict("people", subject, candidates=candidates)
        assert reply.status_code == 422 and problem in reply.json()["error"]
    assert "absent" in serving.predict("people", subject).json()["error"]

    serving.label(
        "people",
        {one["id"]: one["prediction"].upper() if one["prediction"] == "new" else one["prediction"] for one in answers}
        | {"none": "c9"},
    )
    figures = run_json("evaluate", "people", cwd=serving.project)["models"]["near:1"]["metrics"]
    assert (figures["accuracy"]["value"], figures["needless_new"]["value"]) == pytest.approx((100 / 101, 1 / 101))
    assert "for matching" in run("sample", "people", "--budget=5", cwd=serving.project, status=2).stderr


def test_the_example_of_matching_ends_with_the_model_promoted(tmp_path):
    done = subprocess.run(
        [sys.executable, ROOT / "examples/matching.py", tmp_path], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    assert "learned:1 against rules:1: promote" in done.stdout
