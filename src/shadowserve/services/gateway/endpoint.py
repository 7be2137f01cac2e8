"""An endpoint's data plane, which every protocol calls: route, score, log, reply."""

import hashlib
import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import msgspec

from shadowserve.jsontext import decode_features
from shadowserve.models.json_rows import Json
from shadowserve.models.model import SLOW_SECONDS, Model
from shadowserve.names import field_text
from shadowserve.services.gateway.arms import Arm
from shadowserve.services.gateway.calls import Answer, Calls, Failure, Job
from shadowserve.services.gateway.metrics import Metrics
from shadowserve.services.gateway.ranked import RankingArm
from shadowserve.services.gateway.redaction import Redactor
from shadowserve.services.gateway.replies import Reply, RequestError
from shadowserve.services.releases import Loaded
from shadowserve.store.journal import Journal
from shadowserve.store.privacy import pseudonyms_for_serving
from shadowserve.store.records import Entry


class Endpoint:
    """One release, ready to serve."""

    def __init__(self, loaded: Loaded, journal: Journal, metrics: Metrics, data: Path) -> None:
        release = self.release = loaded.release
        self.name, self.record, self.release_id = release.endpoint, loaded.endpoint, release.id
        self._journal, self._counters = journal, metrics.counters
        self._arms = {
            role.model: (RankingArm if self.record.has_candidates else Arm)(
                loaded.models[role.model], role, loaded, metrics
            )
            for role in (release.champion, *release.split)
        }
        self.champion = self._arms[release.champion.model]
        self.models, models = loaded.models, list(loaded.models.values())
        self.inputs = list({spec.name: spec for model in models for spec in model.inputs}.values())
        self.input_names = [spec.name for spec in self.inputs]
        self._redactor = Redactor(release.redact, self.record.has_candidates)
        self._segments = [field for field in release.segments if not self._redactor.hides(field)]
        self._pseudonyms = pseudonyms_for_serving(data, self.name) if release.hides_entity else None
        reads_fields = release.entity or self._segments or release.redact
        self.takes_vectors = not reads_fields and self.champion.model.binder.all_numbers
        self.row_values = sum(math.prod(size or 1 for size in spec.shape or ()) for spec in self.inputs)
        self.row_seconds = sum(map(_row_seconds, models))
        self.batch_rows = release.placement(self.champion.name).batch_rows
        self._embeds = any(model.embeds for model in models)

    def serve(self, jobs: Sequence[Job]) -> list[Reply]:
        """Score some requests together, and journal their answers in one write. Their calls are of one kind."""
        calls = jobs[0].calls
        if len(jobs) > 1:
            calls = Calls([], [], [], calls.are_vectors)
            for job in jobs:
                calls.ids += job.calls.ids
                calls.times += job.calls.times
                calls.features += job.calls.features
        fields = list(map(_fields, calls.features)) if self.release.entity or self._segments else []
        routes = list(map(self._assign, fields)) if self.release.split else []
        results = self._answer_split(calls, routes) if routes else self.champion.answer(calls)

        replies, given, end = [], list[int](), 0
        for job in jobs:
            start, end = end, end + len(job.calls.ids)
            replies.append(reply := job.reply(results[start:end]))
            if reply[0] == 200:
                given += range(start, end)
        if failed := list(map(type, results)).count(Failure):
            self._counters["row_errors"][self.name] += failed
            given = [at for at in given if isinstance(results[at], Answer)]
        if len(given) < len(results):
            calls, results = calls.take(given), [results[at] for at in given]
            fields = fields and [fields[at] for at in given]
            routes = routes and [routes[at] for at in given]
        if given and (refusal := self._log(self._entry(calls, cast(list[Answer], results), fields, routes), jobs)):
            return [refusal if reply[0] == 200 else reply for reply in replies]
        return replies

    def _assign(self, fields: Mapping[str, Any]) -> tuple[Arm, float]:
        """The same entity always draws the same number, in every worker and after every restart."""
        entity = field_text(fields, self.release.entity or "")
        if not entity:
            return self.champion, 1.0
        draw = int.from_bytes(hashlib.blake2b(f"{self.name}\0{entity}".encode(), digest_size=8).digest()) / 2**64
        taken = 0.0
        for role in self.release.split:
            if draw < (taken := taken + role.share):
                return self._arms[role.model], role.share
        return self.champion, 1 - taken

    def _answer_split(self, calls: Calls, routes: Sequence[tuple[Arm, float]]) -> list[Answer | Failure]:
        """The champion comes last, and also takes the rows on which another model failed."""
        results: dict[int, Answer | Failure] = {}
        for arm in {arm for arm, _ in routes} - {self.champion}:
            own = [at for at, (assigned, _) in enumerate(routes) if assigned is arm]
            results.update(zip(own, arm.answer(calls.take(own)), strict=True))
        if rest := [at for at in range(len(routes)) if not isinstance(results.get(at), Answer)]:
            results.update(zip(rest, self.champion.answer(calls.take(rest)), strict=True))
        return [results[at] for at in range(len(routes))]

    def _entry(
        self, calls: Calls, answers: list[Answer], fields: list[dict[str, Any]], routes: list[tuple[Arm, float]]
    ) -> Entry:
        features, matched, kept = calls.features, set[str](), fields
        if self.release.redact:
            features = [self._redactor.redact(one, matched) for one in features]
            # A segment or an entity that is an object must not carry a redacted field into its own column.
            kept = list(map(_fields, features)) if self._segments or (fields and self._pseudonyms is None) else []
        entry = Entry(
            self.release_id,
            time.time_ns() // 1000,
            calls.ids,
            calls.times,
            b"".join(features),
            [] if calls.are_vectors else list(map(len, features)),
            self.input_names if calls.are_vectors else [],
            [answer.model for answer in answers],
            redacted=list(matched) if self.release.redact else None,
        )
        predictions: list[Any] = [answer.prediction for answer in answers]
        if self.record.task != "regression":
            entry.predictions = predictions
            entry.scores = cast(Any, [answer.score for answer in answers])
        else:
            entry.scores = predictions
        if self.record.task == "multiclass":
            entry.probabilities = [[*one.probabilities.values()] if one.probabilities else None for one in answers]
        if self.record.has_candidates:
            entry.probabilities = [vars(answer)["scores"] for answer in answers]
        if self._embeds:
            entry.embeddings = [getattr(answer, "embedding", None) for answer in answers]
        if self.release.entity is not None:
            entry.entities = [
                field_text(row, self.release.entity) or None for row in (fields if self._pseudonyms else kept)
            ]
            if self._pseudonyms is not None:
                entry.entities = [entity and self._pseudonyms(entity) for entity in entry.entities]
        if self._segments:
            entry.segments = [
                {name: value for name in self._segments if (value := field_text(row, name)) is not None} for row in kept
            ]
        if routes:
            entry.assigned = [arm.name for arm, _ in routes]
            entry.chances = [chance for _, chance in routes]
        return entry

    def _log(self, entry: Entry, jobs: Sequence[Job]) -> Reply | None:
        """Gives what to reply instead, if the answers may not leave the gateway."""
        try:
            self._journal.append(entry)
        except OSError as error:
            if not self.release.best_effort:
                message = f"The prediction could not be logged ({error.strerror}), so it is not given."
                return RequestError(503, message).reply
            self._counters["unlogged_rows"][self.name] += len(entry.ids)
        counts = Counter(entry.models) if self.release.split else {self.champion.name: len(entry.ids)}
        now = time.perf_counter()
        for model, count in counts.items():
            self._counters["rows"][self._arms[model].key] += count
        # Each request is timed under the model that answered the first row.
        answering = dict(zip(entry.ids, entry.models, strict=True)) if len(counts) > 1 else {}
        for job in jobs:
            first = answering.get(job.calls.ids[0]) if answering and job.calls.ids else None
            self._arms[first or entry.models[0]].seconds.waiting.append(now - job.started)
        return None


def _row_seconds(model: Model) -> float:
    """Infinite for a model that must never be scored on the event loop."""
    seconds = model.warm_up() if model.is_heavy or not model.may_stall else math.inf
    return math.inf if model.is_heavy or model.site.on_gpu or seconds > SLOW_SECONDS else seconds


def _fields(features: Json) -> dict[str, Any]:
    """What is no JSON object fails when it is scored."""
    try:
        return decode_features(features)
    except msgspec.DecodeError, UnicodeError:
        return {}
