import random
import sys

import pytest

from ..support import Gateway, eventually, is_running, need, write_service
from .faults import FAULTS, survive


@pytest.mark.parametrize(
    "names",
    [list(FAULTS)[:5], list(FAULTS)[5:9], list(FAULTS)[9:]],
    ids=["kills", "disks, reloads and a stop", "restores, damage and erasure"],
)
def test_every_answer_is_logged_once_with_its_shadow_scores(project, names):
    need(sys.platform == "linux", "Linux, to limit a running process")
    assert survive(project, [FAULTS[name] for name in names], random.Random(1)) > 500


def test_no_process_outlives_a_killed_supervisor(project):
    write_service(project, "loans", 'champion: {model: "plain:1"}')
    with Gateway(project) as gateway:
        eventually(lambda: gateway.processes("run_scorer"))
        others = gateway.processes()
        gateway.process.kill()
        eventually(lambda: not any(map(is_running, others)))
