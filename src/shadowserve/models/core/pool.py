"""One array of words that holds everything that the kernel reads."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shadowserve.errors import ModelError


class Pool:
    def __init__(self) -> None:
        self._pieces: list[NDArray[np.uint32]] = []
        self._size = 0

    def add(self, items: ArrayLike, kind: type[np.generic] = np.uint32) -> int:
        """Append items, on a boundary of 16 bytes, and give their offset in words."""
        words = np.ascontiguousarray(items, kind).reshape(-1).view(np.uint32)
        padding = np.zeros(-len(words) % 4, np.uint32)
        offset = self._size
        self._pieces += [words, padding]
        self._size += len(words) + len(padding)
        if self._size >= 2**31:
            raise ModelError("The model needs more than 8 GB once compiled, which is the limit.")
        return offset

    def words(self) -> NDArray[np.uint32]:
        return np.concatenate(self._pieces)
