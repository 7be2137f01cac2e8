"""Translates scikit-learn's encoders by asking each what it gives for every category.

That covers dropped, infrequent, missing and unseen categories without repeating their rules here.
"""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from shadowserve.models.preprocessing import steps
from shadowserve.models.preprocessing.base import Category
from shadowserve.names import as_text

if TYPE_CHECKING:
    from shadowserve.models.preprocessing.scikit import Translation


def is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def category(value: Any) -> Category:
    return str(value) if isinstance(value, str) else float(value)


def _answers(encoder: Any) -> tuple[Any, Any | None]:
    """The encoder's output with each column's n-th category in row n, and for unseen ones if it takes them."""
    longest = max(map(len, encoder.categories_))
    probe = np.empty((longest + 1, len(encoder.categories_)), object)
    for index, categories in enumerate(encoder.categories_):
        probe[:-1, index] = np.resize(categories.astype(object), longest)
        present = [value for value in categories if not is_missing(value)]
        is_text = categories.dtype.kind in "OU" and all(isinstance(value, str) for value in present)
        probe[-1, index] = "\0unseen" if is_text else 2 * max(map(abs, map(float, present)), default=0) + 7
    if all(categories.dtype.kind in "fiub" for categories in encoder.categories_):
        probe = probe.astype(np.float64)
    refuses = getattr(encoder, "handle_unknown", None) == "error"
    with warnings.catch_warnings(action="ignore"):
        answers = encoder.transform(probe[:-1] if refuses else probe)
    answers = sparse.csr_array(answers) if sparse.issparse(answers) else np.asarray(answers, np.float64)
    return answers, None if refuses else -1


def _encoding(column: str, categories: Sequence[Any], numbers: Any, unseen_row: int | None) -> steps.Encode:
    def outcome(row: int | None) -> steps.Outcome:
        return "refuse" if row is None else "missing" if np.isnan(numbers[row]) else float(numbers[row])

    present = [row for row, value in enumerate(categories) if not is_missing(value)]
    missing = [row for row, value in enumerate(categories) if is_missing(value)]
    return steps.Encode(
        column,
        categories=tuple(category(categories[row]) for row in present),
        values=tuple(None if np.isnan(numbers[row]) else float(numbers[row]) for row in present),
        unseen=outcome(unseen_row),
        missing=outcome(missing[-1] if missing else unseen_row),
    )


def numbered(translation: Translation, encoder: Any, columns: Sequence[str], *_: Any) -> list[str]:
    """An ordinal or target encoder. A multiclass target encoder makes a column per class."""
    answers, unseen_row = _answers(encoder)
    each = answers.shape[1] // len(columns)
    return [
        translation.add(_encoding(columns[index // each], encoder.categories_[index // each], numbers, unseen_row))
        for index, numbers in enumerate(answers.T)
    ]


def one_hot(translation: Translation, encoder: Any, columns: Sequence[str], *_: Any) -> list[str]:
    answers, unseen_row = _answers(encoder)
    outputs: list[str] = []
    infrequent = getattr(encoder, "infrequent_categories_", [None] * len(columns))
    for index, (column, categories) in enumerate(zip(columns, encoder.categories_, strict=True)):
        width = len(categories) - (0 if infrequent[index] is None else len(infrequent[index]) - 1)
        width -= encoder.drop_idx_ is not None and encoder.drop_idx_[index] is not None
        # Which of its columns is hot, counted from 1; 0 for none.
        numbers = np.arange(1.0, width + 1)
        hot = answers[:, len(outputs) : len(outputs) + width] @ numbers
        names = {hot[row]: as_text(value) for row, value in enumerate(categories)}
        position = translation.add(_encoding(column, categories, hot, unseen_row))
        into = tuple(translation.fresh(column, names[number]) for number in numbers)
        translation.steps.append(steps.OneHot(position, tuple(numbers.tolist()), into))
        outputs += into
    return outputs
