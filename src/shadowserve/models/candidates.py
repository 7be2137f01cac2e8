"""Scores one subject against its candidates.

An input `subject.x` is the subject's field x, and `candidate.x` is the candidate's. Any other is the subject's if
the subject has that field, and otherwise the candidate's.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache

import msgspec
import numpy as np
from msgspec import Raw
from numpy.typing import NDArray

from shadowserve.jsontext import raw_fields
from shadowserve.models.binding import Binder
from shadowserve.models.core.graph import Problem
from shadowserve.models.inputs import RowError
from shadowserve.models.json_rows import Json, JsonBinder
from shadowserve.models.model import Model
from shadowserve.models.result import SCORE, VALUE

FIELD = "candidates"
MOST_CANDIDATES = 10_000
_SUBJECT, _CANDIDATE = "subject.", "candidate."


class _Candidate(msgspec.Struct, gc=False):
    id: str | int
    features: Raw


_CANDIDATES = msgspec.json.Decoder(list[_Candidate]).decode


@dataclass(frozen=True)
class Scored:
    ids: list[str]
    scores: NDArray[np.float64]  # in the model's own units
    sign: float

    def best(self, count: int) -> list[int]:
        """Positions. Of two that tie, the earlier comes first."""
        return list(np.argsort(-self.sign * self.scores, kind="stable")[:count].tolist())


@dataclass(frozen=True)
class _Side:
    columns: list[int]
    binder: JsonBinder


def field_name(name: str) -> str:
    return name.removeprefix(_SUBJECT) if name.startswith(_SUBJECT) else name.removeprefix(_CANDIDATE)


class Ranker:
    """`others` are the inputs of the endpoint's other models. Safe to share among threads."""

    def __init__(self, model: Model, others: Collection[str], reserved: str | None = None) -> None:
        self._model = model
        self._others = list(map(field_name, others))
        self._reserved = reserved
        self._unmarked = {spec.name.casefold() for spec in model.inputs if field_name(spec.name) == spec.name}
        self._sides = lru_cache(16)(self._divide)

    def _divide(self, subjects: frozenset[str]) -> tuple[_Side, _Side]:
        def side(is_subject: bool) -> _Side:
            inputs = self._model.inputs
            columns = [
                at
                for at, one in enumerate(inputs)
                if (one.name.startswith(_SUBJECT) or one.name.casefold() in subjects) == is_subject
            ]
            own = [msgspec.structs.replace(inputs[at], name=field_name(inputs[at].name)) for at in columns]
            return _Side(columns, JsonBinder(Binder(own, is_subject, self._others)))

        return side(True), side(False)

    def _read(self, features: Json) -> tuple[dict[str, Raw], list[str], list[Json]]:
        try:
            subject = raw_fields(features)
            if FIELD not in subject:
                raise ValueError('absent; send a list such as [{"id": "c-1", "features": {...}}]')
            candidates = _CANDIDATES(subject.pop(FIELD))
        except (ValueError, msgspec.DecodeError) as error:
            raise RowError([Problem(FIELD, str(error))]) from None
        ids = [str(one.id) for one in candidates]
        if len(ids) > MOST_CANDIDATES:
            raise RowError([Problem(FIELD, f"there are {len(ids):,}, and the limit is {MOST_CANDIDATES:,}")])
        if len(distinct := set(ids)) < len(ids) or not distinct.isdisjoint(("", self._reserved)):
            raise RowError(
                [
                    Problem(
                        FIELD,
                        "each needs an id of its own" + (f', other than "{self._reserved}"' if self._reserved else ""),
                    )
                ]
            )
        return subject, ids, [one.features for one in candidates]

    def score(self, features: Json) -> Scored:
        """Raises RowError if any candidate has no result, since an answer without it could be wrong."""
        subject, ids, candidates = self._read(features)
        shared = frozenset(self._unmarked.intersection(map(str.casefold, subject)))
        if (
            shared
            and ids
            and bytes(candidates[0])[:1] == b"{"
            and (both := shared.intersection(map(str.casefold, raw_fields(candidates[0]))))
        ):
            raise RowError(
                [Problem(min(both), "both the subject and a candidate have it, and the model reads only one")]
            )
        words = self._model.words()
        matrix = np.empty((len(ids), len(self._model.inputs)))
        sent: Sequence[Sequence[Json]] = [msgspec.json.encode(subject)], candidates
        owning: Sequence[Sequence[str | None]] = [None], ids
        for side, texts, owners in zip(self._sides(shared), sent, owning, strict=True):
            if side.columns and ids:
                values, failures = side.binder.rows(texts, words)
                _refuse(failures, owners)
                matrix[:, side.columns] = values
        result = self._model.score_matrix(matrix, words)
        _refuse(result.problems(), ids)
        sign = -1.0 if self._model.recipe.score_direction == "lower" else 1.0
        return Scored(ids, result.lines[:, SCORE if self._model.outputs.has_score else VALUE], sign)


def _refuse(failures: dict[int, Sequence[Problem]], ids: Sequence[str | None]) -> None:
    if failures:
        places = {row: "" if ids[row] is None else f", in the candidate {ids[row]}" for row in sorted(failures)[:5]}
        raise RowError(
            [Problem(one.field, one.problem + place) for row, place in places.items() for one in failures[row]]
        )
