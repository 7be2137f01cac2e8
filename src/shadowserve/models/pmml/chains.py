"""MiningModels whose result is that of one segment: the first that is chosen, or the last of a chain."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from shadowserve.errors import ModelError
from shadowserve.models.core.graph import Operand, Value
from shadowserve.models.pmml.fields import Field
from shadowserve.models.pmml.predicates import first_true
from shadowserve.models.pmml.prediction import Prediction
from shadowserve.models.pmml.scope import Scope
from shadowserve.models.pmml.segments import Ensemble, Member, only_where


def _first_of(members: Sequence[Member]) -> Prediction:
    predictions = [member.prediction for member in members]
    conditions = [member.chosen for member in members]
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


def _output_where(members: Sequence[Member], name: str) -> Field:
    """An output of the first of some segments that was chosen; missing if none was."""
    fields = [member.prediction.outputs[name][name] for member in members]
    graph = fields[0].graph
    conditions = [member.chosen for member in members]
    value = first_true(conditions, [field.cast(fields[0].type).value for field in fields])
    faults = [math.nan if field.fault is None else field.fault for field in fields]
    fault = graph.constant(first_true(conditions, faults)) if any(field.fault for field in fields) else None
    return Field(graph.constant(value), fields[0].type, fault)


def select_first(ensemble: Ensemble, _: str) -> Prediction:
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


def chain(ensemble: Ensemble, _: str) -> Prediction:
    """Each segment sees the outputs of those before it. The last one that is chosen gives the result."""
    scope, graph = ensemble.context.scope, ensemble.graph
    outputs: dict[str, Scope] = {}
    members: list[Member] = []
    last: list[Member] = []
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
        result = only_where(~broken, result)
    reasons = result.reasons or next(
        (one.prediction.reasons for one in reversed(members) if one.prediction.reasons), ()
    )
    return replace(
        result, outputs=outputs, reasons=reasons, entity=last[0].prediction.entity if len(last) == 1 else None
    )
