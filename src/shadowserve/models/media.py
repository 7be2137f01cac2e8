"""How pictures and texts become a network's tensors. These are part of a bundle's recipe."""

from typing import Literal

import msgspec

Precision = Literal["fp32", "tf32", "fp16"]


class ImageSteps(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """In this order: resize, crop around the middle, multiply by `rescale`, subtract `mean`, divide by `std`."""

    resize: tuple[int, int] | int | None  # height and width, or else the shorter edge
    resample: int  # Pillow's number for the filter
    crop: tuple[int, int] | None
    rescale: float
    mean: tuple[float, ...]  # per channel: one for grey, or three
    std: tuple[float, ...]


class TextSteps(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    tokenizer: str  # the hash of tokenizer.json
    max_tokens: int
    pad_id: int | None = None
    pad_left: bool = False
    cut_left: bool = False
    pair: bool = False  # two texts go into one sequence


class NetworkSteps(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    image: ImageSteps | None = None
    text: TextSteps | None = None
    embedding: str | None = None  # an output that is logged, and is no part of the answer
    precision: Precision = "fp32"
