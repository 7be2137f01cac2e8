"""The fields of logged requests as typed columns."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from shadowserve.jsontext import by_field, decode_features, raw_fields, raw_text
from shadowserve.store.field_counts import MOST_COMMON, FieldCounts, field_counts

OTHER_FIELDS = "other_fields"  # the column of JSON objects that holds the fields without a column

_CELLS_PER_VALUE = 10  # rows that would leave more gaps than this are sparse
_CELLS_AT_ONCE = 20_000_000


@dataclass(frozen=True)
class Sent:
    """Some requests, with the columns of their fields whose values are of one type here."""

    documents: Sequence[str | bytes]
    columns: dict[str, pa.Array]
    names: Collection[str] | None  # of all their fields; None if the rows are sparse, and so have no columns yet


def _kinds(values: Sequence[object]) -> set[object]:
    """The types of some values, and the numbers of bits that a whole number among them exceeds."""
    kinds = set[object](map(type, values)) - {type(None)}
    if int in kinds:
        largest = max(abs(value) for value in values if type(value) is int)
        kinds |= {bits for bits in (53, 63) if largest >= 2**bits}
    return kinds


def _narrowest(kinds: set[object]) -> pa.DataType:
    if kinds == {bool}:
        return pa.bool_()
    if kinds and kinds <= {int, 53}:
        return pa.int64()
    return pa.float64() if kinds and kinds <= {int, float} else pa.string()


def _sparse_values(rows: Iterable[Mapping[str, Any]], names: Collection[str]) -> dict[str, dict[int, Any]]:
    """Each field's values by row number, in memory that grows with the values and not with rows times fields."""
    values: dict[str, dict[int, Any]] = defaultdict(dict)
    for number, row in enumerate(rows):
        for name, value in row.items():
            if name in names:
                values[name][number] = value
    return values


def _sparse_columns(
    rows: Sequence[Mapping[str, Any]], types: Mapping[str, pa.DataType], convert: Callable[[Any], object]
) -> Iterator[tuple[str, pa.Array]]:
    for name, values in _sparse_values(rows, types).items():
        positions = np.full(len(rows), -1)
        positions[list(values)] = np.arange(len(values))
        column = pa.array(map(convert, values.values()), types[name])
        yield name, column.take(pa.array(positions, mask=positions < 0))


class Fields:
    """Gives each field the narrowest type that holds all of its values exactly.

    `read` all batches of rows, then `settle` them, then ask for the `columns` of each. The fields that FieldCounts
    does not choose go together into one last column of JSON. Those named in `inputs` never do.
    """

    def __init__(self, inputs: Collection[str] = ()) -> None:
        self._counts = FieldCounts(inputs)
        self._kinds: dict[str, set[object]] = defaultdict(set)
        self._has_sparse_rows = False
        self.types: dict[str, pa.DataType] = {}  # of the fields that have a column
        self.has_others = False

    def read(self, documents: Sequence[str | bytes]) -> Sent:
        rows = list(map(decode_features, documents))
        counts = field_counts(rows)
        self._counts.add(counts, len(rows))
        if len(counts) > MOST_COMMON or len(counts) * len(rows) > _CELLS_PER_VALUE * counts.total():
            self._has_sparse_rows = True
            return Sent(documents, {}, None)
        columns = {}
        for name, values in by_field(rows, counts).items():
            self._kinds[name] |= (kinds := _kinds(values))
            if not _is_mixed(kinds):
                columns[name] = pa.array(values, _narrowest(kinds) if kinds else pa.null())
        return Sent(documents, columns, list(counts))

    def settle(self, batches: Iterable[Sent]) -> None:
        """Choose the columns and their types. `batches` is all that `read` gave, and is used only for sparse rows."""
        chosen = dict.fromkeys(self._counts.chosen())
        self.has_others = not self._kinds.keys() <= chosen.keys()
        for sent in batches if self._has_sparse_rows else ():
            if sent.names is None:
                rows = list(map(decode_features, sent.documents))
                self.has_others |= not all(row.keys() <= chosen.keys() for row in rows)
                for name, values in _sparse_values(rows, chosen).items():
                    self._kinds[name] |= _kinds(list(values.values()))
        self.types = {name: _narrowest(self._kinds[name]) for name in chosen}

    def parts(self, sent: Sent) -> Iterator[Sent]:
        """Cut sparse rows into parts whose columns, gaps included, fit in memory."""
        if sent.names is not None:
            yield sent
            return
        step = max(_CELLS_AT_ONCE // max(len(self.types), 1), 1)
        for start in range(0, len(sent.documents), step):
            yield Sent(sent.documents[start : start + step], {}, None)

    def columns(self, sent: Sent) -> Iterator[pa.Array]:
        """One for each of `types`, and then, if `has_others`, the other fields."""
        mixed = {name: kind for name, kind in self.types.items() if _is_mixed(self._kinds[name])}
        has_others = self.has_others and (sent.names is None or not self.types.keys() >= set(sent.names))
        written = list(map(raw_fields, sent.documents)) if mixed or has_others else []
        columns = dict(sent.columns)
        if sent.names is not None and (own := [name for name in sent.names if name in mixed]):
            for name, values in by_field(written, own).items():
                columns[name] = pa.array(map(raw_text, values), pa.string())
        elif sent.names is None:
            columns.update(_sparse_columns(written, mixed, raw_text))
            plain = {name: kind for name, kind in self.types.items() if name not in mixed}
            columns.update(_sparse_columns(list(map(decode_features, sent.documents)), plain, lambda value: value))
        gaps = {kind: pa.nulls(len(sent.documents), kind) for kind in {pa.string(), *self.types.values()}}
        for name, kind in self.types.items():
            yield columns.get(name, gaps[kind]).cast(kind)
        if self.has_others:
            yield pa.array(map(self._others, written), pa.string()) if has_others else gaps[pa.string()]

    def _others(self, row: Mapping[str, msgspec.Raw]) -> bytes | None:
        others = {name: value for name, value in row.items() if name not in self.types}
        return msgspec.json.encode(others) if others else None


def _is_mixed(kinds: set[object]) -> bool:
    """Among such values, one that is not text appears as the JSON that was sent."""
    return _narrowest(kinds) == pa.string() and bool(kinds - {str})
