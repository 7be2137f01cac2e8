"""Universal Binary JSON, as XGBoost writes it."""

import struct
from typing import Any

import numpy as np

from shadowserve.errors import ModelError

_NUMBERS = {b"i": ">b", b"U": ">B", b"I": ">h", b"l": ">i", b"L": ">q", b"d": ">f", b"D": ">d"}
_CONSTANTS = {b"T": True, b"F": False, b"Z": None}
_MOST_DEPTH = 32


class _Reader:
    def __init__(self, content: bytes) -> None:
        self._content, self._at = content, 0

    def _take(self, size: int) -> bytes:
        if not 0 <= size <= len(self._content) - self._at:
            raise ModelError("it ends too early; it may have been cut short.")
        self._at += size
        return self._content[self._at - size : self._at]

    def _accept(self, marker: bytes) -> bool:
        found = self._content.startswith(marker, self._at)
        self._at += found
        return found

    def _number(self, marker: bytes) -> Any:
        if marker not in _NUMBERS:
            raise ModelError(f"it is not valid UBJSON at byte {self._at}.")
        return struct.unpack(_NUMBERS[marker], self._take(struct.calcsize(_NUMBERS[marker])))[0]

    def _length(self) -> int:
        length = self._number(self._take(1))
        if not isinstance(length, int) or not 0 <= length <= len(self._content):
            raise ModelError(f"it has an impossible length at byte {self._at}.")
        return length

    def _text(self) -> str:
        return self._take(self._length()).decode(errors="replace")

    def value(self, depth: int = 0) -> Any:
        if depth > _MOST_DEPTH:
            raise ModelError(f"it is nested more than {_MOST_DEPTH} deep.")
        marker = self._take(1)
        if marker == b"{":
            members = {}
            while not self._accept(b"}"):
                key = self._text()
                members[key] = self.value(depth + 1)
            return members
        if marker == b"[":
            return self._array(depth + 1)
        if marker == b"S":
            return self._text()
        return _CONSTANTS[marker] if marker in _CONSTANTS else self._number(marker)

    def _array(self, depth: int) -> Any:
        if self._accept(b"$"):
            kind = _NUMBERS.get(self._take(1))
            if kind is None or not self._accept(b"#"):
                raise ModelError(f"it is not valid UBJSON at byte {self._at}.")
            return np.frombuffer(self._take(self._length() * struct.calcsize(kind)), kind)
        if self._accept(b"#"):
            return [self.value(depth) for _ in range(self._length())]
        items = []
        while not self._accept(b"]"):
            items.append(self.value(depth))
        return items


def decode(content: bytes) -> Any:
    return _Reader(content).value()
