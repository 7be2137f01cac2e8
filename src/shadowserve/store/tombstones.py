"""What is remembered of erased rows, so that a restored journal or a leftover file never brings one back.

A tombstone is the microsecond at which the row was received and a 32-bit hash of its id. It names no entity.
"""

import hashlib
import uuid
from collections.abc import Iterable

import msgspec

from shadowserve.errors import DamageError
from shadowserve.store.damage import decoded
from shadowserve.store.tables import Store

_FOLDER = "erased"


def _hash(received: int, row_id: str) -> str:
    return hashlib.blake2b(f"{received} {row_id}".encode(), digest_size=4).hexdigest()


def bury(store: Store, rows: Iterable[tuple[int, str]]) -> None:
    """Record the rows that are about to be erased, each by its time of receipt and its id."""
    if stones := [(received, _hash(received, row_id)) for received, row_id in rows]:
        store.table_files.write(f"{_FOLDER}/{uuid.uuid4().hex}.json", msgspec.json.encode(stones))


def _read(store: Store, name: str) -> list[tuple[int, str]]:
    return decoded(store.table_files.read(name) or b"", list[tuple[int, str]], name)


def undecodable(store: Store) -> list[str]:
    """The damaged files of tombstones, among `store.table_files`."""
    found = []
    for name in store.table_files.names(_FOLDER):
        try:
            _read(store, name)
        except DamageError:
            found.append(name)
    return found


class Tombstones:
    """All that have been recorded so far."""

    def __init__(self, store: Store) -> None:
        self._hashes: dict[int, set[str]] = {}
        for name in store.table_files.names(_FOLDER):
            for received, code in _read(store, name):
                self._hashes.setdefault(received, set()).add(code)

    def covers(self, received: int, row_id: str) -> bool:
        return received in self._hashes and _hash(received, row_id) in self._hashes[received]
