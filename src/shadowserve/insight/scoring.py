"""A model under evaluation, loaded to score changed rows in the endpoint's own terms."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shadowserve.eval.rows import Judged, Numbers, present
from shadowserve.insight.cases import Logbook
from shadowserve.jsontext import Row
from shadowserve.models.result import VALUE
from shadowserve.placement import ANYWHERE
from shadowserve.services import fit
from shadowserve.store.catalog import EndpointRecord


@dataclass(frozen=True)
class Answers:
    """NaN where a row has no result."""

    decisions: Numbers  # a class's position, or a regression's value
    scores: Numbers  # a column per class, which rises towards that class; or a regression's value
    errors: list[str | None]
    embeddings: NDArray[np.float32] | None


class Scoring:
    def __init__(self, book: Logbook, judged: Judged) -> None:
        self.judged = judged
        self.model = fit.load_bundle(book.project, judged.name, ANYWHERE)
        self._order = fit.class_order(self.model, EndpointRecord(book.rows.name, self.model.task, book.rows.classes))

    def __call__(self, rows: Sequence[Row]) -> Answers:
        names = [spec.name for spec in self.model.inputs]
        result = self.model.predict([dict(zip(names, map(row.get, names), strict=True)) for row in rows])
        values = scores = result.lines[:, VALUE]
        if result.scores is not None:
            scores = self.judged.sign * result.scores
            values = np.where(present(scores), scores >= self.judged.cut, np.nan)
            scores = np.outer(scores, [-1, 1])
        elif self._order:
            values = np.where(present(values), np.argsort(self._order)[np.nan_to_num(values).astype(int)], np.nan)
            scores = (
                np.equal.outer(values, range(len(self._order))) * 1.0
                if result.probabilities is None
                else result.probabilities[:, self._order]
            )
        return Answers(values, scores.reshape(len(rows), max(len(self._order), 1)), result.errors, result.embeddings)
