"""Several people's labels for the same rows, resolved by majority."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from shadowserve.names import as_text
from shadowserve.store.sql import database

# One who votes twice for the same label has voted once, and one who votes for two labels has not voted.
_VOTES = """
    CREATE TEMP TABLE votes AS
    SELECT id, voter, min(label) AS label, max(time) AS time, max(probability) AS probability
    FROM given WHERE id <> '' AND label IS NOT NULL GROUP BY id, voter HAVING min(label) = max(label);
    CREATE TEMP TABLE counted AS
    SELECT id, label, count(*) AS own, sum(count(*)) OVER (PARTITION BY id) AS cast_votes,
           max(time) AS time, max(probability) AS probability
    FROM votes GROUP BY id, label
"""
_AGREEMENT = """
    WITH shared AS (FROM counted WHERE cast_votes > 1)
    SELECT (SELECT count(DISTINCT voter) FROM votes), count(DISTINCT id), count(*) FILTER (own = cast_votes), sum(own),
           sum(own * (own - 1) / (cast_votes - 1)),
           (SELECT sum(total * (total - 1)) FROM (SELECT sum(own) AS total FROM shared GROUP BY label))
    FROM shared
"""
_COLUMNS = "id, label, time, probability"
_UNSETTLED = (
    f"UNION ALL SELECT {_COLUMNS} FROM given WHERE label IS NULL OR id IS NULL OR id NOT IN (SELECT id FROM votes)"
)


@dataclass(frozen=True)
class Votes:
    """Of the rows that have two votes or more."""

    voters: int
    rows: int
    unanimous: int
    agreement: float | None  # the chance that two votes on a row are the same
    alpha: float | None  # Krippendorff's: 1 for full agreement, and 0 for as much as chance gives


def resolve(given: pa.Table, is_numeric: bool, data: Path) -> tuple[pa.Table, Votes]:
    """Each id's commonest label, or the median of numbers. A tie stays as two lines, which then conflict."""
    with database(data) as connection:
        connection.register("given", given)
        connection.execute(_VOTES)
        voters, rows, unanimous, total, same, by_chance = connection.execute(_AGREEMENT).fetchall()[0]
        winners = f"SELECT {_COLUMNS} FROM counted QUALIFY own = max(own) OVER (PARTITION BY id)"
        if is_numeric:
            winners = """SELECT id, median(label::DOUBLE)::TEXT AS label, max(time) AS time,
                                max(probability) AS probability FROM votes GROUP BY id"""
        resolved = connection.sql(f"{winners} {_UNSETTLED}").to_arrow_table()
    if is_numeric:
        labels = [None if text is None else as_text(float(text)) for text in resolved["label"].to_pylist()]
        resolved = resolved.set_column(1, "label", pa.array(labels, pa.string()))
    if not rows:
        return resolved, Votes(voters, 0, 0, None, None)
    agreement, chance = same / total, by_chance / (total * (total - 1))
    alpha = None if is_numeric or chance == 1 else (agreement - chance) / (1 - chance)
    return resolved, Votes(voters, rows, unanimous, agreement, alpha)
