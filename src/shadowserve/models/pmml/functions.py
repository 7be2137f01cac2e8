"""PMML's built-in functions of numbers, truth and missing values."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from shadowserve.errors import ModelError
from shadowserve.models.core import links, ops
from shadowserve.models.core.graph import Value, first_fault
from shadowserve.models.pmml.fields import DATES, Field, common_type, per_row
from shadowserve.models.pmml.predicates import ORDERINGS, ordinal_rank

MANY = 100_000


@dataclass(frozen=True)
class Function:
    compute: Callable[..., Field]
    fewest: int
    most: int
    partial: bool = False  # whether some arguments that are present have no result, which is then invalid


def _faults(fields: Sequence[Field]) -> Value | None:
    return first_fault(field.fault for field in fields)


def _numeric(
    compute: Callable[..., Value], fewest: int, most: int = 0, kind: str | None = None, partial: bool = False
) -> Function:
    """The result has the widest type of the arguments; `kind="real"` makes integers doubles."""

    def apply(*fields: Field) -> Field:
        result = common_type(fields)
        if kind not in (None, "real"):
            result = str(kind)
        elif result not in ("float", "double"):
            result = "double" if kind == "real" else "integer"
        value = compute(*(field.number().single(result == "float") for field in fields))
        return Field(value.single(result == "float"), result, _faults(fields))

    return Function(apply, fewest, most or fewest, partial)


def _numpy(function: Callable[..., Any], count: int = 1, most: int = 0, partial: bool = True) -> Function:
    def compute(*values: Value) -> Value:
        return values[0].graph.host(lambda matrix, _: function(*matrix.T.copy())[:, None], values)[0]

    return _numeric(compute, count, most, "real", partial)


def _skipping_missing(combine: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    return lambda *values: reduce(lambda left, right: combine(left, right).fill(left).fill(right), values)


def _average(*values: Value) -> Value:
    return _skipping_missing(operator.add)(*values) / values[0].graph.total([~value.is_missing() for value in values])


def median(matrix: Any) -> Any:
    """Each row's median of the values that are present."""
    ordered = np.sort(matrix, axis=1)
    count = np.count_nonzero(matrix == matrix, axis=1)[:, None]
    middle = np.take_along_axis(ordered, np.hstack([np.maximum(count - 1, 0) // 2, count // 2]), axis=1)
    return middle.mean(axis=1)


def _rint(value: Value) -> Value:
    low = value.floor()
    is_odd = low - (low / 2).floor() * 2
    return low + (value - low).equals(0.5).select(is_odd, value - low > 0.5)


def round_half_up(value: Value) -> Value:
    return value.floor() + (value - value.floor() >= 0.5)


def ceiling(value: Value) -> Value:
    return -(-value).floor()


def _divide(left: Field, right: Field) -> Field:
    quotient = _numeric(operator.truediv, 2, kind="real").compute(left, right)
    if common_type([left, right]) != "integer":
        return quotient
    return replace(quotient, value=quotient.value.unless(right.value.equals(0))).cast("integer")


def _comparable(fields: Sequence[Field]) -> list[Field]:
    """In one type: that of the first if it is text or a date, else the widest, for numbers."""
    kinds = [field.type for field in fields]
    if "string" not in kinds and not set(DATES) & set(kinds):
        return list(fields)
    return [field.cast(next((kind for kind in kinds if kind in DATES), kinds[0])) for field in fields]


def _comparison(name: str) -> Function:
    def apply(*fields: Field) -> Field:
        left, right = _comparable(fields)
        if name in ("equal", "notEqual"):
            result = left.value.equals(right.value)
            result = result if name == "equal" else ~result
        elif left.type != "string":
            result = ORDERINGS[name](left.value, right.value)
        elif order := left.order or right.order:
            result = ORDERINGS[name](ordinal_rank(left.value, order), ordinal_rank(right.value, order))
        else:
            return per_row(ORDERINGS[name], [left, right], "boolean")
        return Field(result, "boolean", _faults([left, right]))

    return Function(apply, 2, 2)


def _is_in(*fields: Field) -> Field:
    first, *others = _comparable(fields)
    if all(other.value.operation == ops.CONSTANT for other in others):
        found = first.value.is_in(float.fromhex(other.value.detail) for other in others)
    else:
        found = reduce(operator.or_, [first.value.equals(other.value) for other in others])
    return Field(found.fill(0), "boolean", _faults([first, *others]))


def _if(condition: Field, yes: Field, no: Field | None = None) -> Field:
    if no is None:
        no = Field(condition.graph.constant(math.nan), yes.type)
    kind = common_type([yes, no])
    yes, no = yes.cast(kind), no.cast(kind)
    # Only the branch that is taken can fail.
    branch = None
    if yes.fault is not None or no.fault is not None:
        branch = condition.value.select(*(math.nan if side.fault is None else side.fault for side in (yes, no)))
    return Field(condition.number().select(yes.value, no.value), kind, first_fault([condition.fault, branch]))


def _test(compute: Callable[[Field], Value]) -> Function:
    return Function(lambda field: Field(compute(field), "boolean", field.fault), 1, 1)


def _invalid(field: Field) -> Value:
    return field.graph.constant(0) if field.invalid is None else field.invalid


def _logical(combine: Callable[[Value, Value], Value]) -> Function:
    def apply(*fields: Field) -> Field:
        if any(field.type != "boolean" for field in fields):
            raise ModelError('"and" and "or" take booleans.')
        result = fields[0]
        for field in fields[1:]:
            # An argument cannot fail once the result is settled.
            settled = ~combine(result.value, result.graph.constant(math.nan)).is_missing()
            later = None if field.fault is None else field.fault.unless(settled)
            result = Field(combine(result.value, field.value), "boolean", first_fault([result.fault, later]))
        return result

    return Function(apply, 1, MANY)


def _normal_density(value: Value, mean: Value | float = 0.0, deviation: Value | float = 1.0) -> Value:
    standard = (value - mean) / deviation
    return (standard * standard * -0.5).exp() / deviation / math.sqrt(2 * math.pi)


def _normal_quantile(share: Any, mean: Any = 0.0, deviation: Any = 1.0) -> Any:
    from scipy.special import ndtri

    return mean + deviation * ndtri(share)


FUNCTIONS: dict[str, Function] = {
    "+": _numeric(operator.add, 2),
    "-": _numeric(operator.sub, 2),
    "*": _numeric(operator.mul, 2),
    "/": Function(_divide, 2, 2, partial=True),
    "min": _numeric(_skipping_missing(Value.minimum), 1, MANY),
    "max": _numeric(_skipping_missing(Value.maximum), 1, MANY),
    "sum": _numeric(_skipping_missing(operator.add), 1, MANY),
    "product": _numeric(_skipping_missing(operator.mul), 1, MANY),
    "avg": _numeric(_average, 1, MANY, "real"),
    "median": _numpy(lambda *columns: median(np.column_stack(columns)), 1, MANY, partial=False),
    "abs": _numeric(abs, 1),
    "exp": _numeric(Value.exp, 1, kind="real"),
    "ln": _numeric(Value.log, 1, kind="real", partial=True),
    "sqrt": _numeric(lambda value: value.apply(ops.SQRT), 1, kind="real", partial=True),
    "pow": _numeric(operator.pow, 2, kind="real", partial=True),
    "tanh": _numeric(lambda value: value.apply(ops.TANH), 1, kind="real"),
    "threshold": _numeric(operator.gt, 2),
    "floor": _numeric(Value.floor, 1, kind="integer"),
    "ceil": _numeric(ceiling, 1, kind="integer"),
    "round": _numeric(round_half_up, 1, kind="integer"),
    "rint": _numeric(_rint, 1),
    "modulo": _numeric(lambda left, right: left - (left / right).floor() * right, 2, partial=True),
    "log10": _numpy(np.log10),
    "ln1p": _numpy(np.log1p),
    "hypot": _numpy(np.hypot, 2),
    "atan2": _numpy(np.arctan2, 2),
    **{
        name: _numpy(getattr(np, name))
        for name in ("expm1", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh")
    },
    "erf": _numeric(lambda value: 1.0 - value.apply(ops.ERFC), 1, kind="real"),
    "stdNormalCDF": _numeric(links.normal_cdf, 1, kind="real"),
    "stdNormalPDF": _numeric(_normal_density, 1, kind="real"),
    "stdNormalIDF": _numpy(_normal_quantile),
    "normalCDF": _numeric(lambda value, mean, deviation: links.normal_cdf((value - mean) / deviation), 3, kind="real"),
    "normalPDF": _numeric(_normal_density, 3, kind="real"),
    "normalIDF": _numpy(_normal_quantile, 3),
    **{name: _comparison(name) for name in ("equal", "notEqual", *ORDERINGS)},
    "isMissing": _test(lambda field: field.value.is_missing()),
    "isNotMissing": _test(lambda field: ~field.value.is_missing()),
    "isValid": _test(lambda field: ~(field.value.is_missing() | _invalid(field))),
    "isNotValid": _test(_invalid),
    "not": _test(lambda field: ~field.number()),
    "and": _logical(operator.and_),
    "or": _logical(operator.or_),
    "isIn": Function(_is_in, 2, MANY),
    "isNotIn": Function(lambda *fields: replace(found := _is_in(*fields), value=~found.value), 2, MANY),
    "if": Function(_if, 2, 3),
}
