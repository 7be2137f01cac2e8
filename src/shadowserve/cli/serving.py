"""init, demo, serve, status, and the commands that change or show an endpoint's champion."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from shadowserve.cli.common import (
    EndpointArgument,
    JsonOption,
    ProjectOption,
    open_project,
    print_json,
    progress,
    project_folder,
)
from shadowserve.cli.starting import prepare_kernel
from shadowserve.errors import ProjectError

if TYPE_CHECKING:
    from shadowserve.services.promotion import Change

app = typer.Typer()

ReasonOption = Annotated[str | None, Option(help="Kept in the history.")]


@app.command()
def demo(
    folder: Annotated[
        Path | None, Argument(help="Where to make the demo's project; by default, a new scratch folder.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Watch the whole job on real data: serve, shadow, label and compare."""
    from shadowserve.demo import run_demo

    report = run_demo(folder, quiet=as_json)
    if as_json:
        print_json(report.document())


@app.command()
def init(
    folder: Annotated[Path | None, Argument(help="By default, this one.")] = None,
    empty: Annotated[bool, Option("--empty", help="Leave the example out.")] = False,
    project: ProjectOption = None,
) -> None:
    """Make a project, with a working example in it."""
    from shadowserve.scaffold import make_project

    root = make_project(folder or project_folder(project), with_example=not empty).root
    print(f"Made a project in {root.resolve()}. There, run: shadowserve {'pack --help' if empty else 'serve'}")


@app.command()
def serve(
    host: str = "127.0.0.1",
    port: Annotated[int, Option(min=1, max=65535)] = 3000,
    workers: Annotated[int, Option(min=1, max=256)] = 1,
    tls_cert: Annotated[Path | None, Option(help="Serve HTTPS with this certificate chain (PEM).")] = None,
    tls_key: Annotated[Path | None, Option(help="Its private key, if that is in another file.")] = None,
    tls_client_ca: Annotated[
        Path | None, Option(help="Require client certificates that this authority signed.")
    ] = None,
    project: ProjectOption = None,
) -> None:
    """Start the gateway, with the sealer and the scorers beside it."""
    from shadowserve.services import launch

    if tls_cert is None and (tls_key or tls_client_ca):
        raise ProjectError("--tls-key and --tls-client-ca need --tls-cert.")
    tls = None if tls_cert is None else launch.Tls(tls_cert, tls_key, tls_client_ca)
    launch.serve(open_project(project), host, port, workers, tls)


@app.command()
def status(project: ProjectOption = None, as_json: JsonOption = False) -> None:
    """Show each endpoint's release, rows and challengers, and what is wrong. Exits with 1 if the log is at risk."""
    from shadowserve.report.operations import show_status
    from shadowserve.services.status import status as read_status

    found = read_status(open_project(project))
    if as_json:
        print_json(found)
    else:
        show_status(found)
    raise typer.Exit(0 if found.log_is_sound else 1)


def _announce(endpoint: str, change: Change, as_json: bool) -> None:
    event, previous = change.event, change.previous
    if as_json:
        print_json(
            {
                "endpoint": endpoint,
                "model": event.model,
                "threshold": event.threshold,
                "release": event.release,
                "previous": previous.model,
            }
        )
        return
    threshold = "" if event.threshold is None else f", at the threshold {event.threshold!r}"
    stays = f" {previous.model} stays on as a challenger." if previous.model != event.model else ""
    print(f'{event.model} is now the champion of "{endpoint}"{threshold}.{stays}')
    print("A running gateway follows within two seconds.")
    if change.caution is not None:
        print(change.caution)


@app.command()
def promote(
    endpoint: EndpointArgument,
    model: Annotated[str, Argument(help="name:version")],
    threshold: Annotated[float | None, Option(help="By default, the one that the model was judged at.")] = None,
    reason: ReasonOption = None,
    force: Annotated[
        bool, Option("--force", help="Even if it is unverified, rejected, or fails on recent requests.")
    ] = False,
    device: Annotated[
        str | None, Option(help="Check it on this device, if not on the one that it will serve on.")
    ] = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a model the champion. A running gateway follows within two seconds."""
    prepare_kernel()
    from shadowserve.workflows import promote as run

    with progress("Checking the model"):
        change = run(open_project(project), endpoint, model, threshold, reason, force, device)
    _announce(endpoint, change, as_json)


@app.command()
def rollback(
    endpoint: EndpointArgument, reason: ReasonOption = None, project: ProjectOption = None, as_json: JsonOption = False
) -> None:
    """Return to the champion and threshold before the present ones."""
    prepare_kernel()
    from shadowserve.services import promotion

    _announce(endpoint, promotion.rollback(open_project(project), endpoint, reason), as_json)


@app.command()
def history(endpoint: EndpointArgument, project: ProjectOption = None, as_json: JsonOption = False) -> None:
    """List an endpoint's champions, from the first."""
    from shadowserve.report.operations import show_history
    from shadowserve.services.history import events

    opened = open_project(project)
    opened.service_file(endpoint)
    if as_json:
        print_json(events(opened, endpoint))
    else:
        show_history(events(opened, endpoint))
