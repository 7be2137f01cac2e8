"""A model as a graph of float64 values. NaN is missing, 1 and 0 are true and false, and text is a code."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from shadowserve.errors import listing
from shadowserve.models.core import ops
from shadowserve.models.core.forest import Forest
from shadowserve.models.core.words import Words

type Matrix = NDArray[np.float64]
type Operand = Value | float
type HostFunction = Callable[[Matrix, Words], Matrix]
"""Takes a column per operand and gives a column per result. Each row's result depends on that row alone."""
type NarrowFloat = Literal["float32", "float16"]

# The least magnitude that rounds to infinity: half a unit in the last place above the type's largest number.
OVERFLOWS_AT: dict[NarrowFloat, float] = {"float32": 2.0**128 - 2.0**103, "float16": 2.0**16 - 2.0**4}


@dataclass(frozen=True, slots=True)
class Problem:
    """Why a row has no result. `field` is None when no single input is to blame."""

    field: str | None
    problem: str

    def __str__(self) -> str:
        return self.problem if self.field is None else f"{self.field}: {self.problem}"


@dataclass(eq=False, slots=True)
class Value:
    """A number per row. Comparisons with a missing value are missing."""

    graph: Graph = field(repr=False)
    order: int
    operation: int
    operands: tuple[Value, ...] = field(repr=False)
    detail: Any = field(repr=False)

    def apply(self, operation: int, *others: Operand) -> Value:
        return self.graph.apply(operation, self, *others)

    def __add__(self, other: Operand) -> Value:
        return self.apply(ops.ADD, other)

    def __sub__(self, other: Operand) -> Value:
        return self.apply(ops.SUBTRACT, other)

    def __rsub__(self, other: float) -> Value:
        return self.graph.apply(ops.SUBTRACT, other, self)

    def __mul__(self, other: Operand) -> Value:
        return self.apply(ops.MULTIPLY, other)

    def __truediv__(self, other: Operand) -> Value:
        return self.apply(ops.DIVIDE, other)

    def __rtruediv__(self, other: float) -> Value:
        return self.graph.apply(ops.DIVIDE, other, self)

    def __pow__(self, other: Operand) -> Value:
        return self.apply(ops.POWER, other)

    def __neg__(self) -> Value:
        return self * -1.0

    def __lt__(self, other: Operand) -> Value:
        return self.apply(ops.LESS, other)

    def __le__(self, other: Operand) -> Value:
        return self.apply(ops.LESS_EQUAL, other)

    def __gt__(self, other: Operand) -> Value:
        return self.graph.apply(ops.LESS, other, self)

    def __ge__(self, other: Operand) -> Value:
        return self.graph.apply(ops.LESS_EQUAL, other, self)

    def __and__(self, other: Operand) -> Value:
        return self.apply(ops.AND, other)

    def __or__(self, other: Operand) -> Value:
        return self.apply(ops.OR, other)

    def __invert__(self) -> Value:
        return 1.0 - self

    def __abs__(self) -> Value:
        return self.apply(ops.ABSOLUTE)

    def equals(self, other: Operand) -> Value:
        return self.apply(ops.EQUAL, other)

    def is_missing(self) -> Value:
        return self.apply(ops.IS_MISSING)

    def is_infinite(self) -> Value:
        return abs(self).equals(math.inf)

    def fill(self, fallback: Operand) -> Value:
        """This value, or the fallback where it is missing."""
        return self.apply(ops.COALESCE, fallback)

    def select(self, yes: Operand, no: Operand) -> Value:
        """One of two values, as this condition says; missing where it is."""
        return self.apply(ops.SELECT, yes, no)

    def unless(self, condition: Value) -> Value:
        """This value, made missing where a condition is true."""
        return condition.fill(0).select(math.nan, self)

    def minimum(self, other: Operand) -> Value:
        return self.apply(ops.MINIMUM, other)

    def maximum(self, other: Operand) -> Value:
        return self.apply(ops.MAXIMUM, other)

    def exp(self) -> Value:
        return self.apply(ops.EXP)

    def log(self) -> Value:
        return self.apply(ops.LOG)

    def floor(self) -> Value:
        return self.apply(ops.FLOOR)

    def single(self, wanted: bool = True) -> Value:
        """Rounded to float32, if wanted."""
        return self.apply(ops.SINGLE) if wanted and self.operation != ops.SINGLE else self

    def rank(self, edges: Sequence[float]) -> Value:
        """How many of some sorted edges are at or below this value."""
        return self.graph.add(ops.SEARCH, (self,), tuple(map(float, edges)))

    def pick(self, items: Sequence[float], first: float = 0, other: float = math.nan) -> Value:
        """`items[value - first]`, or `other` where there is no such item."""
        return self.graph.add(ops.TABLE, (self,), tuple(map(float, (first, other, *items))))

    def look_up(self, mapping: Mapping[float, float], other: float = math.nan) -> Value:
        """`mapping[value]`, or `other` for a value that is present but is not a key."""
        keys = sorted(float(key) for key in mapping if key == key)
        if not keys:
            return self.pick([], other=other)
        if all(key.is_integer() and abs(key) < 2**52 for key in keys) and keys[-1] - keys[0] < 8 * len(keys):
            span = range(int(keys[0]), int(keys[-1]) + 1)
            return self.pick([mapping.get(key, other) for key in span], keys[0], other)
        rank = self.rank(keys)
        found = self.equals(rank.pick(keys, first=1, other=keys[0]))
        return found.select(rank.pick([mapping[key] for key in keys], first=1), other)

    def is_in(self, members: Iterable[float]) -> Value:
        return self.look_up(dict.fromkeys(members, 1.0), other=0.0)


class Graph:
    """Makes values, each only once, and keeps the texts and problems that their codes stand for."""

    def __init__(self) -> None:
        self.words = Words()
        self.problems: dict[Problem, int] = {}
        self.sources: dict[Value, str] = {}  # for each of a model's features, the input that it comes from
        self.input_names: Sequence[str] = ()  # by column
        self._values: dict[object, Value] = {}

    def add(self, operation: int, operands: tuple[Value, ...], detail: object = None) -> Value:
        key = (operation, operands, detail)
        if key not in self._values:
            self._values[key] = Value(self, len(self._values), operation, operands, detail)
        return self._values[key]

    def input(self, column: int) -> Value:
        return self.add(ops.INPUT, (), column)

    def constant(self, number: Operand) -> Value:
        # As hexadecimal text, NaN equals itself and -0.0 differs from 0.0.
        return number if isinstance(number, Value) else self.add(ops.CONSTANT, (), float(number).hex())

    def apply(self, operation: int, *operands: Operand) -> Value:
        return self.add(operation, tuple(self.constant(operand) for operand in operands))

    def linear(
        self, terms: Sequence[Value], weights: Iterable[float], start: float = 0.0, single: bool = False
    ) -> Value:
        """`start + term * weight + ...`, added in that order, in float32 if `single`."""
        numbers = np.array([*weights, start], np.float32 if single else np.float64)
        return self.add(ops.LINEAR, tuple(terms), (numbers.astype(np.float64).tobytes(), single))

    def total(self, terms: Sequence[Value], single: bool = False) -> Value:
        return self.linear(terms, [1.0] * len(terms), single=single)

    def squared_distance(self, point: Sequence[Value], centre: Iterable[float]) -> Value:
        return self.add(ops.DISTANCE, tuple(point), (np.array([*centre, 0.0]).tobytes(), False))

    def forest(self, forest: Forest, columns: Sequence[Value]) -> list[Value]:
        """The forest's sums. Its nodes' `column` indexes `columns`."""
        coded = [
            column if codes is None else column.look_up(codes, other=len(codes))
            for column, codes in zip(columns, forest.category_codes(len(columns)), strict=True)
        ]
        # Moving the thresholds once is cheaper than rounding every row.
        if rounded := [index for index, column in enumerate(coded) if column.operation == ops.SINGLE]:
            forest = forest.unrounded(rounded)
            coded = [column.operands[0] if column.operation == ops.SINGLE else column for column in coded]
        return self._parts(self.add(ops.FOREST, tuple(coded), forest), len(forest.bases))

    def host(self, function: HostFunction, operands: Sequence[Value], results: int = 1) -> list[Value]:
        """The results of a Python function: for text, for other engines, and to match NumPy bit for bit."""
        return self._parts(self.add(ops.HOST, tuple(operands), (function, results)), results)

    def _parts(self, whole: Value, count: int) -> list[Value]:
        return [self.add(ops.PART, (whole,), index) for index in range(count)]

    def fault(self, condition: Value, problem: str, field: str | None = None) -> Value:
        """A problem's code where a condition is true; missing elsewhere."""
        code = self.problems.setdefault(Problem(field, problem), len(self.problems))
        return condition.select(code, math.nan)

    def overflow(self, values: Iterable[Value], kind: NarrowFloat = "float32") -> Value | None:
        """The fault of rows in which one of some values is too large for a type, and would be infinite in it."""
        limit, codes = OVERFLOWS_AT[kind], {}
        for value in values:
            # Checking the value before it is rounded lets a forest go on reading it unrounded.
            checked = value.operands[0] if value.operation == ops.SINGLE and kind == "float32" else value
            if names := self._inputs_of(checked):
                text = f"beyond the range of {kind}, in which the model reads it"
                problem = Problem(names[0], text)
                if len(names) > 1:
                    problem = Problem(None, f"a value computed from {listing(names)} is {text}")
                codes[checked] = self.problems.setdefault(problem, len(self.problems))
        return self.add(ops.OVERFLOW, tuple(codes), (tuple(codes.values()), limit)) if codes else None

    def _inputs_of(self, value: Value) -> list[str]:
        """The names of the inputs that a value is computed from."""
        found, waiting = {value}, [value]
        while waiting:
            fresh = set(waiting.pop().operands) - found
            found |= fresh
            waiting += fresh
        return [self.input_names[at] for at in sorted(one.detail for one in found if one.operation == ops.INPUT)]


def first_fault(faults: Iterable[Value | None]) -> Value | None:
    """The first of some faults that a row has. None stands for a fault that cannot happen.

    Overflows go before the rest, which they may have caused. They are gathered into one instruction per type,
    so that a value is checked once however many trees read it.
    """
    given = list(dict.fromkeys(fault for fault in faults if fault is not None))
    if len(given) < 2:
        return next(iter(given), None)
    others: dict[Value, None] = {}
    overflows: dict[float, dict[Value, int]] = {}  # by limit, each checked value's code
    for fault in given:
        checks = []
        while fault.operation == ops.COALESCE and fault.operands[0].operation == ops.OVERFLOW:
            check, fault = fault.operands
            checks.append(check)
        if fault.operation == ops.OVERFLOW:
            checks.append(fault)
        else:
            others[fault] = None
        for check in checks:
            codes, limit = check.detail
            overflows.setdefault(limit, {}).update(zip(check.operands, codes, strict=True))
    graph = given[0].graph
    gathered = [
        graph.add(ops.OVERFLOW, tuple(codes), (tuple(codes.values()), limit)) for limit, codes in overflows.items()
    ]
    rest = [reduce(Value.fill, others)] if others else []
    return reduce(lambda later, check: check.fill(later), [*rest, *gathered])
