"""Inputs beyond tables: pictures, texts, vectors and tensors."""

import base64
import csv
import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto
from onnx.helper import make_node
from PIL import Image
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

import shadowserve

from .. import networks
from ..lending import save_graph, tensor
from ..networks import packed, picture, picture_tensor, saved, sent
from ..support import run


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    return shadowserve.load(networks.pack_pictures(tmp_path_factory.mktemp("pictures")))


def test_every_kind_of_picture_gives_the_tensor_of_its_upright_colours(pictures):
    colour, grey, turned = picture(5), picture(5, mode="L"), Image.Exif()
    turned[0x0112] = 6
    clear = colour.copy()
    clear.putalpha(grey)
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    cases = [
        (sent(colour), colour),
        (saved(colour), colour),
        (f"data:image/png;base64,{sent(colour)}", colour),
        (base64.encodebytes(saved(colour)).decode(), colour),
        (base64.urlsafe_b64encode(saved(colour)).decode().rstrip("="), colour),
        (sent(grey), grey),
        (sent(deep), grey),
        (sent(clear), colour),
        (sent(picture(5, mode="P"), transparency=bytes(range(200))), picture(5, mode="P")),
        (sent(colour.rotate(90, expand=True), exif=turned), colour),
    ]
    result = pictures.predict([{"image": value} for value, _ in cases])
    np.testing.assert_allclose(result.embeddings, [picture_tensor(image) for _, image in cases], atol=1e-6)
    np.testing.assert_allclose(result.probabilities[0], networks.picture_probabilities(colour), atol=1e-5)
    assert result.classes == ["crane (0)", "cat", "crane (2)"]


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        ("http://127.0.0.1:9/cat.png", "never fetched"),
        ("cat.png", "a file's name"),
        ("not base64!", "in base64"),
        (17, "in base64"),
        (sent(picture(0), "GIF"), "not a PNG or JPEG"),
        (saved(picture(0), "JPEG")[:-200], "damaged"),
        (sent(Image.new("1", (8000, 8000))), "pixels"),
        (sent(Image.new("1", (20_000, 20_000))), "pixels"),
        (sent(Image.new("1", (1, 900_000))), "pixels"),
        (None, "missing"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_picture_fails_alone_and_names_its_field(pictures, value, problem):
    errors = pictures.predict([{"image": sent(picture(0))}, {"image": value}, {"image": sent(picture(1))}]).errors
    assert errors[0] is errors[2] is None
    assert errors[1].startswith("image: ") and problem in errors[1]


def test_a_processor_that_is_not_covered_is_refused_by_name(tmp_path):
    file = networks.picture_files(tmp_path / "files", {"image_processor_type": "MobileViTImageProcessor"})
    with pytest.raises(shadowserve.BundleError, match="MobileViTImageProcessor"):
        packed(tmp_path, "m", file, preprocess=file.parent)


def test_a_table_may_name_its_pictures_files(tmp_path):
    file, rows = networks.picture_files(tmp_path / "files"), tmp_path / "files" / "rows.csv"
    with rows.open("w") as table:
        print("image,p:cat", file=table)
        for number in range(3):
            picture(number).save(rows.with_name(f"{number}.png"))
            print(f"{number}.png,{networks.picture_probabilities(picture(number))[1]}", file=table)
    options = ("--preprocess", file.with_name("preprocessor_config.json"), "--embedding=seen", "--tolerance=1e-5")
    assert "All 3 golden rows match" in run("pack", file, "--name=m", "--golden", rows, *options, cwd=tmp_path).stdout
    rows.with_name("1.png").unlink()
    lines = list(csv.DictReader(run("predict", "m:1", rows, cwd=tmp_path).stdout.splitlines()))
    assert float(lines[2]["p:cat"]) == pytest.approx(networks.picture_probabilities(picture(2))[1], abs=1e-5)
    assert "a file's name" in lines[1]["error"]


@pytest.mark.parametrize(("masked", "length", "limit"), [(True, "tokens", 30), (False, "tokens", 30), (True, 12, 12)])
def test_a_text_scores_as_it_would_alone_whatever_padding_does_to_the_graph(tmp_path, masked, length, limit):
    file, texts = networks.text_files(tmp_path / "files", masked, length), networks.some_texts(300)
    model = packed(tmp_path, "m", file, preprocess=file.with_name("tokenizer.json"), positive=1)
    scores = shadowserve.load(model).predict(pa.table({"text": texts})).scores
    np.testing.assert_allclose(scores, [networks.text_score(text, limit) for text in texts], atol=1e-6)


def test_texts_may_be_pairs_and_are_cut_where_training_cut_them(tmp_path):
    file = networks.text_files(tmp_path / "files")
    options = {"preprocess": file.parent, "positive": 1}
    short = packed(tmp_path, "m", file, max_tokens=3, inputs=["review"], sample=[{"review": "private"}], **options)
    assert short.predict({"review": "good film not bad"}).scores[0] == pytest.approx(networks.text_score("good film"))
    assert "private" not in (short.path / "reference.json").read_text()
    assert "longer than" in short.predict({"review": "a" * 1_000_001}).errors[0]
    pair = packed(tmp_path, "m", file, inputs=["query", "passage"], **options)
    assert pair.predict({"query": "a", "passage": "film"}).scores[0] == pytest.approx(networks.text_score("a film"))

    (tokenizer := short.path / "tokenizer.json").write_text(tokenizer.read_text().replace("good", "fine"))
    with pytest.raises(shadowserve.BundleError, match="tokenizer of m:1 was changed"):
        shadowserve.load(short.path)


@pytest.mark.parametrize("quantized", [True, False])
def test_a_graph_that_looks_across_its_batch_is_given_one_row_at_a_time(tmp_path, quantized):
    nodes = [make_node("ReduceMax", ["x"], ["most"]), make_node("Sub", ["x", "most"], ["y"])]
    if quantized:
        nodes = [
            make_node("DynamicQuantizeLinear", ["x"], list("qsz")),
            make_node("DequantizeLinear", list("qsz"), "y"),
        ]
    nodes.append(make_node("MatMul", ["y", "w"], ["out"]))
    ends = [tensor("x", ["n", 2])], [tensor("out", ["n", 1])]
    model = shadowserve.load(save_graph(tmp_path / "m.onnx", nodes, *ends, {"w": networks.weights(2, 1)}))
    rows = np.array([[0.3, 0.1], [900, 5], [0.2, 0.7]])
    assert model.predict(rows).predictions.tolist() == [model.predict(row[None]).predictions[0] for row in rows]


def test_a_vector_field_feeds_a_fitted_pipeline_in_every_form(tmp_path):
    rows = np.random.default_rng(0).normal(5, 3, (300, 7))
    pipeline = make_pipeline(StandardScaler(), XGBClassifier(n_estimators=5)).fit(rows, rows[:, 0] + rows[:, 4] > 10)
    model = shadowserve.load(packed(tmp_path, "m", pipeline, sample=rows, inputs=["age", "taste[6]"], positive=1))
    assert [(spec.name, spec.shape) for spec in model.inputs] == [("age", None), ("taste", (6,))]
    dicts = [{"age": row[0], "taste": row[1:]} for row in rows.tolist()]
    texts = [row | {"taste": json.dumps(row["taste"])} for row in dicts]
    for form in (rows, dicts, texts, pa.Table.from_pylist(dicts), pa.Table.from_pylist(dicts).to_pandas()):
        np.testing.assert_allclose(model.predict(form).scores, pipeline.predict_proba(rows)[:, 1], atol=1e-6)
    bad = [[1] * 5, [1] * 5 + [None], [1] * 5 + [1e999], [1] * 5 + ["x"], [[1, 2, 3]] * 2, 1.5, {"a": 1}]
    assert all(error.startswith("taste: ") for error in model.predict([{"age": 1, "taste": one} for one in bad]).errors)


def test_a_step_on_a_tensor_applies_to_each_of_its_values(tmp_path):
    nodes = [make_node("Flatten", ["pixels"], ["flat"]), make_node("MatMul", ["flat", "w"], ["out"])]
    ends, weights = ([tensor("pixels", ["n", 2, 3])], [tensor("out", ["n", 1])]), networks.weights(6, 1)
    (steps := tmp_path / "steps.yaml").write_text("steps: [{step: divide, column: pixels, value: 16}]")
    rows = np.arange(24).reshape(4, 2, 3)
    expected = rows.reshape(4, 6) / 16 @ weights[:, 0]
    file = save_graph(tmp_path / "m.onnx", nodes, *ends, {"w": weights})
    model = shadowserve.load(packed(tmp_path, "m", file, preprocess=steps, sample=rows, golden=expected))
    assert model.predict({"pixels": rows[1].ravel().tolist()}).predictions[0] == pytest.approx(expected[1])
    assert "expected the shape [2, 3], got [3, 2]" in model.predict({"pixels": rows[1].T}).errors[0]


@pytest.fixture(scope="module")
def summing(tmp_path_factory):
    nodes = [make_node("Cast", ["ids"], ["x"], to=TensorProto.FLOAT), make_node("ReduceSum", ["x", "axis"], ["out"])]
    ends = [tensor("ids", ["n", "any"], TensorProto.INT32)], [tensor("out", ["n", 1])]
    return shadowserve.load(save_graph(tmp_path_factory.mktemp("sum") / "m.onnx", nodes, *ends, {"axis": [1]}))


@settings(max_examples=60)
@given(rows=st.lists(st.lists(st.integers(-99, 99) | st.sampled_from([0.5, 2**40]), max_size=3), max_size=40))
def test_tensors_of_any_length_keep_their_own_results(summing, rows):
    expected = [sum(row) if row and not {0.5, 2**40} & set(row) else np.nan for row in rows]
    np.testing.assert_array_equal(summing.predict([{"ids": row} for row in rows]).predictions, expected)
