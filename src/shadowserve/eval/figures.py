"""A value and its standard error as a figure with an interval."""

from shadowserve.eval import intervals
from shadowserve.eval.results import Figure
from shadowserve.eval.tasks.base import Metric

_TOO_FEW = "there are too few entities for an interval"


def normal(value: float, error: float | None, metric: Metric, entities: int) -> Figure:
    if error is None:
        return Figure(value, None, None, reason=_TOO_FEW)
    low, high = value - intervals.Z * error, value + intervals.Z * error
    if (metric.low, metric.high) == (0, 1) and (value in (0, 1) or error < 1e-12):
        # No row shows any spread, which does not make the figure certain.
        lowest, highest = intervals.wilson(value, entities)
        low, high = min(low, lowest), max(high, highest)
    return Figure(value, max(low, metric.low), min(high, metric.high), error)


def difference(value: float, error: float | None) -> Figure:
    if error is None:
        return Figure(value, None, None, p=None, reason=_TOO_FEW)
    p = 2 * intervals.normal_tail(abs(value) / error) if error else float(value == 0)
    return Figure(value, value - intervals.Z * error, value + intervals.Z * error, error, p)
