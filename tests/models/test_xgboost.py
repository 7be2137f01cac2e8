"""Generated XGBoost models against XGBoost, and damaged files."""

import json
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st

import shadowserve
from shadowserve.models.xgboost.objectives import OBJECTIVES

SHAPES = {
    "plain": {},
    "deep": {"max_depth": 14, "min_child_weight": 0, "lambda": 0},
    "leaf-wise": {"grow_policy": "lossguide", "max_leaves": 40, "max_depth": 0},
    "pruned": {"tree_method": "exact", "gamma": 0.5},
    "many thresholds": {"max_bin": 2048, "max_depth": 7, "min_child_weight": 0},
    "dart": {"booster": "dart", "rate_drop": 0.4},
    "forest": {"num_parallel_tree": 3, "subsample": 0.7},
    "linear": {"booster": "gblinear", "updater": "coord_descent"},
    "stumps that never split": {"min_child_weight": 1e9},
    "categorical": {"max_cat_to_onehot": 4},
    "vector leaves": {"multi_strategy": "multi_output_tree"},
}


def train(objective, shape, seed, rounds=10):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(1500, 4)).astype(np.float32)
    rows[:, 2], rows[:, 3] = random.integers(0, 3, 1500), random.integers(0, 40, 1500)
    signal = rows[:, 0] + np.sin(3 * rows[:, 1]) + (rows[:, 3] % 3 == 0) + rows[:, 2] / 2 + random.normal(size=1500) / 2
    rows[random.random(rows.shape) < 0.1] = np.nan
    labels = (
        np.digitize(signal, [0, 1.5])
        if "multi" in objective
        else signal > 0.5
        if objective.startswith(("binary", "rank", "reg:logi"))
        else np.exp(signal / 3)
    )
    kinds = ["q", "q", "c", "c"] if shape == "categorical" else None
    data = xgboost.DMatrix(rows, labels, feature_types=kinds, enable_categorical=True)
    data.set_info(label_lower_bound=labels, label_upper_bound=labels)
    settings = {
        "objective": objective,
        "nthread": 1,
        "seed": seed,
        "quantile_alpha": 0.3,
        "expectile_alpha": 0.3,
        "verbosity": 0,
    }
    with warnings.catch_warnings(action="ignore"):
        return (
            xgboost.train(settings | {"num_class": 3 * ("multi" in objective)} | SHAPES[shape], data, rounds),
            rows,
            kinds,
        )


def check(booster, rows, kinds, path, **options):
    rows = np.vstack([rows, np.nextafter(rows[:200], np.float32(-9)), np.nextafter(rows[:200], np.float32(9))])
    if kinds:
        rows[1500:, 2:] = np.random.default_rng(0).integers(-2, 70, (400, 2))
    booster.save_model(path)
    model = shadowserve.load(path)
    expected = booster.predict(xgboost.DMatrix(rows, feature_types=kinds, enable_categorical=True), **options)
    result = model.predict(rows)
    got = result.predictions.astype(float) if result.probabilities is None else result.probabilities
    np.testing.assert_allclose(got[:, 1] if got.ndim > expected.ndim else got, expected, rtol=1e-6, atol=1e-6)
    # Few rows walk the trees, and many sweep them.
    for size in (1, 7):
        parts = [model.predict(rows[start : start + size]).lines for start in range(0, 70, size)]
        np.testing.assert_array_equal(np.vstack(parts), result.lines[:70])


@pytest.mark.parametrize("objective", sorted(OBJECTIVES))
def test_every_objective_scores_as_xgboost_does(objective, tmp_path):
    try:
        trained = train(objective, "plain", 1)
    except xgboost.core.XGBoostError as error:
        assert "Unknown objective" in str(error)
        pytest.skip(f"XGBoost {xgboost.__version__} has no {objective}")
    check(*trained, tmp_path / "model.json")


@pytest.mark.parametrize("shape", SHAPES)
@settings(max_examples=4)
@given(
    st.sampled_from(["binary:logistic", "multi:softprob", "reg:squarederror"]),
    st.sampled_from(["json", "ubj"]),
    st.integers(0, 99),
)
def test_every_shape_scores_as_xgboost_does(tmp_path_factory, shape, objective, ending, seed):
    objective = "multi:softprob" if shape == "vector leaves" else objective
    check(
        *train(objective, shape, seed, 30 if shape == "many thresholds" else 10),
        tmp_path_factory.mktemp("m") / f"model.{ending}",
    )


@pytest.mark.parametrize("shape", ["plain", "forest", "dart"])
def test_scoring_stops_at_the_best_iteration(tmp_path, shape):
    booster, rows, kinds = train("multi:softprob", shape, 0)
    booster.set_attr(best_iteration="3")
    check(booster, rows, kinds, tmp_path / "model.json", iteration_range=(0, 4))


@pytest.mark.parametrize(
    ("key", "position", "value", "message"),
    [
        ("left_children", 0, 10_000, "does not exist"),
        ("left_children", 0, -7, "does not exist"),
        ("right_children", 1, 0, "circle"),
        ("split_indices", 0, 4, "feature that the model does not have"),
        ("split_indices", 0, -1, "feature that the model does not have"),
        ("split_type", 0, 1, "no categories"),
    ],
)
def test_a_tree_that_would_read_out_of_bounds_is_refused(tmp_path, key, position, value, message):
    document = json.loads(train("binary:logistic", "plain", 0, 2)[0].save_raw("json"))
    document["learner"]["gradient_booster"]["model"]["trees"][1][key][position] = value
    (tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.raises(shadowserve.ModelError, match=message):
        shadowserve.load(tmp_path / "model.json")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (pickle.dumps({}), "pickle"),
        (b"PK\x03\x04", "archive"),
        (b"age,income\n1,2\n", "is not PMML, XGBoost"),
        (b'{"a": 1}', "not an XGBoost model"),
        (b'{"learner": {"lear', "cut short"),
        (b'{"learner": 3}', "damaged"),
        (b'{"a":' * 100_000, "not valid JSON"),
        (b"{L\0\0\0\0\0\0\0\x01a[$d#L\x7f\0\0\0\0\0\0\0", "impossible length"),
        (b"{i\x01a" * 1000, "nested"),
        (b"\x08\x09\x12\xff\xff", "cut short"),
        (b"<html></html>", "begins with <html>"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistaken_file_is_refused_with_its_cause(tmp_path, content, message):
    (tmp_path / "model").write_bytes(content)
    with pytest.raises(shadowserve.ModelError, match=message):
        shadowserve.load(tmp_path / "model")


def test_several_targets_are_refused(tmp_path):
    xgboost.XGBRegressor(n_estimators=2).fit(np.eye(4), np.eye(4)[:, :2]).save_model(tmp_path / "model.json")
    with pytest.raises(shadowserve.ModelError, match="2 targets"):
        shadowserve.load(tmp_path / "model.json")


@pytest.mark.parametrize("key", ["values", "utf8_bytes"])
def test_category_names_are_read_under_each_versions_key(tmp_path, key):
    rows = pd.DataFrame({"size": np.arange(60.0), "kind": pd.Categorical(["x", "yz"] * 30)})
    fitted = xgboost.XGBClassifier(n_estimators=2, enable_categorical=True).fit(rows, [0, 1] * 30)
    document = json.loads(fitted.get_booster().save_raw("json"))
    encodings = [{"offsets": [], key: []}, {"offsets": [0, 1, 3], key: list(b"xyz")}]
    document["learner"]["gradient_booster"]["model"]["cats"]["enc"] = encodings
    (tmp_path / "model.json").write_text(json.dumps(document))
    found = shadowserve.load(tmp_path / "model.json").predict(rows.astype({"kind": str})).probabilities
    np.testing.assert_allclose(found, fitted.predict_proba(rows), atol=1e-6)
