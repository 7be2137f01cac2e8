"""Turns the many ways in which a damaged file makes a reader fail into one error that says what to do."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from shadowserve.errors import DamageError

# DuckDB, Arrow and Delta Lake raise their general errors for this, so only the text tells. It names one of the
# store's Parquet files, or comes from the decoder of Parquet, of its Thrift headers or of a table's log.
_SIGNS = re.compile(
    r"part-\d+-[\w-]+\.\w+\.parquet|Parquet (argument )?error|TProtocolException|don't know what type"
    r"|Kernel error: (Json error|Versions)"
)
_UNREACHABLE = re.compile(r"error sending request|HTTP error|timed out|No space left|File too large|Permission denied")


@contextmanager
def naming_damage() -> Iterator[None]:
    """Raises DamageError in place of an error that comes from a damaged file of the store."""
    try:
        yield
    except DamageError:
        raise
    except Exception as error:
        if not _SIGNS.search(str(error)) or _UNREACHABLE.search(str(error)):
            raise
        raise DamageError(first_line(error)) from None


def first_line(error: Exception) -> str:
    """Without the colours that Delta Lake puts into its messages."""
    return re.sub(r"\x1b\[\d+m", "", str(error)).strip().partition("\n")[0][:400]


def decoded[Record](content: bytes, kind: type[Record], place: object) -> Record:
    """One of the store's small JSON files. Raises DamageError."""
    try:
        return msgspec.json.decode(content, type=kind)
    except msgspec.DecodeError, UnicodeError:
        raise DamageError(f"{place} cannot be decoded") from None
