"""What follows a model's own arithmetic: its Targets, and the Output fields that later segments read."""

import math
from dataclasses import replace
from functools import partial

from shadowserve.errors import ModelError, UnsupportedError
from shadowserve.models.core.graph import Value
from shadowserve.models.pmml.elements import Element
from shadowserve.models.pmml.expressions import derive
from shadowserve.models.pmml.fields import Field, data_type, read_number
from shadowserve.models.pmml.functions import ceiling, round_half_up
from shadowserve.models.pmml.prediction import Context, Prediction, from_probabilities
from shadowserve.models.pmml.scope import Scope

_ROUNDINGS = {"round": round_half_up, "ceiling": ceiling, "floor": Value.floor}


def apply_target(prediction: Prediction, context: Context) -> Prediction:
    targets = context.element.all("Targets", "Target")
    if len(targets) > 1:
        raise UnsupportedError("a model with several Targets is not supported: an answer has one prediction.")
    if not targets:
        return prediction
    target, value, single = targets[0], prediction.value, context.single
    if prediction.classes:
        return _with_priors(prediction, target, context)
    if (low := target.number("min", None)) is not None:
        value = value.maximum(low)
    if (high := target.number("max", None)) is not None:
        value = value.minimum(high)
    value = context.graph.linear(
        [value], [target.number("rescaleFactor", 1)], target.number("rescaleConstant", 0), single
    )
    if target.get("castInteger") is not None:
        value = _ROUNDINGS[target.choice("castInteger", _ROUNDINGS)](value)
    for one in target.all("TargetValue"):
        if (default := one.number("defaultValue", None)) is not None:
            value = value.fill(default)
    return replace(prediction, value=value)


def _with_priors(prediction: Prediction, target: Element, context: Context) -> Prediction:
    priors = {
        context.target.label(one["value"]): context.graph.constant(prior)
        for one in target.all("TargetValue")
        if (prior := one.number("priorProbability", None)) is not None
    }
    if not priors:
        return prediction
    absent = prediction.value.is_missing()
    classes = tuple(dict.fromkeys([*prediction.classes, *priors]))
    probabilities = {
        name: absent.select(priors.get(name, 0.0), prediction.probabilities.get(name, 0.0))
        for name in (classes if prediction.probabilities else ())
    }
    value = prediction.value.fill(from_probabilities(priors).value)
    return replace(prediction, value=value, classes=classes, probabilities=probabilities)


def with_outputs(prediction: Prediction, context: Context) -> Prediction:
    """Each output sees the model's fields, its segments' outputs, and the outputs before it."""
    scope, outputs = context.scope, dict(prediction.outputs)
    if outputs:
        scope = Scope(scope.shared, scope)
        for name, home in outputs.items():
            scope.define(name, partial(home.__getitem__, name))
    elements = context.element.all("Output", "OutputField")
    own = Scope(scope.shared, scope)
    for element in elements:
        # An output may have the name of a field that it is made from.
        names = {part.get("field") for part in element.walk()}
        own.define(
            element["name"], partial(_output, element, prediction, context, scope if element["name"] in names else own)
        )
        outputs[element["name"]] = own
    return replace(prediction, outputs=outputs)


def _output(element: Element, prediction: Prediction, context: Context, scope: Scope) -> Field:
    if (segment := element.get("segmentId")) is not None:
        if segment not in prediction.segments:
            raise UnsupportedError(f'the output "{element["name"]}" of segment "{segment}" is not supported.')
        prediction = prediction.segments[segment]
    field = _feature(element, prediction, context, scope)
    return field.cast(data_type(element, field.type), element["name"])


def _feature(element: Element, prediction: Prediction, context: Context, scope: Scope) -> Field:
    feature = element.get("feature") or "predictedValue"
    value = prediction.value
    words = context.graph.words
    number = "float" if context.single else "double"
    if feature in ("transformedValue", "decision"):
        return derive(element, scope)
    if feature == "reasonCode":
        rank = int(element.number("rank", 1))
        return Field(
            prediction.reasons[rank - 1] if 0 < rank <= len(prediction.reasons) else context.nothing(), "string"
        )
    element.choice("rank", ("1",), "1")
    if feature == "predictedValue":
        kind = data_type(element, context.target.type)
        if not prediction.classes or kind == "string":
            return Field(value, "string" if prediction.classes else number)
        numbers = {words[name]: read_number(name, kind) for name in prediction.classes}
        return Field(value.look_up({code: math.nan if one is None else one for code, one in numbers.items()}), kind)
    if feature == "predictedDisplayValue" and prediction.classes:
        listed = [*context.element.all("Targets", "Target", "TargetValue")]
        if definition := scope.shared.dictionary.get(context.target.name or ""):
            listed = [*definition.all("Value"), *listed]
        shown = {context.target.label(one["value"]): one["displayValue"] for one in listed if one.get("displayValue")}
        return Field(
            value.look_up({words[name]: words[shown.get(name, name)] for name in prediction.classes}), "string"
        )
    if feature in ("entityId", "clusterId") and prediction.entity is not None:
        return Field(prediction.entity(), "string")
    amounts = prediction.probabilities if feature == "probability" else prediction.affinities
    if amounts and feature in ("probability", "affinity", "clusterAffinity", "entityAffinity"):
        return Field(_amount(element, prediction, dict(amounts), context), number)
    raise UnsupportedError(f'OutputField with feature="{feature}" is not supported for a {context.element.tag}.')


def _amount(element: Element, prediction: Prediction, amounts: dict[str, Value], context: Context) -> Value:
    """Of the class that the output names, or else of the predicted one."""
    if (name := element.get("value")) is not None:
        if context.target.label(name) not in (*amounts, *context.target.classes):
            raise ModelError(f'the output "{element["name"]}" names the class "{name}", which the model does not have.')
        return amounts.get(context.target.label(name), prediction.value * 0)
    chosen = context.nothing()
    for name, amount in amounts.items():
        chosen = prediction.value.equals(context.graph.words[name]).select(amount, chosen)
    return chosen
