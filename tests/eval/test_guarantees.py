"""Small, seeded runs of the simulations. Their limits leave room for the chance in so few runs."""

import numpy as np
import pytest

from . import simulations
from .tables import traffic


@pytest.mark.parametrize("design", ["independent", "entities", "weights"])
def test_intervals_hold_the_true_difference_nineteen_times_in_twenty(design):
    for metric, covered in simulations.coverage(300, design, new_noise=1).items():
        assert 0.91 <= covered <= 0.985, metric


def test_they_would_not_if_entities_were_ignored():
    assert simulations.coverage(100, "entities ignored", new_noise=1)["roc_auc"] < 0.9


def test_equal_segments_seldom_raise_an_alarm():
    assert simulations.false_segment_alarms(60, segments=20) <= 0.1


def test_daily_looks_seldom_promote_an_equal_model_and_do_promote_a_better_one():
    assert simulations.daily_promotions(50, "accuracy", days=12) <= 0.04
    assert simulations.daily_promotions(20, "accuracy", gain=0.01, days=12) >= 0.85


@pytest.mark.parametrize("objective", [("precision", 0.9), ("recall", 0.8), ("fpr", 0.05), ("rate", 0.1)])
@pytest.mark.parametrize("repeats", [1, 5])
def test_a_certified_threshold_seldom_misses_and_a_naive_one_often_does(objective, repeats):
    rows = traffic(100_000, new=0)
    labels = rows["y"].astype(np.bool_)
    misses, recall, naive_misses, _ = simulations.threshold_misses(120, labels, rows["new"], objective, 3000, repeats)
    assert misses <= 0.1 < 0.3 < naive_misses
    assert recall > 0.1


def test_bounds_from_approved_rows_always_hold_the_truth():
    assert simulations.approved_only_bounds_hold(30) == 1
