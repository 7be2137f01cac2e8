"""Faults: groups of like errors. HDBSCAN finds groups in any points, so each must stand out on held-out rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from shadowserve.eval.intervals import holm
from shadowserve.eval.rows import Numbers, present
from shadowserve.insight import contrasts
from shadowserve.insight.fields import Column, reduced

_AXES = 8
_MOST_ERRORS = 3000
_SMALLEST = 5
_EXAMPLES = 3
_LEVEL = 0.05


class Cluster(msgspec.Struct, frozen=True):
    """The rates of error are from held-out rows that have its label and lie among its errors."""

    model: str
    label: str | None
    predicted: str | None
    traits: list[str]
    errors: int
    rows: int
    rates: dict[str, float]  # by model
    elsewhere: float  # its model's rate on the other rows with that label
    changes: dict[str, Literal["mends", "adds", "shares", "is unclear"]]  # what each challenger does to it
    examples: list[dict[str, Any]]
    p: float


@dataclass(frozen=True)
class Errors:
    """Of the rows that every model scored. The champion comes first."""

    points: NDArray[np.float32]
    labels: NDArray[np.intp]
    predicted: Mapping[str, NDArray[np.intp]]
    wrong: Mapping[str, NDArray[np.bool_]]
    weights: Numbers
    entities: NDArray[np.uint64]
    seen: NDArray[np.bool_]


def group_errors(
    points: NDArray[np.float32], labels: NDArray[np.intp], predicted: NDArray[np.intp]
) -> NDArray[np.intp]:
    """Each error's group, or -1. Errors with another label or prediction lie farther apart than any others."""
    from sklearn.cluster import HDBSCAN

    if len(points) < 2 * _SMALLEST:
        return np.full(len(points), -1)
    kinds = np.unique(np.column_stack([labels, predicted]), axis=0, return_inverse=True)[1].ravel()
    apart = 1 + float(np.linalg.norm(np.ptp(points, axis=0)))
    finder = HDBSCAN(
        max(_SMALLEST, len(points) // 50), min_samples=_SMALLEST - 2, cluster_selection_method="leaf", copy=True
    )
    return np.asarray(finder.fit_predict(np.column_stack([points, kinds * apart])))


def _traits(columns: Sequence[Column], members: NDArray[np.intp], alike: NDArray[np.bool_]) -> list[str]:
    """The fields in which some rows differ most from others with their label."""
    found = []
    for column in columns:
        own, others = (values[present(values)] for values in (column.values[members], column.values[alike]))
        if len(own) and len(others) and (spread := float(others.std(dtype=np.float64))):
            distance = (float(own.mean(dtype=np.float64)) - float(others.mean(dtype=np.float64))) / spread
            low, high = np.quantile(own, [0.1, 0.9], method="nearest")
            if column.category is None:
                found.append((abs(distance), f"{column.field} {low:.6g}" + (f" to {high:.6g}" if low < high else "")))
            elif own.mean() > 0.7:
                found.append((distance, f"{column.field} is {column.category}"))
    return [text for distance, text in sorted(found, reverse=True)[:3] if distance > 0.5]


def _groups(
    errors: Errors, model: str, is_new: NDArray[np.bool_]
) -> Iterator[tuple[NDArray[np.intp], NDArray[np.bool_]]]:
    """Each group's errors, and the held-out rows that are as near to them as they are to each other."""
    from sklearn.neighbors import KDTree

    found = np.flatnonzero(is_new & errors.seen)[:_MOST_ERRORS]
    if len(found) < 2 * _SMALLEST:
        return
    points = reduced(errors.points, errors.points[found], _AXES)
    groups = group_errors(points[found], errors.labels[found], errors.predicted[model][found])
    for members in (found[groups == group] for group in range(groups.max() + 1)):
        tree = KDTree(points[members])
        inside = ~errors.seen & (errors.labels == errors.labels[members[0]])
        if inside.any():
            reach = np.quantile(tree.query(points[members], 2)[0][:, 1], 0.9)
            inside[inside] = tree.query(points[inside])[0][:, 0] <= reach
        yield members[np.argsort(np.linalg.norm(points[members] - points[members].mean(axis=0), axis=1))], inside


def _change(errors: Errors, challenger: str, inside: NDArray[np.bool_]) -> Any:
    old, new = (one[inside].astype(np.float64) for one in (next(iter(errors.wrong.values())), errors.wrong[challenger]))
    weights, entities = errors.weights[inside], errors.entities[inside]
    if contrasts.chance_positive(new - old, weights, entities) < _LEVEL / 2:
        return "adds"
    if contrasts.mean(new, weights) > contrasts.mean(old, weights) / 2:
        return "shares"
    return "mends" if contrasts.chance_positive(old - new, weights, entities) < _LEVEL / 2 else "is unclear"


def find_clusters(errors: Errors, columns: Sequence[Column], classes: Sequence[str], describe: Any) -> list[Cluster]:
    """The champion's, and those of the errors that only a challenger makes. `describe` shows the row at a position."""
    (champion, *challengers), found = errors.wrong, []
    for model, wrong in errors.wrong.items():
        for members, inside in _groups(errors, model, wrong if model == champion else wrong & ~errors.wrong[champion]):
            label, weights = errors.labels[members[0]], errors.weights
            alike = ~errors.seen & (errors.labels == label)
            found.append(
                Cluster(
                    model,
                    classes[label] if classes else None,
                    classes[errors.predicted[model][members[0]]] if classes else None,
                    _traits(columns, members, errors.labels == label),
                    len(members),
                    int(inside.sum()),
                    {name: contrasts.mean(own[inside], weights[inside]) for name, own in errors.wrong.items()},
                    contrasts.mean(wrong[alike & ~inside], weights[alike & ~inside]),
                    {name: _change(errors, name, inside) for name in challengers} if inside.any() else {},
                    [describe(at) for at in members[:_EXAMPLES]],
                    contrasts.chance_above(wrong[alike] * 1.0, weights[alike], errors.entities[alike], inside[alike]),
                )
            )
    real = (one for one, is_real in zip(found, holm([one.p for one in found]), strict=True) if is_real)
    return sorted(
        (one for one in real if one.model == champion or one.changes[one.model] == "adds"), key=lambda one: -one.errors
    )
