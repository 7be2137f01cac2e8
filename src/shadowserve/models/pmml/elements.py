"""A PMML file's elements. Tree nodes, of which a file can have a million, are lighter than the rest."""

import math
import re
from collections.abc import Collection, Iterator
from typing import overload

import msgspec

from shadowserve.errors import ModelError, UnsupportedError, listing

_ARRAY_ITEM = re.compile(r'"((?:[^"\\]|\\"|\\)*?)"(?=\s|$)|(\S+)')


def to_float(text: str, what: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ModelError(f'{what} must be a number, not "{text[:40]}".') from None


class Comparison(msgspec.Struct, frozen=True, gc=False):
    """A SimplePredicate."""

    field: str
    operator: str
    value: str | None


class Element:
    __slots__ = ("attributes", "children", "predicate", "tag", "text")

    def __init__(self, tag: str, attributes: dict[str, str]) -> None:
        self.tag, self.attributes, self.text = tag, attributes, ""
        self.children: list[Element] = []
        self.predicate: Predicate | None = None

    def get(self, name: str) -> str | None:
        return self.attributes.get(name)

    def __getitem__(self, name: str) -> str:
        if name not in self.attributes:
            raise ModelError(f"a {self.tag} has no attribute {name}.")
        return self.attributes[name]

    @overload
    def number(self, name: str, default: float = ...) -> float: ...
    @overload
    def number(self, name: str, default: None) -> float | None: ...
    def number(self, name: str, default: float | None = math.nan) -> float | None:
        """An attribute as a number. It is required unless there is a default."""
        if name not in self.attributes and default == default:
            return None if default is None else float(default)
        return to_float(self[name], f"The {name} of a {self.tag}")

    def choice(self, name: str, options: Collection[str], default: str | None = None) -> str:
        chosen = self[name] if default is None else self.attributes.get(name, default)
        if chosen not in options:
            raise UnsupportedError(
                f'{self.tag} with {name}="{chosen}" is not supported. These are: {listing(options, 20)}.'
            )
        return chosen

    def flag(self, name: str, default: bool) -> bool:
        return self.choice(name, ("true", "false", "1", "0"), str(int(default))) in ("true", "1")

    def all(self, *path: str) -> list[Element]:
        """The elements at the end of a path of tags."""
        found = [self]
        for tag in path:
            found = [child for parent in found for child in parent.children if child.tag == tag]
        return found

    def find(self, *path: str) -> Element | None:
        return next(iter(self.all(*path)), None)

    def child(self, *tags: str) -> Element:
        """The first child that has one of some tags, which must exist."""
        found = next((child for child in self.children if child.tag in tags), None)
        if found is None:
            raise ModelError(f"a {self.tag} has no {' or '.join(tags[:4])}.")
        return found

    def condition(self) -> Predicate:
        if self.predicate is None:
            raise ModelError(f"a {self.tag} has no predicate.")
        return self.predicate

    def items(self) -> list[str]:
        """An Array's items."""
        items = [bare or quoted.replace('\\"', '"') for quoted, bare in _ARRAY_ITEM.findall(self.text)]
        if self.number("n", len(items)) != len(items) and self.tag == "Array":
            raise ModelError(f"an Array says that it has {self['n']} items, and has {len(items)}.")
        return items

    def numbers(self) -> list[float]:
        return [to_float(item, f"An item of a {self.tag}") for item in self.items()]

    def table(self) -> list[dict[str, str]]:
        """The rows of this element's InlineTable, by column."""
        return [{cell.tag: cell.text for cell in row.children} for row in self.all("InlineTable", "row")]

    def walk(self) -> Iterator[Element]:
        waiting = [self]
        while waiting:
            yield (element := waiting.pop())
            waiting += element.children


def column_tag(column: str) -> str:
    """A table's column as `Element.table` names it: without a namespace's prefix."""
    return column.rpartition(":")[2]


class Compound(Element):
    """A CompoundPredicate."""

    __slots__ = ("parts",)

    def __init__(self, tag: str, attributes: dict[str, str]) -> None:
        super().__init__(tag, attributes)
        self.parts: list[Predicate] = []


class Node(msgspec.Struct, eq=False, gc=False):
    """A tree's node. Its distribution has, per class, the class, record count, probability and confidence."""

    id: str | None = None
    score: str | None = None
    default_child: str | None = None
    records: str | None = None
    children: tuple[Node, ...] | list[Node] = ()
    distribution: tuple[tuple[str, str | None, str | None, str | None], ...] = ()
    predicate: Predicate | None = None


class Tree(Element):
    """A TreeModel."""

    __slots__ = ("root",)

    def __init__(self, tag: str, attributes: dict[str, str]) -> None:
        super().__init__(tag, attributes)
        self.root: Node | None = None


type Predicate = bool | Comparison | Element
