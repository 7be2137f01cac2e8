"""The journal's records: how answered rows are written as bytes, and how damage is told from a torn write.

A record is a marker, the body's length, the body's CRC-32, and the body: an `Entry` in MessagePack.
"""

import struct
import zlib
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

import msgspec

MARKER = b"\xc1SJ\x01"  # MessagePack never uses 0xc1
_HEADER = struct.Struct("<4sII")
_PER_ROW = "ids times lengths models predictions scores probabilities entities segments assigned chances embeddings"


class Entry(msgspec.Struct, array_like=True, gc=False):
    """Rows that were answered together. A list has an item per row, or is empty where it does not apply."""

    release: str
    received: int
    ids: list[str]
    times: list[int | None]  # of the events, where they were sent
    features: bytes  # JSON objects of these `lengths`; or else, for each row, a float64 for each of `names`
    lengths: list[int]
    names: list[str]
    models: list[str]  # that answered
    predictions: list[str] = []  # the classes that were answered
    scores: list[float | None] = []  # or a regression's values
    probabilities: list[list[float] | None] = []  # of a multiclass model
    entities: list[str | None] = []
    segments: list[dict[str, str]] = []
    assigned: list[str] = []  # in a split: the model, and the chance of that assignment
    chances: list[float] = []
    embeddings: list[bytes | None] = []  # float32
    redacted: list[str] | None = None  # the entries of `redact` that matched a field of any of the rows

    def features_by_row(self) -> list[bytes]:
        lengths = self.lengths or [8 * len(self.names)] * len(self.ids)
        return [self.features[start:end] for start, end in pairwise(accumulate(lengths, initial=0))]

    def is_consistent(self) -> bool:
        """Whether each list fits the number of rows, which damage may have changed."""
        return all(len(getattr(self, name)) in (0, len(self.ids)) for name in _PER_ROW.split())

    def take(self, rows: Sequence[int]) -> Entry:
        """The same entry with only the rows at these positions."""
        lists = {name: getattr(self, name) for name in _PER_ROW.split()}
        kept = {name: [values[row] for row in rows] for name, values in lists.items() if values}
        features = self.features_by_row()
        return msgspec.structs.replace(self, features=b"".join(features[row] for row in rows), **kept)


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Entry).decode


def encode(entry: Entry, *, trusted: bool = True) -> bytes:
    """A record. One that is not `trusted` gets a wrong checksum, so that it still reads as damaged."""
    body = _encode(entry)
    return _HEADER.pack(MARKER, len(body), zlib.crc32(body) ^ (not trusted)) + body


def _entry(body: bytes) -> Entry | None:
    try:
        return _decode(body)
    except msgspec.DecodeError, UnicodeError:
        return None


def salvage(piece: bytes) -> tuple[Entry | None, bool]:
    """What can be read from a damaged record, and whether its checksum proves that to be what was written."""
    body = piece[_HEADER.size :]
    entry = _entry(body)
    return entry, entry is not None and zlib.crc32(body) == _HEADER.unpack_from(piece)[2]


class Piece(NamedTuple):
    """A stretch of a segment: a whole record, damage, or the beginning of a record that the file ends in."""

    start: int
    end: int
    state: Literal["whole", "damaged", "unfinished"]
    entry: Entry | None = None


def pieces(content: bytes) -> Iterator[Piece]:
    """Split bytes into records. After damage, reading goes on at the next marker."""
    start, size = 0, len(content)
    while start < size:
        body_start = start + _HEADER.size
        if body_start > size:
            yield Piece(start, size, "unfinished" if MARKER.startswith(content[start : start + 4]) else "damaged")
            return
        marker, length, checksum = _HEADER.unpack_from(content, start)
        end = body_start + length
        body = content[body_start:end] if marker == MARKER and end <= size else b""
        if zlib.crc32(body) == checksum and (entry := _entry(body)) is not None:
            yield Piece(start, end, "whole", entry)
        elif (following := _next_marker(content, start + 1)) < size or marker != MARKER or end <= size:
            yield Piece(start, end := following, "damaged")
        else:
            # The header promises more bytes than there are. If they make a whole entry, it is the header that is wrong.
            yield Piece(start, end := size, "unfinished" if _entry(content[body_start:]) is None else "damaged")
        start = end


def _next_marker(content: bytes, start: int) -> int:
    found = content.find(MARKER, start)
    return len(content) if found < 0 else found
