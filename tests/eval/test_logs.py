"""Evaluation of an endpoint's log, through the commands."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from shadowserve import times
from shadowserve.times import DAY

from .. import lending
from ..lending import applicants, as_requests
from ..store.logs import Log
from ..support import exported, run, run_json, write_service

SERVICE = """champion: {model: "logistic:1"}
challengers: [{model: "piped:1"}, {model: "points:1", threshold: 620, sample: 0.5}]
"""


def logged(project, service=SERVICE, moments=None, keep=None, **columns):
    write_service(project, "loans", service + "classes: {positive: 1, negative: 0}")
    rows, labels = applicants(3000, seed=9)
    with Log(project, "loans") as log:
        log.write(list(map(str, range(3000))), as_requests(rows.assign(**columns)), moments)
    pd.DataFrame({"label": labels}).loc[slice(None) if keep is None else keep(labels)].to_csv(
        project / "labels.csv", index_label="id"
    )
    run("labels", "loans", "labels.csv", cwd=project)
    return labels


def test_a_log_gives_what_its_export_gives(project):
    logged(project, SERVICE + "entity: customer\n", customer=[f"c{number // 3}" for number in range(3000)])
    found = run_json("evaluate", "loans", "--by=Region", "--sweep=sweep.csv", cwd=project)
    table = pd.DataFrame(exported(project, "loans"))
    options = ["--label=label", "--score=score:logistic:1", "--score=score:piped:1", "--entity=customer", "--by=region"]
    same = run_json("evaluate", "log.parquet", *options, cwd=project)
    assert found["comparisons"]["piped:1"]["roc_auc"] == pytest.approx(same["comparisons"]["score:piped:1"]["roc_auc"])
    assert [(one["value"], one["rows"]) for one in found["segments"]] == [
        (one["value"], one["rows"]) for one in same["segments"]
    ]
    assert found["comparisons"]["piped:1"]["verdict"] == "promote"

    flagged = {name: model["confusion"]["tp"] + model["confusion"]["fp"] for name, model in found["models"].items()}
    assert flagged["piped:1"] == pytest.approx(flagged["logistic:1"], abs=30)
    points, sampled = found["models"]["points:1"], table.dropna(subset="score:points:1")
    assert (points["rows"], flagged["points:1"]) == (len(sampled), (sampled["score:points:1"] <= 620).sum())
    assert points["metrics"]["roc_auc"]["value"] == pytest.approx(
        metrics.roc_auc_score(sampled["label"], -sampled["score:points:1"])
    )
    assert points["metrics"]["log_loss"]["value"] is None
    sweep = pd.read_csv(project / "sweep.csv")
    assert (sweep["model"] == "piped:1").sum() == table["score:piped:1"].nunique()
    assert "piped:1 against logistic:1: promote" in run("evaluate", "loans", "--check", cwd=project).stdout
    assert 'No logged row has the field "zone"' in run("evaluate", "loans", "--by=zone", cwd=project, status=2).stderr
    chosen = run_json("threshold", "loans", "--model=piped:1", "--recall=0.8", cwd=project)
    assert chosen["at_threshold"]["recall"] > chosen["at_naive"]["recall"] >= 0.8


def test_rows_from_the_training_period_count_for_figures_but_not_for_verdicts(project):
    logged(project, moments=[0] * 2500 + [None] * 500)
    found = run_json("evaluate", "loans", "--check", cwd=project, status=3)["comparisons"]["piped:1"]
    assert (found["rows"], found["rows_before_training"], found["verdict"]) == (3000, 2500, "wait")
    assert "labelled rows 500 < min_rows 1,000" in found["reasons"]
    assert run_json("evaluate", "loans", "--since=1d", cwd=project)["rows"]["logged"] == 500
    assert run_json("threshold", "loans", "--fpr=0.1", cwd=project)["rows_before_training"] == 2500


def test_late_labels_are_waited_for_and_every_row_is_accounted_for(project):
    """Only positives are ever reported."""
    labels = logged(project, moments=[times.now() - 40 * DAY] * 2000 + [None] * 1000, keep=lambda labels: labels == 1)
    write_service(project, "loans", "labels: {maturity: 30d, silence: negative}\nsegments: [time:year]", "eval")
    found = run_json("evaluate", "loans", cwd=project)
    expected = {
        "logged": 3000,
        "immature": 1000,
        "evaluated": 2000,
        "labelled": labels.sum(),
        "assumed_negative": (labels[:2000] == 0).sum(),
    }
    assert found["rows"].items() >= expected.items()
    assert found["models"]["logistic:1"]["metrics"]["positive_rate"]["value"] == pytest.approx(labels[:2000].mean())
    assert found["label_sources"] == {"labels.csv": labels.sum()}


def test_labels_that_were_sampled_with_known_chances_are_weighted(project):
    labels = logged(project, keep=lambda labels: labels < 0)
    chance = np.where(labels == 1, 1.0, 0.25)
    kept = pd.DataFrame({"label": labels, "selection_probability": chance})[
        np.random.default_rng(0).random(3000) < chance
    ]
    kept.to_csv(project / "labels.csv", index_label="id")
    run("labels", "loans", "labels.csv", cwd=project)
    rate = run_json("evaluate", "loans", cwd=project)["models"]["logistic:1"]["metrics"]["positive_rate"]
    assert rate["low"] < labels.mean() < rate["high"] < kept["label"].mean()


def test_ties_that_keep_a_challenger_from_the_champions_volume_are_never_promoted_silently(project):
    write_service(project, "ties", 'champion: {model: "plain:1", threshold: 0.9}\nchallengers: [{model: "points:1"}]')
    rows = lending.applicants(500)[0]
    with Log(project, "ties") as log:
        log.write(list(map(str, range(500))), lending.as_requests(rows))
    found = run_json("evaluate", "ties", cwd=project)
    assert found["models"]["points:1"]["threshold"] == 600
    assert "no threshold flags about as many" in found["warnings"][0]
    assert run_json("threshold", "ties", "--model=points:1", "--volume", cwd=project)["threshold"] is None
    assert "--threshold" in run("promote", "ties", "points:1", "--force", cwd=project, status=2).stderr
    with Log(project, "ties") as log:
        log.label(["0", "1"], ["0", "1"])
    segments = run_json("evaluate", "ties", "--by=region:q4", cwd=project)["segments"]
    assert [segment["value"] for segment in segments] == ["(not a number)"]
