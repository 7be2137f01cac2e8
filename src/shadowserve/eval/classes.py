"""The classes in a table's labels and predictions."""

import re
from collections.abc import Sequence

import pyarrow as pa

from shadowserve.errors import DataError, listing
from shadowserve.names import as_text, class_key

_MOST_CLASSES = 1000
_USUAL_CLASSES = (("0", "1"), ("false", "true"), ("no", "yes"))


class Classes:
    """Numbers classes as they turn up, ignoring case, outer spaces and the spelling of a number."""

    def __init__(self, blank_words: Sequence[str]) -> None:
        self._blank = set(blank_words)
        self.positions: dict[str, int] = {}
        self.names: list[str] = []
        self.blanks: set[str] = set()  # those of the blank words that turned up

    def __call__(self, column: pa.Array) -> pa.Array:
        coded = (
            column.dictionary_encode()
            if not pa.types.is_null(column.type)
            else column.cast(pa.string()).dictionary_encode()
        )
        positions = [self._position(value) for value in coded.dictionary[: 2 * _MOST_CLASSES].to_pylist()]
        if len(self.names) > _MOST_CLASSES or len(positions) < len(coded.dictionary):
            raise DataError(
                f"There are more than {_MOST_CLASSES:,} different classes, such as {listing(self.names, 4)}. "
                "Check --label, --score and --task."
            )
        return pa.array(positions, pa.int16()).take(coded.indices)

    def _position(self, value: object) -> int | None:
        key = class_key(value)
        if value != value or key in self._blank:
            self.blanks.add(key)
            return None
        if key not in self.positions:
            self.positions[key] = len(self.names)
            self.names.append(re.sub(r"^(\d+)\.0$", r"\1", as_text(value).strip()))
        return self.positions[key]


def binary_classes(classes: Classes, positive: str | None, where: str) -> tuple[tuple[str, str], list[int]]:
    """The negative and positive class, and for each class that was found, whether it is the positive one."""
    if len(classes.names) > 2:
        raise DataError(
            f"{where} has more than two classes: {listing(classes.names, 6)}. "
            "Mend them, or use --task multiclass or regression."
        )
    if len(classes.names) == 1 and "none" in classes.blanks:
        raise DataError(f'In {where}, "none" could be a class or a missing label. Rename it, or leave it empty.')
    keys = list(classes.positions)
    if positive is None:
        positive = next((pair[1] for pair in _USUAL_CLASSES if set(keys) <= set(pair)), None)
        if positive is None:
            raise DataError(
                f"Say which class the scores are for, with --positive. {where} has: {listing(classes.names)}."
            )
    # A boolean column is often meant by 1 and 0, and the other way round.
    same = [key for pair in zip(*_USUAL_CLASSES[:2], strict=True) if class_key(positive) in pair for key in pair]
    is_positive = [int(key == class_key(positive) or (key in same and class_key(positive) not in keys)) for key in keys]
    if len(keys) == 2 and sum(is_positive) != 1:
        raise DataError(f'--positive is "{positive}", but {where} has: {listing(classes.names)}.')
    names = dict(zip(is_positive, classes.names, strict=True))
    return (names.get(0, f"not {positive}"), names.get(1, positive)), is_positive
