"""What to work on next: the gap from people to training (avoidable bias), or from training to live (variance)."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from shadowserve.eval.results import Figure, Report


class Advice(msgspec.Struct, frozen=True):
    model: str | None
    human: float  # the best, as the nearest thing to the least possible error
    training: float
    live: float
    avoidable_bias: float
    variance: float
    larger: Literal["avoidable bias", "variance", "neither", "unclear"]


def advise(human: Sequence[float], training: float, live: Figure, model: str | None = None) -> Advice:
    """It is unclear if the live error's interval allows either to be the larger."""
    assert live.value is not None
    bias = round(training - min(human), 12)
    variance = round(live.value - training, 12)
    larger: Literal["avoidable bias", "variance", "neither", "unclear"] = (
        "avoidable bias" if bias > variance else "variance"
    )
    if max(bias, variance) <= 0 or bias == variance:
        larger = "neither"
    elif live.low is not None and live.high is not None and live.low <= training + bias <= live.high:
        larger = "unclear"
    return Advice(model, min(human), training, live.value, bias, variance, larger)


def live_error(report: Report, model: str) -> Figure:
    """One minus the accuracy, or a regression's mean absolute error."""
    metrics = report.overall.models[model].metrics
    if "accuracy" not in metrics:
        return metrics["mae"]
    figure = metrics["accuracy"]
    value, low, high = (None if one is None else 1 - one for one in (figure.value, figure.high, figure.low))
    return Figure(value, low, high, reason=figure.reason)
