"""A model under evaluation, loaded to score changed rows in the endpoint's own terms."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
from numpy.typing import NDArray

from shadowserve.eval.rows import Judged, Numbers, present
from shadowserve.insight.cases import Logbook
from shadowserve.insight.fields import Fields, of_rows
from shadowserve.jsontext import Row
from shadowserve.models.columns import Columns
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
        spellings = {spec.name.casefold(): spec.name for spec in book.inputs}
        # Under the names that the logbook's rows have, which are the champion's.
        self.inputs = tuple(
            msgspec.structs.replace(spec, name=spellings.get(spec.name.casefold(), spec.name))
            for spec in self.model.inputs
        )

    def rows(self, rows: Sequence[Row]) -> Answers:
        return self(of_rows(rows, [spec.name for spec in self.inputs]))

    def __call__(self, fields: Fields) -> Answers:
        arrays = [fields[spec.name] for spec in self.inputs]
        result = self.model.predict(Columns(len(arrays[0]), arrays))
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
        return Answers(values, scores.reshape(len(result), max(len(self._order), 1)), result.errors, result.embeddings)
