"""Binds rows that callers sent to a model's inputs, by name."""

import contextlib
import difflib
import math
import re
import struct
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import starmap
from operator import itemgetter
from typing import Any

import numpy as np

from shadowserve.models.core.graph import Matrix, Problem
from shadowserve.models.core.words import Words
from shadowserve.models.inputs import IS_REQUIRED, MISSING_TEXT, Input, RowError, to_number
from shadowserve.names import plain

Failures = dict[int, Sequence[Problem]]
NO_INPUT = Problem(None, "the row has none of the model's inputs")

_PLAIN_NUMBERS = frozenset((float, int))
_MOST_PLANS = 512
_MOST_PLANNED_CHARACTERS = 100_000


@dataclass(frozen=True, slots=True)
class Plan:
    """What is the same for all rows that have the same keys."""

    keys: list[str | None]  # per input
    problems: dict[str, Problem]  # by input
    take: Callable[[Mapping[str, Any]], Sequence[Any]]


class Binder:
    """`others` are names that another model uses, which are therefore never typing slips.

    A `bare` model leaves even a row with no input to its own format's rules.
    """

    def __init__(self, inputs: Sequence[Input], bare: bool, others: Collection[str] = ()) -> None:
        self.inputs, self.bare = inputs, bare
        self._names = {spec.name for spec in inputs}
        self._others = {name.casefold() for name in others}
        self._pack = struct.Struct(f"{len(inputs)}d").pack
        self._texts = [index for index, spec in enumerate(inputs) if spec.type == "text"]
        self._booleans = [index for index, spec in enumerate(inputs) if spec.type == "boolean"]
        self.held = [index for index, spec in enumerate(inputs) if spec.type in ("tensor", "image")]
        self.all_numbers = all(spec.type == "number" for spec in inputs)
        self.required = np.array([not spec.optional for spec in inputs])
        self._plans: dict[tuple[str, ...], Plan] = {}

    def plan(self, keys: tuple[str, ...]) -> Plan:
        plan = self._plans.get(keys)
        if plan is None:
            plan = self._make_plan(keys)
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            if sum(len(str(key)) for key in keys) < _MOST_PLANNED_CHARACTERS:
                self._plans[keys] = plan
        return plan

    def _make_plan(self, sent: tuple[str, ...]) -> Plan:
        exact = self._names.intersection(sent)
        spare: dict[str, list[str]] = {}
        for key in sent:
            if key not in self._names:
                spare.setdefault(str(key).casefold(), []).append(key)
        keys: list[str | None] = []
        problems = {}
        for spec in self.inputs:
            matches = ([spec.name] if spec.name in exact else []) + spare.get(spec.name.casefold(), [])
            if not matches and spec.sanitised:
                matches = [key for key in sent if _sanitise(str(key)) == spec.name]
            keys.append(matches[0] if matches else None)
            if len(matches) > 1:
                problems[spec.name] = Problem(spec.name, f"given twice, as {matches[0]} and {matches[1]}")
        absent = [spec for spec, key in zip(self.inputs, keys, strict=True) if key is None]
        if absent:
            unknown = {key for name, group in spare.items() if name not in self._others for key in group}
            problems |= _absences(absent, sorted(map(str, unknown.difference(keys))))
        if absent or len(keys) < 2:
            return Plan(keys, problems, lambda row: [None if key is None else row[key] for key in keys])
        return Plan(keys, problems, itemgetter(*keys))

    def row(self, row: Mapping[str, Any], words: Words) -> bytes:
        """One line of the core's input. Raises RowError."""
        keys = tuple(row)
        plan = self._plans.get(keys) or self.plan(keys)
        values = sent = plan.take(row)
        if not self.all_numbers:
            values = self._coded(sent, words)
        if not plan.problems and _PLAIN_NUMBERS.issuperset(map(type, values)):
            try:
                if math.isfinite(sum(values, 0.0)):
                    return self._pack(*values)
            except OverflowError:
                pass
        return self._pack(*self._checked(sent, plan, words))

    def _coded(self, sent: Sequence[Any], words: Words) -> list[float | None]:
        """Codes for plain texts and booleans, and None for anything else in their places."""
        values = list(sent)
        for index in self._texts:
            text = sent[index]
            values[index] = words[text] if type(text) is str and text != MISSING_TEXT else None
        for index in self._booleans:
            values[index] = float(sent[index]) if type(sent[index]) is bool else None
        for index in self.held:
            values[index] = None
        return values

    def _checked(self, sent: Sequence[Any], plan: Plan, words: Words) -> list[float]:
        numbers, problems = [], dict(plan.problems)
        for spec, value in zip(self.inputs, sent, strict=True):
            if type(value) is float and value - value == 0 and spec.type == "number":
                numbers.append(value)
                continue
            try:
                numbers.append(number := to_number(spec, value, words))
                if number != number and not spec.optional:
                    raise ValueError(IS_REQUIRED)
            except ValueError as error:
                problems.setdefault(spec.name, Problem(spec.name, str(error)))
        if problems:
            raise RowError(list(problems.values()))
        if not self.bare and all(map(math.isnan, numbers)):
            raise RowError([NO_INPUT])
        return numbers

    def typed_rows(self, rows: Sequence[Sequence[Any]], words: Words) -> bytes:
        """Lines for values that are finite and of their inputs' types, or else missing where that is allowed."""
        if self.all_numbers:
            with contextlib.suppress(struct.error):
                return b"".join(starmap(self._pack, rows))
        lines = []
        for sent in rows:
            values = [math.nan if value is None else value for value in sent]
            for index in self._texts:
                if type(text := values[index]) is str:
                    if text == MISSING_TEXT or text in self.inputs[index].missing_texts:
                        raise RowError([])
                    values[index] = words[text]
            lines.append(self._pack(*values))
        return b"".join(lines)

    def matrix(self, lines: bytes, rows: int) -> Matrix:
        return np.ndarray((rows, len(self.inputs)), np.float64, lines)

    def rows(self, rows: Iterable[Mapping[str, Any]], words: Words) -> tuple[Matrix, Failures]:
        """A line per row; that of a row that failed is all missing."""
        return self.each(rows, words, self.row)

    def each[Row](
        self, rows: Iterable[Row], words: Words, bind: Callable[[Row, Words], bytes]
    ) -> tuple[Matrix, Failures]:
        lines: list[bytes] = []
        failures: Failures = {}
        for row in rows:
            try:
                lines.append(bind(row, words))
            except RowError as error:
                failures[len(lines)] = error.problems
                lines.append(self._pack(*[math.nan] * len(self.inputs)))
        return self.matrix(b"".join(lines), len(lines)), failures


def _sanitise(name: str) -> str:
    return re.sub(r"^(?=\d)|[^\w+]", "_", name)


def _absences(absent: Sequence[Input], unknown: Sequence[str]) -> dict[str, Problem]:
    slips = {plain(key): key for key in unknown}
    near_candidates = [key for key in unknown[:100] if len(key) < 100]
    problems: dict[str, Problem] = {}
    for spec in absent:
        slip = slips.get(plain(spec.name) or spec.name)
        if slip is None and not spec.optional and len(problems) < 20:
            slip = next(iter(difflib.get_close_matches(spec.name, near_candidates, n=1)), None)
        if slip is not None or not spec.optional:
            problems[spec.name] = Problem(spec.name, "absent" if slip is None else f"absent; you sent {slip}")
    return problems
