"""Time and memory to load large PMML files, and to score ten million rows from a file."""

import sys

import pyarrow as pa
import pyarrow.csv
from sklearn.ensemble import RandomForestClassifier
from xgboost import XGBClassifier

from tests.models import pmml_writer

from . import workloads
from .measuring import SHADOWSERVE, choose, cost, heading, line, scratch

_LOAD = "import shadowserve, sys; shadowserve.load(sys.argv[1])"


def loading():
    """From the interpreter's start to its exit."""
    documents = {
        f"A forest of {trees} trees": pmml_writer.forest_document(
            RandomForestClassifier(trees, max_depth=20, random_state=0, n_jobs=-1).fit(*workloads.sample(20_000))
        )
        for trees in (1, 28, 56, 112)
    }
    boosted = XGBClassifier(n_estimators=1500, max_depth=9, learning_rate=0.01).fit(*workloads.sample(10_000))
    documents["1,500 boosted trees"] = pmml_writer.booster_document(boosted.get_booster())
    heading("PMML file", "MB", "Seconds", "Peak MB", "Times its size")
    with scratch() as folder:
        for title, document in documents.items():
            size = (folder / "model.pmml").write_text(document) / 2**20
            spent = cost(sys.executable, "-c", _LOAD, folder / "model.pmml")
            line(
                title, f"{size:.0f}", f"{spent.seconds:.1f}", f"{spent.megabytes:.0f}", f"{spent.megabytes / size:.1f}"
            )


def streaming():
    heading("`predict`, 10 million rows of 30 features", "Seconds", "Peak MB")
    with scratch() as folder:
        workloads.booster().save_model(folder / "model.json")
        part = pa.table(workloads.frame(workloads.sample(500_000, seed=3)[0]).round(4))
        with pyarrow.csv.CSVWriter(folder / "rows.csv", part.schema) as writer:
            for _ in range(20):
                writer.write(part)
        for output in ("scores.csv", "scores.parquet"):
            spent = cost(*SHADOWSERVE, "predict", "model.json", "rows.csv", "--output", output, cwd=folder)
            assert "10,000,000" in spent.output
            line(f"CSV to {output}", f"{spent.seconds:.0f}", f"{spent.megabytes:.0f}")


if __name__ == "__main__":
    choose([loading, streaming])
