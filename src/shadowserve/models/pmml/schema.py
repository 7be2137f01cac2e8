"""The data dictionary and mining schemas: what is missing, what is invalid, and what becomes of each."""

import math
from dataclasses import replace
from functools import reduce

from shadowserve.errors import ModelError
from shadowserve.models.core.graph import Value
from shadowserve.models.inputs import Input
from shadowserve.models.pmml.elements import Element
from shadowserve.models.pmml.fields import DATES, Field, data_type, in_interval, per_row, read_number

TARGET_USES = ("predicted", "target")
_OTHER_USES = ("supplementary", "frequencyWeight", "analysisWeight")


def usage(mining_field: Element) -> str:
    return mining_field.choice("usageType", ("active", *TARGET_USES, *_OTHER_USES), "active")


def active_fields(model: Element) -> list[Element]:
    return [field for field in model.child("MiningSchema").all("MiningField") if usage(field) == "active"]


def _declared_type(field: Element) -> str:
    return data_type(field, "double" if field.get("optype") == "continuous" else "string")


def listed_values(field: Element, kind: str = "valid") -> list[str]:
    values = field.all("Value")
    return [
        value["value"] for value in values if value.choice("property", ("valid", "invalid", "missing"), "valid") == kind
    ]


def describe_input(field: Element, mining_field: Element) -> Input:
    kind = _declared_type(field)
    valid = listed_values(field) if (mining_field.get("optype") or field.get("optype")) != "continuous" else []
    if kind == "string" or kind in DATES:
        return Input(field["name"], "text", categories=tuple(valid) or None)
    numbers = tuple(number for text in valid if (number := read_number(text, "double")) is not None)
    missing = tuple(text for text in listed_values(field, "missing") if read_number(text, kind) is None)
    return Input(
        field["name"], "boolean" if kind == "boolean" else "number", categories=numbers or None, missing_texts=missing
    )


def _is_listed(field: Field, texts: list[str]) -> Value:
    if field.type != "string":
        texts = [text for text in texts if read_number(text, field.type) is not None]
    return field.value.is_in(map(field.literal, texts))


def declared(value: Value, definition: Element) -> Field:
    """An input in its declared type, with its missing values recognised and its invalid ones marked."""
    kind = _declared_type(definition)
    wrongs = []
    field = Field(value.single(kind == "float"), "string" if kind in DATES else kind)
    missing = listed_values(definition, "missing")
    if kind == "float":
        # A file may name a huge number, such as Double.MAX_VALUE, as its marker for a missing value.
        markers = [text for text in missing if math.isinf(read_number(text, kind) or 0)]
        field = field.refusing_overflow(value.unless(_is_listed(Field(value, "double"), markers)) if markers else value)
    if missing:
        field = replace(field, value=field.value.unless(_is_listed(field, missing)))
    if kind in DATES:
        parsed = per_row(lambda text: read_number(text.strip(), kind), [field], kind)
        wrongs.append(parsed.value.is_missing() & ~field.value.is_missing())
        field = parsed
    if kind == "integer":
        wrongs.append(~field.value.floor().equals(field.value))
    if invalid := listed_values(definition, "invalid"):
        wrongs.append(_is_listed(field, invalid))
    intervals = definition.all("Interval") if kind != "string" else []
    allowed = [in_interval(field.value, interval, kind) for interval in intervals]
    if valid := listed_values(definition):
        allowed.append(_is_listed(field, valid))
    if allowed:
        wrongs.append(~reduce(Value.__or__, allowed))
    order = tuple(valid) if definition.get("optype") == "ordinal" and kind == "string" else ()
    return replace(field, invalid=reduce(Value.__or__, wrongs).fill(0) if wrongs else None, order=order)


def treated(field: Field, mining_field: Element, is_nested: bool) -> Field:
    """A field after a mining schema's treatments: of invalid values, then outliers, then missing values."""
    if is_nested and len(mining_field.attributes) == 1:
        return field
    name = mining_field["name"]
    # A nested schema that says nothing leaves alone what the outer one let through.
    treatments = ("returnInvalid", "asIs", "asMissing", "asValue")
    treatment = mining_field.choice("invalidValueTreatment", treatments, "asIs" if is_nested else "returnInvalid")
    replacement = mining_field.get("invalidValueReplacement")
    if treatment == "asValue" and replacement is None:
        raise ModelError(f'"{name}" has invalidValueTreatment="asValue" but no invalidValueReplacement.')
    was_invalid = field.invalid
    if was_invalid is not None:
        if treatment == "returnInvalid":
            field = field.failing(was_invalid, "not one of the values that the model takes as valid", name)
        elif treatment == "asMissing" or replacement is not None:
            instead = math.nan if treatment == "asMissing" or replacement is None else field.literal(replacement)
            field = replace(field, value=was_invalid.select(instead, field.value), invalid=None)

    outliers = mining_field.choice("outliers", ("asIs", "asMissingValues", "asExtremeValues"), "asIs")
    if outliers != "asIs":
        low, high = (
            field.literal(mining_field.get(key) or default)
            for key, default in (("lowValue", "-inf"), ("highValue", "inf"))
        )
        value = field.number()
        kept = (
            value.maximum(low).minimum(high)
            if outliers == "asExtremeValues"
            else value.unless((value < low) | (value > high))
        )
        # Only a valid value can be an outlier.
        field = replace(field, value=kept if was_invalid is None else was_invalid.select(value, kept))

    if mining_field.get("missingValueTreatment") == "returnInvalid":
        return field.failing(field.value.is_missing(), "missing, which the model does not allow", name)
    return field.filled(mining_field.get("missingValueReplacement"))
