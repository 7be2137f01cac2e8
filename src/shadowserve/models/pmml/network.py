"""NeuralNetwork."""

import math
from collections.abc import Callable

from shadowserve.errors import ModelError, UnsupportedError
from shadowserve.models.core import links, ops
from shadowserve.models.core.graph import Value
from shadowserve.models.pmml.elements import Element
from shadowserve.models.pmml.expressions import EXPRESSIONS, derive, evaluate, interpolate, norm_points
from shadowserve.models.pmml.fields import Field
from shadowserve.models.pmml.functions import FUNCTIONS
from shadowserve.models.pmml.prediction import Context, Prediction, from_probabilities


def _built_in(name: str) -> Callable[[Value], Value]:
    return lambda value: FUNCTIONS[name].compute(Field(value, "double")).value


_ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "logistic": links.logistic,
    "tanh": lambda value: value.apply(ops.TANH),
    "identity": lambda value: value,
    "exponential": Value.exp,
    "reciprocal": lambda value: 1.0 / value,
    "square": lambda value: value * value,
    "Gauss": lambda value: (-(value * value)).exp(),
    "sine": _built_in("sin"),
    "cosine": _built_in("cos"),
    "Elliott": lambda value: value / (abs(value) + 1),
    "arctan": lambda value: _built_in("atan")(value) * (2 / math.pi),
    "rectifier": lambda value: value.maximum(0),
}


def _nearest(name: str, *elements: Element) -> Element:
    """The first of a neuron, its layer and its network that has an attribute; else the last."""
    return next((element for element in elements if element.get(name) is not None), elements[-1])


def _neuron(neuron: Element, layer: Element, context: Context, activations: dict[str, Value]) -> Value:
    network, graph = context.element, context.graph
    function = _nearest("activationFunction", layer, network).choice(
        "activationFunction", (*_ACTIVATIONS, "threshold", "radialBasis")
    )
    inputs = [_activation(activations, link["from"]) for link in neuron.all("Con")]
    weights = [link.number("weight") for link in neuron.all("Con")]
    if function == "radialBasis":
        width = _nearest("width", neuron, layer, network).number("width")
        altitude = _nearest("altitude", neuron, layer, network).number("altitude", 1)
        spread = graph.squared_distance(inputs, weights) / (2 * width * width)
        return (graph.constant(altitude).log() * len(inputs) - spread).exp()
    total = graph.linear(inputs, weights, neuron.number("bias", 0), context.single)
    if function == "threshold":
        return total > _nearest("threshold", layer, network).number("threshold", 0)
    return _ACTIVATIONS[function](total).single(context.single)


def _activation(activations: dict[str, Value], name: str) -> Value:
    if name not in activations:
        raise ModelError(f'a connection comes from "{name}", which is no input or earlier neuron.')
    return activations[name]


def _input(holder: Element, context: Context) -> Value:
    # Some tools declare an indicator to have the type of the text that it indicates.
    is_mislabelled = holder.get("dataType") == "string"
    field = evaluate(holder.child(*EXPRESSIONS), context.scope) if is_mislabelled else derive(holder, context.scope)
    return context.use(field).number()


def network(context: Context) -> Prediction:
    element = context.element
    activations = {
        one["id"]: _input(one.child("DerivedField"), context) for one in element.all("NeuralInputs", "NeuralInput")
    }
    context.refuse_overflow(activations.values())
    layers = element.all("NeuralLayer")
    for layer in layers:
        neurons = layer.all("Neuron")
        values = [_neuron(neuron, layer, context, activations) for neuron in neurons]
        # The network's own method is for its last layer.
        holder = _nearest("normalizationMethod", layer, element) if layer is layers[-1] else layer
        method = holder.choice("normalizationMethod", ("none", "simplemax", "softmax"), "none")
        if method != "none" and values:
            values = (links.softmax if method == "softmax" else links.shares)(values, context.single)
        activations.update(zip((neuron["id"] for neuron in neurons), values, strict=True))

    outputs = [
        (_target_expression(one.child("DerivedField"), context), _activation(activations, one["outputNeuron"]))
        for one in element.all("NeuralOutputs", "NeuralOutput")
    ]
    tags = [expression.tag for expression, _ in outputs]
    if context.classifies and set(tags) == {"NormDiscrete"}:
        return from_probabilities({context.target.label(expression["value"]): value for expression, value in outputs})
    if context.classifies or tags not in (["FieldRef"], ["NormContinuous"]):
        raise UnsupportedError(f"a NeuralNetwork whose outputs are {', '.join(tags) or 'absent'} is not supported.")
    expression, value = outputs[0]
    if expression.tag == "NormContinuous":
        value = interpolate(value, sorted((norm, original) for original, norm in norm_points(expression)))
    return Prediction(value)


def _target_expression(holder: Element, context: Context) -> Element:
    """How the target was encoded for training, which may be defined in a derived field elsewhere."""
    expression = holder.child(*EXPRESSIONS)
    named = [*context.element.all("LocalTransformations", "DerivedField"), *context.scope.shared.transformations]
    for _ in named:
        source = next((one for one in named if one.get("name") == expression.get("field")), None)
        if expression.tag != "FieldRef" or source is None:
            break
        expression = source.child(*EXPRESSIONS)
    return expression
