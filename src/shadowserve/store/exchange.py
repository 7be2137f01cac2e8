"""Keeps a machine's catalog equal to a shared store's. Workers read only the local one, so they need no network."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

import msgspec

from shadowserve import disk
from shadowserve.store.bucket import Bucket, shared_bucket
from shadowserve.versions import check_version, stamp

_KINDS = ("endpoints", "models", "releases", "keys", "redactions")
_LISTING_SECONDS = 5.0
_CONFLICTS = "catalog/conflicts"


class Exchange:
    def __init__(self, data: Path, bucket: Bucket | None) -> None:
        self._data, self._bucket, self._lock = data, bucket, threading.Lock()
        self._record = data / "catalog" / "shared.json"  # the names that are known to be the same on both sides
        self._listed: float | None = None

    def __call__(self, at_once: bool = False) -> None:
        """Publish what is new here, and take what is new there: now, or if that was not looked for lately."""
        if (bucket := self._bucket) is None:
            return
        with self._lock:
            shared = set(msgspec.json.decode(disk.read_if_present(self._record) or b"[]"))
            names = {f"catalog/{kind}/{path.name}" for kind in _KINDS for path in self._own(kind)}
            if self._listed is None:
                check_version("store", bucket.write_once("format", stamp("store")), bucket.address)
            if at_once or self._listed is None or time.monotonic() - self._listed > _LISTING_SECONDS:
                names.update(bucket.names("catalog"))
                self._listed = time.monotonic()
            if fresh := names - shared:
                # A release is taken last, since it refers to the others.
                with ThreadPoolExecutor(16) as pool:
                    for is_release in (False, True):
                        own = [name for name in fresh if ("/releases/" in name) == is_release]
                        list(pool.map(partial(self._settle, bucket), own))
                disk.write(self._record, msgspec.json.encode(sorted(shared | fresh)))

    def forget(self, path: Path) -> None:
        """Have the next exchange fetch a file of the local catalog again."""
        if (known := disk.read_if_present(self._record)) is not None:
            name = path.relative_to(self._data).as_posix()
            disk.write(self._record, msgspec.json.encode([one for one in msgspec.json.decode(known) if one != name]))

    def _own(self, kind: str) -> list[Path]:
        return disk.children(self._data / "catalog" / kind, ".json")

    def _settle(self, bucket: Bucket, name: str) -> None:
        path = self._data / name
        if path.parent.parent != self._record.parent:
            return
        if not path.exists():
            disk.write_once(path, bucket.read(name) or b"")
        elif (theirs := bucket.write_once(name, ours := path.read_bytes())) != ours and _differs(ours, theirs):
            # Rows may have been logged under both, so that is recorded. The store's holds from here on.
            bucket.write(f"{_CONFLICTS}/{path.name}", ours)
            disk.write(path, theirs)


_exchange = cache(Exchange)


def exchange_for(data: Path) -> Exchange:
    return _exchange(data, shared_bucket())


def _differs(ours: bytes, theirs: bytes) -> bool:
    """A model may be packed twice with one hash, at two times."""
    first, second = map(msgspec.json.decode, (ours, theirs))
    return bool(first.get("hash", first) != second.get("hash", second))


def conflicts(data: Path) -> dict[str, str]:
    """For each model or endpoint that two replicas took to be different things, a warning."""
    names = (path.stem.replace("@", ":") for path in disk.children(data / _CONFLICTS, ".json"))
    return {
        name: f'Replicas logged rows under "{name}" with different content or classes, so its figures may mix them. '
        "Use a new name or version."
        for name in names
    }
