"""Compiles a model element: its schema and transformations, its own arithmetic, its target and outputs."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from shadowserve.errors import UnsupportedError, listing
from shadowserve.models.pmml import bayes, distances, ensembles, network, rules, scorecard, trees, vectors
from shadowserve.models.pmml.elements import Element
from shadowserve.models.pmml.expressions import define_fields
from shadowserve.models.pmml.fields import Field, data_type, label
from shadowserve.models.pmml.general_regression import general_regression
from shadowserve.models.pmml.outputs import apply_target, with_outputs
from shadowserve.models.pmml.prediction import Context, Prediction, Target
from shadowserve.models.pmml.regression import regression
from shadowserve.models.pmml.schema import TARGET_USES, active_fields, listed_values, treated
from shadowserve.models.pmml.scope import Scope

MODELS: dict[str, Callable[[Context], Prediction]] = {
    "MiningModel": ensembles.ensemble,
    "TreeModel": trees.tree,
    "RegressionModel": regression,
    "GeneralRegressionModel": general_regression,
    "Scorecard": scorecard.scorecard,
    "RuleSetModel": rules.rule_set,
    "NeuralNetwork": network.network,
    "SupportVectorMachineModel": vectors.support_vectors,
    "NaiveBayesModel": bayes.naive_bayes,
    "ClusteringModel": distances.clustering,
    "NearestNeighborModel": distances.neighbours,
}


def _target(element: Element, scope: Scope, outer: Target | None) -> Target:
    names = [one["name"] for one in element.all("MiningSchema", "MiningField") if one.get("usageType") in TARGET_USES]
    if len(names) > 1:
        raise UnsupportedError(f"it predicts several fields ({listing(names)}), and an answer has one.")
    definition = scope.shared.dictionary.get(names[0]) if names else None
    if definition is None:
        return outer if outer is not None and not names else Target(next(iter(names), None), "string", ())
    kind = data_type(definition, "string")
    return Target(names[0], kind, tuple(dict.fromkeys(label(text, kind) for text in listed_values(definition))))


def _treat(outside: Scope, mining_field: Element, is_nested: bool) -> Field:
    return treated(outside[mining_field["name"]], mining_field, is_nested)


def open_model(element: Element, outside: Scope, outer: Target | None) -> tuple[Context, Callable[[], Prediction]]:
    """`outer` is the target of the model that this one is a segment of, if it is one."""
    if element.tag not in MODELS:
        raise UnsupportedError(f"the element {element.tag} is not supported as a model.")
    scope = Scope(outside.shared, outside)
    if outer is None:
        define_fields(outside.shared.transformations, scope)
    active = active_fields(element)
    for mining_field in active:
        if outer is not None or mining_field["name"] in outside.shared.dictionary:
            scope.define(mining_field["name"], partial(_treat, outside, mining_field, outer is not None))
    if local := element.all("LocalTransformations", "DerivedField"):
        scope = Scope(scope.shared, scope)
        define_fields(local, scope)
    context = Context(element, scope, _target(element, scope, outer), open_model)

    def score() -> Prediction:
        # An invalid input ends the scoring even if this row would never have needed it.
        if outer is None:
            for mining_field in active:
                if mining_field["name"] in outside.shared.dictionary:
                    context[mining_field["name"]]
        prediction = apply_target(MODELS[element.tag](context), context)
        return with_outputs(replace(prediction, fault=context.fault()), context)

    return context, score
