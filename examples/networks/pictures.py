"""ResNet-50 as champion, with its 8-bit copy as challenger: python pictures.py FOLDER [PICTURES]

The model is microsoft/resnet-50 (Apache-2.0). The default traffic is random crops of photographs that come with
scikit-image and scikit-learn, which credit their makers; the labels are model-labelled. A folder of your own
needs a subfolder of PNG or JPEG files for each class, named by the first of ImageNet's words for it.
"""

import base64
import io
import sys
from pathlib import Path

import numpy as np
import shadowing
import skimage.data
import torch
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static
from PIL import Image
from sklearn.datasets import load_sample_image
from transformers import AutoModelForImageClassification, ConvNextImageProcessorPil
from transformers.image_utils import load_image

from shadowserve.models.onnx.feeds import Port
from shadowserve.models.onnx.images import ImageFeed

MODEL = "microsoft/resnet-50"


class WithEmbedding(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, pixel_values):
        pooled = self.model.resnet(pixel_values).pooler_output
        return self.model.classifier(pooled), pooled.flatten(1)


class Calibration(CalibrationDataReader):
    def __init__(self, feeds):
        self.feeds = iter(feeds)

    def get_next(self):
        return next(self.feeds, None)


def encoded(picture, kind, **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return base64.b64encode(file.getvalue()).decode()


def crops(count):
    photographs = {
        "Egyptian cat": skimage.data.chelsea(),
        "espresso": skimage.data.coffee(),
        "missile": skimage.data.rocket(),
        "palace": load_sample_image("china.jpg"),
    }
    random = np.random.default_rng(0)
    for number in range(count):
        label, pixels = list(photographs.items())[number % len(photographs)]
        margins = (random.uniform(0, 0.2, (2, 2)) * pixels.shape[:2]).astype(int) + 1
        crop = Image.fromarray(pixels[margins[0, 0] : -margins[1, 0], margins[0, 1] : -margins[1, 1]])
        yield {"image": encoded(crop, "JPEG", quality=90), "photograph": label}, label


def files(folder):
    for path in sorted(Path(folder).glob("*/*.*")):
        yield {"image": base64.b64encode(path.read_bytes()).decode()}, path.parent.name


def odd_pictures():
    """Grey, with alpha, with a palette, in CMYK, and lying on its side with a note to turn it."""
    picture, turned = Image.fromarray(skimage.data.chelsea()), Image.Exif()
    turned[0x0112] = 6
    clear = picture.copy()
    clear.putalpha(picture.convert("L"))
    return [
        *(encoded(one, "PNG") for one in (picture.convert("L"), clear, picture.convert("P"))),
        encoded(picture.convert("CMYK"), "JPEG"),
        encoded(picture.rotate(90, expand=True), "JPEG", exif=turned),
    ]


def main(project, pictures=None):
    project, folder = Path(project), Path(project, "exported", "pictures")
    requests, labels = zip(*(crops(100) if pictures is None else files(pictures)), strict=True)
    processor = ConvNextImageProcessorPil.from_pretrained(MODEL)
    model = AutoModelForImageClassification.from_pretrained(MODEL).eval()
    for part in (processor, model.config):
        part.save_pretrained(folder)

    sent = [request["image"] for request in requests[:: 1 + len(requests) // 12]] + odd_pictures()
    feeds = [dict(processor(load_image(text), return_tensors="np")) for text in sent]
    shadowing.export(WithEmbedding(model), {"pixel_values": torch.zeros(2, 3, 224, 224)}, {0: "rows"}, folder)
    quantize_static(
        folder / "model.onnx",
        folder / "small.onnx",
        Calibration(feeds),
        activation_type=QuantType.QUInt8,
        per_channel=True,
        reduce_range=True,
    )

    golden = [{"image": text} for text in sent]
    with torch.no_grad():
        expected = [shadowing.softmax(model(torch.from_numpy(feed["pixel_values"])).logits) for feed in feeds]
    packed = shadowing.pack(project, "resnet", folder / "model.onnx", golden, np.concatenate(expected))
    shadowing.pack(
        project, "resnet-int8", folder / "small.onnx", golden, shadowing.on_runtime(folder / "small.onnx", feeds)
    )

    ours = ImageFeed(Port("pixel_values", np.float32, (3, 224, 224), False), packed.recipe.network.image)
    for text, feed in zip(sent, feeds, strict=True):
        np.testing.assert_array_equal(ours.prepare([text])["pixel_values"], feed["pixel_values"][0])
    print(f"The tensors of all {len(sent)} pictures equal those of the original library.")

    # Crops of one photograph are alike, so the intervals count them as one.
    service = {"champion": {"model": "resnet:1"}, "challengers": [{"model": "resnet-int8:1"}], "entity": "photograph"}
    classes = {name.split(",")[0]: name for name in reversed(packed.classes)}
    labels = [classes.get(label, label) for label in labels]
    shadowing.shadow(project, "pictures", service, requests, labels, pictures or "model-labelled")


if __name__ == "__main__":
    main(*sys.argv[1:])
