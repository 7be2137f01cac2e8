"""What a rule finds."""

from dataclasses import dataclass
from typing import Literal

from shadowserve.eval.intervals import binomial_cdf

State = Literal["bad", "unsure", "good"]

LEVEL = 0.005  # the chance that one kind of rule, over all its subjects, takes noise for a change in one pass
CALM = 0.7  # of a limit: an alert resolves only below this, so that a figure near its limit does not flap


@dataclass(frozen=True)
class Finding:
    """An alert fires when it is bad and resolves when it is good. While it is unsure, nothing changes."""

    rule: str
    subject: str
    state: State
    message: str  # empty if there is nothing new to say
    baseline: float | None = None


def state_of(is_bad: bool, is_good: bool) -> State:
    return "bad" if is_bad else "good" if is_good else "unsure"


def chance_of_rise(count: float, size: float, usual_count: float, usual_size: float) -> float:
    """Of so many events or more falling in the first of two samples, if both have one rate."""
    return 1 - binomial_cdf(count - 1, count + usual_count, size / (size + usual_size))
