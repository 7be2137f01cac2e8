"""From margins to probabilities, and from probabilities to a class."""

import math
from collections.abc import Sequence
from functools import reduce

from shadowserve.models.core import ops
from shadowserve.models.core.graph import Value


def logistic(margin: Value, single: bool = False) -> Value:
    return (1.0 / ((-margin).exp().single(single) + 1.0).single(single)).single(single)


def normal_cdf(margin: Value) -> Value:
    return (margin * -math.sqrt(0.5)).apply(ops.ERFC) * 0.5


def shares(amounts: Sequence[Value], single: bool = False) -> list[Value]:
    total = amounts[0].graph.total(amounts).single(single)
    return [(amount / total).single(single) for amount in amounts]


def softmax(margins: Sequence[Value], single: bool = False) -> list[Value]:
    largest = reduce(Value.maximum, margins)
    return shares([(margin - largest).single(single).exp().single(single) for margin in margins], single)


def largest_at(amounts: Sequence[Value]) -> Value:
    """The position of the largest amount; of the first, if they tie; missing if any is."""
    best, position = amounts[0], amounts[0].pick([], other=0)
    for index, amount in enumerate(amounts[1:], start=1):
        position = (amount > best).select(index, position)
        best = best.maximum(amount)
    return position
