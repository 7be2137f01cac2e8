"""Writes a small project in today's formats: python -m tests.formats.freezing tests/formats/<version>

A folder that a release has written is never changed again. `expected.json` has what its gateway answered.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import shadowserve
from shadowserve.project import Project
from shadowserve.services.shadow.catching_up import catch_up

from .. import lending, networks
from ..store.logs import Log
from ..support import Gateway, run, write_service

SERVICE = """format: 1
champion: {model: "piped:1", threshold: 0.4}
challengers: [{model: "logistic:1", threshold: 0.5}]
classes: {positive: default, negative: repaid}
entity: customer
"""
EVALUATION = """format: 1
labels: {maturity: 0d}
segments: [region]
gate: {metric: accuracy, min_rows: 10, guardrails: [{metric: recall, min: 0.1}]}
monitor: {window: 100}
checks: [{name: older, add: {age: 1}, max_failure_rate: 0.5}]
"""


def _fill(project):
    lending.build(project)
    networks.pack_pictures(project)
    for folder in (project / "models").iterdir():
        if folder.name not in ("piped", "logistic", "pictures"):
            shutil.rmtree(folder)
    write_service(project, "loans", SERVICE)
    write_service(project, "loans", EVALUATION, "eval")
    rows, defaults = lending.applicants(60, seed=1)
    sent = {f"a-{at}": row | {"customer": f"c-{at % 40}"} for at, row in enumerate(lending.as_requests(rows))}
    ids, labels = list(sent), {f"a-{at}": ("repaid", "default")[defaults[at]] for at in range(30)}
    with Gateway(project) as gateway:
        answers = gateway.batch("loans", [{"id": one, "features": sent[one]} for one in ids[:50]])
        gateway.label("loans", labels).raise_for_status()
    run("sample", "loans", "--budget=5", "--seed=0", cwd=project)
    catch_up(Project(project), "loans")
    with Log(project, "loans") as log:  # these stay in the journal
        log.write(ids[50:], [sent[one] for one in ids[50:]])
    scores = {
        name: dict(zip(ids, shadowserve.load(project / f"models/{name}/1").predict(rows).scores.tolist(), strict=True))
        for name in ("piped", "logistic")
    }
    picture = networks.sent(networks.picture(0))
    seen = shadowserve.load(project / "models/pictures/1").predict({"image": picture}).probabilities[0].tolist()
    return {"sent": sent, "answers": answers, "labels": labels, "scores": scores, "picture": [picture, seen]}


def freeze(target):
    with tempfile.TemporaryDirectory() as folder:
        expected = _fill(project := Path(folder))
        unwanted = shutil.ignore_patterns(".*", "lock", "locks", "run")
        for name in ("models", "services", "eval", ".shadowserve"):
            shutil.copytree(project / name, target / name.replace(".shadowserve", "data"), ignore=unwanted)
    for log in target.glob("data/store/*/_delta_log/*.json"):  # a table notes where it was made, and never reads that
        log.write_text(log.read_text().replace(folder, "/project"))
    (target / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    freeze(Path(sys.argv[1]))
