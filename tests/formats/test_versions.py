"""Each numbered folder here is a project as a release wrote it, and must open, whole, for ever."""

import json
import shutil
from pathlib import Path

import pytest

import shadowserve
from shadowserve import disk
from shadowserve.project import Project
from shadowserve.store.tables import Store
from shadowserve.versions import VERSIONS

from ..support import Gateway, exported, run, run_json

FROZEN = sorted(path.parent for path in Path(__file__).parent.glob("*/expected.json"))


def thawed(frozen, folder):
    project = shutil.copytree(frozen, folder / "project")
    (project / "data").rename(project / ".shadowserve")
    return project


@pytest.mark.parametrize("frozen", FROZEN, ids=lambda path: path.name)
def test_a_stored_project_opens_whole_and_goes_on(frozen, tmp_path):
    project, expected = thawed(frozen, tmp_path), json.loads((frozen / "expected.json").read_text())
    assert Store(Project(project).data).sealed() == len(expected["answers"]) < len(expected["sent"])

    rows = {row["id"]: row for row in exported(project, "loans")}
    assert rows.keys() == expected["sent"].keys()
    assert all(sent.items() <= rows[name].items() for name, sent in expected["sent"].items())
    assert {name: row["label"] for name, row in rows.items() if row["label"]} == expected["labels"]
    assert all(rows[answer["id"]]["prediction"] == answer["prediction"] for answer in expected["answers"])
    for model, scores in expected["scores"].items():
        assert {name: row[f"score:{model}:1"] for name, row in rows.items()} == pytest.approx(scores, abs=1e-9)
    assert Store(Project(project).data).draws.read(["drawn"])["drawn"].to_pylist().count(True) == 5
    assert "piped:1" in run("history", "loans", cwd=project).stdout
    assert run_json("evaluate", "loans", cwd=project)["rows"]["labelled"] == len(expected["labels"])

    picture, probabilities = expected["picture"]
    seen = shadowserve.load(project / "models/pictures/1").predict({"image": picture})
    assert seen.probabilities[0] == pytest.approx(probabilities, abs=1e-5)
    with Gateway(project) as gateway:
        first = expected["answers"][0]
        assert gateway.predict("loans", expected["sent"][first["id"]], id=first["id"]).json() == pytest.approx(first)
    assert len(exported(project, "loans")) == len(rows) + 1


def test_a_journal_of_format_1_is_stored_whatever_its_segments_are_numbered(tmp_path):
    """Below the store's checkpoint, as after a restore, and a second time, as when a backup is put back."""
    project = thawed(FROZEN[0], tmp_path)
    slot = project / ".shadowserve/journal/0"
    for _ in range(2):
        (slot / "0000000002.journal").unlink(missing_ok=True)
        shutil.copy(FROZEN[0] / "data/journal/0/0000000002.journal", slot / "0000000000.journal")
        assert sorted(row["id"] for row in exported(project, "loans")) == sorted(f"a-{at}" for at in range(60))
    assert (slot.parent / "format").read_text() == "2" and not list(slot.glob("*.journal"))


def test_a_journal_of_format_1_is_left_to_the_gateway_that_is_writing_it(tmp_path):
    project = thawed(FROZEN[0], tmp_path)
    with disk.locked(project / ".shadowserve/journal/0/lock"):
        assert "earlier release" in run("drain", cwd=project, status=2).stderr
    assert (project / ".shadowserve/journal/format").read_text() == "1"


@pytest.mark.parametrize(
    ("kind", "file", "command"),
    [
        ("bundle", "models/piped/1/model.yaml", "inspect piped:1"),
        ("journal", ".shadowserve/journal/format", "export loans log.csv"),
        ("store", ".shadowserve/format", "export loans log.csv"),
        ("configuration", "services/loans.yaml", "promote loans logistic:1"),
        ("configuration", "eval/loans.yaml", "evaluate loans"),
    ],
)
def test_a_newer_version_is_refused_and_left_alone(kind, file, command, tmp_path):
    project, version = thawed(FROZEN[-1], tmp_path), VERSIONS[kind]
    text = (project / file).read_text()
    newer = text.replace(f"format: {version}", f"format: {version + 1}\nnovelty: 1")
    (project / file).write_text(newer := str(version + 1) if text == str(version) else newer)
    assert f"{kind} format {version + 1}" in run(*command.split(), cwd=project, status=2).stderr
    assert (project / file).read_text() == newer
