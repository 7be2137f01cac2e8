"""`model.predict` beside the training libraries, ONNX Runtime and the PMML engines. THREADS is 1 unless it is set."""

import os

import lightgbm
import numpy as np
import onnxmltools
import onnxruntime
import pandas as pd
import skl2onnx
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn.ensemble import RandomForestClassifier
from xgboost import XGBClassifier

import shadowserve
from tests.models import pmml_writer

from . import workloads
from .measuring import choose, heading, line, race, scratch

THREADS = int(os.environ.get("THREADS", 1))
MILLION = 1_000_000


def loaded(name, content):
    with scratch() as folder:
        (folder / name).write_bytes(content)
        model = shadowserve.load(folder / name)
    model.threads = THREADS
    return model


def runtime(graph):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    # An idle thread that spins would take a core from the next contestant.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda values: session.run(["probabilities"], {"x": values})[0]


def xgboost_contest(fitted, with_onnx=True):
    booster = fitted.get_booster()
    booster.set_param({"nthread": THREADS})
    ours = loaded("model.ubj", booster.save_raw("ubj"))
    peers = {"XGBoost": lambda values: booster.inplace_predict(values, validate_features=False)}
    if with_onnx:
        inputs = [("x", FloatTensorType([None, booster.num_features()]))]
        peers["ONNX Runtime"] = runtime(onnxmltools.convert_xgboost(fitted, initial_types=inputs))
    return ours, peers


def check(ours, peers, values):
    """A race means nothing unless everyone gives the same answer."""
    expected = ours.predict(values).probabilities[:, -1]
    for name, peer in peers.items():
        given = np.asarray(peer(values)).reshape(len(values), -1)[:, -1]
        assert np.quantile(np.abs(given - expected), 0.99) < 1e-5, name


def standard():
    """300 trees of depth 6, on 30 features."""
    import jpmml_evaluator
    import pypmml

    fitted, values = workloads.booster(), workloads.sample(MILLION, seed=5)[0]
    ours, peers = xgboost_contest(fitted)
    document = pmml_writer.booster_document(fitted.get_booster()).encode()
    as_pmml = loaded("model.pmml", document)
    for model in (ours, as_pmml):
        check(model, peers, values[:1000])
    table, arrays = workloads.frame(values), [values[at : at + 1] for at in range(500)]
    rows = table[:500].astype(float).to_dict("records")
    models = {"Shadowserve": ours.predict, "Shadowserve, PMML": as_pmml.predict}
    bulk = race({name: lambda call=call: call(values) for name, call in (models | peers).items()}, 3)
    bulk = {name: seconds / MILLION for name, seconds in bulk.items()}
    calls = {name: lambda call=call: list(map(call, rows)) for name, call in models.items()}
    calls |= {name: lambda call=call: list(map(call, arrays)) for name, call in peers.items()}
    single = {name: seconds / len(rows) for name, seconds in race(calls).items()}

    with scratch() as folder:
        (path := folder / "model.pmml").write_bytes(document)
        jpmml, other = jpmml_evaluator.make_evaluator(str(path), backend="jpype"), pypmml.Model.fromFile(str(path))
    engines = {"JPMML-Evaluator": (jpmml.evaluateAll, jpmml.evaluate), "pypmml": (other.predict, other.predict)}
    for name, (many, one) in engines.items():
        found = race({"bulk": lambda call=many: call(table[:5000]), "one": lambda call=one: list(map(call, rows))}, 3)
        bulk[name], single[name] = found["bulk"] / 5000, found["one"] / len(rows)

    heading("Engine", "Bulk, µs a row", "Against Shadowserve", "One row, µs", "Against Shadowserve")
    for name in bulk:
        cells = [(f"{one[name] * 1e6:,.2f}", f"{one[name] / one['Shadowserve']:,.2f}") for one in (bulk, single)]
        line(name, *cells[0], *cells[1])


def deep_forest():
    fitted = RandomForestClassifier(100, max_depth=20, random_state=0, n_jobs=-1).fit(*workloads.sample(20_000))
    fitted.n_jobs = THREADS
    values = workloads.sample(MILLION, seed=5)[0]
    graph = skl2onnx.convert_sklearn(
        fitted, initial_types=[("x", skl2onnx.common.data_types.FloatTensorType([None, 30]))], options={"zipmap": False}
    )
    ours = loaded("model.pmml", pmml_writer.forest_document(fitted).encode())
    return ours, {"scikit-learn": fitted.predict_proba, "ONNX Runtime": runtime(graph)}, values


def leaf_wise():
    fitted = lightgbm.LGBMClassifier(n_estimators=200, num_leaves=127, verbose=-1).fit(*workloads.sample(50_000))
    graph = onnxmltools.convert_lightgbm(fitted, initial_types=[("x", FloatTensorType([None, 30]))], zipmap=False)
    peers = {
        "LightGBM": lambda values: fitted.booster_.predict(values, num_threads=THREADS),
        "ONNX Runtime": runtime(graph),
    }
    ours = loaded("model.pmml", pmml_writer.lightgbm_document(fitted.booster_).encode())
    return ours, peers, workloads.sample(MILLION, seed=5)[0]


def ten_classes():
    fitted = XGBClassifier(n_estimators=60, max_depth=5).fit(*workloads.sample(20_000, classes=10, missing=0.05))
    return *xgboost_contest(fitted), workloads.sample(MILLION, seed=5, missing=0.05)[0]


def categorical():
    def table(rows, seed):
        values, labels = workloads.sample(rows, 20, seed)
        columns = workloads.frame(values)
        for name, size in zip(columns, (4, 8, 12, 20, 30, 50, 100, 200), strict=False):
            codes = (columns[name].rank(pct=True) * size * 0.999).astype(int) * 7 % size
            columns[name] = pd.Categorical.from_codes(codes, [f"kind {code}" for code in range(size)])
        return columns, labels

    fitted = XGBClassifier(n_estimators=200, max_depth=6, enable_categorical=True).fit(*table(50_000, 0))
    return *xgboost_contest(fitted, with_onnx=False), table(MILLION, 5)[0]


def wide():
    fitted = XGBClassifier(n_estimators=200, max_depth=7).fit(*workloads.sample(10_000, 500))
    return *xgboost_contest(fitted), workloads.sample(MILLION, 500, seed=5)[0]


SHAPES = {
    "A forest of 100 trees, depth 20": deep_forest,
    "LightGBM, 200 trees of 127 leaves": leaf_wise,
    "10 classes, 600 trees, with gaps": ten_classes,
    "8 categorical features, as a DataFrame": categorical,
    "500 features, 200 trees of depth 7": wide,
}


def shapes():
    """How many times as fast as the fastest peer, at each size of batch. Small batches take their turns."""
    sizes = (1, 32, 1000, MILLION)
    heading("Model", *(f"{size:,} rows" for size in sizes))
    for title, build in SHAPES.items():
        ours, peers, values = build()
        check(ours, peers, values[:1000])
        cells = []
        for size in sizes:
            batches = [values[start : start + size] for start in range(0, min(50 * size, 10_000), size)]
            contestants = {"ours": ours.predict} | peers
            found = race({name: lambda c=call, b=batches: list(map(c, b)) for name, call in contestants.items()}, 3)
            fastest = min(peers, key=found.get)
            each = found["ours"] / len(batches) / size
            cells.append(f"{found[fastest] / found['ours']:.1f} times {fastest} ({each * 1e6:.1f} µs)")
        line(title, *cells)


if __name__ == "__main__":
    choose([standard, shapes])
