"""Files that are there but cannot be read: never a removal, and never the champion's problem."""

import shutil
import sys
import time
from contextlib import contextmanager

import pytest

import shadowserve
from shadowserve.errors import ProjectError

from ..lending import ROW
from ..store.logs import Log
from ..support import Gateway, eventually, exported, run, run_json, write_service
from .launchers import python_bound_by_modes

CHAMPION = 'champion: {model: "plain:1", threshold: %s}\n'


@pytest.fixture
def python(tmp_path, monkeypatch):
    """Commands that the test runs are bound by the modes of files, whoever runs it."""
    monkeypatch.setattr(sys, "executable", bound := python_bound_by_modes(tmp_path))
    return bound


@contextmanager
def denied(*paths):
    modes = [path.stat().st_mode for path in paths]
    for path in paths:
        path.chmod(0)
    try:
        yield
    finally:
        for path, mode in zip(paths, modes, strict=True):
            path.chmod(mode)


@contextmanager
def moved(path, link=False):
    aside = path.rename(path.with_name("aside"))
    if link:
        path.symlink_to("nowhere")
    yield
    path.unlink(missing_ok=True)
    aside.rename(path)


def threshold(gateway):
    return gateway.predict("loans", ROW).json()["threshold"]


def failures(project):
    (endpoint,) = run_json("status", cwd=project)["endpoints"]
    assert endpoint["problem"] is None
    return {model["model"]: model["failure"] for model in endpoint["models"]}


def test_a_folder_that_cannot_be_listed_removes_no_endpoint(project, python):
    write_service(project, "loans", CHAMPION % 0.3)
    write_service(project, "loans", "", folder="eval")
    with Gateway(project, python=python) as gateway:
        for fault, cause in ((denied, "Permission denied"), (moved, "has no services/")):
            with fault(project / "services"):
                eventually(lambda cause=cause: cause in gateway.client.get("/metrics").text)
                time.sleep(0.8)  # a removal takes two looks, a quarter of a second apart
                assert threshold(gateway) == 0.3
                assert gateway.predict("unknown", ROW).status_code == 503
            eventually(lambda: gateway.metric("release_error") == 0)
        with denied(project / "eval"):
            write_service(project, "loans", CHAMPION % 0.4)
            eventually(lambda: threshold(gateway) == 0.4)
            refusal = run("promote", "loans", "logistic:1", "--threshold=0.5", cwd=project, status=2)
            assert "eval/loans.yaml cannot be read: Permission denied" in refusal.stderr
        (project / "services/loans.yaml").unlink()
        eventually(lambda: gateway.predict("loans", ROW).status_code == 404)


@pytest.mark.parametrize("name", ["eval", "eval/loans.yaml"])
def test_a_broken_link_never_means_the_default_gate(project, name):
    write_service(project, "loans", CHAMPION % 0.3)
    write_service(project, "loans", "", folder="eval")
    with moved(project / name, link=True), pytest.raises(ProjectError, match=f"{name} cannot be read"):
        shadowserve.evaluate("loans", project=project)


def test_no_damage_to_a_challenger_stops_the_champion(project, python):
    def bundle(name):
        folder = shutil.copytree(project / "models/logistic/1", project / "models" / name / "1")
        manifest = folder / "model.yaml"
        manifest.write_text(manifest.read_text().replace("name: logistic", f"name: {name}"))
        return folder

    private = [bundle("folder"), bundle("home").parent, bundle("manifest") / "model.yaml"]
    private += [bundle("file") / "model.pmml", bundle("golden") / "golden.json"]
    causes = dict.fromkeys(("folder", "home", "manifest", "file", "golden"), "Permission denied")
    (bundle("binary") / "model.yaml").write_bytes(bytes(range(255, -1, -1)))
    path = bundle("odd") / "model.yaml"
    path.write_text(path.read_text().replace("file: model.pmml", 'file: "model\\0"'))
    (path := bundle("directory") / "model.yaml").unlink()
    path.mkdir()
    (path := bundle("loop") / "model.yaml").unlink()
    path.symlink_to("model.yaml")
    causes |= {"binary": "is damaged", "odd": "ValueError", "directory": "no model.yaml", "loop": "symbolic links"}
    challengers = "challengers:\n" + "".join(f'  - {{model: "{name}:1"}}\n' for name in causes)

    def assert_shown():
        found = failures(project)
        assert found["plain:1"] is None
        for name, cause in causes.items():
            assert cause in found[f"{name}:1"], name

    write_service(project, "loans", CHAMPION % 0.3 + challengers)
    with denied(*private):
        with Gateway(project, python=python) as gateway:
            assert_shown()
            assert threshold(gateway) == 0.3
            write_service(project, "loans", CHAMPION % 0.4 + challengers)
            eventually(lambda: threshold(gateway) == 0.4)
            run("promote", "loans", "logistic:1", "--threshold=0.6", cwd=project)
            eventually(lambda: threshold(gateway) == 0.6)
            run("rollback", "loans", cwd=project)
            eventually(lambda: threshold(gateway) == 0.4)
        assert_shown()
    assert all(row["score:manifest:1"] is not None for row in exported(project, "loans"))


def test_an_unreadable_challenger_never_scores_rows_that_lack_its_input(project):
    def release(redact):
        challengers = 'challengers: [{model: "piped:1"}, {model: "logistic:1"}]\n'
        write_service(project, "loans", f"{CHAMPION % 0.3}{challengers}redact: [{redact}]")
        return Log(project, "loans")

    with release("ssn") as log:
        sound = log.loaded.release
    with moved(project / "models/piped/1/model.yaml", link=True):
        with release("ssn") as log:
            assert log.loaded.release == sound
            log.write(["whole"], [ROW])
        with release("ssn, region") as log:
            log.write(["redacted"], [{name: ROW[name] for name in ROW if name != "region"}])
    (endpoint,) = run_json("status", cwd=project)["endpoints"]
    assert '"region" cannot be redacted: piped:1' in endpoint["problem"]
    rows = {row["id"]: row for row in exported(project, "loans")}
    assert rows["whole"]["score:piped:1"] is not None
    assert [rows["redacted"][name] for name in ("region", "score:piped:1", "error:piped:1")] == [None] * 3
    assert rows["redacted"]["score:logistic:1"] is not None
