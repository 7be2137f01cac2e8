"""labels, export and backfill: the commands that read or change an endpoint's log."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from shadowserve.cli import common
from shadowserve.cli.common import DatesOption, EndpointArgument, JsonOption, NoWaitOption, ProjectOption, SinceOption
from shadowserve.errors import DataError
from shadowserve.times import parse_since

app = typer.Typer()


def _translations(given: list[str]) -> dict[str, str]:
    pairs = [pair for one in given for pair in common.names(one) or ()]
    if wrong := [pair for pair in pairs if "=" not in pair]:
        raise DataError(f'--map is written OLD=NEW, not "{wrong[0]}".')
    return {old.strip(): new.strip() for old, _, new in (pair.rpartition("=") for pair in pairs)}


@app.command()
def labels(
    endpoint: EndpointArgument,
    files: Annotated[
        list[Path] | None, Argument(help="A table of ids and labels; several are votes. With none, imports are listed.")
    ] = None,
    id_column: Annotated[str, Option("--id", metavar="COLUMN")] = "id",
    label_columns: Annotated[list[str] | None, Option("--label", metavar="COLUMN", help="Several are votes.")] = None,
    voter: Annotated[str | None, Option(metavar="COLUMN", help="Who gave each label, if rows have several.")] = None,
    mapping: Annotated[list[str] | None, Option("--map", metavar="OLD=NEW", help="Translate a label.")] = None,
    source: Annotated[str | None, Option(help="Who or what made the labels; by default, the file's name.")] = None,
    dates: DatesOption = None,
    encoding: common.EncodingOption = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Count, and store nothing.")] = False,
    undo: Annotated[str | None, Option(metavar="IMPORT", help="Take back one import's labels.")] = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Import outcomes. The latest import wins, and a label may arrive before its row."""
    from shadowserve.files.labels import marked_source, read_labels
    from shadowserve.files.table import TableFile
    from shadowserve.report import operations
    from shadowserve.store.labels import import_labels, list_imports, undo_import
    from shadowserve.store.tables import Store
    from shadowserve.workflows import endpoint_record

    opened = common.open_project(project)
    record, store = endpoint_record(opened, endpoint), Store(opened.data)
    if undo is not None:
        if files or dry_run:
            raise DataError("--undo takes neither a file nor --dry-run.")
        removed = undo_import(store, endpoint, undo)
        if as_json:
            common.print_json({"undone": undo, "labels": removed})
        else:
            print(f"Took back {removed:,} labels.")
    elif not files:
        imports = list_imports(store, endpoint).to_pylist()
        if as_json:
            common.print_json(imports)
        else:
            operations.show_imports(imports)
    else:
        with common.progress("Importing labels"):
            origin = ", ".join(
                marked_source(TableFile(file, [id_column], encoding=encoding)) or file.name for file in files
            )
            numeric = record.task == "regression" and not mapping
            given = read_labels(files, id_column, label_columns or ["label"], voter, numeric, dates, encoding)
            imported = import_labels(
                store,
                record,
                given,
                source or origin,
                _translations(mapping or []),
                dry_run,
            )
        if as_json:
            common.print_json(
                asdict(imported.counts)
                | {"import": imported.name}
                | ({"votes": imported.votes} if imported.votes else {})
            )
        else:
            operations.show_import(imported, endpoint, dry_run)


@app.command()
def export(
    endpoint: EndpointArgument,
    file: Annotated[Path, Argument(help="A .parquet or .csv file.")],
    since: SinceOption = None,
    training: Annotated[
        bool, Option("--training", help="A training set: mature labels, with the features as they were served.")
    ] = False,
    no_wait: NoWaitOption = False,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a line per answered row, with its label, every model's score and the fields sent."""
    from shadowserve.report.operations import show_replicas
    from shadowserve.report.terminal import safe
    from shadowserve.services.shadow.catching_up import catch_up
    from shadowserve.store import mirror
    from shadowserve.store.export import export as write
    from shadowserve.store.replicas import replicas
    from shadowserve.workflows import endpoint_record, export_training_set

    opened, start = common.open_project(project), parse_since(since)
    record = endpoint_record(opened, endpoint)
    with common.progress("Exporting") as advance:
        store = catch_up(opened, endpoint, score=not no_wait and not training)
        if training:
            rows = export_training_set(opened, store, endpoint, file, start, advance)
            pending = {}
        else:
            rows = write(store, record, file, start, advance)
            pending = mirror.pending(store, endpoint)
    for warning in store.losses.warnings():
        print(f"Warning: {safe(warning)}", file=sys.stderr)
    fleet = [one.document() for one in replicas(store.bucket)]
    if as_json:
        common.print_json(
            {
                "file": str(file),
                "rows": {"logged": rows, "pending": max(pending.values(), default=0)},
                "replicas": fleet,
            }
        )
    else:
        print(
            f"Wrote {rows:,} rows to {file}.",
            *(f"{count:,} await a score from {model}." for model, count in pending.items() if count),
        )
        show_replicas(fleet)


@app.command()
def backfill(
    endpoint: EndpointArgument,
    model: Annotated[str, Argument(help="name:version")],
    since: SinceOption = None,
    engine: common.EngineOption = "local",
    master: common.MasterOption = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score logged rows with a model that has not scored them."""
    from shadowserve.api import backfill as run

    folder = common.project_folder(project)
    spark = common.spark(engine, master)
    with common.progress("Backfilling") as advance:
        done = run(endpoint, model, project=folder, since=since, spark=spark, advance=advance)
    if as_json:
        common.print_json(done)
    else:
        failures = f", and failed on {done['failed']:,} of them; `export` says why" if done["failed"] else ""
        print(f"{model} scored {done['rows']:,} more rows{failures}.")
