"""Which rows to label. Every row that could have been chosen is recorded, so that evaluation can weight the labels."""

import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shadowserve import times
from shadowserve.errors import DataError
from shadowserve.eval.rows import Batch, Numbers, joined, mature, present, select
from shadowserve.files.writing import check_output
from shadowserve.insight import fields
from shadowserve.insight.cases import Logbook
from shadowserve.insight.diversity import most_diverse
from shadowserve.insight.sheets import write_sheet
from shadowserve.store.queries import endpoint_views

Strategy = Literal["compare", "uncertain", "diverse"]

_UNIFORM = 0.2
_FAR_APART = 0.9  # two regressions disagree above this quantile of their distance
_POOL, _AXES, _WORK = 40_000, 128, 1e10


class Sampled(msgspec.Struct, frozen=True):
    file: str
    strategy: Strategy
    rows: int
    unlabelled: int
    disagreements: int | None  # among those
    repeated: int  # of the rows: how many an earlier sheet has too


@dataclass(frozen=True)
class Draw:
    chosen: NDArray[np.intp]
    probabilities: Numbers | None = None  # of every row; None if the choice was not by chance


def draw_to_compare(
    disagrees: NDArray[np.bool_], is_open: NDArray[np.bool_], budget: int, random: np.random.Generator
) -> Draw:
    """A fifth of the budget goes to all the open rows alike, and the rest to those on which the models disagree."""
    groups = [np.flatnonzero(is_open & (disagrees == kind)) for kind in (True, False)]
    budget = min(budget, int(is_open.sum()))
    others = min(
        max(round(_UNIFORM * budget * len(groups[1]) / is_open.sum()), 1, budget - len(groups[0])), len(groups[1])
    )
    counts = budget - others, others
    chosen = np.concatenate(
        [random.choice(group, count, replace=False) for group, count in zip(groups, counts, strict=True)]
    )
    shares = [count / max(len(group), 1) for group, count in zip(groups, counts, strict=True)]
    return Draw(chosen, np.where(disagrees, *shares))


def _disagreements(book: Logbook, columns: Batch) -> NDArray[np.bool_]:
    champion, found = book.models[0], np.zeros(len(columns["key"]), bool)
    for model in book.models[1:]:
        old, new = columns[champion.column], columns[model.column]
        if (both := present(old + new)).any():
            before = book.task.decide(champion, old)
            after = book.task.decide(model, new)
            distance = np.abs(new - old)
            found |= both & (distance > np.quantile(distance[both], _FAR_APART) if before is None else before != after)
    return found


def _uncertain(book: Logbook, columns: Batch, rows: NDArray[np.intp], budget: int) -> NDArray[np.intp]:
    champion = book.models[0]
    if not book.rows.classes or champion.kind == "none":
        raise DataError(f"{champion.name} gives no score that says how sure it is. Use --strategy diverse.")
    sureness = (
        np.abs(columns[champion.column] - champion.cut)
        if book.rows.task == "binary"
        else columns[f"confidence:{champion.name}"]
    )
    return rows[np.argsort(sureness[rows], kind="stable")[:budget]]


def _diverse(book: Logbook, columns: Batch, rows: NDArray[np.intp], budget: int) -> NDArray[np.intp]:
    rows = rows[np.argsort(columns["key"][rows])[: max(_POOL, 2 * budget)]]
    cases = book.cases(select({**columns, "row": np.arange(len(columns["key"]))}, rows))
    if not (points := fields.points(cases, book.inputs)).size:
        raise DataError(f"No diverse rows can be chosen: {fields.NO_POINTS}.")
    points = fields.reduced(points, points, _AXES)[: max(int(_WORK / budget / min(points.shape[1], _AXES)), 2 * budget)]
    return np.asarray(cases.columns["row"][most_diverse(points, budget)])


def _record(book: Logbook, columns: Batch, draw: Draw) -> None:
    store = book.store
    count = len(columns["key"])
    name = uuid.uuid4().hex[:8]
    drawn = np.zeros(count, bool)
    drawn[draw.chosen] = True
    chances = pa.nulls(count, pa.float64()) if draw.probabilities is None else draw.probabilities

    def commit() -> None:
        with endpoint_views(store, book.rows.name) as connection:
            connection.register("frame", pa.table({"key": columns["key"], "probability": chances, "drawn": drawn}))
            answer = "any_value(prediction)" if book.rows.task == "binary" else "''"
            query = f"""SELECT id, {answer} AS answer, probability, drawn
                        FROM (SELECT id, prediction FROM predictions) JOIN frame ON hash(id) = key GROUP BY ALL"""
            rows = connection.sql(query).to_arrow_table()
        for column, value in {"source": name, "endpoint": book.rows.name, "received": (now := times.now())}.items():
            rows = rows.append_column(column, pa.repeat(value, len(rows)))
        store.draws.append(rows.append_column("sequence", pa.arange(0, len(rows))), {f"drawn:{book.rows.name}": now})

    # The ids are read under the lock, so that those of a row that is being erased are not written afterwards.
    with store.draws.writing():
        store.draws.retrying(commit)


def _keys(book: Logbook, rows: str) -> NDArray[np.uint64]:
    with endpoint_views(book.store, book.rows.name) as connection:
        return np.asarray(connection.sql(f"SELECT DISTINCT hash(id) FROM {rows}").to_arrow_table()[0])


def _frame(book: Logbook) -> tuple[Batch, NDArray[np.bool_]]:
    """The rows that are old enough and have no label, with those of earlier sheets; and which of them are open."""
    earlier, labelled = _keys(book, "draws"), _keys(book, "imports")
    batches = list(map(mature, book.rows.batches))
    columns = joined(batches) if batches else {"key": np.zeros(0, np.uint64)}
    is_open = ~np.isin(columns["key"], labelled)
    if not is_open.any():
        raise DataError(f'"{book.rows.name}" has no row that lacks a label and is old enough for one.')
    kept = is_open | np.isin(columns["key"], earlier)
    return select(columns, kept), is_open[kept]


def sample(book: Logbook, budget: int, strategy: Strategy, output: Path, seed: int | None) -> Sampled:
    check_output(output, (".csv", ".xlsx", ".parquet"))
    if output.exists():
        raise DataError(f"{output} exists, and may have labels in it. Choose another --output.")
    columns, is_open = _frame(book)
    random = np.random.default_rng(seed)
    disagreements = None
    order = np.argsort(columns["key"])  # so that a seed gives the same sheet again
    columns, is_open = select(columns, order), is_open[order]
    if strategy == "compare":
        disagrees = _disagreements(book, columns)
        draw = draw_to_compare(disagrees, is_open, budget, random)
        disagreements = int((disagrees & is_open).sum())
    else:
        draw = Draw(
            (_uncertain if strategy == "uncertain" else _diverse)(book, columns, np.flatnonzero(is_open), budget)
        )
    # In a random order, the part of a sheet that gets done is a fair sample too.
    chosen = random.permutation(draw.chosen)
    own = {"key": columns["key"]} | ({} if draw.probabilities is None else {"probability": draw.probabilities})
    cases = book.cases(select(own, chosen), whole=True)
    repeated = int(np.isin(cases.columns["key"], _keys(book, "draws WHERE drawn")).sum())
    _record(book, columns, draw)
    write_sheet(cases, book.inputs, output)
    return Sampled(str(output), strategy, len(cases), int(is_open.sum()), disagreements, repeated)
