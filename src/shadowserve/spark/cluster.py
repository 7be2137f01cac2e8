"""What the evaluator asks of a cluster, and the store's tables as shards."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import duckdb
import pyarrow as pa

from shadowserve.eval.shards import Piece
from shadowserve.spark.session import guarded, spark_context
from shadowserve.spark.shards import Named, SparkShards, shuffled, task_database
from shadowserve.store.bucket import open_bucket
from shadowserve.store.queries import parquet
from shadowserve.store.sql import quoted
from shadowserve.store.tables import Store, Table

ROW_KEY = "source, sequence"
_SHARD_ROWS = 2_500_000
_SHARD_BYTES = 64 << 20  # of Parquet files
_BATCH_ROWS = 16_384
_UNREAD = "model_hash, probabilities, embedding"
_HASHED = """REPLACE ('{"": ' || hash(features) || '}' AS features)"""


def _batches(connection: duckdb.DuckDBPyConnection, name: str, sql: str) -> Iterator[Named]:
    return ((name, batch) for batch in connection.sql(sql).to_arrow_reader(_BATCH_ROWS))


def _read(name: str, columns: str, condition: str, files: Sequence[str], address: str | None) -> Iterator[Named]:
    with task_database() as connection:
        source = parquet(connection, files, None if address is None else open_bucket(address))
        yield from _batches(connection, name, f"SELECT {columns} FROM {source} WHERE {condition}")


class Selection:
    """Parts of the store's tables, each under a name, as pieces for the executors to read."""

    def __init__(self, endpoint: str) -> None:
        self._own = f"endpoint = {quoted(endpoint)}"
        self.pieces: list[Piece] = []
        self.schemas: dict[str, pa.Schema] = {}
        self.bytes = 0

    def add(self, name: str, table: Table, columns: str, condition: str = "true") -> bool:
        """Returns whether there may be any rows."""
        with task_database() as connection:
            self.schemas[name] = (
                connection.from_arrow(table.schema.empty_table()).select(columns).to_arrow_table().schema
            )
        groups: dict[int, list[str]] = {}
        for file, size in table.files(self._own).items():
            groups.setdefault(self.bytes // _SHARD_BYTES, []).append(file)
            self.bytes += size
        address = table.bucket.address if table.bucket else None
        where = f"{self._own} AND {condition}"
        self.pieces += (partial(_read, name, columns, where, files, address) for files in groups.values())
        return bool(groups)


class SparkCluster:
    def __init__(self, context: Any) -> None:
        self.context, self.kept = context, list[Any]()

    def map[Item, Outcome](self, work: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
        return list(self._each(items, lambda item: [work(item)]).collect())

    def _each[Item](self, items: Sequence[Item], work: Callable[[Item], Any]) -> Any:
        rdd = self.context.parallelize(range(len(items)), max(len(items), 1))
        return rdd.flatMap(guarded(lambda index: iter(work(items[index]))))

    def _count(self, wanted: float) -> int:
        """As many shards as keep every core busy to the end."""
        cores = int(self.context.defaultParallelism)
        return cores * max(math.ceil(wanted / cores), 1)

    def _read(self, pieces: Sequence[Piece]) -> Any:
        return self._each(pieces, lambda piece: piece())

    def shards(
        self, pieces: Sequence[Piece], schemas: Mapping[str, pa.Schema], key: str | None, rows: int
    ) -> SparkShards:
        return SparkShards(shuffled(self._read(pieces), key, self._count(rows / _SHARD_ROWS)), schemas, self.kept)

    def selected(self, selection: Selection, key: str | None) -> SparkShards:
        rdd = shuffled(self._read(selection.pieces), key, self._count(selection.bytes / _SHARD_BYTES))
        return SparkShards(rdd, selection.schemas, self.kept)

    def log(self, store: Store, endpoint: str, with_features: bool) -> SparkShards:
        store.refresh()
        answers, labels = Selection(endpoint), Selection(endpoint)
        has_scores = answers.add("scores", store.scores, f"* EXCLUDE ({_UNREAD})")
        labels.add("imports", store.labels, "*")
        labels.add("draws", store.draws, "*")
        answers.add("predictions", store.predictions, f"* EXCLUDE ({_UNREAD}) {'' if with_features else _HASHED}")
        store.exchange(at_once=True)

        def with_ids(_: int, connection: duckdb.DuckDBPyConnection) -> Iterator[Named]:
            """A score has its row's key, and needs its id to follow it to the labels."""
            yield from _batches(connection, "predictions", "FROM predictions")
            yield from _batches(
                connection, "scores", f"SELECT scores.*, id FROM scores JOIN predictions USING ({ROW_KEY})"
            )

        named = self.selected(answers, ROW_KEY).flat_map(with_ids) if has_scores else self._read(answers.pieces)
        count = self._count((answers.bytes + labels.bytes) / _SHARD_BYTES)
        rdd = shuffled(named.union(self._read(labels.pieces)), "id", count)
        return SparkShards(rdd, answers.schemas | labels.schemas, self.kept)


@contextmanager
def open_cluster(spark: Any) -> Iterator[SparkCluster]:
    with spark_context(spark) as context:
        cluster = SparkCluster(context)
        try:
            yield cluster
        finally:
            for rdd in cluster.kept:
                rdd.unpersist()
