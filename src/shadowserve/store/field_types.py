"""The fields of logged requests as typed columns."""

from collections.abc import Iterator, Sequence

import msgspec
import pyarrow as pa

from shadowserve.jsontext import by_field, decode_features

_TEXTS = msgspec.json.Decoder(dict[str, msgspec.Raw])


class Fields:
    """Gives each field the narrowest type that holds all of its values exactly."""

    def __init__(self) -> None:
        self._kinds: dict[str, set[object]] = {}

    def learn(self, documents: Sequence[str]) -> None:
        rows = list(map(decode_features, documents))
        names = dict.fromkeys(name for keys in dict.fromkeys(map(tuple, rows)) for name in keys)
        for name, values in by_field(rows, names).items():
            kinds = self._kinds.setdefault(name, set())
            kinds |= (found := set(map(type, values)) - {type(None)})
            if int in found:
                largest = max(abs(value) for value in values if type(value) is int)
                kinds |= {limit for limit in (53, 63) if largest >= 2**limit}

    def types(self) -> dict[str, pa.DataType]:
        def narrowest(kinds: set[object]) -> pa.DataType:
            if kinds == {bool}:
                return pa.bool_()
            if kinds and kinds <= {int, 53}:
                return pa.int64()
            return pa.float64() if kinds and kinds <= {int, float} else pa.string()

        return {name: narrowest(kinds) for name, kinds in self._kinds.items()}

    def columns(self, documents: Sequence[str]) -> Iterator[pa.Array]:
        types = self.types()
        columns = by_field(list(map(decode_features, documents)), types)
        raw: list[dict[str, msgspec.Raw]] = []
        for name, kind in types.items():
            values: Sequence[object] = columns[name]
            if kind == pa.string() and self._kinds[name] - {str}:
                # Among mixed values, one that is not text appears as the JSON that was sent.
                raw = raw or list(map(_TEXTS.decode, documents))
                values = [
                    value if value is None or isinstance(value, str) else bytes(sent[name]).decode()
                    for value, sent in zip(values, raw, strict=True)
                ]
            yield pa.array(values, kind)
