"""The store: four Delta Lake tables that all endpoints share, each partitioned by the day of receipt."""

import json
import random
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from deltalake import ColumnProperties, CommitProperties, DeltaTable, Transaction, WriterProperties, write_deltalake
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError
from numpy.typing import NDArray

from shadowserve import disk
from shadowserve.errors import DamageError, OvertakenError, StoreError
from shadowserve.store import journal
from shadowserve.store.bucket import Bucket, shared_bucket
from shadowserve.store.catalog import Catalog
from shadowserve.store.damage import first_line, naming_damage
from shadowserve.store.exchange import exchange_for
from shadowserve.store.folder import Folder
from shadowserve.store.losses import Losses

TIME = pa.timestamp("us", "UTC")
_TEXT, _NUMBER = pa.string(), pa.float64()
_COMMON = {"source": _TEXT, "sequence": pa.int64(), "endpoint": _TEXT, "received": TIME}
_RESULT = {
    "model": _TEXT,
    "model_hash": _TEXT,
    "prediction": _TEXT,
    "score": _NUMBER,
    "probabilities": pa.list_(_NUMBER),
    "embedding": pa.list_(pa.float32()),
}

PREDICTIONS = pa.schema(
    _COMMON
    | {
        "release": _TEXT,
        "id": _TEXT,
        "time": TIME,
        "features": _TEXT,
        "entity": _TEXT,
        "segments": pa.map_(_TEXT, _TEXT),
    }
    | {"assigned": _TEXT, "probability": _NUMBER, "role": _TEXT, "threshold": _NUMBER}
    | _RESULT
)
SCORES = pa.schema(_COMMON | {"probability": _NUMBER, "error": _TEXT} | _RESULT)
# A label's source is its import, and its sequence is its place in that import.
LABELS = pa.schema(_COMMON | {"id": _TEXT, "label": _TEXT, "time": TIME, "origin": _TEXT, "probability": _NUMBER})
# A line for each row that a sheet could have had. The source is the sheet; one for retraining has no probabilities.
DRAWS = pa.schema(_COMMON | {"id": _TEXT, "answer": _TEXT, "probability": _NUMBER, "drawn": pa.bool_()})

_SETTINGS = {
    "delta.checkpointInterval": "20",
    "delta.logRetentionDuration": "interval 1 hour",
    "delta.deletedFileRetentionDuration": "interval 1 hour",
    # The log must never hold what callers sent, or erasing a row would not erase it.
    "delta.dataSkippingStatsColumns": "source,sequence,received,endpoint",
}
_BULKY = ColumnProperties(dictionary_enabled=False, statistics_enabled="NONE")
WRITER = WriterProperties(
    compression="SNAPPY", max_row_group_size=65_536, column_properties={"features": _BULKY, "id": _BULKY}
)
RETRIES = 100


def embeddings(packed: Sequence[bytes | None]) -> list[NDArray[np.float32] | None]:
    return [None if one is None else np.frombuffer(one, "<f4") for one in packed]


@dataclass(frozen=True)
class DataFile:
    """One of a table's Parquet files, as the table's log describes it. Each pair is the least and greatest value."""

    name: str  # among `Store.table_files`
    size: int
    day: date
    rows: int
    endpoints: tuple[str, str]
    sources: tuple[str, str]
    sequences: tuple[int, int]
    received: tuple[datetime, datetime]  # rounded down to milliseconds


@contextmanager
def _on_disk() -> Iterator[None]:
    try:
        with naming_damage():
            yield
    except DeltaError as error:
        raise StoreError(f"The store cannot be used: {first_line(error)}") from None


class Table:
    """One thread's handle. It shows the table as it was at the last `refresh` or write."""

    def __init__(self, data: Path, name: str, schema: pa.Schema, bucket: Bucket | None) -> None:
        self.name, self.schema, self.bucket = name, schema, bucket
        self.path, self._lock = data / "store" / name, data / "locks" / name
        self.folder = bucket or Folder(data / "store")  # has this table under its name
        self._reaching = _on_disk if bucket is None else bucket.reaching

    @cached_property
    def delta(self) -> DeltaTable:
        place, options = str(self.path), None
        if self.bucket is not None:
            place, options = f"{self.bucket.address}/{self.name}", self.bucket.delta_options
        with self._reaching():
            with suppress(TableNotFoundError):
                return DeltaTable(place, storage_options=options)
            names = self.folder.names(self.name)
            # A new log would own none of the old files, and maintenance would then delete them all.
            if any("/day=" in name for name in names) and not any("/_delta_log/" in name for name in names):
                raise DamageError(f"{place} has Parquet files, but its _delta_log is gone")
            with disk.locked(self._lock.with_suffix(".create")), suppress(CommitFailedError):  # another was first
                if self.bucket is None:
                    disk.make_folder(self.path / "_delta_log")
                schema = self.schema.append(pa.field("day", pa.date32()))
                DeltaTable.create(
                    place, schema, mode="ignore", partition_by="day", configuration=_SETTINGS, storage_options=options
                )
                if self.bucket is None:
                    disk.hand_over_tree(self.path)
                    for path in (*self.path.rglob("*"), self.path, self.path.parent):
                        disk.sync(path)
            return DeltaTable(place, storage_options=options)

    def refresh(self) -> None:
        # Reopening also mends a handle that slept while old parts of the log were dropped.
        self.__dict__.pop("delta", None)

    def writing(self) -> AbstractContextManager[None]:
        """Hold this while reading a mark and then appending, so that no process of this machine does so between."""
        return disk.locked(self._lock)

    def mark(self, name: str) -> int | None:
        """A number that was committed together with some rows."""
        with self._reaching():
            return self.delta.transaction_version(name)

    @contextmanager
    def changing(self) -> Iterator[DeltaTable]:
        """For one commit, which is forced onto the disk. Raises OvertakenError if it conflicts with another."""
        before = self.delta.version()
        with self._reaching(), nullcontext() if self.bucket else disk.readable_by_owner(self.path):
            try:
                yield self.delta
            except CommitFailedError as error:
                raise OvertakenError(f"Another process changed the {self.name} at the same time: {error}") from None
            except BaseException:
                if self.bucket is None:
                    disk.hand_over_tree(self.path)
                raise
        if self.bucket is None:
            self._sync_since(before)

    def append(self, rows: pa.Table, marks: Mapping[str, int]) -> None:
        """Commit rows and marks, all or nothing, unless one of those marks has moved since the last `refresh`.

        That also keeps a commit whose reply was lost from being made twice.
        """
        rows = rows.select(self.schema.names).cast(self.schema)
        rows = rows.append_column("day", rows["received"].cast(pa.timestamp("us")).cast(pa.date32()))
        transactions = [Transaction(name, number) for name, number in marks.items()]
        commit = CommitProperties(max_commit_retries=RETRIES, app_transactions=transactions)
        with self.changing() as delta:
            if self.bucket is None:  # a folder that Delta Lake made would stay root's, if root were killed meanwhile
                for day in rows["day"].unique().to_pylist():
                    disk.make_folder(self.path / f"day={day}")
            write_deltalake(delta, rows, mode="append", commit_properties=commit, writer_properties=WRITER)

    def retrying[Outcome](self, work: Callable[[], Outcome]) -> Outcome:
        """Read and commit, and do both again for as long as another machine comes between."""
        for attempt in range(1, RETRIES):
            self.refresh()
            with suppress(OvertakenError):
                return work()
            time.sleep(random.uniform(0, min(attempt / 10, 2)))
        self.refresh()
        return work()

    def delete(self, predicate: str) -> int:
        """The predicate is kept in the table's log, so it must not hold anything that callers sent."""
        commit = CommitProperties(max_commit_retries=RETRIES)
        with self.changing() as delta:
            metrics = delta.delete(predicate, writer_properties=WRITER, commit_properties=commit)
        return int(metrics.get("num_deleted_rows") or 0)

    def vacuum(self, hours: int, with_unknown_files: bool) -> None:
        """Delete the files that the table let go of so long ago, and perhaps those that no commit ever listed."""
        with self.changing() as delta:
            delta.vacuum(hours, dry_run=False, enforce_retention_duration=False, full=with_unknown_files)

    def forget_missing_files(self) -> None:
        with self.changing() as delta:
            delta.repair()

    def _sync_since(self, version: int) -> None:
        log = self.path / "_delta_log"
        entries = [path for later in range(version + 1, self.delta.version() + 1) for path in _log_files(log, later)]
        actions = [
            json.loads(line) for path in entries if path.suffix == ".json" for line in path.read_bytes().splitlines()
        ]
        files = [self.path / unquote(action["add"]["path"]) for action in actions if "add" in action]
        folders = {file.parent for file in files}
        disk.hand_over(*folders, *files, *entries, log / "_last_checkpoint")
        for path in (*files, *folders, self.path, *entries, log):
            disk.sync(path)

    def scan(self, columns: Sequence[str], predicate: str | None = None) -> Iterator[pa.RecordBatch]:
        """The rows that match, in no set order."""
        schema = pa.schema([self.schema.field(name) for name in columns])
        with self._reaching():
            for batch in pa.RecordBatchReader.from_stream(self.delta.scan(list(columns), predicate)):
                yield batch.cast(schema)

    def read(self, columns: Sequence[str], predicate: str | None = None) -> pa.Table:
        return pa.Table.from_batches(
            self.scan(columns, predicate), pa.schema([self.schema.field(name) for name in columns])
        )

    def data_files(self, predicate: str | None = None) -> list[DataFile]:
        """The Parquet files that may hold matching rows."""
        with self._reaching():
            wanted = {place.rpartition("/")[2] for place in self.delta.file_uris(file_pruning_predicate=predicate)}
            actions = pa.table(self.delta.get_add_actions(flatten=True)).to_pylist() if wanted else []
        columns = ("endpoint", "source", "sequence", "received")
        return [
            DataFile(
                f"{self.name}/{unquote(one['path'])}",
                one["size_bytes"],
                one["partition.day"],
                one["num_records"],
                *((one[f"min.{column}"], one[f"max.{column}"]) for column in columns),
            )
            for one in actions
            if one["path"].rpartition("/")[2] in wanted
        ]

    def sources(self) -> set[str]:
        """Those that the files' statistics name: each file's first and last."""
        with self._reaching():
            files = pa.table(self.delta.get_add_actions(flatten=True))
        ends = [files[f"{end}.source"] for end in ("min", "max")] if len(files) else []
        return {source for column in ends for source in column.unique().to_pylist()}

    def empty_commits(self) -> list[int]:
        """The versions, among the last hundred, whose file in a local log is empty. Delta Lake passes over those."""
        if self.bucket is not None:
            return []
        latest, empty = self.delta.version(), []
        for version in range(max(latest - 100, 0), latest + 1):
            with suppress(FileNotFoundError):
                empty += [version] * ((self.path / "_delta_log" / f"{version:020d}.json").stat().st_size == 0)
        return empty

    def missing_files(self) -> list[DataFile]:
        """The files that the table's log lists, but that are absent or have another size. No file is opened."""
        self.refresh()
        files = self.data_files()
        sizes = self._sizes({file.name.rpartition("/")[0] for file in files})
        if not (suspects := [file for file in files if sizes.get(file.name) != file.size]):
            return []
        self.refresh()  # another process may just have replaced them
        current = set(self.data_files())
        return [file for file in suspects if file in current]

    def _sizes(self, folders: Iterable[str]) -> dict[str, int]:
        if self.bucket is not None:
            return self.bucket.sizes(self.name)
        return {name: size for folder in folders for name, size in self.folder.sizes(folder).items()}

    def files(self, predicate: str | None = None, without: Collection[DataFile] = ()) -> dict[str, int]:
        """The places and sizes of the files that may hold matching rows. Those of a bucket are for RemoteFiles."""
        with self._reaching():
            places = self.delta.file_uris(file_pruning_predicate=predicate)
            if not places:
                return {}
            actions = pa.table(self.delta.get_add_actions())
        names = (path.rpartition("/")[2] for path in actions["path"].to_pylist())
        known = dict(zip(names, actions["size_bytes"].to_pylist(), strict=True))
        for file in without:
            known.pop(file.name.rpartition("/")[2], None)
        sizes = {place: known[name] for place in places if (name := place.rpartition("/")[2]) in known}
        if self.bucket is not None:
            return {f"store://{size}{place.removeprefix(self.bucket.address)}": size for place, size in sizes.items()}
        for place in (place for place in sizes if not Path(place).exists()):
            raise DamageError(f"{place} is missing")
        return sizes


def _log_files(log: Path, version: int) -> list[Path]:
    return [path for kind in ("json", "checkpoint.parquet") if (path := log / f"{version:020d}.{kind}").exists()]


class Store:
    """Making one needs no network. `exchange` brings the catalog level with a shared store's."""

    def __init__(self, data: Path) -> None:
        self.data = data
        self.catalog = Catalog(data)
        self.source = journal.source(data)
        self.bucket, self.exchange = shared_bucket(), exchange_for(data)
        self.predictions = Table(data, "predictions", PREDICTIONS, self.bucket)
        self.scores = Table(data, "scores", SCORES, self.bucket)
        self.labels = Table(data, "labels", LABELS, self.bucket)
        self.draws = Table(data, "draws", DRAWS, self.bucket)
        self.tables = (self.predictions, self.scores, self.labels, self.draws)
        self.table_files = self.predictions.folder  # the tables, and what must be restored together with them
        self.files = self.bucket or Folder(data)  # all else that replicas share
        self.losses = Losses(self.files)
        self.scored_floor: int | None = None  # see `sequences.floor`
        self.recovered_rows = 0  # that sealing through this object has put back from an old journal

    def refresh(self) -> None:
        for table in self.tables:
            table.refresh()

    def sealed(self, source: str | None = None) -> int:
        """How many of a machine's rows have been sealed; the next one gets this as its sequence."""
        return self.predictions.mark(sealed_mark(source or self.source)) or 0


def sealed_mark(source: str) -> str:
    return f"sealed:{source}"


def scored_mark(source: str, model: str) -> str:
    """The mark below which a model has scored all of a machine's rows that were mirrored to it."""
    return f"scored:{source}:{model}"
