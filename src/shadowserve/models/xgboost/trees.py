"""XGBoost's trees as one forest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shadowserve.errors import ModelError
from shadowserve.models.core.forest import LEAF, Forest


@dataclass(frozen=True)
class Trees:
    forest: Forest
    columns: list[tuple[int, bool]]  # each of the forest's columns: its feature, and whether it has sets
    gains: NDArray[np.float64]  # per feature


def _leaf_values(tree: Mapping[str, Any], leaves: NDArray[np.bool_]) -> NDArray[np.float32]:
    width = int(tree["tree_param"].get("size_leaf_vector", 1))
    if width <= 1:
        return np.asarray(tree["split_conditions"], np.float32).reshape(len(leaves), 1)
    if "leaf_weights" not in tree:
        return np.asarray(tree["base_weights"], np.float32).reshape(len(leaves), width)
    rows = np.where(leaves, tree["right_children"], 0)
    if rows.min() < 0:
        raise ModelError("a leaf names a value that does not exist.")
    return np.asarray(tree["leaf_weights"], np.float32).reshape(-1, width)[rows]


def read_trees(
    trees: Sequence[Mapping[str, Any]],
    groups: Sequence[int],
    weights: Sequence[float],
    bases: NDArray[Any],
    features: int,
) -> Trees:
    children, values, tests, roots = [], [], [], [0]
    sets: dict[int, frozenset[float]] = {}
    for tree, weight in zip(trees, weights, strict=True):
        left, right = (np.asarray(tree[side], np.int64) for side in ("left_children", "right_children"))
        leaves = left == LEAF
        own = np.column_stack([left, right, np.where(np.asarray(tree["default_left"], bool), left, right)])
        if not len(own) or ((own[~leaves] < 0) | (own[~leaves] >= len(own))).any():
            raise ModelError("a tree names a node that does not exist.")
        children.append(np.where(leaves[:, None], LEAF, own + roots[-1]))
        values.append(_leaf_values(tree, leaves) * np.float32(weight))
        kinds = np.asarray(tree.get("split_type", np.zeros(len(own))), bool)
        gains = tree.get("loss_changes", np.zeros(len(own)))
        tests.append(np.array([tree["split_indices"], kinds, tree["split_conditions"], gains, leaves], np.float64))
        segments = (tree.get(f"categories_{part}", ()) for part in ("nodes", "segments", "sizes"))
        for node, start, size in zip(*segments, strict=True):
            if not 0 <= node < len(own) or not 0 <= start <= start + size <= len(tree["categories"]):
                raise ModelError("a categorical split names a node or categories that do not exist.")
            if kinds[node] and not leaves[node]:
                sets[roots[-1] + int(node)] = frozenset(map(float, tree["categories"][start : start + size]))
        roots.append(roots[-1] + len(own))

    feature, is_set, condition, gain, is_leaf = np.concatenate(tests, axis=1)
    inner = is_leaf == 0
    if len(sets) != np.count_nonzero(is_set[inner]):
        raise ModelError("a categorical split has no categories.")
    if not ((feature[inner] >= 0) & (feature[inner] < features)).all():
        raise ModelError("a tree splits on a feature that the model does not have.")
    keys, positions = np.unique(
        2 * feature[inner].astype(np.int64) + is_set[inner].astype(np.int64), return_inverse=True
    )
    column = np.zeros(len(inner), np.int64)
    column[inner] = positions
    # XGBoost goes left when x < t, in float32. That is x <= the float64 just below t.
    threshold = np.nextafter(condition.astype(np.float32).astype(np.float64), -np.inf)
    forest = Forest(
        roots=np.array(roots[:-1]),
        outputs=np.asarray(groups, np.int64).reshape(len(trees)),
        children=np.concatenate(children),
        column=column,
        threshold=np.where(inner & (is_set == 0), threshold, 0.0),
        values=np.concatenate(values).astype(np.float64),
        bases=bases.astype(np.float64),
        single=True,
        sets=sets,
    )
    gains = np.bincount(feature[inner].astype(np.int64), np.nan_to_num(gain[inner]), features).astype(np.float64)
    return Trees(forest, [(key // 2, bool(key % 2)) for key in keys.tolist()], gains)
