"""MiningModel: ensembles, selections and chains."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TypeVar

import numpy as np

from shadowserve.errors import ModelError
from shadowserve.models.core.graph import Matrix, Operand, Value
from shadowserve.models.pmml.branches import STRATEGIES, Branches
from shadowserve.models.pmml.fields import Field
from shadowserve.models.pmml.functions import median
from shadowserve.models.pmml.predicates import first_true, truth
from shadowserve.models.pmml.prediction import Context, Prediction, from_probabilities, winner
from shadowserve.models.pmml.scope import Reader, Scope
from shadowserve.models.pmml.trees import leaf_classes, leaf_numbers
from shadowserve.models.pmml.xml import Element

T = TypeVar("T")

_VOTES = ("majorityVote", "weightedMajorityVote")
_SUMS = ("sum", "weightedSum")
_AVERAGES = ("average", "weightedAverage")
_NUMBER = ""  # a regression's only key, where a classification has one per class


@dataclass(frozen=True)
class _Member:
    prediction: Prediction
    chosen: Value  # whether its segment's predicate is true
    weight: Operand

    @property
    def answered(self) -> Value:
        return self.chosen & ~self.prediction.value.is_missing()


@dataclass(frozen=True)
class _Totals:
    """Weighted sums over the segments that answered."""

    amounts: Mapping[str, Value]
    answered: Value
    silent: Value  # the weight of those that were chosen and gave no result


class _Ensemble:
    def __init__(self, context: Context) -> None:
        self.context, self.graph = context, context.graph
        self.element = context.element.child("Segmentation")
        self.segments = self.element.all("Segment")
        if not self.segments:
            raise ModelError("a Segmentation has no Segment.")
        options = ("continue", "skipSegment", "returnMissing")
        self.treatment = self.element.choice("missingPredictionTreatment", options, "continue")
        self.by_id: dict[str, Prediction] = {}

    def open(self, segment: Element, scope: Scope) -> tuple[Context, Callable[[], Prediction]]:
        models = [child for child in segment.children if child.find("MiningSchema") is not None]
        if len(models) != 1:
            raise ModelError("a Segment must hold one model, with a MiningSchema.")
        return self.context.open_model(models[0], scope, self.context.target)

    def member(self, segment: Element, scope: Scope, weighted: bool = False, reached: Value | None = None) -> _Member:
        fields = Reader(scope)
        chosen = truth(segment.condition(), fields).fill(0)
        chosen = chosen if reached is None else chosen & reached
        weight: Operand = segment.number("weight", 1) if weighted else 1.0
        if weighted and (variable := segment.find("VariableWeight")) is not None:
            weight = fields[variable["field"]].number() * weight
        prediction = self.open(segment, scope)[1]()
        self.context.fail(fields.fault())
        self.context.fail(None if prediction.fault is None else prediction.fault.unless(~chosen))
        self.by_id[segment.get("id") or str(len(self.by_id) + 1)] = _only_where(chosen, prediction)
        return _Member(prediction, chosen, weight)

    def is_forest(self) -> bool:
        """Whether every segment is a plain tree that always counts, so that one kernel call sums them."""
        wanted = [output.get("segmentId") for output in self.context.element.all("Output", "OutputField")]
        return not any(wanted) and all(
            segment.predicate is True
            and [child.tag for child in segment.children] == ["TreeModel"]
            and (tree := segment.children[0]).find("Targets") is None
            and (tree.get("missingValueStrategy") or "none") in STRATEGIES
            and tree.get("functionName") == self.context.element.get("functionName")
            for segment in self.segments
        )

    def forest_totals(self, method: str, needs_silent: bool) -> _Totals:
        context, branches = self.context, Branches()
        for segment in self.segments:
            tree = self.open(segment, context.scope)[0]
            branches.add(tree)
            context.fail(tree.fault())
        weights = np.array(
            [segment.number("weight", 1) if method.startswith("weighted") else 1.0 for segment in self.segments]
        )
        if context.classifies:
            leaves = leaf_classes(branches.leaves, context)
            keys, silent = leaves.classes, np.isnan(leaves.winners)
            amounts = (leaves.winners[:, None] == np.arange(len(keys))).astype(np.float64)
            if method not in _VOTES:
                amounts = _required(leaves.probabilities, method)
        else:
            keys, amounts = (_NUMBER,), leaf_numbers(branches.leaves)[:, None]
            silent = np.isnan(amounts[:, 0])
        kind = np.float32 if context.single else np.float64
        counted = needs_silent and silent.any()
        amounts[silent] = 0 if counted else math.nan
        amounts = np.column_stack([amounts, silent]) if counted else amounts
        weighted = amounts.astype(kind) * np.repeat(weights, branches.leaf_counts)[:, None].astype(kind)
        sums = branches.sums(context, weighted.astype(np.float64))
        lost = sums[-1] if counted else self.graph.constant(0)
        return _Totals(dict(zip(keys, sums, strict=False)), float(weights.sum()) - lost, lost)

    def member_totals(self, method: str) -> _Totals:
        members = [self.member(segment, self.context.scope, method.startswith("weighted")) for segment in self.segments]
        contributions = [self.contribution(member.prediction, method) for member in members]

        def total(terms: Sequence[tuple[Value, Value, Operand]]) -> Value:
            return self.graph.total(
                [counts.select(amount * weight, 0) for counts, amount, weight in terms], self.context.single
            )

        one = self.graph.constant(1)
        keys = dict.fromkeys(key for contribution in contributions for key in contribution)
        pairs = list(zip(members, contributions, strict=True))
        return _Totals(
            {
                key: total([(member.answered, found[key], member.weight) for member, found in pairs if key in found])
                for key in keys
            },
            total([(member.answered, one, member.weight) for member in members]),
            total([(member.chosen & ~member.answered, one, member.weight) for member in members]),
        )

    def contribution(self, prediction: Prediction, method: str) -> Mapping[str, Value]:
        if bool(prediction.classes) != (
            self.context.function("classification", "regression", "clustering") != "regression"
        ):
            raise ModelError(f'multipleModelMethod="{method}" cannot combine classes with numbers.')
        if not prediction.classes:
            return {_NUMBER: prediction.value}
        if method in _VOTES:
            return {name: prediction.value.equals(self.graph.words[name]) for name in prediction.classes}
        return _required(prediction.probabilities or None, method)

    def spoiled(self, answered: Value, silent: Value, tolerant: bool) -> Value:
        """Where segments without a result leave the ensemble without one."""
        limit = self.element.number("missingThreshold", 1) if tolerant else 0
        return answered.equals(0) | (silent > (answered + silent) * limit)


def _required(probabilities: T | None, method: str) -> T:
    if probabilities is None:
        raise ModelError(f'multipleModelMethod="{method}" needs probabilities, which a segment does not give.')
    return probabilities


def _only_where(chosen: Value, prediction: Prediction) -> Prediction:
    probabilities = {name: one.unless(~chosen) for name, one in prediction.probabilities.items()}
    return replace(prediction, value=prediction.value.unless(~chosen), probabilities=probabilities)


def _add_up(ensemble: _Ensemble, method: str) -> Prediction:
    context = ensemble.context
    function = context.function(
        *(
            ("classification", "clustering")
            if method in _VOTES
            else ("regression",)
            if method in _SUMS
            else ("classification", "regression")
        )
    )
    tolerant = ensemble.treatment == "skipSegment" or (ensemble.treatment == "continue" and method in _VOTES)
    totals = ensemble.forest_totals(method, tolerant) if ensemble.is_forest() else ensemble.member_totals(method)
    spoiled = ensemble.spoiled(totals.answered, totals.silent, tolerant)
    if method in _VOTES and ensemble.treatment == "continue":
        # Segments without a result vote for having none.
        spoiled |= totals.silent > reduce(Value.maximum, totals.amounts.values(), ensemble.graph.constant(0))
    amounts = {
        key: (amount if method in _SUMS else (amount / totals.answered).single(context.single)).unless(spoiled)
        for key, amount in totals.amounts.items()
    }
    return Prediction(amounts[_NUMBER]) if function == "regression" else from_probabilities(amounts)


def _weighted_median(matrix: Matrix) -> Matrix:
    """The first value, from the lowest, by which half of the weight is reached."""
    values, weights = np.split(matrix, 2, axis=1)
    order = np.argsort(values, axis=1)
    reached = np.take_along_axis(np.where(values == values, weights, 0), order, axis=1).cumsum(axis=1)
    first = np.argmax(reached >= reached[:, -1:] / 2, axis=1)[:, None]
    return np.take_along_axis(values, np.take_along_axis(order, first, axis=1), axis=1)


def _order_statistic(ensemble: _Ensemble, method: str) -> Prediction:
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
        return Prediction(combined[_NUMBER])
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


def _first_of(members: Sequence[_Member]) -> Prediction:
    predictions, conditions = [member.prediction for member in members], [member.chosen for member in members]
    if len({bool(prediction.classes) for prediction in predictions}) > 1:
        raise ModelError("some of the segments that can give its result have classes, and some do not.")
    graph = conditions[0].graph
    classes = tuple(dict.fromkeys(name for prediction in predictions for name in prediction.classes))

    def first(results: Sequence[Operand]) -> Value:
        return graph.constant(first_true(conditions, results))

    def is_sure(prediction: Prediction, name: str) -> Operand:
        return (
            prediction.probabilities.get(name, 0.0)
            if prediction.probabilities
            else prediction.value.equals(graph.words[name])
        )

    with_probabilities = classes if any(prediction.probabilities for prediction in predictions) else ()
    reasons = range(max(len(prediction.reasons) for prediction in predictions))
    return Prediction(
        first([prediction.value for prediction in predictions]),
        classes,
        {name: first([is_sure(prediction, name) for prediction in predictions]) for name in with_probabilities},
        reasons=[
            first([one.reasons[rank] if rank < len(one.reasons) else math.nan for one in predictions])
            for rank in reasons
        ],
    )


def _output_where(members: Sequence[_Member], name: str) -> Field:
    """An output of the first of some segments that was chosen; missing if none was."""
    fields = [member.prediction.outputs[name][name] for member in members]
    graph, conditions = fields[0].graph, [member.chosen for member in members]
    value = first_true(conditions, [field.cast(fields[0].type).value for field in fields])
    faults = [math.nan if field.fault is None else field.fault for field in fields]
    fault = graph.constant(first_true(conditions, faults)) if any(field.fault for field in fields) else None
    return Field(graph.constant(value), fields[0].type, fault)


def _select_first(ensemble: _Ensemble, _: str) -> Prediction:
    members, reached = [], ensemble.graph.constant(1)
    for segment in ensemble.segments:
        member = ensemble.member(segment, ensemble.context.scope, reached=reached)
        members.append(replace(member, chosen=member.answered) if ensemble.treatment == "skipSegment" else member)
        reached &= ~members[-1].chosen
    scope = Scope(ensemble.context.scope.shared)
    names = dict.fromkeys(name for member in members for name in member.prediction.outputs)
    for name in names:
        scope.define(name, partial(_output_where, [one for one in members if name in one.prediction.outputs], name))
    return replace(_first_of(members), outputs=dict.fromkeys(names, scope))


def _chain(ensemble: _Ensemble, _: str) -> Prediction:
    """Each segment sees the outputs of those before it. The last one that is chosen gives the result."""
    scope, graph = ensemble.context.scope, ensemble.graph
    outputs: dict[str, Scope] = {}
    members: list[_Member] = []
    last: list[_Member] = []
    for segment in ensemble.segments:
        member = ensemble.member(segment, scope)
        members.append(member)
        last = [member] if segment.predicate is True else [member, *last]
        scope = Scope(scope.shared, ensemble.context.scope)
        for name in member.prediction.outputs:
            outputs[name] = scope
            scope.define(
                name, partial(_output_where, [one for one in reversed(members) if name in one.prediction.outputs], name)
            )
        for name, home in outputs.items():
            if home is not scope:
                scope.define(name, partial(home.__getitem__, name))
    classifies = ensemble.context.function("classification", "regression", "clustering") != "regression"
    last = [member for member in last if bool(member.prediction.classes) == classifies]
    if not last:
        raise ModelError("the last segment of a chain does not give what the chain's functionName says.")
    result = _first_of(last)
    if ensemble.treatment == "returnMissing":
        broken = graph.total([member.chosen & ~member.answered for member in members]) > 0
        result = _only_where(~broken, result)
    reasons = result.reasons or next(
        (one.prediction.reasons for one in reversed(members) if one.prediction.reasons), ()
    )
    return replace(
        result, outputs=outputs, reasons=reasons, entity=last[0].prediction.entity if len(last) == 1 else None
    )


_METHODS: dict[str, Callable[[_Ensemble, str], Prediction]] = {
    **dict.fromkeys((*_VOTES, *_SUMS, *_AVERAGES), _add_up),
    **dict.fromkeys(("median", "weightedMedian", "max"), _order_statistic),
    "selectFirst": _select_first,
    "modelChain": _chain,
}


def ensemble(context: Context) -> Prediction:
    parts = _Ensemble(context)
    method = parts.element.choice("multipleModelMethod", [*_METHODS, "x-weightedSum", "x-weightedMedian"]).removeprefix(
        "x-"
    )
    return replace(_METHODS[method](parts, method), segments=parts.by_id)
