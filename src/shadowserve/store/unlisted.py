"""Recovers predictions from Parquet files that the table's log does not list.

Such files hold the last copy of their rows when the log is older than they are, as after a plain copy of a running
gateway's folder, or when one of its commits was lost. They are also what compaction leaves behind for an hour.
"""

from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shadowserve import times
from shadowserve.store.recovery import stored_rows
from shadowserve.store.sql import quoted
from shadowserve.store.tables import PREDICTIONS, TIME, Store, Table, sealed_mark
from shadowserve.store.tombstones import Tombstones


def unlisted_files(table: Table) -> set[str]:
    """The Parquet files in a table's folder that are not part of it."""
    names = {name for name in table.folder.names(table.name) if "/day=" in name and name.endswith(".parquet")}
    table.refresh()
    return names - {file.name for file in table.data_files()}


def recover_unlisted(store: Store) -> int:
    """Put back the rows that only such files have, unless they were erased or have expired. Returns their number.

    Seal the journal first, and hold `upkeep.undisturbed`. In a bucket this does nothing, because there an unlisted
    file may be one that another machine is about to commit.
    """
    if store.bucket is not None:
        return 0
    tombstones, recovered = Tombstones(store), 0
    is_expired = pc.scalar(False)
    for endpoint, days in store.catalog.keep_days().items():
        oldest = pa.scalar(times.now() - int(days * times.DAY), TIME)
        is_expired |= (pc.field("endpoint") == endpoint) & (pc.field("received") < oldest)
    for name in sorted(unlisted_files(store.predictions)):
        try:
            rows = pq.ParquetFile(pa.BufferReader(store.table_files.read(name) or b"")).read(PREDICTIONS.names)
        except pa.ArrowException, OSError:  # a writer was killed in the middle of it
            continue
        if len(rows := rows.cast(PREDICTIONS).filter(~is_expired)):
            with store.predictions.writing():
                recovered += store.predictions.retrying(partial(_append, store, rows, tombstones))
    return recovered


def _append(store: Store, rows: pa.Table, tombstones: Tombstones) -> int:
    moments = rows["received"].cast(pa.int64()).to_pylist()
    stored = stored_rows(store, moments)
    pairs = zip(moments, rows["id"].to_pylist(), strict=True)
    rows = rows.filter([pair not in stored and not tombstones.covers(*pair) for pair in pairs])
    parts, marks = [], {}
    for source in rows["source"].unique().to_pylist():
        own = rows.filter(pc.equal(rows["source"], source))
        sealed, first = store.sealed(source), pc.min(own["sequence"]).as_py()
        # A row keeps its number, which joins it to its scores. One whose commit merely failed is still in the
        # journal, and has a number that is either not given out yet or has gone to another row.
        taken = store.predictions.read(["sequence"], f"source = {quoted(source)} AND sequence >= {first}")
        is_free = pc.invert(pc.is_in(own["sequence"], taken["sequence"].combine_chunks()))
        parts.append(own.filter(pc.and_(is_free, pc.less(own["sequence"], sealed))))
        marks[sealed_mark(source)] = sealed
    rows = pa.concat_tables([PREDICTIONS.empty_table(), *parts])
    if len(rows):
        store.predictions.append(rows, marks)
    return len(rows)
