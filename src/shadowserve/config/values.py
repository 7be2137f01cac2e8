"""The types of value that the files share."""

import re
from collections.abc import Callable
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from shadowserve.errors import ShadowserveError
from shadowserve.names import NAME, as_text
from shadowserve.times import parse_age, parse_time


def _scalar_text(value: object) -> object:
    return as_text(value) if isinstance(value, int | float) else value


Text = Annotated[str, BeforeValidator(_scalar_text), Field(min_length=1)]
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Share = Annotated[Number, Field(ge=0, lt=1)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


def _model_name(text: str) -> str:
    if not re.fullmatch(rf"{NAME}:[1-9]\d{{0,8}}", text):
        raise ValueError(f'a model is written name:version, such as "boosted:1", not "{text}"')
    return text


def _age(value: object) -> int:
    age = 0 if value == 0 else parse_age(str(value))
    if age is None:
        raise ValueError("an age is written like 12h or 30d")
    return age


def checked_by[Item](parse: Callable[[str], Item]) -> Callable[[object], Item]:
    """A validator, from a parser that the command line uses too."""

    def validate(value: object) -> Item:
        try:
            return parse(str(value))
        except ShadowserveError as error:
            raise ValueError(str(error).rstrip(".")) from None

    return validate


ModelName = Annotated[str, AfterValidator(_model_name)]


Duration = Annotated[int, BeforeValidator(_age)]  # microseconds
Age = Annotated[Duration, Field(gt=0)]
Moment = Annotated[int, BeforeValidator(checked_by(parse_time))]  # microseconds since 1970
# A key with nothing under it is an empty list.
type Listed[Item] = Annotated[tuple[Item, ...], BeforeValidator(lambda given: given or ())]
