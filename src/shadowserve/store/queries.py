"""One endpoint's part of the store, as DuckDB views."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import duckdb

from shadowserve.store.bucket import Bucket
from shadowserve.store.sql import database, moment, quoted
from shadowserve.store.tables import Store, Table

_BYTES_AT_ONCE = 64 << 20


def parquet(connection: duckdb.DuckDBPyConnection, files: Iterable[str], bucket: Bucket | None) -> str:
    """SQL for some of the store's files."""
    if bucket is not None and not connection.filesystem_is_registered("store"):
        from shadowserve.store.remote_files import RemoteFiles

        connection.register_filesystem(RemoteFiles(bucket))
        connection.execute("SET parquet_metadata_cache = true")
    # DuckDB reads a path as a pattern.
    paths = ", ".join(quoted(path.replace("*", "[*]").replace("?", "[?]")) for path in files)
    return f"read_parquet([{paths}], hive_partitioning = false)"


def relation(connection: duckdb.DuckDBPyConnection, table: Table, predicate: str, skip_missing: bool = False) -> str:
    """SQL for the files that may hold some rows."""
    if files := table.files(predicate, table.missing_files() if skip_missing else ()):
        return parquet(connection, files, table.bucket)
    connection.from_arrow(table.schema.empty_table()).create(name := f"no_{table.name}")
    return name


def request_bytes(connection: duckdb.DuckDBPyConnection) -> float:
    """The usual size of the features in `predictions`, which may hold pictures."""
    query = "SELECT avg(strlen(features)) FROM (SELECT features FROM predictions LIMIT 200)"
    return float(connection.execute(query).fetchall()[0][0] or 1)


def rows_at_once(connection: duckdb.DuckDBPyConnection, most: int) -> int:
    """How many rows of `predictions` to read together with their features."""
    return max(min(most, int(_BYTES_AT_ONCE // request_bytes(connection))), 1)


@dataclass(frozen=True)
class Results:
    """SQL for a model's results beside the rows named `answers`: its own answer to a row, or else its shadow score."""

    model: str
    alias: str

    @property
    def join(self) -> str:
        # A source is one of a few random names, and a join on numbers takes far less time and memory.
        return (
            f" LEFT JOIN (FROM scores WHERE model = {quoted(self.model)}) {self.alias} "
            f"ON answers.sequence = {self.alias}.sequence AND hash(answers.source) = hash({self.alias}.source)"
        )

    @property
    def is_answer(self) -> str:
        return f"answers.model = {quoted(self.model)}"

    def column(self, name: str, is_joined: bool = True) -> str:
        shadow = f"{self.alias}.{name}" if is_joined else "NULL"
        return f"CASE WHEN {self.is_answer} THEN answers.{name} ELSE {shadow} END"


@contextmanager
def endpoint_views(
    store: Store, endpoint: str, since: int | None = None, skip_missing: bool = False
) -> Iterator[duckdb.DuckDBPyConnection]:
    """The views `predictions` (since an event time), `scores`, `draws`, `imports` and `labels` (each id's latest).

    A missing file raises DamageError, unless `skip_missing` asks for the rows that are left.
    """
    own = f"endpoint = {quoted(endpoint)}"
    # The predictions are opened last, so that they have every row that the others refer to.
    tables = {"scores": store.scores, "imports": store.labels, "draws": store.draws, "predictions": store.predictions}
    store.refresh()
    with database(store.data) as connection:
        for name, table in tables.items():
            recent = f" AND time >= {moment(since)}" if since is not None and table is store.predictions else ""
            files = relation(connection, table, own, skip_missing)
            connection.execute(f"CREATE VIEW {name} AS FROM {files} WHERE {own}{recent}")
        connection.execute("CREATE VIEW labels AS FROM imports QUALIFY received = max(received) OVER (PARTITION BY id)")
        store.exchange(at_once=True)  # after the rows, so that it has all that they refer to
        yield connection
