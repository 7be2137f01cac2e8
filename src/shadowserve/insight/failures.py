"""Where an endpoint's models fail: slices and fault clusters, on a sample of its labelled rows."""

from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from shadowserve.eval import decisions
from shadowserve.eval.rows import Numbers, present
from shadowserve.insight import fields
from shadowserve.insight.cases import Cases, Logbook, halves, row_weights
from shadowserve.insight.clusters import Cluster, Errors, find_clusters
from shadowserve.insight.slices import Slice, find_slices
from shadowserve.jsontext import Row
from shadowserve.names import plain

_MOST_ROWS = 40_000
_FEWEST_ROWS = 200
_LARGE_ERRORS = 0.9  # of a regression: above this quantile of the champion's
_SHOWN_CHARACTERS = 200


class Failures(msgspec.Struct, frozen=True):
    loss: str
    rows: int
    slices: list[Slice]
    clusters: list[Cluster]
    notes: list[str]


def brief(row: Row) -> Row:
    """With pictures and other long values cut short."""
    texts = {
        name: value if isinstance(value, str) else msgspec.json.encode(value).decode() for name, value in row.items()
    }
    return {
        name: row[name] if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…"
        for name, text in texts.items()
    }


def _clusters(book: Logbook, cases: Cases, columns: list[fields.Column], points: Any) -> list[Cluster]:
    losses = {model.name: book.errors(cases.columns, model) for model in book.models}
    models = [model for model in book.models if present(losses[model.name]).sum() >= _FEWEST_ROWS]
    if book.models[0] not in models:
        return []
    kept = np.flatnonzero(np.logical_and.reduce([present(losses[model.name]) for model in models]))
    labels = cases.columns["label"][kept]
    wrong = {model.name: losses[model.name][kept] for model in models}
    predicted: dict[str, Any] = {one.name: book.task.decide(one, cases.columns[one.column][kept]) for one in models}
    limit = 0.0
    if not book.rows.classes and len(kept):
        predicted = {model.name: cases.columns[model.column][kept] > labels for model in models}
        labels = np.zeros(len(kept))
        limit = float(np.quantile(wrong[models[0].name], _LARGE_ERRORS))
    errors = Errors(
        points[kept],
        labels.astype(np.intp),
        {name: one.astype(np.intp) for name, one in predicted.items()},
        {name: loss > limit for name, loss in wrong.items()},
        row_weights(cases.columns, *wrong)[kept],
        cases.columns.get("entity", cases.columns["key"])[kept],
        halves(cases.columns)[kept],
    )
    own = [replace(column, values=column.values[kept]) for column in columns]
    return find_clusters(
        errors,
        own,
        book.rows.classes,
        lambda at: {"id": cases.ids[kept[at]], "features": brief(cases.fields[kept[at]])},
    )


def failures(book: Logbook) -> Failures:
    cases = book.cases(book.lowest(_MOST_ROWS, lambda batch: present(batch["label"])))
    loss = "error rate" if book.rows.classes else "absolute error"
    notes = []
    if len(cases) < _FEWEST_ROWS:
        return Failures(loss, len(cases), [], [], [f"This needs {_FEWEST_ROWS} labelled rows."])
    if (covered := decisions.coverage(book.rows)).kind != "even":
        notes.append(f"This holds for the labelled rows only: {covered.describe(book.rows.classes)}.")
    champion = book.models[0]
    entity = book.project.service(book.rows.name).entity
    sent = fields.sent_fields(cases.fields, book.inputs)
    columns = fields.columns(
        {name: sent[name] for name in sent if not entity or plain(name) != plain(entity)}, book.inputs
    )
    losses: dict[tuple[str, str | None], tuple[Numbers, Numbers]] = {}
    for model in book.models:
        losses[model.name, None] = (own := book.errors(cases.columns, model)), row_weights(cases.columns, model.name)
        if model is not champion:
            losses[model.name, champion.name] = (
                own - losses[champion.name, None][0],
                row_weights(cases.columns, model.name, champion.name),
            )
    slices = find_slices(columns, losses, cases.columns.get("entity", cases.columns["key"]), halves(cases.columns))
    points = fields.points(cases, book.inputs, sent)
    if not points.size:
        return Failures(loss, len(cases), slices, [], [*notes, f"No clusters were sought: {fields.NO_POINTS}."])
    return Failures(loss, len(cases), slices, _clusters(book, cases, columns, points), notes)
