"""A model's inputs, and how one value that a caller sent becomes a number for the core."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Literal

import msgspec

from shadowserve.models.core.graph import Problem
from shadowserve.models.core.words import Words
from shadowserve.names import as_text

InputType = Literal["number", "boolean", "text"]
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
