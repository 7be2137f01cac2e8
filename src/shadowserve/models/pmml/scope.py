"""Which field a name means inside a model. Fields are compiled when they are first used."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from shadowserve.errors import ModelError
from shadowserve.models.core.graph import Graph, Value, first_fault
from shadowserve.models.pmml.elements import Element
from shadowserve.models.pmml.fields import Field

MOST_VALUES = 2_000_000


@dataclass
class Shared:
    """What all of one file's scopes share."""

    graph: Graph
    dictionary: Mapping[str, Element]
    functions: Mapping[str, Element]
    transformations: Sequence[Element]  # the derived fields that all models may use
    calls: list[str] = field(default_factory=list)  # the user-defined functions being expanded
    work: int = 0
    sizes: dict[str, int] = field(default_factory=dict)

    def size(self, function: str) -> int:
        """How many applications a user-defined function expands to. A circle is reported when it is expanded."""
        if function not in self.sizes:
            self.sizes[function] = 0
            applied = [part.get("function") or "" for part in self.functions[function].walk() if part.tag == "Apply"]
            self.sizes[function] = len(applied) + sum(self.size(name) for name in applied if name in self.functions)
        return self.sizes[function]

    def spend(self, foreseen: int = 0) -> None:
        """Functions that call each other twice over could otherwise expand without end."""
        self.work += 1
        if self.work + foreseen > MOST_VALUES:
            raise ModelError(f"its expressions expand to more than {MOST_VALUES:,} values, which is the limit.")


class Scope:
    def __init__(self, shared: Shared, parent: Scope | None = None) -> None:
        self.shared, self.graph, self.parent = shared, shared.graph, parent
        self._makers: dict[str, Callable[[], Field]] = {}
        self._fields: dict[str, Field] = {}
        self._open: list[str] = []

    def define(self, name: str, make: Callable[[], Field]) -> None:
        self._makers[name] = make
        self._fields.pop(name, None)

    def __getitem__(self, name: str) -> Field:
        if name not in self._fields:
            self._fields[name] = self._make(name)
        return self._fields[name]

    def _make(self, name: str) -> Field:
        if name not in self._makers:
            if self.parent is None:
                raise ModelError(f'it uses the field "{name}", which is neither an input nor derived.')
            return self.parent[name]
        if name in self._open:
            circle = " -> ".join([*self._open[self._open.index(name) :], name])
            raise ModelError(f"its fields are defined in a circle: {circle}.")
        self._open.append(name)
        made = self._makers[name]()
        self._open.pop()
        return made


class Reader:
    """Reads fields for one model, and remembers their faults, which become the model's."""

    def __init__(self, scope: Scope) -> None:
        self.scope, self.graph = scope, scope.graph
        self._faults: dict[Value | None, None] = {}

    def __getitem__(self, name: str) -> Field:
        return self.use(self.scope[name])

    def use(self, used: Field) -> Field:
        self._faults[used.fault] = None
        return used

    def fail(self, fault: Value | None) -> None:
        self._faults[fault] = None

    def fault(self) -> Value | None:
        return first_fault(self._faults)
