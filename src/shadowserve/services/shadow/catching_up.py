"""Brings the store up to date for a command, whether the gateway is running, stopped or was killed."""

import contextlib
import time
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from shadowserve import disk
from shadowserve.errors import ProjectError
from shadowserve.project import Project
from shadowserve.services import notices
from shadowserve.services.children import ChildError
from shadowserve.services.notices import ModelNotice, ScorerNotice
from shadowserve.services.shadow.pool import ROW_COLUMNS, ScorerPool, UnusableError
from shadowserve.services.shadow.scorer import Scorer, lock_path
from shadowserve.store import mirror
from shadowserve.store.queries import endpoint_views, rows_at_once
from shadowserve.store.sealer import seal
from shadowserve.store.sql import quoted
from shadowserve.store.tables import Store

_BACKFILL_ROWS = 32_768


def sealed_store(project: Project) -> Store:
    store = Store(project.data)
    seal(store)
    return store


def catch_up(project: Project, endpoint: str, score: bool = True) -> Store:
    """Seal the journal, and see that each of an endpoint's models has scored it, or is failing.

    A running gateway's scorer is waited for. Otherwise the scoring is done here.
    """
    store = sealed_store(project)
    target = store.sealed()
    models = [model for model, count in mirror.pending(store, endpoint).items() if count] if score else []

    def is_done(notice: ScorerNotice) -> bool:
        states = [notice.models.get(model, ModelNotice()) for model in models]
        return notice.problem is not None or all(state.scored >= target or state.is_stuck for state in states)

    while models:
        if (lock := disk.try_lock(lock_path(project))) is not None:
            with lock, contextlib.closing(Scorer(project)) as scorer:
                while not is_done(scorer.notice):
                    if not scorer.step(2.0):
                        time.sleep(0.05)
            break
        if is_done(notices.scorer(project.data)):
            break
        time.sleep(0.05)
    store.scores.refresh()
    return store


def backfill(
    project: Project, endpoint: str, model: str, since: int | None, advance: Callable[[int], None]
) -> tuple[int, int]:
    """Score the logged rows that a model has not scored. Returns how many, and on how many it failed.

    The rows that were mirrored to it are the scorer's and all others are scored here, so none is scored twice.
    """
    project.bundle(model)
    store, scored, failed = catch_up(project, endpoint), 0, 0
    query = f"""SELECT {", ".join(ROW_COLUMNS)} FROM (FROM predictions WHERE model <> {quoted(model)})
                ANTI JOIN (FROM scores WHERE model = {quoted(model)}) USING (source, sequence)"""
    with (
        disk.locked(project.data / "locks" / f"backfill-{model.replace(':', '@')}"),
        contextlib.closing(ScorerPool(project)) as pool,
        endpoint_views(store, endpoint, since) as connection,
    ):
        shares = mirror.shares_by_model(store.catalog.releases()).get(model, {})
        count = rows_at_once(connection, _BACKFILL_ROWS)
        for batch in connection.sql(query).to_arrow_reader(count):
            rows = pa.table(batch).filter(mirror.mirrored(batch, model, shares) == 0)
            rows, results, careful = rows.append_column("probability", [np.ones(len(rows))]), [], False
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
            if results:
                table = pa.concat_tables(results)
                with store.scores.writing():
                    store.scores.refresh()
                    store.scores.append(table)
                scored, failed = scored + len(table), failed + len(table) - table["error"].null_count
    return scored, failed
