"""drain, backup, verify and erase: the commands that look after the stored data."""

import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from shadowserve.cli.common import EndpointArgument, JsonOption, ProjectOption, open_project, print_json, progress
from shadowserve.errors import DamageError, StoreError

app = typer.Typer()


@app.command()
def drain(
    wait: Annotated[float, Option(min=0, help="Seconds to keep trying while the store cannot be reached.")] = 0,
    project: ProjectOption = None,
) -> None:
    """Move this machine's journal into the store, and score it. Exits with 1 if rows were lost to damage."""
    from shadowserve.report.terminal import say
    from shadowserve.services.shadow.catching_up import catch_up
    from shadowserve.store.integrity import health

    opened, deadline = open_project(project), time.monotonic() + wait
    while True:
        try:
            store = catch_up(opened, *opened.endpoints(), only_own=True)
            problems = health(store).problems()
            break
        except StoreError as error:
            if isinstance(error, DamageError) or time.monotonic() > deadline:
                raise
            time.sleep(1)
    for problem in problems:
        say(problem, "red")
    if problems:
        raise typer.Exit(1)
    if store.losses.accepted():
        print("The journal is in the store. `shadowserve verify` lists the rows that were lost earlier.")
    else:
        print(f"All {store.sealed():,} rows that this machine has answered are in the store.")


@app.command()
def backup(
    folder: Annotated[Path, Argument(help="A new folder. To restore it, put it in the data folder's place.")],
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Copy the log, the labels and the history, while the gateway goes on serving."""
    from shadowserve.store.backup import back_up
    from shadowserve.workflows import existing_store

    with progress("Copying") as advance:
        rows = back_up(existing_store(open_project(project)), folder, advance)
    if as_json:
        print_json({"folder": str(folder), "rows": rows})
    else:
        print(f"Backed up {rows:,} rows, with their scores and labels, to {folder}.")


@app.command()
def verify(
    repair: Annotated[
        bool, Option("--repair", help="Recover what can be, and go on without the rest. Put back any copies first.")
    ] = False,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Read the whole store, and say what is damaged or gone. Exits with 1 while any damage is not repaired."""
    from shadowserve.report import storage
    from shadowserve.store import integrity
    from shadowserve.workflows import existing_store

    store = existing_store(open_project(project))
    if repair:
        with progress("Repairing") as advance:
            repaired = integrity.repair(store, advance)
        (print_json if as_json else storage.show_repair)(repaired)
        raise typer.Exit(1 if repaired.broken_tables else 0)
    with progress("Verifying") as advance:
        found = integrity.verify(store, advance)
    if as_json:
        print_json(storage.health_document(found, store.losses.accepted()))
    else:
        storage.show_health(found, store.losses.accepted())
    raise typer.Exit(1 if found.problems() else 0)


@app.command()
def erase(
    endpoint: EndpointArgument,
    entity: Annotated[str, Argument(help="The entity's value, such as a customer's number.")],
    field: Annotated[str | None, Option(help="The field that holds it, if not the endpoint's entity.")] = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove one entity's rows, scores and labels from the disk, for good. Fails if any may remain."""
    from shadowserve.workflows import erase_entity

    with progress("Erasing"):
        erased = erase_entity(open_project(project), endpoint, entity, field)
    if as_json:
        print_json({"rows": erased.rows, "labels": erased.labels, "unreached": erased.unreached})
    elif erased.rows or not erased.problems:
        print(f"Erased {erased.rows:,} rows, with their scores and {erased.labels:,} labels.")
    if erased.problems:
        raise StoreError(" ".join(["The entity's data may not all be gone.", *erased.problems]))
