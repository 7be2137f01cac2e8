"""The latest requests and scores, against the training sample that the champion's bundle describes."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec
import numpy as np
from scipy.special import chdtri

from shadowserve.config.evaluation import Monitoring
from shadowserve.eval.rows import Numbers, present
from shadowserve.models.binding import Binder
from shadowserve.models.core.words import Words
from shadowserve.models.inputs import Input, to_number
from shadowserve.models.json_rows import JsonBinder
from shadowserve.models.reference import Distribution, Reference
from shadowserve.monitoring.findings import CALM, Finding, chance_of_rise, state_of

FEWEST_ROWS = 100
_RARE = 0.01  # categories with a smaller share count as one


def psi(expected: Numbers, seen: Numbers) -> float:
    """The population stability index of two lists of counts, with a half added to each count."""
    first, second = ((counts + 0.5) / (counts + 0.5).sum() for counts in (expected, seen))
    return float((second - first) @ np.log(second / first))


@dataclass(frozen=True)
class Window:
    """The latest rows. Those of one entity are alike, so they count for only `independent` in judging noise."""

    settings: Monitoring
    reference_rows: int
    independent: float  # a share of the rows
    level: float  # for each test

    def _noise(self, rows: float, reference_rows: float) -> float:
        return 1 / max(rows * self.independent, 1) + 1 / reference_rows

    def drift(self, subject: str, expected: Numbers, seen: Numbers, ks: tuple[float, float] | None) -> Finding:
        """`ks` is the distance and its noise floor."""
        floor = float(chdtri(max(len(seen) - 1, 1), self.level)) * self._noise(seen.sum(), expected.sum())
        measures = {"PSI": (psi(expected, seen), max(self.settings.psi, floor))}
        if ks is not None:
            measures["KS"] = ks[0], max(self.settings.ks, ks[1])
        state = state_of(
            any(value > limit for value, limit in measures.values()),
            all(value <= CALM * limit for value, limit in measures.values()),
        )
        shown = " and ".join(f"{name} {value:.2f} (limit {limit:.2f})" for name, (value, limit) in measures.items())
        return Finding("drift", subject, state, f"{subject} against training: {shown}, in the last {seen.sum():,} rows")

    def rise(self, rule: str, subject: str, count: int, rows: int, usual: int, allowed: float, what: str) -> Finding:
        share, before = count / rows, usual / self.reference_rows
        chance = chance_of_rise(count * self.independent, rows * self.independent, usual, self.reference_rows)
        state = state_of(share - before > allowed and chance < self.level, share - before <= CALM * allowed)
        text = f"{subject} {what} in {share:.1%} of the last {rows:,} rows"
        return Finding(
            rule, subject, state, text + (f", against {before:.1%} in training" if rule == "missing" else "")
        )

    def numbers(self, subject: str, values: Numbers, reference: Distribution) -> Finding:
        """PSI is on the reference's deciles and a bin for missing values; KS is taken at its percentiles."""
        known = np.sort(values[present(values)])
        usual = np.array(reference.at_or_below)
        below = np.searchsorted(known, reference.edges, "right")
        deciles = np.unique(np.searchsorted(usual, usual[-1] * np.arange(1, 10) / 10))
        expected = np.append(np.diff(usual[deciles], prepend=0, append=usual[-1]), reference.missing)
        seen = np.append(np.diff(below[deciles], prepend=0, append=len(known)), len(values) - len(known))
        if not len(known):
            return self.drift(subject, expected, seen, None)
        distance = float(np.abs(below / len(known) - usual / usual[-1]).max())
        floor = math.sqrt(-math.log(self.level / 2) / 2 * self._noise(len(known), usual[-1]))
        return self.drift(subject, expected, seen, (distance, floor))

    def categories(self, subject: str, values: Numbers, counts: dict[float, int], missing: int) -> Finding:
        common = {code: count for code, count in counts.items() if count >= _RARE * self.reference_rows}
        seen = [np.count_nonzero(values == code) for code in common] + [np.count_nonzero(~present(values))]
        expected = [*common.values(), missing]
        others = self.reference_rows - sum(expected), len(values) - sum(seen)
        return self.drift(subject, np.append(expected, others[0]), np.append(seen, others[1]), None)


def _codes(spec: Input, categories: Sequence[str | float], words: Words) -> Iterator[tuple[str | float, float]]:
    for category in categories:
        with suppress(ValueError):
            yield category, to_number(spec, category, words)


def _input(window: Window, spec: Input, values: Numbers, reference: Distribution, words: Words) -> Iterator[Finding]:
    settings = window.settings
    name = spec.name
    rows = len(values)
    known = values[present(values)]
    yield window.rise("missing", name, rows - len(known), rows, reference.missing, settings.missing, "is missing")
    if reference.edges:
        yield window.numbers(name, values, reference)
        low, high = reference.edges[0], reference.edges[-1]
        outside = int(np.count_nonzero((known < low) | (known > high)))
        # Training's own least and greatest values would each lie outside the range of the rest.
        what = f"is outside training's range, {low:.6g} to {high:.6g},"
        yield window.rise("range", name, outside, rows, 2, settings.range, what)
    elif reference.categories:
        counts: dict[float, int] = {}
        for category, code in _codes(spec, list(reference.categories), words):
            counts[code] = counts.get(code, 0) + reference.categories[str(category)]
        yield window.categories(name, values, counts, reference.missing)
        listed = [code for _, code in _codes(spec, spec.categories or (), words)]
        # Categories that the sample had once show how often a new one is to be expected.
        usual = sum(count == 1 for count in counts.values())
        usual += 0 if listed else window.reference_rows - reference.missing - sum(counts.values())
        unseen = int(np.count_nonzero(~np.isin(known, listed or list(counts))))
        usual += sum(count for code, count in counts.items() if listed and code not in listed)
        yield window.rise("unseen", name, unseen, rows, usual, settings.unseen, "has a category that training lacked")


def check_inputs(
    window: Window, inputs: Sequence[Input], requests: Sequence[bytes], reference: Reference
) -> Iterator[Finding]:
    specs = [msgspec.structs.replace(spec, optional=True) for spec in inputs]
    words = Words()
    matrix, failures = JsonBinder(Binder(specs, bare=True)).rows(requests, words)
    matrix = np.delete(matrix, list(failures), axis=0)
    if len(matrix) >= FEWEST_ROWS:
        for spec, values in zip(specs, matrix.T, strict=True):
            yield from _input(window, spec, values, reference.inputs[spec.name], words)
