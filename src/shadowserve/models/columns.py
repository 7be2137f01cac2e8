"""Binds whole columns (a DataFrame, an Arrow table or an array) by the rules that hold for one row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shadowserve.errors import DataError, listing
from shadowserve.models.binding import NO_INPUT, Binder, Failures
from shadowserve.models.core.graph import Matrix, Problem
from shadowserve.models.core.words import Words
from shadowserve.models.inputs import IS_REQUIRED, Input, to_number


@dataclass(frozen=True)
class Columns:
    """Per input, a NumPy or Arrow array, or None if it is absent. `matrix` has them all, if it exists."""

    rows: int
    arrays: Sequence[Any]
    matrix: NDArray[Any] | None = None


def select_columns(binder: Binder, table: Any, order: Sequence[str]) -> Columns:
    """The columns that hold the inputs. An array's have the names in `order`."""
    if isinstance(table, Columns):
        return table
    if hasattr(table, "toarray"):
        raise DataError("A sparse matrix does not say whether its gaps are zeros or missing. Pass a dense one.")
    if isinstance(table, np.ndarray) and binder.held:
        return _with_tensors(binder, table)
    if isinstance(table, np.ndarray):
        if table.ndim != 2 or table.shape[1] not in (len(order), len(binder.inputs)):
            raise DataError(
                f"An array needs a line per row and a column for each of: {listing(order)}. Its shape is {table.shape}."
            )
        if table.shape[1] != len(binder.inputs):
            table = table[:, [order.index(spec.name) for spec in binder.inputs]]
        plain = table.dtype.kind in "fiu" and binder.all_numbers
        return Columns(len(table), table.T, table if plain else None)
    if hasattr(table, "iloc") and hasattr(table, "columns"):
        names = table.columns.tolist()
        if names == list(range(len(names))):
            return select_columns(binder, table.to_numpy(), order)
        found = positions(binder, list(map(str, names)))
        if binder.all_numbers and len(found) == len(names) > min(found) >= 0:
            # pandas takes longer to hand over a column than we take to score a row.
            kinds = set(table.dtypes.tolist())
            if len(kinds) == 1 and isinstance(kind := kinds.pop(), np.dtype) and kind.kind in "fiu":
                matrix = table.to_numpy()
                return select_columns(binder, matrix if found == sorted(found) else matrix[:, found], order)
        series = [one for _, one in table.items()]
        return Columns(len(table), [from_series(series[at]) if at >= 0 else None for at in found])
    if not hasattr(table, "__arrow_c_stream__"):
        raise DataError(f"Rows must be a dict, a list of dicts, a table or a 2-D array, not a {type(table).__name__}.")
    import pyarrow as pa

    table = pa.table(table)
    return Columns(len(table), [table.column(at) if at >= 0 else None for at in positions(binder, table.column_names)])


def _with_tensors(binder: Binder, table: NDArray[Any]) -> Columns:
    """An array is the one input's, or else has the values of all inputs side by side."""
    if len(binder.inputs) == 1 and table.ndim:
        return Columns(len(table), [table])
    widths = [math.prod(size or 0 for size in spec.shape or ()) for spec in binder.inputs]
    if table.ndim != 2 or table.shape[1] != sum(widths) or 0 in widths:
        raise DataError(f"Give the inputs by name: {listing(spec.name for spec in binder.inputs)}.")
    parts = zip(binder.inputs, np.split(table, np.cumsum(widths)[:-1], axis=1), strict=True)
    return Columns(len(table), [part if spec.shape else part[:, 0] for spec, part in parts])


def positions(binder: Binder, names: Sequence[str], source: str = "The table") -> list[int]:
    """Where each input is among some columns; -1 for an optional one that is absent."""
    plan = binder.plan(tuple(names))
    problems = [str(problem) for problem in plan.problems.values()]
    for spec, key in zip(binder.inputs, plan.keys, strict=True):
        # Nothing says that a bare model was trained without a whole column.
        if key is None and binder.bare and spec.name not in plan.problems:
            problems.append(f"{spec.name}: absent")
    if len(set(names)) < len(names):
        problems += [f"{key}: given twice" for key in plan.keys if key is not None and names.count(key) > 1]
    if problems:
        raise DataError(f"{source} does not fit the model ({listing(problems, 6)}). Its columns are: {listing(names)}.")
    index = {name: position for position, name in enumerate(names)}
    return [-1 if key is None else index[key] for key in plan.keys]


def from_series(series: Any) -> Any:
    if isinstance(series.dtype, np.dtype) and series.dtype.kind != "M":
        return series.to_numpy()
    import pyarrow as pa

    return pa.array(series)


def bind_columns(binder: Binder, columns: Columns, part: slice, words: Words) -> tuple[Matrix, Failures]:
    """The core's input for some of the rows, and the failures among them, counted from the first of them."""
    problems: dict[int, dict[str, Problem]] = {}
    if columns.matrix is not None:
        matrix = columns.matrix[part].astype(np.float64)
    else:
        matrix = np.empty((len(range(columns.rows)[part]), len(binder.inputs)), order="F")
        for index, (spec, array) in enumerate(zip(binder.inputs, columns.arrays, strict=True)):
            matrix[:, index], failed = (math.nan, {}) if array is None else _convert(spec, array[part], words)
            for row, problem in failed.items():
                problems.setdefault(row, {})[spec.name] = Problem(spec.name, problem)

    finite = np.isfinite(matrix)
    if np.count_nonzero(finite) == finite.size:
        return matrix, {}
    infinite = np.isinf(matrix)
    refused = infinite if binder.bare else infinite | (binder.required & ~finite)
    if refused.any():
        for row, index in np.argwhere(refused).tolist():
            spec = binder.inputs[index]
            problem = "expected a finite value, got infinity" if infinite[row, index] else IS_REQUIRED
            problems.setdefault(row, {}).setdefault(spec.name, Problem(spec.name, problem))
    empty = [] if binder.bare else np.flatnonzero(~finite.any(axis=1)).tolist()
    failures: Failures = dict.fromkeys(empty, (NO_INPUT,))
    return matrix, failures | {row: list(found.values()) for row, found in problems.items()}


def _convert(spec: Input, array: Any, words: Words) -> tuple[NDArray[Any], dict[int, str]]:
    if isinstance(array, np.ndarray):
        if spec.type == "number" and array.dtype.kind in "fiu":
            return array, {}
        values = list(array) if spec.type == "tensor" else array.tolist()
        if spec.type == "text" and set(map(type, values)) <= {str, type(None)}:
            known = {text: to_number(spec, text, words) for text in dict.fromkeys(values)}
            return np.fromiter(map(known.get, values), np.float64, len(values)), {}
        return _convert_each(spec, values, words)
    import pyarrow as pa

    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    if spec.type == "number" and (pa.types.is_floating(array.type) or pa.types.is_integer(array.type)):
        return array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), {}
    if spec.type == "tensor" and _is_flat_list(array.type):
        return _convert_each(spec, list(array.to_numpy(zero_copy_only=False)), words)
    if pa.types.is_nested(array.type) or pa.types.is_null(array.type) or spec.type == "image":
        return _convert_each(spec, array.to_pylist(), words)
    if pa.types.is_dictionary(array.type) and len(array.dictionary) > len(array):
        array = array.dictionary_decode()
    coded = array.dictionary_encode()
    numbers, failed = _convert_each(spec, [*coded.dictionary.to_pylist(), None], words)
    codes = coded.indices.cast(pa.int64()).fill_null(len(coded.dictionary)).to_numpy()
    rows = np.flatnonzero(np.isin(codes, list(failed))).tolist() if failed else []
    return numbers[codes], {row: failed[codes[row]] for row in rows}


def _is_flat_list(kind: Any) -> bool:
    import pyarrow as pa

    return bool(pa.types.is_nested(kind) and kind.num_fields == 1 and pa.types.is_floating(kind.field(0).type))


def _convert_each(spec: Input, values: Sequence[Any], words: Words) -> tuple[NDArray[Any], dict[int, str]]:
    numbers, failed = [], {}
    for row, value in enumerate(values):
        try:
            numbers.append(to_number(spec, value, words))
        except ValueError as error:
            numbers.append(math.nan)
            failed[row] = str(error)
    return np.array(numbers), failed
