import numpy as np
import pytest
from sklearn import metrics

from shadowserve.eval.certificates import allowed_errors
from shadowserve.eval.objectives import Objective, parse_costs

from .tables import threshold, traffic

ROWS = traffic(20_000, new=0)


def test_a_false_positive_ceiling_flags_above_the_fifth_highest_of_a_thousand():
    assert allowed_errors(1000, 0.01) == 4
    found = threshold({"y": [0] * 1000 + [1], "new": np.arange(1001.0)}, Objective("fpr", 0.01))
    assert (found.threshold, found.naive) == (np.nextafter(995, 996), 990)


@pytest.mark.parametrize(
    ("kind", "target", "side"), [("precision", 0.9, 1), ("recall", 0.8, 1), ("fpr", 0.05, -1), ("rate", 0.1, -1)]
)
def test_the_naive_threshold_just_meets_the_target_and_the_certified_one_has_room(kind, target, side):
    found = threshold(ROWS, Objective(kind, target))
    assert 0 <= side * (found.at_naive[kind] - target) < 0.001 < side * (found.at_threshold[kind] - target) < 0.03
    flagged = ROWS["new"] >= found.threshold
    assert found.at_threshold["precision"] == pytest.approx(metrics.precision_score(ROWS["y"], flagged))
    assert found.at_threshold["rate"] == flagged.mean()


def test_too_few_labels_certify_nothing_and_say_how_many_more():
    found = threshold({name: column[:150] for name, column in ROWS.items()}, Objective("precision", 0.9))
    assert (found.threshold, found.naive is not None) == (None, True)
    assert f"{found.labels_needed:,} more labels" in found.reason


def test_repeats_of_an_entity_add_no_certainty():
    once = {name: column[:1500] for name, column in ROWS.items()} | {"e": np.arange(1500)}
    repeated = {name: np.tile(column, 10) for name, column in once.items()}
    assert (
        threshold(repeated, Objective("recall", 0.8), entity="e").threshold
        == threshold(once, Objective("recall", 0.8)).threshold
    )


def test_uneven_labels_certify_nothing():
    approved = ROWS | {"y": np.where(ROWS["old"] < 0.5, ROWS["y"], np.nan)}
    assert "depend on the decision" in threshold(approved, Objective("recall", 0.5)).reason
    assert "unevenly" in threshold(ROWS | {"w": 1 + ROWS["old"]}, Objective("recall", 0.5), weight="w").reason


def test_costs_of_one_to_five_give_a_sixth_inside_the_flat_region():
    found = threshold(traffic(200_000, new=0), Objective("costs", costs=parse_costs("fp=1,fn=5")))
    assert found.threshold == pytest.approx(1 / 6, abs=0.02)
    assert found.flat_region[0] < 1 / 6 < found.flat_region[1]


def test_costs_by_amount_and_f1_find_the_true_optimum():
    small = {name: column[:300] for name, column in ROWS.items()} | {"loan": np.random.default_rng(0).gamma(2, 50, 300)}
    y, scores = small["y"], small["new"]
    costs = {
        cut: np.mean(20 * ((scores >= cut) & (y == 0)) + 0.4 * small["loan"] * ((scores < cut) & (y == 1)))
        for cut in scores
    }
    found = threshold(small, Objective("costs", costs=parse_costs("fp=20, fn=0.4*loan")))
    assert (found.naive, found.at_naive["cost"]) == (min(costs, key=costs.get), pytest.approx(min(costs.values())))
    assert threshold(small, Objective("f1")).at_naive["f1"] == pytest.approx(
        max(metrics.f1_score(y, scores >= cut) for cut in scores)
    )


def test_the_champions_volume_is_matched():
    assert (ROWS["new"] >= threshold(ROWS, Objective("volume")).threshold).sum() == (ROWS["old"] >= 0.5).sum()
