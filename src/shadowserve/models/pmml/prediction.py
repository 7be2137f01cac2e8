"""What a PMML model element is given, and what it gives back."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from shadowserve.errors import ModelError
from shadowserve.models.core import links
from shadowserve.models.core.graph import Value
from shadowserve.models.pmml.elements import Element
from shadowserve.models.pmml.fields import label
from shadowserve.models.pmml.scope import Reader, Scope


@dataclass(frozen=True)
class Prediction:
    """`value` is a number or, with classes, the code of a class's name. Missing is no result."""

    value: Value
    classes: tuple[str, ...] = ()
    probabilities: Mapping[str, Value] = field(default_factory=dict)
    affinities: Mapping[str, Value] = field(default_factory=dict)
    entity: Callable[[], Value] | None = None  # the code of the winning node's, rule's or cluster's id
    reasons: Sequence[Value] = ()
    fault: Value | None = None
    outputs: Mapping[str, Scope] = field(default_factory=dict)  # by name, where each output is defined
    segments: Mapping[str, Prediction] = field(default_factory=dict)  # by id


def winner(amounts: Mapping[str, Value]) -> Value:
    """The code of the class that has the largest amount."""
    if not amounts:
        raise ModelError("a classification has no classes.")
    position = links.largest_at(list(amounts.values()))
    return position.pick([position.graph.words[name] for name in amounts])


def from_probabilities(probabilities: Mapping[str, Value]) -> Prediction:
    return Prediction(winner(probabilities), tuple(probabilities), probabilities)


@dataclass(frozen=True)
class Target:
    name: str | None
    type: str
    classes: tuple[str, ...]  # as the dictionary lists them, if it does

    def label(self, text: str) -> str:
        return label(text, self.type)


class Context(Reader):
    """A model element, with its fields."""

    def __init__(self, element: Element, scope: Scope, target: Target, open_model: Opener) -> None:
        super().__init__(scope)
        self.element, self.target, self.open_model = element, target, open_model
        self.single = element.choice("mathContext", ("double", "float"), "double") == "float"
        if not element.flag("isScorable", True):
            raise ModelError(f'its {element.tag} says isScorable="false".')

    def function(self, *supported: str) -> str:
        return self.element.choice("functionName", supported)

    @property
    def classifies(self) -> bool:
        return self.function("classification", "regression") == "classification"

    def refuse_overflow(self, values: Iterable[Value]) -> None:
        """If the model computes in float32, a row has no result where one of some values is beyond that."""
        if self.single:
            self.fail(self.graph.overflow(values))

    def nothing(self) -> Value:
        return self.graph.constant(math.nan)


Opener = Callable[[Element, Scope, Target], tuple[Context, Callable[[], Prediction]]]
"""Opens a nested model: gives its context, and a function that scores it."""
