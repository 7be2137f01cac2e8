"""A model that answers callers: from its output to answers in the endpoint's classes."""

import math

import msgspec
import numpy as np
from numpy.typing import NDArray

from shadowserve.models.model import Model
from shadowserve.models.result import SCORE, VALUE, Result
from shadowserve.services import fit
from shadowserve.services.gateway.calls import Answer, Calls, Failure, Noted, failure
from shadowserve.services.gateway.metrics import Metrics
from shadowserve.services.releases import Loaded
from shadowserve.store.catalog import Role


def _embedded(answer: Answer, embedding: NDArray[np.float32]) -> Answer:
    embedded = Noted(*msgspec.structs.astuple(answer))
    vars(embedded)["embedding"] = embedding.tobytes()
    return embedded


class Arm:
    def __init__(self, model: Model, role: Role, loaded: Loaded, metrics: Metrics) -> None:
        endpoint = loaded.endpoint
        self.model, self.name, self.threshold = model, role.model, role.threshold
        self.key = f"{endpoint.name}\t{role.model}"
        self.seconds = metrics.histogram("request_seconds", endpoint.name, role.model)
        self._binder = model.binder_beside(loaded.release.fields)
        self._task, self._classes, self._outputs = endpoint.task, endpoint.classes, model.outputs
        self._names = fit.class_names(model, endpoint)
        self._order = fit.class_order(model, endpoint)
        kind = fit.score_kind(model)
        self._sign = -1.0 if kind == "lower" else 1.0
        self._unseen = metrics.counters["unseen_categories"]
        has_probability = kind == "probability" and self._task == "binary"
        self._scores = metrics.histogram("score", endpoint.name, role.model) if has_probability else None

    def answer(self, calls: Calls) -> list[Answer | Failure]:
        if calls.are_vectors:
            result = self.model.predict(np.frombuffer(b"".join(calls.features)).reshape(-1, len(self.model.inputs)))
        else:
            result = self.model.score_json(calls.features, self._binder)
        outputs, columns = self._outputs, result.lines[:, : self._outputs.embedding.start].T.tolist()
        answers = self._decide(calls.ids, columns, result)
        if outputs.reasons.start != outputs.reasons.stop:
            for answer, reasons in zip(answers, result.reasons, strict=True):
                answer.reasons = reasons or None
        if outputs.categorical:
            for field, flags in zip(outputs.categorical, result.lines[:, outputs.unseen].T.tolist(), strict=True):
                if unseen := flags.count(1.0):
                    self._unseen[f"{self.key}\t{field}"] += unseen
        results: list[Answer | Failure] = [*answers]
        if outputs.embedding.start != outputs.embedding.stop:
            results = list(map(_embedded, answers, result.lines[:, outputs.embedding].astype("<f4"), strict=True))
        if math.isnan(sum(columns[VALUE])):
            for row, problems in result.problems().items():
                results[row] = failure(calls.ids[row], problems)
        return results

    def _decide(self, ids: list[str], columns: list[list[float]], result: Result) -> list[Answer]:
        """What this gives for a row without a result means nothing."""
        name, threshold, classes = self.name, self.threshold, self._classes
        if threshold is not None:
            if self._scores is not None:
                self._scores.waiting += columns[SCORE]
            sign, cut = self._sign, self._sign * threshold
            scored = zip(ids, columns[SCORE], strict=True)
            return [Answer(one, classes[sign * score >= cut], score, threshold, name) for one, score in scored]
        if self._task == "regression":
            return [Answer(one, value, model=name) for one, value in zip(ids, columns[VALUE], strict=True)]
        labels = [self._names[int(value)] if value == value else "" for value in columns[VALUE]]
        if self._task == "binary":
            return [Answer(one, label, None, None, name) for one, label in zip(ids, labels, strict=True)]
        if result.probabilities is None:
            return [Answer(one, label, None, model=name) for one, label in zip(ids, labels, strict=True)]
        return [
            Answer(one, label, max(shares), model=name, probabilities=dict(zip(classes, shares, strict=True)))
            for one, label, shares in zip(ids, labels, result.probabilities[:, self._order].tolist(), strict=True)
        ]
