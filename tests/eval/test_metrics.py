import csv
import re
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from shadowserve import DataError
from shadowserve.eval import engine, intervals, tables

from ..support import reference
from .tables import report, traffic


def oracle(y, scores, weights):
    flagged, options = scores >= 0.5, {"sample_weight": weights}
    ratio = options | {"zero_division": np.nan}
    figures = {
        "accuracy": metrics.accuracy_score(y, flagged, **options),
        "precision": metrics.precision_score(y, flagged, **ratio),
        "recall": metrics.recall_score(y, flagged, **ratio),
        "specificity": metrics.recall_score(y, flagged, pos_label=0, **ratio),
        "f1": metrics.f1_score(y, flagged, **ratio),
        "log_loss": metrics.log_loss(y, scores, labels=[0, 1], **options),
        "brier": metrics.brier_score_loss(y, scores, pos_label=1, **options),
        "flagged_rate": np.average(flagged, weights=weights),
    }
    if len(set(y)) == 1:
        return figures | dict.fromkeys(["roc_auc", "average_precision", "ks"], np.nan)
    fpr, recall, _ = metrics.roc_curve(y, scores, **options)
    ranked = {
        "roc_auc": metrics.roc_auc_score(y, scores, **options),
        "average_precision": metrics.average_precision_score(y, scores, **options),
    }
    return figures | ranked | {"ks": np.abs(recall - fpr).max()}


SCORES = st.one_of(st.sampled_from([0.0, 0.25, 0.5, 1.0]), st.floats(0, 1))


@settings(max_examples=120)
@given(st.lists(st.tuples(st.integers(0, 1), SCORES, st.floats(0.1, 9)), min_size=1, max_size=40), st.booleans())
def test_binary_figures_are_scikit_learns(lines, weighted):
    y, scores, weights = map(np.array, zip(*lines, strict=True))
    found = report({"y": y, "old": scores, "w": weights}, weight="w" if weighted else None)["models"]["old"]
    for name, expected in oracle(y, scores, weights if weighted else None).items():
        figure = found["metrics"][name]
        if np.isnan(expected):
            assert (figure["value"], bool(figure["reason"])) == (None, True)
        else:
            assert figure["value"] == pytest.approx(expected, abs=1e-9), name
            assert figure["low"] is None or figure["low"] - 1e-12 <= figure["value"] <= figure["high"] + 1e-12
    cells = metrics.confusion_matrix(y, scores >= 0.5, labels=[0, 1]).ravel().tolist()
    assert found["confusion"] == dict(zip(("tn", "fp", "fn", "tp"), cells, strict=True))
    sweep, mass = found["sweep"], weights if weighted else np.ones(len(y))
    assert sweep["threshold"] == sorted(set(scores), reverse=True)
    assert sweep["tp"] == pytest.approx([mass[(scores >= cut) & (y == 1)].sum() for cut in sweep["threshold"]])
    assert sweep["fp"] == pytest.approx([mass[(scores >= cut) & (y == 0)].sum() for cut in sweep["threshold"]])


@settings(max_examples=30)
@given(
    st.lists(st.tuples(st.sampled_from("abcd"), st.sampled_from("abce"), st.floats(0.1, 9)), min_size=1, max_size=40)
)
def test_multiclass_figures_are_scikit_learns(lines):
    y, guesses, weights = map(list, zip(*lines, strict=True))
    found = report({"y": y, "old": guesses, "w": weights}, task="multiclass", weight="w")["models"]["old"]
    with warnings.catch_warnings(action="ignore"):
        assert found["confusion"]["matrix"] == metrics.confusion_matrix(y, guesses).tolist()
    for average in ("macro", "weighted"):
        expected = metrics.precision_recall_fscore_support(
            y, guesses, average=average, sample_weight=weights, zero_division=0
        )
        assert [
            found["metrics"][f"{average}_{name}"]["value"] for name in ("precision", "recall", "f1")
        ] == pytest.approx(expected[:3], abs=1e-9)


@settings(max_examples=10)
@given(st.integers(0, 99), st.sampled_from([0, 1e9]))
def test_regression_figures_are_scikit_learns(seed, offset):
    y, guesses, weights = np.random.default_rng(seed).gamma(2, size=(3, 50)) + np.array([[offset], [offset], [0]])
    found = report({"y": y, "old": guesses, "w": weights}, task="regression", weight="w")["models"]["old"]["metrics"]
    for name, function in (
        ("mae", metrics.mean_absolute_error),
        ("rmse", metrics.root_mean_squared_error),
        ("r2", metrics.r2_score),
    ):
        assert found[name]["value"] == pytest.approx(function(y, guesses, sample_weight=weights), abs=1e-9)


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_each_standard_error_is_that_of_the_figures_own_gradient(task):
    """Nudging a row's weight moves a figure by that row's influence."""
    columns, random = traffic(24, seed=3), np.random.default_rng(0)
    if task == "multiclass":
        columns = {name: random.integers(0, 3, 24) for name in columns}
    columns |= {"e": np.arange(24) // 2, "w": random.uniform(1, 2, 24)}

    def figures(weights):
        found = report(columns | {"w": weights}, task=task, weight="w", entity="e")
        return {
            (kind, name): source[name]
            for kind, source in enumerate([found["models"]["new"]["metrics"], found["comparisons"]["new"]])
            for name in found["models"]["new"]["metrics"]
        }

    base, step = figures(columns["w"]), 1e-6
    nudged = [figures(columns["w"] * (1 + step * (columns["e"] == entity))) for entity in range(12)]
    for key, figure in base.items():
        gradient = np.array([(one[key]["value"] - figure["value"]) / step for one in nudged])
        assert figure.get("standard_error", 0) == pytest.approx(np.sqrt(12 / 11 * gradient @ gradient), abs=1e-5), key


@pytest.mark.parametrize(
    ("y", "scores", "expected"),
    [
        ([0] * 99 + [1], [0] * 100, {"accuracy": 0.99, "recall": 0, "precision": None}),
        (
            [1] * 10 + [0] * 3 + [1] * 8 + [0] * 45,
            [1] * 13 + [0] * 53,
            {"precision": 0.769231, "recall": 0.555556, "f1": 0.645161},
        ),
        ([0, 1] * 5, np.linspace(1, 0.1, 10), {"roc_auc": 0.4, "average_precision": 0.5}),
        ([0, 1], [0.5, 0.5], {"roc_auc": 0.5}),
    ],
)
def test_worked_values(y, scores, expected):
    found = report({"y": y, "old": scores})["models"]["old"]["metrics"]
    assert {name: found[name]["value"] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_worked_animals():
    pairs = (
        [("cat", "cat")] * 10
        + [("dog", "cat")] * 3
        + [("cat", "pig")] * 8
        + [("dog", "dog")] * 35
        + [("pig", "dog")] * 10
    )
    found = report(dict(zip(("y", "old"), zip(*pairs, strict=True), strict=True)), task="multiclass")["models"]["old"]
    assert found["metrics"]["accuracy"]["value"] == pytest.approx(0.681818, abs=1e-6)
    assert found["per_class"]["cat"]["f1"]["value"] == pytest.approx(0.645161, abs=1e-6)


def published(case, given_input):
    numbers = list(map(int, re.findall(r"\b\d+\b", given_input)))
    if case in ("wilson", "clopper_pearson"):
        low, high = (
            intervals.wilson(numbers[0] / numbers[1], numbers[1])
            if case == "wilson"
            else intervals.clopper_pearson(*numbers)
        )
        return {"ci_low": low, "ci_high": high}
    if case in ("mcnemar", "tango"):
        new, old = (np.repeat(pattern, numbers) for pattern in ([1, 1, 0, 0], [1, 0, 1, 0]))
        found = report({"y": np.ones(len(new), int), "old": old, "new": new})["comparisons"]["new"]
        test = intervals.mcnemar(found["only_challenger_right"], found["only_champion_right"])
        return vars(test) | {
            "chi2_uncorrected": test.chi_square,
            "p_mid": found["accuracy"]["p"],
            "ci_low": found["accuracy"]["low"],
            "ci_high": found["accuracy"]["high"],
        }
    with reference("data", "aSAH.csv").open() as file:
        patients = list(csv.DictReader(file))
    markers = dict(zip(("new", "old"), (given_input.split()[1].split("-") * 2)[:2], strict=True))
    found = report(
        {"y": [one["outcome"] for one in patients]}
        | {key: [float(one[name]) for one in patients] for key, name in markers.items()},
        positive="Poor",
    )
    gap = found["comparisons"]["new"]["roc_auc"]
    return {
        "auc": found["models"]["new"]["metrics"]["roc_auc"]["value"],
        "z": gap["value"] / (gap.get("standard_error") or 1),
        "p": gap["p"],
        "ci_low": gap["low"],
        "ci_high": gap["high"],
    }


def test_published_values_are_reproduced():
    with reference("data", "reference_values.csv").open() as file:
        for line in csv.DictReader(file):
            got = published(line["case"], line["input"])[line["quantity"]]
            assert got == pytest.approx(float(line["expected"]), abs=float(line["abs_tol"])), line


def test_many_batches_and_binned_scores_stay_within_the_stated_bound(monkeypatch):
    columns = traffic(300_000)
    columns["old"] -= 0.5
    exact = report(columns)["models"]["old"]
    assert exact["metrics"]["roc_auc"]["value"] == pytest.approx(
        metrics.roc_auc_score(columns["y"], columns["old"]), abs=1e-12
    )
    assert exact["metrics"]["ks"]["value"] == pytest.approx(
        stats.ks_2samp(*(columns["old"][columns["y"] == side] for side in (0, 1))).statistic
    )
    monkeypatch.setattr(tables, "EXACT_SCORES", 10)
    monkeypatch.setattr(engine, "BINNED_SCORES", 3000)
    binned = report(columns)["models"]["old"]
    assert binned["confusion"] == exact["confusion"]
    for name in ("roc_auc", "average_precision", "ks"):
        error = abs(binned["metrics"][name]["value"] - exact["metrics"][name]["value"])
        assert 0 < error <= binned["binned"][f"{name}_error_bound"] < 0.02
    assert binned["metrics"]["roc_auc"]["standard_error"] == pytest.approx(
        exact["metrics"]["roc_auc"]["standard_error"], rel=1e-3
    )
    assert binned["sweep"]["tp"][::97] == [
        ((columns["old"] >= cut) & (columns["y"] == 1)).sum() for cut in binned["sweep"]["threshold"][::97]
    ]


@pytest.mark.parametrize(
    "reshape",
    [
        lambda scores: 1 - (1 - scores) ** 9,  # crowded against one end
        lambda scores: scores.round(5),  # ties between the classes
        lambda scores: (scores - 0.5) * 1e300,
        lambda scores: scores * 1e-305,
    ],
)
def test_many_distinct_scores_give_delongs_interval_however_they_are_spread(reshape):
    rows = traffic(120_000, seed=5)
    is_positive, places = rows["y"] == 1, []
    for name in ("old", "new"):
        rows[name] = scores = reshape(rows[name])
        ranks, own, others = (stats.rankdata(part) for part in (scores, scores[is_positive], scores[~is_positive]))
        places.append(((ranks[is_positive] - own) / len(others), 1 - (ranks[~is_positive] - others) / len(own)))
    variance = sum(np.var(new - old, ddof=1) / len(old) for old, new in zip(*places, strict=True))
    found = report(rows)
    difference, figures = found["comparisons"]["new"]["roc_auc"], found["models"]["new"]["metrics"]
    assert (difference["high"] - difference["value"]) / 1.959963985 == pytest.approx(variance**0.5, rel=1e-7)
    assert figures["roc_auc"]["value"] == pytest.approx(places[1][0].mean(), abs=1e-12)
    expected = metrics.average_precision_score(rows["y"], stats.rankdata(rows["new"]))
    assert figures["average_precision"]["value"] == pytest.approx(expected, abs=1e-12)


def test_crossed_segments_keep_any_text():
    texts = ["it's", "a\0b", None]
    found = report(traffic(60) | {"zone": texts * 20, "kind": ["x"] * 60}, by=["zone+kind"])
    assert {one["value"]: one["rows"] for one in found["segments"]} == {
        "it's + x": 20,
        "a\0b + x": 20,
        "(missing) + x": 20,
    }


def test_a_table_too_large_to_hold_gives_the_same_figures_and_the_same_refusal(monkeypatch):
    columns = traffic(300_000)
    held = report(columns)["models"]["old"]
    monkeypatch.setattr(tables, "_HELD_BYTES", 1000)
    copied = report(columns)["models"]["old"]
    assert copied["confusion"] == held["confusion"]
    assert copied["metrics"]["roc_auc"] == pytest.approx(held["metrics"]["roc_auc"])
    columns["old"][-1] = np.inf
    with pytest.raises(DataError, match="infinite"):
        report(columns)
