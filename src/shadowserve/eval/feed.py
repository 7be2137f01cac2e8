"""Joins answers to outcomes in DuckDB, and hands the result on as batches. Logs and tables both come this way.

The view `answers` has `position` (the order of answering) and, if there are outcomes or may be repeats, `id`.
The view `outcomes` has `id`, `label`, `weight`, `origin` and `rank`; for one id, the highest rank wins.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import duckdb
import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shadowserve.eval.results import Counts
from shadowserve.eval.rows import Batch, Grouping, joined, present, select
from shadowserve.eval.segments import Codes
from shadowserve.store.repeats import find_repeats

_BATCH_ROWS = 524_288


@dataclass
class Query:
    """SQL for each of a batch's columns, over `answers` and the joined `outcome`."""

    columns: dict[str, str]
    segments: dict[str, str] = field(default_factory=dict)  # by name
    has_ids: bool = True
    has_outcomes: bool = True
    entity: str | None = None
    where: str = "true"
    joins: str = ""
    assume_negative: bool = False  # where a mature row has no label
    picked: int = 0  # labels that `outcomes` leaves out, since their rows were picked for retraining
    count_repeats: Callable[[duckdb.DuckDBPyConnection], int] | None = None  # may read the table `repeats`

    def entity_columns(self) -> dict[str, str]:
        """A row without an entity is its own. Within an entity, the order is random but always the same."""
        own = f"CASE WHEN {self.entity} IS NULL THEN hash(position, 0) ELSE hash({self.entity}) END"
        return {} if self.entity is None else {"entity": own, "shuffled": "hash(position)"}


@dataclass(frozen=True)
class Filled:
    counts: Counts
    groupings: list[Grouping]
    odd_repeats: int  # what `count_repeats` found


def merged(parts: Sequence[Filled]) -> tuple[Filled, list[dict[str, NDArray[np.uint16]]]]:
    """Of several shards; and for each shard and segment's column, the whole's code for each of its own."""
    counts = Counts(*map(sum, zip(*(msgspec.structs.astuple(part.counts) for part in parts), strict=True)))
    coders = {one.column: Codes(one.name) for one in parts[0].groupings}
    codes = [{one.column: coders[one.column](pa.array(one.values)) for one in part.groupings} for part in parts]
    groupings = [replace(one, values=list(coders[one.column].codes)) for one in parts[0].groupings]
    return Filled(counts, groupings, sum(part.odd_repeats for part in parts)), codes


def _first_answers(connection: duckdb.DuckDBPyConnection, query: Query, counts: Counts) -> str:
    if not query.has_ids or not find_repeats(connection, "answers"):
        return "answers"
    connection.execute(
        f"""CREATE TEMP TABLE repeats AS SELECT position, id, {query.where} AS counts FROM answers
            WHERE hash(id) IN (FROM answers_suspects)
            QUALIFY row_number() OVER (PARTITION BY id ORDER BY position) > 1"""
    )
    counts.repeated = connection.execute("SELECT count(*) FROM repeats WHERE counts").fetchall()[0][0]
    return "(FROM answers ANTI JOIN repeats USING (position)) answers"


def _one_outcome_each(connection: duckdb.DuckDBPyConnection, counts: Counts) -> str:
    if not find_repeats(connection, "outcomes"):
        return "outcomes"
    connection.execute(
        """CREATE TEMP TABLE settled AS
           SELECT id, CASE WHEN min(label) = max(label) THEN min(label) END AS label, min(weight) AS weight,
                  min(origin) AS origin
           FROM (FROM outcomes WHERE hash(id) IN (FROM outcomes_suspects)
                 QUALIFY rank = max(rank) OVER (PARTITION BY id))
           GROUP BY id"""
    )
    counts.conflicting = connection.execute("SELECT count(*) FROM settled WHERE label IS NULL").fetchall()[0][0]
    return """(SELECT id, label, weight, origin FROM outcomes WHERE hash(id) NOT IN (FROM outcomes_suspects)
               UNION ALL FROM settled)"""


def _whole_entities(batches: Iterator[Batch]) -> Iterator[Batch]:
    held: list[Batch] = []
    for batch in batches:
        last = int(np.searchsorted(batch["entity"], batch["entity"][-1]))
        if last:
            yield joined([*held, select(batch, slice(last))])
            held = []
        held.append(select(batch, slice(last, None)))
    if held:
        yield joined(held)


def _count(batch: Mapping[str, NDArray[Any]], counts: Counts, assume_negative: bool) -> Batch:
    labels = batch["label"]
    is_labelled, is_mature = present(labels), batch.get("mature", np.True_)
    is_scored = np.logical_or.reduce([present(column) for name, column in batch.items() if name.startswith("score:")])
    counts.logged += len(labels)
    counts.labelled += int(np.count_nonzero(is_labelled))
    if assume_negative:
        counts.assumed_negative += int(np.count_nonzero(~is_labelled & is_mature))
        labels, is_labelled = np.nan_to_num(labels), np.ones(len(labels), bool)
    if "mature" in batch:
        # Young rows that already have a label are dropped too, since those labels are mostly the positive ones.
        counts.immature += int(np.count_nonzero(~is_mature))
        labels = np.where(is_mature, labels, np.nan)
    counts.unlabelled += int(np.count_nonzero(is_mature & ~is_labelled))
    counts.unscored += int(np.count_nonzero(is_mature & is_labelled & ~is_scored))
    counts.evaluated += int(np.count_nonzero(is_mature & is_labelled & is_scored))
    return {**batch, "label": labels}


def joined_answers(connection: duckdb.DuckDBPyConnection, query: Query, counts: Counts) -> str:
    """SQL for the first answer to each id, as `answers`, with its `outcome`."""
    source = _first_answers(connection, query, counts)
    if query.has_outcomes:
        source += f" LEFT JOIN {_one_outcome_each(connection, counts)} outcome ON answers.id = outcome.id"
    return source


def fill(connection: duckdb.DuckDBPyConnection, query: Query, add: Callable[[Batch], None]) -> Filled:
    counts = Counts()
    source = joined_answers(connection, query, counts)
    coders = {f"segment:{index}": Codes(name) for index, name in enumerate(query.segments)}
    columns = query.columns | dict(zip(coders, query.segments.values(), strict=True))
    order = ""
    if query.entity is not None:
        columns["entity"], shuffled = query.entity_columns().values()
        order = f"ORDER BY {len(columns)}, {shuffled}"
    sql = f"SELECT {', '.join(columns.values())} FROM {source} {query.joins} WHERE {query.where} {order}"

    def batches() -> Iterator[Batch]:
        for batch in connection.sql(sql).to_arrow_reader(_BATCH_ROWS):
            named = zip(columns, batch.columns, strict=True)
            yield {
                name: coders[name](column) if name in coders else column.to_numpy(zero_copy_only=False)
                for name, column in named
            }

    for batch in batches() if query.entity is None else _whole_entities(batches()):
        add(_count(batch, counts, query.assume_negative))
    counts.logged += counts.repeated
    groupings = [
        Grouping(name, column, list(coder.codes))
        for name, (column, coder) in zip(query.segments, coders.items(), strict=True)
    ]
    return Filled(counts, groupings, query.count_repeats(connection) if counts.repeated and query.count_repeats else 0)
