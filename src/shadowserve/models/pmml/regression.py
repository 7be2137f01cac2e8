"""RegressionModel."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise

import numpy as np

from shadowserve.errors import ModelError
from shadowserve.models.core import links
from shadowserve.models.core.graph import Value
from shadowserve.models.pmml.elements import Element
from shadowserve.models.pmml.prediction import Context, Prediction, from_probabilities
from shadowserve.models.pmml.schema import listed_values


def _cauchit(margin: Value) -> Value:
    return margin.graph.host(lambda values, _: np.arctan(values.copy()), [margin])[0] / math.pi + 0.5


INVERSE_LINKS: dict[str, Callable[[Value], Value]] = {
    "logit": links.logistic,
    "probit": links.normal_cdf,
    "cloglog": lambda margin: 1.0 - (-margin.exp()).exp(),
    "loglog": lambda margin: (-(-margin).exp()).exp(),
    "cauchit": _cauchit,
}


def from_cumulative(cumulative: Sequence[Value]) -> list[Value]:
    """Ordered classes' probabilities, from those of "this class or an earlier one" for all but the last."""
    edges = [cumulative[0] * 0, *cumulative, cumulative[0] * 0 + 1]
    return [high - low for low, high in pairwise(edges)]


def _margin(table: Element, context: Context) -> Value:
    terms, weights = [], []
    for predictor in table.children:
        if predictor.tag == "NumericPredictor":
            value = context[predictor["name"]].number()
            exponent = predictor.number("exponent", 1)
            terms.append(value if exponent == 1 else value**exponent)
        elif predictor.tag == "CategoricalPredictor":
            field = context[predictor["name"]]
            terms.append(field.value.equals(field.literal(predictor["value"])).fill(0))
        elif predictor.tag == "PredictorTerm" and predictor.all("FieldRef"):
            factors = [
                context[one["field"]].filled(one.get("mapMissingTo")).number() for one in predictor.all("FieldRef")
            ]
            terms.append(reduce(operator.mul, factors))
        else:
            raise ModelError(f"a RegressionTable holds a {predictor.tag} that it cannot use.")
        weights.append(predictor.number("coefficient"))
    context.refuse_overflow(terms)
    return context.graph.linear(terms, weights, table.number("intercept", 0), context.single)


def regression(context: Context) -> Prediction:
    tables, single = context.element.all("RegressionTable"), context.single
    method = context.element.choice(
        "normalizationMethod", ("none", "simplemax", "softmax", "exp", *INVERSE_LINKS), "none"
    )
    margins = [_margin(table, context) for table in tables]

    def link(margin: Value) -> Value:
        if method in ("logit", "softmax"):
            return links.logistic(margin, single)
        return (margin.exp() if method == "exp" else INVERSE_LINKS.get(method, lambda same: same)(margin)).single(
            single
        )

    if not context.classifies:
        if len(tables) != 1 or method == "simplemax":
            raise ModelError("a RegressionModel that predicts a number needs one RegressionTable, and no simplemax.")
        return Prediction(link(margins[0]))
    classes = [context.target.label(table["targetCategory"]) for table in tables]
    if len(set(classes)) != len(classes) or len(classes) < 2 or method == "exp":
        raise ModelError("a RegressionModel that classifies needs one RegressionTable per class, and no exp.")
    definition = context.scope.shared.dictionary.get(context.target.name or "")
    if method == "softmax":
        probabilities = links.softmax(margins, single)
    elif method == "simplemax":
        probabilities = links.shares(margins, single)
    elif len(classes) == 2:
        first = link(margins[0]).maximum(0).minimum(1)
        probabilities = [first, (1.0 - first).single(single)]
    elif definition is not None and definition.get("optype") == "ordinal" and listed_values(definition):
        probabilities = from_cumulative([link(margin) for margin in margins[:-1]])
    elif method == "none":
        probabilities = [*margins[:-1], 1.0 - context.graph.total(margins[:-1])]
    else:
        probabilities = links.shares([link(margin) for margin in margins], single)
    return from_probabilities(dict(zip(classes, probabilities, strict=True)))
