"""Keeps the scores table free of scores whose row has been erased.

A scorer may hold a row while it is erased, on this machine or another. So every commit of scores carries a
*fence*: a mark that `raise_fences` moves once the rows are gone. A commit that began before then fails and is
tried again, and one that begins afterwards sees the fence and leaves those rows out.
"""

from collections.abc import Mapping
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from shadowserve.store.mirror import sources
from shadowserve.store.queries import endpoint_views
from shadowserve.store.sql import quoted
from shadowserve.store.tables import SCORES, Store, Table

_KEYS_AT_ONCE = 5000


def scorer_fence(source: str) -> str:
    return f"erased:source:{source}"


def backfill_fence(endpoint: str) -> str:
    return f"erased:endpoint:{endpoint}"


def append_scores(scores: Table, predictions: Table, rows: pa.Table, marks: Mapping[str, int], fence: str) -> None:
    """Like `Table.append`. A fence's value is above the sequence number of every row that has been erased."""
    limit = scores.mark(fence) or 0
    if len(rows) and pc.min(rows["sequence"]).as_py() < limit:
        predictions.refresh()
        parts = [_still_logged(predictions, rows, source) for source in rows["source"].unique().to_pylist()]
        rows = pa.concat_tables(parts)
    scores.append(rows, {**marks, fence: limit})


def _still_logged(predictions: Table, rows: pa.Table, source: str) -> pa.Table:
    rows = rows.filter(pc.equal(rows["source"], source))
    span = pc.min_max(rows["sequence"]).as_py()
    predicate = f"source = {quoted(source)} AND sequence >= {span['min']} AND sequence <= {span['max']}"
    return rows.filter(
        pc.is_in(rows["sequence"], predictions.read(["sequence"], predicate)["sequence"].combine_chunks())
    )


def raise_fences(store: Store, endpoint: str) -> None:
    """Call this after deleting rows, with the scores' lock."""
    store.predictions.refresh()
    limits = {scorer_fence(source): store.sealed(source) for source in sources(store)}
    limits[backfill_fence(endpoint)] = max(limits.values())

    def commit() -> None:
        marks = {name: max(limit, (store.scores.mark(name) or 0) + 1) for name, limit in limits.items()}
        store.scores.append(SCORES.empty_table(), marks)

    store.scores.retrying(commit)


def delete_orphans(store: Store, endpoint: str) -> pa.Table:
    """Delete an endpoint's scores that have no row. Hold the scores' lock. Returns their sources and sequences."""
    with endpoint_views(store, endpoint) as connection:
        query = "SELECT DISTINCT source, sequence FROM scores ANTI JOIN predictions USING (source, sequence)"
        orphans: pa.Table = connection.sql(query).to_arrow_table()
    delete_keys(store.scores, endpoint, orphans)
    return orphans


def delete_keys(table: Table, endpoint: str, keys: pa.Table) -> None:
    """Delete the rows of an endpoint that have these sources and sequences."""
    for group in keys.group_by("source").aggregate([("sequence", "list")]).to_pylist():
        sequences = sorted(group["sequence_list"])
        for start in range(0, len(sequences), _KEYS_AT_ONCE):
            some = sequences[start : start + _KEYS_AT_ONCE]
            predicate = (
                f"endpoint = {quoted(endpoint)} AND source = {quoted(group['source'])} "
                f"AND sequence >= {some[0]} AND sequence <= {some[-1]} AND sequence IN ({', '.join(map(str, some))})"
            )
            table.retrying(partial(table.delete, predicate))
