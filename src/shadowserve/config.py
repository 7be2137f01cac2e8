"""The files that users write: services/<endpoint>.yaml and eval/<endpoint>.yaml."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

import pydantic
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field
from ruamel.yaml import YAML, YAMLError

from shadowserve.errors import ProjectError
from shadowserve.names import NAME, as_text, class_key

Settings = TypeVar("Settings", bound=BaseModel)


def _model_name(text: str) -> str:
    if not re.fullmatch(rf"{NAME}:[1-9]\d{{0,8}}", text):
        raise ValueError(f'a model is written name:version, such as "boosted:1", not "{text}"')
    return text


def _scalar_text(value: object) -> object:
    return as_text(value) if isinstance(value, int | float) else value


ModelName = Annotated[str, AfterValidator(_model_name)]
Text = Annotated[str, BeforeValidator(_scalar_text), Field(min_length=1)]
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Champion(_Strict):
    model: ModelName
    threshold: Number | None = None


class Challenger(Champion):
    sample: Annotated[Number, Field(gt=0, le=1)] = 1.0


class Split(Champion):
    share: Annotated[Number, Field(gt=0, lt=1)]


class Classes(_Strict):
    positive: Text
    negative: Text

    @pydantic.model_validator(mode="after")
    def _differ(self) -> Self:
        if class_key(self.positive) == class_key(self.negative):
            raise ValueError("the two classes need different names")
        return self


class Service(_Strict):
    champion: Champion
    challengers: Annotated[tuple[Challenger, ...], BeforeValidator(lambda given: given or ())] = ()
    split: Annotated[tuple[Split, ...], BeforeValidator(lambda given: given or ())] = ()
    classes: Classes | None = None
    entity: Text | None = None
    redact: tuple[Text, ...] = ()
    keep_days: Annotated[Number, Field(gt=0, le=36_500)] | None = None
    logging: Literal["required", "best-effort"] = "required"

    @pydantic.model_validator(mode="after")
    def _each_once(self) -> Self:
        for others in (self.challengers, self.split):
            models = [self.champion.model, *(other.model for other in others)]
            if repeated := [model for model in models if models.count(model) > 1]:
                raise ValueError(f"{repeated[0]} is listed twice")
        if sum(arm.share for arm in self.split) >= 1:
            raise ValueError("the shares of a split must leave some for the champion")
        if self.split and self.entity is None:
            raise ValueError("a split needs an entity, the field that keeps each caller with one model")
        return self


class Evaluation(_Strict):
    segments: tuple[Text, ...] = ()

    def segment_fields(self) -> list[str]:
        return list(dict.fromkeys(self.segments))


def read_yaml(path: Path) -> Any:
    try:
        return YAML(typ="safe", pure=True).load(path.read_bytes())
    except OSError as error:
        raise ProjectError(f"{path} cannot be read: {error.strerror}.") from None
    except (YAMLError, ValueError, RecursionError) as error:
        raise ProjectError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None


def read_settings(path: Path, kind: type[Settings]) -> Settings:
    return check_settings(read_yaml(path), path, kind)


def check_settings(document: Any, path: Path, kind: type[Settings]) -> Settings:
    try:
        return kind.model_validate(document or {})
    except pydantic.ValidationError as error:
        problems = []
        for problem in error.errors():
            words = {"extra_forbidden": "not a known setting", "model_type": "expected keys and values"}
            text = words.get(problem["type"], problem["msg"].removeprefix("Value error, "))
            problems.append(": ".join(filter(None, [".".join(map(str, problem["loc"])), text])))
        raise ProjectError(f"{path.parent.name}/{path.name}: {'; '.join(problems)}.") from None
