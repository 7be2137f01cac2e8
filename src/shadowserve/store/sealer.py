"""Moves the journal into the store, each row exactly once, and trims it.

How far each stream has been read, its checkpoint, is committed together with the rows, so a crash at any point
keeps both or neither. A segment is deleted only on proof that its rows are in the store. For the segment that a
running worker has just finished, the checkpoint is that proof. Any other segment that lies before the checkpoint
may come from a backup, so its rows are looked up in the store, and those that are absent are stored.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path

from shadowserve import disk
from shadowserve.errors import DamageError
from shadowserve.store import journal, records, recovery, sequences
from shadowserve.store.entries import as_table
from shadowserve.store.journal import Segment
from shadowserve.store.records import Entry
from shadowserve.store.tables import PREDICTIONS, Store, sealed_mark

_COMMIT_BYTES = 48 << 20
_PATIENCE_SECONDS = 5.0  # for a worker to finish a segment in which a record cannot be read


@dataclass
class _Commit:
    """What one commit to the predictions table will hold, and what may be deleted after it."""

    store: Store
    entries: list[Entry] = field(default_factory=list)
    checkpoints: dict[str, int] = field(default_factory=dict)
    finished: list[Path] = field(default_factory=list)
    gaps: dict[str, int] = field(default_factory=dict)  # the missing bytes, by where they begin
    releases: set[str] = field(default_factory=set)
    room: int = _COMMIT_BYTES
    recovered: int = 0  # rows from before a checkpoint that the store lacked

    def add(self, entry: Entry, name: str) -> None:
        """`name` is for the entry's file, if it has to be set aside."""
        if entry.ids and entry.release not in self.releases:
            self.releases = set(self.store.catalog.releases())
        if entry.release in self.releases:
            self.entries.append(entry)
        elif entry.ids:
            cause = f"refers to the release {entry.release}, which the catalog lacks"
            recovery.set_aside(self.store, name, records.encode(entry), cause)

    def add_absent(self, entries: Sequence[Entry], name: str, size: int) -> bool:
        """Add the rows that the store lacks. Returns False if damage to the store hides which those are."""
        try:
            absent = recovery.not_in_store(self.store, entries)
        except DamageError:
            return False
        for entry in absent:
            self.add(entry, f"{name}-{entry.received}")
            self.recovered += len(entry.ids) * (entry.release in self.releases)
        self.room -= size
        return True

    def _note_redactions(self) -> None:
        catalog = self.store.catalog
        matches = {(one.release, tuple(one.redacted)) for one in self.entries if one.redacted is not None}
        for release, matched in matches:
            catalog.add_redactions(catalog.releases()[release].endpoint, matched)

    def write(self, floor: int) -> int:
        """Commit, and trim the journal. Rows are numbered from `floor` at the least. Returns how many there were."""
        store, sealed = self.store, self.store.sealed()
        if floor > sealed:  # which also explains any gap
            sequences.record_rewind(store, store.source, sealed, floor)
        else:
            for name, size in self.gaps.items():
                message = f"{size:,} bytes of the journal were removed before they were stored; their rows are gone."
                store.losses.record(name, message, None)
        first = max(sealed, floor)
        rows = as_table(store, self.entries, first) if self.entries else PREDICTIONS.empty_table()
        if self.checkpoints or len(rows) or first > sealed:
            self._note_redactions()
            store.exchange()  # what the rows refer to goes first
            store.predictions.append(rows, self.checkpoints | {sealed_mark(store.source): first + len(rows)})
            sequences.remember(store, first + len(rows))
        store.recovered_rows += self.recovered
        for path in self.finished:
            path.unlink(missing_ok=True)
        return len(rows)


def _read(path: Path, start: int = 0, size: int = -1) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(size)


def _read_new(commit: _Commit, segment: Segment, start: int, is_finished: bool, is_last: bool) -> tuple[int, bool]:
    """Read a segment from its byte `start` on. Gives the byte reached, and whether that is the segment's end."""
    content, reached = _read(segment.path, start), 0
    for piece in records.pieces(content):
        name = f"{segment.stream}-{segment.offset + start + piece.start}"
        if commit.room <= 0 or (piece.entry is None and not is_finished):  # it may be in the middle of being written
            break
        if piece.entry is not None:
            commit.add(piece.entry, name)
        elif piece.state == "damaged" or not is_last:
            recovery.set_aside(commit.store, name, content[piece.start : piece.end], "is damaged")
        else:  # the worker died while writing it, and so never gave its answers
            return start + reached, True
        commit.room -= piece.end - reached
        reached = piece.end
    return start + reached, reached == len(content)


def _read_stream(commit: _Commit, segments: Sequence[Segment]) -> int | None:
    """Read a stream from its checkpoint on. Gives the offset at which reading had to stop, or None at its end."""
    stream = segments[0].stream
    checkpoint = position = commit.store.predictions.mark(f"journal:{stream}") or 0
    is_live = disk.is_locked(segments[-1].path)
    for segment in segments:
        if commit.room <= 0:
            return 0
        is_finished = not disk.is_locked(segment.path)
        if segment.offset > position:
            commit.gaps[f"{stream}-{position}-gap"] = segment.offset - position
            position = segment.offset
        reached, is_read = _read_new(commit, segment, position - segment.offset, is_finished, segment is segments[-1])
        if (position := segment.offset + reached) > checkpoint:
            commit.checkpoints[f"journal:{stream}"] = position
        if not is_read:
            return position
        if is_finished and _accounts_for(commit, segment, checkpoint, is_live):
            commit.finished.append(segment.path)
    return None


def _accounts_for(commit: _Commit, segment: Segment, checkpoint: int, is_live: bool) -> bool:
    """Whether the rows of a segment that lie before the checkpoint are in the store, or will be after this commit."""
    if segment.offset >= checkpoint or (is_live and segment.offset + segment.path.stat().st_size >= checkpoint):
        return True
    earlier = _read(segment.path, size=checkpoint - segment.offset)
    return commit.add_absent(
        [one.entry for one in records.pieces(earlier) if one.entry], segment.path.stem, len(earlier)
    )


def _read_format_1(commit: _Commit, segments: Sequence[Segment]) -> int | None:
    """Their numbers could be used twice, so no checkpoint proves anything, and every row is looked up."""
    for segment in segments:
        if commit.room <= 0:
            return 0
        content, name = _read(segment.path), f"{segment.path.parent.name}-{segment.path.stem}"
        pieces = list(records.pieces(content))
        for start, end, *_ in (piece for piece in pieces if piece.state == "damaged"):
            recovery.set_aside(commit.store, f"{name}-{start}", content[start:end], "is damaged")
        if commit.add_absent([piece.entry for piece in pieces if piece.entry], name, len(content)):
            commit.finished.append(segment.path)
    return None


def _seal_once(store: Store, ends: dict[str | None, int], floor: int) -> tuple[int, bool, bool]:
    """One commit. Gives the rows sealed, whether every stream was read as far as `ends`, and whether it was full."""
    commit, is_done = _Commit(store), True
    for stream, segments in groupby(journal.segments(store.data), lambda segment: segment.stream):
        stopped_at = (_read_format_1 if stream is None else _read_stream)(commit, list(segments))
        is_done &= stopped_at is None or stopped_at >= ends.get(stream, 0)
    return commit.write(floor), is_done, commit.room <= 0


def seal(store: Store) -> int:
    """Seal at least everything that was answered before this call. Returns how many rows that took."""
    if not journal.slots(store.data):
        return 0
    ends: dict[str | None, int] = {}
    for segment, size in journal.sizes(store.data).items():
        ends[segment.stream] = max(ends.get(segment.stream, 0), segment.offset + size)
    rows, deadline = 0, time.monotonic() + _PATIENCE_SECONDS
    while True:
        with store.predictions.writing():
            floor = sequences.floor(store, is_sealing=any(ends.values()))
            count, is_done, was_full = store.predictions.retrying(partial(_seal_once, store, ends, floor))
        rows += count
        if is_done or (not was_full and time.monotonic() > deadline):
            return rows
        if not was_full:
            time.sleep(0.1)


def seal_entries(store: Store, entries: Sequence[Entry]) -> int:
    """Store the rows of some entries, unless they are stored already or were erased. Returns how many were not."""

    def attempt() -> int:
        return _Commit(store, recovery.not_in_store(store, entries)).write(floor)

    with store.predictions.writing():
        floor = sequences.floor(store, is_sealing=True)
        return store.predictions.retrying(attempt)
