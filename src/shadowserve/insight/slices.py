"""Readable rules for the rows on which a loss is high: found by a shallow tree on one half, confirmed on the other."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np
from numpy.typing import NDArray

from shadowserve.eval.intervals import holm
from shadowserve.eval.rows import Numbers, present
from shadowserve.insight import contrasts
from shadowserve.insight.fields import Column

_DEPTH = 3
_SMALLEST_LEAF, _SMALLEST_SHARE = 25, 0.005
_MOST_RULES = 4  # that are tried for each loss


class Slice(msgspec.Struct, frozen=True):
    """The figures are from the held-out rows."""

    model: str
    against: str | None  # the champion, if the loss is the difference from it
    rule: str
    rows: int
    share: float
    inside: float
    outside: float
    p: float


@dataclass(frozen=True)
class _Range:
    column: Column
    low: float = -np.inf
    high: float = np.inf
    missing: bool = True

    def holds(self) -> NDArray[np.bool_]:
        values = self.column.values
        return np.where(present(values), (values > self.low) & (values <= self.high), self.missing)

    def __str__(self) -> str:
        field, category = self.column.field, self.column.category
        if category is not None:
            return f"{field} is {'not ' * (self.high < 1)}{category}"
        if self.low == np.inf:
            return f"{field} is missing"
        if self.low == -np.inf == -self.high:
            return f"{field} is not missing"
        text = f"{self.low:.8g} < {field}" if self.low > -np.inf else field
        text = f"{text} <= {self.high:.8g}" if self.high < np.inf else f"{field} > {self.low:.8g}"
        return f"({text} or missing)" if self.missing and not present(self.column.values).all() else text


def _plain_cut(values: NDArray[np.float32], cut: float) -> float:
    """A number with few digits that divides nearly the same rows."""
    below = np.count_nonzero(values <= cut)
    roundings = [float(f"{cut:.{digits}g}") for digits in range(1, 9)] if np.isfinite(cut) else []
    return next((one for one in roundings if abs(np.count_nonzero(values <= one) - below) <= len(values) / 500), cut)


def _rules(
    columns: Sequence[Column], losses: Numbers, weights: Numbers, seen: NDArray[np.bool_]
) -> Iterator[list[_Range]]:
    from sklearn.tree import DecisionTreeRegressor

    leaf = max(_SMALLEST_LEAF, int(_SMALLEST_SHARE * seen.sum()))
    fitted = DecisionTreeRegressor(max_depth=_DEPTH, min_samples_leaf=leaf, random_state=0)
    tree = fitted.fit(np.array([one.values[seen] for one in columns]).T, losses[seen], weights[seen]).tree_
    waiting: list[tuple[int, dict[int, _Range]]] = [(0, {})]
    for node, ranges in waiting:
        if ranges:
            yield list(ranges.values())
        if (index := int(tree.feature[node])) >= 0:
            known = ranges.get(index, _Range(columns[index]))
            cut = float(tree.threshold[node])
            cut = _plain_cut(columns[index].values[seen], cut)
            is_left = bool(tree.missing_go_to_left[node])
            left = replace(known, high=min(cut, known.high), missing=known.missing and is_left)
            right = replace(known, low=max(cut, known.low), missing=known.missing and not is_left)
            waiting += (
                (tree.children_left[node], ranges | {index: left}),
                (tree.children_right[node], ranges | {index: right}),
            )


def _candidates(
    columns: Sequence[Column], losses: Numbers, weights: Numbers, seen: NDArray[np.bool_]
) -> Iterator[tuple[str, NDArray[np.bool_]]]:
    """The rules that stand out most, with no row in two of them."""
    usual, scored = contrasts.mean(losses[seen], weights[seen]), []
    for ranges in _rules(columns, losses, weights, seen):
        # A condition that only trims another's rows by chance would make the rule longer and no truer.
        for kept in (ranges, *([*ranges[:at], *ranges[at + 1 :]] for at in range(len(ranges)) if len(ranges) > 1)):
            inside = np.logical_and.reduce([one.holds() for one in kept])
            own = weights[inside & seen]
            if len(own):
                strength = (contrasts.mean(losses[inside & seen], own) - usual) * own.sum() / np.sqrt(own @ own)
                scored.append((strength * 0.95 ** len(kept), " and ".join(map(str, kept)), inside))
    taken, count = np.zeros(len(losses), bool), 0
    for strength, rule, inside in sorted(scored, key=lambda one: -one[0]):
        if strength > 0 and count < _MOST_RULES and not (taken & inside).any():
            taken, count = taken | inside, count + 1
            yield rule, inside


def find_slices(
    columns: Sequence[Column],
    losses: Mapping[tuple[str, str | None], tuple[Numbers, Numbers]],
    entities: NDArray[np.uint64],
    seen: NDArray[np.bool_],
) -> list[Slice]:
    """`losses` has the rows' losses and weights, by model and what it is against. At most 5% of calls err."""
    found = []
    for (model, against), (loss, weights) in losses.items():
        train, held = seen & present(loss), ~seen & present(loss)
        if not columns or min(train.sum(), held.sum()) < 2 * _SMALLEST_LEAF:
            continue
        for rule, inside in _candidates(columns, loss, weights, train):
            p = contrasts.chance_above(loss[held], weights[held], entities[held], inside[held])
            own = held & inside
            rest = held & ~inside
            if against is not None:
                p = max(p, contrasts.chance_positive(loss[own], weights[own], entities[own]))
            means = (contrasts.mean(loss[part], weights[part]) for part in (own, rest))
            share = float(weights[own].sum() / weights[held].sum())
            found.append(Slice(model, against, rule, int(own.sum()), share, next(means), next(means), p))
    return [one for one, is_real in zip(found, holm([one.p for one in found]), strict=True) if is_real]
