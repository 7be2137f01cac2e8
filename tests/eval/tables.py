"""Evaluates arrays the way users' tables are evaluated: through a file."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet

from shadowserve.config.evaluation import Gate
from shadowserve.eval import evaluation
from shadowserve.eval.options import TableOptions
from shadowserve.eval.tables import table_rows
from shadowserve.eval.thresholds import choose_threshold


@contextmanager
def rows_of(columns, by=(), amounts=(), **options):
    with tempfile.TemporaryDirectory() as folder:
        pyarrow.parquet.write_table(pa.table(columns), path := Path(folder, "scores.parquet"))
        scores = [name for name in ("old", "new", "third") if name in columns]
        with table_rows(path, TableOptions("y", scores, **options), by, amounts) as rows:
            yield rows


def report(columns, gate=None, **options):
    with rows_of(columns, **options) as rows:
        document = evaluation.evaluate(rows, Gate(**gate or {})).document()
    return msgspec.json.decode(msgspec.json.encode(document, enc_hook=lambda number: number.item()))


def threshold(columns, objective, **options):
    with rows_of(columns, amounts=objective.amounts, **options) as rows:
        return choose_threshold(rows, rows.models[-1], objective)


def sigmoid(margins):
    return 1 / (1 + np.exp(-margins))


def traffic(count, seed=0, old=1.5, new=0.5):
    """Labels, and two models' views of the truth through so much noise."""
    random = np.random.default_rng(seed)
    truth = random.normal(-1, 2, count)
    noisy = {name: sigmoid(truth + random.normal(0, noise, count)) for name, noise in (("old", old), ("new", new))}
    return {"y": (random.random(count) < sigmoid(truth)).astype(int), **noisy}
