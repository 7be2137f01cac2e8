"""RuleSetModel."""

import math
from collections.abc import Iterator

from shadowserve.models.core.graph import Value
from shadowserve.models.pmml.elements import Element
from shadowserve.models.pmml.predicates import first_true, truth
from shadowserve.models.pmml.prediction import Context, Prediction, winner


def _flatten(holder: Element, outer: Value, context: Context) -> Iterator[tuple[Value, Element]]:
    for rule in holder.children:
        if rule.tag in ("SimpleRule", "CompoundRule"):
            fires = outer & truth(rule.condition(), context).fill(0)
            yield from [(fires, rule)] if rule.tag == "SimpleRule" else _flatten(rule, fires, context)


def rule_set(context: Context) -> Prediction:
    context.function("classification")
    graph, element = context.graph, context.element.child("RuleSet")
    criterion = element.child("RuleSelectionMethod").choice("criterion", ("firstHit", "weightedMax", "weightedSum"))
    rules = list(_flatten(element, graph.constant(1), context))
    if criterion == "weightedMax":
        rules.sort(key=lambda pair: -pair[1].number("weight", 1))
    names = [context.target.label(rule["score"]) for _, rule in rules]
    conditions = [fires for fires, _ in rules]
    default = element.get("defaultScore")
    defaults = [] if default is None else [context.target.label(default)]
    classes = tuple(dict.fromkeys([*context.target.classes, *names, *defaults]))
    fallback = graph.words[defaults[0]] if defaults else math.nan
    if criterion != "weightedSum":
        ids = [graph.words[rule.get("id") or str(number)] for number, (_, rule) in enumerate(rules, start=1)]
        value = graph.constant(first_true(conditions, [graph.words[name] for name in names], fallback))
        return Prediction(value, classes, entity=lambda: graph.constant(first_true(conditions, ids)))
    totals = {}
    for name in dict.fromkeys(names):
        own = [pair for pair, score in zip(rules, names, strict=True) if score == name]
        fired = [fires for fires, _ in own]
        totals[name] = (graph.total(fired) > 0).select(
            graph.linear(fired, [rule.number("weight", 1) for _, rule in own]), -math.inf
        )
    return Prediction((graph.total(conditions) > 0).select(winner(totals), fallback), classes)
