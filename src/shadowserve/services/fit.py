"""How a model fits an endpoint, whose class names it answers in."""

from collections.abc import Iterable
from urllib.parse import urlsplit

import msgspec

from shadowserve import times
from shadowserve.config.service import Remote
from shadowserve.errors import ProjectError, listing
from shadowserve.models.bundle import load_placed
from shadowserve.models.candidates import Ranker, Scored, field_name
from shadowserve.models.manifest import sha256
from shadowserve.models.model import Model
from shadowserve.names import find_class, plain
from shadowserve.placement import ON_CPU, Placement
from shadowserve.project import Project
from shadowserve.store.catalog import NEW, EndpointRecord, ModelRecord, Release, ScoreKind


def load_bundle(project: Project, name: str, placement: Placement = ON_CPU) -> Model:
    model = load_placed(project.bundle(name), placement)
    if model.name != name:
        raise ProjectError(f"The folder of {name} holds {model.name}. A bundle cannot be renamed: pack it again.")
    return model


def score_kind(model: Model) -> ScoreKind:
    if model.recipe.score_direction is not None:
        return model.recipe.score_direction
    return "none" if model.outputs.probabilities is None else "probability"


def model_record(model: Model) -> ModelRecord:
    assert model.manifest is not None
    until = times.to_microseconds(model.manifest.trained_until)
    return ModelRecord(model.name, model.manifest.hash, score_kind(model), until, model.embeds)


def redacted_input(inputs: Iterable[str], redact: Iterable[str], endpoint: EndpointRecord) -> str | None:
    """The first of a model's inputs that the log lacks, because the endpoint redacts it."""
    hidden = set(map(plain, redact))
    for field in inputs:
        names = [field, field_name(field)]
        if endpoint.has_candidates and field_name(field) == field:  # it may be read from either side
            names += [f"subject.{field}", f"candidate.{field}"]
        if not hidden.isdisjoint(map(plain, names)):
            return field
    return None


def own_record(endpoint: str, model: Model) -> EndpointRecord:
    """The endpoint as a first champion would define it."""
    if model.positive is None:
        return EndpointRecord(endpoint, model.task, model.classes)
    return EndpointRecord(endpoint, "binary", (model.classes[1 - model.positive], model.classes[model.positive]))


def class_order(model: Model, endpoint: EndpointRecord) -> list[int]:
    """For each of the endpoint's classes, its position among the model's. Refuses a model that does not fit."""
    if endpoint.has_candidates:
        if not model.outputs.has_score and not (model.task == "regression" and endpoint.task == "ranking"):
            raise ProjectError(
                f"{endpoint.task.capitalize()} needs a score for each candidate, and {model.name} gives none. "
                "Pack a binary model, or any other with --positive and --score-direction."
            )
        return []
    if model.task != endpoint.task:
        raise ProjectError(f'{model.name} is {model.task}, but the endpoint "{endpoint.name}" is {endpoint}.')
    if model.positive is not None:
        return [1 - model.positive, model.positive]
    order = [position for name in endpoint.classes if (position := find_class(name, model.classes)) is not None]
    if not len(set(order)) == len(model.classes) == len(endpoint.classes):
        raise ProjectError(
            f'{model.name} has the classes {listing(model.classes)}, but the endpoint "{endpoint.name}" is {endpoint}.'
        )
    return order


def class_names(model: Model, endpoint: EndpointRecord) -> list[str]:
    """The endpoint's name for each of the model's classes."""
    return [name for _, name in sorted(zip(class_order(model, endpoint), endpoint.classes, strict=True))]


def ranker(model: Model, endpoint: EndpointRecord, release: Release) -> Ranker:
    return Ranker(model, release.fields, NEW if endpoint.task == "matching" else None)


def choice(scored: Scored, task: str, threshold: float | None) -> tuple[str, float | None]:
    """The prediction for a subject, and its best candidate's score."""
    for best in scored.best(1):
        score = float(scored.scores[best])
        is_new = task == "matching" and threshold is not None and scored.sign * score < scored.sign * threshold
        return NEW if is_new else scored.ids[best], score
    return NEW if task == "matching" else "", None


def takes_threshold(model: Model, endpoint: EndpointRecord) -> bool:
    return model.outputs.has_score and endpoint.task in ("binary", "matching")


def remote_record(name: str, remote: Remote) -> ModelRecord:
    """The same model may move to another host. Unless it says otherwise, it was trained until it is first recorded."""
    meaning = [urlsplit(remote.url).path, remote.fields, remote.output, remote.positive, remote.tensor, remote.datatype]
    until = times.now() if remote.trained_until is None else remote.trained_until
    return ModelRecord(name, sha256(msgspec.json.encode(meaning)), "probability", until)


def check_threshold(model: Model, endpoint: EndpointRecord, threshold: float | None) -> None:
    kind = score_kind(model)
    if threshold is None:
        if takes_threshold(model, endpoint):
            raise ProjectError(
                f"{model.name} needs a threshold{'' if kind == 'probability' else ', in its own points'}."
            )
    elif endpoint.task == "ranking":
        raise ProjectError("Ranking answers with the best candidates, so it takes no threshold.")
    elif not takes_threshold(model, endpoint):
        raise ProjectError(f"{model.name} gives no score for a positive class, so it takes no threshold.")
    elif kind == "probability" and not 0 <= threshold <= 1:
        raise ProjectError(f"The threshold of {model.name} is a probability, from 0 to 1, not {threshold}.")
