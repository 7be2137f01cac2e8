"""Small made-up networks of pictures, texts and vectors, each with the same arithmetic in NumPy."""

import base64
import io
import json

import numpy as np
from onnx import TensorProto
from onnx.helper import make_node
from PIL import Image
from scipy.special import softmax

import shadowserve

from .lending import save_graph, tensor

PROCESSOR = {
    "image_processor_type": "ConvNextImageProcessor",
    "size": {"shortest_edge": 14},
    "crop_pct": 0.875,
    "image_mean": [0.4, 0.5, 0.6],
    "image_std": [0.2, 0.25, 0.3],
}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "good", "bad", "film", "not", "a"]


def weights(*shape, seed=0):
    return (np.random.default_rng([seed, *shape]).normal(size=shape) / np.sqrt(shape[0])).astype(np.float32)


def packed(project, name, file, **options):
    options = {"trained_until": "2020-01-01", "announce": str} | options
    return shadowserve.pack(file, name=name, project=project, **options)


def picture(seed, size=(40, 24), mode="RGB"):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), np.uint8)).convert(mode)


def saved(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def sent(image, kind="PNG", **options):
    return base64.b64encode(saved(image, kind, **options)).decode()


def picture_files(folder, processor=PROCESSOR, seed=0):
    """Its embedding is the very tensor that it was given."""
    folder.mkdir(exist_ok=True)
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    (folder / "config.json").write_text(json.dumps({"id2label": {"0": "crane", "1": "cat", "2": "crane"}}))
    nodes = [make_node("Flatten", ["pixel_values"], ["seen"]), make_node("MatMul", ["seen", "w"], ["logits"])]
    inputs, outputs = [tensor("pixel_values", list("nchw"))], [tensor("logits", ["n", 3]), tensor("seen", ["n", 588])]
    return save_graph(folder / "model.onnx", nodes, inputs, outputs, {"w": weights(588, 3, seed=seed)})


def picture_tensor(image):
    """For a picture that is 40 wide and 24 high."""
    pixels = np.asarray(image.convert("RGB").resize((26, 16), Image.BICUBIC))[1:15, 6:20] / 255
    return ((pixels - PROCESSOR["image_mean"]) / PROCESSOR["image_std"]).transpose(2, 0, 1).ravel()


def picture_probabilities(image, seed=0):
    return softmax(picture_tensor(image) @ weights(588, 3, seed=seed))


def pack_pictures(project, name="pictures", seed=0, **options):
    file, images = picture_files(project / "exported", seed=seed), [picture(number) for number in range(3)]
    rows, expected = [{"image": sent(one)} for one in images], [picture_probabilities(one, seed) for one in images]
    options = {"sample": rows, "golden": np.array(expected), "tolerance": 1e-5} | options
    return packed(project, name, file, preprocess=file.parent, embedding="seen", **options)


def text_files(folder, masked=True, length="tokens"):
    """The mean of the tokens' vectors. Unless `masked`, it wrongly counts the padding."""
    folder.mkdir(exist_ok=True)
    start = {"SpecialToken": {"id": "[CLS]", "type_id": 0}}
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": at, "content": word, **flags} for at, word in enumerate(WORDS[:3])],
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [start, first],
            "pair": [start, first, second],
            "special_tokens": {"[CLS]": {"id": "[CLS]", "ids": [2], "tokens": ["[CLS]"]}},
        },
        "model": {"type": "WordLevel", "vocab": {word: at for at, word in enumerate(WORDS)}, "unk_token": "[UNK]"},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps({"model_max_length": 30, "pad_token": "[PAD]"}))
    nodes = [
        make_node("Gather", ["table", "input_ids"], ["vectors"]),
        make_node("Cast", ["attention_mask"], ["mask"], to=TensorProto.FLOAT),
        make_node("Identity", ["mask"], ["counted"]) if masked else make_node("Max", ["mask", "one"], ["counted"]),
        make_node("Einsum", ["vectors", "counted"], ["total"], equation="ntd,nt->nd"),
        make_node("ReduceSum", ["counted", "axis"], ["count"]),
        make_node("Div", ["total", "count"], ["logits"]),
    ]
    inputs = [tensor(name, ["n", length], TensorProto.INT64) for name in ("input_ids", "attention_mask")]
    constants = {"table": weights(len(WORDS), 2), "axis": [1], "one": np.float32(1)}
    return save_graph(folder / "model.onnx", nodes, inputs, [tensor("logits", ["n", 2])], constants)


def text_score(text, limit=30):
    ids = [2, *(WORDS.index(word) if word in WORDS else 1 for word in text.split())][:limit]
    return softmax(weights(len(WORDS), 2)[ids].mean(axis=0))[1]


def some_texts(count):
    random = np.random.default_rng(0)
    return [" ".join(random.choice([*WORDS[3:], "other"], random.integers(0, 40))) for _ in range(count)]


def perceptron(path, widths, seed=0):
    """Layers of ReLU, then a sigmoid."""
    nodes, constants, name = [], {}, "x"
    for layer, shape in enumerate(zip(widths, [*widths[1:], 1], strict=True)):
        constants[f"w{layer}"] = weights(*shape, seed=seed + layer)
        nodes += [make_node("MatMul", [name, f"w{layer}"], [f"z{layer}"])]
        nodes += [make_node("Sigmoid" if shape[1] == 1 else "Relu", [f"z{layer}"], [name := f"a{layer}"])]
    return save_graph(path, nodes, [tensor("x", ["n", widths[0]])], [tensor(name, ["n", 1])], constants)


def perceptron_scores(rows, widths, seed=0):
    for layer, shape in enumerate(zip(widths, [*widths[1:], 1], strict=True)):
        rows = (np.maximum(rows, 0) if layer else rows) @ weights(*shape, seed=seed + layer)
    return 1 / (1 + np.exp(-rows[:, 0]))


HEAVY = (16, 1500, 1500, 1500)


def pack_heavy(project, name="heavy", widths=HEAVY, **options):
    rows = np.random.default_rng(0).normal(size=(20, widths[0]))
    options = {"golden": perceptron_scores(rows, widths), "tolerance": 1e-5} | options
    return packed(
        project, name, perceptron(project / "net.onnx", widths), inputs=["x"], positive=1, sample=rows, **options
    )
