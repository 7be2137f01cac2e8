"""Removes the files that still hold rows after those were deleted from the tables."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shadowserve.errors import listing
from shadowserve.store import spill
from shadowserve.store.bucket import Bucket
from shadowserve.store.losses import SET_ASIDE
from shadowserve.store.tables import Store, Table
from shadowserve.store.tombstones import Tombstones
from shadowserve.store.unlisted import unlisted_files

_READER_SECONDS = 120.0


@dataclass(frozen=True)
class Doomed:
    """What one erasure has deleted from an endpoint's tables."""

    endpoint: str
    rows: int
    keys: set[tuple[str, int]]  # sources and sequences, of predictions and their scores
    ids: set[str]  # of labels and draws that were received before `started`
    started: int


def purge(store: Store, doomed: Doomed) -> Iterator[str]:
    """Yields a problem for each place that could not be cleared. Hold `upkeep.undisturbed`, and no table's lock."""
    if readers := _await_readers(store):
        yield (
            f"The rows are out of the log, but not yet off the disk: the processes {listing(readers)} were reading "
            "them, and have not finished. When they have, erase again."
        )
        return
    for table in store.tables:
        # This machine's writers are paused. Others cannot be, so in a bucket an unknown file may be about to commit.
        with table.writing():
            table.refresh()
            table.vacuum(hours=0, with_unknown_files=store.bucket is None)
            for leftover in table.path.rglob("*.parquet#*"):
                leftover.unlink()
    if store.bucket is not None:
        from shadowserve.store.bucket_versions import delete_old_versions

        tombstones = Tombstones(store)
        for table in store.tables:
            _delete_uncommitted(store.bucket, table, doomed, tombstones)
        yield from delete_old_versions(
            store.bucket, [*(f"{table.name}/day=" for table in store.tables), f"{SET_ASIDE}/"]
        )


def _await_readers(store: Store) -> list[str]:
    """A command that began before the deletion may have the rows in its scratch folder, and needs the old files."""
    deadline = time.monotonic() + _READER_SECONDS
    in_use = spill.remove_abandoned(store.data)
    while in_use and time.monotonic() < deadline:
        time.sleep(0.1)
        in_use = spill.remove_abandoned(store.data, in_use)
    return sorted(set(map(spill.holder, in_use)))


def _delete_uncommitted(bucket: Bucket, table: Table, doomed: Doomed, tombstones: Tombstones) -> None:
    """Failed commits leave files that the table's log never lists. One that has an erased row can commit no more."""
    holding = {name for name in unlisted_files(table) if _holds(bucket.read(name), table, doomed, tombstones)}
    if holding:
        table.refresh()
        for name in holding - {file.name for file in table.data_files()}:
            bucket.delete(name)


def _holds(content: bytes | None, table: Table, doomed: Doomed, tombstones: Tombstones) -> bool:
    if content is None:
        return False
    columns = ["source", "sequence"] if table.name == "scores" else ["received", "id"]
    schema = pa.schema(map(table.schema.field, [*columns, "endpoint"]))
    rows = pq.ParquetFile(pa.BufferReader(content)).read(schema.names).cast(schema)
    rows = rows.filter(pc.field("endpoint") == doomed.endpoint).select(columns)
    if table.name == "scores":
        return not doomed.keys.isdisjoint(zip(*rows.to_pydict().values(), strict=True))
    pairs = zip(rows["received"].cast(pa.int64()).to_pylist(), rows["id"].to_pylist(), strict=True)
    if table.name == "predictions":
        return any(tombstones.covers(received, row_id) for received, row_id in pairs)
    return any(row_id in doomed.ids and received < doomed.started for received, row_id in pairs)
