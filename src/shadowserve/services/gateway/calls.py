"""What a protocol hands to an endpoint, and what it gets back."""

import os
from collections.abc import Callable, Sequence
from itertools import count

import msgspec

from shadowserve.models.core.graph import Problem
from shadowserve.models.json_rows import Json
from shadowserve.services.gateway import limits
from shadowserve.services.gateway.replies import Reply

_ID_PREFIX, _ID_NUMBERS = f"r{os.urandom(8).hex()}-", count()
_ROW_NUMBERS = list(map(str, range(limits.ROWS)))


def new_id() -> str:
    return f"{_ID_PREFIX}{next(_ID_NUMBERS)}"


def new_ids(rows: int) -> list[str]:
    if rows == 1:
        return [new_id()]
    prefix = f"{new_id()}-"
    return [prefix + number for number in _ROW_NUMBERS[:rows]]


class Calls(msgspec.Struct, gc=False):
    """Rows as they were sent. Features are JSON objects or, if `are_vectors`, the inputs as packed float64."""

    ids: list[str]
    times: list[int | None]
    features: list[Json]
    are_vectors: bool = False

    def take(self, positions: Sequence[int]) -> Calls:
        ids, times, features = self.ids, self.times, self.features
        return Calls(
            [ids[at] for at in positions],
            [times[at] for at in positions],
            [features[at] for at in positions],
            self.are_vectors,
        )


class Answer(msgspec.Struct, omit_defaults=True, gc=False):
    id: str
    prediction: str | float
    score: float | msgspec.UnsetType | None = msgspec.UNSET
    threshold: float | msgspec.UnsetType | None = msgspec.UNSET
    model: str = ""
    probabilities: dict[str, float] | None = None
    reasons: list[str] | None = None
    results: list[dict[str, object]] | None = None


class Noted(Answer, dict=True, gc=True):
    """Has an attribute that is logged, `embedding` or the candidates' `scores`. It is no field, so it is not sent."""


class Failure(msgspec.Struct):
    id: str | None
    error: str
    fields: list[Problem]


def failure(row_id: str | None, problems: Sequence[Problem]) -> Failure:
    fields = [problem for problem in problems if problem.field is not None]
    return Failure(row_id, "; ".join(map(str, problems[:10])) + ("; and more" if len(problems) > 10 else ""), fields)


class Job(msgspec.Struct):
    """One request. `reply` takes a result per call. The answers count as given only if its status is 200."""

    calls: Calls
    reply: Callable[[list[Answer | Failure]], Reply]
    started: float
