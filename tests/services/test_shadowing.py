"""Challengers: every mirrored row is scored once, and no challenger can hurt anything else."""

import shutil

import numpy as np
import pytest

import shadowserve

from ..lending import ROW, applicants, as_requests
from ..store.logs import Log
from ..support import Gateway, eventually, exported, run, run_json, write_service


def service(*challengers):
    return 'champion: {model: "plain:1"}\nchallengers:\n' + "".join(f"  - {{model: {one}}}\n" for one in challengers)


def models(project):
    return {one["model"]: one for one in run_json("status", cwd=project)["endpoints"][0]["models"]}


def test_each_challenger_has_its_own_preprocessing_sample_and_failures(project):
    write_service(project, "loans", service('"piped:1"', '"logistic:1", sample: 0.25'))
    rows = as_requests(applicants(2000, seed=2)[0])
    del rows[7]["region"]
    with Gateway(project) as gateway:
        gateway.batch("loans", [{"id": number, "features": row} for number, row in enumerate(rows)])
        eventually(lambda: gateway.metric("shadow_rows_total", model="piped:1") == 2000)
        assert gateway.metric("shadow_errors_total", model="piped:1") == 1
        assert 0 < gateway.metric("shadow_disagreements_total", model="piped:1") < 1000
        assert 0 < gateway.metric("shadow_row_seconds", model="piped:1") < 0.01
    logged = exported(project, "loans")
    expected = shadowserve.load(project / "models/piped/1").predict(rows).scores
    np.testing.assert_array_equal(np.array([row["score:piped:1"] for row in logged], float), expected)
    assert logged[7]["error:piped:1"] == "region: absent"
    sampled = sum(row["score:logistic:1"] is not None for row in logged)
    assert 420 < sampled < 580
    assert (
        models(project)["piped:1"].items()
        >= {"rows": 1999, "failed": 1, "pending": 0, "last_error": "region: absent"}.items()
    )

    assert run_json("backfill", "loans", "logistic:1", cwd=project)["rows"] == 2000 - sampled
    assert run_json("backfill", "loans", "logistic:1", cwd=project)["rows"] == 0
    assert all(row["score:logistic:1"] is not None for row in exported(project, "loans"))


def test_commands_score_what_is_pending_without_a_gateway_and_backfill_a_window(project):
    write_service(project, "loans", service('"piped:1"'))
    with Log(project, "loans") as log:
        log.write(["old", "new"], [ROW, ROW], moments=[0, None])
    assert run_json("evaluate", "loans", "--no-wait", cwd=project)["rows"]["pending"] == 2
    assert run_json("backfill", "loans", "points:1", "--since=30d", cwd=project)["rows"] == 1
    assert [(row["score:piped:1"] is not None, row["score:points:1"]) for row in exported(project, "loans")] == [
        (True, None),
        (True, 600),
    ]
    assert "multiclass" in run("backfill", "loans", "grades:1", cwd=project, status=2).stderr


def test_a_name_that_was_logged_with_another_hash_is_refused(project):
    write_service(project, "loans", service('"piped:1"'))
    with Log(project, "loans") as log:
        log.write(["a"], [ROW])
    shutil.rmtree(project / "models/plain")
    shadowserve.pack(project / "models/logistic/1/model.pmml", name="plain", positive=1, project=project)
    assert "another content hash" in run_json("status", cwd=project)["endpoints"][0]["problem"]


@pytest.mark.parametrize(
    ("model", "field", "poison", "cause"),
    [("looping:1", "turns", 1e15, "no answer within 2 s"), ("greedy:1", "floats", 6e8, "more than 700 MB")],
)
def test_a_row_that_hangs_or_bloats_a_challenger_fails_alone(project, model, field, poison, cause):
    write_service(project, "loans", service(f'"{model}"', '"piped:1"'))
    with Gateway(project, env={"SHADOWSERVE_SCORER_SECONDS": "2", "SHADOWSERVE_SCORER_MEGABYTES": "700"}) as gateway:
        gateway.batch("loans", [{"features": ROW | {field: poison if number == 2 else 1}} for number in range(5)])
        eventually(lambda: gateway.metric("shadow_failing", model=model) == 1)
        assert gateway.predict("loans", ROW | {field: 1}).status_code == 200
        eventually(lambda: gateway.metric("shadow_rows_total", model="piped:1") == 6)
        eventually(lambda: gateway.metric("shadow_rows_total", model=model) == 6, 90)
    logged = exported(project, "loans")
    assert [row[f"score:{model}"] for row in logged] == [0.5, 0.5, None, 0.5, 0.5, 0.5]
    assert cause in logged[2][f"error:{model}"]


def test_a_challenger_that_cannot_load_is_shown_and_catches_up_once_mended(project):
    write_service(project, "loans", service('"piped:1"', '"logistic:1"'))
    path = project / "models/piped/1/model.json"
    content = path.read_bytes()
    path.write_bytes(content[:100])
    with Gateway(project) as gateway:
        gateway.batch("loans", [{"features": ROW}] * 10)
        assert all(row["score:logistic:1"] for row in exported(project, "loans"))
        failing = models(project)["piped:1"]
        assert (failing["pending"], "changed after it was packed" in failing["failure"]) == (10, True)
        path.write_bytes(content)
        eventually(lambda: gateway.metric("shadow_rows_total", model="piped:1") == 10)
        assert gateway.metric("shadow_failing") == 0
