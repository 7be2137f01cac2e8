"""A number that would be infinite in the type that a model reads it in is refused, as infinity is."""

import json
import sys

import numpy as np
import pyarrow as pa
import pytest
import xgboost
from onnx import TensorProto
from onnx.helper import make_node
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import shadowserve
from shadowserve.files.table import TableFile

from ..lending import ROW, save_graph, tensor
from ..networks import packed
from ..support import Gateway, exported, run, write_service
from .pmml_text import apply, computing, document, load_text, predictions

HUGE = sys.float_info.max  # Java's Double.MAX_VALUE
BEYOND = "beyond the range of float32, in which the model reads it"
DOUBLE, FLOAT, HALF = TensorProto.DOUBLE, TensorProto.FLOAT, TensorProto.FLOAT16


@pytest.fixture(scope="module")
def booster(tmp_path_factory):
    rows = np.random.default_rng(0).normal(size=(200, 2))
    trained = xgboost.train({"nthread": 1}, xgboost.DMatrix(rows, rows[:, 1], feature_names=["a", "b"]), 3)
    trained.save_model(path := tmp_path_factory.mktemp("booster") / "model.json")
    return trained, path


def own_score(trained, a, b):
    return trained.predict(xgboost.DMatrix(np.array([[a, b]]), feature_names=["a", "b"]))[0]


def with_steps(folder, file, *steps):
    (folder / "steps.yaml").write_text(json.dumps({"steps": steps}))
    return packed(folder, "m", file, preprocess=folder / "steps.yaml")


def test_xgboost_is_refused_exactly_where_xgboost_refuses(booster):
    trained, path = booster
    model, first = shadowserve.load(path), 2.0**128 - 2.0**103
    for sign in (1, -1):
        last = sign * np.nextafter(first, 0)
        assert predictions(model, {"a": 0, "b": last}) == [own_score(trained, 0, last)]
        for value in (sign * first, sign * HUGE):
            with pytest.raises(xgboost.core.XGBoostError, match="too large"):
                own_score(trained, 0, value)
            assert model.predict({"a": 0, "b": value}).errors == [f"b: {BEYOND}"]


@pytest.mark.parametrize(
    "form", [lambda rows: rows, lambda rows: pa.table(list(rows.T), ["a", "b"]), np.ndarray.tolist]
)
def test_only_that_row_of_a_batch_fails(booster, form):
    rows = np.zeros((600, 2))
    rows[3], rows[300], rows[599] = (np.nan, HUGE), (1e39, 0), (-HUGE, HUGE)
    result = shadowserve.load(booster[1]).predict(form(rows))
    assert {row: problems[0].field for row, problems in result.problems().items()} == {3: "b", 300: "a", 599: "a"}
    assert np.isnan(result.predictions).sum() == 3


@pytest.mark.parametrize(
    ("steps", "sent", "read"),
    [
        ([{"step": "clip", "high": 1}], HUGE, 1),
        ([{"step": "divide", "value": HUGE}], HUGE, 1),
        ([{"step": "as_missing", "value": HUGE}], HUGE, np.nan),
        ([{"step": "log1p"}], HUGE, np.log1p(HUGE)),
        ([{"step": "multiply", "value": 1e30}], 1e10, None),
        ([{"step": "multiply", "value": 2}], HUGE, None),
        ([{"step": "float32"}, {"step": "clip", "high": 1}], HUGE, None),
        ([{"step": "log1p", "float32": True}, {"step": "clip", "high": 1}], HUGE, None),
    ],
)
def test_what_counts_is_the_value_where_it_is_narrowed(tmp_path, booster, steps, sent, read):
    result = with_steps(tmp_path, booster[1], *({"column": "b"} | step for step in steps)).predict({"a": 0, "b": sent})
    if read is None:
        assert result.errors == [f"b: {BEYOND}"]
    else:
        assert result.predictions.tolist() == [own_score(booster[0], 0, read)]


def test_a_value_made_from_two_fields_names_both(tmp_path, booster):
    model = with_steps(tmp_path, booster[1], {"step": "difference", "column": "a", "other": "b", "into": "a"})
    assert model.predict({"a": 3e38, "b": -3e38}).errors == [f"a value computed from a, b is {BEYOND}"]


def test_a_float32_scaler_can_overflow(tmp_path):
    rows = np.random.default_rng(0).normal(0, 0.01, (50, 1)).astype(np.float32)
    pipeline = make_pipeline(StandardScaler(), xgboost.XGBRegressor(n_estimators=2, n_jobs=1)).fit(rows, rows[:, 0])
    model = packed(tmp_path, "m", pipeline, sample=rows, inputs=["x"])
    assert model.predict([{"x": 1e35}, {"x": 1e38}]).errors == [None, f"x: {BEYOND}"]


def float_field(expression):
    return f'<DerivedField name="f" optype="continuous" dataType="float">{expression}</DerivedField>'


X, IS_POSITIVE = '<FieldRef field="x"/>', apply("if", apply("greaterThan", "$f", 0.0), 1.0, 0.0)
FLOAT_SUM = """<RegressionModel functionName="classification" normalizationMethod="logit" x-mathContext="float">
{schema}<RegressionTable targetCategory="1" intercept="0"><NumericPredictor name="x" coefficient="1"/></RegressionTable>
<RegressionTable targetCategory="0" intercept="0"/></RegressionModel>"""


@pytest.mark.parametrize(
    ("text", "sent", "expected"),
    [
        (computing({"x": "float"}, IS_POSITIVE.replace('"f"', '"x"')), HUGE, None),
        (computing({"x": "double"}, IS_POSITIVE, float_field(X)), HUGE, None),
        (computing({"x": "string"}, IS_POSITIVE, float_field(X)), "1e300", None),
        (computing({"x": "float"}, IS_POSITIVE, float_field(apply("*", "$x", "$x"))), 1e20, None),
        (document({"x": "double"}, FLOAT_SUM, ["0", "1"]), HUGE, None),
        (computing({"x": "double"}, X), HUGE, HUGE),
        (computing({"x": "double"}, IS_POSITIVE, float_field(apply("min", "$x", 9.0))), HUGE, 1),
        (computing({"x": "double"}, apply("if", apply("greaterThan", "$x", 9.0), 7.0, "$f"), float_field(X)), HUGE, 7),
        (
            computing(
                {"x": ("float", f'<Value property="missing" value="{HUGE}"/>')},
                X,
                treatments={"x": 'missingValueReplacement="4"'},
            ),
            HUGE,
            4,
        ),
    ],
    ids=["input", "cast", "text", "product", "float sums", "double", "clipped", "branch not taken", "missing marker"],
)
def test_pmml_refuses_it_only_where_it_becomes_a_float(tmp_path, text, sent, expected):
    model = load_text(tmp_path, text)
    assert predictions(model, {"x": sent}) == [expected]
    assert model.predict({"x": sent}).errors == [f"x: {BEYOND}" if expected is None else None]


def saturating(path, given, computed, shape):
    """The sum of each value's tanh, which is a plausible number even for infinity."""
    nodes = [
        make_node("Flatten", ["x"], ["flat"]),
        make_node("Cast", ["flat"], ["cast"], to=computed),
        make_node("Tanh", ["cast"], ["squashed"]),
        make_node("Cast", ["squashed"], ["wide"], to=DOUBLE),
        make_node("ReduceSum", ["wide", "axis"], ["y"]),
    ]
    return save_graph(path, nodes, [tensor("x", ["n", *shape], given)], [tensor("y", ["n", 1], DOUBLE)], {"axis": [1]})


@pytest.mark.parametrize("shape", [[1], [1, 2], ["any"]], ids=["column", "fixed tensor", "free tensor"])
@pytest.mark.parametrize(
    ("given", "computed", "fits", "beyond", "kind"),
    [
        (FLOAT, FLOAT, 3e38, HUGE, "float32"),
        (DOUBLE, FLOAT, 3e38, 4e38, "float32"),
        (HALF, HALF, 65519, 65520, "float16"),
    ],
)
def test_onnx_refuses_what_its_input_cannot_hold(tmp_path, shape, given, computed, fits, beyond, kind):
    model = shadowserve.load(saturating(tmp_path / "m.onnx", given, computed, shape))
    result = model.predict([{"x": value if shape == [1] else [0, value]} for value in (fits, beyond)])
    assert result.predictions[0] == pytest.approx(1)
    assert result.errors[1].startswith("x: ")
    assert kind in result.errors[1]


def test_float64_onnx_scores_it(tmp_path):
    model = shadowserve.load(saturating(tmp_path / "m.onnx", DOUBLE, DOUBLE, [1]))
    assert predictions(model, {"x": HUGE}) == [1]


def test_half_precision_keeps_a_score_that_the_cpu_computes_in_float32(tmp_path):
    ports = [tensor("x", ["n", 1])], [tensor("y", ["n", 1])]
    path = save_graph(
        tmp_path / "m.onnx", [make_node("MatMul", ["x", "w"], ["y"])], *ports, {"w": np.float32([[0.25]])}
    )
    result = packed(tmp_path, "m", path, precision="fp16", device="cpu").predict([{"x": 100_000}, {"x": HUGE}])
    # A processor that has float16 arithmetic does narrow the value.
    assert result.predictions[0] == 25_000 or "float16" in result.errors[0]
    assert result.errors[1].startswith("x: beyond the range")


def infer(gateway, incomes, binary):
    columns = {"income": incomes, "age": [30.0] * len(incomes), "dti": [0.4] * len(incomes)}
    inputs = [
        {"name": name, "shape": [len(values)], "datatype": "FP64"}
        | ({"parameters": {"binary_data_size": 8 * len(values)}} if binary else {"data": values})
        for name, values in columns.items()
    ]
    head = json.dumps({"inputs": inputs}).encode()
    body = head + (np.array(list(columns.values())).tobytes() if binary else b"")
    headers = {"Inference-Header-Content-Length": str(len(head))}
    return gateway.client.post("/v2/models/trees/infer", content=body, headers=headers)


def test_every_interface_refuses_it(project):
    (project / "rows.csv").write_text("income,age,dti\n1.7976931348623157E308,30,0.4\n50000,30,0.4\n")
    run("predict", "plain:1", "rows.csv", "-o", "scores.csv", cwd=project)
    assert TableFile(project / "scores.csv").read()["error"].to_pylist() == [f"income: {BEYOND}", None]

    write_service(project, "trees", 'champion: {model: "plain:1"}')
    write_service(project, "linear", 'champion: {model: "logistic:1"}\nchallengers: [{model: "plain:1"}]')
    huge = ROW | {"income": HUGE}
    with Gateway(project, "--workers=1") as gateway:
        assert gateway.predict("trees", ROW).status_code == 200  # later rows take the path for known keys
        replies = [gateway.predict("trees", huge)]
        replies += [infer(gateway, rows, binary) for rows in ([HUGE], [5e4, HUGE]) for binary in (False, True)]
        for reply in replies:
            assert reply.status_code in (400, 422)
            assert "income" in reply.text
            assert BEYOND in reply.text
        sound, refused = gateway.batch("trees", [{"features": ROW}, {"features": huge}])
        assert "score" in sound
        assert "score" not in refused
        assert BEYOND in json.dumps(refused)
        assert gateway.predict("linear", huge).json()["score"] == 0
    (row,) = exported(project, "linear")
    assert (row["score:plain:1"], row["error:plain:1"]) == (None, f"income: {BEYOND}")
