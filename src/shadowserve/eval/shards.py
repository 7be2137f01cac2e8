"""Tables that are asked and joined in DuckDB: whole on this machine, or in shards on a cluster.

All rows of one id are in one shard, so the same SQL joins each of them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import duckdb
import pyarrow as pa

from shadowserve.eval import feed
from shadowserve.eval.rows import Batch, Spool

if TYPE_CHECKING:
    from shadowserve.store.tables import Store

Piece = Callable[[], Iterator[tuple[str, pa.RecordBatch]]]
"""Reads a part of the data, and says which table each batch belongs to."""


class Shards(ABC):
    @abstractmethod
    def define(self, sql: str, parameters: Sequence[object] = ()) -> None:
        """Make a view or a variable."""

    @abstractmethod
    def each[Outcome](self, work: Callable[[duckdb.DuckDBPyConnection], Outcome]) -> list[Outcome]: ...

    @abstractmethod
    def fill(self, query: feed.Query, spool: Spool) -> tuple[Iterable[Batch], feed.Filled]:
        """On this machine, the batches are the spool."""

    def gather(self, sql: str) -> list[Any]:
        """The lines that all the shards give. Ask only for aggregates."""
        return [line for lines in self.each(lambda connection: connection.execute(sql).fetchall()) for line in lines]


class Whole(Shards):
    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection

    def define(self, sql: str, parameters: Sequence[object] = ()) -> None:
        self._connection.execute(sql, parameters)

    def each[Outcome](self, work: Callable[[duckdb.DuckDBPyConnection], Outcome]) -> list[Outcome]:
        return [work(self._connection)]

    def fill(self, query: feed.Query, spool: Spool) -> tuple[Iterable[Batch], feed.Filled]:
        return spool, feed.fill(self._connection, query, spool.add)


class Cluster(Protocol):
    def map[Item, Outcome](self, work: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]: ...

    def shards(self, pieces: Sequence[Piece], schemas: Mapping[str, pa.Schema], key: str | None, rows: int) -> Shards:
        """Rows with equal values of the SQL in `key` share a shard."""

    def log(self, store: Store, endpoint: str, with_features: bool) -> Shards:
        """`predictions`, `scores`, `draws` and `imports`. Without features, a row has only a hash in their place."""
