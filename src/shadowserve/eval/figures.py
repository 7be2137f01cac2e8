"""A value and its standard error as a figure with an interval."""

from shadowserve.eval import intervals
from shadowserve.eval.results import Figure
from shadowserve.eval.tasks.base import Metric


def normal(value: float, error: float | None, metric: Metric) -> Figure:
    if error is None:
        return Figure(value, None, None, reason="there are too few entities for an interval")
    return Figure(
        value, max(value - intervals.Z * error, metric.low), min(value + intervals.Z * error, metric.high), error
    )


def difference(value: float, error: float | None) -> Figure:
    if error is None:
        return Figure(value, None, None, p=None, reason="there are too few entities for an interval")
    p = 2 * intervals.normal_tail(abs(value) / error) if error else float(value == 0)
    return Figure(value, value - intervals.Z * error, value + intervals.Z * error, error, p)
