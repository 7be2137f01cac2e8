"""Keeps redacted fields off the disk. A redacted entity is stored as a keyed hash."""

import hmac
import os
from pathlib import Path

from shadowserve.disk import write_once
from shadowserve.errors import ProjectError
from shadowserve.project import store_address


class Pseudonyms:
    def __init__(self, data: Path) -> None:
        given = os.environ.get("SHADOWSERVE_ENTITY_KEY")
        if not given and store_address() is not None:
            raise ProjectError(
                "With a shared store, a redacted entity needs SHADOWSERVE_ENTITY_KEY, the same on every machine."
            )
        self._key = given.encode() if given else write_once(data / "entity.key", os.urandom(32))

    def __call__(self, entity: str) -> str:
        return hmac.digest(self._key, entity.encode(), "sha256")[:16].hex()
