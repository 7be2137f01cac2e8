"""The journal: the write-ahead log that a gateway worker appends to before it answers.

Each worker holds a numbered slot, which is a folder, and writes one *stream* there: a run of records under a
random name that no other process ever uses. A stream is cut into segments, named `<stream>-<offset>.journal`
after the offset of their first byte. So a stream and an offset mean the same record for ever, whatever is
restored or removed, and a missing segment shows as a gap. The worker holds a lock on the segment that it is
writing; any other segment is finished.

A write survives the death of the process at once, and a power cut after the next `Journal.tend`.
"""

import contextlib
import fcntl
import os
import threading
import time
import uuid
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import BinaryIO

from shadowserve import disk
from shadowserve.errors import ProjectError
from shadowserve.store import records
from shadowserve.store.records import Entry
from shadowserve.versions import check_version, stamp

_SEGMENT_SECONDS = 2.0
_PROBE_BYTES = 65_536


@dataclass(frozen=True)
class Segment:
    path: Path
    stream: str | None  # None in format 1, whose segments have only a number
    offset: int

    @classmethod
    def at(cls, path: Path) -> Segment:
        stream, _, offset = path.stem.partition("-")
        return cls(path, stream, int(offset)) if offset.isdecimal() else cls(path, None, 0)


def source(data: Path) -> str:
    """The name of this machine's journal. With a row's sequence number, it is the row's key."""
    folder = data / "journal"
    written = disk.write_once(folder / "format", stamp("journal"))
    if written.strip() == b"1":
        _upgrade(data)
    else:
        check_version("journal", written, folder)
    return disk.write_once(folder / "source", uuid.uuid4().hex[:16].encode()).decode()


def _upgrade(data: Path) -> None:
    """Segments of format 1 stay where they are, and the sealer stores those of their rows that the store lacks."""
    with disk.locked(data / "journal" / ".lock"):
        if (data / "journal" / "format").read_bytes().strip() == b"1":
            if is_open(data):
                raise ProjectError(
                    f"A gateway of an earlier release is writing to {data}. Restart it with this release first."
                )
            disk.write(data / "journal" / "format", stamp("journal"))


def slots(data: Path) -> list[Path]:
    return [path for path in disk.children(data / "journal") if path.name.isdecimal()]


def is_open(data: Path) -> bool:
    """Whether a worker may be writing."""
    return any(disk.is_locked(slot / "lock") for slot in slots(data))


def segments(data: Path) -> list[Segment]:
    """Those of one stream come together, in order."""
    paths = (path for slot in slots(data) for path in disk.children(slot, ".journal"))
    return [Segment.at(path) for path in sorted(paths, key=lambda path: path.name)]


def sizes(data: Path) -> dict[Segment, int]:
    found = {}
    for segment in segments(data):
        with contextlib.suppress(FileNotFoundError):
            found[segment] = segment.path.stat().st_size
    return found


def unsealed_bytes(data: Path) -> int:
    """The size of the journal, part of which may be sealed and about to be trimmed."""
    return sum(sizes(data).values())


def _claim_slot(data: Path) -> tuple[Path, BinaryIO]:
    source(data)
    candidates = (data / "journal" / str(number) for number in count())
    slot, lock = next((slot, lock) for slot in candidates if (lock := disk.try_lock(slot / "lock")))
    disk.sync(slot.parent)
    return slot, lock


def _create(path: Path, content: bytes = b"") -> int:
    """Open a new segment. It gets its name only once it is locked, or the sealer would take it to be finished."""
    draft = path.with_name(".next")
    file = os.open(draft, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_TRUNC, 0o600)
    try:
        fcntl.flock(file, fcntl.LOCK_EX)
        _write_all(file, content)
        disk.hand_over(draft)
        draft.rename(path)
    except OSError:
        os.close(file)
        raise
    return file


def _write_all(file: int, content: bytes) -> None:
    written = os.write(file, content)
    while written < len(content):  # the second try raises the reason
        written += os.write(file, content[written:])


class Journal:
    """One worker's end of the journal. `failure` says why it cannot be written, while it cannot."""

    def __init__(self, data: Path) -> None:
        self._data, self._lock = data, threading.Lock()
        self._slot, self._claim = _claim_slot(data)
        self._stream = f"{time.time_ns() // 1_000_000:011x}{uuid.uuid4().hex[:13]}"  # older streams sort first
        self._offset = self._size = 0  # of the open segment
        self._file = _create(self._path(0))
        self._opened, self._is_torn = time.monotonic(), False
        self.failure: str | None = None
        disk.sync(self._slot)

    def _path(self, offset: int) -> Path:
        return self._slot / f"{self._stream}-{offset:016d}.journal"

    def append(self, entry: Entry) -> None:
        """Raises OSError unless the whole entry was written."""
        record = records.encode(entry)
        with self._lock:
            try:
                if self._is_torn:
                    raise OSError(0, self.failure)
                _write_all(self._file, record)
            except OSError as error:
                self.failure, self._is_torn = error.strerror, True
                with contextlib.suppress(OSError):
                    self._drop_torn_record()
                raise
            self._size += len(record)

    def _drop_torn_record(self) -> None:
        os.ftruncate(self._file, self._size)
        self._is_torn = False

    def tend(self) -> None:
        """Force what was written onto the disk, and begin a new segment so that the sealer can drop the old."""
        try:
            if self._is_torn:
                with self._lock:
                    self._drop_torn_record()
            if not self._is_in_place():
                self._put_back()
            if self._size:
                os.fsync(self._file)
                if time.monotonic() - self._opened > _SEGMENT_SECONDS:
                    self._turn()
            if self.failure is not None:
                self.append(Entry("", 0, [], [], bytes(_PROBE_BYTES), [], [], []))
                self.failure = None
        except OSError as error:
            self.failure = error.strerror

    def _is_in_place(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self._file), self._path(self._offset).stat())
        except FileNotFoundError:
            return False

    def _put_back(self) -> None:
        """The open segment was removed or moved away. Its bytes can still be read here, so write it again."""
        with self._lock:
            self._is_torn, self.failure = True, "its folder was removed"
            self._claim.close()
            self._slot, self._claim = _claim_slot(self._data)
            old = self._file
            self._file = _create(self._path(self._offset), os.pread(old, self._size, 0))
            self._is_torn, self.failure = False, None
        os.close(old)
        disk.sync(self._slot)

    def _turn(self) -> None:
        with self._lock:
            old = self._file
            self._file = _create(self._path(self._offset + self._size))
            self._offset, self._size, self._opened = self._offset + self._size, 0, time.monotonic()
        try:
            os.fsync(old)
            disk.sync(self._slot)
        finally:
            os.close(old)

    def close(self) -> None:
        # An empty last segment records where the stream ends, so that a copy which is cut short is found out.
        self._opened = -_SEGMENT_SECONDS
        self.tend()
        with self._lock:
            self._is_torn, self.failure = True, "the gateway is stopping"
            os.fsync(self._file)
            os.close(self._file)
            self._claim.close()
