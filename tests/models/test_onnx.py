import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from sklearn.preprocessing import StandardScaler

import shadowserve

from ..lending import applicants, save_graph, tensor

WEIGHTS = np.array([[1.0, -1.0], [0.5, 2.0]], np.float32)


def layer(path, last=None, rows="n", weights=WEIGHTS):
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["margins"]),
        helper.make_node(last or "Identity", ["margins"], ["out"]),
    ]
    return save_graph(
        path / "model.onnx", nodes, [tensor("x", [rows, 2])], [tensor("out", [rows, weights.shape[1]])], {"w": weights}
    )


@pytest.mark.parametrize("rows", ["n", 1])
def test_a_softmax_gives_probabilities_whatever_its_batch_axis(tmp_path, rows):
    inputs = np.random.default_rng(0).normal(size=(5, 2))
    expected = np.exp(inputs @ WEIGHTS) / np.exp(inputs @ WEIGHTS).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(
        shadowserve.load(layer(tmp_path, "Softmax", rows)).predict(inputs).probabilities, expected, atol=1e-6
    )


def test_decision_scores_are_never_passed_off_as_probabilities(tmp_path):
    options = {"name": "m", "inputs": ["a", "b"], "positive": 1, "project": tmp_path}
    row = {"a": 0, "b": 1}
    plain = shadowserve.pack(layer(tmp_path), **options).predict(row)
    assert (plain.predictions[0], plain.probabilities, plain.scores) == ("1", None, None)
    assert shadowserve.pack(layer(tmp_path), score_direction="higher", **options).predict(row).scores[0] == 2
    assert shadowserve.pack(layer(tmp_path), logits=True, **options).predict(row).scores[0] == pytest.approx(
        1 / (1 + np.exp(-1.5))
    )


def test_a_fitted_scaler_goes_in_front_and_nan_is_no_result(tmp_path):
    rows = applicants(300)[0][["dti", "age"]]
    scaler = StandardScaler().fit(rows)
    scores = 1 / (1 + np.exp(-scaler.transform(rows) @ WEIGHTS[:, 0]))
    path = layer(tmp_path, "Sigmoid", weights=WEIGHTS[:, :1])
    model = shadowserve.pack(
        path, preprocess=scaler, name="m", sample=rows, golden=scores, positive=1, project=tmp_path
    )
    result = model.predict(rows)
    np.testing.assert_allclose(result.scores, scores, atol=1e-6)
    assert [error is not None for error in result.errors] == rows["dti"].isna().tolist()


def test_named_text_inputs_zipmap_and_a_row_that_the_runtime_refuses(tmp_path):
    ml = {"domain": "ai.onnx.ml"}
    classes = {"classlabels_strings": ["yes", "no"]}
    nodes = [
        helper.make_node("OneHotEncoder", ["Ville____"], ["hot"], cats_strings=["a", "b"], zeros=0, **ml),
        helper.make_node("Reshape", ["hot", "shape"], ["flat"]),
        helper.make_node(
            "LinearClassifier",
            ["flat"],
            ["label", "shares"],
            coefficients=[2.0, 0, 0, 1],
            intercepts=[0.0, 0],
            post_transform="SOFTMAX",
            **classes,
            **ml,
        ),
        helper.make_node("ZipMap", ["shares"], ["map"], **classes, **ml),
    ]
    kind = helper.make_sequence_type_proto(
        helper.make_map_type_proto(TensorProto.STRING, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    )
    outputs = [tensor("label", ["n"], TensorProto.STRING), helper.make_value_info("map", kind)]
    path = save_graph(
        tmp_path / "model.onnx", nodes, [tensor("Ville____", ["n", 1], TensorProto.STRING)], outputs, {"shape": [-1, 2]}
    )
    result = shadowserve.load(path).predict([{"Ville (€)": city} for city in "acb"])
    assert result.predictions.tolist() == ["yes", None, "no"]
    assert result.probabilities[0, result.classes.index("yes")] == pytest.approx(1 / (1 + np.exp(-2)))


def test_external_data_is_refused(tmp_path):
    onnx.save(
        onnx.load(layer(tmp_path)),
        tmp_path / "split.onnx",
        save_as_external_data=True,
        size_threshold=0,
        location="weights",
    )
    with pytest.raises(shadowserve.ModelError, match='"w" is external data'):
        shadowserve.load(tmp_path / "split.onnx")


def test_columns_without_names_must_be_named_at_packing(tmp_path):
    with pytest.raises(shadowserve.BundleError, match="--inputs"):
        shadowserve.pack(layer(tmp_path, "Softmax"), name="m", positive=1, project=tmp_path)
