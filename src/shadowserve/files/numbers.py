"""Numbers as spreadsheets spell them: decimal commas, grouped thousands, and words for "missing"."""

import contextlib
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from shadowserve.errors import DataError

MISSING_WORDS = ["", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "\\n"]
_GROUPED = r"[1-9]\d{0,2}"
_EITHER = rf"^[-+]?{_GROUPED}[.,]\d{{3}}$"


def _pattern(decimal: str, group: str) -> str:
    return rf"^[-+]?(\d*|{_GROUPED}([{group} ']\d{{3}})+)([{decimal}]\d*)?([eE][-+]?\d+)?$"


_STYLES = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def is_text(column: pa.Array) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


class NumberReader:
    """Reads one file's numbers. It learns the decimal mark from cells that can be read in one way only."""

    def __init__(self, file: str, separator: str | None) -> None:
        self._file = file
        self._point_is_usual = separator != ";"
        self._has_own_numbers = separator is None  # JSON's and a workbook's numbers arrive as text with a point
        self._marks: set[str] = set()

    def read(self, columns: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
        """Each column as numbers or, if some cell is no number, as text with the others in plain form."""
        texts = {name: column for name, column in columns.items() if is_text(column)}
        if self._point_is_usual and "," not in self._marks:
            with contextlib.suppress(pa.ArrowInvalid):
                return {**columns, **{name: column.cast(pa.float64()) for name, column in texts.items()}}
        texts = {name: _tidy(column) for name, column in texts.items()}
        own_marks = {name: _marks(column) for name, column in texts.items()}
        self._marks.update(*own_marks.values())
        return {**columns, **{name: self._plain(name, texts[name], own_marks[name]) for name in texts}}

    def _plain(self, name: str, column: pa.Array, own_marks: set[str]) -> pa.Array:
        marks = own_marks or self._marks
        if len(own_marks) > 1:
            raise DataError(f'"{name}" in {self._file} mixes decimal points with decimal commas. Use one.')
        if len(marks) != 1 or (self._has_own_numbers and marks == {","}):
            unclear = column.filter(pc.match_substring_regex(column, _EITHER))
            if len(marks) == 1:
                unclear = unclear.filter(pc.match_substring(unclear, "."))
            elif self._point_is_usual and not marks:
                unclear = unclear.filter(pc.match_substring(unclear, ","))
            if len(unclear):
                raise DataError(
                    f'"{unclear[0]}" in column "{name}" of {self._file} could be a decimal or a thousand. '
                    "Save the file with commas between columns, decimal points and no thousands separators."
                )
        mark = "," if marks == {","} else "."
        digits = pc.replace_substring_regex(column, "[. ']" if mark == "," else "[, ']", "")
        fits = pc.match_substring_regex(column, _STYLES[mark])
        column = pc.if_else(fits, pc.replace_substring(digits, ",", "."), column)
        with contextlib.suppress(pa.ArrowInvalid):
            return column.cast(pa.float64())
        return column


def _tidy(column: pa.Array) -> pa.Array:
    column = pc.replace_substring_regex(column, "[\u00a0\u202f]", " ")
    column = pc.utf8_trim_whitespace(pc.replace_substring(column, "\u2212", "-"))
    return pc.if_else(pc.is_in(pc.utf8_lower(column), pa.array(MISSING_WORDS)), None, column)


def _marks(column: pa.Array) -> set[str]:
    point, comma = (pc.match_substring_regex(column, style) for style in _STYLES.values())
    only = {".": pc.and_not(point, comma), ",": pc.and_not(comma, point)}
    return {mark for mark, cells in only.items() if pc.any(cells).as_py()}
