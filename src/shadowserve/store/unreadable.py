"""Finds the Parquet files of a table that cannot be read, and describes what they held."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from shadowserve.store.tables import DataFile, Table

_CONTENTS = {"predictions": "answered rows", "scores": "shadow scores", "labels": "labels", "draws": "rows of sheets"}


@dataclass(frozen=True)
class UnreadableFile:
    table: str
    file: DataFile
    cause: str

    def __str__(self) -> str:
        file = self.file
        first, last = file.endpoints
        owner = f'"{first}"' if first == last else f'the endpoints from "{first}" to "{last}"'
        start, end = (f"{moment:%Y-%m-%d %H:%M:%S.%f}"[:-3] for moment in file.received)
        origin = ""
        if self.table == "labels" and file.sources[0] == file.sources[1]:
            origin = f" in the import {file.sources[0]}"
        return (
            f"{file.name} {self.cause}. It held {file.rows:,} {_CONTENTS[self.table]} of {owner}, "
            f"received from {start} to {end} UTC{origin}."
        )


def missing(table: Table) -> list[UnreadableFile]:
    """The quick check, which opens no file."""
    return [UnreadableFile(table.name, file, "is missing or incomplete") for file in table.missing_files()]


def unreadable(
    table: Table, predicate: str | None = None, advance: Callable[[int], None] = lambda _: None
) -> list[UnreadableFile]:
    """Decodes every file that may hold matching rows."""
    table.refresh()
    found = []
    for file in table.data_files(predicate):
        if cause := _flaw(file, table.folder.read(file.name)):
            found.append(UnreadableFile(table.name, file, cause))
        advance(file.rows)
    table.refresh()  # another machine may have replaced a file meanwhile
    current = set(table.data_files(predicate)) if found else set()
    return [one for one in found if one.file in current]


def _flaw(file: DataFile, content: bytes | None) -> str | None:
    if content is None:
        return "is missing"
    if len(content) != file.size:
        return f"has {len(content):,} bytes in place of {file.size:,}"
    rows = 0
    try:
        for batch in pq.ParquetFile(pa.BufferReader(content)).iter_batches(8192):
            batch.validate(full=True)
            rows += len(batch)
    except pa.ArrowException, OSError, UnicodeError:
        return "cannot be decoded"
    return None if rows == file.rows else f"has only {rows:,} of its rows"
