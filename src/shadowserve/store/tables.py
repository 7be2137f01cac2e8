"""The store: three Delta Lake tables that all endpoints share, each partitioned by the day of receipt."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from deltalake import ColumnProperties, CommitProperties, DeltaTable, Transaction, WriterProperties, write_deltalake
from numpy.typing import NDArray

from shadowserve import disk
from shadowserve.store import journal
from shadowserve.store.catalog import Catalog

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

_SETTINGS = {
    "delta.checkpointInterval": "20",
    "delta.logRetentionDuration": "interval 1 hour",
    "delta.deletedFileRetentionDuration": "interval 1 hour",
    # The log must never hold what callers sent, or erasing a row would not erase it.
    "delta.dataSkippingStatsColumns": "sequence,received,endpoint",
}
_BULKY = ColumnProperties(dictionary_enabled=False, statistics_enabled="NONE")
WRITER = WriterProperties(
    compression="SNAPPY", max_row_group_size=65_536, column_properties={"features": _BULKY, "id": _BULKY}
)
_RETRIES = 100


def embeddings(packed: Sequence[bytes | None]) -> list[NDArray[np.float32] | None]:
    return [None if one is None else np.frombuffer(one, "<f4") for one in packed]


class Table:
    """One thread's handle. It shows the table as it was at the last `refresh` or write."""

    def __init__(self, data: Path, name: str, schema: pa.Schema) -> None:
        self.path, self.schema = data / "store" / name, schema
        self._lock = data / "locks" / name

    @cached_property
    def delta(self) -> DeltaTable:
        if not DeltaTable.is_deltatable(str(self.path)):
            with disk.locked(self._lock.with_suffix(".create")):
                schema = self.schema.append(pa.field("day", pa.date32()))
                DeltaTable.create(self.path, schema, mode="ignore", partition_by="day", configuration=_SETTINGS)
                for path in (*self.path.rglob("*"), self.path, self.path.parent):
                    disk.sync(path)
        return DeltaTable(self.path)

    def refresh(self) -> None:
        # Reopening also mends a handle that slept while old parts of the log were dropped.
        self.__dict__.pop("delta", None)

    def writing(self) -> AbstractContextManager[None]:
        """Hold this while reading a mark and then appending, so that no other process does so between."""
        return disk.locked(self._lock)

    def mark(self, name: str) -> int | None:
        """A number that was committed together with some rows."""
        return self.delta.transaction_version(name)

    def append(self, rows: pa.Table, marks: Mapping[str, int] | None = None) -> None:
        """Commit rows and marks, all or nothing, and force them onto the disk."""
        rows = rows.select(self.schema.names).cast(self.schema)
        rows = rows.append_column("day", rows["received"].cast(pa.timestamp("us")).cast(pa.date32()))
        transactions = [Transaction(name, number) for name, number in (marks or {}).items()]
        before = self.delta.version()
        commit = CommitProperties(max_commit_retries=_RETRIES, app_transactions=transactions)
        write_deltalake(self.delta, rows, mode="append", commit_properties=commit, writer_properties=WRITER)
        self.sync_since(before)

    def delete(self, predicate: str) -> int:
        """The predicate is kept in the table's log, so it must not hold anything that callers sent."""
        before = self.delta.version()
        commit = CommitProperties(max_commit_retries=_RETRIES)
        metrics = self.delta.delete(predicate, writer_properties=WRITER, commit_properties=commit)
        self.sync_since(before)
        return int(metrics.get("num_deleted_rows") or 0)

    def sync_since(self, version: int) -> None:
        log = self.path / "_delta_log"
        entries = [path for later in range(version + 1, self.delta.version() + 1) for path in _log_files(log, later)]
        actions = [
            json.loads(line) for path in entries if path.suffix == ".json" for line in path.read_bytes().splitlines()
        ]
        files = [self.path / unquote(action["add"]["path"]) for action in actions if "add" in action]
        for path in (*files, *{file.parent for file in files}, self.path, *entries, log):
            disk.sync(path)

    def scan(self, columns: Sequence[str], predicate: str | None = None) -> Iterator[pa.RecordBatch]:
        """The rows that match, in no set order."""
        schema = pa.schema([self.schema.field(name) for name in columns])
        for batch in pa.RecordBatchReader.from_stream(self.delta.scan(list(columns), predicate)):
            yield batch.cast(schema)

    def read(self, columns: Sequence[str], predicate: str | None = None) -> pa.Table:
        return pa.Table.from_batches(
            self.scan(columns, predicate), pa.schema([self.schema.field(name) for name in columns])
        )

    def files(self, predicate: str | None = None) -> list[str]:
        """The Parquet files that may hold matching rows."""
        return self.delta.file_uris(file_pruning_predicate=predicate)


def _log_files(log: Path, version: int) -> list[Path]:
    return [path for kind in ("json", "checkpoint.parquet") if (path := log / f"{version:020d}.{kind}").exists()]


class Store:
    def __init__(self, data: Path) -> None:
        self.data, self.catalog, self.source = data, Catalog(data), journal.source(data)
        self.predictions = Table(data, "predictions", PREDICTIONS)
        self.scores = Table(data, "scores", SCORES)
        self.labels = Table(data, "labels", LABELS)
        self.tables = (self.predictions, self.scores, self.labels)

    def refresh(self) -> None:
        for table in self.tables:
            table.refresh()

    @property
    def sealed_mark(self) -> str:
        return f"sealed:{self.source}"

    def sealed(self) -> int:
        """How many of this machine's rows have been sealed; the next one gets this as its sequence."""
        return self.predictions.mark(self.sealed_mark) or 0

    def scored_mark(self, model: str) -> str:
        """The mark below which a model has scored all of this machine's rows that were mirrored to it."""
        return f"scored:{self.source}:{model}"
