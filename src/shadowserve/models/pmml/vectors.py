"""SupportVectorMachineModel."""

from collections.abc import Sequence

from shadowserve.errors import ModelError
from shadowserve.models.core import ops
from shadowserve.models.core.graph import Value
from shadowserve.models.pmml.elements import Element
from shadowserve.models.pmml.expressions import evaluate
from shadowserve.models.pmml.matrices import read_vector
from shadowserve.models.pmml.prediction import Context, Prediction, winner

_KERNELS = ("LinearKernelType", "PolynomialKernelType", "RadialBasisKernelType", "SigmoidKernelType")


def _kernel(kernel: Element, point: Sequence[Value], vector: Sequence[float], context: Context) -> Value:
    gamma = kernel.number("gamma", 1)
    if kernel.tag == "RadialBasisKernelType":
        return (context.graph.squared_distance(point, vector) * -gamma).exp()
    product = context.graph.linear(point, vector)
    if kernel.tag == "LinearKernelType":
        return product
    shifted = product * gamma + kernel.number("coef0", 1)
    return shifted.apply(ops.TANH) if kernel.tag == "SigmoidKernelType" else shifted ** kernel.number("degree", 1)


def _coordinate(element: Element, context: Context) -> Value:
    if element.tag == "FieldRef":
        return context.use(evaluate(element, context.scope)).number()
    field = context[element["name"]]
    return field.value.equals(field.literal(element["value"])) * element.number("coefficient", 1)


def support_vectors(context: Context) -> Prediction:
    element, graph = context.element, context.graph
    dictionary = element.child("VectorDictionary")
    kernel = element.child(*_KERNELS)
    point = [_coordinate(one, context) for one in dictionary.child("VectorFields").children]
    kernels = {
        one["id"]: _kernel(kernel, point, read_vector(one, len(point)), context)
        for one in dictionary.all("VectorInstance")
    }
    is_direct = (
        element.choice("svmRepresentation", ("SupportVectors", "Coefficients"), "SupportVectors") == "Coefficients"
    )

    def decision(machine: Element) -> Value:
        coefficients = machine.child("Coefficients")
        weights = [one.number("value", 0) for one in coefficients.all("Coefficient")]
        terms = (
            point
            if is_direct
            else [kernels.get(one["vectorId"]) for one in machine.all("SupportVectors", "SupportVector")]
        )
        known = [term for term in terms if term is not None]
        if not len(known) == len(terms) == len(weights):
            raise ModelError("a SupportVectorMachine needs one known vector for each coefficient.")
        return graph.linear(known, weights, coefficients.number("absoluteValue", 0))

    machines = element.all("SupportVectorMachine")
    if not context.classifies:
        if len(machines) != 1:
            raise ModelError("a SupportVectorMachineModel that predicts a number needs one SupportVectorMachine.")
        return Prediction(decision(machines[0]))
    highest_wins = element.flag("maxWins", False)
    shared_other = element.get("alternateBinaryTargetCategory")
    others = [machine.get("alternateTargetCategory") or shared_other for machine in machines]
    element.choice("classificationMethod", ("OneAgainstAll", "OneAgainstOne"), "OneAgainstAll")
    label = context.target.label
    if not any(others):
        scores = {label(one["targetCategory"]): decision(one) if highest_wins else -decision(one) for one in machines}
        return Prediction(winner(scores), tuple(scores))
    votes: dict[str, list[Value]] = {name: [] for name in context.target.classes}
    for machine, other in zip(machines, others, strict=True):
        threshold = machine.number("threshold", element.number("threshold", 0))
        wins = decision(machine) > threshold if highest_wins else decision(machine) < threshold
        votes.setdefault(label(machine["targetCategory"]), []).append(wins)
        votes.setdefault(label(other or machine["alternateTargetCategory"]), []).append(~wins)
    return Prediction(winner({name: graph.total(own) for name, own in votes.items()}), tuple(votes))
