"""Closes the loop: retrain on the log's mature labels, judge on later rows, and promote if the gate agrees.

Run it in the project that `shadowserve demo` made: python retrain.py
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBClassifier

import shadowserve

ENDPOINT, POSITIVE = "deposits", "yes"
NUMBERS = ["age", "balance", "campaign", "pdays", "previous"]
CATEGORIES = ["job", "marital", "education", "housing", "loan", "contact", "poutcome"]


def command(*arguments: str) -> bytes:
    return subprocess.run([sys.executable, "-m", "shadowserve", *arguments], check=True, stdout=subprocess.PIPE).stdout


with tempfile.TemporaryDirectory() as folder:
    command("export", ENDPOINT, path := str(Path(folder, "training.parquet")), "--training")
    rows = pd.read_parquet(path)

# The later rows are held back. The gate uses only rows after `trained_until`.
until = rows["time"].quantile(0.4, interpolation="lower")
earlier = rows[rows["time"] <= until]
inputs = earlier[NUMBERS + CATEGORIES]
steps = make_column_transformer(("passthrough", NUMBERS), (OneHotEncoder(handle_unknown="ignore"), CATEGORIES))
pipeline = make_pipeline(steps, XGBClassifier(n_estimators=80, max_depth=3, learning_rate=0.1))
pipeline.fit(inputs, earlier["label"] == POSITIVE)
model = shadowserve.pack(pipeline, name="retrained", sample=inputs, positive=POSITIVE, trained_until=until)

command("backfill", ENDPOINT, model.name)
comparison = json.loads(command("evaluate", ENDPOINT, "--json"))["comparisons"][model.name]
print(f"{model.name}: {comparison['verdict']}", *comparison["reasons"], sep="\n  ")
if comparison["verdict"] == "promote":
    print(command("promote", ENDPOINT, model.name, "--reason=retrained on the log").decode(), end="")
