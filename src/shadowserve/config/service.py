"""services/<endpoint>.yaml: which models serve and shadow an endpoint."""

import re
from typing import Annotated, Literal, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from shadowserve.config.values import (
    Age,
    Listed,
    ModelName,
    Moment,
    Number,
    Strict,
    Text,
    checked_by,
)
from shadowserve.names import class_key, plain
from shadowserve.placement import BATCH_ROWS, Placement


class Champion(Strict):
    model: ModelName
    threshold: Number | None = None
    device: Annotated[str, AfterValidator(checked_by(lambda text: Placement(text).device))] = "auto"
    batch_rows: Annotated[int, Field(ge=1, le=10_000)] = BATCH_ROWS
    gpu_megabytes: Annotated[int, Field(ge=1)] | None = None

    @property
    def placement(self) -> Placement:
        return Placement(self.device, self.batch_rows, self.gpu_megabytes)


def _address(text: str) -> str:
    if not re.fullmatch(r"https?://[^/@?#\s]+(/[^?#\s]*)?/v2/(repository/)?models/[^?#\s]+", text):
        raise ValueError("a model's URL is written like http://host:8000/v2/models/name, with no password in it")
    return text.rstrip("/").removesuffix("/infer")


class Remote(Strict):
    """A model on a server of the Open Inference Protocol."""

    url: Annotated[str, AfterValidator(_address)]
    fields: Annotated[
        dict[Text, Literal["number", "boolean", "text"]],
        BeforeValidator(lambda given: dict.fromkeys(given, "number") if isinstance(given, list) else given),
        Field(min_length=1),
    ]
    output: Text
    positive: Literal[0, 1] = 1  # which of two columns of probabilities
    tensor: Text | None = None  # all the fields as one input of this name
    datatype: Literal["FP32", "FP64"] = "FP64"
    optional: tuple[Text, ...] = ()
    deadline: Annotated[Age, Field(le=10_000_000)] = 2_000_000
    rate: Annotated[Number, Field(ge=0.2)] = 10.0  # requests a second
    key_variable: Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")] | None = None
    trained_until: Moment | None = None

    @pydantic.model_validator(mode="after")
    def _numbers_in_a_tensor(self) -> Self:
        if self.tensor is not None and "text" in self.fields.values():
            raise ValueError("one tensor cannot hold text; leave tensor out to send one for each field")
        return self


class Challenger(Champion):
    sample: Annotated[Number, Field(gt=0, le=1)] = 1.0
    remote: Remote | None = None


class Split(Champion):
    share: Annotated[Number, Field(gt=0, lt=1)]


class Classes(Strict):
    positive: Text
    negative: Text

    @pydantic.model_validator(mode="after")
    def _differ(self) -> Self:
        if class_key(self.positive) == class_key(self.negative):
            raise ValueError("the two classes need different names")
        return self


class Service(Strict):
    champion: Champion
    challengers: Listed[Challenger] = ()
    split: Listed[Split] = ()
    classes: Classes | None = None
    task: Literal["ranking", "matching"] | None = None  # a request then has candidates
    top: Annotated[int, Field(ge=1, le=10_000)] = 10
    entity: Text | None = None
    redact: tuple[Text, ...] = ()
    keep_days: Annotated[Number, Field(gt=0, le=36_500)] | None = None
    logging: Literal["required", "best-effort"] = "required"

    def remotes(self) -> dict[str, Remote]:
        return {one.model: one.remote for one in self.challengers if one.remote is not None}

    def placements(self) -> dict[str, Placement]:
        """Those that are not the default. For a model that is listed twice, the split's holds."""
        placements = {role.model: role.placement for role in (*self.challengers, *self.split, self.champion)}
        return {model: placement for model, placement in placements.items() if placement != Placement()}

    @pydantic.model_validator(mode="after")
    def _each_once(self) -> Self:
        for others in (self.challengers, self.split):
            models = [self.champion.model, *(other.model for other in others)]
            if repeated := [model for model in models if models.count(model) > 1]:
                raise ValueError(f"{repeated[0]} is listed twice")
        if self.task is not None and (self.split or self.classes or self.remotes()):
            raise ValueError(f"{self.task} takes no split, classes or remote challenger")
        if self.task is not None and "candidates" in map(plain, self.redact):
            raise ValueError("the candidates cannot be redacted whole; name their fields")
        if not self.remotes().keys().isdisjoint(arm.model for arm in self.split):
            raise ValueError("a remote model can only be a challenger")
        if sum(arm.share for arm in self.split) >= 1:
            raise ValueError("the shares of a split must leave some for the champion")
        if self.split and self.entity is None:
            raise ValueError("a split needs an entity, the field that keeps each caller with one model")
        return self
