"""Finds the header among a file's first rows, which may begin with a title or with nothing."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from shadowserve.errors import DataError
from shadowserve.names import plain


@dataclass(frozen=True)
class Header:
    position: int
    cells: Sequence[str]
    fit: tuple[int, ...]  # higher is better, for choosing among separators or sheets

    def names(self, file: str) -> list[str]:
        names = [cell.strip() or f"column {index + 1}" for index, cell in enumerate(self.cells)]
        for name, count in Counter(names).items():
            if count > 1:
                raise DataError(f'{file} has {count} columns named "{name}". Rename or remove all but one.')
        return names


def find_header(rows: Sequence[Sequence[str]], wanted: Collection[str]) -> Header | None:
    """The first row that has the most wanted names or, if none has any, the first that is mostly filled."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if not any(filled):
        return None
    keys = {plain(name) or name for name in wanted}
    matches = [len(keys.intersection(plain(cell) or cell for cell in row)) for row in rows]
    position = next(index for index, count in enumerate(filled) if 2 * count > max(filled))
    if max(matches) > matches[position]:
        position = matches.index(max(matches))
    elif 0 < max(matches) == matches[position]:
        position = matches.index(matches[position], 0 if max(matches) > 1 else position)
    width = len(rows[position])
    alike = sum(len(row) == width for row in rows[position:])
    return Header(position, rows[position], (matches[position], matches[position] > 0 or width > 1, alike, width))
