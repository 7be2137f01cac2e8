"""Changes to a row's fields: those that a behavioural check declares, and noise."""

import base64
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shadowserve.config.checks import Behaviour
from shadowserve.insight.fields import Fields
from shadowserve.jsontext import Row
from shadowserve.models.inputs import Input
from shadowserve.names import as_text, class_key


def with_typos(text: str, count: int, random: np.random.Generator) -> str:
    """Each is two neighbouring letters that change places."""
    places = [match.start() for match in re.finditer(r"([^\W\d])(?=[^\W\d])(?!\1)", text)]
    letters = list(text)
    for at in random.permutation(places)[:count].astype(int):
        letters[at : at + 2] = letters[at + 1], letters[at]
    return "".join(letters)


def _replaced(text: str, words: Mapping[str, str]) -> str:
    known = {old.casefold(): new for old, new in words.items()}

    def other(match: re.Match[str]) -> str:
        new = known.get(match[0].casefold(), match[0])
        return new[:1].upper() + new[1:] if match[0][:1].isupper() else new

    choices = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    return re.sub(rf"(?<!\w)({choices})(?!\w)", other, text, flags=re.IGNORECASE) if words else text


def changes(check: Behaviour, row: Row, random: np.random.Generator) -> Row:
    """The fields that a check gives another value in a row."""
    keys = {name.casefold(): name for name in row}

    def having(declared: Mapping[str, Any], *kinds: type) -> Iterator[tuple[str, Any, Any]]:
        for name, setting in declared.items():
            if type(value := row.get(key := keys.get(name.casefold(), name))) in kinds:
                yield key, value, setting

    new = {keys.get(name.casefold(), name): value for name, value in check.set.items()}
    for key, value, pair in having(check.swap, str, int, float, bool):
        if (own := class_key(as_text(value))) in (keyed := list(map(class_key, pair))):
            new[key] = pair[1 - keyed.index(own)]
    new |= {key: value * factor for key, value, factor in having(check.multiply, int, float)}
    new |= {key: new.get(key, value) + amount for key, value, amount in having(check.add, int, float)}
    new |= {key: _replaced(text, words) for key, text, words in having(check.replace, str)}
    new |= {key: with_typos(new.get(key, text), 1, random) for key, text, _ in having({check.typo or "": None}, str)}
    return {key: value for key, value in new.items() if value != row.get(key)}


def as_logged(check: Behaviour, rows: Sequence[Row]) -> Behaviour:
    """With the values of each swap spelled as in some rows, since a model takes "ua" for another category than "UA"."""
    swaps = {}
    for name, pair in check.swap.items():
        logged = (value for row in rows for key, value in row.items() if key.casefold() == name.casefold())
        spellings = dict.fromkeys(value for value in logged if type(value) is str)
        alike = {class_key(text): text for text in spellings}
        swaps[name] = tuple(one if one in spellings else alike.get(class_key(one), one) for one in pair)
    return check.model_copy(update={"swap": swaps})


def _blurred(text: str, level: float, random: np.random.Generator) -> str:
    from PIL import ImageEnhance, ImageFilter

    from shadowserve.models.onnx.images import decoded, upright

    picture = upright(decoded(text), "RGB")
    picture.thumbnail((640, 640))
    picture = picture.filter(ImageFilter.GaussianBlur(level * min(picture.size) / 40))
    ImageEnhance.Brightness(picture).enhance(1 + level * random.uniform(-0.8, 0.8)).save(
        file := io.BytesIO(), "JPEG", quality=90
    )
    return base64.b64encode(file.getvalue()).decode()


def _noisy_numbers(values: NDArray[Any], level: float, random: np.random.Generator) -> NDArray[Any]:
    try:
        numbers = np.array(values.tolist() if values.dtype == object else values, np.float64)
    except ValueError, TypeError:
        return values
    known = numbers if np.isfinite(numbers).all() else np.ma.masked_invalid(numbers)
    noise = random.normal(size=numbers.shape) + random.normal(size=numbers.shape[1:]) / 2
    moved = numbers + level * np.ma.filled(np.sqrt(known.var(axis=0)), 0) * noise
    return np.asarray(moved) if moved.ndim == 1 else np.fromiter(moved, object, len(moved))


def _noisy_column(values: NDArray[Any], spec: Input, level: float, random: np.random.Generator) -> NDArray[Any]:
    if spec.type == "image":
        return np.array([_blurred(one, level, random) if type(one) is str else None for one in values], object)
    if spec.free:
        return np.array(
            [with_typos(one, round(level * len(one) / 8), random) if type(one) is str else None for one in values],
            object,
        )
    if spec.type == "tensor" or (spec.type == "number" and not spec.categories):
        return _noisy_numbers(values, level, random)
    # Categories drift towards one of them.
    favourite = int(random.integers(len(values)))
    return np.asarray(values[np.where(random.random(len(values)) < level / 2, favourite, np.arange(len(values)))])


def shifted(fields: Fields, inputs: Sequence[Input], level: float, random: np.random.Generator) -> Fields:
    """A copy of the inputs that is harder to read, and whose labels still hold. `level` runs from 0 to 1."""
    return {spec.name: _noisy_column(fields[spec.name], spec, level, random) for spec in inputs}
