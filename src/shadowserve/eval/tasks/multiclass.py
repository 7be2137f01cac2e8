"""Multiclass classification. A model's score is the position of the class that it predicts.

Averages are over the classes that occur as a label or a prediction; an undefined figure counts as 0 in them.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from shadowserve.eval.intervals import wilson
from shadowserve.eval.results import Figure, undefined
from shadowserve.eval.rows import Judged, Numbers, value_counts
from shadowserve.eval.tasks.base import Metric, Summary

# Per class, each is hits / (a * predicted + b * actual).
_RATIOS = {"precision": (1.0, 0.0), "recall": (0.0, 1.0), "f1": (0.5, 0.5)}
_MOST_IN_SEGMENT = 30  # classes, for a segment to have a matrix and figures per class


class _Tally:
    def __init__(self, classes: tuple[str, ...]) -> None:
        self._classes, self._size = classes, len(classes)
        # By class: the hits, the labels and the predictions.
        self._counts = np.zeros((3, self._size), np.int64)
        self._weights = np.zeros((3, self._size))
        self._cells = Counter[int]()  # most cells of a large matrix are empty

    def add(self, labels: Numbers, scores: Numbers, weights: Numbers | None) -> None:
        label, guess = labels.astype(np.intp), scores.astype(np.intp)
        is_hit, everything = label == guess, slice(None)
        for line, (classes, own) in enumerate([(label, is_hit), (label, everything), (guess, everything)]):
            self._counts[line] += (counts := np.bincount(classes[own], minlength=self._size))
            self._weights[line] += counts if weights is None else np.bincount(classes[own], weights[own], self._size)
        self._cells.update(value_counts(label * self._size + guess))

    def merge(self, other: Self) -> None:
        self._counts, self._weights = self._counts + other._counts, self._weights + other._weights
        self._cells += other._cells

    def _confusion(self, is_overall: bool) -> dict[str, Any]:
        if not is_overall and self._size > _MOST_IN_SEGMENT:
            return {}
        matrix = np.zeros(self._size**2, np.int64)
        matrix[list(self._cells)] = list(self._cells.values())
        return {"confusion": {"classes": self._classes, "matrix": matrix.reshape(self._size, self._size).tolist()}}

    def finish(self, independent: bool) -> Summary:
        hits, actual, predicted = self._weights
        total, occurs = float(actual.sum()), actual + predicted > 0
        if not total:
            return Summary({}, lambda *_: iter(()), self._confusion)
        accuracy = float(hits.sum()) / total
        values = {"accuracy": accuracy}
        # An influence has a part for a hit on a class, one for predicting it, and one for its being the label.
        effects = {
            "accuracy": (np.full(self._size, 1 / total), np.zeros(self._size), np.full(self._size, -accuracy / total))
        }
        per_class = {}
        for name, (by_predicted, by_actual) in _RATIOS.items():
            below = by_predicted * predicted + by_actual * actual
            inverse = np.divide(1, below, out=np.zeros(self._size), where=below > 0)
            per_class[name] = ratios = hits / np.where(below > 0, below, 1)
            for kind, shares in (("macro", occurs / occurs.sum()), ("weighted", actual / total)):
                values[f"{kind}_{name}"] = average = float(shares @ ratios)
                shift = (ratios - average) / total if kind == "weighted" else 0
                scale = shares * inverse
                effects[f"{kind}_{name}"] = (scale, -scale * ratios * by_predicted, shift - scale * ratios * by_actual)

        def influence(labels: Numbers, scores: Numbers) -> Iterator[tuple[str, NDArray[Any]]]:
            label, guess = labels.astype(np.intp), scores.astype(np.intp)
            for name, (for_hit, for_guess, for_label) in effects.items():
                yield name, for_hit[label] * (label == guess) + for_guess[guess] + for_label[label]

        def details(is_overall: bool) -> dict[str, Any]:
            if not (confusion := self._confusion(is_overall)):
                return {}
            trials = {"precision": self._counts[2], "recall": self._counts[1]}
            is_weighted = bool((self._weights != self._counts).any())
            classes: dict[str, dict[str, Any]] = {}
            for index, name in enumerate(self._classes):
                classes[name] = {"rows": int(trials["recall"][index])}
                for metric, ratios in per_class.items():
                    count = int(trials[metric][index]) if metric in trials else int(occurs[index])
                    is_plain = metric in trials and independent and not is_weighted
                    low, high = wilson(float(ratios[index]), count) if is_plain and count else (None, None)
                    classes[name][metric] = (
                        Figure(float(ratios[index]), low, high) if count else undefined("the class does not occur")
                    )
            return confusion | {"per_class": classes, "is_weighted": is_weighted}

        return Summary(values, influence, details, {"accuracy": float(self._counts[1].sum())})


class Multiclass:
    usual_metric = "accuracy"

    def __init__(self, classes: tuple[str, ...]) -> None:
        self._classes = classes
        self.metrics = dict.fromkeys(
            ["accuracy", *(f"{kind}_{name}" for kind in ("macro", "weighted") for name in _RATIOS)], Metric()
        )

    def tally(self, model: Judged, most_scores: int | None) -> _Tally:
        return _Tally(self._classes)

    def decide(self, model: Judged, scores: Numbers) -> NDArray[Any]:
        return scores
