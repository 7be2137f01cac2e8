"""The weight of a label, given the sheets that `sample` has drawn.

A sheet records every row that it could have had, with its chance. A row gets a label through some sheet, as far
as that sheet was filled in, or else as other rows that no sheet had do. Its weight is one over the chance of either.
Where enough rows with one chance have labels, their weight is made to add up to all such rows, as in a stratum.
A row that was picked for retraining counts only as often as those others have a label, so picking changes nothing.
"""

from collections import Counter
from dataclasses import dataclass

from shadowserve.eval.folds import plus
from shadowserve.eval.shards import Shards
from shadowserve.store.sql import quoted

_FRAME = """
    CREATE TEMP VIEW frame AS
    SELECT id, any_value(answer) AS answer, id IN (SELECT id FROM imports) AS is_labelled,
           count(*) FILTER (drawn AND probability IS NOT NULL) AS sheets,
           bool_or(drawn AND probability IS NULL) AS is_picked
    FROM draws GROUP BY id
"""
_OTHERS = (
    "SELECT answer, count(*), count(*) FILTER (is_labelled) FROM frame WHERE sheets = 0 AND NOT is_picked GROUP BY 1"
)
_SHEETS = """
    SELECT source, sheets = 1, count(*), count(*) FILTER (is_labelled) FROM draws JOIN frame USING (id)
    WHERE drawn AND probability IS NOT NULL GROUP BY ALL
"""
_STRATA = """
    SELECT chance, count(*), count(*) FILTER (is_labelled AND counts), count(*) FILTER (is_labelled AND NOT counts)
    FROM chances GROUP BY 1
"""
_FEWEST_OWN = 10  # rows that only one sheet had, to tell how far that one was filled in
_FEWEST_IN_STRATUM = 10


@dataclass(frozen=True)
class Design:
    """SQL over `imports`, joined with `joined`."""

    joined: str = ""
    weight: str = "1 / probability"
    counts: str = "true"
    strata: dict[float, int] | None = None  # by weight, the number of labels; None if no label has a weight
    left_out: int = 0


def _case(column: str, values: dict[str, float]) -> str:
    cases = " ".join(f"WHEN {column} = {quoted(key)} THEN {value!r}::DOUBLE" for key, value in values.items() if value)
    return f"CASE {cases} ELSE 0 END" if cases else "0::DOUBLE"


def design(shards: Shards) -> Design:
    if not shards.gather("SELECT 1 FROM draws LIMIT 1"):
        return Design()
    shards.define(_FRAME)
    rows, labelled = Counter[str](), Counter[str]()
    for answer, count, done in shards.gather(_OTHERS):
        rows[answer], labelled[answer] = rows[answer] + count, labelled[answer] + done
    otherwise = _case("answer", {answer: labelled[answer] / count for answer, count in rows.items()})
    usual = labelled.total() / max(rows.total(), 1)

    asked, answered = Counter[tuple[str, bool]](), Counter[tuple[str, bool]]()
    for sheet, is_own, count, done in shards.gather(_SHEETS):
        for key in {(sheet, is_own), (sheet, False)}:
            asked[key], answered[key] = asked[key] + count, answered[key] + done
    filled = {}
    for sheet in {sheet for sheet, _ in asked}:
        key = sheet, asked[sheet, True] >= _FEWEST_OWN
        filled[sheet] = max(answered[key] / asked[key] - usual, 0) / (1 - usual) if usual < 1 else 0.0
    shards.define(
        f"""CREATE TEMP VIEW chances AS
            SELECT id, is_labelled, (1 - (1 - {otherwise}) * missed)::FLOAT::DOUBLE AS chance,
                   sheets > 0 OR NOT is_picked OR hash(id, 1) % 1000000 < 1000000 * {otherwise} AS counts
            FROM frame JOIN (SELECT id, product(1 - probability * {_case("source", filled)}) AS missed
                             FROM draws GROUP BY id) USING (id)"""
    )
    strata: dict[float | None, tuple[int, int, int]] = {}
    for chance, *sizes in shards.gather(_STRATA):
        strata[chance] = plus(strata.get(chance, (0, 0, 0)), sizes)
    joined, counts = "LEFT JOIN chances USING (id)", "coalesce(counts, true)"
    left_out = sum(picked for *_, picked in strata.values())
    if not any(filled.values()):
        return Design(joined, counts=counts, left_out=left_out)
    exact = {chance: size / done for chance, (size, done, _) in strata.items() if chance and done >= _FEWEST_IN_STRATUM}
    cases = "".join(f"WHEN chance = {chance!r}::DOUBLE THEN {weight!r}::DOUBLE " for chance, weight in exact.items())
    weight = f"CASE {cases} WHEN chance > 0 THEN 1 / chance ELSE 1 / probability END"
    return Design(joined, weight, counts, {weight: strata[chance][1] for chance, weight in exact.items()}, left_out)
