"""This machine among the replicas of a shared store: what it tells them, and what it learns of them."""

import socket
import sys
import time
import zlib
from collections.abc import Callable
from pathlib import Path

from shadowserve import times
from shadowserve.errors import StoreError
from shadowserve.project import Project
from shadowserve.services import notices
from shadowserve.store import journal, replicas
from shadowserve.store.alerts import RowCounts
from shadowserve.store.bucket import shared_bucket
from shadowserve.store.replicas import ModelNotice, Replica
from shadowserve.store.sealer import seal
from shadowserve.store.tables import Store


class Reporter:
    """Seals this machine's journal and, for a shared store, says so."""

    def __init__(self, store: Store) -> None:
        self._store, self._posted, self._is_known = store, -replicas.POST_SECONDS, False
        self._has_sealed = False

    def seal(self) -> bool:
        """Returns whether it was time to post."""
        store, started = self._store, times.now()
        is_serving = journal.is_open(store.data)
        store.exchange()
        if store.bucket is not None and not self._is_known and journal.slots(store.data):
            # Others find a replica's rows through its post, so that goes first.
            replicas.post(
                store.bucket, Replica(store.source, socket.gethostname(), times.to_datetime(0), 0, False), True
            )
            self._is_known = True
        if not self._has_sealed or journal.unsealed_bytes(store.data):  # the first time, it checks for a restore
            seal(store)
            self._has_sealed = True
        if (
            store.bucket is None
            or not journal.slots(store.data)
            or time.monotonic() < self._posted + replicas.POST_SECONDS
        ):
            return False
        store.predictions.refresh()
        shadows = notices.scorer(store.data).models
        traffic = notices.rows_by_endpoint(store.data)
        head = (store.source, socket.gethostname(), times.to_datetime(started), store.sealed())
        replicas.post(store.bucket, Replica(*head, not is_serving, shadows, traffic))
        self._posted = time.monotonic()
        return True


def sealed_store(project: Project) -> Store:
    Reporter(store := Store(project.data)).seal()
    return store


def last_seal(root: str) -> Callable[[bytes], bytes]:
    """For a child of a worker that is stopping, since its disk may go away with it."""

    def handle(_: bytes) -> bytes:
        try:
            sealed_store(Project(Path(root)))
        except StoreError:
            sys.exit(1)
        return b""

    return handle


def _others(data: Path) -> list[Replica]:
    own = journal.source(data)
    return [one for one in replicas.replicas(shared_bucket()) if one.source != own and one.state == "running"]


def shadows(data: Path) -> dict[str, ModelNotice]:
    """For each challenger, its state where it is doing worst."""
    found = notices.scorer(data).models
    for model, notice in (item for one in _others(data) for item in one.shadows.items()):
        known = (one for one in (found.get(model), notice) if one is not None)
        found[model] = max(known, key=lambda one: (one.failure is not None, one.lag_seconds(), one.seconds or 0))
    return found


def traffic(data: Path) -> dict[str, RowCounts]:
    """By endpoint, over all gateways that run. Their `gateway` changes whenever one of them starts or stops."""
    totals = notices.rows_by_endpoint(data)
    for replica in _others(data):
        for name, counts in replica.traffic.items():
            total = totals.get(name, RowCounts(0, 0, 0))
            mark = zlib.crc32(f"{replica.source}{counts.gateway}".encode())
            totals[name] = RowCounts(
                total.gateway ^ mark, total.answered + counts.answered, total.refused + counts.refused
            )
    return totals
