"""A small made-up lending project with every kind of model, which most tests copy."""

import numpy as np
import onnx
import pandas as pd
from onnx import TensorProto, helper, numpy_helper
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier, XGBRegressor

import shadowserve

from .models.pmml_text import document

INPUTS = ["income", "age", "dti"]
ROW = {"income": 50000, "age": 30, "dti": 0.4, "region": "north"}


def applicants(count, seed=0):
    random = np.random.default_rng(seed)
    rows = pd.DataFrame({"income": random.gamma(4, 13000, count).round(), "age": random.integers(19, 75, count)})
    rows["dti"] = np.where(random.random(count) < 0.15, np.nan, random.random(count).round(3))
    rows["region"] = random.choice(["north", "south", "NA"], count)
    risk = 3 * rows["dti"].fillna(1.0) - rows["income"] / 40000 - 0.6 + 1.5 * (rows["region"] == "south")
    return rows, (random.random(count) < 1 / (1 + np.exp(-risk))).astype(int).to_numpy()


def as_requests(rows):
    return [{name: value for name, value in row.items() if value == value} for row in rows.to_dict("records")]


def save_graph(path, nodes, inputs, outputs, constants):
    tensors = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "test", inputs, outputs, tensors)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)
    return path


def tensor(name, shape, kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


def looping_graph(path):
    """Gives 0.5 after as many idle turns of a loop as the row's `turns` says."""
    body = helper.make_graph(
        [helper.make_node("Identity", ["on"], ["still"]), helper.make_node("Mul", ["carried", "carried"], ["next"])],
        "body",
        [tensor("turn", [], TensorProto.INT64), tensor("on", [], TensorProto.BOOL), tensor("carried", None)],
        [tensor("still", [], TensorProto.BOOL), tensor("next", None)],
    )
    nodes = [
        helper.make_node("ReduceSum", ["turns"], ["total"], keepdims=0),
        helper.make_node("Cast", ["total"], ["count"], to=TensorProto.INT64),
        helper.make_node("Sub", ["turns", "turns"], ["zeros"]),
        helper.make_node("Loop", ["count", "yes", "zeros"], ["margin"], body=body),
        helper.make_node("Sigmoid", ["margin"], ["probability"]),
    ]
    return save_graph(path, nodes, [tensor("turns", ["n", 1])], [tensor("probability", ["n", 1])], {"yes": True})


def greedy_graph(path):
    """Gives 0.5 after filling as many floats as the row's `floats` says."""
    nodes = [
        helper.make_node("ReduceMax", ["floats"], ["most"], axes=[0], keepdims=0),
        helper.make_node("Cast", ["most"], ["shape"], to=TensorProto.INT64),
        helper.make_node("ConstantOfShape", ["shape"], ["block"]),
        helper.make_node("Sin", ["block"], ["waves"]),
        helper.make_node("ReduceSum", ["waves"], ["zero"], keepdims=0),
        helper.make_node("Mul", ["floats", "zero"], ["margin"]),
        helper.make_node("Sigmoid", ["margin"], ["probability"]),
    ]
    return save_graph(path, nodes, [tensor("floats", ["n", 1])], [tensor("probability", ["n", 1])], {})


LOGISTIC = document(
    {"income": "double", "age": "double"},
    """<RegressionModel functionName="classification" normalizationMethod="logit">{schema}
    <RegressionTable targetCategory="0" intercept="0.5"><NumericPredictor name="income" coefficient="-0.00001"/>
    <NumericPredictor name="age" coefficient="0.001"/></RegressionTable>
    <RegressionTable targetCategory="1" intercept="0"/></RegressionModel>""",
    classes=["0", "1"],
)
POINTS = document(
    {"age": "double"},
    """<Scorecard functionName="regression" initialScore="600" baselineScore="30">{schema}<Characteristics>
    <Characteristic reasonCode="young"><Attribute partialScore="0"><SimplePredicate field="age" operator="lessThan"
    value="35"/></Attribute><Attribute partialScore="40"><SimplePredicate field="age" operator="lessThan" value="120"/>
    </Attribute></Characteristic></Characteristics></Scorecard>""",
)


def build(project):
    rows, defaults = applicants(3000)
    common = {"project": project, "trained_until": "2020-01-01", "announce": str}
    plain = XGBClassifier(n_estimators=20, max_depth=3).fit(rows[INPUTS], defaults)
    shadowserve.pack(plain, name="plain", sample=rows[INPUTS], positive=1, **common)
    steps = ColumnTransformer(
        [("n", StandardScaler(), INPUTS), ("c", OneHotEncoder(handle_unknown="ignore"), ["region"])]
    )
    piped = make_pipeline(steps, XGBClassifier(n_estimators=20, max_depth=3)).fit(rows, defaults)
    shadowserve.pack(piped, name="piped", sample=rows, positive=1, **common)
    grades = XGBClassifier(n_estimators=5, max_depth=2).fit(rows[INPUTS], np.digitize(rows["age"], [35, 55]))
    shadowserve.pack(grades, name="grades", sample=rows[INPUTS], classes=["a", "b", "c"], **common)
    amounts = XGBRegressor(n_estimators=10, max_depth=2).fit(rows[INPUTS], rows["income"] / 10)
    shadowserve.pack(amounts, name="amounts", sample=rows[INPUTS], **common)

    (path := project / "model.pmml").write_text(LOGISTIC)
    scores = 1 / (1 + np.exp(-(0.5 - 0.00001 * rows["income"] + 0.001 * rows["age"])))
    shadowserve.pack(path, name="logistic", positive=0, sample=rows, golden=scores, **common)
    shadowserve.pack(path, name="unproved", positive=0, **common)
    path.write_text(POINTS)
    shadowserve.pack(path, name="points", positive="bad", score_direction="lower", **common)
    path.unlink()
    shadowserve.pack(looping_graph(path := project / "model.onnx"), name="looping", positive=1, **common)
    shadowserve.pack(greedy_graph(path), name="greedy", positive=1, **common)
    path.unlink()
