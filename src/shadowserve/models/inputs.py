"""A model's inputs, and how one value that a caller sent becomes a number for the core."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, Literal

import msgspec
import numpy as np

from shadowserve.jsontext import standard_json
from shadowserve.models.core.graph import Problem
from shadowserve.models.core.words import Words
from shadowserve.names import as_text

InputType = Literal["number", "boolean", "text", "tensor", "image"]
MISSING_TEXT = "NaN"  # as Jackson writes a NaN
IS_REQUIRED = "missing, and the model never saw it missing"

_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*", re.ASCII)
_BOOLEANS = {"true": 1.0, "false": 0.0, "1": 1.0, "0": 0.0, "1.0": 1.0, "0.0": 0.0}


class Input(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    name: str
    type: InputType
    optional: bool = False
    categories: tuple[str | float, ...] | None = None  # those seen in training, if it has categories
    missing_texts: tuple[str, ...] = ()  # further ways to spell a missing number
    sanitised: bool = False  # an ONNX converter put "_" for each odd character of its name
    shape: tuple[int | None, ...] | None = None  # of a tensor; None where any size will do
    free: bool = False  # a text for a tokenizer, and no category

    @property
    def is_scalar(self) -> bool:
        """Whether it is a number or a category, whose values can be counted and compared."""
        return self.type not in ("tensor", "image") and not self.free

    def document(self) -> dict[str, Any]:
        shown = {"name": self.name, "type": self.type, "optional": self.optional, "categories": self.categories}
        return shown if self.shape is None else shown | {"shape": self.shape}


class RowError(Exception):
    """A row that cannot be scored. It becomes that row's result, and never reaches users as an exception."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        self.problems = problems


def to_number(spec: Input, value: object, words: Words) -> float:
    """A value as the core takes it: NaN if it is missing. Raises ValueError with the problem."""
    if hasattr(value, "item") and getattr(value, "ndim", None) == 0:
        value = value.item()
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return math.nan
    if spec.type in _HELD:
        is_missing = isinstance(value, str | float) and (value != value or value == MISSING_TEXT)
        return math.nan if is_missing else words.hold(_HELD[spec.type](spec, value))
    if isinstance(value, str):
        return _from_text(spec, value, words)
    if isinstance(value, bool):
        if spec.type == "number":
            raise ValueError(f"expected a number, got {as_text(value)}")
        return words[_spelling(spec, as_text(value))] if spec.type == "text" else float(value)
    if not isinstance(value, Real | Decimal):
        if spec.type == "text" and hasattr(value, "isoformat"):
            return words[value.isoformat()]
        kind = "an object" if isinstance(value, dict) else f"a {type(value).__name__}"
        raise ValueError(f"expected one {spec.type} value, got {kind}")
    try:
        number = float(value)
    except OverflowError:
        number = math.inf
    if math.isinf(number):
        raise ValueError("expected a finite value, got infinity")
    if spec.type == "text" and number == number:
        return words[_spelling(spec, as_text(value), repr(number))]
    if spec.type == "boolean" and number == number and number not in (0, 1):
        raise ValueError(f"expected true or false, got {value}")
    return number


def _picture(_: Input, value: object) -> object:
    if not isinstance(value, str | bytes):
        raise ValueError("expected a PNG or JPEG file in base64")
    return value


def _tensor(spec: Input, value: object) -> object:
    """From nested lists or, if its shape is fixed, a flat one; or from either as JSON text, as in a CSV file."""
    shape = spec.shape or ()
    try:
        lists = msgspec.json.decode(standard_json(value.encode())) if isinstance(value, str) else value
        tensor = np.asarray(lists, np.float64)
    except ValueError, TypeError, OverflowError, RecursionError:
        raise ValueError(f"expected numbers in the shape {_shown(shape)}") from None
    if tensor.ndim == 1 and len(tensor) == math.prod(size or 0 for size in shape) > 0:
        tensor = tensor.reshape([size or 0 for size in shape])
    if tensor.shape != shape and not (
        tensor.size
        and tensor.ndim == len(shape)
        and all(size in (None, got) for got, size in zip(tensor.shape, shape, strict=True))
    ):
        raise ValueError(f"expected the shape {_shown(shape)}, got {_shown(tensor.shape)}")
    if not np.isfinite(tensor).all():
        if np.isinf(tensor).any():
            raise ValueError("expected finite values, got infinity")
        if not spec.optional:
            raise ValueError("has missing values, and the model never saw any")
    return tensor


def _shown(shape: Sequence[int | None]) -> str:
    return f"[{', '.join('any' if size is None else str(size) for size in shape)}]"


_HELD = {"tensor": _tensor, "image": _picture}


def _spelling(spec: Input, usual: str, other: str = "") -> str:
    """A number or boolean sent for a text input, spelled as training spelled it: "1.0", "True"."""
    known = spec.categories or ()
    return next((text for text in (usual, other, usual.title(), usual.upper()) if text and text in known), usual)


def _from_text(spec: Input, text: str, words: Words) -> float:
    if text == MISSING_TEXT or text in spec.missing_texts:
        return math.nan
    if spec.type == "text":
        return words[text]
    if spec.type == "boolean":
        if (truth := _BOOLEANS.get(text.strip().lower())) is None:
            raise ValueError(f'expected true or false, got "{text[:40]}"')
        return truth
    if len(text) > 400 or not _NUMBER.fullmatch(text):
        raise ValueError(f'expected a number, got "{text[:40]}"')
    return to_number(spec, float(text), words)
