"""Options and output that several commands share."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from shadowserve.errors import DataError
from shadowserve.project import Project
from shadowserve.shares import parse_share

ProjectOption = Annotated[
    Path | None, typer.Option("--project", metavar="DIR", help="The project's folder, if not this one.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document, and nothing else.")]
SinceOption = Annotated[str | None, typer.Option(help="Only rows since an age or a time: 30d, 2026-03-01.")]
NoWaitOption = Annotated[bool, typer.Option("--no-wait", help="Do not score pending rows first.")]
DatesOption = Annotated[
    Literal["day-first", "month-first"] | None, typer.Option(help="How to read a date such as 01/03/2026.")
]
EncodingOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The encoding of text tables, such as cp1251; by default, detected.")
]
EngineOption = Annotated[Literal["local", "spark"], typer.Option(help="Where the work runs.")]
MasterOption = Annotated[
    str | None, typer.Option(metavar="URL", help="Spark's master; by default spark-submit's, or this machine.")
]
EndpointArgument = Annotated[str, typer.Argument(help="The name of a file under services/.")]

default_project: Path | None = None  # from a --project in front of the command


def share(description: str) -> Any:
    """An option that takes 0.9 or 90%."""
    return typer.Option(parser=parse_share, metavar="SHARE", help=description)


def project_folder(folder: Path | None) -> Path:
    return folder or default_project or Path()


def open_project(folder: Path | None) -> Project:
    return Project(project_folder(folder))


def model_path(model: str, project: Path | None) -> Path:
    """From name:version, or a path."""
    is_path = Path(model).exists() or "/" in model or (":" not in model and "." in model)
    return Path(model) if is_path else open_project(project).bundle(model)


def spark(engine: str, master: str | None) -> str | None:
    if engine != "spark" and master is not None:
        raise DataError("--master is for --engine spark.")
    return master or "" if engine == "spark" else None


def names(text: str | None) -> list[str] | None:
    """Names with commas between them. One that has a comma in it goes in double quotes."""
    import csv

    return None if text is None else [name.strip() for name in next(csv.reader([text], skipinitialspace=True), [])]


def print_json(document: object) -> None:
    from shadowserve.jsontext import encode_result

    sys.stdout.buffer.write(encode_result(document) + b"\n")


@contextmanager
def progress(title: str) -> Iterator[Callable[[int], None]]:
    """Shows on a terminal that work goes on. Gives a function that takes the rows done since its last call."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console

    done = 0
    with Console(stderr=True).status(title) as status:

        def advance(rows: int) -> None:
            nonlocal done
            done += rows
            status.update(f"{title}: {done:,} rows")

        yield advance
