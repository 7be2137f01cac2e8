"""What every preprocessing step is, and works on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec

from shadowserve.errors import ModelError
from shadowserve.models.core.graph import Value, first_fault

type Category = str | float


@dataclass(frozen=True)
class Column:
    """A column while the graph is built. `source` is the input that it comes from."""

    value: Value
    source: str
    is_text: bool = False
    fault: Value | None = None
    is_held: bool = False  # a whole vector or picture

    def code(self, category: Category) -> float:
        if self.is_held:
            raise ModelError(f'"{self.source}" is a whole vector or picture, and this step takes one value.')
        if isinstance(category, str) != self.is_text:
            raise ModelError(
                f'"{self.source}" holds {"text" if self.is_text else "numbers"}, but a step gives it {category!r}.'
            )
        return self.value.graph.words[category] if isinstance(category, str) else category

    def becomes(self, value: Value) -> Column:
        return replace(self, value=value, is_text=False)

    def either_fault(self, other: Column) -> Value | None:
        return first_fault([self.fault, other.fault])

    def refusing_overflow(self) -> Column:
        """The same column, about to be narrowed: a row whose value is beyond float32 is refused."""
        return replace(self, fault=first_fault([self.fault, self.value.graph.overflow([self.value])]))

    def refusing(self, condition: Value, problem: str) -> Column:
        return replace(self, fault=first_fault([self.fault, self.value.graph.fault(condition, problem, self.source)]))


class BaseStep(msgspec.Struct, frozen=True, tag_field="step", omit_defaults=True, forbid_unknown_fields=True):
    column: str

    def sources(self) -> Sequence[str]:
        return (self.column,)

    def targets(self) -> Sequence[str]:
        raise NotImplementedError

    def apply(self, column: Column) -> Sequence[Column]:
        raise NotImplementedError

    def reads(self) -> Sequence[Category]:
        """Values of the kind that the step expects in its column."""
        return (0.0,)
