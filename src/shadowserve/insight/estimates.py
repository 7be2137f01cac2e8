"""Estimates of how the models do on the rows that have no label. No verdict ever uses them."""

from collections.abc import Iterator
from functools import lru_cache, partial

import msgspec

from shadowserve.errors import ShadowserveError
from shadowserve.eval import decisions
from shadowserve.eval.rows import Batch, Judged, present, select
from shadowserve.insight import autoeval, confidence, contrasts, fields
from shadowserve.insight.cases import Logbook, row_weights
from shadowserve.insight.scoring import Scoring

_MOST_ROWS = 500_000
_FEWEST_LABELLED, _FEWEST_OTHERS = 100, 30


class Estimate(msgspec.Struct, frozen=True):
    model: str
    method: str
    metric: str
    estimate: float
    held_out_error: float  # its mean absolute error on labelled rows that it was not fitted on
    labelled: float  # the true figure on the labelled rows


class Estimates(msgspec.Struct, frozen=True):
    labelled_rows: int
    estimated_rows: int
    estimates: list[Estimate]
    notes: list[str]


def _by_confidence(book: Logbook, model: Judged, known: Batch, others: Batch) -> Iterator[Estimate]:
    is_binary = book.rows.task == "binary"
    column, cut = (model.column, model.cut) if is_binary else (f"confidence:{model.name}", None)
    known = select(known, present(known[column]))
    scores = others[column][present(others[column])]
    if len(known[column]) < _FEWEST_LABELLED or len(scores) < _FEWEST_OTHERS:
        return
    outcomes = known["label"] if is_binary else 1 - book.errors(known, model)
    given = known[column], outcomes, row_weights(known, model.name)
    errors = confidence.held_out_errors(*given, known["time"], cut)
    true = confidence.figures(*given, cut)
    for metric, value in confidence.estimated(*given, scores, cut).items():
        yield Estimate(model.name, "CBPE", metric, value, errors[metric], true[metric])


def estimates(book: Logbook, since: int | None, with_heavy: bool) -> Estimates:
    """Fitted on all labelled rows after the models' training, for the unlabelled rows since a time."""
    trained = max(model.trained_until or 0 for model in book.models)
    known = book.lowest(_MOST_ROWS, lambda batch: present(batch["label"]) & (batch["time"] > trained))
    others = book.lowest(_MOST_ROWS, lambda batch: ~present(batch["label"]) & (since is None or batch["time"] >= since))
    counts = len(known["key"]), len(others["key"])
    if not book.rows.classes:
        return Estimates(*counts, [], ["CBPE and AutoEval are for classifiers."])
    if counts[0] < _FEWEST_LABELLED or counts[1] < _FEWEST_OTHERS:
        need = f"{_FEWEST_LABELLED} labelled rows that are later than training, and {_FEWEST_OTHERS} without a label"
        return Estimates(*counts, [], [f"This needs {need}."])
    if (covered := decisions.coverage(book.rows)).kind == "one-sided":
        return Estimates(*counts, [], [f"Nothing can be calibrated: {covered.describe(book.rows.classes)}."])
    found = list[Estimate]()
    notes = [f"These may be biased: {covered.describe(book.rows.classes)}."] if covered.kind != "even" else []
    labelled, unlabelled = (
        book.cases(select(one, slice(times * autoeval.ROWS))) for one, times in ((known, 6), (others, 1))
    )
    copies = lru_cache(1)(partial(autoeval.Copies, labelled, unlabelled))
    for model in book.models:
        found += _by_confidence(book, model, known, others)
        try:
            scoring = Scoring(book, model)
        except ShadowserveError as error:
            notes.append(f"AutoEval could not load {model.name}: {error}")
            continue
        if scoring.model.is_heavy and not with_heavy:
            notes.append(f"AutoEval scores many rows with {model.name}, so only `shadowserve estimate` runs it.")
        elif (guess := autoeval.auto_eval(scoring, copies(scoring.inputs, scoring.model.is_heavy))) is None:
            notes.append(f"AutoEval has nothing to measure for {model.name}: {fields.NO_POINTS}.")
        else:
            is_scored = present(wrong := book.errors(known, model))
            true = 1 - contrasts.mean(wrong[is_scored], row_weights(known, model.name)[is_scored])
            found.append(Estimate(model.name, "AutoEval", "accuracy", guess.accuracy, guess.held_out_error, true))
            if guess.is_beyond:
                notes.append(f"For {model.name}, the rows have moved farther than any that AutoEval was fitted on.")
    return Estimates(*counts, found, notes)
