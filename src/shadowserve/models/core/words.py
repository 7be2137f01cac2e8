"""Text as numbers, so that the kernel handles categories like any other value."""

from typing import Any


class Words(dict[str, float]):
    """Gives each text a code on first sight.

    A graph has one for the texts that its model knows. Each scoring call lays another over it, so that
    callers' texts never grow the model's.
    """

    __slots__ = ("_known", "_start", "_texts")

    def __init__(self, known: Words | None = None) -> None:
        self._known = known
        self._start = 0 if known is None else len(known)
        self._texts: list[Any] = []

    def __missing__(self, text: str) -> float:
        if self._known is not None and text in self._known:
            return self._known[text]
        code = self[text] = float(self._start + len(self._texts))
        self._texts.append(text)
        return code

    def hold(self, value: object) -> float:
        """A code of its own for a picture or a tensor, which only a host function can read."""
        self._texts.append(value)
        return float(self._start + len(self._texts) - 1)

    def text(self, code: float) -> str | None:
        """The text that a code stands for; None for a missing one."""
        text: str | None = self.held(code)
        return text

    def held(self, code: float) -> Any:
        if code != code:
            return None
        if self._known is not None and code < self._start:
            return self._known.held(code)
        return self._texts[int(code) - self._start]
