"""Bank Marketing through a real log, for the tests and the benchmarks."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBClassifier

import shadowserve
from shadowserve.monitoring.passes import run_pass
from shadowserve.project import Project

from ..store.logs import Log
from ..support import ROOT, write_service

NUMBERS = ["age", "balance", "campaign", "pdays", "previous"]
CATEGORIES = ["job", "marital", "education", "housing", "loan", "contact", "poutcome"]


def replay(folder, seed=None, trained=10_000, looks=(45_211,)):
    """Trains on the first calls and serves the rest, in date order or shuffled. Gives each alert that fired."""
    calls = pd.read_parquet(ROOT / "models/bank_marketing.parquet")
    calls = calls if seed is None else calls.iloc[np.random.default_rng(seed).permutation(len(calls))]
    inputs, labels = calls[NUMBERS + CATEGORIES], calls["y"].tolist()
    steps = make_column_transformer(("passthrough", NUMBERS), (OneHotEncoder(handle_unknown="ignore"), CATEGORIES))
    fitted = make_pipeline(steps, XGBClassifier(n_estimators=30, max_depth=3, n_jobs=1))
    fitted.fit(inputs[:trained], calls["y"][:trained] == "yes")
    shadowserve.pack(fitted, name="m", sample=inputs[:trained], positive="yes", project=folder, announce=str)
    write_service(folder, "deposits", 'champion: {model: "m:1", threshold: 0.2}')
    write_service(folder, "deposits", "segments: [job, marital]", "eval")
    fired = []
    with Log(folder, "deposits") as log:
        for start, end in zip((trained, *looks), looks, strict=False):
            ids = list(map(str, range(start, end)))
            log.write(ids, inputs[start:end].to_dict("records"))
            log.label(ids, labels[start:end])
            fired += run_pass(Project(folder), (), None).fired
    return fired
