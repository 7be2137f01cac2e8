"""Keeps the store small: joins small files, drops expired rows, and deletes files that nothing uses."""

from collections import Counter
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from functools import partial

import pyarrow as pa
from deltalake import CommitProperties

from shadowserve import disk, times
from shadowserve.errors import OvertakenError
from shadowserve.store.replicas import replicas
from shadowserve.store.sql import moment, quoted
from shadowserve.store.tables import RETRIES, WRITER, Store, Table

_FILE_BYTES = 32 << 20
_SMALL_FILES_TODAY = 60


def undisturbed(store: Store) -> AbstractContextManager[None]:
    """Held by whatever rewrites or deletes the store's files."""
    return disk.locked(store.data / "locks" / "upkeep")


def is_keeper(store: Store) -> bool:
    """Of many replicas, one does this work. Two at once would be safe, since one of their commits would fail."""
    return all(store.source <= one.source for one in replicas(store.bucket) if one.state == "running")


def compact(table: Table, most_today: int = _SMALL_FILES_TODAY) -> None:
    """Today's small files are joined when there are many, and an earlier day's when there are two."""
    table.refresh()
    files = pa.table(table.delta.get_add_actions(flatten=True))
    if not len(files):
        return
    sizes = zip(files["partition.day"].to_pylist(), files["size_bytes"].to_pylist(), strict=True)
    today = times.to_datetime(times.now()).date()
    for day, count in Counter(day for day, size in sizes if size < _FILE_BYTES / 4).items():
        if count > (most_today if day >= today else 1):
            with suppress(OvertakenError), table.changing() as delta:
                delta.optimize.compact(
                    [("day", "=", day.isoformat())],
                    _FILE_BYTES,
                    max_concurrent_tasks=1,
                    writer_properties=WRITER,
                    commit_properties=CommitProperties(max_commit_retries=RETRIES),
                )


def expire(store: Store, keep_days: Mapping[str, float]) -> None:
    """Drop what each endpoint received longer ago than it keeps."""
    if keep_days:
        for table in store.tables:
            with table.writing():
                table.refresh()
                for endpoint, days in keep_days.items():
                    predicate = (
                        f"endpoint = {quoted(endpoint)} AND received < {moment(times.now() - int(days * times.DAY))}"
                    )
                    if table.files(predicate):
                        table.retrying(partial(table.delete, predicate))


def sweep(store: Store) -> None:
    """An hour's grace keeps the files of readers and writers that are at work."""
    for table in store.tables:
        table.refresh()
        table.delta.vacuum(retention_hours=1, dry_run=False, full=True)
