"""A table in a file."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shadowserve.errors import DataError, listing
from shadowserve.files.encodings import check_encoding
from shadowserve.files.formats import (
    READERS,
    Contents,
    Part,
    parquet_parts,
    read_parquet,
    read_separated,
    read_workbook,
)
from shadowserve.files.numbers import NumberReader, is_text
from shadowserve.names import plain

_TOTALS = ("total", "totals", "grandtotal", "subtotal", "sum")


class TableFile:
    """`wanted` names columns that the caller expects, which helps to find the header under a title.

    `table` stands for the file's content, if that has been read and changed. With `refuses_total`, a spreadsheet's
    last line must not be one of totals, which would pass for a row. `encoding` is that of a text file, and is
    detected if it is None.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        wanted: Collection[str] = (),
        table: pa.Table | None = None,
        refuses_total: bool = False,
        encoding: str | None = None,
    ) -> None:
        check_encoding(encoding)
        self._encoding = encoding
        self.path, self._wanted = Path(path), wanted
        self.name = self.path.name
        if not self.path.exists():
            raise DataError(f"There is no file {self.path}.")
        self._read = read_parquet if self.path.is_dir() else READERS.get(self.path.suffix.lower(), read_separated)
        with self._reading():
            self._contents = (
                self._read(self.path, wanted, encoding)
                if table is None
                else Contents(table.column_names, lambda _: iter(table.to_batches()))
            )
        self.columns = self._contents.names
        self._refuses_total = refuses_total and (self._contents.separator is not None or self._read is read_workbook)
        self.empty_lines = 0  # of those read so far with `keep_blank`, the ones that had an empty cell per column
        self._numbers = NumberReader(self.name, self._contents.separator)

    def __reduce__(self) -> tuple[object, ...]:
        """Another machine opens the file for itself."""
        return TableFile, (self.path.absolute(), self._wanted, None, self._refuses_total, self._encoding)

    def parts(self, rows: int) -> Sequence[Part | None]:
        """Parts that can be read side by side. Only Parquet has any but None, which is the whole."""
        return parquet_parts(self.path.absolute(), rows) if self._read is read_parquet else [None]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, UnicodeError, OSError) as error:
            raise DataError(f"{self.name} cannot be read: {error}") from None

    def find(self, *names: str) -> str | None:
        """The column that has one of some names: exactly, or else ignoring case and punctuation."""
        for name in names:
            if name in self.columns:
                return name
            alike = [column for column in self.columns if (plain(column) or column) == plain(name)]
            if len(alike) > 1:
                raise DataError(f'In {self.name}, "{name}" could mean any of: {listing(alike)}.')
            if alike:
                return alike[0]
        return None

    def require(self, name: str, advice: str = "") -> str:
        column = self.find(name)
        if column is None:
            raise DataError(f'{self.name} has no column "{name}". It has: {listing(self.columns)}. {advice}'.strip())
        return column

    def batches(
        self,
        numbers: Sequence[str] = (),
        keep_blank: bool = False,
        only: Sequence[str] | None = None,
        part: Part | None = None,
        keep_empty_lines: bool = False,
    ) -> Iterator[pa.RecordBatch]:
        """The rows, a part at a time. The columns in `numbers` are as `NumberReader.read` gives them.

        `keep_blank` keeps a row whose values are all missing. A line of separators only is no such row, unless
        `keep_empty_lines` says so and it has an empty cell for each column.
        """
        with self._reading():
            wanted = list(dict.fromkeys(only or self.columns))
            contents = self._contents if part is None else read_parquet(self.path, (), None, part)
            for batch in self._without_total(wanted) if self._refuses_total else contents.batches(wanted):
                columns = {name: _decoded(batch[name]) for name in wanted}
                if keep_blank and contents.separator is not None and len(self.columns) > 1:
                    filled = _without_blank_rows(pa.record_batch(columns))
                    self.empty_lines += len(batch) - len(filled)
                    columns = columns if keep_empty_lines else dict(zip(wanted, filled.columns, strict=True))
                columns |= self._numbers.read({name: columns[name] for name in numbers})
                batch = pa.record_batch(columns)
                yield batch if keep_blank else _without_blank_rows(batch)

    def _without_total(self, wanted: list[str]) -> Iterator[pa.RecordBatch]:
        first, last = self.columns[0], ""
        for batch in self._contents.batches(list(dict.fromkeys([first, *wanted]))):
            last = next(iter(batch[first].drop_null()[-1:].to_pylist()), last)
            yield batch
        if plain(last) in _TOTALS:
            raise DataError(f'The last line of {self.name} begins with "{last}". Remove it: a total is not a row.')

    def read(self, numbers: Sequence[str] = ()) -> pa.Table:
        """All rows that are not blank, with the columns in `numbers` as float64."""
        tables = []
        for batch in self.batches(numbers):
            columns = {name: self.floats(batch[name], name) for name in numbers}
            tables.append(pa.table({name: columns.get(name, batch[name]) for name in self.columns}))
        if not tables:
            return pa.table(
                {name: pa.nulls(0, pa.float64() if name in numbers else pa.string()) for name in self.columns}
            )
        return pa.concat_tables(tables)

    def numbers(self, table: pa.Table, names: Sequence[str]) -> pa.Table:
        """Rows that were read from this file, with some columns as `NumberReader.read` gives them."""
        for name, column in self._numbers.read({name: table[name] for name in names}).items():
            table = table.set_column(table.column_names.index(name), name, column)
        return table

    def floats(self, column: pa.Array, name: str) -> pa.Array:
        try:
            return column.cast(pa.float64(), safe=False)
        except pa.ArrowException as error:
            found = str(error).removeprefix("Failed to parse string: ").removesuffix(" as a scalar of type double")
            raise DataError(f'Column "{name}" of {self.name} must hold numbers, and has {found}.') from None


def floats(column: pa.Array | pa.ChunkedArray) -> NDArray[np.float64]:
    """A column of numbers, with NaN for null."""
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _decoded(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    filled = pa.repeat(False, batch.num_rows)
    for column in batch.columns:
        here = pc.invert(pc.utf8_is_space(column)).fill_null(False) if is_text(column) else column.is_valid()
        filled = pc.or_(filled, here)
        if filled.false_count == 0:
            return batch
    return batch.filter(filled)
