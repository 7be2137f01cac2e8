"""The manual's own commands, snippets and settings, run on made-up files that have the names it uses."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

import shadowserve
from shadowserve.cli import app
from shadowserve.config.evaluation import Evaluation
from shadowserve.config.reading import read_settings
from shadowserve.config.service import Service

from . import lending, networks
from .eval import kinds
from .store.logs import Log
from .support import ROOT, free_port, need_program, run_json, write_service

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = typer.main.get_command(app).commands
# These go on running, or need a cluster, a webhook or a downloaded network. Only their options are checked here.
NOT_RUN = re.compile(r"^shadowserve (serve|ui)|--every|spark|exported/")
PLACEHOLDERS = re.compile(r"\s\[[^]]*\]")
ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "NO_PROXY": "localhost"}


def blocks(language, pages=PAGES):
    found = ((page, re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)) for page in pages)
    return [pytest.param(text, id=f"{page.stem}-{at}") for page, texts in found for at, text in enumerate(texts)]


def commands(block):
    lines = (line.partition(" #")[0].strip() for line in block.replace("\\\n", " ").splitlines())
    return [line for line in lines if line.startswith("shadowserve ")]


def _write_models(folder, rows, defaults):
    """A PMML model on scaled inputs, XGBoost and ONNX, each with the results that training would have saved."""
    two = rows[["age", "income"]]
    two.describe().to_csv(folder / "stats.csv")
    scaled = (two - two.min()) / (two.max() - two.min())
    zero = 1 / (1 + np.exp(-(0.5 - 0.00001 * scaled["income"] + 0.001 * scaled["age"])))
    for name in ("old", "model"):
        (folder / f"{name}.pmml").write_text(lending.LOGISTIC)
    (new := XGBClassifier(n_estimators=10, max_depth=2).fit(two, defaults)).save_model(folder / "new.json")
    two.assign(score=new.predict_proba(two)[:, 1]).to_csv(folder / "scored_by_new.csv", index=False)
    return two, zero


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder, (rows, defaults) = tmp_path_factory.mktemp("manual"), lending.applicants(1500)
    rows, random = rows.assign(dti=rows["dti"].fillna(0.5)), np.random.default_rng(0)
    two, zero = _write_models(folder, rows, defaults)
    two.assign(score=zero).to_csv(folder / "scored.csv", index=False)
    networks.perceptron(folder / "net.onnx", (3, 4))
    for name in ("train", "rows"):
        rows.to_csv(folder / f"{name}.csv", index=False)
    inputs, common = rows[lending.INPUTS], {"project": folder, "trained_until": "2020-01-01", "announce": str}
    for name, trees in {"scorecard": 2, "boosted": 20, "new": 20, "old": 2}.items():
        for _ in range(1 + (name in ("boosted", "new"))):
            model = XGBClassifier(n_estimators=trees, max_depth=2).fit(inputs, defaults)
            shadowserve.pack(model, name=name, sample=inputs, positive=1, **common)
    networks.text_files(texts := folder / "safety")
    options = {"preprocess": texts, "classes": ["unsafe", "safe"], "positive": "safe"}
    shadowserve.pack(texts / "model.onnx", name="safety", **options, **common)

    service = 'champion: {model: "scorecard:1"}\nchallengers: [{model: "boosted:1"}, {model: "new:1"}]\n'
    write_service(folder, "loans", service + "classes: {positive: default, negative: repaid}\nentity: customer")
    ids, names = [f"a-{at}" for at in range(len(rows))], np.array(["repaid", "default"])[defaults]
    with Log(folder, "loans") as log:
        log.write(ids, lending.as_requests(rows.assign(customer=[f"C-{at}" for at in range(len(rows))])))
        log.label(ids[:1000], names[:1000].tolist())
    shadowserve.evaluate("loans", project=folder)
    labels = pd.DataFrame({"id": ids, "label": names})
    for name in ("outcomes", "first", "second", "third"):
        labels.to_csv(folder / f"{name}.csv", index=False)
    labels.replace({"default": "bad", "repaid": "good"}).to_excel(folder / "old.xlsx", index=False)

    scores = {name: (0.3 * defaults + 0.7 * random.random(len(rows))) for name in ("old", "new")}
    table = pd.DataFrame(scores | {"y": defaults, "grade": defaults, "query": rows["age"], "amount": rows["income"]})
    for name in ("scores", "pairs"):
        table.assign(date="2026-01-01").to_csv(folder / f"{name}.csv", index=False)
    outputs = pd.DataFrame(
        {name: random.permutation(networks.some_texts(40)) for name in ("old", "new", "reference", "other")}
    )
    outputs.to_json(folder / "outputs.jsonl", orient="records", lines=True)
    outputs.assign(old_by_people="safe", new_by_people="unsafe").to_csv(folder / "outputs.csv", index=False)
    kinds.write_detections(folder, 10, 0)
    return folder


def test_the_readme_takes_two_models_from_files_to_a_promotion(tmp_path):
    need_program("curl")
    two, zero = _write_models(tmp_path, *lending.applicants(500))
    two.assign(score=1 - zero).to_csv(tmp_path / "scored.csv", index=False)
    (tmp_path / "outcomes.csv").write_text("id,label\na-17,1\n")
    (script,), port = blocks("sh", PAGES[:1])[1].values, free_port()
    script = script.replace("serve &", f"serve --port {port} &").replace(":3000", f":{port}")
    with (tmp_path / "said").open("w") as said:
        options = {"cwd": tmp_path, "env": ENVIRONMENT, "stdout": said, "stderr": said, "start_new_session": True}
        shell = subprocess.Popen(["bash", "-ec", f"trap 'kill $!; wait' EXIT\n{script}"], **options)
        try:
            assert shell.wait(200) == 0, (tmp_path / "said").read_text()
        except subprocess.TimeoutExpired:
            os.killpg(shell.pid, signal.SIGKILL)
            raise
    assert '"model":"old:1"' in (tmp_path / "said").read_text()
    assert read_settings(tmp_path / "services/loans.yaml", Service).champion.model == "new:1"
    assert (tmp_path / "report.html").stat().st_size


@pytest.mark.parametrize("block", [one for one in blocks("sh", PAGES[1:]) if commands(*one.values)])
def test_the_commands_of_the_manual_work(block, world, tmp_path):
    folder = shutil.copytree(world, tmp_path / "project")
    for line in commands(block):
        known = {name for option in COMMANDS[line.split()[1]].params for name in option.opts}
        assert set(re.findall(r"--[a-z][a-z0-9-]*", line)) <= known, line
        if not NOT_RUN.search(line):
            if "IMPORT" in line:
                line = line.replace("IMPORT", run_json("labels", "loans", cwd=folder)[-1]["import"])
            words = shlex.split(PLACEHOLDERS.sub("", line))
            done = subprocess.run(words, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, timeout=200)
            assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"


@pytest.mark.parametrize("block", [one for one in blocks("python") if not NOT_RUN.search(*one.values)])
def test_the_python_of_the_manual_works(block, world, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(world, tmp_path / "project"))
    rows = pd.read_csv("rows.csv")[lending.INPUTS]
    scaler, labels = StandardScaler().fit(rows), rows["dti"] > 0.5
    given = {"rows": rows, "X_test": rows, "scaler": scaler, "shadowserve": shadowserve}
    given["pipeline"] = make_pipeline(StandardScaler(), XGBClassifier(n_estimators=3)).fit(rows, labels.astype(int))
    given["scores"] = networks.perceptron_scores(scaler.transform(rows), (3, 4))
    exec(block, given)


@pytest.mark.parametrize("block", blocks("yaml"))
def test_the_settings_of_the_manual_are_valid(block, tmp_path):
    (path := tmp_path / "settings.yaml").write_text(block)
    if block.startswith("steps:"):
        row = {"age": 30, "income": None, "region": "EU", "subject.name": "Ann", "candidate.name": "Anne"}
        assert np.isfinite(np.asarray(shadowserve.make_features(path, [row]))).all()
    else:
        kind = {"services": Service, "eval": Evaluation}[re.match(r"# (\w+)/", block)[1]]
        assert read_settings(path, kind).model_fields_set


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], anchor
