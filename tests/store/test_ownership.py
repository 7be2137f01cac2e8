"""An operator's commands run as root, and the gateway as another user."""

import os

import pytest

from ..lending import ROW
from ..support import need, run, write_service
from .logs import Log

USER = 65534
COMMANDS = [
    "status",
    "labels loans labels.csv",
    "backfill loans piped:1",
    "monitor",
    "promote loans logistic:1 --force --threshold=0.5",
    "erase loans a",
    "verify --repair",
]


@pytest.fixture(autouse=True)
def as_root():
    need(os.geteuid() == 0, "to run as root")
    before = os.umask(0o077)
    yield
    os.umask(before)


def give_away(project):
    for path in (project, *project.rglob("*")):
        os.chown(path, USER, USER)


def test_what_root_leaves_in_a_project_belongs_to_its_owner(project):
    write_service(project, "loans", 'champion: {model: "plain:1"}\nchallengers: [{model: "logistic:1"}]\nentity: who')
    (project / "labels.csv").write_text("id,label\na,1\nb,0\n")
    with Log(project, "loans") as log:
        log.write(["a", "b"], [ROW | {"who": name} for name in "ab"])
    give_away(project)
    for command in COMMANDS:
        run(*command.split(), cwd=project)
        assert [path for path in project.rglob("*") if path.stat().st_uid != USER] == [], command
    os.chown(lock := project / ".shadowserve/locks/predictions", 0, 0)
    run("verify", "--repair", cwd=project)
    assert lock.stat().st_uid == USER


def test_root_does_not_claim_the_data_folder_before_the_gateway_has_made_it(project):
    write_service(project, "loans", 'champion: {model: "plain:1"}')
    run("status", cwd=project)
    assert not (project / ".shadowserve").exists()
    give_away(project)
    run("drain", cwd=project)
    assert {path.stat().st_uid for path in project.rglob("*")} == {USER}
