"""The fields of logged requests as typed columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from shadowserve.jsontext import by_field, decode_features, raw_fields, raw_text


@dataclass(frozen=True)
class Sent:
    """Some requests, with those of their fields whose values are of one type here."""

    documents: Sequence[str | bytes]
    columns: dict[str, pa.Array]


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


class Fields:
    """Gives each field the narrowest type that holds all of its values exactly. Read all rows first."""

    def __init__(self) -> None:
        self._kinds: dict[str, set[object]] = {}

    def read(self, documents: Sequence[str | bytes]) -> Sent:
        rows, columns = list(map(decode_features, documents)), {}
        names = dict.fromkeys(name for keys in dict.fromkeys(map(tuple, rows)) for name in keys)
        for name, values in by_field(rows, names).items():
            kinds = _kinds(values)
            self._kinds.setdefault(name, set()).update(kinds)
            if not _is_mixed(kinds):
                columns[name] = pa.array(values, _narrowest(kinds) if kinds else pa.null())
        return Sent(documents, columns)

    def types(self) -> dict[str, pa.DataType]:
        return {name: _narrowest(kinds) for name, kinds in self._kinds.items()}

    def columns(self, sent: Sent) -> Iterator[pa.Array]:
        mixed = [name for name, kinds in self._kinds.items() if _is_mixed(kinds)]
        written = by_field(list(map(raw_fields, sent.documents)), mixed) if mixed else {}
        for name, kind in self.types().items():
            if name in written:
                yield pa.array(map(raw_text, written[name]), kind)
            else:
                yield sent.columns.get(name, pa.nulls(len(sent.documents))).cast(kind)


def _is_mixed(kinds: set[object]) -> bool:
    """Among such values, one that is not text appears as the JSON that was sent."""
    return _narrowest(kinds) == pa.string() and bool(kinds - {str})
