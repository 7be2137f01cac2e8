"""A MiningModel's segments: which are chosen, and what each gives."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from shadowserve.errors import ModelError
from shadowserve.models.core.graph import Operand, Value
from shadowserve.models.pmml.branches import STRATEGIES, Branches
from shadowserve.models.pmml.elements import Element
from shadowserve.models.pmml.predicates import truth
from shadowserve.models.pmml.prediction import Context, Prediction
from shadowserve.models.pmml.scope import Reader, Scope
from shadowserve.models.pmml.trees import leaf_classes, leaf_numbers

VOTES = ("majorityVote", "weightedMajorityVote")
NUMBER = ""  # a regression's only key, where a classification has one per class


@dataclass(frozen=True)
class Member:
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


class Ensemble:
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

    def member(self, segment: Element, scope: Scope, weighted: bool = False, reached: Value | None = None) -> Member:
        fields = Reader(scope)
        chosen = truth(segment.condition(), fields).fill(0)
        chosen = chosen if reached is None else chosen & reached
        weight: Operand = segment.number("weight", 1) if weighted else 1.0
        if weighted and (variable := segment.find("VariableWeight")) is not None:
            weight = fields[variable["field"]].number() * weight
        prediction = self.open(segment, scope)[1]()
        self.context.fail(fields.fault())
        self.context.fail(None if prediction.fault is None else prediction.fault.unless(~chosen))
        self.by_id[segment.get("id") or str(len(self.by_id) + 1)] = only_where(chosen, prediction)
        return Member(prediction, chosen, weight)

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
            if method not in VOTES:
                amounts = _required(leaves.probabilities, method)
        else:
            keys, amounts = (NUMBER,), leaf_numbers(branches.leaves)[:, None]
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
            return {NUMBER: prediction.value}
        if method in VOTES:
            return {name: prediction.value.equals(self.graph.words[name]) for name in prediction.classes}
        return _required(prediction.probabilities or None, method)

    def spoiled(self, answered: Value, silent: Value, tolerant: bool) -> Value:
        """Where segments without a result leave the ensemble without one."""
        limit = self.element.number("missingThreshold", 1) if tolerant else 0
        return answered.equals(0) | (silent > (answered + silent) * limit)


def _required[T](probabilities: T | None, method: str) -> T:
    if probabilities is None:
        raise ModelError(f'multipleModelMethod="{method}" needs probabilities, which a segment does not give.')
    return probabilities


def only_where(chosen: Value, prediction: Prediction) -> Prediction:
    probabilities = {name: one.unless(~chosen) for name, one in prediction.probabilities.items()}
    return replace(prediction, value=prediction.value.unless(~chosen), probabilities=probabilities)
