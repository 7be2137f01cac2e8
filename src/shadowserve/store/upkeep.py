"""Keeps the store small: joins small files, drops expired rows, and deletes files that nothing uses."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from datetime import date
from functools import partial

from deltalake import CommitProperties

from shadowserve import disk, times
from shadowserve.errors import DamageError, OvertakenError
from shadowserve.store.replicas import replicas
from shadowserve.store.sql import moment, quoted
from shadowserve.store.tables import RETRIES, WRITER, Store, Table
from shadowserve.store.unreadable import unreadable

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
    small = Counter(file.day for file in table.data_files() if file.size < _FILE_BYTES / 4)
    today = times.to_datetime(times.now()).date()
    days = [day for day, count in small.items() if count > (most_today if day >= today else 1)]
    run_each(partial(_compact_day, table, day) for day in days)


def _compact_day(table: Table, day: date) -> None:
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
    run_each(partial(_expire, table, keep_days) for table in store.tables if keep_days)


def _expire(table: Table, keep_days: Mapping[str, float]) -> None:
    with table.writing():
        table.refresh()
        run_each(partial(_expire_endpoint, table, endpoint, days) for endpoint, days in keep_days.items())


def _expire_endpoint(table: Table, endpoint: str, days: float) -> None:
    predicate = f"endpoint = {quoted(endpoint)} AND received < {moment(times.now() - int(days * times.DAY))}"
    try:
        if table.files(predicate):
            table.retrying(partial(table.delete, predicate))
    except DamageError:
        # Only the rows from the time that an unreadable file covers have to wait for its repair.
        for damaged in unreadable(table, predicate):
            first, last = map(times.to_microseconds, damaged.file.received)
            predicate += f" AND (received < {moment(first - 1000)} OR received > {moment(last + 2000)})"
        table.retrying(partial(table.delete, predicate))
        raise


def sweep(store: Store) -> None:
    """Delete the files that nothing uses. An hour's grace keeps those of readers and writers that are at work."""
    # After a bad restore, a file that no commit lists may be the last copy of its rows.
    is_whole = not store.losses.open()
    for table in store.tables:
        table.refresh()
    run_each(partial(table.vacuum, hours=1, with_unknown_files=is_whole) for table in store.tables)


def run_each(steps: Iterable[Callable[[], None]]) -> None:
    """Run every step, even if damage stops some of them. The first damage is then raised."""
    errors = []
    for step in steps:
        try:
            step()
        except DamageError as error:
            errors.append(error)
    if errors:
        raise errors[0]
