import json
import subprocess
import sys

import pandas as pd
import pytest

from ..eval.tables import traffic
from ..support import ROOT, run, run_json


def test_the_demo_runs_the_whole_job_and_its_suggestions_and_the_retraining_example_work(tmp_path):
    output = run("demo", "there", cwd=tmp_path).stdout
    assert "5,459 labels joined" in output
    assert "boosted:1 against scorecard:1: promote" in output
    advice, page = output.split("Next, try:\n")[1].split("\n\nOpen the report: ")
    assert page.strip() == (tmp_path / "there/report.html").as_uri()
    assert "Promote boosted:1." in (tmp_path / "there/report.html").read_text()
    suggested = [line.split("shadowserve ", 1)[1].split() for line in advice.splitlines()]
    assert len(suggested) == 7
    for arguments in (arguments for arguments in suggested if arguments[0] not in ("serve", "ui")):
        run(*arguments, cwd=tmp_path, status=int(arguments[0] == "monitor"))  # these calls really drifted

    run("rollback", "deposits", cwd=tmp_path / "there")
    subprocess.run([sys.executable, ROOT / "examples/retrain.py"], cwd=tmp_path / "there", check=True)
    assert run_json("history", "deposits", cwd=tmp_path / "there")[-1]["model"] == "retrained:1"
    comparison = run_json("evaluate", "deposits", cwd=tmp_path / "there")["comparisons"]["scorecard:1"]
    assert (comparison["verdict"], comparison["rows_before_training"]) == ("reject", 2200)


def test_init_makes_a_project_whose_script_rebuilds_the_example(tmp_path):
    run("init", "mine", cwd=tmp_path)
    assert "already has" in run("init", "mine", cwd=tmp_path, status=2).stderr
    subprocess.run([sys.executable, "models/train.py"], cwd=tmp_path / "mine", check=True, capture_output=True)
    for name in ("scorecard", "boosted", "network"):
        shipped, rebuilt = (
            run_json("inspect", f"{name}:{version}", "--project=mine", cwd=tmp_path) for version in (1, 2)
        )
        assert rebuilt["verified"]
        assert rebuilt["inputs"] == shipped["inputs"]
    run("init", "--empty", "bare", cwd=tmp_path)
    assert run_json("--project=bare", "status", cwd=tmp_path)["endpoints"] == []
    assert (tmp_path / "bare/bentofile.yaml").read_text() == (ROOT / "bentofile.yaml").read_text()


def test_help_imports_nothing_heavy():
    code = "import sys, shadowserve.cli; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "pyarrow", "pydantic", "bentoml", "duckdb", "numba"}.intersection(imported)


@pytest.fixture
def scores(tmp_path):
    table = pd.DataFrame(traffic(3000)).assign(id=[f"{number:05d}" for number in range(3000)], zone="[red]\x1b[2J")
    table.to_csv(tmp_path / "scores.csv", index=False)
    return table


def test_a_table_with_a_separate_untidy_label_file_gives_the_same_result(tmp_path, scores):
    columns = ("--label=y", "--score=old", "--score=new")
    together = run_json("evaluate", "scores.csv", *columns, cwd=tmp_path)
    assert together["comparisons"]["new"].keys() >= {"rows", "roc_auc", "verdict", "reasons"}
    labels = scores[["id"]].assign(y=scores["y"].map({0: "No", 1: " yes"})).sample(frac=1, random_state=0)
    extra = pd.DataFrame({"id": ["a", "a", "00000", "b"], "y": ["yes", "no", labels.loc[0, "y"], "no"]})
    pd.concat([labels, extra]).to_csv(tmp_path / "labels.csv", index=False, sep=";")
    pd.concat([scores, scores[:5].assign(new=0), scores[:1].assign(id="a")]).drop(columns="y").to_parquet(
        tmp_path / "scores.parquet"
    )
    apart = run_json(
        "evaluate", "scores.parquet", *columns, "--labels=labels.csv", "--id=id", "--positive=yes", cwd=tmp_path
    )
    assert (
        apart["rows"].items()
        >= {"logged": 3006, "repeated": 5, "conflicting": 1, "unlabelled": 1, "evaluated": 3000}.items()
    )
    assert apart["comparisons"]["new"]["roc_auc"] == pytest.approx(together["comparisons"]["new"]["roc_auc"])


@pytest.mark.usefixtures("scores")
def test_check_turns_the_verdict_into_an_exit_status_and_text_stays_text(tmp_path):
    table = ("evaluate", "scores.csv", "--label=y", "--check")
    output = run(*table, "--score=old", "--score=new", "--by=zone", cwd=tmp_path).stdout
    assert r"[red]\x1b[2J" in output
    run(*table, "--score=new", "--score=old", cwd=tmp_path, status=1)
    (tmp_path / "gate.yaml").write_text("gate: {min_rows: 5000}")
    run(*table, "--score=old", "--score=new", "--gate=gate.yaml", cwd=tmp_path, status=3)
    chosen = json.loads(
        run("threshold", "scores.csv", "--label=y", "--score=new", "--precision=0.9999", "--json", cwd=tmp_path).stdout
    )
    assert chosen.keys() >= {"model", "threshold", "naive", "reason", "at_threshold", "at_naive"}
    assert chosen["threshold"] is None
    assert (
        "95% confidence"
        in run("threshold", "scores.csv", "--label=y", "--score=new", "--precision=0.8", cwd=tmp_path).stdout
    )


@pytest.mark.usefixtures("scores")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate scores.csv --label=y --score=newer", 'no column "newer"'),
        ("evaluate scores.csv --label=y --score=zone", "must hold numbers"),
        ("evaluate scores.csv --label=y --score=new --positive=bad", '--positive is "bad"'),
        ("evaluate scores.csv --label=id --score=new", "different classes"),
        ("evaluate scores.csv", "--label and --score"),
        ("evaluate absent.csv --label=y --score=new", "no file absent.csv"),
        ("evaluate loans", 'no endpoint "loans"'),
        ("threshold scores.csv --label=y --score=new --precision=90", "between 0 and 1"),
        ("threshold scores.csv --label=y --score=new", "exactly one of"),
        ("export loans log.csv --since=lately", "--since takes"),
        ("status --project=nowhere", "no project folder"),
    ],
)
def test_a_mistake_exits_2_with_its_cause(tmp_path, arguments, message):
    done = run(*arguments.split(), cwd=tmp_path, status=2)
    assert message in done.stderr
    assert not done.stdout
