"""Rows for evaluation from any table of scores, with its labels in a column or in a second file."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shadowserve.errors import DataError, listing
from shadowserve.eval import feed, segments
from shadowserve.eval.rows import Grouping, Judged, Rows, Spool, present
from shadowserve.files.dates import DateOrder, read_times
from shadowserve.files.labels import read_ids
from shadowserve.files.numbers import MISSING_WORDS, is_text
from shadowserve.files.table import TableFile
from shadowserve.names import as_text, class_key
from shadowserve.store.sql import database

_MOST_CLASSES = 1000
_USUAL_CLASSES = (("0", "1"), ("false", "true"), ("no", "yes"))


@dataclass(frozen=True)
class TableOptions:
    label: str
    scores: Sequence[str]
    positive: str | None = None
    task: str = "binary"
    thresholds: Sequence[float] = ()
    labels: Path | None = None
    id: str | None = None
    entity: str | None = None
    weight: str | None = None
    time: str | None = None
    dates: DateOrder | None = None


class _Classes:
    """Numbers classes as they turn up, ignoring case, outer spaces and the spelling of a number."""

    def __init__(self, blank_words: Sequence[str]) -> None:
        self._blank = set(blank_words)
        self.positions: dict[str, int] = {}
        self.names: list[str] = []

    def __call__(self, column: pa.Array) -> pa.Array:
        coded = (
            column.dictionary_encode()
            if not pa.types.is_null(column.type)
            else column.cast(pa.string()).dictionary_encode()
        )
        positions = [self._position(value) for value in coded.dictionary[: 2 * _MOST_CLASSES].to_pylist()]
        if len(self.names) > _MOST_CLASSES or len(positions) < len(coded.dictionary):
            raise DataError(
                f"There are more than {_MOST_CLASSES:,} different classes, such as {listing(self.names, 4)}. "
                "Check --label, --score and --task."
            )
        return pa.array(positions, pa.int16()).take(coded.indices)

    def _position(self, value: object) -> int | None:
        key = class_key(value)
        if value != value or key in self._blank:
            return None
        if key not in self.positions:
            self.positions[key] = len(self.names)
            self.names.append(re.sub(r"^(\d+)\.0$", r"\1", as_text(value).strip()))
        return self.positions[key]


def _binary_classes(classes: _Classes, positive: str | None, where: str) -> tuple[tuple[str, str], list[int]]:
    """The negative and positive class, and for each class that was found, whether it is the positive one."""
    if len(classes.names) > 2:
        raise DataError(
            f"{where} has more than two classes: {listing(classes.names, 6)}. Mend them, or use --task multiclass."
        )
    keys = list(classes.positions)
    if positive is None:
        positive = next((pair[1] for pair in _USUAL_CLASSES if set(keys) <= set(pair)), None)
        if positive is None:
            raise DataError(
                f"Say which class the scores are for, with --positive. {where} has: {listing(classes.names)}."
            )
    # A boolean column is often meant by 1 and 0, and the other way round.
    same = [key for pair in zip(*_USUAL_CLASSES[:2], strict=True) if class_key(positive) in pair for key in pair]
    is_positive = [int(key == class_key(positive) or (key in same and class_key(positive) not in keys)) for key in keys]
    if len(keys) == 2 and sum(is_positive) != 1:
        raise DataError(f'--positive is "{positive}", but {where} has: {listing(classes.names)}.')
    names = dict(zip(is_positive, classes.names, strict=True))
    return (names.get(0, f"not {positive}"), names.get(1, positive)), is_positive


def _text(column: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(column) if is_text(column) else column.cast(pa.string())


def _load(connection: duckdb.DuckDBPyConnection, name: str, batches: Iterator[pa.RecordBatch], file: TableFile) -> None:
    first = next(batches, None)
    if first is None:
        raise DataError(f"{file.name} has no rows.")
    problems: list[DataError] = []

    def guarded() -> Iterator[pa.RecordBatch]:
        # An exception that passed through DuckDB would come out as another.
        try:
            yield from chain([first], batches)
        except DataError as error:
            problems.append(error)

    connection.register("incoming", pa.RecordBatchReader.from_batches(first.schema, guarded()))
    connection.execute(f"CREATE TEMP TABLE {name} AS FROM incoming")
    connection.unregister("incoming")
    if problems:
        raise problems[0]


class _Reader:
    def __init__(self, path: Path, options: TableOptions, by: Sequence[str], amounts: Sequence[str]) -> None:
        if len(set(options.scores)) < len(options.scores):
            raise DataError("A column is given twice with --score.")
        self.options, self.is_numeric = options, options.task == "regression"
        file = self.file = TableFile(path, [options.label, *options.scores, options.id or "id"])
        self.classes = _Classes(MISSING_WORDS if options.task == "binary" else [""])
        self.id = options.id or ("id" if options.labels is not None else None)
        # Each column of `answers`: the file's column, and what it is read as.
        self.plan: dict[str, tuple[str, str]] = {}
        for index, score in enumerate(options.scores):
            self.plan[f"score{index}"] = (file.require(score), "class" if options.task == "multiclass" else "number")
            if errors := file.find(f"error:{score.removeprefix('score:').removeprefix('prediction:')}"):
                self.plan[f"error{index}"] = errors, "text"
        wanted = {
            "label": (options.label if options.labels is None else None, "number" if self.is_numeric else "class"),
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

    def segment_sql(self, connection: duckdb.DuckDBPyConnection, segment: str) -> str:
        """A plain field stays as its codes, which are cheaper than text to carry through the join."""

        def column(field: str, cut: str | None) -> str:
            key = self.fields[field, cut]
            if cut is not None:
                return key
            connection.execute(f"SET VARIABLE {key} = ?::TEXT[]", [self._texts(field)])
            return f"getvariable('{key}')[{key} + 1]"

        parts = self.parts[segment]
        return self.fields[parts[0]] if self._is_plain(segment) else segments.segment_sql(connection, parts, column)

    def named(self, grouping: Grouping) -> Grouping:
        if not self._is_plain(grouping.name):
            return grouping
        texts = self._texts(self.parts[grouping.name][0][0])
        return replace(grouping, values=[texts[int(code or 0)] for code in grouping.values])

    def _is_plain(self, segment: str) -> bool:
        return [cut for _, cut in self.parts[segment]] == [None]

    def _texts(self, field: str) -> list[str | None]:
        return list(self._codes[self.file.require(field)].codes)

    def convert(self, file: TableFile, plan: dict[str, tuple[str, str]]) -> Iterator[pa.RecordBatch]:
        numbers = [name for name, kind in plan.values() if kind == "number"]
        texts = {name for name, kind in plan.values() if kind != "number"}
        start = 0
        for batch in file.batches(
            [name for name in numbers if name not in texts], only=[name for name, _ in plan.values()]
        ):
            columns = {key: self._column(file, batch[name], name, kind) for key, (name, kind) in plan.items()}
            if len(batch):
                yield pa.record_batch(columns | {"position": pa.arange(start, start := start + len(batch))})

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


def _models(options: TableOptions, spool: Spool) -> list[Judged]:
    if len(options.thresholds) not in (0, 1, len(options.scores)):
        raise DataError(f"Give --threshold once, or once for each of the {len(options.scores)} scores.")
    thresholds = list(options.thresholds or [0.5]) * len(options.scores)
    models = [
        Judged(name, threshold=threshold if options.task == "binary" else None)
        for name, threshold in zip(options.scores, thresholds, strict=False)
    ]
    for index, model in enumerate(models):
        scored = failed = 0
        for batch in spool:
            has_score = present(batch[model.column])
            # Without a column of errors, nothing says that a gap is not a failure.
            is_failure = batch.get(f"error:{model.name}", present(batch[models[0].column]) & ~has_score)
            scored, failed = (scored + int(np.count_nonzero(has_score)), failed + int(np.count_nonzero(is_failure)))
        models[index] = replace(model, attempted=scored + failed, failed=failed)
    return models


@contextmanager
def table_rows(
    path: Path, options: TableOptions, by: Sequence[str] = (), amounts: Sequence[str] = ()
) -> Iterator[Rows]:
    reader = _Reader(path, options, by, amounts)
    with closing(Spool()) as spool:
        with database() as connection:
            _load(connection, "answers", reader.convert(reader.file, reader.plan), reader.file)
            label, home = "label", reader.file
            if options.labels is not None:
                label, home = "outcome.label", TableFile(options.labels, [options.label, reader.id or "id"])
                plan = {
                    "id": (home.require(reader.id or "id"), "id"),
                    "label": (home.require(options.label), "number" if reader.is_numeric else "class"),
                }
                _load(
                    connection, "given", (batch.drop_columns("position") for batch in reader.convert(home, plan)), home
                )
                connection.execute(
                    "CREATE VIEW outcomes AS SELECT id, label, 1 AS weight, "
                    "0 AS rank FROM given WHERE label IS NOT NULL AND NOT isnan(label)"
                )
            classes, columns = _columns(
                connection, reader, label, f'column "{options.label}" of {home.name}', len(amounts)
            )
            cuts = {name: reader.segment_sql(connection, name) for name in by}
            query = feed.Query(
                columns, cuts, "id" in reader.plan, options.labels is not None, "entity" if options.entity else None
            )
            counts, groupings = feed.fill(connection, query, spool)
        groupings, warnings = list(map(reader.named, groupings)), []
        if options.labels is not None and not counts.labelled:
            warnings.append(
                f"No id of {reader.file.name} has a label in {home.name}. Check that both files spell the ids alike."
            )
        yield Rows(
            reader.file.name,
            options.task,
            classes,
            _models(options, spool),
            spool,
            counts,
            groupings,
            warnings,
            has_times=options.time is not None,
        )


def _columns(
    connection: duckdb.DuckDBPyConnection, reader: _Reader, label: str, where: str, amounts: int
) -> tuple[tuple[str, ...], dict[str, str]]:
    options, classes, numbers = reader.options, tuple[str, ...](), list[int]()
    if options.task == "binary":
        classes, numbers = _binary_classes(reader.classes, options.positive, where)
    elif options.task == "multiclass":
        classes = tuple(sorted(reader.classes.names, key=lambda name: (len(name) if name.isdecimal() else 0, name)))
        numbers = [classes.index(name) for name in reader.classes.names]

    def renumbered(column: str) -> str:
        if numbers == list(range(len(numbers))):
            return f"{column}::DOUBLE"
        return f"(1 - {column})::DOUBLE" if numbers == [1, 0] else f"({numbers}::DOUBLE[])[{column} + 1]"

    columns = {
        "label": label if reader.is_numeric else renumbered(label),
        "time": "coalesce(epoch_us(time), 0)" if options.time else "position",
    }
    for index, name in enumerate(options.scores):
        columns[f"score:{name}"] = renumbered(f"score{index}") if options.task == "multiclass" else f"score{index}"
        if f"error{index}" in reader.plan:
            columns[f"error:{name}"] = f"error{index} IS NOT NULL"
    if options.weight is not None:
        if connection.execute(
            "SELECT count(*) FROM answers WHERE NOT coalesce(weight > 0 AND isfinite(weight), false)"
        ).fetchall()[0][0]:
            raise DataError(f'Every row needs a weight above 0 in column "{options.weight}" of {reader.file.name}.')
        columns["weight"] = "answers.weight"
    return classes, columns | {f"amount:{index}": f"amount{index}" for index in range(amounts)}
