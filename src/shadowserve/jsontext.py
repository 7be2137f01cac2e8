"""JSON as Python and Java really write it, with bare NaN and Infinity."""

import re

_TOKEN = re.compile(rb'("(?:[^"\\]++|\\.?)*+"?)|NaN|-?Infinity', re.DOTALL)
_STANDARD = {b"NaN": b"null", b"Infinity": b"1e999", b"-Infinity": b"-1e999"}


def standard_json(text: bytes) -> bytes:
    """The same document with null for NaN, an overflowing number for infinity, and no byte order mark."""
    text = text.removeprefix(b"\xef\xbb\xbf")
    if b"NaN" not in text and b"Infinity" not in text:
        return text
    return _TOKEN.sub(lambda match: match[1] or _STANDARD[match[0]], text)
