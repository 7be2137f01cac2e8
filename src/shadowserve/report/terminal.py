"""Printing that leaves users' text as text: no markup is read from it, and no control character is sent."""

import re
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_PIPED_WIDTH = 200


def safe(text: object) -> str:
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def _console() -> Console:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    return console


def say(text: object = "", style: str = "") -> None:
    _console().print(Text(safe(text), style), soft_wrap=True)


def heading(text: str) -> None:
    say()
    say(text, "bold")


def table(columns: Sequence[str], lines: Iterable[Sequence[object]], left: int = 1) -> None:
    """The first `left` columns are aligned left, and the rest right."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="none")
    for index, column in enumerate(columns):
        grid.add_column(Text(safe(column)), justify="left" if index < left else "right", overflow="fold")
    for line in lines:
        grid.add_row(*(Text(safe(number(cell) if isinstance(cell, int | float | None) else cell)) for cell in line))
    _console().print(grid)


def number(value: float | None, signed: bool = False) -> str:
    if value is None or value != value:
        return "-"
    sign = "+" if signed else ""
    if isinstance(value, int):
        return f"{value:{sign},}"
    if 0.00005 <= abs(value) < 0.0005:
        return f"{value:{sign}.4f}"
    return f"{value:{sign},.3f}" if value == 0 or 0.0005 <= abs(value) < 1e12 else f"{value:{sign}.1e}"
