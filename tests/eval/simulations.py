"""Repeated experiments whose truth is known. Each gives the share of runs in which something happened.

The tests make a few seeded runs of each, and benchmarks/acceptance.py makes many.
"""

import numpy as np

from shadowserve.config.evaluation import Gate
from shadowserve.eval.evaluation import evaluate
from shadowserve.eval.objectives import Objective
from shadowserve.eval.results import Counts
from shadowserve.eval.rows import Grouping, Judged, Rows
from shadowserve.eval.thresholds import choose_threshold

from .tables import sigmoid


def as_rows(batch, groupings=(), is_growing=False):
    """Rows as the reader would give them, without the files that would make thousands of runs slow."""
    labels = batch["label"].astype(float)
    counts = Counts(logged=len(labels), unlabelled=int(np.isnan(labels).sum()))
    models = [Judged(name, threshold=0.5) for name in ("old", "new") if f"score:{name}" in batch]
    batches = [batch | {"label": labels, "time": np.arange(len(labels))}]
    return Rows("trial", "binary", ("0", "1"), models, batches, counts, list(groupings), is_growing=is_growing)


def compare(batch, gate=None, **options):
    return evaluate(as_rows(batch, **options), gate or Gate()).overall.comparisons["new"]


def draw(random, entity, new_noise=1.0):
    """An entity's rows share most of their risk, and most of each model's error."""

    def shared(size):
        return size * (0.9 * random.normal(size=entity.max() + 1)[entity] + 0.436 * random.normal(size=len(entity)))

    truth = shared(2) - 0.5
    scores = {"score:old": sigmoid(truth + shared(1)), "score:new": sigmoid(truth + shared(new_noise))}
    return {"label": random.random(len(entity)) < sigmoid(truth), **scores}


def share(runs, trial, seed=0):
    return np.mean([trial(np.random.default_rng([seed, run])) for run in range(runs)], axis=0)


def coverage(runs, design, new_noise, metrics=("roc_auc", "accuracy", "f1", "average_precision", "log_loss")):
    """How often the interval of each difference holds the true one. With equal models, the rest are false findings."""
    truth = dict.fromkeys(metrics, 0.0)
    if new_noise != 1:
        population = compare(draw(np.random.default_rng(1), np.arange(2_000_000), new_noise)).metrics
        truth = {name: population[name].value for name in metrics}

    def trial(random):
        entity = np.repeat(np.arange(300), 10) if design.startswith("entities") else np.arange(3000)
        batch = draw(random, entity, new_noise) | ({"entity": entity} if design == "entities" else {})
        if design == "weights":
            chance = np.where((batch["score:old"] >= 0.5) == (batch["score:new"] >= 0.5), 0.3, 1.0)
            batch |= {"weight": 1 / chance, "label": np.where(random.random(3000) < chance, batch["label"], np.nan)}
        found = compare(batch).metrics
        return [found[name].low <= truth[name] <= found[name].high for name in metrics]

    return dict(zip(metrics, share(runs, trial), strict=True))


def false_segment_alarms(runs, segments=40):
    def trial(random):
        batch = draw(random, np.arange(300 * segments)) | {"segment:0": np.arange(300 * segments) % segments}
        zones = Grouping("zone", "segment:0", list(map(str, range(segments))))
        return bool(evaluate(as_rows(batch, [zones]), Gate()).worse_segments("new"))

    return share(runs, trial)


def _disagreeing(random, count, gain):
    """The models disagree on 5% of the rows."""
    labels, place = random.random(count) < 0.5, random.random(count)
    both_wrong = place > 0.9
    wrong = {"score:old": both_wrong | (place < 0.025 + gain / 2)}
    wrong["score:new"] = both_wrong | (~wrong["score:old"] & (place < 0.05))
    return {"label": labels, **{name: 1.0 * (labels != is_wrong) for name, is_wrong in wrong.items()}}


def daily_promotions(runs, metric, gain=0.0, entities=None, days=30):
    """How often a challenger is promoted on some day, at 1,000 rows a day. Only accuracy can be given a gain."""

    def trial(random):
        count = 1000 * days
        entity = np.arange(count) if entities is None else random.integers(0, entities, count)
        month = _disagreeing(random, count, gain) if metric == "accuracy" else draw(random, entity)
        month |= {} if entities is None else {"entity": entity}
        for end in range(1000, count + 1, 1000):
            order = np.argsort(entity[:end], kind="stable")
            so_far = {name: column[order] for name, column in month.items()}
            if compare(so_far, Gate(metric=metric), is_growing=True).verdict == "promote":
                return True
        return False

    return share(runs, trial)


def threshold_misses(runs, labels, scores, objective, size=10_000, repeats=1):
    """Of a population's rows, some are labelled. Gives misses and recall: when certified, then when naive."""
    kind, target = objective

    def outcome(threshold):
        if threshold is None:
            return 0, 0
        flagged = scores >= threshold
        figures = {"precision": labels[flagged].mean(), "recall": flagged[labels].mean(), "rate": flagged.mean()}
        figure = (figures | {"fpr": flagged[~labels].mean()})[kind]
        return figure < target if kind in ("precision", "recall") else figure > target, figures["recall"]

    def trial(random):
        taken = np.repeat(random.integers(0, len(labels), size), repeats)
        batch = {"label": labels[taken], "score:new": scores[taken]}
        rows = as_rows(batch | ({"entity": np.repeat(np.arange(size), repeats)} if repeats > 1 else {}))
        found = choose_threshold(rows, rows.models[0], Objective(kind, target))
        return [*outcome(found.threshold), *outcome(found.naive)]

    return share(runs, trial)


def approved_only_bounds_hold(runs):
    def trial(random):
        batch = draw(random, np.arange(5000), random.uniform(0.2, 2))
        truth = compare(batch).metrics["accuracy"].value
        bounds = compare(batch | {"label": np.where(batch["score:old"] < 0.5, batch["label"], np.nan)}).bounds
        return bounds.low <= truth <= bounds.high

    return share(runs, trial)
