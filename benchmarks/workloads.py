"""The made-up data and the models that several benchmarks share."""

import numpy as np
import pandas as pd
from xgboost import XGBClassifier

import shadowserve
from tests.lending import looping_graph


def sample(rows, features=30, seed=0, classes=2, missing=0.0):
    """Noisy labels from a rule with interactions, so that trees grow to their full depth."""
    random, rule = np.random.default_rng(seed), np.random.default_rng(features)
    values = random.standard_normal((rows, features), np.float32)
    signal = (
        values @ rule.normal(0, 2 / features**0.5, features) + values[:, 0] * values[:, 1] + np.sin(3 * values[:, 2])
    )
    signal += random.normal(0, 1, rows)
    if missing:
        values[random.random(values.shape, np.float32) < missing] = np.nan
    return values, np.digitize(signal, np.quantile(signal, np.arange(1, classes) / classes))


def frame(values):
    return pd.DataFrame(values, columns=[f"f{index}" for index in range(values.shape[1])])


def booster(seed=0):
    """The standard model: 300 trees of depth 6 on 30 features."""
    values, labels = sample(50_000, seed=seed)
    return XGBClassifier(n_estimators=300, max_depth=6, learning_rate=0.1).fit(frame(values), labels)


def pack_standard(project):
    """Three standard models, `first:1` to `third:1`, and `hanging:1`, which never answers a row that has `turns`."""
    common = {"project": project, "positive": 1, "trained_until": "2020-01-01", "announce": str}
    for seed, name in enumerate(("first", "second", "third")):
        shadowserve.pack(booster(seed), name=name, sample=frame(sample(500, seed=9)[0]), **common)
    shadowserve.pack(looping_graph(project / "hanging.onnx"), name="hanging", **common)


def requests(count):
    """Varied rows, with six decimals each, as callers would send them."""
    return frame(sample(count, seed=7)[0]).astype(float).round(6).to_dict("records")
