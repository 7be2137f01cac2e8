"""Journal records that may or may not be in the store already: those of a restored journal, or set aside as damaged."""

from collections.abc import Sequence

import pyarrow as pa

from shadowserve import disk, times
from shadowserve.store import records
from shadowserve.store.losses import SET_ASIDE
from shadowserve.store.records import Entry
from shadowserve.store.sql import moment
from shadowserve.store.tables import Store
from shadowserve.store.tombstones import Tombstones


def stored_rows(store: Store, moments: Sequence[int]) -> set[tuple[int, str]]:
    """The time of receipt and the id of each row that was received between the first and the last of some moments."""
    # Delta Lake keeps a file's range of times in whole milliseconds.
    span = f"received >= {moment(min(moments) - 1000)} AND received <= {moment(max(moments))}"
    stored = set[tuple[int, str]]()
    for batch in store.predictions.scan(["received", "id"], span):
        stored.update(zip(batch["received"].cast(pa.int64()).to_pylist(), batch["id"].to_pylist(), strict=True))
    return stored


def not_in_store(store: Store, entries: Sequence[Entry]) -> list[Entry]:
    """The entries, cut down to the rows that the predictions table lacks and that nobody has erased.

    A row is known by its id and the microsecond at which it was received.
    """
    entries = [entry for entry in entries if entry.ids]
    if not entries:
        return []
    stored = stored_rows(store, [entry.received for entry in entries])
    missing, erased = [], None
    for entry in entries:
        if rows := [at for at, row_id in enumerate(entry.ids) if (entry.received, row_id) not in stored]:
            erased = erased or Tombstones(store)
            if rows := [at for at in rows if not erased.covers(entry.received, entry.ids[at])]:
                missing.append(entry.take(rows))
    return missing


def set_aside(store: Store, name: str, piece: bytes, cause: str) -> None:
    """Keep bytes of the journal that cannot be stored, and record the loss."""
    entry, _ = records.salvage(piece)
    if entry is not None and not entry.ids:  # a worker's test of whether it can write again
        return
    what = f"{len(piece):,} bytes, whose rows cannot be counted"
    if entry is not None:
        release = store.catalog.releases().get(entry.release)
        what = f"{len(entry.ids):,} answered rows" + ("" if release is None else f' of "{release.endpoint}"')
        if 0 < entry.received <= times.now():
            what += f", received at {times.to_datetime(entry.received):%Y-%m-%d %H:%M:%S} UTC"
    kept = f"{SET_ASIDE}/{name}.journal"
    store.files.write_once(kept, piece)
    message = f"A record of the journal {cause}, and is not in the store: {what}. It is kept as {kept}."
    store.losses.record(name, message, None if entry is None else len(entry.ids))


def set_aside_files(store: Store) -> list[str]:
    """The names, among `store.files`, of everything that has been set aside."""
    if store.bucket is not None:
        for path in disk.children(store.data / SET_ASIDE):  # format 1 of the journal kept these on the replica
            store.files.write_once(f"{SET_ASIDE}/{store.source}-{path.name}", path.read_bytes())
            path.unlink()
    return store.files.names(SET_ASIDE)
