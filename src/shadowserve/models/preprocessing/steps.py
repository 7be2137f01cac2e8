"""The preprocessing steps. Each of these reads one column and replaces it, or writes to the one named `into`."""

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import msgspec
import numpy as np

from shadowserve.errors import ModelError
from shadowserve.models.core.graph import Value
from shadowserve.models.preprocessing import pairs
from shadowserve.models.preprocessing.base import BaseStep, Category, Column

type Outcome = float | Literal["missing", "refuse"]


class _OneToOne(BaseStep, frozen=True, kw_only=True):
    into: str | None = None

    def targets(self) -> Sequence[str]:
        return [self.into or self.column]


class _Numeric(_OneToOne, frozen=True):
    def compute(self, value: Value) -> Value:
        raise NotImplementedError

    def narrows(self) -> bool:
        """Whether the step rounds its column to float32."""
        return False

    def apply(self, column: Column) -> Sequence[Column]:
        column.code(0.0)
        column = column.refusing_overflow() if self.narrows() else column
        return [column.becomes(self.compute(column.value))]


class _Arithmetic(_Numeric, frozen=True):
    value: float

    def compute(self, value: Value) -> Value:
        result: Value = _OPERATORS[type(self)](value, self.value)
        return result


class Add(_Arithmetic, frozen=True, tag="add"): ...


class Subtract(_Arithmetic, frozen=True, tag="subtract"): ...


class Multiply(_Arithmetic, frozen=True, tag="multiply"): ...


class Divide(_Arithmetic, frozen=True, tag="divide"): ...


_OPERATORS = {Add: operator.add, Subtract: operator.sub, Multiply: operator.mul, Divide: operator.truediv}


class Float32(_Numeric, frozen=True, tag="float32"):
    def narrows(self) -> bool:
        return True

    def compute(self, value: Value) -> Value:
        return value.single()


class Clip(_Numeric, frozen=True, tag="clip"):
    low: float | None = None
    high: float | None = None

    def compute(self, value: Value) -> Value:
        value = value if self.low is None else value.maximum(self.low)
        return value if self.high is None else value.minimum(self.high)


class Log1p(_Numeric, frozen=True, tag="log1p"):
    float32: bool = False

    def narrows(self) -> bool:
        return self.float32

    def compute(self, value: Value) -> Value:
        # NumPy's own function, because it can differ from the C library's in the last bit.
        kind = np.float32 if self.float32 else np.float64
        return value.graph.host(lambda values, _: np.log1p(np.ascontiguousarray(values, kind)), [value])[0]


class Bin(_Numeric, frozen=True, tag="bin"):
    """The number of edges at or below the value."""

    edges: tuple[float, ...]

    def compute(self, value: Value) -> Value:
        if list(self.edges) != sorted(self.edges):
            raise ModelError(f'The bin edges of "{self.column}" must rise.')
        return value.rank(self.edges)


class Fill(_OneToOne, frozen=True, tag="fill"):
    value: Category

    def reads(self) -> Sequence[Category]:
        return (self.value,)

    def apply(self, column: Column) -> Sequence[Column]:
        return [replace(column, value=column.value.fill(column.code(self.value)))]


class AsMissing(_OneToOne, frozen=True, tag="as_missing"):
    value: Category

    def reads(self) -> Sequence[Category]:
        return (self.value,)

    def apply(self, column: Column) -> Sequence[Column]:
        return [replace(column, value=column.value.unless(column.value.equals(column.code(self.value))))]


class IsMissing(_OneToOne, frozen=True, tag="is_missing"):
    def reads(self) -> Sequence[Category]:
        return ()

    def apply(self, column: Column) -> Sequence[Column]:
        return [column.becomes(column.value.is_missing())]


class Encode(_OneToOne, frozen=True, tag="encode"):
    """A number for each category. One that is null makes the value missing."""

    categories: tuple[Category, ...]
    values: tuple[float | None, ...]
    unseen: Outcome = "refuse"
    missing: Outcome = "refuse"

    def reads(self) -> Sequence[Category]:
        return self.categories

    def apply(self, column: Column) -> Sequence[Column]:
        if len(self.categories) != len(self.values):
            raise ModelError(f'To encode "{self.column}", give as many values as categories.')
        codes = [column.code(category) for category in self.categories]
        absent = column.value.is_missing()
        if self.unseen == "refuse":
            column = column.refusing(~column.value.is_in(codes), "a category that was not seen in training")
        if self.missing == "refuse":
            column = column.refusing(absent, "missing, which its encoder was not fitted for")
        encoded = column.value.look_up(dict(zip(codes, map(_number, self.values), strict=True)), _number(self.unseen))
        return [column.becomes(absent.select(_number(self.missing), encoded))]


class OneHot(BaseStep, frozen=True, tag="one_hot"):
    """A column per category, all 0 for any other value."""

    categories: tuple[Category, ...]
    into: tuple[str, ...]

    def reads(self) -> Sequence[Category]:
        return self.categories

    def targets(self) -> Sequence[str]:
        return self.into

    def apply(self, column: Column) -> Sequence[Column]:
        if len(self.categories) != len(self.into):
            raise ModelError(f'To one-hot "{self.column}", name as many columns as categories.')
        present = column.value.fill(math.inf)
        return [column.becomes(present.equals(column.code(category))) for category in self.categories]


def _number(outcome: Outcome | None) -> float:
    return math.nan if outcome is None or isinstance(outcome, str) else outcome


type Step = (
    Add
    | Subtract
    | Multiply
    | Divide
    | Float32
    | Clip
    | Log1p
    | Bin
    | Fill
    | AsMissing
    | IsMissing
    | Encode
    | OneHot
    | pairs.Difference
    | pairs.SameCategory
    | pairs.EditDistance
    | pairs.Euclidean
    | pairs.Manhattan
    | pairs.Cosine
)


class Preprocessing(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    steps: tuple[Step, ...] = ()
    features: tuple[str, ...] | None = None  # the columns that the model reads, in its order, if not its own names


def reaching(steps: Sequence[Step], features: Sequence[str]) -> tuple[Step, ...]:
    """The steps that have an effect on some features."""
    wanted, kept = set(features), []
    for step in reversed(steps):
        if wanted.intersection(step.targets()):
            wanted.update(step.sources())
            kept.append(step)
    return tuple(reversed(kept))
