"""On a cluster with two executor processes, everything comes out as it does on one machine."""

import os
import shutil
import sys

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

import shadowserve
from shadowserve.eval import engine, tables
from shadowserve.project import Project
from shadowserve.services.fleet import sealed_store

from .eval.tables import traffic
from .lending import applicants, as_requests
from .store.logs import Log
from .support import exported, need_spark, run, run_json, write_service

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")


@pytest.fixture(scope="module")
def store_settings(storage):
    return storage.new_store()


@pytest.fixture(scope="module")
def spark(store_settings):
    need_spark()
    from pyspark.sql import SparkSession

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    builder = SparkSession.builder.master("local-cluster[2,1,1024]").config("spark.ui.enabled", "false")
    for name, value in store_settings.items():
        builder = builder.config(f"spark.executorEnv.{name}", value) if name.startswith("AWS") else builder
    with builder.config("spark.default.parallelism", 5).config("spark.task.maxFailures", 1).getOrCreate() as session:
        yield session


def assert_same(ours, theirs, path=""):
    if isinstance(ours, dict | list):
        assert len(ours) == len(theirs), path
        for key in ours if isinstance(ours, dict) else range(len(ours)):
            assert_same(ours[key], theirs[key], f"{path}/{key}")
    else:
        assert ours == (pytest.approx(theirs, rel=1e-9, abs=1e-9) if isinstance(ours, float) else theirs), path


def test_a_log_on_s3_gives_the_same_report_threshold_and_backfill(
    spark, store_settings, project, tmp_path, monkeypatch
):
    write_service(
        project, "loans", 'champion: {model: "plain:1"}\nchallengers: [{model: "piped:1", sample: 0.7}]\nentity: person'
    )
    write_service(project, "loans", "segments: [region]", "eval")
    frame, defaults = applicants(4000, seed=3)
    rows = [row | {"person": f"p{at // 3}"} for at, row in enumerate(as_requests(frame))]
    for name, value in store_settings.items():
        monkeypatch.setenv(name, value)
    with Log(project, "loans") as log:
        for start in range(0, 4000, 1000):
            log.write([f"r{at}" for at in range(start, start + 1000)], rows[start : start + 1000])
            sealed_store(Project(project))
        log.write(["r1", "r2"], [dict(reversed(rows[1].items())), rows[5]])
        log.label([f"r{at}" for at in range(3500)], list(map(str, defaults[:3500])))

    assert shadowserve.backfill("loans", "logistic:1", project=project, spark=spark)["rows"] == 4002
    assert shadowserve.backfill("loans", "logistic:1", project=project)["rows"] == 0
    scores = {row["id"]: row["score:logistic:1"] for row in reversed(exported(project, "loans"))}
    assert [scores[f"r{at}"] for at in range(4000)] == shadowserve.load(project / "models/logistic/1").predict(
        rows
    ).scores.tolist()

    report = shadowserve.evaluate("loans", project=project, by=["age:q3"], spark=spark)
    assert_same(
        report | {"replicas": 0}, shadowserve.evaluate("loans", project=project, by=["age:q3"]) | {"replicas": 0}
    )
    assert (report["rows"]["evaluated"], report["rows"]["repeated"], len(report["segments"])) == (3500, 2, 6)
    options = {"project": project, "model": "logistic:1", "costs": "fp=1,fn=0.001*income"}
    assert_same(shadowserve.threshold("loans", spark=spark, **options), shadowserve.threshold("loans", **options))


def test_a_folder_of_parquet_files_with_labels_apart_gives_the_same_page(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_PIECE_ROWS", 7000)
    columns, count = traffic(30_000), 30_000
    ids, regions = (
        [f"id{at % 29_900}" for at in range(count)],
        np.sort(np.random.default_rng(0).choice(list("abcd"), count)),
    )
    scores = pa.table({"id": ids, "old": columns["old"].round(2), "new": columns["new"], "region": regions})
    (folder := tmp_path / "scores").mkdir()
    for start in (0, 15_000):
        pyarrow.parquet.write_table(
            scores[start : start + 15_000], folder / f"part-{start}.parquet", row_group_size=4000
        )
    pyarrow.csv.write_csv(
        pa.table({"id": ids, "y": np.where(columns["y"], "bad", "good")})[::-2], tmp_path / "labels.csv"
    )
    options = {"label": "y", "scores": ["old", "new"], "positive": "bad", "labels": tmp_path / "labels.csv"}
    report = shadowserve.evaluate(folder, by=["region"], html=tmp_path / "report.html", spark=spark, **options)
    assert_same(report, shadowserve.evaluate(folder, by=["region"], **options))
    assert "Promote new" in (tmp_path / "report.html").read_text()
    assert_same(*(shadowserve.threshold(folder, precision=0.8, spark=one, **options) for one in (spark, None)))

    with pytest.raises(shadowserve.DataError, match='Column "region" of scores must hold numbers'):
        shadowserve.evaluate(folder, spark=spark, **options | {"scores": ["region"]})


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_the_other_tasks_agree_too(spark, tmp_path, task):
    values = np.random.default_rng(0).integers(0, 5, (4, 5000))
    pyarrow.parquet.write_table(
        pa.table(dict(zip(("y", "old", "new", "w"), values + 1, strict=True))), path := tmp_path / "t.parquet"
    )
    options = {"label": "y", "scores": ["old", "new"], "task": task, "weight": "w"}
    assert_same(*(shadowserve.evaluate(path, spark=one, **options) for one in (spark, None)))


def test_coarsened_tallies_keep_counts_exact_and_the_rest_within_the_stated_bounds(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "EXACT_ON_A_CLUSTER", 10)
    monkeypatch.setattr(tables, "_PIECE_ROWS", 20_000)
    pyarrow.parquet.write_table(pa.table(traffic(1_200_000)), path := tmp_path / "t.parquet", row_group_size=200_000)
    ours, exact = (
        shadowserve.evaluate(path, label="y", scores=["new"], spark=one)["models"]["new"] for one in (spark, None)
    )
    assert ours["confusion"] == exact["confusion"] and ours["binned"]["stops"] <= engine.BINNED_SCORES
    for name, figure in exact["metrics"].items():
        bound = ours["binned"].get(f"{name}_error_bound", 1e-9)
        assert abs(ours["metrics"][name]["value"] - figure["value"]) <= bound < 1e-3


def test_the_command_line_starts_its_own_session(project):
    need_spark()
    write_service(project, "loans", 'champion: {model: "plain:1"}')
    with Log(project, "loans") as log:
        log.write(list("abc"), as_requests(applicants(3)[0]))
    shutil.copytree(project, twin := project.with_name(f"{project.name}-twin"))
    assert run_json("backfill", "loans", "piped:1", "--engine=spark", "--master=local[2]", cwd=project)["rows"] == 3
    run("backfill", "loans", "piped:1", cwd=twin)
    assert exported(project, "loans") == exported(twin, "loans")
    assert "--engine spark" in run("evaluate", "loans", "--master=local", cwd=project, status=2).stderr
