"""Turns PMML trees, whose nodes have ordered children with three-valued predicates, into binary splits."""

import math
from array import array
from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from shadowserve.errors import ModelError
from shadowserve.models.core.forest import LEAF, Forest
from shadowserve.models.core.graph import Value
from shadowserve.models.pmml.elements import Comparison, Element, Node, Predicate, Tree
from shadowserve.models.pmml.fields import Field
from shadowserve.models.pmml.predicates import ORDERINGS, first_true, is_inclusion, members, truth
from shadowserve.models.pmml.prediction import Context

STRATEGIES = ("none", "lastPrediction", "nullPrediction", "defaultChild")
_RIGHT_IF_TRUE = {"lessThan": False, "lessOrEqual": False, "greaterThan": True, "greaterOrEqual": True}
_OPPOSITES = {"lessThan": "greaterOrEqual", "lessOrEqual": "greaterThan"}


class _Test(msgspec.Struct, frozen=True, gc=False):
    column: int
    split: float | frozenset[float]
    right_if_true: bool

    def opposite(self) -> _Test:
        return _Test(self.column, self.split, not self.right_if_true)


def root_of(context: Context) -> Node:
    tree = context.element
    if not isinstance(tree, Tree) or tree.root is None:
        raise ModelError("a TreeModel has no Node.")
    return tree.root


def predicate_of(node: Node) -> Predicate:
    if node.predicate is None:
        raise ModelError("a Node has no predicate.")
    return node.predicate


def keeps_last(tree: Element) -> bool:
    """Whether a node whose children all fail gives its own score."""
    options = ("returnNullPrediction", "returnLastPrediction")
    return tree.choice("noTrueChildStrategy", options, options[0]) == options[1]


class Branches:
    """Collects trees. `leaves` has, for each leaf, the PMML node whose score it gives, or None."""

    def __init__(self) -> None:
        self.leaves: list[Node | None] = []
        self.leaf_counts: list[int] = []  # per tree
        self._columns: dict[tuple[Value, bool], int] = {}
        self._roots = array("q")
        self._leaf_ids = array("q")
        self._splits = array("q")
        self._thresholds = array("d")
        self._sets: dict[int, frozenset[float]] = {}
        self._count = 0
        self._ordered: dict[str, tuple[Field, int]] = {}  # in the present tree: numeric fields, with their columns

    def _column(self, value: Value, has_sets: bool = False) -> int:
        return self._columns.setdefault((value, has_sets), len(self._columns))

    def _test(self, predicate: Predicate, context: Context) -> _Test:
        if isinstance(predicate, Comparison) and predicate.value is not None:
            name = predicate.operator
            field, column = self._ordered.get(predicate.field) or (context[predicate.field], -1)
            if name in ORDERINGS and field.type != "string":
                threshold = field.literal(predicate.value)
                if threshold > -math.inf:
                    if column < 0:
                        self._ordered[predicate.field] = field, (column := self._column(field.value))
                    if name in ("lessThan", "greaterOrEqual"):
                        threshold = math.nextafter(threshold, -math.inf)
                    return _Test(column, threshold, _RIGHT_IF_TRUE[name])
            elif name in ("equal", "notEqual"):
                return _Test(self._column(field.value, True), _set([field.literal(predicate.value)]), name == "equal")
        elif isinstance(predicate, Element) and predicate.tag == "SimpleSetPredicate":
            field = context[predicate["field"]]
            return _Test(self._column(field.value, True), _set(members(field, predicate)), is_inclusion(predicate))
        return _Test(self._column(truth(predicate, context)), 0.5, True)

    def _pair(self, node: Node, context: Context) -> list[tuple[_Test | None, Node]] | None:
        """The choices of the commonest node: two children that compare one field with one value, each way."""
        first, second = node.children
        one, other = first.predicate, second.predicate
        if type(one) is not Comparison or other != Comparison(one.field, _OPPOSITES.get(one.operator, ""), one.value):
            return None
        if one.operator not in _OPPOSITES or node.default_child not in (None, first.id, second.id):
            return None
        return [(self._test(one, context), first), (None, second)]

    def _choices(self, node: Node, strategy: str, context: Context) -> list[tuple[_Test | None, Node]]:
        """The children that can be chosen, each with its test; None for one that always passes."""
        choices: list[tuple[_Test | None, Node]] = []
        for child in node.children:
            predicate = predicate_of(child)
            if predicate is not False:
                choices.append((None if predicate is True else self._test(predicate, context), child))
            if predicate is True:
                break
        if strategy != "defaultChild" or node.default_child is None:
            return choices
        default = next((index for index, child in enumerate(node.children) if child.id == node.default_child), None)
        if default is None:
            raise ModelError(f'a Node has the defaultChild "{node.default_child}", which is not one of its children.')
        one_column = len({test.column for test, _ in choices if test is not None}) <= 1
        if one_column and any(child is node.children[default] for _, child in choices):
            return choices
        # Any test may be the unknown one, so work out the chosen child first and split on that.
        truths = [truth(predicate_of(child), context) for child in node.children]
        chosen = first_true(
            [one.fill(1) for one in truths],
            [one.select(index, 0).fill(default) for index, one in enumerate(truths)],
            len(truths),
        )
        column = self._column(context.graph.constant(chosen))
        return [(_Test(column, index, False), child) for index, child in enumerate(node.children)]

    def add(self, context: Context) -> None:
        root, tree = root_of(context), context.element
        strategy = tree.choice("missingValueStrategy", STRATEGIES, "none")
        last = keeps_last(tree)
        if root.predicate is not True:
            root, below = Node(), root
            root.children = [below]
        leaves_before, self._ordered = len(self.leaves), {}
        self._roots.append(self._count)
        # Each entry is a node's number, the PMML node, and a bit for each column known to be present.
        waiting: list[tuple[int, Node, int]] = [(self._count, root, 0)]
        self._count += 1
        while waiting:
            at, node, present = waiting.pop()
            if not node.children:
                self._leaf(at, node)
                continue
            # If the last test is the opposite of the one before, it fails only where that one is unknown.
            if len(node.children) == 2 and (choices := self._pair(node, context)):
                complement = True
            else:
                choices = self._choices(node, strategy, context)
                before = choices[-2][0] if len(choices) > 1 else None
                if complement := before is not None and choices[-1][0] == before.opposite():
                    choices[-1] = None, choices[-1][1]
            fallback = node if last else None
            for index, (test, child) in enumerate(choices):
                if test is None:
                    waiting.append((at, child, present))
                    break
                yes, no = self._count + test.right_if_true, self._count + (not test.right_if_true)
                unknown, self._count = no, self._count + 2
                if present >> test.column & 1:
                    pass
                elif strategy == "defaultChild" and node.default_child is not None:
                    unknown = yes if child.id == node.default_child else no
                elif strategy != "none" or (complement and index == len(choices) - 2):
                    unknown, self._count = self._count, self._count + 1
                    self._leaf(
                        unknown, fallback if strategy == "none" else node if strategy == "lastPrediction" else None
                    )
                    present |= 1 << test.column
                self._split(at, test, min(yes, no), unknown)
                waiting.append((yes, child, present))
                at = no
            else:
                self._leaf(at, fallback)
        self.leaf_counts.append(len(self.leaves) - leaves_before)

    def _leaf(self, at: int, node: Node | None) -> None:
        self._leaf_ids.append(at)
        self.leaves.append(node)

    def _split(self, at: int, test: _Test, left: int, unknown: int) -> None:
        self._splits.extend((at, left, unknown, test.column))
        if isinstance(test.split, frozenset):
            self._sets[at] = test.split
        self._thresholds.append(0.0 if isinstance(test.split, frozenset) else test.split)

    def sums(self, context: Context, leaf_values: NDArray[np.float64]) -> list[Value]:
        """Over all trees, the sum of the line of `leaf_values` that belongs to the row's leaf."""
        at, left, unknown, column = np.array(self._splits, np.int64).reshape(-1, 4).T
        children = np.full((self._count, 3), LEAF)
        columns = np.zeros(self._count, np.int64)
        thresholds = np.zeros(self._count)
        values = np.zeros((self._count, leaf_values.shape[1]))
        children[at] = np.column_stack([left, left + 1, unknown])
        columns[at] = column
        thresholds[at] = self._thresholds
        values[self._leaf_ids] = leaf_values
        roots, bases = np.array(self._roots), np.zeros(leaf_values.shape[1])
        forest = Forest(
            roots, np.zeros_like(roots), children, columns, thresholds, values, bases, context.single, self._sets
        )
        return context.graph.forest(forest, [value for value, _ in self._columns])


def _set(items: Sequence[float]) -> frozenset[float]:
    return frozenset(item for item in items if item == item)
