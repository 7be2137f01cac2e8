"""Rows for evaluation from any table of scores, with its labels in a column or in a second file."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

from shadowserve.errors import DataError
from shadowserve.eval import feed
from shadowserve.eval.classes import binary_classes
from shadowserve.eval.folds import summed
from shadowserve.eval.options import TableOptions
from shadowserve.eval.rows import EXACT_ON_A_CLUSTER, EXACT_SCORES, Batch, Judged, Rows, Spool, present
from shadowserve.eval.shards import Cluster, Piece, Shards, Whole
from shadowserve.eval.table_reader import TableReader
from shadowserve.files.formats import Part
from shadowserve.files.labels import marked_source
from shadowserve.files.table import TableFile
from shadowserve.store.sql import database

_PIECE_ROWS = 2_000_000
_HELD_BYTES = 512 << 20  # of each file


def _first_batches(batches: Iterator[pa.RecordBatch], file: TableFile) -> list[pa.RecordBatch]:
    """As many as may stay in memory."""
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        if (size := size + batch.get_total_buffer_size()) > _HELD_BYTES:
            break
    if not held:
        raise DataError(f"{file.name} has no rows.")
    return held


def _load(
    connection: duckdb.DuckDBPyConnection, name: str, held: list[pa.RecordBatch], rest: Iterator[pa.RecordBatch]
) -> None:
    """DuckDB reads Arrow's memory in place. A table that is too large for that is copied in, and may then spill."""
    if sum(batch.get_total_buffer_size() for batch in held) <= _HELD_BYTES:
        connection.register(name, pa.Table.from_batches(held))
        return
    problems: list[DataError] = []

    def guarded() -> Iterator[pa.RecordBatch]:
        while held:
            yield held.pop(0)
        # An exception that passed through DuckDB would come out as another.
        try:
            yield from rest
        except DataError as error:
            problems.append(error)

    connection.register("incoming", pa.RecordBatchReader.from_batches(held[0].schema, guarded()))
    connection.execute(f"CREATE TEMP TABLE {name} AS FROM incoming")
    connection.unregister("incoming")
    if problems:
        raise problems[0]


def _models(options: TableOptions, batches: Iterable[Batch]) -> list[Judged]:
    thresholds = options.threshold_by_score() if options.task == "binary" else {}
    models = [Judged(name, threshold=thresholds.get(name)) for name in options.scores]

    def count(batch: Batch) -> tuple[tuple[int, int], ...]:
        has_score = [present(batch[model.column]) for model in models]
        # Without a column of errors, nothing says that a gap is not a failure.
        failed = (
            batch.get(f"error:{one.name}", has_score[0] & ~own) for one, own in zip(models, has_score, strict=True)
        )
        return tuple(
            (int(np.count_nonzero(own)), int(np.count_nonzero(bad))) for own, bad in zip(has_score, failed, strict=True)
        )

    totals = summed(batches, count, ((0, 0),) * len(models))
    return [
        replace(one, attempted=scored + failed, failed=failed)
        for one, (scored, failed) in zip(models, totals, strict=True)
    ]


def _survey(reader: TableReader, piece: tuple[str, Part | None]) -> tuple[TableReader, int, pa.Schema | None]:
    rows, schema = 0, None
    for batch in reader.convert(*piece):
        rows, schema = rows + len(batch), batch.schema
    return reader, rows, schema


def _named(reader: TableReader, table: str, part: Part | None, start: int) -> Iterator[tuple[str, pa.RecordBatch]]:
    return ((table, batch) for batch in reader.convert(table, part, start))


def _spread(reader: TableReader, cluster: Cluster) -> Shards:
    """The executors read the files twice: first to learn the classes, the segments and where each part begins."""
    parts = [(table, part) for table, (file, _) in reader.tables.items() for part in file.parts(_PIECE_ROWS)]
    pieces = list[Piece]()
    schemas = {}
    sizes = dict.fromkeys(reader.tables, 0)
    for (table, part), (seen, rows, schema) in zip(parts, cluster.map(partial(_survey, reader), parts), strict=True):
        reader.learn(seen)
        if rows:
            pieces.append(partial(_named, reader, table, part, sizes[table]))
            schemas[table], sizes[table] = schema, sizes[table] + rows
    if empty := [file.name for table, (file, _) in reader.tables.items() if not sizes[table]]:
        raise DataError(f"{empty[0]} has no rows.")
    is_cut = len(pieces) * 2 * _PIECE_ROWS > sizes["answers"] and len(pieces) > 1
    key = "id" if "id" in reader.plan else None if is_cut else "position"
    return cluster.shards(pieces, schemas, key, sizes["answers"])


@contextmanager
def _shards(reader: TableReader, cluster: Cluster | None) -> Iterator[Shards]:
    if cluster is not None:
        yield _spread(reader, cluster)
        return
    streams = {table: reader.convert(table) for table in reader.tables}
    # A multiclass model's two files number the same classes, so they take turns.
    with ThreadPoolExecutor(1 if reader.options.task == "multiclass" else 2) as pool:
        firsts = list(pool.map(_first_batches, streams.values(), (file for file, _ in reader.tables.values())))
    with database() as connection:
        for table, rest in streams.items():
            _load(connection, table, firsts.pop(0), rest)
        yield Whole(connection)


def table_rows(
    path: Path,
    options: TableOptions,
    by: Sequence[str] = (),
    amounts: Sequence[str] = (),
    cluster: Cluster | None = None,
) -> AbstractContextManager[Rows]:
    wanted = [options.label_column, *options.scores, options.id or "id"]
    file = TableFile(path, wanted, refuses_total=True, encoding=options.encoding)
    return file_rows(file, options, by, amounts, cluster)


@contextmanager
def file_rows(
    file: TableFile,
    options: TableOptions,
    by: Sequence[str],
    amounts: Sequence[str] = (),
    cluster: Cluster | None = None,
) -> Iterator[Rows]:
    reader = TableReader(file, options, by, amounts)
    with closing(Spool()) as spool:
        with _shards(reader, cluster) as shards:
            has_outcomes, home = options.labels is not None, reader.home
            if has_outcomes:
                shards.define(
                    "CREATE TEMP VIEW outcomes AS SELECT id, label, 1 AS weight, "
                    "0 AS origin, 0 AS rank FROM given WHERE label IS NOT NULL AND NOT isnan(label)"
                )
            label = "outcome.label" if has_outcomes else "label"
            where = f'column "{options.label_column}" of {home.name}'
            classes, columns = _columns(shards, reader, label, where, len(amounts))
            cuts = {name: reader.segment_sql(shards, name) for name in by}
            query = feed.Query(columns, cuts, "id" in reader.plan, has_outcomes, "entity" if options.entity else None)
            batches, filled = shards.fill(query, spool)
        warnings = []
        if has_outcomes and not filled.counts.labelled:
            warnings.append(
                f"No id of {reader.file.name} has a label in {home.name}. Check that both files spell the ids alike."
            )
        yield Rows(
            reader.file.name,
            options.task,
            classes,
            _models(options, batches),
            batches,
            filled.counts,
            list(map(reader.named, filled.groupings)),
            warnings,
            {} if (source := marked_source(home)) is None else {source: filled.counts.labelled},
            has_times=options.time is not None,
            exact_scores=EXACT_SCORES if cluster is None else EXACT_ON_A_CLUSTER,
        )


def _columns(
    shards: Shards, reader: TableReader, label: str, where: str, amounts: int
) -> tuple[tuple[str, ...], dict[str, str]]:
    options, classes, numbers = reader.options, tuple[str, ...](), list[int]()
    if options.task == "binary":
        classes, numbers = binary_classes(reader.classes, options.positive, where)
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
        if shards.gather("SELECT 1 FROM answers WHERE NOT coalesce(weight > 0 AND isfinite(weight), false) LIMIT 1"):
            raise DataError(f'Every row needs a weight above 0 in column "{options.weight}" of {reader.file.name}.')
        columns["weight"] = "answers.weight"
    return classes, columns | {f"amount:{index}": f"amount{index}" for index in range(amounts)}
