"""An endpoint's data plane, which every protocol calls: route, score, decide, log."""

import hashlib
import math
import os
import time
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any, TypeAlias

import msgspec

from shadowserve.models.core.graph import Problem
from shadowserve.models.inputs import RowError
from shadowserve.models.model import Model
from shadowserve.models.result import FAULT, SCORE, VALUE
from shadowserve.names import field_text, plain
from shadowserve.services import fit
from shadowserve.services.gateway.metrics import Metrics
from shadowserve.services.gateway.replies import RequestError, encode
from shadowserve.services.releases import Loaded
from shadowserve.store.catalog import Role
from shadowserve.store.journal import Journal, Row
from shadowserve.store.privacy import Pseudonyms

Call: TypeAlias = tuple[str, int | None, dict[str, Any], Any]
"""One row as it was sent: its id, its time, its features, and those as JSON."""

_RAW_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_ID_PREFIX, _ID_NUMBERS = f"r{os.urandom(8).hex()}-", count()


def new_id() -> str:
    return f"{_ID_PREFIX}{next(_ID_NUMBERS)}"


class Answer(msgspec.Struct, omit_defaults=True, gc=False):
    id: str
    prediction: str | float
    score: float | msgspec.UnsetType | None = msgspec.UNSET
    threshold: float | msgspec.UnsetType | None = msgspec.UNSET
    model: str = ""
    probabilities: dict[str, float] | None = None
    reasons: list[str] | None = None


class Failure(msgspec.Struct):
    id: str | None
    error: str
    fields: list[Problem]


def failure(row_id: str | None, problems: Sequence[Problem]) -> Failure:
    fields = [problem for problem in problems if problem.field is not None]
    return Failure(row_id, "; ".join(map(str, problems[:10])) + ("; and more" if len(problems) > 10 else ""), fields)


class _Arm:
    """A model that answers callers."""

    def __init__(self, model: Model, role: Role, loaded: Loaded, metrics: Metrics) -> None:
        endpoint = loaded.endpoint
        self.model, self.name, self.threshold = model, role.model, role.threshold
        self.binder = model.binder_beside(loaded.release.fields)
        self.key = f"{endpoint.name}\t{role.model}"
        self.seconds = metrics.histogram("request_seconds", endpoint.name, role.model)
        self._task, self._classes, self._outputs = endpoint.task, endpoint.classes, model.outputs
        self._names, self._order = fit.class_names(model, endpoint), fit.class_order(model, endpoint)
        kind = fit.score_kind(model)
        self._is_lower, self._unseen = kind == "lower", metrics.counters["unseen_categories"]
        self._scores = (
            metrics.histogram("score", endpoint.name, role.model)
            if kind == "probability" and self._task == "binary"
            else None
        )
        self._is_plain = not self._outputs.categorical and self._outputs.reasons.start == self._outputs.reasons.stop

    def answer_one(self, call: Call) -> Answer | Failure:
        try:
            return self._decide(call[0], self.model.score_row(call[2], self.binder).tolist()[0])
        except RowError as error:
            return failure(call[0], error.problems)

    def answer(self, calls: Sequence[Call]) -> list[Answer | Failure]:
        if len(calls) == 1:
            return [self.answer_one(calls[0])]
        result = self.model.score_rows([call[2] for call in calls], self.binder)
        failures, decide = result.failures, self._decide
        return [
            failure(call[0], failures[index]) if index in failures else decide(call[0], line)
            for index, (call, line) in enumerate(zip(calls, result.lines.tolist(), strict=True))
        ]

    def _decide(self, row_id: str, line: list[float]) -> Answer | Failure:
        outputs = self._outputs
        if not self._is_plain:
            for field, is_unseen in zip(outputs.categorical, line[outputs.unseen], strict=True):
                if is_unseen:
                    self._unseen[f"{self.key}\t{field}"] += 1
        if line[FAULT] >= 0:
            return failure(row_id, [outputs.problems[int(line[FAULT])]])
        if self.threshold is not None:
            score = line[SCORE]
            is_positive = score <= self.threshold if self._is_lower else score >= self.threshold
            answer = Answer(row_id, self._classes[is_positive], score, self.threshold, self.name)
            if self._scores is not None:
                self._scores.observe(score)
        elif self._task == "regression":
            answer = Answer(row_id, line[VALUE], model=self.name)
        elif self._task == "binary":
            answer = Answer(row_id, self._names[int(line[VALUE])], None, None, self.name)
        else:
            answer = Answer(row_id, self._names[int(line[VALUE])], None, model=self.name)
            if outputs.probabilities is not None:
                probabilities = line[outputs.probabilities]
                answer.score = max(probabilities)
                answer.probabilities = {
                    name: probabilities[at] for name, at in zip(self._classes, self._order, strict=True)
                }
        if not self._is_plain:
            answer.reasons = outputs.reasons_in(line) or None
        return answer


class Endpoint:
    """One release, ready to serve."""

    def __init__(self, loaded: Loaded, journal: Journal, metrics: Metrics, pseudonyms: Pseudonyms) -> None:
        release = self.release = loaded.release
        self.name, self.record, self.release_id = release.endpoint, loaded.endpoint, release.id
        self._journal, self._counters = journal, metrics.counters
        self._arms = {
            role.model: _Arm(loaded.models[role.model], role, loaded, metrics)
            for role in (release.champion, *release.split)
        }
        self.champion = self._arms[release.champion.model]
        self.inputs = list({spec.name: spec for arm in self._arms.values() for spec in arm.model.inputs}.values())
        self.input_names = [spec.name for spec in self.inputs]
        self._hidden = set(map(plain, release.redact))
        self._segments = [field for field in release.segments if plain(field) not in self._hidden]
        self._pseudonyms = pseudonyms if plain(release.entity or "") in self._hidden else None
        self._is_plain = not (release.entity or self._segments or self._hidden)
        self.row_seconds = sum(arm.model.warm_up() for arm in self._arms.values())
        if any(arm.model.may_stall for arm in self._arms.values()):
            self.row_seconds = math.inf

    def _assign(self, features: Mapping[str, Any]) -> tuple[_Arm, float]:
        """The same entity always draws the same number, in every worker and after every restart."""
        entity = field_text(features, self.release.entity or "")
        if not entity:
            return self.champion, 1.0
        draw = int.from_bytes(hashlib.blake2b(f"{self.name}\0{entity}".encode(), digest_size=8).digest()) / 2**64
        taken = 0.0
        for role in self.release.split:
            if draw < (taken := taken + role.share):
                return self._arms[role.model], role.share
        return self.champion, 1 - taken

    def answer(self, calls: Sequence[Call]) -> list[Answer | Failure]:
        """Nothing is logged yet: pass the results to `log` before any of them leaves the gateway."""
        if not self.release.split:
            return self.champion.answer(calls)
        assigned, results = [self._assign(call[2])[0] for call in calls], dict[int, Answer | Failure]()
        for arm in dict.fromkeys([*(arm for arm in assigned if arm is not self.champion), self.champion]):
            # The champion comes last, and also takes the rows on which another model failed.
            own = [
                at
                for at, one in enumerate(assigned)
                if one is arm or (arm is self.champion and isinstance(results[at], Failure))
            ]
            results.update(zip(own, arm.answer([calls[at] for at in own]), strict=True))
        return [results[at] for at in range(len(calls))]

    def _row(self, call: Call, answer: Answer) -> Row:
        row_id, moment, features, text = call
        entity, segments, assigned, probability = None, None, answer.model, 1.0
        if not self._is_plain:
            if self.release.entity is not None:
                entity = field_text(features, self.release.entity) or None
                entity = self._pseudonyms(entity) if entity and self._pseudonyms else entity
            if self._segments:
                segments = {
                    field: value for field in self._segments if (value := field_text(features, field)) is not None
                }
            if self._hidden:
                text = encode(
                    {name: value for name, value in _RAW_FIELDS(text).items() if plain(name) not in self._hidden}
                )
            if self.release.split:
                arm, probability = self._assign(features)
                assigned = arm.name
        if isinstance(answer.prediction, float):
            return (
                row_id,
                moment,
                bytes(text),
                entity,
                segments,
                assigned,
                probability,
                answer.model,
                None,
                answer.prediction,
                None,
            )
        score = answer.score if isinstance(answer.score, float) else None
        probabilities = None if answer.probabilities is None else list(answer.probabilities.values())
        return (
            row_id,
            moment,
            bytes(text),
            entity,
            segments,
            assigned,
            probability,
            answer.model,
            answer.prediction,
            score,
            probabilities,
        )

    def log(self, calls: Sequence[Call], results: Sequence[Answer | Failure], started: float) -> None:
        """Journal the answers among some results. Raises RequestError if that cannot be done."""
        rows = [
            self._row(call, result) for call, result in zip(calls, results, strict=True) if isinstance(result, Answer)
        ]
        counters, arm = self._counters, self.champion
        if len(rows) < len(results):
            counters["row_errors"][self.name] += len(results) - len(rows)
        if not rows:
            return
        try:
            self._journal.append(self.release_id, time.time_ns() // 1000, rows)
        except OSError as error:
            if not self.release.best_effort:
                raise RequestError(
                    503, f"The prediction could not be logged ({error.strerror}), so it is not given."
                ) from None
            counters["unlogged_rows"][self.name] += len(rows)
        if self.release.split:
            counters["rows"].update(self._arms[row[7]].key for row in rows)
            arm = self._arms[rows[0][7]]
        else:
            counters["rows"][arm.key] += len(rows)
        arm.seconds.observe(time.perf_counter() - started)
