"""Preprocessing from a table of statistics, as training platforms export it: a row per field."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress

from shadowserve.errors import BundleError, DataError, listing
from shadowserve.files.table import TableFile
from shadowserve.models.preprocessing.steps import Divide, Fill, Multiply, Step, Subtract
from shadowserve.names import plain

_NAME = ("colname", "column", "column name", "field", "field name", "feature", "feature name", "variable", "name")
_SPELLINGS = {
    "min": ("min", "minimum"),
    "max": ("max", "maximum"),
    "mean": ("mean", "average", "avg"),
    "std": ("std", "standard deviation", "stddev", "stdev", "sd"),
    "median": ("median", "50%", "p50", "q2"),
    "q1": ("q1", "25%", "p25"),
    "q3": ("q3", "75%", "p75"),
    "missing": ("missing count", "missing", "null count", "nulls", "n missing"),
}
_WORDS = {plain(name): statistic for statistic, names in _SPELLINGS.items() for name in names}
# What is subtracted, and the two statistics whose difference divides.
SCALES = {"minmax": ("min", "max", "min"), "standard": ("mean", "std", None), "robust": ("median", "q3", "q1")}
FILLS = ("mean", "median", "min", "max", "zero")


class Statistics:
    def __init__(self, path: str | os.PathLike[str], encoding: str | None = None) -> None:
        self._rows: dict[str, list[dict[str, object]]] = {}
        # This layout goes first, since its lines begin with the very words that mark the other's header.
        with suppress(DataError):
            if self._read_by_column(TableFile(path, encoding=encoding)):
                return
        file = self._file = TableFile(path, [*_NAME, *_WORDS], encoding=encoding)
        self._columns = {statistic: found for statistic, names in _SPELLINGS.items() if (found := file.find(*names))}
        key = file.find(*_NAME) or file.columns[0]
        for batch in file.batches(numbers=[column for column in self._columns.values() if column != key]):
            for row in batch.to_pylist():
                self._rows.setdefault(str(row[key] or "").strip(), []).append(row)

    def _read_by_column(self, file: TableFile) -> bool:
        """A column per field and a row per statistic, as pandas and Spark describe a table."""
        if len(_WORDS.keys() & map(plain, file.columns[1:])) > 1:
            return False
        cells = file.read().to_pydict()
        key = max(cells, key=lambda name: len(_WORDS.keys() & map(plain, map(str, cells[name]))))
        fields = [name for name in file.columns if name != key]
        lines = {plain(str(line[key])): line for batch in file.batches(numbers=fields) for line in batch.to_pylist()}
        self._columns = {_WORDS[word]: word for word in lines if word in _WORDS}
        if len(self._columns) < 2:
            return False
        self._file = file
        self._rows = {field: [{word: line[field] for word, line in lines.items()}] for field in fields}
        return True

    def _row(self, field: str) -> dict[str, object] | None:
        rows = self._rows.get(field) or [
            row for name, rows in self._rows.items() if name.casefold() == field.casefold() for row in rows
        ]
        if any(row != rows[0] for row in rows):
            raise DataError(f'{self._file.name} has {len(rows)} different rows for "{field}". Keep one.')
        return rows[0] if rows else None

    def value(self, field: str, statistic: str) -> float:
        name, row = self._file.name, self._row(field)
        if row is None:
            raise DataError(
                f'{name} has no row for "{field}", which the model needs. Its rows are: {listing(self._rows)}.'
            )
        if statistic not in self._columns:
            raise DataError(f'{name} has no "{statistic}". Its statistics are: {listing(self._columns)}.')
        cell = row[self._columns[statistic]]
        number = _number(cell)
        if not math.isfinite(number):
            raise DataError(
                f'{name} gives {"nothing" if cell is None else repr(cell)} as the {statistic} of "{field}".'
            )
        return number

    def has_gaps(self, field: str) -> bool:
        row = self._row(field)
        return row is not None and "missing" in self._columns and _number(row[self._columns["missing"]]) > 0

    def steps(self, fields: Sequence[str], fill: str | None, scale: str | None) -> list[Step]:
        """Fill, then `(x - centre) / spread`, in exactly that form. A zero spread gives 0."""
        if scale is not None and scale not in SCALES:
            raise BundleError(f'--scale takes {listing(SCALES)}, not "{scale}".')
        if fill is not None and fill not in FILLS and not math.isfinite(_number(fill)):
            raise BundleError(f'--fill takes {listing(FILLS)} or a number, not "{fill}".')
        steps: list[Step] = []
        for field in fields:
            if fill is not None:
                steps.append(
                    Fill(field, self.value(field, fill) if fill in _SPELLINGS else _number(fill.replace("zero", "0")))
                )
            if scale is not None:
                centre, high, low = SCALES[scale]
                spread = self.value(field, high) - (0.0 if low is None else self.value(field, low))
                if spread < 0:
                    raise DataError(
                        f'{self._file.name} gives "{field}" a {high} below {f"its {low}" if low else "zero"}.'
                    )
                steps += [
                    Subtract(field, self.value(field, centre)),
                    Divide(field, spread) if spread else Multiply(field, 0.0),
                ]
        return steps


def _number(cell: object) -> float:
    try:
        return float(str(cell))
    except ValueError:
        return math.nan
