"""Scores logged rows with a challenger. This runs in a process of its own, which may be killed."""

import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import msgspec
import numpy as np

from shadowserve.errors import DeviceError, ShadowserveError
from shadowserve.models.json_rows import JsonBinder
from shadowserve.models.model import Model
from shadowserve.models.result import VALUE, Result
from shadowserve.placement import ANYWHERE, CHALLENGER_GPU_MEGABYTES, Placement
from shadowserve.project import Project
from shadowserve.services import fit
from shadowserve.services.shadow.messages import Reply, Request
from shadowserve.store.catalog import Catalog, EndpointRecord

_TURN_SECONDS = 1.0
_MOST_AT_ONCE = 2048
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


def _placement(project: Project, catalog: Catalog, endpoint: str, model: str) -> Placement:
    """As it is now, whatever it was when the rows were logged. In the shadow, GPU memory always has a limit."""
    try:
        placements = project.service(endpoint).placements()
    except ShadowserveError:
        placements = getattr(catalog.last_good(endpoint), "placements", {})
    placement = placements.get(model, ANYWHERE)
    return msgspec.structs.replace(placement, gpu_megabytes=placement.gpu_megabytes or CHALLENGER_GPU_MEGABYTES)


def serve(root: str, data: str) -> Callable[[bytes], bytes]:
    project = Project(Path(root), Path(data))
    catalog, next_timing = Catalog(project.data), dict[str, float]()

    @lru_cache(_MOST_MODELS)
    def load(name: str, placement: Placement) -> Model:
        model = fit.load_bundle(project, name, placement)
        catalog.add_model(fit.model_record(model))
        return model

    @lru_cache(_MOST_MODELS)
    def binder_for(model: Model, fields: tuple[str, ...]) -> JsonBinder:
        return model.binder_beside(fields)

    def score(request: Request) -> Reply:
        try:
            release = catalog.releases()[request.release]
            model = load(request.model, _placement(project, catalog, release.endpoint, request.model))
            endpoint = catalog.endpoint(release.endpoint)
            assert endpoint is not None
            fit.class_order(model, endpoint)
        except (ShadowserveError, OSError) as error:
            return Reply(refusal=str(error))
        reply, binder = (
            Reply(record=fit.model_record(model), device=model.site.device),
            binder_for(model, release.fields),
        )
        rows = msgspec.json.decode(request.features, type=list[msgspec.Raw])
        started, size, sound = time.thread_time(), 1, None
        while (done := len(reply.errors)) < len(rows) and time.thread_time() - started < _TURN_SECONDS:
            part = rows[done : done + size]
            _record(reply, model.score_json(part, binder), model, endpoint)
            sound = sound or (part[0] if reply.errors[done] is None else None)
            size = min(size * 4, _MOST_AT_ONCE)
        if sound is None or time.monotonic() < next_timing.get(model.name, 0):
            return reply
        seconds = model.seconds_for([sound], binder)
        next_timing[model.name] = time.monotonic() + _RUNS_BETWEEN_TIMINGS * seconds
        return msgspec.structs.replace(reply, seconds=seconds)

    def handle(message: bytes) -> bytes:
        try:
            reply = score(msgspec.msgpack.decode(message, type=Request))
        except DeviceError as error:  # no row is to blame, so they all wait
            reply = Reply(refusal=str(error))
        except Exception as error:
            reply = Reply(crash=f"it raised {type(error).__name__}")
        return msgspec.msgpack.encode(reply)

    return handle
