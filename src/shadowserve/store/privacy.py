"""The keyed hash that is stored in place of a redacted entity, and the keys that it is made with."""

import hmac
import os
from dataclasses import dataclass, field
from pathlib import Path

from shadowserve import disk
from shadowserve.errors import ProjectError
from shadowserve.project import store_address
from shadowserve.store.catalog import Catalog

_KEY_FILE = "entity.key"


@dataclass(frozen=True)
class Pseudonyms:
    key: bytes = field(repr=False)

    def __call__(self, entity: str) -> str:
        return hmac.digest(self.key, entity.encode(), "sha256")[:16].hex()

    @property
    def fingerprint(self) -> str:
        """Tells keys apart without giving one away. Its message is no UTF-8, so it is no entity's hash."""
        return hmac.digest(self.key, b"\xfffingerprint", "sha256")[:8].hex()


def pseudonyms_for_serving(data: Path, endpoint: str) -> Pseudonyms:
    """With the environment's key or else the data folder's, which is made on first use. Records which one it is."""
    given = os.environ.get("SHADOWSERVE_ENTITY_KEY")
    if not given and store_address() is not None:
        raise ProjectError(
            "With a shared store, a redacted entity needs SHADOWSERVE_ENTITY_KEY, the same on every machine."
        )
    pseudonyms = Pseudonyms(given.encode() if given else disk.write_once(data / _KEY_FILE, os.urandom(32)))
    if not pseudonyms.key:
        raise ProjectError(f"{data / _KEY_FILE} is empty. Restore it from a backup, or delete it to have a new key.")
    Catalog(data).add_key_use(endpoint, pseudonyms.fingerprint)
    return pseudonyms


def vouches_for(data: Path, moment: int) -> bool:
    """Whether the key of rows from before keys were recorded is at hand, going by where the keys come from.

    It is if the user has named the earlier keys, or if the data folder's own key had been made by then.
    """
    try:
        is_older = (data / _KEY_FILE).stat().st_mtime_ns // 1000 <= moment
    except FileNotFoundError:
        is_older = False
    return is_older or bool(os.getenv("SHADOWSERVE_OLD_ENTITY_KEYS"))


def pseudonyms_at_hand(data: Path) -> list[Pseudonyms]:
    """One for each key that this process has been given. No key is made."""
    given = [os.getenv("SHADOWSERVE_ENTITY_KEY", ""), *os.getenv("SHADOWSERVE_OLD_ENTITY_KEYS", "").split(",")]
    keys = [*(key.encode() for key in given), disk.read_if_present(data / _KEY_FILE)]
    return [Pseudonyms(key) for key in keys if key]
