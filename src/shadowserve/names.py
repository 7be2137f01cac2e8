"""Names of classes and columns, and when two spellings mean the same one."""

import contextlib
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence

# Models and endpoints are named in paths, URLs and table columns.
NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}"
HIGHEST_GRADE = 1e9
_GRADES = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


def as_text(value: object) -> str:
    """A class or category as text: 1.0 is "1" and True is "true"."""
    if hasattr(value, "item"):
        value = value.item()
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def class_key(name: object) -> str:
    """What is left of a name when case, outer spaces, and the spelling of accents and numbers are ignored."""
    text = unicodedata.normalize("NFC", as_text(name).strip().casefold())
    with contextlib.suppress(ValueError):
        if math.isfinite(number := float(text)) and abs(number) < 2**53:
            return as_text(number)
    return text


def find_class(name: object, classes: Sequence[str]) -> int | None:
    """The position of the one class that a name means, or None."""
    if as_text(name) in classes:
        return classes.index(as_text(name))
    matches = [index for index, known in enumerate(classes) if class_key(known) == class_key(name)]
    return matches[0] if len(matches) == 1 else None


def read_grade(label: object) -> float:
    """A candidate's relevance: a number, or 1 and 0 for yes and no. Raises ValueError."""
    key = class_key(label)
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", as_text(label).strip()):  # a decimal or a thousand
        raise ValueError(key)
    grade = _GRADES[key] if key in _GRADES else float(key.replace(",", "."))
    if not 0 <= grade <= HIGHEST_GRADE:
        raise ValueError(key)
    return grade


def plain(name: str) -> str:
    """A name without its case, spaces and punctuation."""
    return "".join(filter(str.isalnum, name.casefold()))


def field_text(features: Mapping[str, object], name: str) -> str | None:
    """A field of a row as text, found as inputs are: by its exact name, or else ignoring case."""
    if name not in features:
        name = next((key for key in features if key.casefold() == name.casefold()), name)
    value = features.get(name)
    return value if value is None or type(value) is str else as_text(value)
