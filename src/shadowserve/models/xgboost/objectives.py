"""XGBoost's objectives: how `base_score` becomes a margin, and how margins become a result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shadowserve.models.core import links
from shadowserve.models.core.graph import Value
from shadowserve.models.front_end import Head

Singles = NDArray[np.float32]


@dataclass(frozen=True)
class Objective:
    to_margin: Callable[[Singles], Singles]
    finish: Callable[[Sequence[Value]], Head]
    multiclass: bool = False


def _same(base: Singles) -> Singles:
    return base


def _log(base: Singles) -> Singles:
    return np.log(base.astype(np.float64)).astype(np.float32)


def _logit(base: Singles) -> Singles:
    return -_log(np.float32(1) / base - np.float32(1))


def _binary(margins: Sequence[Value]) -> Head:
    second = links.logistic(margins[0], single=True)
    return Head(second > 0.5, ("0", "1"), [(1.0 - second).single(), second])


def _numbered(margins: Sequence[Value]) -> tuple[str, ...]:
    return tuple(map(str, range(len(margins))))


def _soft_probabilities(margins: Sequence[Value]) -> Head:
    probabilities = links.softmax(margins, single=True)
    return Head(links.largest_at(probabilities), _numbered(margins), probabilities)


_PLAIN = Objective(_same, lambda margins: Head(margins[0]))
_EXPONENTIAL = Objective(_log, lambda margins: Head(margins[0].exp().single()))

OBJECTIVES = {
    "binary:hinge": Objective(_same, lambda margins: Head(margins[0] > 0, ("0", "1"))),
    "binary:logistic": Objective(_logit, _binary),
    "binary:logitraw": _PLAIN,
    "count:poisson": _EXPONENTIAL,
    "multi:softmax": Objective(
        _same, lambda margins: Head(links.largest_at(margins), _numbered(margins), margins=margins), True
    ),
    "multi:softprob": Objective(_same, _soft_probabilities, True),
    "rank:map": _PLAIN,
    "rank:ndcg": _PLAIN,
    "rank:pairwise": _PLAIN,
    "reg:absoluteerror": _PLAIN,
    "reg:expectileerror": _PLAIN,
    "reg:gamma": _EXPONENTIAL,
    "reg:linear": _PLAIN,
    "reg:logistic": Objective(_logit, lambda margins: Head(links.logistic(margins[0], single=True))),
    "reg:pseudohubererror": _PLAIN,
    "reg:quantileerror": _PLAIN,
    "reg:squarederror": _PLAIN,
    "reg:squaredlogerror": _PLAIN,
    "reg:tweedie": _EXPONENTIAL,
    "survival:aft": _EXPONENTIAL,
    "survival:cox": _EXPONENTIAL,
}
