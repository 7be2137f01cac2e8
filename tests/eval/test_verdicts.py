import numpy as np
import pytest

from shadowserve import DataError, ProjectError

from .tables import report, traffic


def comparison(columns, gate=None, **options):
    return report(columns, gate, **options)["comparisons"]["new"]


@pytest.mark.parametrize(
    ("columns", "gate", "verdict", "reason"),
    [
        (traffic(5000), {}, "promote", "gain in roc_auc: lower bound +0.0"),
        (traffic(5000, old=0.5, new=1.5), {}, "reject", "upper bound -0.0"),
        (traffic(5000, old=1, new=1), {}, "wait", "<= margin 0 <="),
        (traffic(5000), {"margin": 0.5}, "reject", "< margin 0.5"),
        (traffic(5000, old=1, new=1), {"margin": -0.05}, "promote", "> margin -0.05"),
        (traffic(5000), {"metric": "log_loss"}, "promote", "gain in log_loss: lower bound +"),
        (traffic(500, new=9), {}, "wait", "labelled rows 500 < min_rows 1,000"),
        (traffic(5000), {"min_per_class": 4000}, "wait", "rarer class"),
        (traffic(5000), {"guardrails": [{"metric": "recall", "min": 0.99}]}, "reject", "< 0.99, with the bound"),
        (
            traffic(5000),
            {"guardrails": [{"metric": "flagged_rate", "max": 0.9}, {"metric": "brier", "max_loss": 0}]},
            "promote",
            "loss in brier -",
        ),
        (traffic(5000), {"max_latency_ms": 1}, "wait", "not been measured"),
    ],
)
def test_the_verdict_follows_the_gate_and_shows_its_inequalities(columns, gate, verdict, reason):
    found = comparison(columns, gate)
    assert found["verdict"] == verdict
    assert any(reason in text for text in found["reasons"]), found["reasons"]


def test_wait_estimates_the_labels_still_needed():
    whole = traffic(60_000, seed=2, old=1, new=0.93)
    early = comparison({name: column[:2000] for name, column in whole.items()})
    gain = early["roc_auc"]
    assert early["verdict"] == "wait"
    assert early["labels_needed"] + 2000 == pytest.approx(
        2000 * (1.96 * gain["standard_error"] / gain["value"]) ** 2, rel=0.03
    )


def test_each_model_has_its_own_rows_and_failures_bar_promotion():
    columns = traffic(5000)
    columns["new"][:8] = np.nan
    found = report(columns)
    assert [found["models"][name]["rows"] for name in ("old", "new")] == [5000, 4992]
    shared = report({name: column[8:] for name, column in columns.items()})["comparisons"]["new"]
    assert found["comparisons"]["new"]["roc_auc"] == pytest.approx(shared["roc_auc"])
    assert (shared["verdict"], found["comparisons"]["new"]["verdict"]) == ("promote", "wait")


def test_segments_find_where_the_challenger_is_really_worse():
    columns, random = traffic(30_000), np.random.default_rng(1)
    columns["zone"] = random.choice([f"z{number}" for number in range(12)], 30_000).astype(object)
    columns["zone"][:10], columns["zone"][10:50] = "tiny", None
    columns["new"][columns["zone"] == "z3"] = random.random((columns["zone"] == "z3").sum())
    found = report(columns, {"guardrails": [{"by": "zone", "max_loss": 0.01}]}, by=["zone"])
    assert found["comparisons"]["new"]["worse_segments"] == [{"field": "zone", "value": "z3"}]
    assert found["comparisons"]["new"]["verdict"] == "reject"
    by_value = {one["value"]: one for one in found["segments"]}
    assert (by_value["tiny"]["comparisons"]["new"]["status"], by_value[None]["rows"]) == ("too few", 40)
    alone = report({name: column[columns["zone"] == "z5"] for name, column in columns.items()})
    assert by_value["z5"]["comparisons"]["new"]["roc_auc"] == pytest.approx(alone["comparisons"]["new"]["roc_auc"])


def test_segments_cross_fields_and_cut_numbers_and_times():
    columns = traffic(400) | {
        "age": np.arange(400) % 100,
        "it's": ["a", "b"] * 200,
        "day": ["2026-01-31", "2026-02-01"] * 200,
    }
    found = report(columns, by=["age:5,30", "AGE:q4", "it's+day:month"])["segments"]
    assert [(one["value"], one["rows"]) for one in found if one["field"] != "AGE:q4"] == [
        ("< 5", 20),
        ("5 to < 30", 100),
        (">= 30", 280),
        ("a + 2026-01", 200),
        ("b + 2026-02", 200),
    ]
    assert [one["rows"] for one in found if one["field"] == "AGE:q4"] == pytest.approx([100] * 4, abs=4)
    with pytest.raises(DataError, match="new:q5"):
        report(traffic(2000), by=["new"])


def test_agreement_needs_no_label():
    columns = {"y": [None] * 4, "old": [0.1, 0.9, 0.9, 0.2], "new": [0.1, 0.1, 0.2, 0.3]}
    found = report(columns)
    assert found["comparisons"]["new"]["agreement"].items() >= {"agreement": 0.5, "flips": {"1 -> not 1": 2}}.items()
    assert found["models"]["new"]["metrics"]["roc_auc"]["value"] is None
    assert found["rows"]["unlabelled"] == 4


def test_an_auc_below_chance_asks_about_the_positive_class():
    assert 'positive class, "0"?' in report(traffic(500), positive="0")["warnings"][0]


def test_labels_for_approved_rows_only_give_bounds_and_no_biased_number():
    columns = traffic(20_000)
    truth = comparison(columns)["accuracy"]["value"]
    found = report(columns | {"y": np.where(columns["old"] < 0.5, columns["y"], np.nan)})
    partial = found["comparisons"]["new"]
    assert (partial["verdict"], partial["roc_auc"]["value"], found["models"]["old"]["metrics"]["recall"]["value"]) == (
        "wait",
        None,
        None,
    )
    assert partial["bounds"]["low"] < truth < partial["bounds"]["high"]
    assert partial["bounds"]["unknown_share"] == np.mean((columns["old"] >= 0.5) & (columns["new"] < 0.5))
    known, unknown, level = (partial["bounds"][key] for key in ("known_gain", "unknown_share", "break_even"))
    assert known + unknown * (1 - 2 * level) == pytest.approx(0)


def test_a_gate_with_an_unknown_metric_lists_the_known_ones():
    with pytest.raises(ProjectError, match="roc_auc"):
        report(traffic(50), {"metric": "auc"})
