"""Which logged fields get a column of their own, since a caller can send any number of field names."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

MOST_COMMON = 10_000  # fields that are in at least a tenth of the rows
MOST_RARE = 1000

_COMMON_FRACTION = 0.1
_COUNTED = 100_000


def field_counts(rows: Iterable[Mapping[str, object]]) -> Counter[str]:
    """How many rows have each field, in order of first appearance. Most rows share their names with many others."""
    counts = Counter[str]()
    for names, repeats in Counter(map(tuple, rows)).items():
        counts.update(names if repeats == 1 else dict.fromkeys(names, repeats))
    return counts


def _commonest(counts: Mapping[str, int], most: int) -> dict[str, int]:
    """Up to so many, each with its lead over the first that is left out. Those tied with that one are left out too."""
    cut = sorted(counts.values(), reverse=True)[most] if len(counts) > most else 0
    return {name: count - cut for name, count in counts.items() if count > cut}


class FieldCounts:
    """Counts the rows that have each field, in bounded memory.

    The counts are exact up to 100,000 names. Beyond that, this is the Misra-Gries summary, which forgets the rarest:
    a count is then too low by at most a 100,000th of all the values that were sent.
    """

    def __init__(self, inputs: Collection[str]) -> None:
        self._inputs = set(inputs)
        self._counts = Counter[str]()  # in order of first appearance
        self._rows = 0

    def add(self, counts: Mapping[str, int], rows: int) -> None:
        self._counts.update(counts)
        self._rows += rows
        if len(self._counts) > _COUNTED:
            kept = _commonest(self._counts, _COUNTED)
            self._counts = Counter(
                {name: kept.get(name, 1) for name in self._counts if name in kept or name in self._inputs}
            )

    def chosen(self) -> list[str]:
        """The models' inputs, the common fields and the commonest rare ones, in order of first appearance."""
        others = {name: count for name, count in self._counts.items() if name not in self._inputs}
        common = {name: count for name, count in others.items() if count >= _COMMON_FRACTION * self._rows}
        rare = {name: count for name, count in others.items() if name not in common}
        chosen = {*self._inputs, *_commonest(common, MOST_COMMON), *_commonest(rare, MOST_RARE)}
        return [name for name in self._counts if name in chosen]
