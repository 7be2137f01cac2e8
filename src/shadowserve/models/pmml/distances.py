"""ClusteringModel and NearestNeighborModel, which both compare a row with stored points."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from shadowserve.errors import ModelError, UnsupportedError
from shadowserve.models.core.graph import Graph, Matrix, Value
from shadowserve.models.core.program import Program
from shadowserve.models.core.words import Words
from shadowserve.models.pmml.elements import Element, column_tag
from shadowserve.models.pmml.expressions import define_fields
from shadowserve.models.pmml.fields import Field
from shadowserve.models.pmml.functions import median
from shadowserve.models.pmml.matrices import read_vector
from shadowserve.models.pmml.prediction import Context, Prediction, from_probabilities, winner
from shadowserve.models.pmml.schema import active_fields
from shadowserve.models.pmml.scope import Scope

_POWERS = {"euclidean": 2.0, "squaredEuclidean": 2.0, "cityBlock": 1.0, "chebychev": 1.0, "minkowski": math.nan}
# Weights of the counts of (1, 1), (1, 0), (0, 1) and (0, 0): above the line, then below it.
_SIMILARITIES = {
    "simpleMatching": ((1, 0, 0, 1), (1, 1, 1, 1)),
    "jaccard": ((1, 0, 0, 0), (1, 1, 1, 0)),
    "tanimoto": ((1, 0, 0, 1), (1, 2, 2, 1)),
}
_MOST_CELLS = 1 << 20  # of rows by points, in memory at once


class _Measure:
    """Gives each row's distance to each point. A similarity is negated, so that lower is always nearer."""

    def __init__(
        self, model: Element, fields: Sequence[Element], points: Matrix, missing_weights: Sequence[float]
    ) -> None:
        measure = model.child("ComparisonMeasure")
        self._metric = measure.child(*_POWERS, *_SIMILARITIES, "binarySimilarity")
        self.is_similarity = measure.choice("kind", ("distance", "similarity")) == "similarity"
        options = ("absDiff", "gaussSim", "delta", "equal", "table")
        usual = measure.choice("compareFunction", options, "absDiff")
        self._comparisons = [_comparison(field, field.choice("compareFunction", options, usual)) for field in fields]
        self._weights = [field.number("fieldWeight", 1) for field in fields]
        self._points = np.asfortranarray(points)
        self._missing_weights = np.array(missing_weights)
        tag = self._metric.tag
        self._power = self._metric.number("p-parameter") if tag == "minkowski" else _POWERS.get(tag, 1.0)
        self._binary: Sequence[Sequence[float]] | None = _SIMILARITIES.get(tag)
        if tag == "binarySimilarity":
            self._binary = [
                [self._metric.number(f"{side}{pair}-parameter") for pair in ("11", "10", "01", "00")] for side in "cd"
            ]
        if not len(points) or not fields or not self._power > 0:
            raise ModelError(f"a {model.tag} needs fields, points to compare with, and a positive power.")

    def __call__(self, rows: Matrix) -> Matrix:
        distances = self._compare_bits(rows) if self._binary else self._compare_numbers(rows)
        return -distances if self.is_similarity else distances

    def _compare_bits(self, rows: Matrix) -> Matrix:
        counts = [(rows == own).astype(float) @ (self._points == other).T for own in (1, 0) for other in (1, 0)]
        above, below = (
            sum(weight * count for weight, count in zip(side, counts, strict=True)) for side in self._binary or ()
        )
        return np.asarray(above / below)

    def _compare_numbers(self, rows: Matrix) -> Matrix:
        tag, present = self._metric.tag, rows == rows
        total = np.zeros((len(rows), len(self._points)))
        for index, (compare, weight) in enumerate(zip(self._comparisons, self._weights, strict=True)):
            term = weight * compare(rows[:, index, None], self._points[:, index]) ** self._power
            term[~present[:, index]] = 0
            total = np.maximum(total, term) if tag == "chebychev" else total + term
        total *= (self._missing_weights.sum() / (present * self._missing_weights).sum(axis=1))[:, None]
        return np.sqrt(total) if tag == "euclidean" else total ** (1 / self._power) if tag == "minkowski" else total


def _comparison(field: Element, name: str) -> Callable[[Matrix, Matrix], Matrix]:
    if name == "gaussSim":
        scale = field.number("similarityScale")
        return lambda own, other: np.exp(-math.log(2) * (own - other) ** 2 / scale**2)
    if name == "table":
        raise UnsupportedError(f'{field.tag} with compareFunction="table" is not supported.')
    if name == "absDiff":
        return lambda own, other: np.abs(own - other)
    return lambda own, other: ((own == other) == (name == "equal")).astype(np.float64)


def clustering(context: Context) -> Prediction:
    context.function("clustering")
    element, graph = context.element, context.graph
    element.choice("modelClass", ("centerBased",))
    fields = [one for one in element.all("ClusteringField") if one.flag("isCenterField", True)]
    clusters = element.all("Cluster")
    weights = element.find("MissingValueWeights")
    centres = np.array([read_vector(cluster, len(fields)) for cluster in clusters])
    measure = _Measure(
        element, fields, centres, [1.0] * len(fields) if weights is None else read_vector(weights, len(fields))
    )
    distances = graph.host(
        lambda rows, _: measure(rows), [context[one["field"]].number() for one in fields], len(clusters)
    )
    ids = [cluster.get("id") or str(number) for number, cluster in enumerate(clusters, start=1)]
    value = winner({name: -distance for name, distance in zip(ids, distances, strict=True)})
    affinities = {name: -one if measure.is_similarity else one for name, one in zip(ids, distances, strict=True)}
    return Prediction(value, tuple(ids), affinities=affinities, entity=lambda: value)


def _stored_points(
    context: Context, inputs: Sequence[str], columns: dict[str, str], rows: list[dict[str, str]]
) -> Matrix:
    """The training rows in the space that is compared. Those stored untransformed are transformed now."""
    shared, graph = context.scope.shared, context.graph
    stored = [name for name in columns if name != context.target.name and (name in inputs or name in shared.dictionary)]
    active = {one["name"] for one in active_fields(context.element)}
    fields = {name: context.scope[name] for name in stored if name in inputs or name in active}
    scope = Scope(shared)
    define_fields([*shared.transformations, *context.element.all("LocalTransformations", "DerivedField")], scope)
    for index, (name, field) in enumerate(fields.items()):
        scope.define(name, partial(Field, graph.input(index), field.type))
    cells = [
        [field.literal(text) if (text := row.get(columns[name])) else math.nan for name, field in fields.items()]
        for row in rows
    ]
    matrix = np.array(cells).reshape(len(rows), len(fields))
    # Texts that the transformations make join the model's own, so that they compare equal later.
    return Program([scope[name].value for name in inputs], len(fields)).run(matrix, graph.words)


def neighbours(context: Context) -> Prediction:
    element, graph = context.element, context.graph
    training = element.child("TrainingInstances")
    inputs = element.all("KNNInputs", "KNNInput")
    columns = {
        one["field"]: column_tag(one.get("column") or one["field"])
        for one in training.all("InstanceFields", "InstanceField")
    }
    rows, target = training.table(), columns.get(context.target.name or "")
    count = element.number("numberOfNeighbors")
    if target is None or any(target not in row for row in rows) or not 1 <= count <= len(rows):
        raise ModelError(
            "a NearestNeighborModel needs a target in each training row, and at least as many rows as neighbours."
        )
    names = [one["field"] for one in inputs]
    measure = _Measure(element, inputs, _stored_points(context, names, columns, rows), [1.0] * len(inputs))
    nearest = graph.host(
        partial(_nearest, measure, int(count), len(rows)), [context[name].value for name in names], 2 * int(count)
    )
    which, distances = nearest[: int(count)], nearest[int(count) :]

    mixed = context.function("classification", "regression", "mixed") == "mixed"
    definition = context.scope.shared.dictionary.get(context.target.name or "")
    classifies = definition is not None and definition.get("optype") != "continuous" if mixed else context.classifies
    if classifies:
        method = element.choice("categoricalScoringMethod", ("majorityVote", "weightedMajorityVote"), "majorityVote")
    else:
        method = element.choice("continuousScoringMethod", ("average", "weightedAverage", "median"), "average")
    weights = [graph.constant(1)] * len(distances)
    if method.startswith("weighted"):
        threshold = element.number("threshold", 0.001)
        weights = [-one if measure.is_similarity else 1.0 / (one + threshold) for one in distances]
        # A row that sits on stored points takes their answer alone.
        exact = [weight.is_infinite() for weight in weights]
        weights = [exact[0].select(hit, weight) for hit, weight in zip(exact, weights, strict=True)]
    if classifies:
        labels = [context.target.label(row[target]) for row in rows]
        classes = dict.fromkeys([*context.target.classes, *labels])
        found = [one.pick([graph.words[name] for name in labels]) for one in which]
        return from_probabilities(
            {name: _average(graph, [one.equals(graph.words[name]) for one in found], weights) for name in classes}
        )
    numbers = [Field(context.nothing(), "double").literal(row[target]) for row in rows]
    values = [one.pick(numbers) for one in which]
    if method == "median":
        return Prediction(graph.host(lambda matrix, _: median(matrix)[:, None], values)[0])
    return Prediction(_average(graph, values, weights))


def _average(graph: Graph, values: Sequence[Value], weights: Sequence[Value]) -> Value:
    return graph.total([value * weight for value, weight in zip(values, weights, strict=True)]) / graph.total(weights)


def _nearest(measure: _Measure, count: int, points: int, rows: Matrix, _: Words) -> Matrix:
    """Per row, the positions of the nearest points and then their distances. Ties go to the earlier point."""
    results = np.empty((len(rows), 2 * count))
    step = max(_MOST_CELLS // points, 1)
    for start in range(0, len(rows), step):
        distances = measure(rows[start : start + step])
        order = np.argsort(distances, axis=1, kind="stable")[:, :count]
        chosen = np.take_along_axis(distances, order, axis=1)
        results[start : start + step] = np.hstack([np.where(np.isfinite(chosen), order, math.nan), chosen])
    return results
