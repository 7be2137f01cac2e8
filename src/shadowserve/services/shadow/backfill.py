"""Scores the logged rows that a model has not scored.

The rows that were mirrored to it are the scorer's and all others are scored here, so none is scored twice.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

from shadowserve import disk
from shadowserve.errors import ProjectError
from shadowserve.project import Project
from shadowserve.services.children import ChildError
from shadowserve.services.shadow.catching_up import catch_up
from shadowserve.services.shadow.pool import ROW_COLUMNS, ScorerPool, UnusableError
from shadowserve.store import mirror
from shadowserve.store.queries import endpoint_views, rows_at_once
from shadowserve.store.sql import quoted
from shadowserve.store.tables import SCORES, Store, Table

_ROWS = 32_768
_PART_BITS = 24


@dataclass(frozen=True)
class Claim:
    """A backfill's right to write. A later one of the same model takes it away, on whichever machine."""

    mark: str
    number: int

    @classmethod
    def take(cls, scores: Table, endpoint: str, model: str) -> Claim:
        def commit() -> Claim:
            claim = cls(mark := f"backfill:{endpoint}:{model}", (scores.mark(mark) or 0) + 1)
            scores.append(SCORES.empty_table(), {mark: claim.number})
            return claim

        with scores.writing():
            return scores.retrying(commit)

    def append(self, scores: Table, rows: pa.Table, writer: int, part: int) -> None:
        """Commit one of a writer's parts, unless an earlier attempt has done so."""
        own, position = f"{self.mark}:{writer}", (self.number << _PART_BITS) + part

        def commit() -> None:
            if scores.mark(self.mark) != self.number:
                raise ProjectError("Another backfill of this model has started, and will score the remaining rows.")
            if (scores.mark(own) or 0) < position:
                scores.append(rows, {self.mark: self.number, own: position})

        with scores.writing():
            scores.retrying(commit)


def unscored(connection: duckdb.DuckDBPyConnection, model: str, shares: Mapping[str, float]) -> Iterator[pa.Table]:
    """From the views `predictions` and `scores`."""
    query = f"""SELECT {", ".join(ROW_COLUMNS)} FROM (FROM predictions WHERE model <> {quoted(model)})
                ANTI JOIN (FROM scores WHERE model = {quoted(model)}) USING (source, sequence)"""
    count = rows_at_once(connection, _ROWS)
    for batch in connection.sql(query).to_arrow_reader(count):
        if len(rows := pa.table(batch).filter(mirror.mirrored(batch, model, shares) == 0)):
            yield rows.append_column("probability", [np.ones(len(rows))])


def score_all(pool: ScorerPool, model: str, rows: pa.Table, advance: Callable[[int], None]) -> pa.Table:
    results, careful = [], False
    while len(rows):
        try:
            results.append(pool.score(model, rows, careful).scores)
        except ChildError:
            careful = True
            continue
        except UnusableError as error:
            raise ProjectError(str(error)) from None
        rows = rows[len(results[-1]) :]
        advance(len(results[-1]))
    return pa.concat_tables(results)


def failures(scores: pa.Table) -> int:
    return int(len(scores) - scores["error"].null_count)


@contextlib.contextmanager
def claimed(project: Project, endpoint: str, model: str) -> Iterator[tuple[Store, Claim]]:
    if model not in project.service(endpoint).remotes():
        project.bundle(model)
    store = catch_up(project, endpoint)
    with disk.locked(Path(project.data, "locks", f"backfill-{model.replace(':', '@')}")):
        yield store, Claim.take(store.scores, endpoint, model)


def backfill(
    project: Project, endpoint: str, model: str, since: int | None, advance: Callable[[int], None]
) -> tuple[int, int]:
    """Returns how many rows were scored, and on how many of them the model failed."""
    scored = failed = 0
    with (
        claimed(project, endpoint, model) as (store, claim),
        contextlib.closing(ScorerPool(project)) as pool,
        endpoint_views(store, endpoint, since) as connection,
    ):
        shares = mirror.shares_by_model(store.catalog.releases()).get(model, {})
        for part, rows in enumerate(unscored(connection, model, shares)):
            scores = score_all(pool, model, rows, advance)
            store.exchange()
            claim.append(store.scores, scores, 0, part)
            scored, failed = scored + len(scores), failed + failures(scores)
    return scored, failed
