"""The files that Hugging Face's libraries save beside a model, as steps of a recipe."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from shadowserve.errors import BundleError, listing
from shadowserve.jsontext import standard_json
from shadowserve.models.manifest import TOKENIZER, sha256
from shadowserve.models.media import ImageSteps, TextSteps

_PROCESSOR = "preprocessor_config.json"
_MOST_TOKENS = 1_000_000  # a tokenizer that has no limit states a huge one
_CONVNEXT_WARPS_FROM = 384

# What each kind of processor does where its file is silent.
_USUAL = {"do_resize": True, "do_rescale": True, "do_normalize": True, "do_center_crop": False, "resample": 3}
_USUAL_VALUES = {"rescale_factor": 1 / 255, "image_mean": 0.5, "image_std": 0.5, "size": 224, "crop_size": 224}
_CLIP = {
    "by_edge": True,
    "do_center_crop": True,
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}
_MOBILENET = {"by_edge": True, "do_center_crop": True, "size": 256, "resample": 2}
_PROCESSORS: dict[str, dict[str, Any]] = {
    "Beit": {},
    "Bit": _CLIP,
    "CLIP": _CLIP,
    "ConvNext": {"by_edge": True, "size": 384, "crop_pct": 0.875},
    "DeiT": {"do_center_crop": True, "size": 256},
    "MobileNetV1": _MOBILENET,
    "MobileNetV2": _MOBILENET,
    "Siglip": {"by_edge": True, "size": {"height": 224, "width": 224}},
    "ViT": {"resample": 2},
}


@dataclass(frozen=True)
class Pretrained:
    image: ImageSteps | None
    text: TextSteps | None
    tokenizer: bytes | None
    classes: tuple[str, ...] | None


def is_pretrained(path: Path) -> bool:
    return path.is_dir() or (path.is_file() and path.suffix == ".json" and "steps" not in _read(path))


def _read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    try:
        return msgspec.json.decode(standard_json(path.read_bytes()), type=dict[str, Any], strict=False)
    except msgspec.DecodeError as error:
        raise BundleError(f"{path.name} is not a JSON object: {error}.") from None


def read_pretrained(path: Path, max_tokens: int | None, inputs: int) -> Pretrained:
    """From a folder, or from a tokenizer's or an image processor's file and those beside it.

    A tokenizer that is given two inputs reads them as a pair.
    """
    folder, files = (path, [path / TOKENIZER, path / _PROCESSOR]) if path.is_dir() else (path.parent, [path])
    config = _read(folder / "config.json")
    image = None
    text = None
    tokenizer = None
    has_pictures = path.is_dir() and (path / _PROCESSOR).is_file()
    for file in files:
        try:
            if "model" in (document := _read(file)):
                tokenizer = file.read_bytes()
                settings = _read(folder / "tokenizer_config.json")
                text = _text_steps(document, settings, sha256(tokenizer), max_tokens, inputs == 2 and not has_pictures)
            elif document:
                image = _image_steps(document, config.get("num_channels", 3), file.name)
        except (msgspec.ValidationError, AttributeError, LookupError, TypeError, ZeroDivisionError) as error:
            raise BundleError(f"{file.name} has a setting that cannot be read: {error}.") from None
    if image is None and text is None:
        raise BundleError(f"{path} has neither a {TOKENIZER} nor a {_PROCESSOR}. save_pretrained() writes them.")
    if config.get("problem_type") == "multi_label_classification":
        raise BundleError("config.json says that the model gives several labels at once, and an answer has one.")
    return Pretrained(image, text, tokenizer, _classes(config.get("id2label") or {}))


def _classes(labels: dict[str, str]) -> tuple[str, ...] | None:
    """ImageNet calls both a bird and a machine "crane", so a name that repeats gets its number."""
    if len(labels) < 2 or set(labels) != set(map(str, range(len(labels)))):
        return None
    names = [str(labels[str(index)]) for index in range(len(labels))]
    counts = Counter(names)
    return tuple(name if counts[name] == 1 else f"{name} ({index})" for index, name in enumerate(names))


def _size(size: Any, by_edge: bool, name: str) -> Any:
    if not isinstance(size, dict):
        return size if by_edge or isinstance(size, list) else (size, size)
    given = {key: value for key, value in size.items() if value is not None}
    if set(given) not in ({"height", "width"}, {"shortest_edge"}):
        raise BundleError(f"{name} gives a size by {listing(given)}. Use height and width, or shortest_edge.")
    return given.get("shortest_edge") or (given["height"], given["width"])


def _image_steps(document: dict[str, Any], channels: int, name: str) -> ImageSteps:
    title = str(document.get("image_processor_type") or document.get("feature_extractor_type") or "")
    kind = re.sub(r"(ImageProcessor|FeatureExtractor)(Fast|Pil)?$", "", title)
    if kind not in _PROCESSORS:
        raise BundleError(
            f'{name} has the image_processor_type "{title}". These are covered: '
            f"{listing(f'{known}ImageProcessor' for known in _PROCESSORS)}."
        )
    given = _USUAL | _USUAL_VALUES | _PROCESSORS[kind] | {key: one for key, one in document.items() if one is not None}
    if given.get("do_pad") or given.get("do_flip_channel_order"):
        raise BundleError(f"{name} asks for padding or for flipped channels, which are not covered.")
    resize = _size(given["size"], "by_edge" in given, name) if given["do_resize"] else None
    crop = _size(given["crop_size"], False, name) if given["do_center_crop"] else None
    if kind == "ConvNext" and resize is not None:
        is_warped = resize >= _CONVNEXT_WARPS_FROM
        resize, crop = ((resize, resize), crop) if is_warped else (int(resize / given["crop_pct"]), (resize, resize))
    mean, std = (given["image_mean"], given["image_std"]) if given["do_normalize"] else (0, 1)
    mean, std = (one if isinstance(one, list) else [one] * channels for one in (mean, std))
    rescale = given["rescale_factor"] if given["do_rescale"] else 1
    fields = (resize, given["resample"], crop, rescale, mean, std)
    steps = msgspec.convert(dict(zip(ImageSteps.__struct_fields__, fields, strict=True)), ImageSteps)
    if len(steps.mean) not in (1, 3) or len(steps.std) != len(steps.mean) or not all(steps.std):
        raise BundleError(f"{name} needs a mean and a standard deviation above 0 for each of 1 or 3 channels.")
    return steps


def _text_steps(
    tokenizer: dict[str, Any], settings: dict[str, Any], digest: str, max_tokens: int | None, pair: bool
) -> TextSteps:
    cutting = tokenizer.get("truncation") or {}
    padding = tokenizer.get("padding") or {}
    limits = (max_tokens, cutting.get("max_length"), settings.get("model_max_length"))
    limit = next((limit for limit in limits if limit is not None and 0 < limit <= _MOST_TOKENS), None)
    if limit is None or max_tokens not in (None, limit):
        raise BundleError("Say after how many tokens training cut a text off, with --max-tokens.")
    pad = settings.get("pad_token")
    pad = pad["content"] if isinstance(pad, dict) else pad
    ids = [token["id"] for token in tokenizer.get("added_tokens") or () if token["content"] == pad]
    return TextSteps(
        digest,
        int(limit),
        padding.get("pad_id", next(iter(ids), None)),
        settings.get("padding_side", padding.get("direction", "")).lower() == "left",
        settings.get("truncation_side", cutting.get("direction", "")).lower() == "left",
        pair,
    )
