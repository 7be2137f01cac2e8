"""Moves the journal into the store, each row exactly once, and trims it.

How far each slot has been read is committed together with the rows, so a crash at any point either
keeps both or neither.
"""

import zlib
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import msgspec

from shadowserve import disk
from shadowserve.store import journal
from shadowserve.store.entries import as_table
from shadowserve.store.journal import HEADER, MARKER, Entry
from shadowserve.store.tables import PREDICTIONS, Store, sealed_mark

_COMMIT_BYTES = 48 << 20
_OFFSET_BITS = 32  # a position is a segment's number, then an offset into it
_DECODER = msgspec.msgpack.Decoder(Entry)


@dataclass
class _Batch:
    known_releases: set[str]
    entries: list[Entry] = field(default_factory=list)
    room: int = _COMMIT_BYTES

    def add(self, body: bytes) -> bool:
        try:
            entry = _DECODER.decode(body)
        except msgspec.DecodeError, UnicodeError:
            return False
        if entry.ids:
            if entry.release not in self.known_releases:
                return False
            self.entries.append(entry)
        self.room -= len(body)
        return True


def set_aside(data: Path) -> list[Path]:
    """Parts of the journal that were damaged, kept for a person to look at."""
    return sorted((data / "set-aside").glob("*.journal"))


def _read_segment(store: Store, path: Path, start: int, is_finished: bool, batch: _Batch) -> tuple[int, bool]:
    """Read records into the batch. Gives the offset reached, and whether nothing is left to read."""
    if path.stat().st_size <= start:
        return start, True
    with path.open("rb") as file:
        file.seek(start)
        content = file.read()
    at, end = 0, len(content)
    while at < end and batch.room > 0:
        marker, length, checksum = HEADER.unpack_from(content, at) if at + HEADER.size <= end else (MARKER, end, 0)
        after = at + HEADER.size + length
        is_cut = marker == MARKER and after > end
        if marker == MARKER and not is_cut:
            body = content[at + HEADER.size : after]
            if zlib.crc32(body) == checksum and (
                batch.add(body) or (_learn_releases(store, batch) and batch.add(body))
            ):
                at = after
                continue
        if not is_finished:
            break
        following = content.find(MARKER, at + 1)
        # A record that the writer's death cut short was never answered. Anything else is damage.
        if following >= 0 or not is_cut:
            name = f"{path.parent.name}-{path.stem}-{start + at}.journal"
            disk.write_once(store.data / "set-aside" / name, content[at : end if following < 0 else following])
        at = end if following < 0 else following
    return start + at, at == end


def _learn_releases(store: Store, batch: _Batch) -> bool:
    known = batch.known_releases
    batch.known_releases = set(store.catalog.releases())
    return known != batch.known_releases


def _segments(slot: Path) -> list[Path]:
    """A slot's segments, of which all but the last are finished. A dead worker's last one is finished here."""
    if (lock := disk.try_lock(slot / "lock")) is not None:
        with lock:
            if any(path.stat().st_size for path in journal.segments(slot)[-1:]):
                journal.new_segment(slot)
                disk.sync(slot)
    return journal.segments(slot)


def _seal_once(store: Store, limits: dict[Path, int]) -> tuple[int, bool]:
    """One commit. Gives the rows sealed, and whether every slot has been read up to its limit."""
    batch = _Batch(set())
    marks = {}
    finished = []
    is_done = True
    for slot, limit in limits.items():
        name = f"journal:{store.source}:{slot.name}"
        before = position = store.predictions.mark(name) or 0
        segments = _segments(slot)
        for path in segments:
            base, is_last = int(path.stem) << _OFFSET_BITS, path == segments[-1]
            is_read = base + (1 << _OFFSET_BITS) <= position
            if not is_read and batch.room > 0:
                offset, is_read = _read_segment(store, path, max(position - base, 0), not is_last, batch)
                position = base + offset if offset else position
            if not is_read:
                is_done &= position >= limit or batch.room > 0
                break
            if not is_last:
                finished.append(path)
        if position != before:
            marks[name] = position
    rows = as_table(store, batch.entries) if batch.entries else PREDICTIONS.empty_table()
    if marks:
        store.exchange()  # what the rows refer to goes first
        store.predictions.append(rows, marks | {sealed_mark(store.source): store.sealed() + len(rows)})
    for path in finished:
        path.unlink()
    return len(rows), is_done


def seal(store: Store) -> int:
    """Seal at least everything that was answered before this call. Returns how many rows that took."""
    rows = 0
    is_done = not journal.slots(store.data)
    limits = dict[Path, int]()
    while not is_done:
        with store.predictions.writing():
            if not limits:
                ends = {slot: journal.segments(slot)[-1:] for slot in journal.slots(store.data)}
                limits = {
                    slot: (int(path.stem) << _OFFSET_BITS) + path.stat().st_size
                    for slot, last in ends.items()
                    for path in last
                }
            count, is_done = store.predictions.retrying(partial(_seal_once, store, limits))
        rows += count
    return rows
