"""MiningModel, and the ways to combine the results of all its segments."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from shadowserve.models.core.graph import Matrix, Value
from shadowserve.models.pmml.chains import chain, select_first
from shadowserve.models.pmml.functions import median
from shadowserve.models.pmml.predicates import first_true
from shadowserve.models.pmml.prediction import Context, Prediction, from_probabilities, winner
from shadowserve.models.pmml.segments import NUMBER, VOTES, Ensemble

_SUMS = ("sum", "weightedSum")
_AVERAGES = ("average", "weightedAverage")


def _add_up(ensemble: Ensemble, method: str) -> Prediction:
    context = ensemble.context
    function = context.function(
        *(
            ("classification", "clustering")
            if method in VOTES
            else ("regression",)
            if method in _SUMS
            else ("classification", "regression")
        )
    )
    tolerant = ensemble.treatment == "skipSegment" or (ensemble.treatment == "continue" and method in VOTES)
    totals = ensemble.forest_totals(method, tolerant) if ensemble.is_forest() else ensemble.member_totals(method)
    spoiled = ensemble.spoiled(totals.answered, totals.silent, tolerant)
    if method in VOTES and ensemble.treatment == "continue":
        # Segments without a result vote for having none.
        spoiled |= totals.silent > reduce(Value.maximum, totals.amounts.values(), ensemble.graph.constant(0))
    amounts = {
        key: (amount if method in _SUMS else (amount / totals.answered).single(context.single)).unless(spoiled)
        for key, amount in totals.amounts.items()
    }
    return Prediction(amounts[NUMBER]) if function == "regression" else from_probabilities(amounts)


def _weighted_median(matrix: Matrix) -> Matrix:
    """The first value, from the lowest, by which half of the weight is reached."""
    values, weights = np.split(matrix, 2, axis=1)
    order = np.argsort(values, axis=1)
    reached = np.take_along_axis(np.where(values == values, weights, 0), order, axis=1).cumsum(axis=1)
    first = np.argmax(reached >= reached[:, -1:] / 2, axis=1)[:, None]
    return np.take_along_axis(values, np.take_along_axis(order, first, axis=1), axis=1)


def _order_statistic(ensemble: Ensemble, method: str) -> Prediction:
    graph, context = ensemble.graph, ensemble.context
    function = context.function(
        *{"max": ["classification"], "weightedMedian": ["regression"]}.get(method, ["classification", "regression"])
    )
    members = [ensemble.member(segment, context.scope, method == "weightedMedian") for segment in ensemble.segments]
    found = [ensemble.contribution(member.prediction, method) for member in members]
    silent = graph.total([member.chosen & ~member.answered for member in members])
    spoiled = ensemble.spoiled(
        graph.total([member.answered for member in members]), silent, ensemble.treatment == "skipSegment"
    )
    columns = {
        key: [member.answered.select(one.get(key, 0.0), math.nan) for member, one in zip(members, found, strict=True)]
        for key in dict.fromkeys(key for one in found for key in one)
    }

    def combine(values: Sequence[Value]) -> Value:
        if method == "max":
            return reduce(Value.maximum, [value.fill(0) for value in values])
        if method == "median":
            return graph.host(lambda matrix, _: median(matrix)[:, None], values)[0]
        return graph.host(
            lambda matrix, _: _weighted_median(matrix), [*values, *(graph.constant(one.weight) for one in members)]
        )[0]

    combined = {key: combine(values).unless(spoiled) for key, values in columns.items()}
    if function == "regression":
        return Prediction(combined[NUMBER])
    # The probabilities are the average of the segments that gave the winning class its combined one.
    best, value = reduce(Value.maximum, combined.values()), winner(combined)
    is_winner = [value.equals(graph.words[name]) for name in columns]
    gaps = [abs(graph.constant(first_true(is_winner, own)) - best) for own in zip(*columns.values(), strict=True)]
    least = reduce(Value.minimum, [gap.fill(math.inf) for gap in gaps])
    counts = [(gap <= least + 1e-15).fill(0) for gap in gaps]
    probabilities = {
        name: graph.total([count.select(one, 0) for count, one in zip(counts, values, strict=True)])
        / graph.total(counts)
        for name, values in columns.items()
    }
    return Prediction(value, tuple(columns), probabilities)


_METHODS: dict[str, Callable[[Ensemble, str], Prediction]] = {
    **dict.fromkeys((*VOTES, *_SUMS, *_AVERAGES), _add_up),
    **dict.fromkeys(("median", "weightedMedian", "max"), _order_statistic),
    "selectFirst": select_first,
    "modelChain": chain,
}


def ensemble(context: Context) -> Prediction:
    parts = Ensemble(context)
    method = parts.element.choice("multipleModelMethod", [*_METHODS, "x-weightedSum", "x-weightedMedian"]).removeprefix(
        "x-"
    )
    return replace(_METHODS[method](parts, method), segments=parts.by_id)
