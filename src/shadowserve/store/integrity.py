"""Checks the whole store, says what is gone, and makes a damaged store usable again."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from shadowserve import disk
from shadowserve.errors import DamageError
from shadowserve.store import records, sequences, tombstones
from shadowserve.store.losses import ADVICE, SET_ASIDE, Loss
from shadowserve.store.recovery import set_aside_files
from shadowserve.store.scores import delete_orphans
from shadowserve.store.sealer import seal, seal_entries
from shadowserve.store.spill import scratch_folder
from shadowserve.store.tables import Store, Table
from shadowserve.store.unlisted import recover_unlisted
from shadowserve.store.unreadable import UnreadableFile, missing, unreadable
from shadowserve.store.upkeep import undisturbed


@dataclass
class Health:
    """The damage that is known without reading the store's rows."""

    broken_tables: list[str] = field(default_factory=list)  # why a table cannot be opened at all
    records: list[str] = field(default_factory=list)  # small files that cannot be decoded; only `verify` looks
    files: list[UnreadableFile] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)  # that nobody has accepted

    @property
    def lost_rows(self) -> int:
        """Answered rows, scores and labels, as far as they can be counted."""
        return sum(one.file.rows for one in self.files) + sum(loss.rows or 0 for loss in self.losses)

    def problems(self) -> list[str]:
        findings = (*map(str, self.files), *self.records, *(loss.message for loss in self.losses))
        return [*self.broken_tables, *(f"{finding} {ADVICE}" for finding in findings)]


@dataclass(frozen=True)
class Repair:
    lost: list[Loss]  # now accepted
    recovered_rows: int  # from an old journal, from records that were set aside, and from unlisted files
    orphaned_scores: int  # rows whose scores were deleted, since the rows are gone
    broken_tables: list[str]


def health(store: Store, check: Callable[[Table], Sequence[UnreadableFile]] = missing) -> Health:
    found = Health()
    for table in store.tables:
        try:
            found.files += check(table)
            for version in table.empty_commits():
                message = f"Commit {version} in the log of the table {table.name} is empty, and its rows are missing."
                store.losses.record(f"{table.name}-commit-{version}", message, None)
        except DamageError as error:
            found.broken_tables.append(
                f"The log of the table {table.name} is damaged ({error.cause}). Restore the table's folder from a "
                "backup, or move it away to begin an empty table."
            )
    found.losses = store.losses.open()
    return found


def verify(store: Store, advance: Callable[[int], None]) -> Health:
    """Seal the journal, which checks it, decode every file, and see that the parts agree with each other."""
    with scratch_folder(store.data):  # makes `erase` wait with deleting files
        for step in (seal, sequences.find_rewinds, _find_unknown_releases):
            with suppress(DamageError):  # it is found again below
                step(store)
        found = health(store, lambda table: unreadable(table, advance=advance))
    names = (*store.catalog.undecodable(), *tombstones.undecodable(store))
    found.records = [f"{name} cannot be decoded." for name in names]
    return found


def _find_unknown_releases(store: Store) -> None:
    rows = Counter[str]()
    store.predictions.refresh()
    for batch in store.predictions.scan(["release"]):
        rows.update({one["values"]: one["counts"] for one in batch["release"].value_counts().to_pylist()})
    store.exchange(at_once=True)
    for release in rows.keys() - store.catalog.releases().keys():
        message = (
            f"{rows[release]:,} stored rows refer to the release {release}, which the catalog lacks, so their "
            "threshold and challengers are unknown. Restore catalog/, or serve the same settings again."
        )
        store.losses.record(f"release-{release}", message, None)


def repair(store: Store, advance: Callable[[int], None]) -> Repair:
    """Drop the files that cannot be read, recover what can be, and accept the loss of the rest."""
    disk.hand_over_tree(store.data)
    with undisturbed(store):
        _drop_undecodable_records(store)
        found = verify(store, advance)
        if found.broken_tables:
            return Repair([], 0, 0, found.broken_tables)
        for table in store.tables:
            _drop(store, table, [one for one in found.files if one.table == table.name])
        seal(store)
        recovered = store.recovered_rows + _recover_set_aside(store)
        store.exchange(at_once=True)
        orphans = 0
        if losses := store.losses.open():
            recovered += recover_unlisted(store)
            with store.scores.writing():
                orphans = sum(len(delete_orphans(store, endpoint)) for endpoint in store.catalog.endpoints())
    for loss in losses:
        store.losses.accept(loss)
    return Repair(losses, recovered, orphans, [])


def _drop_undecodable_records(store: Store) -> None:
    catalog = store.catalog
    for path in catalog.undecodable():
        message = f"{path} could not be decoded, and was deleted. Restart the gateway, which records what it serves."
        store.losses.record(f"catalog-{path.parent.name}-{path.stem}", message, None)
        path.unlink()
        store.exchange.forget(path)
    for release in filter(None, map(catalog.last_good, catalog.endpoints())):
        catalog.add_release(release)
    for name in tombstones.undecodable(store):
        message = f"{name} could not be decoded, and was deleted. An old journal could bring its erased rows back."
        store.losses.record(f"erased-{PurePosixPath(name).stem}", message, None)
        store.table_files.delete(name)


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
