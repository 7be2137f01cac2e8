"""Reads the columns of a table of scores as the numbers, classes and codes that the join takes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from shadowserve.errors import DataError
from shadowserve.eval import segments
from shadowserve.eval.classes import Classes
from shadowserve.eval.options import TableOptions
from shadowserve.eval.rows import Grouping
from shadowserve.eval.shards import Shards
from shadowserve.files.dates import read_times
from shadowserve.files.formats import Part
from shadowserve.files.labels import read_ids
from shadowserve.files.numbers import MISSING_WORDS, is_text
from shadowserve.files.table import TableFile


def _text(column: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(column) if is_text(column) else column.cast(pa.string())


class TableReader:
    def __init__(self, file: TableFile, options: TableOptions, by: Sequence[str], amounts: Sequence[str]) -> None:
        self.file, self.options, self.is_numeric = file, options, options.task == "regression"
        self.classes = Classes(MISSING_WORDS if options.task == "binary" else [""])
        self.id = options.id or ("id" if options.labels is not None else None)
        # Each column of `answers`: the file's column, and what it is read as.
        self.plan: dict[str, tuple[str, str]] = {}
        for index, score in enumerate(options.scores):
            self.plan[f"score{index}"] = (file.require(score), "class" if options.task == "multiclass" else "number")
            if errors := file.find(f"error:{score.removeprefix('score:').removeprefix('prediction:')}"):
                self.plan[f"error{index}"] = errors, "text"
        wanted = {
            "label": (
                options.label_column if options.labels is None else None,
                "number" if self.is_numeric else "class",
            ),
            "id": (self.id, "id"),
            "entity": (options.entity, "text"),
            "weight": (options.weight, "number"),
            "time": (options.time, "time"),
            **{f"amount{index}": (name, "number") for index, name in enumerate(amounts)},
        }
        self.plan |= {key: (file.require(name), kind) for key, (name, kind) in wanted.items() if name is not None}
        self.parts = {segment: segments.parts_of(segment, lambda name: name in file.columns) for segment in by}
        self.fields: dict[tuple[str, str | None], str] = {}
        for field, cut in chain.from_iterable(self.parts.values()):
            key = self.fields.setdefault((field, cut), f"field{len(self.fields)}")
            self.plan[key] = (
                file.require(field),
                "segment" if cut is None else "time" if cut in segments.PERIODS else "number",
            )
        self._codes = {name: segments.Codes(name) for name, kind in self.plan.values() if kind == "segment"}
        self.tables = {"answers": (file, self.plan)}
        self.home = file  # of the labels
        if options.labels is not None:
            home = TableFile(options.labels, [options.label_column, self.id or "id"], encoding=options.encoding)
            self.home = home
            label = home.require(options.label_column), "number" if self.is_numeric else "class"
            self.tables["given"] = home, {"id": (home.require(self.id or "id"), "id"), "label": label}

    def learn(self, other: TableReader) -> None:
        """Take in the classes and segments that a copy has seen."""
        self.classes(pa.array([*other.classes.names, *other.classes.blanks], pa.string()))
        for name, codes in self._codes.items():
            codes(pa.array(list(other._codes[name].codes), pa.string()))

    def segment_sql(self, shards: Shards, segment: str) -> str:
        """A plain field stays as its codes, which are cheaper than text to carry through the join."""

        def column(field: str, cut: str | None) -> str:
            key = self.fields[field, cut]
            if cut is not None:
                return key
            shards.define(f"SET VARIABLE {key} = ?::TEXT[]", [self._texts(field)])
            return f"getvariable('{key}')[{key} + 1]"

        parts = self.parts[segment]
        return self.fields[parts[0]] if self._is_plain(segment) else segments.segment_sql(shards, parts, column)

    def named(self, grouping: Grouping) -> Grouping:
        if not self._is_plain(grouping.name):
            return grouping
        texts = self._texts(self.parts[grouping.name][0][0])
        return replace(grouping, values=[texts[int(code or 0)] for code in grouping.values])

    def _is_plain(self, segment: str) -> bool:
        return [cut for _, cut in self.parts[segment]] == [None]

    def _texts(self, field: str) -> list[str | None]:
        return list(self._codes[self.file.require(field)].codes)

    def convert(self, table: str, part: Part | None = None, start: int = 0) -> Iterator[pa.RecordBatch]:
        """`start` is the position of a part's first row."""
        file, plan = self.tables[table]
        numbers = [name for name, kind in plan.values() if kind == "number"]
        texts = {name for name, kind in plan.values() if kind != "number"}
        for batch in file.batches(
            [name for name in numbers if name not in texts], only=[name for name, _ in plan.values()], part=part
        ):
            columns = {key: self._column(file, batch[name], name, kind) for key, (name, kind) in plan.items()}
            if len(batch):
                positions = pa.arange(start, start := start + len(batch))
                yield pa.record_batch(columns | {"position": positions} if table == "answers" else columns)

    def _column(self, file: TableFile, column: pa.Array, name: str, kind: str) -> pa.Array:
        if kind == "number":
            numbers = file.floats(column, name)
            if pc.any(pc.is_inf(numbers)).as_py():
                raise DataError(f'Column "{name}" of {file.name} has an infinite value.')
            return numbers
        if kind == "time":
            return read_times(column, f'column "{name}" of {file.name}', self.options.dates)
        if kind == "text":
            return _text(column)
        if kind == "segment":
            return pa.array(self._codes[name](column if is_text(column) else _text(column), _text))
        return read_ids(column, file.name) if kind == "id" else self.classes(column)
