"""PMML's built-in functions of texts and dates, and TextIndex."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

from shadowserve.errors import ModelError, UnsupportedError
from shadowserve.models.core import ops
from shadowserve.models.pmml.elements import Element, column_tag
from shadowserve.models.pmml.fields import DAY, Field, days_to_year, per_row, to_moment
from shadowserve.models.pmml.functions import MANY, Function

_POSIX_CLASSES = {"Punct": r"!-/:-@\[-`{-~", "Alpha": "a-zA-Z", "Digit": "0-9", "Alnum": "a-zA-Z0-9", "Space": r"\s"}


def _pattern(text: str, flags: int = 0) -> re.Pattern[str]:
    """A regular expression as Java reads it, where \\w and \\d are ASCII unless (?U) says otherwise."""
    plain = text.removeprefix("(?U)").removeprefix("(?u)")
    if "[" not in plain:
        for name, members in _POSIX_CLASSES.items():
            plain = plain.replace(rf"\p{{{name}}}", f"[{members}]")
    try:
        if re.search(r"\[\[|&&", plain):
            raise re.error("nested character classes")
        return re.compile(plain, flags | (re.UNICODE if text.startswith("(?U)") else re.ASCII))
    except re.error as error:
        raise UnsupportedError(f'the regular expression "{text}" is not supported: {error}.') from None


def _replacement(text: str) -> Callable[[re.Match[str]], str]:
    """In a replacement, $1 is a group and a backslash makes the next character plain."""
    return lambda match: re.sub(r"\\(.)|\$(\d)", lambda part: part[1] or match[int(part[2])] or "", text)


def _known(field: Field) -> Any:
    """The value of an argument that must be a constant."""
    if field.value.operation != ops.CONSTANT:
        raise UnsupportedError("a pattern, format or year that is not a Constant is not supported.")
    number = float.fromhex(field.value.detail)
    return field.graph.words.text(number) if field.type == "string" else number


def _of_texts(function: Callable[..., Any], kind: str, fewest: int = 1, most: int = 1) -> Function:
    return Function(lambda *fields: per_row(function, [field.cast("string") for field in fields], kind), fewest, most)


def _substring(text: Field, start: Field, length: Field) -> Field:
    def cut(whole: str, first: float, count: float) -> str | None:
        return whole[int(first) - 1 : int(first) - 1 + int(count)] if first >= 1 and count >= 0 else None

    return per_row(cut, [text.cast("string"), start, length], "string")


def _replace(text: Field, pattern: Field, replacement: Field) -> Field:
    compiled = _pattern(_known(pattern.cast("string")))
    instead = _replacement(_known(replacement) or "")
    return per_row(lambda whole: compiled.sub(instead, whole), [text.cast("string")], "string")


def _matches(text: Field, pattern: Field) -> Field:
    compiled = _pattern(_known(pattern))
    return per_row(lambda whole: compiled.search(whole) is not None, [text.cast("string")], "boolean")


def _format_number(number: Field, pattern: Field) -> Field:
    form = str(_known(pattern))
    places = re.search(r"%[-+ 0]*\d*(?:\.(\d+))?f", form)

    def write(value: float) -> str:
        if places and math.isfinite(value):  # Java rounds the decimal digits half up
            value = float(Decimal(repr(value)).quantize(Decimal(10) ** -int(places[1] or 6), ROUND_HALF_UP))
        return form % value

    try:
        write(1.0)
    except ValueError, TypeError:
        raise UnsupportedError(f'formatNumber with the pattern "{form}" is not supported.') from None
    return per_row(write, [Field(number.number(), "double", number.fault)], "string")


def _moment(field: Field) -> Field:
    return field.cast("dateTime")


def _since_year(kind: str, unit: int) -> Function:
    def apply(moment: Field, year: Field) -> Field:
        if not 0 <= _known(year) <= 9999:
            raise ModelError(f"{_known(year)} is not a year.")
        moment = _moment(moment).cast(kind)
        return Field(moment.value - days_to_year(int(_known(year))) * unit, "integer", moment.fault)

    return Function(apply, 2, 2)


def _since_midnight(moment: Field) -> Field:
    clock = moment if moment.type == "time" else _moment(moment).cast("time")
    return Field(clock.value, "integer", clock.fault)


def _format_moment(moment: Field, pattern: Field) -> Field:
    form = str(_known(pattern))
    return per_row(lambda seconds: to_moment(seconds, "dateTime").strftime(form), [_moment(moment)], "string")


FUNCTIONS: dict[str, Function] = {
    "uppercase": _of_texts(str.upper, "string"),
    "lowercase": _of_texts(str.lower, "string"),
    "trimBlanks": _of_texts(str.strip, "string"),
    "stringLength": _of_texts(len, "integer"),
    "concat": _of_texts(lambda *texts: "".join(texts), "string", 2, MANY),
    "substring": Function(_substring, 3, 3, partial=True),
    "replace": Function(_replace, 3, 3),
    "matches": Function(_matches, 2, 2),
    "formatNumber": Function(_format_number, 2, 2, partial=True),
    "formatDatetime": Function(_format_moment, 2, 2),
    "dateDaysSinceYear": _since_year("date", 1),
    "dateSecondsSinceYear": _since_year("dateTime", DAY),
    "dateSecondsSinceMidnight": Function(_since_midnight, 1, 1),
}


def text_index(element: Element, text: Field, term: Field) -> Field:
    """How often a term occurs in a text."""
    for part in (element, *element.all("TextIndexNormalization")):
        part.choice("maxLevenshteinDistance", ("0",), "0")
        if part.get("wordRE") is not None:
            raise UnsupportedError(f"the attribute wordRE of {part.tag} is not supported.")
    weighting = element.choice("localTermWeights", ("termFrequency", "binary", "logarithmic"), "termFrequency")
    element.choice("tokenize", ("true",), "true")
    is_exact = element.flag("isCaseSensitive", False)
    separator = _pattern(element.get("wordSeparatorCharacterRE") or r"\s+")
    rules = [rule for part in element.all("TextIndexNormalization") for rule in _rules(part, is_exact)]

    def tokens(whole: str) -> list[str]:
        parts = (re.sub(r"^[^\w\s]+|[^\w\s]+$", "", part) for part in separator.split(whole))
        return [part if is_exact else part.lower() for part in parts if part]

    def count(whole: str, sought: str) -> float:
        for pattern, instead in rules:
            whole = pattern.sub(instead, whole)
        have, want = tokens(whole), tokens(sought)
        hits = Counter(tuple(have[at : at + len(want)]) for at in range(len(have)))[tuple(want)] if want else 0
        return min(hits, 1) if weighting == "binary" else math.log10(1 + hits) if weighting == "logarithmic" else hits

    return per_row(count, [text.cast("string"), term.cast("string")], "double")


def _rules(part: Element, is_exact: bool) -> Sequence[tuple[re.Pattern[str], Callable[[re.Match[str]], str]]]:
    part.choice("recursive", ("false",), "false")
    flags = 0 if part.flag("isCaseSensitive", is_exact) else re.IGNORECASE
    defaults = {"inField": "string", "outField": "stem", "regexField": "regex"}
    source, target, is_pattern = (column_tag(part.get(name) or default) for name, default in defaults.items())
    if any(row.get(is_pattern) != "true" or source not in row for row in part.table()):
        raise UnsupportedError("a TextIndexNormalization whose rows are not regular expressions is not supported.")
    return [(_pattern(row[source], flags), _replacement(row.get(target, ""))) for row in part.table()]
