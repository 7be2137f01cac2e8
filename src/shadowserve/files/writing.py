"""Writes tables. A file appears whole or not at all, and no cell of a CSV file can run as a formula."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from shadowserve.disk import replacing
from shadowserve.errors import DataError
from shadowserve.files.numbers import is_text

FORMULA = r"(\s*[=+\-@]|[\t\r])"  # at the start of a cell
_NUMBER = r"^-\d+(\.\d+)?$"


def check_output(path: Path, endings: Sequence[str]) -> str:
    """Gives the name's ending."""
    if path.suffix.lower() not in endings:
        raise DataError(f"The name of the output, {path.name}, must end in {' or '.join(endings)}.")
    if not path.parent.is_dir():
        raise DataError(f"There is no folder {path.parent} to write {path.name} in.")
    return path.suffix.lower()


def check_apart(output: Path | None, source: Path) -> None:
    if output is not None and output.exists() and output.samefile(source):
        raise DataError(f"The output would overwrite the rows in {source.name}. Give it another name.")


def write_table(path: Path | None, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> int:
    """Write Parquet or CSV, as the name's ending says; with no path, print CSV. Returns the row count."""
    if path is None:
        return _write_csv(sys.stdout.buffer, schema, batches)
    writers = {".csv": _write_csv, ".parquet": _write_parquet}
    write = writers[check_output(path, list(writers))]
    with replacing(path) as draft, draft.open("wb") as file:
        return write(file, schema, batches)


def write_workbook(path: Path, batch: pa.RecordBatch) -> None:
    """For people to fill in. Text stays text, so an id keeps its leading zeros."""
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    sheet = (book := Workbook(write_only=True)).create_sheet()

    def cell(value: object) -> object:
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", value))
        text.data_type, text.number_format = "s", "@"
        return text

    for line in (batch.schema.names, *zip(*(column.to_pylist() for column in batch.columns), strict=True)):
        sheet.append(list(map(cell, line)))
    with replacing(path) as draft:
        book.save(draft)


def _write_parquet(file: BinaryIO, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> int:
    import pyarrow.parquet

    rows = 0
    with pyarrow.parquet.ParquetWriter(file, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
            rows += batch.num_rows
    return rows


def _write_csv(file: BinaryIO, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> int:
    import pyarrow.csv

    names, rows = _inert(pa.array(schema.names)).to_pylist(), 0
    pyarrow.csv.write_csv(pa.table([pa.nulls(0)] * len(names), names), file)
    for batch in batches:
        columns = list(map(_cells, batch.columns))
        pyarrow.csv.write_csv(pa.record_batch(columns, names), file, pyarrow.csv.WriteOptions(include_header=False))
        rows += batch.num_rows
    return rows


def _cells(column: pa.Array) -> pa.Array:
    if pa.types.is_list(column.type):
        return pc.binary_join_element_wise("[", pc.binary_join(column.cast(pa.list_(pa.string())), ","), "]", "")
    return _inert(column) if is_text(column) else column


def _inert(texts: pa.Array) -> pa.Array:
    """An apostrophe in front makes a spreadsheet show a cell as text."""
    risky = pc.match_substring_regex(texts, f"^{FORMULA}")
    if not pc.any(risky).as_py():
        return texts
    risky = pc.and_not(risky, pc.match_substring_regex(texts, _NUMBER))
    return pc.if_else(risky, pc.utf8_replace_slice(texts, 0, 0, "'"), texts)
