"""TreeModel."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from shadowserve.errors import ModelError
from shadowserve.models.core import links
from shadowserve.models.core.graph import Value
from shadowserve.models.pmml.branches import STRATEGIES, Branches, keeps_last, predicate_of, root_of
from shadowserve.models.pmml.elements import Node, to_float
from shadowserve.models.pmml.predicates import truth
from shadowserve.models.pmml.prediction import Context, Prediction, from_probabilities

_BLENDING = ("weightedConfidence", "aggregateNodes")


def leaf_numbers(leaves: Sequence[Node | None]) -> NDArray[np.float64]:
    scores = (None if node is None else node.score for node in leaves)
    return np.array([math.nan if score is None else to_float(score, "A Node's score") for score in scores])


def _amounts(node: Node, position: int) -> dict[str, float]:
    """One attribute of a node's ScoreDistributions, by class; empty unless they all have it."""
    if any(item[position] is None for item in node.distribution):
        return {}
    return {item[0]: to_float(str(item[position]), "A ScoreDistribution's amount") for item in node.distribution}


def _shares(node: Node) -> dict[str, float]:
    counts = _amounts(node, 1)
    total = sum(counts.values())
    return _amounts(node, 2) or {name: count / total for name, count in counts.items() if total}


@dataclass(frozen=True)
class LeafClasses:
    classes: tuple[str, ...]
    winners: NDArray[np.float64]  # per leaf, a position in `classes`, or NaN
    probabilities: NDArray[np.float64] | None  # a line per leaf


def leaf_classes(leaves: Sequence[Node | None], context: Context) -> LeafClasses:
    """Most leaves of a large forest are like some other, so each kind is read once."""
    kinds: dict[object, int] = {}
    which = [kinds.setdefault(node and (node.score, node.distribution), len(kinds)) for node in leaves]
    found = _leaf_classes(list(dict(zip(which, leaves, strict=True)).values()), context)
    return LeafClasses(
        found.classes, found.winners[which], None if found.probabilities is None else found.probabilities[which]
    )


def _leaf_classes(leaves: Sequence[Node | None], context: Context) -> LeafClasses:
    classes = {name: index for index, name in enumerate(context.target.classes)}

    @cache
    def position(text: str) -> int:
        return classes.setdefault(context.target.label(text), len(classes))

    winners, cells = np.full(len(leaves), math.nan), []
    for row, node in enumerate(leaves):
        if node is not None:
            shares = _shares(node) if node.distribution else {}
            cells += [(row, position(name), share) for name, share in shares.items()]
            name = node.score if node.score is not None else max(shares, key=shares.__getitem__, default=None)
            winners[row] = math.nan if name is None else position(name)
    if not cells:
        return LeafClasses(tuple(classes), winners, None)
    rows, columns, amounts = zip(*cells, strict=True)
    probabilities = np.zeros((len(leaves), len(classes)))
    probabilities[rows, columns] = amounts
    # A leaf that has a score and no distribution is sure of it.
    sure = np.setdiff1d(np.flatnonzero(winners == winners), rows)
    probabilities[sure, winners[sure].astype(int)] = 1
    probabilities[winners != winners] = math.nan
    return LeafClasses(tuple(classes), winners, probabilities)


def tree(context: Context) -> Prediction:
    strategy = context.element.choice("missingValueStrategy", (*STRATEGIES, *_BLENDING), "none")
    if strategy in _BLENDING:
        return _blended(context, strategy)
    branches, words = Branches(), context.graph.words
    branches.add(context)

    def entity() -> Value:
        ids = [math.nan if node is None or node.id is None else words[node.id] for node in branches.leaves]
        return _exactly(branches, context, np.array(ids))

    if not context.classifies:
        return Prediction(branches.sums(context, leaf_numbers(branches.leaves)[:, None])[0], entity=entity)
    leaves = leaf_classes(branches.leaves, context)
    columns = [leaves.winners] if leaves.probabilities is None else [leaves.winners, leaves.probabilities]
    position, *probabilities = branches.sums(context, np.column_stack(columns))
    value = position.pick([words[name] for name in leaves.classes])
    return Prediction(value, leaves.classes, dict(zip(leaves.classes, probabilities, strict=False)), entity=entity)


def _exactly(branches: Branches, context: Context, per_leaf: NDArray[np.float64]) -> Value:
    return branches.sums(context, np.arange(len(per_leaf), dtype=np.float64)[:, None])[0].pick(per_leaf.tolist())


def _blended(context: Context, strategy: str) -> Prediction:
    """Where a predicate is unknown, these strategies follow every child that might have been chosen."""
    context.function("classification")
    graph, last = context.graph, keeps_last(context.element)
    root = root_of(context)
    ends: list[tuple[Value, Node]] = []
    waiting = [(truth(predicate_of(root), context).fill(0), root)]
    while waiting:
        reach, node = waiting.pop()
        is_open, doubted = graph.constant(1), graph.constant(0)
        for child in node.children:
            passes = truth(predicate_of(child), context)
            doubted |= is_open & passes.is_missing()
            if strategy == "aggregateNodes":
                waiting.append((reach * (is_open & passes.fill(1)), child))
            else:
                share = doubted.select(passes.fill(1) * (_records(child) / _records(node)), is_open & passes.fill(0))
                waiting.append((reach * share, child))
            is_open &= ~passes.fill(0)
        if not node.children or last:
            ends.append((reach * (is_open & ~doubted), node))

    def amounts(node: Node) -> Mapping[str, float]:
        found = _amounts(node, 1) if strategy == "aggregateNodes" else _amounts(node, 3) or _shares(node)
        if not found:
            raise ModelError(f'missingValueStrategy="{strategy}" needs ScoreDistributions in every leaf.')
        return {context.target.label(name): amount for name, amount in found.items()}

    found = [amounts(node) for _, node in ends]
    classes = list(dict.fromkeys([*context.target.classes, *(name for one in found for name in one)]))
    totals = [graph.linear([reach for reach, _ in ends], [one.get(name, 0.0) for one in found]) for name in classes]
    return from_probabilities(dict(zip(classes, links.shares(totals), strict=True)))


def _records(node: Node) -> float:
    count = to_float(node.records, "A Node's recordCount") if node.records else sum(_amounts(node, 1).values())
    return count or math.nan
