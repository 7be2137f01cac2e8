"""What `Model.predict` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Final

import numpy as np
from numpy.typing import NDArray

from shadowserve.models.core.graph import Matrix, Problem

if TYPE_CHECKING:
    import pyarrow as pa

# The first columns of a model's output. A row with a fault has nothing else.
FAULT: Final = 0
VALUE: Final = 1
SCORE: Final = 2


@dataclass(frozen=True, slots=True)
class Outputs:
    """What the columns of a model's output mean."""

    classes: tuple[str, ...]
    has_score: bool
    probabilities: slice | None
    reasons: slice
    embedding: slice
    unseen: slice  # whether each of `categorical` has a category that training did not see
    categorical: tuple[str, ...]
    problems: Sequence[Problem]  # by fault code
    reason_texts: Mapping[float, str]

    def reasons_in(self, line: Sequence[float]) -> list[str]:
        return [self.reason_texts[code] for code in line[self.reasons] if code == code]


class Result:
    """A result per row, in order. A row without one has None or NaN, and its reason in `errors`."""

    __slots__ = ("_outputs", "failures", "lines")

    def __init__(self, outputs: Outputs, lines: Matrix, failures: Mapping[int, Sequence[Problem]]) -> None:
        self._outputs, self.lines, self.failures = outputs, lines, failures

    def __len__(self) -> int:
        return len(self.lines)

    def __repr__(self) -> str:
        return f"<Result: {len(self)} rows, {len(self.problems())} without a result>"

    def unseen(self) -> dict[str, int]:
        """By input, how many rows have a category that training did not see."""
        counts = np.count_nonzero(self.lines[:, self._outputs.unseen] == 1, axis=0).tolist()
        return {name: count for name, count in zip(self._outputs.categorical, counts, strict=True) if count}

    @property
    def classes(self) -> list[str]:
        """In the order of the columns of `probabilities`. Empty for a regression."""
        return list(self._outputs.classes)

    @property
    def predictions(self) -> NDArray[Any]:
        """The model's own label, as text; or a regression's value."""
        values = self.lines[:, VALUE]
        if not self._outputs.classes:
            return values
        return np.array([*self._outputs.classes, None], object).take(np.where(values == values, values, -1).astype(int))

    @property
    def probabilities(self) -> Matrix | None:
        """A column per class, or None if the model gives none."""
        columns = self._outputs.probabilities
        return None if columns is None else self.lines[:, columns]

    @property
    def scores(self) -> NDArray[np.float64] | None:
        """What a binary bundle's threshold applies to: the positive class's probability, or its points."""
        return self.lines[:, SCORE] if self._outputs.has_score else None

    @property
    def embeddings(self) -> NDArray[np.float32] | None:
        """A line per row, if the bundle names an embedding output."""
        lines = self.lines[:, self._outputs.embedding]
        return lines.astype(np.float32) if lines.shape[1] else None

    @property
    def reasons(self) -> list[list[str]]:
        """A scorecard's reason codes, the weightiest first."""
        return [self._outputs.reasons_in(line) for line in self.lines.tolist()]

    @property
    def errors(self) -> list[str | None]:
        errors: list[str | None] = [None] * len(self)
        for row, problems in self.problems().items():
            errors[row] = "; ".join(map(str, problems))
        return errors

    def problems(self) -> dict[int, Sequence[Problem]]:
        """Why, for each row that has no result."""
        faults = self.lines[:, FAULT]
        found = {row: [self._outputs.problems[int(faults[row])]] for row in np.flatnonzero(faults >= 0).tolist()}
        return {**found, **self.failures}

    def to_arrow(self) -> pa.Table:
        """The table that the `predict` command writes."""
        import pyarrow as pa

        prediction = pa.array(self.lines[:, VALUE], from_pandas=True)
        if self.classes:
            prediction = pa.array(self.classes).take(prediction.cast(pa.int64()))
        columns = {"prediction": prediction}
        if (probabilities := self.probabilities) is not None:
            for name, column in zip(self.classes, probabilities.T, strict=True):
                columns[f"p:{name}"] = pa.array(column, from_pandas=True)
        elif (scores := self.scores) is not None and self.classes:
            columns["score"] = pa.array(scores, from_pandas=True)
        for rank, codes in enumerate(self.lines[:, self._outputs.reasons].T.tolist(), start=1):
            columns[f"reason:{rank}"] = pa.array(map(self._outputs.reason_texts.get, codes), pa.string())
        return pa.table({**columns, "error": pa.array(self.errors, pa.string())})
