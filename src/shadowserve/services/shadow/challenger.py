"""Scores logged rows with a challenger. This runs in a process of its own, which may be killed."""

import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from shadowserve.errors import DeviceError, ShadowserveError
from shadowserve.models.candidates import Ranker
from shadowserve.models.inputs import RowError
from shadowserve.models.json_rows import Json
from shadowserve.models.model import Model
from shadowserve.models.result import VALUE, Result
from shadowserve.placement import ANYWHERE, CHALLENGER_GPU_MEGABYTES, Placement
from shadowserve.project import Project
from shadowserve.services import fit
from shadowserve.services.shadow.messages import Reply, Request
from shadowserve.store.catalog import Catalog, EndpointRecord

_TURN_SECONDS = 1.0
_MOST_AT_ONCE = 2048
_MOST_SENT = 256
_MOST_MODELS = 256
_RUNS_BETWEEN_TIMINGS = 500


def _record(reply: Reply, result: Result, model: Model, endpoint: EndpointRecord) -> None:
    values, nothing = result.lines[:, VALUE], [None] * len(result)
    scores = values if endpoint.task == "regression" else result.scores
    if model.outputs.classes:
        names = np.array([*fit.class_names(model, endpoint), None], object)
        reply.predictions.extend(names[np.where(values == values, values, -1).astype(int)].tolist())
    else:
        reply.predictions.extend(nothing)
    errors = result.errors
    if endpoint.task == "multiclass" and result.probabilities is not None:
        scores = result.probabilities.max(axis=1)
        lines = result.probabilities[:, fit.class_order(model, endpoint)].tolist()
        reply.probabilities.extend(None if error else line for line, error in zip(lines, errors, strict=True))
    else:
        reply.probabilities.extend(nothing)
    reply.scores.extend(nothing if scores is None else scores.tolist())
    if (embeddings := result.embeddings) is not None:
        reply.embeddings.extend(None if error else one.tobytes() for one, error in zip(embeddings, errors, strict=True))
    reply.errors.extend(errors)


def _record_ranked(reply: Reply, row: Json, ranker: Ranker, endpoint: EndpointRecord, threshold: float | None) -> None:
    prediction, score, scores, problem = None, None, None, None
    try:
        scored = ranker.score(row)
        prediction, score = fit.choice(scored, endpoint.task, threshold)
        scores = scored.scores.tolist()
    except RowError as error:
        problem = "; ".join(map(str, error.problems))
    reply.predictions.append(prediction)
    reply.scores.append(score)
    reply.probabilities.append(scores)
    reply.errors.append(problem)


class _Challengers:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._catalog = Catalog(project.data)
        self._next_timing = dict[str, float]()
        self._bundle = lru_cache(_MOST_MODELS)(self._load)
        self._remote = lru_cache(_MOST_MODELS)(self._connect)
        self._binder = lru_cache(_MOST_MODELS)(Model.binder_beside)
        self._ranker = dict[tuple[Model, str], Ranker]()

    def _load(self, name: str, placement: Placement) -> Model:
        model = fit.load_bundle(self._project, name, placement)
        self._catalog.add_model(fit.model_record(model))
        return model

    def _connect(self, name: str, settings: str, endpoint: EndpointRecord, batch_rows: int) -> Model:
        from shadowserve.services.shadow.remote import remote_model

        remote = self._project.service(endpoint.name).remotes()[name]
        self._catalog.add_model(record := fit.remote_record(name, remote))
        return remote_model(self._catalog.model(name) or record, remote, endpoint, batch_rows, self._project.data)

    def _model(self, name: str, endpoint: EndpointRecord) -> Model:
        """As the endpoint's file has it now, so no row goes to a server that was taken out of it.

        In the shadow, GPU memory always has a limit.
        """
        try:
            service = self._project.service(endpoint.name)
            placements, remotes = service.placements(), service.remotes()
        except ShadowserveError:
            placements = getattr(self._catalog.last_good(endpoint.name), "placements", {})
            remotes = {}
        placement = placements.get(name, ANYWHERE)
        if name in remotes:
            return self._remote(name, remotes[name].model_dump_json(), endpoint, placement.batch_rows)
        return self._bundle(
            name, msgspec.structs.replace(placement, gpu_megabytes=placement.gpu_megabytes or CHALLENGER_GPU_MEGABYTES)
        )

    def score(self, request: Request) -> Reply:
        try:
            release = self._catalog.releases()[request.release]
            endpoint = self._catalog.endpoint(release.endpoint)
            assert endpoint is not None
            fit.class_order(model := self._model(request.model, endpoint), endpoint)
        except (ShadowserveError, OSError) as error:
            return Reply(refusal=str(error))
        reply = Reply(record=fit.model_record(model), device=model.site.device)
        rows = msgspec.json.decode(request.features, type=list[msgspec.Raw])
        if needed := fit.redacted_input((spec.name for spec in model.inputs), release.redact, endpoint):
            # It would be read as a missing value, and give a score that the model would not have given.
            nothing: list[Any] = [None] * len(rows)
            errors: list[str | None] = [f'"{needed}" was redacted from this row, and the model needs it'] * len(rows)
            return msgspec.structs.replace(
                reply, predictions=nothing, scores=nothing, probabilities=nothing, errors=errors
            )
        binder = self._binder(model, release.fields)
        is_here = model.site.device != "remote"
        clock = time.thread_time if model.site.device == "cpu" else time.monotonic
        started, size, sound = clock(), 1, None
        while (done := len(reply.errors)) < len(rows) and clock() - started < _TURN_SECONDS:
            if endpoint.has_candidates:
                if (model, request.release) not in self._ranker:
                    self._ranker[model, request.release] = fit.ranker(model, endpoint, release)
                threshold = getattr(release.shadows().get(model.name), "threshold", None)
                _record_ranked(reply, rows[done], self._ranker[model, request.release], endpoint, threshold)
                continue
            part = rows[done : done + size]
            _record(reply, model.score_json(part, binder), model, endpoint)
            sound = sound or (part[0] if reply.errors[done] is None else None)
            size = min(size * 4, _MOST_AT_ONCE if is_here else _MOST_SENT)
        if sound is None or not is_here or time.monotonic() < self._next_timing.get(model.name, 0):
            return reply
        seconds = model.seconds_for([sound], binder)
        self._next_timing[model.name] = time.monotonic() + _RUNS_BETWEEN_TIMINGS * seconds
        return msgspec.structs.replace(reply, seconds=seconds)


def serve(root: str, data: str) -> Callable[[bytes], bytes]:
    challengers = _Challengers(Project(Path(root), Path(data)))

    def handle(message: bytes) -> bytes:
        try:
            reply = challengers.score(msgspec.msgpack.decode(message, type=Request))
        except DeviceError as error:  # no row is to blame, so they all wait
            reply = Reply(refusal=str(error))
        except Exception as error:
            reply = Reply(crash=f"it raised {type(error).__name__}")
        return msgspec.msgpack.encode(reply)

    return handle
