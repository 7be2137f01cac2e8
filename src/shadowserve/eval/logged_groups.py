"""The candidates of a ranking or matching endpoint's labelled requests."""

from collections.abc import Mapping
from dataclasses import replace

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shadowserve.eval import decisions
from shadowserve.eval.rows import Batch, Extended, Rows, present
from shadowserve.eval.tasks import matching, ranking
from shadowserve.eval.tasks.groups import Groups
from shadowserve.store.catalog import NEW
from shadowserve.store.queries import Results, endpoint_views
from shadowserve.store.tables import Store

ROW = "hash(answers.source, answers.sequence)"
_GROUPS_AT_ONCE = 256


def _grades(task: str, label: str) -> Mapping[str, float]:
    if task == "matching":
        return {} if label == NEW else {label: 1.0}
    return msgspec.json.decode(label, type=dict[str, float])


def _logged_groups(store: Store, rows: Rows) -> tuple[NDArray[np.uint64], Groups]:
    """The labelled requests, with their keys in rising order."""
    results = [Results(model.name, f"shadow{index}") for index, model in enumerate(rows.models)]
    lists = [one.column("probabilities") for one in results]
    query = f"""SELECT {ROW}, label, json_extract_string(features, '$.candidates[*].id'), {", ".join(lists)}
                FROM predictions answers JOIN labels USING (id) {"".join(one.join for one in results)}"""
    keys, sizes, relevance, unoffered = list[int](), list[int](), list[float](), []
    scores: dict[str, list[NDArray[np.float64]]] = {model.name: [np.zeros(0)] for model in rows.models}
    with endpoint_views(store, rows.name) as connection:
        for batch in connection.sql(query).to_arrow_reader(_GROUPS_AT_ONCE):
            keys += batch[0].to_pylist()
            for label, ids in zip(batch[1].to_pylist(), batch[2].to_pylist(), strict=True):
                grades = dict(_grades(rows.task, label))
                sizes.append(len(ids))
                relevance += (grades.pop(one, 0.0) for one in ids)
                unoffered.append(np.array([grade for grade in grades.values() if grade > 0]))
            for model, column in zip(rows.models, batch.columns[3:], strict=True):
                own = zip(
                    column.cast(pa.list_(pa.float64())).to_numpy(zero_copy_only=False),
                    sizes[-len(batch) :],
                    strict=True,
                )
                scores[model.name] += (np.full(size, np.nan) if one is None else model.sign * one for one, size in own)
    order = np.argsort(sorted_keys := np.array(keys, np.uint64))
    group = np.repeat(np.argsort(order), sizes).astype(np.intp)
    return sorted_keys[order], Groups(
        group,
        np.array(relevance),
        {name: np.concatenate(parts) for name, parts in scores.items()},
        [unoffered[at] for at in order],
    )


def with_groups(store: Store, rows: Rows, top: int) -> Rows:
    """For a log whose scores are those of each request's best candidate, and which has the column `row`."""
    models = [
        decisions.at_equal_volume(rows, model) if rows.task == "matching" and model.threshold is None else model
        for model in rows.models
    ]
    keys, groups = _logged_groups(store, rows)

    def positions(batch: Batch) -> Batch:
        at = np.searchsorted(keys, batch["row"])
        is_known = np.append(keys, np.uint64(0))[at] == batch["row"]
        scores = {one.column: np.where(present(batch[one.column]), at, np.nan) for one in models}
        return scores | {"label": np.where(is_known, batch["label"], np.nan)}

    task = matching.task(groups) if rows.task == "matching" else ranking.task(groups, top)
    return replace(rows, models=models, units=task, batches=Extended(rows.batches, positions))
