"""How a model fits an endpoint, whose class names it answers in."""

from shadowserve import times
from shadowserve.errors import ProjectError, listing
from shadowserve.models.bundle import load_placed
from shadowserve.models.model import Model
from shadowserve.names import find_class
from shadowserve.placement import ON_CPU, Placement
from shadowserve.project import Project
from shadowserve.store.catalog import EndpointRecord, ModelRecord, ScoreKind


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


def own_record(endpoint: str, model: Model) -> EndpointRecord:
    """The endpoint as a first champion would define it."""
    if model.positive is None:
        return EndpointRecord(endpoint, model.task, model.classes)
    return EndpointRecord(endpoint, "binary", (model.classes[1 - model.positive], model.classes[model.positive]))


def class_order(model: Model, endpoint: EndpointRecord) -> list[int]:
    """For each of the endpoint's classes, its position among the model's. Refuses a model that does not fit."""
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


def check_threshold(model: Model, threshold: float | None) -> None:
    kind = score_kind(model)
    if threshold is None:
        if model.task == "binary" and kind != "none":
            raise ProjectError(
                f"{model.name} needs a threshold{'' if kind == 'probability' else ', in its own points'}."
            )
    elif model.task != "binary" or kind == "none":
        raise ProjectError(f"{model.name} gives no score for a positive class, so it takes no threshold.")
    elif kind == "probability" and not 0 <= threshold <= 1:
        raise ProjectError(f"The threshold of {model.name} is a probability, from 0 to 1, not {threshold}.")
