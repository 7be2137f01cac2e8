"""Predicates, which are true, false or unknown (missing)."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce

from shadowserve.errors import ModelError, UnsupportedError
from shadowserve.models.core.graph import Operand, Value
from shadowserve.models.pmml.elements import Comparison, Compound, Element, Predicate
from shadowserve.models.pmml.fields import Field
from shadowserve.models.pmml.scope import Reader

ORDERINGS: dict[str, Callable[[Value, Operand], Value]] = {
    "lessThan": operator.lt,
    "lessOrEqual": operator.le,
    "greaterThan": operator.gt,
    "greaterOrEqual": operator.ge,
}
_COMBINATIONS: dict[str, Callable[[Value, Value], Value]] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": lambda left, right: ~left.equals(right),
    "surrogate": Value.fill,
}


def ordinal_rank(value: Value, order: Sequence[str]) -> Value:
    return value.look_up({value.graph.words[text]: rank for rank, text in enumerate(order)})


def members(field: Field, predicate: Element) -> list[float]:
    return [field.literal(item) for item in predicate.child("Array").items()]


def is_inclusion(predicate: Element) -> bool:
    return predicate.choice("booleanOperator", ("isIn", "isNotIn")) == "isIn"


def _compare(field: Field, comparison: Comparison) -> Value:
    value, name = field.value, comparison.operator
    if name in ("isMissing", "isNotMissing"):
        return value.is_missing() if name == "isMissing" else ~value.is_missing()
    if comparison.value is None:
        raise ModelError(f'a SimplePredicate on "{comparison.field}" has no value.')
    literal = value.graph.constant(field.literal(comparison.value))
    if name in ("equal", "notEqual"):
        return value.equals(literal) if name == "equal" else ~value.equals(literal)
    if name not in ORDERINGS:
        raise UnsupportedError(f'SimplePredicate with operator="{name}" is not supported.')
    if field.type != "string":
        return ORDERINGS[name](value, literal)
    if comparison.value not in field.order:
        raise ModelError(
            f'"{comparison.field}" is compared with "{comparison.value}" by size, but lists no such ordinal value.'
        )
    return ORDERINGS[name](ordinal_rank(value, field.order), ordinal_rank(literal, field.order))


def truth(predicate: Predicate, fields: Reader) -> Value:
    if isinstance(predicate, bool):
        return fields.graph.constant(predicate)
    if isinstance(predicate, Comparison):
        return _compare(fields[predicate.field], predicate)
    if isinstance(predicate, Compound):
        if not predicate.parts:
            raise ModelError("a CompoundPredicate is empty.")
        combine = _COMBINATIONS[predicate.choice("booleanOperator", _COMBINATIONS)]
        return reduce(combine, [truth(part, fields) for part in predicate.parts])
    field = fields[predicate["field"]]
    found = field.value.is_in(members(field, predicate))
    return found if is_inclusion(predicate) else ~found


def first_true(conditions: Sequence[Value], results: Sequence[Operand], otherwise: Operand = math.nan) -> Operand:
    """The result that goes with the first true condition. An unknown condition is false."""
    for condition, result in zip(reversed(conditions), reversed(results), strict=True):
        otherwise = condition.fill(0).select(result, otherwise)
    return otherwise
