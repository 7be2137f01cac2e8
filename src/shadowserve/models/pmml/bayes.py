"""NaiveBayesModel, in logarithms so that many small factors do not vanish."""

import math

import numpy as np

from shadowserve.errors import ModelError
from shadowserve.models.core import links
from shadowserve.models.core.graph import Value
from shadowserve.models.pmml.elements import Element
from shadowserve.models.pmml.expressions import derive
from shadowserve.models.pmml.prediction import Context, Prediction, from_probabilities


def _counts(holder: Element, context: Context) -> dict[str, float]:
    counts = holder.all("TargetValueCounts", "TargetValueCount")
    return {context.target.label(one["value"]): one.number("count") for one in counts}


def _log_density(statistic: Element, value: Value) -> Value:
    distribution = statistic.child("GaussianDistribution", "PoissonDistribution")
    mean = value.graph.constant(distribution.number("mean"))
    if distribution.tag == "PoissonDistribution":
        from scipy.special import gammaln

        return value * mean.log() - mean - value.graph.host(lambda counts, _: gammaln(counts + 1), [value])[0]
    variance = distribution.number("variance")
    if not variance > 0:
        raise ModelError(f"a GaussianDistribution has the variance {variance}.")
    return (value - mean) * (value - mean) / (-2 * variance) - math.log(2 * math.pi * variance) / 2


def naive_bayes(context: Context) -> Prediction:
    context.function("classification")
    element, graph = context.element, context.graph
    priors = _counts(element.child("BayesOutput"), context)
    threshold = element.number("threshold")
    if not priors:
        raise ModelError("a BayesOutput has no counts.")
    floor = graph.constant(threshold).log()
    terms = {name: [graph.constant(count).log()] for name, count in priors.items()}
    for one in element.all("BayesInputs", "BayesInput"):
        derived = one.find("DerivedField")
        field = context[one["fieldName"]] if derived is None else context.use(derive(derived, context.scope))
        statistics = {
            context.target.label(item["value"]): item for item in one.all("TargetValueStats", "TargetValueStat")
        }
        pairs = {field.literal(pair["value"]): _counts(pair, context) for pair in one.all("PairCounts")}
        if statistics.keys() != priors.keys() and (statistics or not pairs):
            raise ModelError(
                f'the BayesInput "{one["fieldName"]}" has neither counts nor a distribution for each class.'
            )
        for name in priors:
            if statistics:
                likelihood = _log_density(statistics[name], field.number()).maximum(floor)
            else:
                counts = np.array([counts.get(name, 0.0) for counts in pairs.values()])
                shares = np.where(counts > 0, counts / (counts.sum() or 1), threshold)
                likelihood = field.value.look_up(dict(zip(pairs, shares, strict=True)), other=threshold).log()
            terms[name].append(field.value.is_missing().select(0, likelihood))
    probabilities = links.softmax([graph.total(own) for own in terms.values()])
    return from_probabilities(dict(zip(terms, probabilities, strict=True)))
