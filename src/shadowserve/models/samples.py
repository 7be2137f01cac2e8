"""Rows that are given at packing, from a file or from Python, in one form."""

import os
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shadowserve.errors import DataError, listing
from shadowserve.files.numbers import is_text
from shadowserve.files.pictures import with_contents
from shadowserve.files.table import TableFile
from shadowserve.models.binding import Binder
from shadowserve.models.columns import from_series, positions, select_columns
from shadowserve.models.core.words import Words
from shadowserve.models.golden import Golden, is_result_column
from shadowserve.models.inputs import Input, to_number


def number_columns(binder: Binder, file: TableFile) -> list[str]:
    """The file's columns that hold number inputs. Refuses a file that lacks an input."""
    found = zip(binder.inputs, positions(binder, file.columns, file.name), strict=True)
    return [file.columns[at] for spec, at in found if at >= 0 and spec.type == "number" and not spec.missing_texts]


def as_known_categories(column: pa.Array, spec: Input) -> pa.Array:
    """Spaces around a known category, or accents saved apart from their letters, do not make it a new one."""
    known = {one for one in spec.categories or () if isinstance(one, str)}
    if not known or not is_text(column):
        return column
    composed = {unicodedata.normalize("NFC", one): one for one in sorted(known)}
    cells = column.unique().drop_null()
    spellings = [
        text if text in known else composed.get(unicodedata.normalize("NFC", text.strip()), text)
        for text in cells.to_pylist()
    ]
    return pa.array(spellings, column.type).take(pc.index_in(column, cells))


def with_pictures(rows: Any, binder: Binder, file: TableFile) -> Any:
    """A table or a batch of a file's rows, with the pictures that it names read in."""
    for spec, at in zip(binder.inputs, positions(binder, file.columns, file.name), strict=True):
        if at >= 0 and spec.type == "image":
            rows = rows.set_column(at, file.columns[at], with_contents(rows[at], file.path.parent))
    return rows


def as_table(rows: Any, inputs: Sequence[Input], order: Sequence[str], encoding: str | None = None) -> pa.Table:
    """A column per input, under its name, and any columns of results that came with them."""
    binder = Binder(inputs, bare=True)
    if isinstance(rows, str | os.PathLike):
        file = TableFile(rows, [*(spec.name for spec in inputs), "score"], encoding=encoding)
        scores = [name for name in file.columns if is_result_column(name) and name.casefold() != "prediction"]
        rows = file.read(list(dict.fromkeys([*number_columns(binder, file), *scores])))
        rows = with_pictures(rows, binder, file)
    elif isinstance(rows, list | tuple) and rows and isinstance(rows[0], Mapping):
        names = dict.fromkeys(name for row in rows for name in row)
        rows = pa.table({name: _array([row.get(name) for row in rows], name) for name in names})
    elif isinstance(rows, list | tuple):
        rows = np.array(rows, object)
    columns = select_columns(binder, rows, order)
    if not columns.rows:
        raise DataError("The sample or golden rows are empty.")
    table = {spec.name: _array(array, spec.name) for spec, array in zip(inputs, columns.arrays, strict=True)}
    taken = {name.casefold() for name in table}
    for name in map(str, getattr(rows, "column_names", getattr(rows, "columns", ()))):
        if is_result_column(name) and name.casefold() not in taken:
            column = from_series(rows[name]) if hasattr(rows, "iloc") else rows[name]
            table[name if name.startswith("p:") else name.casefold()] = _array(column, name)
    return pa.table(table)


def _array(values: Any, name: str) -> Any:
    if not isinstance(values, pa.Array | pa.ChunkedArray) and any(np.ndim(one) > 1 for one in values[:1]):
        values = [np.asarray(one).tolist() for one in values]
    elif isinstance(values, np.ndarray) and values.ndim == 2:
        values = list(values)
    try:
        array = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, from_pandas=True)
    except pa.ArrowException as error:
        raise DataError(f'The column "{name}" holds values of different types: {error}') from None
    return array.cast(array.type.value_type) if pa.types.is_dictionary(array.type) else array


def has_gaps(table: pa.Table, spec: Input) -> bool:
    column = table[spec.name]
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return bool(column.is_null(nan_is_null=True).to_numpy().any())
    if pa.types.is_nested(column.type):
        values = pc.list_flatten(column, recursive=True)
        return bool(column.null_count or values.is_null(nan_is_null=True).to_numpy().any())
    return any(_is_missing(spec, value) for value in column.unique().to_pylist())


def _is_missing(spec: Input, value: object) -> bool:
    try:
        return bool(np.isnan(to_number(spec, value, Words())))
    except ValueError:
        return False


def golden_rows(table: pa.Table, inputs: Sequence[Input]) -> Golden:
    """Golden rows from a table that has the inputs and one or more columns of results."""
    names = [spec.name for spec in inputs]
    expected = {name: _plain(table[name]) for name in table.column_names if name not in names}
    if not expected:
        raise DataError(f"The golden rows need a column score, or those that predict writes, beside: {listing(names)}.")
    columns = [_plain(table[name]) for name in names]
    return Golden([dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)], expected)


def _plain(column: pa.ChunkedArray) -> list[Any]:
    """Values that JSON keeps exactly."""
    if pa.types.is_temporal(column.type):
        return [None if item is None else item.isoformat() for item in column.to_pylist()]
    column = column.cast(pa.float64()) if pa.types.is_decimal(column.type) else column
    return [None if item != item else item for item in column.to_pylist()]
