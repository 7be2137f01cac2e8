"""The journal: what a gateway worker writes before it answers.

Each worker holds a numbered slot, a folder of numbered segments, and appends to the last of them. A
record is a marker, a length, a checksum and an `Entry` in MessagePack. A write survives the death of
the process at once, and a power cut after the next `tend`.
"""

import contextlib
import os
import struct
import threading
import time
import uuid
import zlib
from itertools import count
from pathlib import Path

import msgspec

from shadowserve import disk
from shadowserve.versions import check_version, stamp

MARKER = b"\xc1SJ\x01"  # MessagePack never uses 0xc1
HEADER = struct.Struct("<4sII")
_SEGMENT_SECONDS = 2.0
_PROBE_BYTES = 65_536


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


def source(data: Path) -> str:
    """The name of this machine's journal. With a row's sequence number, it is the row's key."""
    folder = data / "journal"
    check_version("journal", disk.write_once(folder / "format", stamp("journal")), folder)
    return disk.write_once(folder / "source", uuid.uuid4().hex[:16].encode()).decode()


def slots(data: Path) -> list[Path]:
    return sorted(path for path in (data / "journal").glob("*") if path.name.isdecimal())


def is_open(data: Path) -> bool:
    """Whether a worker may be writing."""
    return any(disk.is_locked(slot / "lock") for slot in slots(data))


def segments(slot: Path) -> list[Path]:
    return sorted(slot.glob("*.journal"))


def new_segment(slot: Path) -> Path:
    """Only the holder of the slot's lock may call this. The last segment is never deleted, so numbers rise."""
    existing = segments(slot)
    path = slot / f"{int(existing[-1].stem) + 1 if existing else 0:010d}.journal"
    path.touch(0o600)
    return path


class Journal:
    """One worker's end of the journal. `failure` says why it cannot be written, while it cannot."""

    def __init__(self, data: Path) -> None:
        source(data)
        candidates = (data / "journal" / str(number) for number in count())
        self._slot, self._claim = next((slot, lock) for slot in candidates if (lock := disk.try_lock(slot / "lock")))
        self._lock, self._encode = threading.Lock(), msgspec.msgpack.Encoder().encode
        disk.sync(self._slot.parent)
        self.failure: str | None = None
        self._file = os.open(new_segment(self._slot), os.O_WRONLY | os.O_APPEND)
        self._size, self._opened, self._is_torn = 0, time.monotonic(), False
        disk.sync(self._slot)

    def append(self, entry: Entry) -> None:
        """Raises OSError unless the whole entry was written."""
        body = self._encode(entry)
        record = HEADER.pack(MARKER, len(body), zlib.crc32(body)) + body
        with self._lock:
            try:
                if self._is_torn:
                    raise OSError(0, self.failure)
                written = os.write(self._file, record)
                while written < len(record):  # the second try raises the reason
                    written += os.write(self._file, record[written:])
            except OSError as error:
                self.failure, self._is_torn = error.strerror, True
                with contextlib.suppress(OSError):
                    os.ftruncate(self._file, self._size)
                    self._is_torn = False
                raise
            self._size += written

    def tend(self) -> None:
        """Force what was written onto the disk, and begin a new segment so that the sealer can drop the old."""
        try:
            if self._size:
                os.fsync(self._file)
            is_old = self._size and time.monotonic() - self._opened > _SEGMENT_SECONDS
            if is_old or self._is_torn or os.fstat(self._file).st_nlink == 0:
                self._turn()
            if self.failure is not None:
                self.append(Entry("", 0, [], [], bytes(_PROBE_BYTES), [], [], []))
                self.failure = None
        except OSError as error:
            self.failure = error.strerror

    def _turn(self) -> None:
        # The sealer takes a segment as finished once a later one exists, so nothing is appended meanwhile.
        with self._lock:
            old, self._is_torn = self._file, True
            self._file = os.open(new_segment(self._slot), os.O_WRONLY | os.O_APPEND)
            self._size, self._opened, self._is_torn = 0, time.monotonic(), False
        try:
            disk.sync(self._slot)
            os.fsync(old)
        finally:
            os.close(old)

    def close(self) -> None:
        with self._lock:
            self._is_torn, self.failure = True, "the gateway is stopping"
            os.fsync(self._file)
            os.close(self._file)
            self._claim.close()


def unsealed_bytes(data: Path) -> int:
    """The size of the journal, part of which may be sealed and about to be trimmed."""
    total = 0
    for path in (path for slot in slots(data) for path in segments(slot)):
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_size
    return total
