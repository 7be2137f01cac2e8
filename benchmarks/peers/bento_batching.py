"""A BentoML service for an ONNX network, with its own adaptive batching and no access log."""

import base64
import io
import os
from pathlib import Path

import bentoml
import numpy as np
import onnxruntime
from PIL import Image
from scipy.special import softmax
from tokenizers import Padding, Tokenizer, Truncation

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def pixels(text):
    picture = Image.open(io.BytesIO(base64.b64decode(text))).convert("RGB")
    picture = picture.resize([int(256 * edge / min(picture.size)) for edge in picture.size], Image.BICUBIC)
    left, top = ((edge - 224) // 2 for edge in picture.size)
    return ((np.asarray(picture.crop((left, top, left + 224, top + 224)), np.float32) / 255 - MEAN) / STD).transpose(
        2, 0, 1
    )


class Network:
    def __init__(self, folder, device):
        providers = [("CUDAExecutionProvider", {"use_tf32": 0})] if device == "cuda" else ["CPUExecutionProvider"]
        if device == "cuda":
            onnxruntime.preload_dlls()
        self.session = onnxruntime.InferenceSession(folder / "model.onnx", providers=providers)
        assert ("CUDAExecutionProvider" in self.session.get_providers()) == (device == "cuda")
        self.input = self.session.get_inputs()[0].name
        if self.input == "input_ids":
            tokenizer = Tokenizer.from_file(folder / "tokenizer.json")
            tokenizer.truncation = Truncation(512)
            tokenizer.padding = Padding()
            self.tokenizer = tokenizer.compile()

    def feed(self, values):
        if self.input == "input_ids":
            found = self.tokenizer.encode_batch(values)
            return {
                "input_ids": np.array([one.ids for one in found]),
                "attention_mask": np.array([one.attention_mask for one in found]),
            }
        return {self.input: np.stack(list(map(pixels, values))) if self.input == "pixel_values" else np.float32(values)}

    def scores(self, values):
        """The highest probability, so that the peer is spared sending a thousand."""
        first = self.session.run(None, self.feed(values))[0]
        return (first if first.shape[1] == 1 else softmax(first, axis=1)).max(axis=1).tolist()


@bentoml.service(workers=1, logging={"access": {"enabled": False}}, http={"host": "127.0.0.1"}, traffic={"timeout": 60})
class Batching:
    def __init__(self):
        self.network = Network(Path(os.environ["BUNDLE"]), os.environ["DEVICE"])

    @bentoml.api(batchable=True, max_batch_size=int(os.environ.get("BATCH", 32)), max_latency_ms=30_000)
    def predict(self, values: list) -> list[float]:
        return self.network.scores(values)
