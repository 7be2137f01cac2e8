"""JSON as Python and Java really write it, with bare NaN and Infinity."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec

Row = dict[str, Any]

_TOKEN = re.compile(rb'("(?:[^"\\]++|\\.?)*+"?)|NaN|-?Infinity', re.DOTALL)
_STANDARD = {b"NaN": b"null", b"Infinity": b"1e999", b"-Infinity": b"-1e999"}
_QUICK = msgspec.json.Decoder(dict[str, Any]).decode
_LENIENT = msgspec.json.Decoder(dict[str, Any], float_hook=float).decode
raw_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode  # each value as it was written


def decode_features(text: bytes | str | msgspec.Raw) -> dict[str, Any]:
    """A JSON object. A number that is too large for a float is infinite."""
    try:
        return _QUICK(text)
    except msgspec.ValidationError:
        return _LENIENT(text)


def raw_text(raw: msgspec.Raw | None) -> str | None:
    """A string's text, None for null, and any other value as it was written."""
    written = "null" if raw is None else bytes(raw).decode()
    if written.startswith('"'):
        return msgspec.json.decode(written, type=str)
    return None if written == "null" else written


def standard_json(text: bytes) -> bytes:
    """The same document with null for NaN, an overflowing number for infinity, and no byte order mark."""
    text = text.removeprefix(b"\xef\xbb\xbf")
    if b"NaN" not in text and b"Infinity" not in text:
        return text
    return _TOKEN.sub(lambda match: match[1] or _STANDARD[match[0]], text)


def encode_result(document: object) -> bytes:
    """A command's result, which may hold NumPy's numbers."""
    return msgspec.json.encode(document, enc_hook=lambda number: number.item())


def by_field(rows: Sequence[Mapping[str, Any]], names: Collection[str]) -> dict[str, tuple[Any, ...]]:
    """Each field's values, with None for an absent one. Reading a row at a time keeps wide rows in the cache."""
    columns = zip(*(tuple(map(row.get, names)) for row in rows), strict=True) if rows else [()] * len(names)
    return dict(zip(names, columns, strict=True))
