"""Golden rows: raw inputs with results that were computed outside Shadowserve."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from shadowserve.errors import BundleError, listing
from shadowserve.models.model import Model
from shadowserve.models.result import Result
from shadowserve.names import as_text, find_class

DEFAULT_TOLERANCE = 1e-6
_MOST_KEPT, _MOST_KEPT_IF_HEAVY = 200, 12
_SHOWN = 5


class Golden(msgspec.Struct, frozen=True):
    rows: list[dict[str, Any]]
    expected: dict[str, list[Any]]  # by column: score, prediction or p:<class>

    def thinned(self, model: Model) -> Golden:
        """As many rows as a load has time for, spread evenly, with a gap for each input that has gaps."""
        gaps = {name: index for index, row in enumerate(self.rows) for name, value in row.items() if value is None}
        most = _MOST_KEPT_IF_HEAVY if model.is_heavy else _MOST_KEPT
        spread = np.linspace(0, len(self.rows) - 1, most).round().astype(int).tolist()
        kept = sorted(list(dict.fromkeys([*list(gaps.values())[: most // 2], *spread]))[:most])
        return Golden(
            [self.rows[at] for at in kept],
            {name: [column[at] for at in kept] for name, column in self.expected.items()},
        )


def is_result_column(name: str) -> bool:
    return name.casefold() in ("score", "prediction") or name.startswith("p:")


def _numbers(column: Sequence[Any], name: str) -> NDArray[np.float64]:
    try:
        return np.array([np.nan if item is None else float(item) for item in column])
    except ValueError as error:
        raise BundleError(f'The golden column "{name}" must hold numbers: {error}.') from None


def _close(got: NDArray[np.float64], expected: NDArray[np.float64], tolerance: float) -> NDArray[np.bool_]:
    return np.isclose(got, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def _computed(model: Model, result: Result, name: str) -> NDArray[np.float64]:
    got = result.scores if name == "score" and model.classes else None if model.outputs.classes else result.predictions
    if name.startswith("p:"):
        position = find_class(name[2:], model.classes)
        if position is None:
            raise BundleError(
                f'The golden column "{name}" names no class of the model. It has: {listing(model.classes)}.'
            )
        got = None if result.probabilities is None else result.probabilities[:, position]
    if got is None:
        raise BundleError(
            f'The golden rows have "{name}", which this model does not give. Give the columns that predict writes.'
        )
    return got


def _labels_agree(model: Model, result: Result, column: Sequence[Any], tolerance: float) -> NDArray[np.bool_]:
    agree = []
    for row, (got, expected) in enumerate(zip(result.predictions, column, strict=True)):
        position = None if expected is None else find_class(expected, model.classes)
        if got is None or position is None:
            agree.append(got is None and expected is None)
        elif got == model.classes[position] or result.probabilities is None:
            agree.append(got == model.classes[position])
        else:  # either of two classes that tie is right
            agree.append(result.probabilities[row].max() - result.probabilities[row, position] <= tolerance)
    return np.array(agree, bool)


def check(model: Model, golden: Golden, tolerance: float, source: str) -> None:
    """Score the rows as any others would be, and refuse the model if a result differs."""
    if not any(item is not None and item == item for column in golden.expected.values() for item in column):
        raise BundleError(f"No row of {source} has a result to compare with.")
    result = model.predict(golden.rows)
    for name, column in sorted(golden.expected.items(), key=lambda item: item[0] == "prediction"):
        got: NDArray[Any]
        if name == "prediction" and model.outputs.classes:
            got, expected = result.predictions, np.array(column, object)
            wrong = ~_labels_agree(model, result, column, tolerance)
        else:
            got, expected = _computed(model, result, name), _numbers(column, name)
            wrong = ~_close(got, expected, tolerance)
        if wrong.any():
            rows, errors = np.flatnonzero(wrong).tolist(), result.errors
            lines = [
                f"  row {at + 1}: expected {expected[at]}, got {errors[at] or got[at]}, for {_shown(golden.rows[at])}"
                for at in rows[:_SHOWN]
            ]
            cause = _cause(model, golden, got, expected, wrong, errors)
            raise BundleError(
                "\n".join(
                    [
                        f'{len(rows):,} of {len(wrong):,} rows of {source} differ in "{name}":',
                        *lines,
                        f"Likely cause: {cause}",
                    ]
                )
            )


def _shown(row: Mapping[str, Any]) -> str:
    return listing((f"{name}={'missing' if value is None else as_text(value)[:60]}" for name, value in row.items()), 6)


def _cause(
    model: Model,
    golden: Golden,
    got: NDArray[Any],
    expected: NDArray[Any],
    wrong: NDArray[np.bool_],
    errors: Sequence[str | None],
) -> str:
    if all(errors[row] for row in np.flatnonzero(wrong).tolist()):
        return (
            "these rows do not fit the model's inputs. "
            "If the rows are raw and the model was trained on prepared ones, add the preprocessing."
        )
    if got.dtype != object:
        if model.task == "binary" and _close(1 - got, expected, 1e-3).all():
            return "the scores are those of the other class. Check --positive."
        if model.recipe.network is not None or model.is_heavy:
            return (
                "a network's arithmetic differs between runtimes and devices: record a --tolerance such as 1e-4."
                if _close(got, expected, 1e-2).all()
                else "the preprocessing is not training's, the scores are logits, or they are another model's."
            )
        if _close(got, expected, 1e-3).all():
            return (
                "the scores, the inputs or the statistics were rounded, or a standard deviation divides by n - 1, "
                "as pandas does, where training divided by n. "
                "Export them in full precision, or record a looser --tolerance."
            )
    has_gap = np.array([any(value is None for value in row.values()) for row in golden.rows])
    if has_gap[wrong].all() and not has_gap.all():
        return "only rows with missing values differ, so training filled them in another way. Check --fill."
    if wrong.mean() < 0.05:
        return (
            "a few rows fall on the other side of a split, as when inputs or statistics were rounded, "
            "or scaled in another precision."
        )
    if model.recipe.preprocessing.steps:
        return (
            "the preprocessing is not training's: "
            "another --scale, other statistics, inputs in another order, or rows that were already scaled."
        )
    return (
        "the model was trained on normalized inputs (add --stats or --preprocess), its inputs are in another order, "
        "or the scores are another model's."
    )
