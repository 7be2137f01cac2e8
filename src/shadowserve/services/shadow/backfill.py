"""Scores the logged rows that a model has not scored.

The mirrored rows that the scorer has yet to reach are left to it, so that none is scored twice.
"""

import contextlib
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shadowserve import disk
from shadowserve.errors import ProjectError
from shadowserve.project import Project
from shadowserve.services.children import ChildError
from shadowserve.services.shadow.catching_up import catch_up
from shadowserve.services.shadow.pool import ROW_COLUMNS, ScorerPool, UnusableError
from shadowserve.store import mirror
from shadowserve.store.queries import endpoint_views, rows_at_once
from shadowserve.store.scores import append_scores, backfill_fence
from shadowserve.store.sql import quoted
from shadowserve.store.tables import SCORES, Store, Table

_ROWS = 32_768
_PART_BITS = 24


@dataclass(frozen=True)
class Claim:
    """A backfill's right to write. A later one of the same model takes it away, on whichever machine."""

    mark: str
    number: int
    fence: str

    @classmethod
    def take(cls, scores: Table, endpoint: str, model: str) -> Claim:
        def commit() -> Claim:
            claim = cls(mark := f"backfill:{endpoint}:{model}", (scores.mark(mark) or 0) + 1, backfill_fence(endpoint))
            scores.append(SCORES.empty_table(), {mark: claim.number})
            return claim

        with scores.writing():
            return scores.retrying(commit)

    def append(self, scores: Table, predictions: Table, rows: pa.Table, writer: int, part: int) -> None:
        """Commit one of a writer's parts, unless an earlier attempt has done so."""
        own, position = f"{self.mark}:{writer}", (self.number << _PART_BITS) + part

        def commit() -> None:
            if scores.mark(self.mark) != self.number:
                raise ProjectError("Another backfill of this model has started, and will score the remaining rows.")
            if (scores.mark(own) or 0) < position:
                append_scores(scores, predictions, rows, {self.mark: self.number, own: position}, self.fence)

        with scores.writing():
            scores.retrying(commit)


def unscored(
    connection: duckdb.DuckDBPyConnection, model: str, shares: Mapping[str, float], marks: Mapping[str, int]
) -> Iterator[pa.Table]:
    """From the views `predictions` and `scores`. `marks` are `mirror.scored_marks`, of the same snapshot."""
    query = f"""SELECT {", ".join(ROW_COLUMNS)} FROM (FROM predictions WHERE model <> {quoted(model)})
                ANTI JOIN (FROM scores WHERE model = {quoted(model)}) USING (source, sequence)"""
    count = rows_at_once(connection, _ROWS)
    for batch in connection.sql(query).to_arrow_reader(count):
        # A mirrored row that the scorer has passed can lack its score only because a file was lost.
        source = pc.index_in(batch["source"], pa.array(list(marks), pa.string())).fill_null(len(marks))
        is_passed = batch["sequence"].to_numpy() < np.array([*marks.values(), 0])[source.to_numpy()]
        if len(rows := pa.table(batch).filter(is_passed | (mirror.mirrored(batch, model, shares) == 0))):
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
        contextlib.closing(_parts(store, endpoint, model, since, claim.fence)) as parts,
    ):
        for part, rows in enumerate(parts):
            scores = score_all(pool, model, rows, advance)
            store.exchange()
            claim.append(store.scores, store.predictions, scores, 0, part)
            scored, failed = scored + len(scores), failed + failures(scores)
    return scored, failed


def _parts(store: Store, endpoint: str, model: str, since: int | None, fence: str) -> Generator[pa.Table]:
    """The unscored rows. `erase` waits for whoever reads the old files, so after one the query begins anew."""
    while True:
        with endpoint_views(store, endpoint, since) as connection:
            erasures = store.scores.mark(fence)
            shares = mirror.shares_by_model(store.catalog.releases()).get(model, {})
            for rows in unscored(connection, model, shares, mirror.scored_marks(store, model)):
                yield rows
                if store.scores.mark(fence) != erasures:
                    break
            else:
                return
