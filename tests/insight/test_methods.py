import itertools

import numpy as np
import pytest
from sklearn import metrics

from shadowserve.insight import autoeval, confidence, diversity

from ..eval.tables import traffic
from ..support import run, run_json
from . import simulations


def test_sampling_disagreements_saves_labels_and_keeps_the_interval_honest():
    rows = traffic(100_000, old=0.3, new=0.1)
    rate, coverage, saving = simulations.sampled_comparison(200, rows["y"], rows["old"], rows["new"])
    assert 0.91 <= coverage <= 0.985
    assert saving >= 0.7 / rate > 10


def test_a_planted_slice_is_found_and_shuffled_errors_give_no_rule_or_cluster():
    assert simulations.slices_found(10, 0.2) >= 0.8
    assert simulations.slices_found(30, 0, count=4000) <= 0.1
    assert simulations.false_clusters(20, count=4000) <= 0.1


def test_the_frechet_distance_sees_correlation():
    white = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]]) * (3 / 4) ** 0.5
    first, second = (white @ np.linalg.cholesky([[1, link], [link, 1]]).T for link in (0.9, -0.9))
    assert autoeval.squared_frechet(first, second) == pytest.approx(2.256440, abs=1e-6)
    assert autoeval.squared_frechet(first, first + [3, 4]) == pytest.approx(25)  # noqa: RUF005


def test_cbpe_follows_a_shift_of_the_traffic_although_the_scores_are_not_calibrated():
    known, others = traffic(40_000), traffic(200_000, seed=1)
    hard = np.abs(others["new"] - 0.5) < 0.35
    scores, labels, ones = others["new"][hard] ** 3, others["y"][hard], np.ones(hard.sum())
    true = confidence.figures(scores, labels, ones, 0.1)
    assert true["roc_auc"] == pytest.approx(metrics.roc_auc_score(labels, scores))
    assert true["f1"] == pytest.approx(metrics.f1_score(labels, scores >= 0.1))
    assert confidence.estimated(known["new"] ** 3, known["y"], np.ones(40_000), scores, 0.1) == pytest.approx(
        true, abs=0.015
    )


def test_geometric_diversity_rises_with_the_classes_and_greedy_picks_maximise_each_step():
    assert np.all(np.diff(np.array(simulations.diversity_by_classes(4, size=40)["geometric"])[[0, 2, 9]]) > 0)
    points = np.random.default_rng(0).random((30, 5))
    chosen = diversity.most_diverse(points, 8)
    for count, other in itertools.product(range(8), set(range(30)) - set(chosen)):
        assert diversity.geometric(points[chosen[: count + 1]]) >= diversity.geometric(points[[*chosen[:count], other]])
    assert np.isfinite(diversity.geometric(np.ones((3000, 400))))


@pytest.mark.parametrize(
    ("humans", "training", "live", "expected"),
    [
        (["1%"], "8%", "10%", (0.07, 0.02, "avoidable bias")),
        (["7.5%"], "0.08", "0.1", (0.005, 0.02, "variance")),
        (["1%", "0.7%", "0.5%"], "0.7%", "0.8%", (0.002, 0.001, "avoidable bias")),
    ],
)
def test_avoidable_bias_and_variance(tmp_path, humans, training, live, expected):
    options = [*(f"--human={one}" for one in humans), f"--training={training}", f"--live={live}"]
    found = run_json("advise", *options, cwd=tmp_path)
    assert (found["avoidable_bias"], found["variance"], found["larger"]) == expected
    assert "like 0.9 or 90%" in run("advise", *options, "--human=low", cwd=tmp_path, status=2).stderr
