"""Tables in shards. Spark shuffles them as Arrow batches, and an executor opens a shard in DuckDB."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from pyspark import StorageLevel

from shadowserve.eval import feed
from shadowserve.eval.rows import Batch, Spool
from shadowserve.eval.shards import Shards
from shadowserve.spark.batches import SparkBatches, by_entity, grouped
from shadowserve.spark.session import guarded
from shadowserve.store.sql import database

Named = tuple[str, pa.RecordBatch]
_SCATTERED_BYTES = 32 << 20


@contextmanager
def task_database() -> Iterator[duckdb.DuckDBPyConnection]:
    with database() as connection:
        connection.execute("SET threads = 1")  # Spark runs a task on each core
        yield connection


def _gathered(named: Iterable[Named]) -> Iterator[tuple[str, pa.Table]]:
    """In larger pieces, since each is then cut up for all the shards."""
    held: dict[str, list[pa.RecordBatch]] = {}
    for name, batch in named:
        held.setdefault(name, []).append(batch)
        if sum(one.nbytes for one in held[name]) > _SCATTERED_BYTES:
            yield name, pa.Table.from_batches(held.pop(name))
    yield from ((name, pa.Table.from_batches(batches)) for name, batches in held.items())


def _packed(table: pa.Table) -> bytes:
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def shuffled(rdd: Any, key: str | None, count: int) -> Any:
    """From named batches to shards. Spark keeps a shuffle's files, so asking a shard again reads nothing twice."""

    def scatter(named: Iterable[Named]) -> Iterator[tuple[int, tuple[str, bytes]]]:
        with task_database() as connection:
            for name, table in _gathered(named):
                homes = connection.from_arrow(table).select(f"(hash({key}) % {count})::INTEGER").to_arrow_table()[0]
                table = table.take(np.argsort(homes, kind="stable"))
                sizes = np.bincount(homes)
                for home, end in enumerate(sizes.cumsum().tolist()):
                    if sizes[home]:
                        yield home, (name, _packed(table[end - sizes[home] : end]))

    if key is None:
        return rdd.mapPartitions(lambda named: ((name, _packed(table)) for name, table in _gathered(named)))
    return grouped(rdd.mapPartitions(guarded(scatter)), count)


@dataclass
class _Layout:
    schemas: Mapping[str, pa.Schema]
    definitions: list[tuple[str, Sequence[object]]] = field(default_factory=list)

    @contextmanager
    def open(self, shard: Iterable[tuple[str, bytes]]) -> Iterator[duckdb.DuckDBPyConnection]:
        tables: dict[str, list[pa.Table]] = {name: [] for name in self.schemas}
        for name, content in shard:
            tables[name].append(pa.ipc.open_stream(content).read_all())
        with task_database() as connection:
            for name, parts in tables.items():
                connection.register(name, pa.concat_tables(parts or [self.schemas[name].empty_table()]))
            for sql, parameters in self.definitions:
                connection.execute(sql, parameters)
            yield connection


class SparkShards(Shards):
    """`kept` collects what is cached, for its owner to free."""

    def __init__(self, rdd: Any, schemas: Mapping[str, pa.Schema], kept: list[Any]) -> None:
        self._rdd = rdd
        self._layout = _Layout(schemas)
        self._kept = kept

    def define(self, sql: str, parameters: Sequence[object] = ()) -> None:
        self._layout.definitions.append((sql, parameters))

    def flat_map(self, work: Callable[[int, duckdb.DuckDBPyConnection], Iterable[Any]]) -> Any:
        layout = self._layout

        def run(index: int, shard: Iterable[tuple[str, bytes]]) -> Iterator[Any]:
            with layout.open(shard) as connection:
                yield from work(index, connection)

        return self._rdd.mapPartitionsWithIndex(guarded(run))

    def each[Outcome](self, work: Callable[[duckdb.DuckDBPyConnection], Outcome]) -> list[Outcome]:
        return list(self.flat_map(lambda _, connection: [work(connection)]).collect())

    def _keep(self, rdd: Any) -> Any:
        self._kept.append(rdd.persist(StorageLevel.MEMORY_AND_DISK))
        return rdd

    def fill(self, query: feed.Query, spool: Spool) -> tuple[Iterable[Batch], feed.Filled]:
        unordered = replace(query, entity=None, columns=query.columns | query.entity_columns())

        def work(index: int, connection: duckdb.DuckDBPyConnection) -> list[tuple[int, object]]:
            batches: list[Batch] = []
            filled = feed.fill(connection, unordered, batches.append)
            return [(index, item) for item in (filled, *batches)]

        items = self._keep(self.flat_map(work))
        parts = items.values().filter(lambda item: isinstance(item, feed.Filled)).collect()
        filled, codes = feed.merged(parts)

        def recoded(item: tuple[int, Batch]) -> Batch:
            index, batch = item
            return {**batch, **{column: own.take(batch[column]) for column, own in codes[index].items()}}

        batches = items.filter(lambda item: not isinstance(item[1], feed.Filled)).map(recoded)
        return SparkBatches(batches if query.entity is None else self._keep(by_entity(batches))), filled
