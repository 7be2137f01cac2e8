"""Everything that Shadowserve raises on purpose. A message names the thing, the cause and the way out."""

from collections.abc import Iterable


class ShadowserveError(Exception):
    """A mistake that the user can mend. The command line prints it and exits 2."""


class ModelError(ShadowserveError):
    """A model file or a preprocessing step is damaged or not supported."""


class UnsupportedError(ModelError):
    """A model file may well be sound, but uses something that the core does not cover."""


class DeviceError(ModelError):
    """The device that a model is to run on cannot be had, or has failed."""


class BundleError(ShadowserveError):
    """A bundle cannot be made, or is not what it was when it was packed."""


class DataError(ShadowserveError):
    """Rows, labels or statistics cannot be read without guessing."""


class ProjectError(ShadowserveError):
    """The project's folders or configuration are wrong."""


class StoreError(ShadowserveError):
    """The store cannot be reached or written."""


class DamageError(StoreError):
    """A file of the store is missing or cannot be decoded."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause.rstrip(".")

    def __str__(self) -> str:
        return f"The store cannot be read: {self.cause}. See: shadowserve verify"


class OvertakenError(StoreError):
    """Another process committed the same work first."""


def listing(items: Iterable[object], most: int = 12) -> str:
    """Items for a message: the first few, and how many more there are."""
    texts = [str(item) for item in items]
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more if texts else "none"
