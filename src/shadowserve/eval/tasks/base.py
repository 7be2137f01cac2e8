"""What the engine asks of a task."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from numpy.typing import NDArray

from shadowserve.eval.rows import Judged, Numbers


@dataclass(frozen=True)
class Metric:
    better: int = 1  # 1 if higher is better, -1 if lower is, 0 if neither
    low: float = 0.0
    high: float = 1.0


LOSS = Metric(-1, high=math.inf)


@dataclass(frozen=True)
class Summary:
    """One model's figures on some rows.

    `influence` takes those rows' labels and scores. It gives, for each figure that has a value, the change
    in that figure per unit of each row's weight.
    """

    values: Mapping[str, float | str]  # a text says why there is no value
    influence: Callable[[Numbers, Numbers], Iterator[tuple[str, NDArray[Any]]]]
    details: Callable[[bool], dict[str, Any]]  # takes whether these are all rows, which get more detail
    trials: Mapping[str, float] = field(default_factory=dict)  # of a figure that is a share of rows: how many
    doubt: Mapping[str, float] = field(default_factory=dict)  # variance that the influences cannot show


class Tally(Protocol):
    def add(self, labels: Numbers, scores: Numbers, weights: Numbers | None) -> None: ...

    def merge(self, other: Self) -> None:
        """Take in the rows that another was given."""

    def finish(self, independent: bool) -> Summary:
        """`independent` says that each row is its own entity."""


class Task(Protocol):
    @property
    def metrics(self) -> Mapping[str, Metric]: ...

    @property
    def usual_metric(self) -> str: ...

    def tally(self, model: Judged, most_scores: int | None) -> Tally: ...

    def decide(self, model: Judged, scores: Numbers) -> NDArray[Any] | None:
        """The position of each row's predicted class; None if there are no classes."""
