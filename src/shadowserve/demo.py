"""The whole job on real data: a real gateway, calls over HTTP, labels, and the comparison."""

import http.client
import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow.parquet

from shadowserve.errors import ProjectError
from shadowserve.eval.results import Report
from shadowserve.project import Project
from shadowserve.report.evaluation import show_report
from shadowserve.report.html import write_report
from shadowserve.report.terminal import say
from shadowserve.scaffold import EXAMPLE_DATA, EXAMPLE_ENDPOINT, make_project
from shadowserve.workflows import endpoint_insights, evaluate_endpoint

_FIRST_DAY = "2009-06-01"  # the example's models were trained on the calls before it
_START_SECONDS = 180


def _post(connection: http.client.HTTPConnection, route: str, document: object) -> Any:
    connection.request("POST", f"/v1/endpoints/{EXAMPLE_ENDPOINT}/{route}", json.dumps(document).encode())
    reply = connection.getresponse()
    answer = json.loads(reply.read())
    if reply.status != 200:
        raise ProjectError(f"The demo's gateway answered {reply.status}: {answer['error']}")
    return answer


@contextmanager
def _gateway(project: Project) -> Iterator[http.client.HTTPConnection]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    log = project.data / "gateway.log"
    command = [sys.executable, "-m", "shadowserve", "serve", f"--port={port}", f"--project={project.root}"]
    with log.open("wb") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=_START_SECONDS)) as connection:
                deadline = time.monotonic() + _START_SECONDS
                while not _is_ready(connection):
                    if process.poll() is not None or time.monotonic() > deadline:
                        raise ProjectError(f"The demo's gateway did not start:\n{log.read_text()}")
                    time.sleep(0.1)
                yield connection
        finally:
            process.terminate()


def _is_ready(connection: http.client.HTTPConnection) -> bool:
    with suppress(OSError), closing(connection):
        connection.request("GET", "/readyz")
        return connection.getresponse().status == 200
    return False


def _calls(project: Project) -> tuple[list[dict[str, Any]], list[dict[str, str]]]:
    """Requests and their outcomes. A call's duration is known only afterwards, so it is never sent."""
    requests, labels = [], []
    for number, call in enumerate(pyarrow.parquet.read_table(project.root / EXAMPLE_DATA).to_pylist()):
        day = str(call.pop("date"))
        outcome = call.pop("y")
        _ = call.pop("duration")
        if day >= _FIRST_DAY:
            requests.append({"id": f"call-{number}", "time": day, "features": call})
            labels.append({"id": f"call-{number}", "label": outcome})
    return requests, labels


def run_demo(folder: Path | None, quiet: bool) -> Report:
    # The demo's project is its own, whatever the user's shell says of keys or of a data folder.
    for name in [name for name in os.environ if name.startswith("SHADOWSERVE_")]:
        del os.environ[name]
    tell = (lambda *_: None) if quiet else say
    project = make_project(folder or Path(tempfile.mkdtemp(prefix="shadowserve-demo-")), with_example=True)
    service = project.service(EXAMPLE_ENDPOINT)
    challengers = " and ".join(challenger.model for challenger in service.challengers)
    tell(
        "Will a client subscribe to a deposit? Data: UCI Bank Marketing, by Moro, Rita and Cortez (CC BY 4.0).", "bold"
    )
    tell(f"1. Starting a gateway in {project.root}: {service.champion.model} answers, and {challengers} shadow it.")
    requests, labels = _calls(project)
    with _gateway(project) as connection:
        tell(f"2. Replaying {len(requests):,} calls that came after the training data, one HTTP request each.")
        started = time.perf_counter()
        answers = [_post(connection, "predict", request) for request in requests]
        tell(f"   That took {time.perf_counter() - started:.1f} s. The last answer: {json.dumps(answers[-1])}")
        counts = _post(connection, "labels", {"labels": labels, "source": "call outcomes"})
        tell(f"3. Delivering the outcomes: {counts['joined']:,} labels joined their predictions.")
        tell("4. Comparing the models on the logged pairs.\n")
        evaluated = evaluate_endpoint(project, EXAMPLE_ENDPOINT, with_exhibits=True)
    report, page = evaluated.report, project.root / "report.html"
    write_report(evaluated, page, endpoint_insights(project, evaluated))
    if not quiet:
        show_report(report)
        _suggest(project, report)
        say(f"\nOpen the report: {page.resolve().as_uri()}", "bold")
    return report


def _suggest(project: Project, report: Report) -> None:
    gains = {name: one.metrics[report.metric].value or 0.0 for name, one in report.overall.comparisons.items()}
    best, name = max(gains, key=gains.__getitem__), EXAMPLE_ENDPOINT
    program = "uv run shadowserve" if "UV_RUN_RECURSION_DEPTH" in os.environ else "shadowserve"
    commands = [f"evaluate {name} --by job", f"threshold {name} --model {best} --precision 0.7"]
    if report.overall.comparisons[best].verdict == "promote":
        commands.append(f"promote {name} {best}")
    commands += [f"monitor {name}", "ui", "serve"]
    say("\nThe project is kept. Next, try:", "bold")
    for command in commands:
        say(f"  {program} {command} --project {shlex.quote(str(project.root))}")
    say(f"  {program} init my-project")
