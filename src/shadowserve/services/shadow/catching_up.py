"""Brings the store up to date for a command, whether the gateway is running, stopped or was killed."""

import contextlib
import time
from collections.abc import Mapping, Sequence

from shadowserve import disk
from shadowserve.errors import OvertakenError
from shadowserve.project import Project
from shadowserve.services import notices
from shadowserve.services.fleet import sealed_store
from shadowserve.services.shadow.scorer import ScoredElsewhereError, Scorer, lock_path
from shadowserve.store import mirror
from shadowserve.store.replicas import ModelNotice, replicas
from shadowserve.store.tables import Store


def _is_done(states: Mapping[str, ModelNotice], models: Sequence[str], target: int) -> bool:
    return all((state := states.get(model, ModelNotice())).scored >= target or state.is_stuck for model in models)


def _score(project: Project, source: str, models: Sequence[str], target: int) -> None:
    with contextlib.closing(Scorer(project, source)) as scorer:
        while not _is_done(scorer.notice.models, models, target):
            if not scorer.step(2.0):
                time.sleep(0.05)


def _own_rows(project: Project, source: str, models: Sequence[str], target: int) -> bool:
    if (lock := disk.try_lock(lock_path(project))) is None:
        notice = notices.scorer(project.data)
        return notice.problem is not None or _is_done(notice.models, models, target)
    with lock:
        _score(project, source, models, target)
    return True


def _other_rows(project: Project, source: str, models: Sequence[str], target: int) -> bool:
    for replica in replicas(Store(project.data).bucket):
        # A replica knows only of the models that it has served with, so it must have started on all of these.
        if replica.source == source and replica.state == "running" and replica.shadows.keys() >= set(models):
            time.sleep(0.5)
            return _is_done(replica.shadows, models, target)
    _score(project, source, models, target)
    return True


def catch_up(project: Project, *endpoints: str, score: bool = True, only_own: bool = False) -> Store:
    """Seal the journal, and see that each of some endpoints' models has scored the log, or is failing.

    A running gateway's scorer is waited for. Otherwise the scoring is done here.
    """
    store = sealed_store(project)
    for source, counts in mirror.pending_by_source(store, endpoints if score else ()).items():
        models = sorted({model for _, model in counts})
        target = store.sealed(source)
        attempt = _own_rows if source == store.source else _other_rows
        while models and (source == store.source or not only_own):
            with contextlib.suppress(OvertakenError, ScoredElsewhereError):
                if attempt(project, source, models, target):
                    break
            time.sleep(0.05)
    store.scores.refresh()
    return store
