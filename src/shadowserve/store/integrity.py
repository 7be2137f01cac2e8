"""Checks the whole store, says what is gone, and makes a damaged store usable again."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from shadowserve import disk
from shadowserve.errors import DamageError
from shadowserve.store import records
from shadowserve.store.losses import ADVICE, SET_ASIDE, Loss
from shadowserve.store.recovery import set_aside_files
from shadowserve.store.scores import delete_orphans
from shadowserve.store.sealer import seal, seal_entries
from shadowserve.store.spill import scratch_folder
from shadowserve.store.tables import Store, Table
from shadowserve.store.unreadable import UnreadableFile, missing, unreadable
from shadowserve.store.upkeep import undisturbed


@dataclass
class Health:
    """The damage that is known without reading the store's rows."""

    broken_tables: list[str] = field(default_factory=list)  # why a table cannot be opened at all
    files: list[UnreadableFile] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)  # that nobody has accepted

    @property
    def lost_rows(self) -> int:
        """Answered rows, scores and labels, as far as they can be counted."""
        return sum(one.file.rows for one in self.files) + sum(loss.rows or 0 for loss in self.losses)

    def problems(self) -> list[str]:
        findings = (*map(str, self.files), *(loss.message for loss in self.losses))
        return [*self.broken_tables, *(f"{finding} {ADVICE}" for finding in findings)]


@dataclass(frozen=True)
class Repair:
    lost: list[Loss]  # now accepted
    recovered_rows: int  # from the journal, and from records that were set aside
    orphaned_scores: int  # rows whose scores were deleted, since the rows are gone
    broken_tables: list[str]


def health(store: Store, check: Callable[[Table], Sequence[UnreadableFile]] = missing) -> Health:
    found = Health(losses=store.losses.open())
    for table in store.tables:
        try:
            found.files += check(table)
        except DamageError as error:
            found.broken_tables.append(
                f"The log of the table {table.name} is damaged ({error.cause}). Restore the table's folder from a "
                "backup, or move it away to begin an empty table."
            )
    return found


def verify(store: Store, advance: Callable[[int], None]) -> Health:
    """Seal the journal, which checks it, and decode every file of every table."""
    with suppress(DamageError):  # it is found again below
        seal(store)
    with scratch_folder(store.data):  # makes `erase` wait with deleting files
        return health(store, lambda table: unreadable(table, advance=advance))


def repair(store: Store, advance: Callable[[int], None]) -> Repair:
    """Drop the files that cannot be read, recover what can be, and accept the loss of the rest."""
    disk.hand_over_tree(store.data)
    with undisturbed(store):
        found = verify(store, advance)
        if found.broken_tables:
            return Repair([], 0, 0, found.broken_tables)
        for table in store.tables:
            _drop(store, table, [one for one in found.files if one.table == table.name])
        recovered = seal(store) + _recover_set_aside(store)
        store.exchange(at_once=True)
        orphans = 0
        if losses := store.losses.open():
            with store.scores.writing():
                orphans = sum(len(delete_orphans(store, endpoint)) for endpoint in store.catalog.endpoints())
    for loss in losses:
        store.losses.accept(loss)
    return Repair(losses, recovered, orphans, [])


def _drop(store: Store, table: Table, damaged: Sequence[UnreadableFile]) -> None:
    for one in damaged:
        path, message = PurePosixPath(one.file.name), str(one)
        if (content := table.folder.read(one.file.name)) is not None:
            store.files.write(kept := f"{SET_ASIDE}/{table.name}-{path.name}", content)
            message += f" It is kept as {kept}."
        if table.name == "scores":
            message += " `shadowserve backfill` scores those rows again."
        store.losses.record(path.stem, message, one.file.rows)
        table.folder.delete(one.file.name)
    if damaged:
        with table.writing():
            table.retrying(table.forget_missing_files)


def _recover_set_aside(store: Store) -> int:
    """A record is sound if only its marker or length was damaged, or if its release has come back to the catalog."""
    rows = 0
    for name in (name for name in set_aside_files(store) if name.endswith(".journal")):
        entry, is_sound = records.salvage(store.files.read(name) or b"")
        if entry is not None and is_sound and entry.release in store.catalog.releases():
            rows += seal_entries(store, [entry])
            store.losses.withdraw(PurePosixPath(name).stem)
            store.files.delete(name)
    return rows
