"""The rows under evaluation, as columns of numbers that can be read any number of times."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from shadowserve.eval.results import Check, Counts
from shadowserve.store.spill import scratch_folder

if TYPE_CHECKING:
    from shadowserve.eval.tasks.base import Task

type Numbers = NDArray[np.float64]
type Batch = Mapping[str, NDArray[Any]]
"""Columns of equal length. Rows are in the order of `entity`, and one entity never spans two batches.

label: a class's position or a regression's value; NaN where there is none to use
score:<model>: oriented so that higher is more positive, or else a class's position; NaN if it gave none
segment:<n>: a position in that segment's values
weight_stratum: how many labels were drawn with this row's weight, if that number was fixed; else 0
weight, weight:<model>, entity, time, answer, mature, amount:<n>: only where they apply
"""

# Up to so many scores, over all models, are tallied exactly; beyond that, each model keeps BINNED_SCORES values.
EXACT_SCORES, EXACT_ON_A_CLUSTER = 25_000_000, 2_000_000
BINNED_SCORES = 1_000_000
_MEMORY_BYTES = 512 << 20
_DOT_LINE = 8192


class Spool:
    """Keeps batches in memory up to a limit, and the rest on the disk."""

    def __init__(self, folder: Path | None = None) -> None:
        self._batches: list[Batch | Path] = []
        self._bytes, self._parent = 0, folder
        self._folder: Path | None = None
        self._held = ExitStack()

    def add(self, batch: Batch) -> None:
        self._bytes += sum(column.nbytes for column in batch.values())
        if self._bytes <= _MEMORY_BYTES:
            self._batches.append(batch)
            return
        self._folder = self._folder or self._held.enter_context(scratch_folder(self._parent))
        path = self._folder / f"{len(self._batches)}.npz"
        np.savez(path, allow_pickle=False, **batch)
        self._batches.append(path)

    def __iter__(self) -> Iterator[Batch]:
        for batch in self._batches:
            if isinstance(batch, Path):
                with np.load(batch, allow_pickle=False) as file:
                    yield dict(file)
            else:
                yield batch

    def close(self) -> None:
        self._batches.clear()
        self._held.close()


@dataclass(frozen=True)
class Judged:
    """A model under evaluation."""

    name: str
    kind: str = "probability"  # or "higher" or "lower" for points, or "none" for a model that gives only a label
    threshold: float | None = None  # in the model's own units
    threshold_source: str | None = None
    trained_until: int | None = None
    hash: str | None = None
    seconds: float | None = None  # for one row
    attempted: int = 0
    failed: int = 0
    pending: int = 0
    behaviour: tuple[Check, ...] = ()  # the outcomes of the behavioural checks that are guardrails

    @property
    def column(self) -> str:
        return f"score:{self.name}"

    @property
    def sign(self) -> float:
        return -1.0 if self.kind == "lower" else 1.0

    @property
    def cut(self) -> float:
        """A row is positive when its oriented score is at or above this."""
        return 0.5 if self.threshold is None else self.sign * self.threshold


@dataclass(frozen=True)
class Grouping:
    name: str
    column: str
    values: Sequence[str | None]

    def order(self, code: int) -> tuple[object, ...]:
        """Numbers by size, other values by their text, and the missing one last."""
        value = self.values[code]
        return (value is None, float(value) if value and re.fullmatch(r"-?\d+(\.\d+)?", value) else math.inf, value)

    def shown(self, code: int) -> str | None:
        """Without the marks that put bins in order."""
        value = self.values[code]
        return value and re.sub("\x01\\d{3}", "", value)


@dataclass
class Rows:
    """`models` begins with the champion."""

    name: str
    task: str
    classes: tuple[str, ...]
    models: list[Judged]
    batches: Iterable[Batch]
    counts: Counts
    groupings: list[Grouping] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    label_sources: dict[str, int] = field(default_factory=dict)
    is_growing: bool = False  # a log, which will be looked at again
    has_times: bool = True  # if not, `time` only puts the rows in order
    exact_scores: int = EXACT_SCORES
    units: Task | None = None  # a task that holds the rows' data itself, in which a score is only a position


def joined(batches: Sequence[Batch]) -> Batch:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def select(batch: Batch, which: NDArray[Any] | slice) -> Batch:
    if isinstance(which, np.ndarray) and which.dtype == bool:
        if which.all():
            return batch
        which = np.flatnonzero(which)
    if isinstance(which, np.ndarray):
        return {name: column.take(which) for name, column in batch.items()}
    return {name: column[which] for name, column in batch.items()}


@dataclass(frozen=True)
class Filtered:
    """Some of the rows of other batches."""

    batches: Iterable[Batch]
    keep: Callable[[Batch], NDArray[np.bool_]]

    def __iter__(self) -> Iterator[Batch]:
        return (select(batch, self.keep(batch)) for batch in self.batches)


@dataclass(frozen=True)
class Extended:
    """Other batches, with further columns."""

    batches: Iterable[Batch]
    further: Callable[[Batch], Batch]

    def __iter__(self) -> Iterator[Batch]:
        return ({**batch, **self.further(batch)} for batch in self.batches)


def mature(batch: Batch) -> Batch:
    """The rows that are old enough for their labels to be trusted."""
    return select(batch, batch["mature"]) if "mature" in batch else batch


def after_training(batches: Iterable[Batch], model: Judged) -> Iterable[Batch]:
    until = model.trained_until
    return batches if until is None else Filtered(batches, lambda batch: batch["time"] > until)


def present(column: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray(column == column)


def value_counts(values: NDArray[np.integer]) -> Counter[int]:
    distinct, counts = np.unique(values, return_counts=True)
    return Counter(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))


def run_starts(values: NDArray[Any]) -> NDArray[np.intp]:
    """Where each run of equal values begins."""
    is_new = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=is_new[1:])
    return np.flatnonzero(is_new)


def dot(first: Numbers, second: Numbers) -> float:
    """In lines too short for BLAS to wake its threads, which would spin on the cores that ours need."""
    whole = len(first) - len(first) % _DOT_LINE
    lines = np.vecdot(first[:whole].reshape(-1, _DOT_LINE), second[:whole].reshape(-1, _DOT_LINE))
    return float(lines.sum() + first[whole:] @ second[whole:])


def weights_of(batch: Batch, models: Iterable[str]) -> Numbers | None:
    """One over the probability that a row was labelled, and was mirrored to some models."""
    weights = None
    for name in ("weight", *(f"weight:{model}" for model in models)):
        if name in batch:
            weights = batch[name] if weights is None else weights * batch[name]
    return weights
