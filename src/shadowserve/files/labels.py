"""A file of labels."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from shadowserve.errors import DataError, listing
from shadowserve.files.dates import TIMESTAMP, DateOrder, read_times
from shadowserve.files.table import TableFile
from shadowserve.files.writing import FORMULA

_ROUNDED = r"^\d([.,]\d+)?E\+\d+$"
_EXACT = 2**53
_VOTERS = ("voter", "annotator", "labeller", "labeler", "rater")
SOURCE, MODEL_LABELLED = "label_source", "model-labelled"
OWN_COLUMNS = ("id", "label", "time", "selection_probability", SOURCE, *_VOTERS)


def read_ids(column: pa.ChunkedArray | pa.Array, file: str) -> pa.ChunkedArray:
    """Ids as exact text. Ids that have lost digits on the way are refused."""
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
        is_exact = pc.and_(
            pc.equal(pc.floor(column), column),
            pc.less(pc.abs(column), 2**24 if column.type == pa.float32() else _EXACT),
        )
        if pc.all(is_exact, min_count=0).as_py():
            return column.cast(pa.int64()).cast(pa.string())
        rounded = column.filter(pc.invert(is_exact))
    else:
        column = column.cast(pa.string())
        # A glance at the bytes clears nearly every file, in a fraction of the time.
        texts = [part.buffers()[2] for part in getattr(column, "chunks", [column])]
        if not any(text is not None and b"+" in text.to_pybytes() for text in texts):
            return column
        rounded = column.filter(pc.match_substring_regex(column, _ROUNDED))
    if len(rounded):
        raise DataError(
            f"{file} has the id {rounded[0]}: a spreadsheet rounded the ids, and their last digits are lost. "
            "Make the file again with that column saved as text."
        )
    return column


def marked_source(file: TableFile) -> str | None:
    """Who made a file's labels, if it says so, as that of a judge does."""
    if (column := file.find(SOURCE)) is None:
        return None
    names = {str(name) for batch in file.batches(only=[column]) for name in batch[0].unique().to_pylist()}
    return listing(sorted(names), 3) if names else None


def sheet_ids(column: pa.ChunkedArray, file: str) -> pa.ChunkedArray:
    """Without the apostrophe that we put before an id which looks like a formula."""
    ids = read_ids(column, file)
    return pc.replace_substring_regex(ids, f"^'{FORMULA}", r"\1") if pc.any(pc.starts_with(ids, "'")).as_py() else ids


def read_labels(
    paths: Sequence[Path],
    id_name: str,
    label_names: Sequence[str],
    voter: str | None,
    numeric: bool,
    dates: DateOrder | None,
    encoding: str | None = None,
) -> pa.Table:
    """The columns id, label, time and probability; the last two are null unless a file has them.

    Several files, several columns of labels or a column of people's names add the column `voter`.
    """
    tables = [
        _read(TableFile(path, [id_name, name], encoding=encoding), id_name, name, voter, numeric, dates)
        for path in paths
        for name in label_names
    ]
    if len(tables) == 1:
        return tables[0]
    if any("candidate" in table.column_names for table in tables):
        raise DataError("Labels of single candidates cannot be votes. Import one file and one column at a time.")
    for index, table in enumerate(tables):
        voters = table["voter"] if "voter" in table.column_names else pa.repeat(str(index), len(table))
        tables[index] = pa.table(
            {name: table[name] for name in ("id", "time", "probability")}
            | {"label": table["label"].cast(pa.string()), "voter": voters}
        )
    return pa.concat_tables(tables)


def _read(
    file: TableFile, id_name: str, label_name: str, voter: str | None, numeric: bool, dates: DateOrder | None
) -> pa.Table:
    ids = file.require(id_name, "Name the column of ids with --id.")
    labels = file.require(label_name, "Name the column of labels with --label.")
    voter = file.find(*_VOTERS) if voter is None else file.require(voter)
    time = file.find("time")
    probability = file.find("selection_probability")
    table = file.read([name for name in (labels if numeric else None, probability) if name is not None])
    shares = pa.nulls(len(table), pa.float64()) if probability is None else table[probability]
    if not pc.all(pc.and_(pc.greater(shares, 0), pc.less_equal(shares, 1)), min_count=0).as_py():
        raise DataError(f'Column "{probability}" of {file.name} must be above 0 and at most 1.')
    moments = (
        pa.nulls(len(table), TIMESTAMP)
        if time is None
        else read_times(table[time], f'column "{time}" of {file.name}', dates)
    )
    columns = {"id": sheet_ids(table[ids], file.name), "label": table[labels], "time": moments, "probability": shares}
    if (candidate := file.find("candidate")) is not None:
        columns["candidate"] = sheet_ids(table[candidate], file.name)
    return pa.table(columns if voter is None else columns | {"voter": table[voter].cast(pa.string())})
