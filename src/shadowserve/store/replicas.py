"""The gateways that write to a shared store. Each posts how far it has got, every few seconds."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import msgspec

from shadowserve import times
from shadowserve.store.alerts import RowCounts
from shadowserve.store.bucket import Bucket

POST_SECONDS = 2.0
_SILENT_SECONDS = 30


class ModelNotice(msgspec.Struct):
    """How a challenger is doing with one machine's rows."""

    failure: str | None = None
    is_stuck: bool = False  # the failure is more than one lost process, so nobody should wait for it
    scored: int = 0  # as far as its mark in the store, or less
    waiting_since: int | None = None  # when the oldest row that it is known to be owed was received
    seconds: float | None = None  # for one row
    device: str | None = None
    # By endpoint, since the scorer started: rows scored, failed, compared with the answer, and differing.
    counts: dict[str, list[int]] = {}

    def lag_seconds(self) -> float:
        return 0.0 if self.waiting_since is None else max(times.now() - self.waiting_since, 0) / 1e6


class Replica(msgspec.Struct, frozen=True):
    source: str
    host: str
    sealed_until: datetime  # every row that it answered before this is in the store
    rows: int
    stopped: bool  # with nothing left in its journal
    shadows: dict[str, ModelNotice] = {}
    traffic: dict[str, RowCounts] = {}

    @property
    def state(self) -> str:
        """A silent one may hold answered rows that the store lacks."""
        is_recent = times.now() - times.to_microseconds(self.sealed_until) < _SILENT_SECONDS * 1e6
        return "stopped" if self.stopped else "running" if is_recent else "silent"

    def document(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in ("source", "host", "state", "sealed_until", "rows")}


def post(bucket: Bucket, replica: Replica, unless_known: bool = False) -> None:
    (bucket.write_once if unless_known else bucket.write)(
        f"replicas/{replica.source}.json", msgspec.json.encode(replica)
    )


def replicas(bucket: Bucket | None) -> list[Replica]:
    if bucket is None:
        return []
    with ThreadPoolExecutor(16) as pool:
        posts = filter(None, pool.map(bucket.read, bucket.names("replicas")))
        return sorted((msgspec.json.decode(one, type=Replica) for one in posts), key=lambda one: (one.host, one.source))
