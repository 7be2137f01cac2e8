"""monitor and ui."""

import itertools
import sys
import time
from typing import Annotated

import typer
from typer import Argument, Option

from shadowserve.cli.common import JsonOption, ProjectOption, open_project, print_json, progress
from shadowserve.errors import DataError, ProjectError
from shadowserve.times import parse_age

app = typer.Typer()


@app.command()
def monitor(
    endpoints: Annotated[list[str] | None, Argument(help="By default, all.")] = None,
    every: Annotated[str | None, Option(metavar="AGE", help="Keep checking, this often: 30s, 5m.")] = None,
    webhook: Annotated[
        str | None, Option(metavar="URL", envvar="SHADOWSERVE_WEBHOOK", help="POST each alert that fires or resolves.")
    ] = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check the endpoints for decay, drift and stoppages. Exits with 1 while an alert is open."""
    from shadowserve.monitoring.passes import run_pass
    from shadowserve.report.alerts import show_pass

    opened = open_project(project)
    period = None if every is None else parse_age(every)
    if every is not None and not period:
        raise DataError(f'--every takes a length of time, such as 30s or 5m, not "{every}".')
    if not opened.endpoints():
        raise ProjectError(f"There is no endpoint in {opened.root / 'services'}, so there is nothing to monitor.")
    for turn in itertools.count():
        started = time.monotonic()
        try:
            with progress("Checking"):
                done = run_pass(opened, endpoints or (), webhook)
        except Exception as error:
            if not turn:
                raise
            # A monitor that stopped at a full disk would never say that anything else was wrong.
            print(f"This pass failed, and the next will try again: {error}", file=sys.stderr)
        else:
            print_json(done) if as_json else show_pass(done, changes_only=turn > 0)
            sys.stdout.flush()
        if period is None:
            raise typer.Exit(int(bool(done.alerts)))
        time.sleep(max(started + period / 1e6 - time.monotonic(), 0))


@app.command()
def ui(port: Annotated[int, Option(min=1, max=65535)] = 3001, project: ProjectOption = None) -> None:
    """Serve a read-only dashboard of every endpoint, to this machine alone."""
    from shadowserve.dashboard import serve

    serve(open_project(project), port)
