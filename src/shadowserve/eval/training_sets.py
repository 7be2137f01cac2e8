"""A training set from an endpoint's log: the rows, labels and weights that an evaluation would use."""

from collections.abc import Callable
from pathlib import Path

from shadowserve.eval import feed
from shadowserve.eval.log_views import LogOptions, open_views
from shadowserve.eval.results import Counts
from shadowserve.eval.shards import Whole
from shadowserve.models.served import AsServed
from shadowserve.store.export import label_column, logged_inputs, write_with_fields
from shadowserve.store.queries import endpoint_views
from shadowserve.store.sql import quoted
from shadowserve.store.tables import Store


def write_training_set(
    store: Store, options: LogOptions, served: AsServed, path: Path, advance: Callable[[int], None]
) -> int:
    """Returns the number of rows written."""
    endpoint = options.endpoint
    with endpoint_views(store, endpoint.name) as connection:
        query = open_views(Whole(connection), options, for_training=True)
        label = label_column(endpoint, query.columns["label"])
        if query.assume_negative:
            label = f"coalesce({label}, {quoted(endpoint.classes[0])})"
        columns = {"id": "answers.id", "time": "answers.time", "label": label}
        if "weight" in query.columns:
            columns["weight"] = query.columns["weight"]
        source = f"""{feed.joined_answers(connection, query, Counts())}
                     WHERE {query.where} AND {query.columns.get("mature", "true")} AND {label} IS NOT NULL
                     ORDER BY answers.time, position"""
        return write_with_fields(
            connection, columns, source, path, advance, served.rows, inputs=logged_inputs(store, endpoint)
        )
