"""How much the store holds for each endpoint. All share its files, so one scan counts them all."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from shadowserve.store import mirror
from shadowserve.store.queries import relation
from shadowserve.store.sql import among, database
from shadowserve.store.tables import Store

_RESULTS = """
    SELECT endpoint, model, count(*) FILTER (is_answer), count(*) - count(error), count(error), arg_max(error, received)
    FROM (SELECT endpoint, model, true AS is_answer, NULL AS error, received FROM predictions
          UNION ALL SELECT endpoint, model, false, error, received FROM scores)
    GROUP BY ALL
"""


@dataclass
class ModelTotals:
    rows: int = 0  # answered or scored
    failed: int = 0
    last_error: str | None = None
    pending: int = 0


@dataclass
class Totals:
    logged: int = 0
    labels: int = 0
    models: defaultdict[str, ModelTotals] = field(default_factory=lambda: defaultdict(ModelTotals))


def totals(store: Store, endpoints: Collection[str], skip_missing: bool = False) -> dict[str, Totals]:
    """A missing file raises DamageError, unless `skip_missing` asks to count what is left."""
    found = {name: Totals() for name in endpoints}
    own = among("endpoint", endpoints)
    if not found:
        return found
    store.refresh()
    with database(store.data) as connection:
        for table in (store.predictions, store.scores, store.labels):
            files = relation(connection, table, own, skip_missing)
            connection.execute(f"CREATE VIEW {table.name} AS FROM {files} WHERE {own}")
        for name, model, answered, *results in connection.execute(_RESULTS).fetchall():
            found[name].logged += answered
            found[name].models[model] = ModelTotals(*results)
        for name, count in connection.execute("SELECT endpoint, count(DISTINCT id) FROM labels GROUP BY 1").fetchall():
            found[name].labels = count
    store.exchange(at_once=True)  # after the rows, so that it has all that they refer to
    for (name, model), count in mirror.pending_in_all(store, endpoints).items():
        found[name].models[model].pending = count
    return found
