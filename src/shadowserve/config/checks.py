"""Behavioural checks, as they are declared in eval/<endpoint>.yaml."""

from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field

from shadowserve.config.values import Number, Share, Strict, Text


class Behaviour(Strict):
    """A known `case` with what to `expect`; or a change to logged rows, which must leave the decision alone or,
    with `score`, must not move the score the other way."""

    name: Text
    case: dict[str, Any] | None = None
    expect: Text | None = None  # a class
    min: Number | None = None  # of a case's score or value
    max: Number | None = None
    set: dict[str, Any] = {}
    swap: dict[str, tuple[Text, Text]] = {}
    add: dict[str, Number] = {}
    multiply: dict[str, Number] = {}
    replace: dict[str, dict[Text, str]] = {}  # whole words in a text
    typo: Text | None = None
    score: Literal["rises", "falls"] | None = None
    of: Text | None = None  # the class whose probability is a multiclass model's score
    tolerance: Annotated[Number, Field(ge=0)] = 1e-6
    max_failure_rate: Share = 0.0
    rows: Annotated[int, Field(ge=1, le=20_000)] | None = None

    def changed_fields(self) -> list[str]:
        return [*self.set, *self.swap, *self.add, *self.multiply, *self.replace, *filter(None, [self.typo])]

    @pydantic.model_validator(mode="after")
    def _of_one_kind(self) -> Self:
        has_answer = (self.expect, self.min, self.max) != (None, None, None)
        if self.case is None and (has_answer or not self.changed_fields()):
            raise ValueError("give a case with its answer, or a change: set, swap, add, multiply, replace or typo")
        if self.case is not None and (not has_answer or self.changed_fields() or self.score):
            raise ValueError("a case takes expect, min or max, and no change")
        return self
