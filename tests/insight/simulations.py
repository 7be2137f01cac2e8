"""Seeded simulations of what sampling, slices, clusters and diversity promise. benchmarks/ runs them at full size."""

import numpy as np
from scipy.stats import spearmanr
from sklearn.datasets import load_digits
from sklearn.naive_bayes import GaussianNB

from shadowserve.eval.engine import Engine
from shadowserve.eval.rows import Judged
from shadowserve.eval.tasks import TASKS
from shadowserve.insight import fields
from shadowserve.insight.clusters import Errors, find_clusters, group_errors
from shadowserve.insight.diversity import MEASURES
from shadowserve.insight.sampling import draw_to_compare
from shadowserve.insight.slices import find_slices


def _gain(labels, old, new, weights=None):
    batch = {"label": labels * 1.0, "score:old": old, "score:new": new}
    if weights is not None:
        _, strata, sizes = np.unique(weights, return_inverse=True, return_counts=True)
        batch |= {"weight": weights, "weight_stratum": sizes[strata]}
    (found,) = Engine(TASKS["binary"](("0", "1")), [Judged("old"), Judged("new")], [batch]).measure()
    return found.comparisons["new"].metrics["accuracy"]


def sampled_comparison(runs, labels, old, new, budget=400):
    """The disagreement rate, how often the interval holds the truth, and how many times fewer labels it takes."""
    disagrees, random, whole = (old >= 0.5) != (new >= 0.5), np.random.default_rng(0), _gain(labels, old, new)
    gains = []
    for _ in range(runs):
        draw = draw_to_compare(disagrees, np.ones(len(labels), bool), budget, random)
        gains.append(
            _gain(labels[draw.chosen], old[draw.chosen], new[draw.chosen], 1 / draw.probabilities[draw.chosen])
        )
    uniform = len(labels) * (whole.standard_error / np.mean([one.standard_error for one in gains])) ** 2
    return disagrees.mean(), np.mean([one.low <= whole.value <= one.high for one in gains]), uniform / budget


def _rows(random, count):
    values = random.normal(size=(count, 8)).astype(np.float32)
    return (
        values,
        [fields.Column(f"x{at}", column) for at, column in enumerate(values.T)],
        np.arange(count, dtype=np.uint64),
    )


def slices_found(runs, extra_error, count=20_000):
    """With a planted segment of 5% on two fields: how often it is found. Without: how often anything is."""
    random, hits = np.random.default_rng(1), 0
    for _ in range(runs):
        values, columns, entities = _rows(random, count)
        planted = (values[:, 0] > 0.76) & (values[:, 1] < -0.76)
        old, new = ((random.random(count) < 0.1 + more * planted) * 1.0 for more in (extra_error, 0))
        losses = {
            key: (loss, np.ones(count))
            for key, loss in {("old", None): old, ("new", None): new, ("new", "old"): new - old}.items()
        }
        rules = [one.rule for one in find_slices(columns, losses, entities, entities % 2 == 0)]
        hits += any("x0" in rule and "x1" in rule for rule in rules) if extra_error else bool(rules)
    return hits / runs


def false_clusters(runs, count=10_000):
    random, hits = np.random.default_rng(2), 0
    for _ in range(runs):
        values, columns, entities = _rows(random, count)
        labels = random.integers(0, 2, count)
        wrong = {"old": random.random(count) < 0.1 + 0.2 * labels}
        errors = Errors(values[:, :2], labels, {"old": 1 - labels}, wrong, np.ones(count), entities, entities % 2 == 0)
        hits += bool(find_clusters(errors, columns, ("0", "1"), str))
    return hits / runs


def diversity_by_classes(runs, size=100):
    """For each measure, its mean in sets of digits that have 1 to 10 classes."""
    (values, labels), random = load_digits(return_X_y=True), np.random.default_rng(3)
    points, means = fields.scaled(values), {name: [] for name in MEASURES}
    for classes in range(1, 11):
        pools = [np.flatnonzero(np.isin(labels, random.permutation(10)[:classes])) for _ in range(runs)]
        sets = [points[random.choice(pool, size, replace=False)] for pool in pools]
        for name, measure in MEASURES.items():
            means[name].append(np.mean(list(map(measure, sets))))
    return means


def diversity_against_faults(runs, size=100):
    """The faults of naive Bayes on the digits, and each measure's Spearman correlation with those that a set finds."""
    (values, labels), random = load_digits(return_X_y=True), np.random.default_rng(4)
    predicted = GaussianNB().fit(values[::6], labels[::6]).predict(values)
    points, unseen, faults = fields.scaled(values), np.arange(len(labels)) % 6 > 0, np.full(len(labels), -1)
    wrong = unseen & (predicted != labels)
    faults[wrong] = group_errors(fields.reduced(points[wrong], points[wrong], 8), labels[wrong], predicted[wrong])
    sets = [random.choice(np.flatnonzero(unseen), size, replace=False) for _ in range(runs)]
    found = [len(set(faults[rows]) - {-1}) for rows in sets]
    return faults.max() + 1, {
        name: spearmanr([measure(points[rows]) for rows in sets], found) for name, measure in MEASURES.items()
    }
