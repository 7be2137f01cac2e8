"""What a threshold is chosen for."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from shadowserve.errors import DataError

CELLS = ("tp", "fp", "fn", "tn")


@dataclass(frozen=True)
class Cost:
    """What one kind of outcome costs: a number, times a row's amount if `field` names one."""

    factor: float
    field: str | None = None


@dataclass(frozen=True)
class Objective:
    kind: str  # precision, recall, fpr, rate, volume, f1 or costs
    target: float = 0.0
    costs: Mapping[str, Cost] = field(default_factory=dict)

    @property
    def amounts(self) -> list[str]:
        return list(dict.fromkeys(cost.field for cost in self.costs.values() if cost.field is not None))

    def __str__(self) -> str:
        relation = {"precision": ">=", "recall": ">=", "fpr": "<=", "rate": "<="}.get(self.kind)
        words = {"volume": "the champion's volume", "f1": "the best F1", "costs": "the lowest cost"}
        return words[self.kind] if relation is None else f"{self.kind} {relation} {self.target:g}"


def parse_costs(text: str) -> dict[str, Cost]:
    """Such as fp=1,fn=5 or fp=20,fn=0.4*amount."""
    costs = {}
    for part in text.split(","):
        cell, _, formula = (piece.strip() for piece in part.partition("="))
        factor, star, name = formula.partition("*")
        try:
            cost = Cost(float(factor), name.strip() if star else None)
        except ValueError:
            cost = Cost(1.0, formula)
        if cell not in CELLS or cell in costs or cost.field == "" or not math.isfinite(cost.factor):
            raise DataError(f'--costs is written like fp=1,fn=5 or fp=20,fn=0.4*amount, and "{part}" is not.')
        costs[cell] = cost
    return costs


def objective_from(options: Mapping[str, Any]) -> Objective:
    """The one objective among some options."""
    objectives = [
        Objective(kind, options[kind])
        for kind in ("precision", "recall", "fpr", "rate")
        if options.get(kind) is not None
    ]
    objectives += [Objective(kind) for kind in ("volume", "f1") if options.get(kind)]
    objectives += [] if options.get("costs") is None else [Objective("costs", costs=parse_costs(options["costs"]))]
    if len(objectives) != 1:
        raise DataError("Give exactly one of --precision, --recall, --fpr, --rate, --volume, --f1 and --costs.")
    return objectives[0]
