"""Reads many endpoints' logs at once. Their rows share files, so a scan for each would read everything many times."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import duckdb

from shadowserve.store.queries import relation
from shadowserve.store.sql import among, database, moment, quoted
from shadowserve.store.tables import Store

_GROUP_ROWS = 1_500_000  # held in memory at once
_UNREAD = {
    "predictions": "model_hash, probabilities, embedding, role, threshold, assigned",
    "scores": "model_hash, probabilities, embedding",
}


@dataclass(frozen=True)
class Scope:
    since: int  # by the time of receipt
    latest: int  # how many of the last requests to keep
    needs_features: bool  # of every row, not only of those


class Survey:
    def __init__(self, connection: duckdb.DuckDBPyConnection, store: Store, scopes: Mapping[str, Scope]) -> None:
        self._connection, self._scopes = connection, scopes
        recent = f"received >= {moment(min(scope.since for scope in scopes.values()))}"
        for name, table in zip(("predictions", "scores", "imports", "draws"), store.tables, strict=True):
            # A label may have come long before its row, and a gap between imports says when the next is due.
            own = among("endpoint", scopes) + (f" AND {recent}" if name in ("predictions", "scores") else "")
            connection.execute(f"CREATE VIEW all_{name} AS FROM {relation(connection, table, own)} WHERE {own}")
        self._sizes = dict(connection.execute("SELECT endpoint, count(*) FROM all_predictions GROUP BY 1").fetchall())
        connection.execute("CREATE TABLE latest (endpoint TEXT, features TEXT, entity TEXT, received TIMESTAMPTZ)")
        for count in {scope.latest for scope in scopes.values()}:
            own = among("endpoint", (name for name, scope in scopes.items() if scope.latest == count))
            connection.execute(
                f"""CREATE OR REPLACE TABLE cuts AS SELECT endpoint, max(received, {count})[-1] AS cut
                    FROM all_predictions WHERE {own} GROUP BY 1;
                    INSERT INTO latest SELECT endpoint, features, entity, received
                    FROM all_predictions JOIN cuts USING (endpoint) WHERE received >= cut
                    QUALIFY row_number() OVER (PARTITION BY endpoint ORDER BY received DESC, sequence DESC)
                            <= {count}"""
            )
        self._copied: Collection[str] = ()

    def groups(self) -> Iterator[Sequence[str]]:
        """The endpoints, some at a time. Finish with one group's views before taking the next."""
        groups: list[list[str]] = [[]]
        for name in sorted(self._scopes, key=lambda name: self._sizes.get(name, 0)):
            if sum(self._sizes.get(one, 0) for one in (*groups[-1], name)) > _GROUP_ROWS:
                groups.append([])
            groups[-1].append(name)
        for group in filter(None, groups):
            self._copy(group if len(group) > 1 else [])
            yield group

    def _copy(self, group: Sequence[str]) -> None:
        self._copied = group
        for name in ("predictions", "scores", "imports"):
            self._connection.execute(f"DROP TABLE IF EXISTS some_{name}")
            columns = f"* EXCLUDE ({_UNREAD[name]})" if name in _UNREAD else "*"
            if name == "predictions" and not any(self._scopes[one].needs_features for one in group):
                columns += " REPLACE (NULL::TEXT AS features)"
            if group:
                self._connection.execute(
                    f"CREATE TABLE some_{name} AS SELECT {columns} FROM all_{name} WHERE {among('endpoint', group)}"
                )

    @contextmanager
    def views(self, endpoint: str) -> Iterator[duckdb.DuckDBPyConnection]:
        """`predictions`, `scores`, `imports`, and the last `requests` with their features. One for each thread."""
        kind, source = ("TABLE", "some") if endpoint in self._copied else ("VIEW", "all")
        own = f"endpoint = {quoted(endpoint)}"
        recent = f"received >= {moment(self._scopes[endpoint].since)}"
        with self._connection.cursor() as connection:
            connection.execute(
                f"""SET TimeZone = 'UTC'; SET enable_progress_bar = false;
                    CREATE TEMP {kind} predictions AS FROM {source}_predictions WHERE {own} AND {recent};
                    CREATE TEMP {kind} scores AS FROM {source}_scores WHERE {own} AND {recent};
                    CREATE TEMP {kind} imports AS FROM {source}_imports WHERE {own};
                    CREATE TEMP VIEW draws AS FROM all_draws WHERE {own};
                    CREATE TEMP VIEW requests AS FROM latest WHERE {own} AND {recent}"""
            )
            yield connection


@contextmanager
def survey(store: Store, scopes: Mapping[str, Scope]) -> Iterator[Survey]:
    store.refresh()
    with database(store.data) as connection:
        yield Survey(connection, store, scopes)
