"""Lays a forest out in the pool, in the two forms that `forest_kernel.py` reads."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shadowserve.models.core import forest_kernel as kernel
from shadowserve.models.core.forest import LEAF, Forest, Indices
from shadowserve.models.core.ops import BLOCK
from shadowserve.models.core.pool import Pool

_MOST_LEAVES = 256  # a lane is a byte
_PLANE_THRESHOLDS = 254  # and the highest rank is kept for a missing value
_BUCKETS_PER_THRESHOLD = 8
_MOSTLY = 0.6

# Measured costs, in nanoseconds with AVX2, from which the quicker way to find leaves is chosen.
_WALK_PER_LEVEL = 1.5
_SWEEP_PER_STEP = 2.0
_SWEEP_PER_TREE = 15.0
_RANK_PER_PROBE = 0.7


class ForestLayout:
    """`header` is the forest's offset in the pool, and `scratch` the bytes that it needs to run."""

    def __init__(self, forest: Forest, registers: Sequence[int], pool: Pool) -> None:
        self._forest, self._pool = forest, pool
        self._registers = np.array(registers, np.int64)
        self._levels = forest.levels(len(registers))
        self._kind = np.float32 if forest.single else np.float64
        self._planes: dict[tuple[int, ...], int] = {}
        self._is_set = np.zeros(len(forest.children), bool)
        self._is_set[list(forest.sets)] = True

        words = self._words = [0] * kernel.HEADER_WORDS
        outputs, counts = np.unique(forest.outputs, return_counts=True)
        words[kernel.WIDTH], words[kernel.IS_SINGLE] = forest.values.shape[1], forest.single
        words[kernel.OUTPUT_COUNT] = len(forest.bases)
        words[kernel.RUN_COUNT] = len(outputs)
        words[kernel.BASES] = pool.add(forest.bases, np.float64)
        words[kernel.RUNS] = pool.add(np.column_stack([np.cumsum(counts), outputs]))
        words[kernel.SWEEP_FROM] = BLOCK + 1
        if self._levels:
            self._lay_walk()
            self._lay_sweep()
        self.header = pool.add(words)
        self.scratch = kernel.SCRATCH_BYTES + BLOCK * len(self._planes)

    def _inner(self, nodes: Indices) -> Indices:
        return nodes.compress(self._forest.children[nodes, 0] != LEAF)

    def _codes(self, node: int) -> list[int]:
        codes = self._forest.categories[int(self._forest.column[node])]
        return [int(codes[member]) for member in self._forest.sets[node]]

    def _lay_walk(self) -> None:
        forest, words = self._forest, self._words
        order = np.concatenate(self._levels)
        position = np.zeros(len(forest.children), np.int64)
        position[order] = np.arange(len(order))
        inner = self._inner(order)
        children = forest.children[inner]

        # A leaf is its own first child, and no value is above its threshold: a tree may be one leaf.
        nodes = np.zeros(len(order), [("threshold", "f8"), ("first", "u4"), ("flags", "u4")])
        nodes["threshold"], nodes["first"] = math.inf, np.arange(len(order))
        nodes["threshold"][position[inner]] = forest.threshold[inner]
        nodes["first"][position[inner]] = position[children[:, 0]]
        nodes["flags"][position[inner]] = (
            forest.missing_child(inner)
            | ((forest.children[children, 0] != LEAF) @ np.array([1, 2, 4])) << kernel.INNER_SHIFT
            | self._is_set[inner] * kernel.IS_SET
            | self._registers[forest.column[inner]] << kernel.COLUMN_SHIFT
        )

        starts: dict[tuple[int, frozenset[float]], int] = {}
        members: list[int] = []
        size = 0
        for node in inner[self._is_set[inner]].tolist():
            column = int(forest.column[node])
            if (column, forest.sets[node]) not in starts:
                starts[column, forest.sets[node]] = size
                members += [size + code for code in self._codes(node)]
                size += len(forest.categories[column]) + 1
            nodes["threshold"][position[node]] = starts[column, forest.sets[node]]
        if size:
            bits = np.zeros(size + -size % 32, bool)
            bits[members] = True
            words[kernel.MEMBERS] = self._pool.add(np.packbits(bits, bitorder="little"), np.uint8)

        words[kernel.NODES] = self._pool.add(nodes.view(np.uint32))
        words[kernel.ROOTS] = self._pool.add(position[self._levels[0]])
        words[kernel.VALUES] = self._pool.add(forest.values[order], self._kind)

        # Rows crowd where a tree goes on splitting, so a node is taken to hold them in line with its leaves.
        leaves = np.ones(len(forest.children))
        for level in map(self._inner, reversed(self._levels)):
            leaves[level] = leaves[forest.children[level, :2]].sum(axis=1)
        going = np.array([leaves[self._inner(level)].sum() for level in self._levels]) / leaves[self._levels[0]].sum()
        words[kernel.FULL_LEVELS] = int(np.count_nonzero(going > _MOSTLY))
        words[kernel.HAS_LOWER_LEVELS] = int(going[words[kernel.FULL_LEVELS]] > 0)
        self._depth = float(going.sum())

    def _lay_sweep(self) -> None:
        forest = self._forest
        words = self._words
        trees = len(self._levels[0])
        tree = np.zeros(len(forest.children), np.int64)
        tree[self._levels[0]] = np.arange(trees)
        for level in map(self._inner, self._levels):
            tree[forest.children[level]] = tree[level, None]
        order = np.concatenate(self._levels)
        order = order[np.argsort(tree[order], kind="stable")]
        inner = self._inner(order)
        leaves = order[forest.children[order, 0] == LEAF]
        leaf_counts = np.bincount(tree[leaves], minlength=trees)
        if leaf_counts.max() > _MOST_LEAVES:
            return

        # A first child keeps its parent's label, so each label ends at exactly one leaf.
        fresh = np.ones(len(forest.children), bool)
        fresh[forest.children[inner, 0]] = False
        first_leaves = np.cumsum(leaf_counts) - leaf_counts
        label = np.zeros(len(forest.children), np.int64)
        label[order] = np.cumsum(fresh[order]) - 1 - first_leaves[tree[order]]
        for level in map(self._inner, self._levels):
            label[forest.children[level, 0]] = label[level]
        values = np.zeros((len(leaves), forest.values.shape[1]))
        values[first_leaves[tree[leaves]] + label[leaves]] = forest.values[leaves]

        parts = [self._missing_steps(inner), self._threshold_steps(inner), self._set_steps(inner)]
        node, target, plane, mask, limit = np.concatenate(parts, axis=1)
        turn = np.zeros(len(forest.children), np.int64)
        turn[order] = np.arange(len(order))
        bytes_ = np.column_stack([mask, limit % 256, label[node], label[target]])
        steps = np.column_stack([bytes_ * 0x01010101, plane * BLOCK])[np.argsort(turn[node], kind="stable")]

        probes = sum(plane[3].bit_length() + 1 for plane in self._planes)
        saved_per_row = _WALK_PER_LEVEL * self._depth * trees - _RANK_PER_PROBE * probes
        if saved_per_row > 0:
            per_block = _SWEEP_PER_STEP * len(steps) + _SWEEP_PER_TREE * trees
            words[kernel.SWEEP_FROM] = min(max(math.ceil(per_block / saved_per_row), 2), BLOCK + 1)
        words[kernel.PLANE_COUNT] = len(self._planes)
        words[kernel.PLANES] = self._pool.add(list(self._planes))
        words[kernel.STEPS] = self._pool.add(steps)
        words[kernel.TREE_STEPS] = self._pool.add([0, *np.cumsum(np.bincount(tree[node], minlength=trees))])
        words[kernel.TREE_LEAVES] = self._pool.add(first_leaves)
        words[kernel.SWEEP_VALUES] = self._pool.add(values, self._kind)

    def _plane(self, kind: int, column: int, first: int = 0, second: int = 0) -> int:
        return self._planes.setdefault((kind, int(self._registers[column]), first, second), len(self._planes))

    def _rank_plane(self, column: int, thresholds: NDArray[np.float64]) -> int:
        """Lays out a ruler: origin, scale, last bucket, the count of thresholds; those; and each bucket's bound.

        A value and a threshold get their buckets by the same rising function, so the bound is exact.
        """
        finite = thresholds[np.abs(thresholds) < 1e300]
        last = _BUCKETS_PER_THRESHOLD * len(thresholds) - 1
        origin, end = (float(finite[0]), float(finite[-1])) if len(finite) else (0.0, 0.0)
        scale = last / max(end - origin, 1e-300)
        with np.errstate(over="ignore"):
            counts = np.bincount(((thresholds - origin) * scale).clip(0, last).astype(np.int64), minlength=last + 1)
        half = 1 << int(counts.max()).bit_length() - 1
        padded = np.concatenate([thresholds, np.full(2 * half, math.inf)])
        bounds = (np.cumsum(counts) - counts).astype(np.uint8).view(np.float64)
        ruler = np.concatenate([[origin, scale, last, len(padded)], padded, bounds])
        return self._plane(kernel.RANK_PLANE, column, self._pool.add(ruler, np.float64), half)

    def _steps(self, nodes: Indices, child: int, *plane_mask_limit: Indices | int) -> Indices:
        """A column per step: its node, the child that it moves rows to, and its test."""
        return np.array(np.broadcast_arrays(nodes, self._forest.children[nodes, child], *plane_mask_limit))

    def _missing_steps(self, inner: Indices) -> Indices:
        """Steps for missing values that the node's own test cannot send the right way."""
        missing = self._forest.missing_child(inner)
        nodes = inner[(missing == 2) | ((missing == 1) & self._is_set[inner])]
        columns, positions = np.unique(self._forest.column[nodes], return_inverse=True)
        planes = [
            self._plane(kernel.MISSING_PLANE, column, self._rank_plane(column, np.zeros(1))) for column in columns
        ]
        return self._steps(nodes, 2, np.array(planes, np.int64)[positions], 255, 0)

    def _threshold_steps(self, inner: Indices) -> Indices:
        forest, nodes = self._forest, inner[~self._is_set[inner]]
        nodes = nodes[np.argsort(forest.column[nodes], kind="stable")]
        columns, starts = np.unique(forest.column[nodes], return_index=True)
        steps = [np.zeros((5, 0), np.int64)]
        for column, splits in zip(columns, np.split(nodes, starts)[1:], strict=True):
            thresholds, ranks = np.unique(forest.threshold[splits], return_inverse=True)
            for first in range(0, len(thresholds), _PLANE_THRESHOLDS):
                chunk = thresholds[first : first + _PLANE_THRESHOLDS]
                plane = self._rank_plane(column, chunk)
                here = (ranks >= first) & (ranks < first + len(chunk))
                rightwards = forest.missing_child(splits[here]) == 1
                other = self._plane(kernel.MISSING_PLANE, column, plane) if rightwards.any() else plane
                planes = np.where(rightwards, other, plane)
                steps.append(self._steps(splits[here], 1, planes, 255, ranks[here] - first - kernel.BIAS))
        return np.concatenate(steps, axis=1)

    def _set_steps(self, inner: Indices) -> Indices:
        steps = []
        for node in inner[self._is_set[inner]].tolist():
            masks: dict[int, int] = {}
            for code in self._codes(node):
                bit = code % kernel.PLANE_BITS
                masks[code - bit] = masks.get(code - bit, 0) | 1 << bit
            column, right = self._forest.column[node], self._forest.children[node, 1]
            steps += [
                (node, right, self._plane(kernel.BIT_PLANE, column, first), mask, 0) for first, mask in masks.items()
            ]
        return np.array(steps, np.int64).reshape(-1, 5).T
