"""Decision trees as front ends hand them to the core."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from shadowserve.errors import ModelError

Indices = NDArray[np.int64]
LEAF = -1


@dataclass(frozen=True, eq=False)
class Forest:
    """Trees whose leaves are added up, in order. Arrays have an item per node unless they say otherwise.

    A row goes to `children[node, 1]` if its value is above the threshold, or is in the node's set, to
    `children[node, 2]` if the value is missing, and else to `children[node, 0]`. The third child is one
    of the other two, or a leaf of its own.
    """

    roots: Indices  # per tree
    outputs: Indices  # per tree: the first of the sums that its leaves add to
    children: Indices  # LEAF for a leaf
    column: Indices
    threshold: NDArray[np.float64]
    values: NDArray[np.float64]  # a line per node, read at the leaves
    bases: NDArray[np.float64]  # per sum: what it starts from
    single: bool = False  # whether to add in float32
    sets: Mapping[int, frozenset[float]] = field(default_factory=dict)  # a column has sets or thresholds

    @cached_property
    def categories(self) -> dict[int, dict[float, float]]:
        """For each column that is tested against sets, a code for each category that they name."""
        named: dict[int, set[float]] = {}
        for column, members in {(int(self.column[node]), members) for node, members in self.sets.items()}:
            named.setdefault(column, set()).update(members)
        return {
            column: {category: float(code) for code, category in enumerate(sorted(members))}
            for column, members in named.items()
        }

    def category_codes(self, columns: int) -> list[dict[float, float] | None]:
        return [self.categories.get(column) for column in range(columns)]

    def unrounded(self, columns: Sequence[int]) -> Forest:
        """The forest that decides as this one would if some columns were first rounded to float32."""
        with np.errstate(over="ignore"):
            nearest = self.threshold.astype(np.float32)
            below = np.where(nearest > self.threshold, np.nextafter(nearest, np.float32(-np.inf)), nearest)
            # Infinity takes the place of the number that would follow the largest.
            pair = np.array([below, np.nextafter(below, np.float32(np.inf))], np.float64).clip(-(2.0**128), 2.0**128)
            middle = np.where(below == np.inf, np.inf, pair.mean(axis=0))
            edge = np.where(middle.astype(np.float32) == below, middle, np.nextafter(middle, -np.inf))
        return replace(self, threshold=np.where(np.isin(self.column, columns), edge, self.threshold))

    def levels(self, columns: int) -> list[Indices]:
        """The nodes that can be reached, level by level, with brothers side by side.

        This is also the check on which the kernel's safety rests: it refuses any forest that is not one.
        """
        count = len(self.children)
        last_outputs = self.outputs + self.values.shape[1]
        if len(self.outputs) and (self.outputs.min() < 0 or last_outputs.max() > len(self.bases)):
            raise ModelError("A tree adds to an output that the model does not have.")
        if np.isnan(self.threshold[self.children[:, 0] != LEAF]).any():
            raise ModelError("A tree splits at a threshold that is not a number.")
        seen = np.zeros(count, bool)
        levels, level = [], self.roots[np.argsort(self.outputs, kind="stable")]
        while len(level):
            if level.min() < 0 or level.max() >= count:
                raise ModelError("A tree names a node that does not exist.")
            if seen[level].any() or len(np.unique(level)) < len(level):
                raise ModelError("A tree reaches one node in two ways, or runs in a circle.")
            seen[level] = True
            levels.append(level)
            inner = level[self.children[level, 0] != LEAF]
            if len(inner) and (self.column[inner].min() < 0 or self.column[inner].max() >= columns):
                raise ModelError("A tree splits on a feature that the model does not have.")
            level = self.children[inner][self.distinct_children(inner)]
        return levels

    def missing_child(self, inner: Indices) -> Indices:
        """Which child takes a missing value: 0, 1, or 2 for one of its own."""
        left, right, missing = self.children[inner].T
        return np.where(missing == left, 0, np.where(missing == right, 1, 2))

    def distinct_children(self, inner: Indices) -> NDArray[np.bool_]:
        distinct = np.ones((len(inner), 3), bool)
        distinct[:, 2] = self.missing_child(inner) == 2
        return distinct
