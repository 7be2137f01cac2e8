"""Expressions: what derived fields, outputs and user-defined functions are made of."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise

from shadowserve.errors import ModelError, UnsupportedError
from shadowserve.models.core.graph import Value, first_fault
from shadowserve.models.pmml import functions, texts
from shadowserve.models.pmml.elements import Element, column_tag
from shadowserve.models.pmml.fields import Field, constant, data_type, in_interval, read_number
from shadowserve.models.pmml.predicates import first_true
from shadowserve.models.pmml.schema import listed_values
from shadowserve.models.pmml.scope import Scope

_BUILT_IN = functions.FUNCTIONS | texts.FUNCTIONS


def evaluate(expression: Element, scope: Scope, hint: str | None = None) -> Field:
    """`hint` is the type that the result will be cast to, for literals that state none."""
    scope.shared.spend()
    return EXPRESSIONS[expression.tag](expression, scope, hint)


def derive(holder: Element, scope: Scope) -> Field:
    """The expression inside an element, in the type that the element declares."""
    kind = data_type(holder) if holder.get("dataType") else None
    field = evaluate(holder.child(*EXPRESSIONS), scope, kind)
    field = field.cast(kind or field.type, holder.get("name"))
    if field.type == "float":  # arithmetic on floats can overflow with no cast
        field = field.refusing_overflow(field.value)
    if holder.get("optype") == "ordinal" and field.type == "string" and listed_values(holder):
        return replace(field, order=tuple(listed_values(holder)))
    return field


def define_fields(elements: Sequence[Element], scope: Scope) -> None:
    for element in elements:
        scope.define(element["name"], partial(derive, element, scope))


def _guess_type(literals: Sequence[str]) -> str:
    if all(re.fullmatch(r"\s*[-+]?\d+\s*", text) for text in literals):
        return "integer"
    return (
        "double"
        if all(re.search(r"\d|INF", text) and read_number(text, "double") is not None for text in literals)
        else "string"
    )


def _constant(element: Element, scope: Scope, hint: str | None) -> Field:
    kind = data_type(element, hint if hint == "string" else _guess_type([element.text]))
    is_missing = element.flag("missing", False) or (
        not element.text.strip() and (kind != "string" or not element.get("dataType"))
    )
    if is_missing and not element.get("dataType"):
        kind = hint or "integer"
    return constant(scope.graph, None if is_missing else element.text, kind)


def _reference(element: Element, scope: Scope, _: str | None) -> Field:
    return scope[element["field"]].filled(element.get("mapMissingTo"))


def interpolate(value: Value, points: Sequence[tuple[float, float]]) -> Value:
    """The line through some points, carried on past both ends."""
    if len(points) < 2 or any(not left[0] <= right[0] for left, right in pairwise(points)):
        raise ModelError("a NormContinuous needs two or more LinearNorms, in rising order.")
    piece = value.rank([x for x, _ in points[1:-1]])
    x, y, width, height = (
        piece.pick(items) if len(items) > 1 else items[0]
        for items in zip(*((a[0], a[1], b[0] - a[0], b[1] - a[1]) for a, b in pairwise(points)), strict=True)
    )
    return (value - x) / width * height + y


def norm_points(element: Element) -> list[tuple[float, float]]:
    return [(point.number("orig"), point.number("norm")) for point in element.all("LinearNorm")]


def _norm_continuous(element: Element, scope: Scope, _: str | None) -> Field:
    field, points = scope[element["field"]], norm_points(element)
    value, result = field.number(), interpolate(field.number(), points)
    below, above = value < points[0][0], value > points[-1][0]
    outliers = element.choice("outliers", ("asIs", "asMissingValues", "asExtremeValues"), "asIs")
    if outliers == "asMissingValues":
        result = result.unless(below | above)
    elif outliers == "asExtremeValues":
        result = below.select(points[0][1], above.select(points[-1][1], result))
    return _where_missing(value.is_missing(), element, Field(result, "double", field.fault))


def _where_missing(absent: Value, element: Element, result: Field) -> Field:
    """`mapMissingTo` is for a missing input, and `defaultValue` for any other missing result."""
    instead = element.get("mapMissingTo")
    if instead is None:
        return result
    return replace(result, value=absent.select(result.literal(instead), result.value))


def _norm_discrete(element: Element, scope: Scope, _: str | None) -> Field:
    element.choice("method", ("indicator",), "indicator")
    field = scope[element["field"]]
    return Field(field.value.equals(field.literal(element["value"])), "double", field.fault).filled(
        element.get("mapMissingTo")
    )


def _result_type(element: Element, hint: str | None, literals: Sequence[str]) -> str:
    others = [text for name in ("defaultValue", "mapMissingTo") if (text := element.get(name)) is not None]
    return data_type(element, hint or _guess_type([*literals, *others]))


def _discretize(element: Element, scope: Scope, hint: str | None) -> Field:
    field, bins = scope[element["field"]], element.all("DiscretizeBin")
    kind = _result_type(element, hint, [one["binValue"] for one in bins])
    conditions = [in_interval(field.number(), one.child("Interval"), "double") for one in bins]
    results = [constant(scope.graph, one["binValue"], kind).value for one in bins]
    value = scope.graph.constant(
        first_true(conditions, results, constant(scope.graph, element.get("defaultValue"), kind).value)
    )
    absent = field.value.is_missing()
    return _where_missing(absent, element, Field(value.unless(absent), kind, field.fault))


def _map_values(element: Element, scope: Scope, hint: str | None) -> Field:
    pairs = element.all("FieldColumnPair")
    output = column_tag(element["outputColumn"])
    columns = [column_tag(pair["column"]) for pair in pairs]
    fields = [scope[pair["field"]] for pair in pairs]
    rows = element.table()
    if not pairs or any(column not in row for row in rows for column in (*columns, output)):
        raise ModelError("a MapValues needs a FieldColumnPair, and each of its columns in every row.")
    # Number the distinct beginnings of the rows, one column at a time.
    position, keys = scope.graph.constant(0), [0.0] * len(rows)
    for field, column in zip(fields, columns, strict=True):
        cells = [field.literal(row[column]) for row in rows]
        codes = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
        joined = [key * len(codes) + codes[cell] for key, cell in zip(keys, cells, strict=True)]
        renumbered = {key: float(code) for code, key in enumerate(dict.fromkeys(joined))}
        position = (position * len(codes) + field.value.look_up(codes)).look_up(renumbered)
        keys = [renumbered[key] for key in joined]
    blank = constant(scope.graph, None, _result_type(element, hint, [row[output] for row in rows]))
    results = {key: blank.literal(row[output]) for key, row in reversed(list(zip(keys, rows, strict=True)))}
    found = Field(position.look_up(results), blank.type, first_fault(field.fault for field in fields))
    absent = _any_missing(fields)
    found = found.filled(element.get("defaultValue"))
    return _where_missing(absent, element, replace(found, value=found.value.unless(absent)))


def _any_missing(fields: Sequence[Field]) -> Value:
    return reduce(Value.__or__, [field.value.is_missing() for field in fields])


def _call(definition: Element, arguments: Sequence[Field], scope: Scope) -> Field:
    name = definition["name"]
    calls = scope.shared.calls
    parameters = definition.all("ParameterField")
    if name in calls:
        raise ModelError(f"its functions call each other in a circle: {' -> '.join([*calls, name])}.")
    if len(parameters) != len(arguments):
        raise ModelError(f'the function "{name}" takes {len(parameters)} arguments, not {len(arguments)}.')
    scope.shared.spend(scope.shared.size(name))
    inner = Scope(scope.shared)
    for parameter, argument in zip(parameters, arguments, strict=True):
        inner.define(parameter["name"], partial(argument.cast, data_type(parameter, argument.type)))
    calls.append(name)
    result = derive(definition, inner)
    calls.pop()
    return result


def _apply(element: Element, scope: Scope, hint: str | None) -> Field:
    name = element["function"]
    parts = [child for child in element.children if child.tag in EXPRESSIONS]
    arguments = [evaluate(part, scope, hint if name == "if" and index else None) for index, part in enumerate(parts)]
    built_in = _BUILT_IN.get(name.removeprefix("x-"))
    treatment = element.choice("invalidValueTreatment", ("returnInvalid", "asIs", "asMissing"), "returnInvalid")
    if name in scope.shared.functions:
        result = _call(scope.shared.functions[name], arguments, scope)
        if treatment == "asMissing" and result.fault is not None:
            result = Field(
                result.value.unless(result.fault >= 0), result.type, first_fault(one.fault for one in arguments)
            )
    elif built_in is None:
        raise UnsupportedError(f'the function "{name}" is not supported.')
    elif not built_in.fewest <= len(arguments) <= built_in.most:
        raise ModelError(f'the function "{name}" cannot take {len(arguments)} arguments.')
    else:
        result = built_in.compute(*arguments)
        if name == "/" and treatment == "asMissing":
            result = replace(result, value=result.value.unless(arguments[1].value.equals(0)))
        if built_in.partial and treatment != "asMissing":
            undefined = result.value.is_missing() & ~_any_missing(arguments)
            result = result.failing(undefined, f'the model\'s function "{name}" is not defined for this row')
    if (
        result.type == "integer"
        and _guess_type([element.get(key) or "0" for key in ("defaultValue", "mapMissingTo")]) == "double"
    ):
        result = result.cast("double")
    result = result.filled(element.get("defaultValue"))
    return (
        _where_missing(_any_missing(arguments[: 1 if name == "if" else None]), element, result) if arguments else result
    )


def _text_index(element: Element, scope: Scope, _: str | None) -> Field:
    return texts.text_index(
        element, scope[element["textField"]], evaluate(element.child(*EXPRESSIONS), scope, "string")
    )


EXPRESSIONS: dict[str, Callable[[Element, Scope, str | None], Field]] = {
    "Apply": _apply,
    "FieldRef": _reference,
    "Constant": _constant,
    "NormContinuous": _norm_continuous,
    "NormDiscrete": _norm_discrete,
    "Discretize": _discretize,
    "MapValues": _map_values,
    "TextIndex": _text_index,
}
