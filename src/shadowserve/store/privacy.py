"""Keeps redacted fields off the disk. A redacted entity is stored as a keyed hash."""

import hmac
import os
from pathlib import Path

from shadowserve.disk import write_once


class Pseudonyms:
    def __init__(self, data: Path) -> None:
        given = os.environ.get("SHADOWSERVE_ENTITY_KEY")
        self._key = given.encode() if given else write_once(data / "entity.key", os.urandom(32))

    def __call__(self, entity: str) -> str:
        return hmac.digest(self._key, entity.encode(), "sha256")[:16].hex()
