"""DistilBERT as champion, with its 8-bit copy as challenger: python sentiment.py FOLDER [REVIEWS.csv]

The model is distilbert-base-uncased-finetuned-sst-2-english, by Hugging Face (Apache-2.0). The default reviews,
in reviews.csv, are made up and model-labelled. A file of your own needs the columns text and label.
"""

import csv
import sys
from pathlib import Path

import numpy as np
import shadowing
import torch
from onnxruntime.quantization import quantize_dynamic
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from shadowserve.models.onnx.feeds import Port
from shadowserve.models.onnx.texts import TextFeed

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
ODD_TEXTS = ["", "Café 😀 naïve 電影很好看", "so very long " * 400, " [SEP]\tstray\nmarks "]


class WithEmbedding(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask):
        output = self.model(input_ids=input_ids, attention_mask=attention_mask, output_hidden_states=True)
        return output.logits, output.hidden_states[-1][:, 0]


def main(project, reviews=None):
    project, folder = Path(project), Path(project, "exported", "sentiment")
    with open(reviews or Path(__file__).with_name("reviews.csv"), encoding="utf-8-sig", newline="") as file:  # noqa: PTH123
        rows = list(csv.DictReader(file))
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForSequenceClassification.from_pretrained(MODEL, attn_implementation="eager").eval()
    for part in (tokenizer, model.config):
        part.save_pretrained(folder)

    def tokens(texts):
        return dict(tokenizer(texts, truncation=True, padding=True, return_token_type_ids=False, return_tensors="pt"))

    shadowing.export(WithEmbedding(model), tokens(["two texts", "of two lengths"]), {0: "rows", 1: "tokens"}, folder)
    quantize_dynamic(folder / "model.onnx", folder / "small.onnx", reduce_range=True)

    texts = [row["text"] for row in rows[:20]] + ODD_TEXTS
    golden, tensors = [{"text": text} for text in texts], [tokens([text]) for text in texts]
    with torch.no_grad():
        expected = np.concatenate([shadowing.softmax(model(**one).logits) for one in tensors])
    packed = shadowing.pack(project, "distilbert", folder / "model.onnx", golden, expected, positive="POSITIVE")
    feeds = [{name: tensor.numpy() for name, tensor in one.items()} for one in tensors]
    expected = shadowing.on_runtime(folder / "small.onnx", feeds)
    shadowing.pack(project, "distilbert-int8", folder / "small.onnx", golden, expected, positive="POSITIVE")

    ports = [Port(name, np.int64, (None,), False) for name in feeds[0]]
    ours = TextFeed(ports, packed.recipe.network.text, (packed.path / "tokenizer.json").read_bytes())
    for text, feed in zip(texts, feeds, strict=True):
        for name, tensor in ours.prepare([text]).items():
            np.testing.assert_array_equal(tensor, feed[name][0])
    print(f"The tokens of all {len(texts)} texts equal those of the original library.")

    service = {"champion": {"model": "distilbert:1"}, "challengers": [{"model": "distilbert-int8:1", "threshold": 0.5}]}
    requests, labels = [{"text": row["text"]} for row in rows], [row["label"] for row in rows]
    shadowing.shadow(project, "sentiment", service, requests, labels, reviews or "model-labelled")


if __name__ == "__main__":
    main(*sys.argv[1:])
