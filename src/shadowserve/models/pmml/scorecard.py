"""Scorecard, with its reason codes."""

import math
from collections.abc import Mapping

from shadowserve.errors import ModelError
from shadowserve.models.core import links
from shadowserve.models.core.graph import Operand, Value
from shadowserve.models.pmml.elements import Element
from shadowserve.models.pmml.expressions import derive
from shadowserve.models.pmml.predicates import first_true, truth
from shadowserve.models.pmml.prediction import Context, Prediction

_USUAL_REASONS = 4  # if the file has no output for them


def _points(attribute: Element, context: Context, is_chosen: Value) -> Operand:
    formula = attribute.find("ComplexPartialScore")
    if formula is None:
        return attribute.number("partialScore")
    field = derive(formula, context.scope)
    context.fail(None if field.fault is None else field.fault.unless(~is_chosen))
    return field.number()


def scorecard(context: Context) -> Prediction:
    context.function("regression")
    element, graph = context.element, context.graph
    with_reasons = element.flag("useReasonCodes", True)
    below = element.choice("reasonCodeAlgorithm", ("pointsBelow", "pointsAbove"), "pointsBelow") == "pointsBelow"
    partials: list[Value] = []
    missed: dict[str, list[Value]] = {}
    for characteristic in element.all("Characteristics", "Characteristic"):
        attributes = characteristic.all("Attribute")
        conditions = [truth(attribute.condition(), context) for attribute in attributes]
        chosen = graph.constant(first_true(conditions, range(len(attributes))))
        problem = (
            f'no attribute of the characteristic "{characteristic.get("name") or len(partials) + 1}" fits this row'
        )
        context.fail(graph.fault(chosen.is_missing(), problem))
        points = [_points(attribute, context, chosen.equals(index)) for index, attribute in enumerate(attributes)]
        partials.append(graph.constant(first_true(conditions, points)))
        codes = [attribute.get("reasonCode") or characteristic.get("reasonCode") for attribute in attributes]
        if with_reasons and any(codes):
            baseline = (characteristic if characteristic.get("baselineScore") else element).number(
                "baselineScore", None
            )
            if baseline is None:
                raise ModelError("a Scorecard with reason codes needs a baselineScore.")
            gap = baseline - partials[-1] if below else partials[-1] - baseline
            for code in filter(None, dict.fromkeys(codes)):
                missed.setdefault(code, []).append(chosen.pick([one == code for one in codes]).select(gap, math.nan))
    total = graph.linear(partials, [1.0] * len(partials), element.number("initialScore", 0))
    outputs = [one for one in element.all("Output", "OutputField") if one.get("feature") == "reasonCode"]
    count = max((one.number("rank", 1) for one in outputs), default=_USUAL_REASONS)
    return Prediction(total, reasons=_ranked(missed, int(min(len(missed), count))))


def _ranked(missed: Mapping[str, list[Value]], count: int) -> list[Value]:
    """The codes that cost the most points. One that gained points is no reason."""
    totals = []
    for gaps in missed.values():
        graph = gaps[0].graph
        total = graph.total([gap.fill(0) for gap in gaps])
        applies = (graph.total([~gap.is_missing() for gap in gaps]) > 0) & (total >= 0)
        totals.append(applies.select(total, -math.inf))
    reasons = []
    for _ in range(count):
        # The first place stands for "none left".
        place = links.largest_at([graph.constant(-1), *totals])
        reasons.append(place.pick([graph.words[code] for code in missed], first=1))
        totals = [place.equals(index).select(-math.inf, total) for index, total in enumerate(totals, start=1)]
    return reasons
