"""Segments as SQL: a field's values, bins of a number, periods of a time, or several of these crossed."""

from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shadowserve.config.evaluation import segment_parts
from shadowserve.errors import DataError
from shadowserve.names import as_text
from shadowserve.store.sql import quoted

if TYPE_CHECKING:
    from shadowserve.eval.shards import Shards

PERIODS = {"hour": "%Y-%m-%d %H:00", "day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m", "year": "%Y"}
MOST_VALUES = 1000


class Codes:
    """Numbers the values of one segment as they turn up."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.codes: dict[Any, int] = {}

    def __call__(
        self, column: pa.Array, tidy: Callable[[pa.Array], pa.Array] = lambda values: values
    ) -> NDArray[np.uint16]:
        coded = column.dictionary_encode(null_encoding="encode")
        codes = []
        for value in tidy(coded.dictionary).to_pylist():
            codes.append(self.codes.setdefault(value, len(self.codes)))
            if len(self.codes) > MOST_VALUES:
                raise DataError(
                    f'"{self._name}" has more than {MOST_VALUES:,} values, which is the limit for segments. '
                    f"Cut numbers into bins, as in {self._name}:q5 or {self._name}:30,50, "
                    f"and times into periods, as in {self._name}:month."
                )
        return np.array(codes, np.uint16).take(np.asarray(coded.indices))


def _edges(shards: Shards, number: str, cut: str) -> list[float]:
    if cut.startswith("q"):
        if not (shares := [part / int(cut[1:]) for part in range(1, int(cut[1:]))]):
            raise DataError(f'"{cut}" asks for fewer than two bins. Quartiles are written like age:q4.')
        # About a million rows are enough to place the edges, and the same ones are taken every time.
        step = 1 + sum(count for (count,) in shards.gather("SELECT count(*) FROM answers")) // 1_000_000
        query = f"""SELECT {number} AS value, count(*) AS count FROM answers
                    WHERE isfinite({number}) AND hash(position) % {step} = 0 GROUP BY 1"""
        tally = pa.concat_tables(shards.each(lambda connection: connection.sql(query).to_arrow_table()))
        values, counts = (column.to_numpy() for column in tally.columns)
        return (
            sorted(set(np.quantile(values, shares, method="inverted_cdf", weights=counts).tolist()))
            if len(tally)
            else [0.0]
        )
    try:
        return sorted({float(edge) for edge in cut.split(",")})
    except ValueError:
        raise DataError(f'Bins are written like age:30,50 or age:q4, not with "{cut}".') from None


def _bins(number: str, edges: list[float]) -> str:
    """A bin includes its lower edge. The number in front of its name only sorts it, and is taken off again."""
    texts = list(map(as_text, edges))
    names = [f"< {texts[0]}", *(f"{low} to < {high}" for low, high in pairwise(texts)), f">= {texts[-1]}"]
    tests = [*(f"{number} < {edge!r}::DOUBLE" for edge in edges), f"NOT isnan({number})"]
    cases = (
        f"WHEN {test} THEN {quoted(f'{chr(1)}{index:03d}{name}')}"
        for index, (test, name) in enumerate(zip(tests, names, strict=True))
    )
    return f"CASE {' '.join(cases)} END"


def segment_sql(shards: Shards, parts: list[tuple[str, str | None]], column: Callable[[str, str | None], str]) -> str:
    """`column` gives a field's column in the view `answers`, as the cut needs it."""
    texts = []
    for field, cut in parts:
        source = column(field, cut)
        if cut is None:
            texts.append(f"CAST({source} AS VARCHAR)")
        elif cut in PERIODS:
            texts.append(f"strftime(CAST({source} AS TIMESTAMP), {quoted(PERIODS[cut])})")
        else:
            number = f"TRY_CAST({source} AS DOUBLE)"
            other = f"CASE WHEN {source} IS NOT NULL AND {number} IS NULL THEN '(not a number)' END"
            texts.append(f"coalesce({_bins(number, _edges(shards, number, cut))}, {other})")
    return texts[0] if len(texts) == 1 else " || ' + ' || ".join(f"coalesce({text}, '(missing)')" for text in texts)


def parts_of(segment: str, is_field: Callable[[str], bool]) -> list[tuple[str, str | None]]:
    """A field whose own name has a plus or a colon in it is taken as it is."""
    return [(segment, None)] if is_field(segment) else segment_parts(segment)
