"""Trains and packs the example's three models. Run it from the project's folder: python models/train.py

It needs pandas. Each run adds a version; remove the three models' folders first to rebuild version 1.
"""

import tempfile
import xml.etree.ElementTree as xml
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
from onnx import TensorProto, helper, numpy_helper
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

import shadowserve

PROJECT = Path(__file__).resolve().parent.parent
TRAINED_UNTIL = "2009-05-31"
# `duration` is left out: it is known only after the call.
NUMBERS = ["age", "balance", "campaign", "pdays", "previous"]
CATEGORIES = ["job", "marital", "education", "housing", "loan", "contact", "poutcome"]


def encoder() -> ColumnTransformer:
    categories = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return ColumnTransformer([("numbers", StandardScaler(), NUMBERS), ("categories", categories, CATEGORIES)])


def write_pmml(model: LogisticRegression, indicators: list[tuple[str, str]], path: Path) -> None:
    """A logistic regression as a training platform exports it: without its normalization."""
    root = xml.Element("PMML", xmlns="http://www.dmg.org/PMML-4_4", version="4.4")
    xml.SubElement(root, "Header", description="Subscription to a term deposit")
    dictionary = xml.SubElement(root, "DataDictionary")
    regression = xml.SubElement(root, "RegressionModel", functionName="classification", normalizationMethod="logit")
    schema = xml.SubElement(regression, "MiningSchema")
    categories = {name: [value for field, value in indicators if field == name] for name, _ in indicators}
    for name, values in (dict.fromkeys(NUMBERS, ()) | categories | {"y": ["no", "yes"]}).items():
        kind = (
            {"optype": "categorical", "dataType": "string"}
            if values
            else {"optype": "continuous", "dataType": "double"}
        )
        field = xml.SubElement(dictionary, "DataField", name=name, **kind)
        for value in values:
            xml.SubElement(field, "Value", value=value)
        xml.SubElement(schema, "MiningField", name=name, usageType="target" if name == "y" else "active")
    table = xml.SubElement(regression, "RegressionTable", targetCategory="yes", intercept=str(model.intercept_[0]))
    for name, weight in zip(NUMBERS, model.coef_[0], strict=False):
        xml.SubElement(table, "NumericPredictor", name=name, coefficient=str(weight))
    for (name, value), weight in zip(indicators, model.coef_[0][len(NUMBERS) :], strict=True):
        xml.SubElement(table, "CategoricalPredictor", name=name, value=value, coefficient=str(weight))
    xml.SubElement(regression, "RegressionTable", targetCategory="no", intercept="0")
    xml.indent(root)
    xml.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def write_onnx(model: MLPClassifier, path: Path) -> None:
    arrays = {"w0": model.coefs_[0], "b0": model.intercepts_[0], "w1": model.coefs_[1], "b1": model.intercepts_[1]}
    nodes = [
        helper.make_node("Gemm", ["features", "w0", "b0"], ["sums"]),
        helper.make_node("Relu", ["sums"], ["hidden"]),
        helper.make_node("Gemm", ["hidden", "w1", "b1"], ["margin"]),
        helper.make_node("Sigmoid", ["margin"], ["probability"]),
    ]
    graph = helper.make_graph(
        nodes,
        "network",
        [helper.make_tensor_value_info("features", TensorProto.FLOAT, ["rows", model.n_features_in_])],
        [helper.make_tensor_value_info("probability", TensorProto.FLOAT, ["rows", 1])],
        [numpy_helper.from_array(array.astype(np.float32), name) for name, array in arrays.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path)


def main(scratch: Path) -> None:
    calls = pd.read_parquet(PROJECT / "models" / "bank_marketing.parquet")
    calls = calls[calls["date"].astype(str) <= TRAINED_UNTIL]
    rows, subscribed = calls[NUMBERS + CATEGORIES], (calls["y"] == "yes").astype(int)
    common = {"positive": "yes", "sample": rows, "trained_until": TRAINED_UNTIL, "project": PROJECT}

    # The champion: PMML, normalized from a table of statistics.
    statistics = rows[NUMBERS].astype(float).agg(["min", "max", "mean", "std"]).T
    statistics.to_csv(scratch / "stats.csv", index_label="field")
    indicators = [
        (name, value)
        for name in ("marital", "education", "housing", "loan", "contact")
        for value in sorted(set(rows[name]))
    ]
    scaled = (rows[NUMBERS] - statistics["min"]) / (statistics["max"] - statistics["min"])
    design = np.column_stack([scaled, *(rows[name] == value for name, value in indicators)])
    logistic = LogisticRegression(max_iter=1000).fit(design, subscribed)
    write_pmml(logistic, indicators, scratch / "scorecard.pmml")
    scores = logistic.predict_proba(design)[:, 1]
    shadowserve.pack(
        scratch / "scorecard.pmml",
        name="scorecard",
        stats=scratch / "stats.csv",
        scale="minmax",
        golden=scores,
        **common,
    )

    # A challenger: XGBoost at the end of a pipeline.
    boosted = make_pipeline(encoder(), XGBClassifier(n_estimators=60, max_depth=4, learning_rate=0.1, random_state=0))
    shadowserve.pack(boosted.fit(rows, subscribed), name="boosted", **common)

    # Another: an ONNX network behind a fitted transformer.
    transformer = encoder().fit(rows)
    network = MLPClassifier((16,), alpha=0.01, early_stopping=True, random_state=0).fit(
        transformer.transform(rows), subscribed
    )
    write_onnx(network, scratch / "network.onnx")
    scores = network.predict_proba(transformer.transform(rows))[:, 1]
    shadowserve.pack(
        scratch / "network.onnx", name="network", preprocess=transformer, classes=["no", "yes"], golden=scores, **common
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
