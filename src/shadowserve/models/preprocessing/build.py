"""Puts preprocessing into a graph, and works out which inputs it needs."""

from collections.abc import Sequence

import msgspec

from shadowserve.errors import ModelError, listing
from shadowserve.models.core.graph import Graph, Value, first_fault
from shadowserve.models.inputs import Input
from shadowserve.models.preprocessing.base import Column
from shadowserve.models.preprocessing.pairs import PairStep
from shadowserve.models.preprocessing.steps import AsMissing, Encode, Fill, OneHot, Preprocessing
from shadowserve.models.vectors import elements


def feature_columns(preprocessing: Preprocessing, features: Sequence[Input]) -> Sequence[str]:
    names = preprocessing.features or [feature.name for feature in features]
    if len(names) != len(features):
        raise ModelError(f"The model reads {len(features)} features, but is given {len(names)}: {listing(names)}.")
    return names


def build_features(
    graph: Graph, inputs: Sequence[Input], preprocessing: Preprocessing, features: Sequence[Input]
) -> tuple[list[Column], Value | None]:
    """A value for each of a model's features, and the fault of rows that a step refuses."""
    graph.input_names = [spec.name for spec in inputs]
    columns: dict[str, Column] = {}
    whole = {
        name for name, one in zip(feature_columns(preprocessing, features), features, strict=True) if not one.is_scalar
    }
    for index, spec in enumerate(inputs):
        columns[spec.name] = Column(
            graph.input(index), spec.name, spec.type == "text", is_held=spec.type in ("tensor", "image")
        )
        if spec.type == "tensor" and spec.name not in whole:
            columns |= {
                name: Column(value, spec.name) for name, value in elements(graph, graph.input(index), spec).items()
            }
    if touched := [step.column for step in preprocessing.steps if whole.intersection([step.column, *step.targets()])]:
        raise ModelError(
            f'"{touched[0]}" goes to the network whole, so no step can change it. Put that into the graph.'
        )

    def read(name: str) -> Column:
        if name not in columns:
            raise ModelError(f'Preprocessing needs a column "{name}", and has only: {listing(columns)}.')
        return columns[name]

    for step in preprocessing.steps:
        sources = list(map(read, step.sources()))
        results = [step.combine(*sources)] if isinstance(step, PairStep) else step.apply(sources[0])
        columns.update(zip(step.targets(), results, strict=True))
    chosen = [read(name) for name in feature_columns(preprocessing, features)]
    for column, feature in zip(chosen, features, strict=True):
        if column.is_held != (feature.type in ("tensor", "image")):
            raise ModelError(f'The model takes a {feature.type} as "{feature.name}", which "{column.source}" is not.')
        if column.is_text != (feature.type == "text"):
            held = "text" if column.is_text else "numbers"
            raise ModelError(
                f'The model takes a {feature.type} as "{feature.name}", but "{column.source}" gives it {held}.'
            )
    graph.sources = {column.value: column.source for column in chosen}
    return chosen, first_fault(column.fault for column in chosen)


def needed_inputs(preprocessing: Preprocessing, features: Sequence[Input]) -> list[Input]:
    """The columns that are read before they are written, typed by what reads them."""
    inputs: dict[str, Input] = {}
    origins: dict[str, str | None] = {}  # for a column that still holds an input's own values, that input

    def origin(name: str) -> str | None:
        if name not in origins:
            inputs[name], origins[name] = Input(name, "number"), name
        return origins[name]

    for step in preprocessing.steps:
        if isinstance(step, PairStep):
            for name in filter(None, map(origin, step.sources())):
                if inputs[name].type == "number" and not inputs[name].categories:
                    inputs[name] = msgspec.structs.replace(step.takes, name=name)
            origins[step.into] = None
            continue
        source = origin(step.column)
        if source is not None:
            if any(isinstance(value, str) for value in step.reads()):
                inputs[source] = msgspec.structs.replace(inputs[source], type="text")
            if isinstance(step, Encode | OneHot):
                inputs[source] = msgspec.structs.replace(inputs[source], categories=step.categories)
        origins.update(dict.fromkeys(step.targets(), source if isinstance(step, Fill | AsMissing) else None))
    names = feature_columns(preprocessing, features)
    for name, feature in zip(names, features, strict=True):
        source = origin(name)
        if source is not None and inputs[source].categories is None:
            inputs[source] = msgspec.structs.replace(feature, name=source)
        if source in inputs or name in inputs:
            own = source or name
            inputs[own] = msgspec.structs.replace(inputs[own], sanitised=feature.sanitised and own == feature.name)
    order = {name: position for position, name in enumerate(names)}
    return sorted(inputs.values(), key=lambda spec: order.get(spec.name, len(order)))
