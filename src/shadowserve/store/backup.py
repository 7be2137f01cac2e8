"""Copies the data folder of a gateway that may be running, so that the parts of the copy agree with each other."""

import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from shadowserve import disk
from shadowserve.errors import DamageError, DataError, ProjectError
from shadowserve.store.sealer import seal
from shadowserve.store.tables import Store, Table
from shadowserve.store.upkeep import undisturbed

_NOT_DATA = ("run", "locks", "spill-", "shared")


def back_up(store: Store, target: Path, advance: Callable[[int], None]) -> int:
    """Write a data folder with all that was answered or labelled before this call. Returns its number of rows.

    The folder appears only once it is complete.
    """
    if store.bucket is not None:
        raise ProjectError(f"The store is {store.bucket.address}. Back up its bucket with the service's own tools.")
    target = target.resolve()
    if target.exists() or target.is_relative_to(store.data):
        raise DataError(f"{target} exists or is inside the data folder. Name a new folder for the backup.")
    draft = target.with_name(f"{target.name}.incomplete")  # in plain sight, since a kill would leave rows in it
    if draft.exists():
        raise DataError(f"{draft} is a backup that is running or was cut short. Delete it, or name another folder.")
    target.parent.mkdir(parents=True, exist_ok=True)
    draft.mkdir(0o700)
    try:
        seal(store)
        with undisturbed(store):
            rows = _copy_data(store, draft, advance)
        for path in (*draft.rglob("*"), draft):
            disk.sync(path)
        draft.rename(target)
        disk.sync(target.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return rows


def _copy_data(store: Store, copy: Path, advance: Callable[[int], None]) -> int:
    """Whatever a part refers to is copied after it: the journal, scores, predictions, and then the catalog."""
    data = store.data
    with store.predictions.writing():  # or the sealer would trim the journal in the middle
        _copy(_files(data / "journal"), data, copy)
    rows = [_copy_table(table, data, copy, advance) for table in reversed(store.tables)]
    copied = {data / "journal", *(table.path for table in store.tables)}
    others = [path for path in (*data.iterdir(), *disk.children(data / "store")) if path not in copied]
    for path in others:
        if path != data / "store" and not path.name.startswith(_NOT_DATA):
            _copy(_files(path), data, copy)
    return rows[-1]


def _copy_table(table: Table, data: Path, copy: Path, advance: Callable[[int], None]) -> int:
    """Writers wait only while the table's log is copied. Parquet files never change, and none is deleted meanwhile."""
    with table.writing():
        for file in table.missing_files():
            raise DamageError(f"{file.name} is missing or incomplete")
        files = table.data_files()
        _copy(_files(table.path / "_delta_log"), data, copy)
    for file in files:
        _copy([data / "store" / file.name], data, copy)
        advance(file.rows)
    return sum(file.rows for file in files)


def _files(path: Path) -> list[Path]:
    return [file for child in path.iterdir() for file in _files(child)] if path.is_dir() else [path]


def _copy(files: Iterable[Path], data: Path, copy: Path) -> None:
    for file in files:
        place = copy / file.relative_to(data)
        place.parent.mkdir(parents=True, exist_ok=True)
        try:
            shutil.copy2(file, place)
        except FileNotFoundError:
            if file.suffix == ".parquet":  # any other was a draft, and has its proper name now
                raise
