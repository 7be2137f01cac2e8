"""Reads PMML into light elements. Tree nodes, of which a file can have a million, are lighter still."""

import math
import re
from collections.abc import Collection, Iterator
from sys import intern
from typing import TypeAlias, overload
from xml.parsers import expat

import msgspec

from shadowserve.errors import ModelError, UnsupportedError, listing
from shadowserve.models.pmml.vocabulary import DESCRIPTIVE, UNDERSTOOD, VENDOR_ATTRIBUTES

MOST_DEPTH = 10_000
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

    def all(self, *path: str) -> list["Element"]:
        """The elements at the end of a path of tags."""
        found = [self]
        for tag in path:
            found = [child for parent in found for child in parent.children if child.tag == tag]
        return found

    def find(self, *path: str) -> "Element | None":
        return next(iter(self.all(*path)), None)

    def child(self, *tags: str) -> "Element":
        """The first child that has one of some tags, which must exist."""
        found = next((child for child in self.children if child.tag in tags), None)
        if found is None:
            raise ModelError(f"a {self.tag} has no {' or '.join(tags[:4])}.")
        return found

    def condition(self) -> "Predicate":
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

    def walk(self) -> Iterator["Element"]:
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
    children: "tuple[Node, ...] | list[Node]" = ()
    distribution: tuple[tuple[str, str | None, str | None, str | None], ...] = ()
    predicate: "Predicate | None" = None


class Tree(Element):
    """A TreeModel."""

    __slots__ = ("root",)

    def __init__(self, tag: str, attributes: dict[str, str]) -> None:
        super().__init__(tag, attributes)
        self.root: Node | None = None


Predicate: TypeAlias = bool | Comparison | Element
_CLASSES = {"CompoundPredicate": Compound, "TreeModel": Tree}
_NODE_PARENTS = (Node, Tree)
_WITH_TEXT = frozenset(("Array", "Constant", "Indices", "REAL-Entries", "MatCell"))
_COMMON_ATTRIBUTES = frozenset("id score defaultChild recordCount field operator value probability name".split())
_OPAQUE = Element("", {})  # stands for an open element that needs no object


class _Builder:
    def __init__(self) -> None:
        self.document = Element("file", {})
        self._open: list[Element | Node] = [self.document]
        self._skipped = 0
        self._text: list[str] = []
        self.parser = expat.ParserCreate()
        self.parser.buffer_text = True
        self.parser.EntityDeclHandler = self._refuse_entity
        self.parser.SkippedEntityHandler = self._refuse_entity
        self.parser.StartDoctypeDeclHandler = self._check_doctype
        self._listen()

    def _check_doctype(self, name: str, location: str | None, *_: object) -> None:
        if location is not None:
            self._refuse_entity(location)

    def _listen(self) -> None:
        self.parser.StartElementHandler, self.parser.EndElementHandler = self._start, self._end

    def _refuse_entity(self, name: str, *_: object) -> None:
        raise ModelError(f'it uses the XML entity "{name}". Entities can read other files, so they are refused.')

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        opened, get = self._open, attributes.get
        parent = opened[-1]
        if ":" in tag:
            tag = column_tag(tag)
        if not _COMMON_ATTRIBUTES.issuperset(attributes) and tag not in DESCRIPTIVE:
            self._vendor_attributes(tag, attributes)
        if tag == "SimplePredicate":
            comparison = Comparison(intern(get("field", "")), intern(get("operator", "")), get("value"))
            if type(parent) is Node and parent.predicate is None:
                parent.predicate = comparison
            else:
                self._attach(parent, comparison)
            opened.append(_OPAQUE)
        elif tag == "ScoreDistribution" and type(parent) is Node:
            parent.distribution += (
                (intern(get("value", "")), get("recordCount"), get("probability"), get("confidence")),
            )
            opened.append(_OPAQUE)
        elif tag == "Node" and isinstance(parent, _NODE_PARENTS):
            node = Node(get("id"), get("score"), get("defaultChild"), get("recordCount"))
            if isinstance(parent, Tree):
                parent.root = node
            elif type(parent.children) is list:
                parent.children.append(node)
            else:
                parent.children = [node]
            opened.append(node)
        elif isinstance(parent, Element) and parent.tag == "row":
            opened.append(self._with_text(Element(tag, attributes)))
        elif tag == "True" or tag == "False":
            self._attach(parent, tag == "True")
            opened.append(_OPAQUE)
        elif tag in DESCRIPTIVE and not (isinstance(parent, Element) and parent.tag == "BayesInputs"):
            # Before PMML 4.2, an Extension in BayesInputs held the continuous inputs.
            self._skipped = 1
            self.parser.StartElementHandler, self.parser.EndElementHandler = (self._start_skipped, self._end_skipped)
        else:
            opened.append(self._element(parent, tag, attributes))
        if len(opened) > MOST_DEPTH:
            raise ModelError(f"its elements are nested more than {MOST_DEPTH:,} deep, which is the limit.")

    def _element(self, parent: Element | Node, tag: str, attributes: dict[str, str]) -> Element:
        if parent is self.document and tag != "PMML":
            raise ModelError(f"it is XML, but begins with <{tag}> where PMML begins with <PMML>.")
        is_predicate = tag in ("SimpleSetPredicate", "CompoundPredicate")
        if tag not in UNDERSTOOD or parent is _OPAQUE or (isinstance(parent, Node) and not is_predicate):
            raise UnsupportedError(f"the element {tag} (line {self.parser.CurrentLineNumber}) is not supported.")
        element = _CLASSES.get(tag, Element)(tag, attributes)
        if is_predicate:
            self._attach(parent, element)
        return self._with_text(element) if tag in _WITH_TEXT else element

    def _vendor_attributes(self, tag: str, attributes: dict[str, str]) -> None:
        for name in [name for name in attributes if name.startswith("x-")]:
            if name[2:] not in VENDOR_ATTRIBUTES:
                raise UnsupportedError(
                    f"the attribute {name} of {tag} (line {self.parser.CurrentLineNumber}) is not supported."
                )
            attributes[name[2:]] = attributes.pop(name)

    def _with_text(self, element: Element) -> Element:
        self.parser.CharacterDataHandler = self._text.append
        return element

    def _attach(self, parent: Element | Node, predicate: Predicate) -> None:
        if isinstance(parent, Compound):
            parent.parts.append(predicate)
        elif parent.predicate is None and parent is not _OPAQUE:
            parent.predicate = predicate
        else:
            raise ModelError(f"line {self.parser.CurrentLineNumber} has a predicate where none belongs.")

    def _end(self, _: str) -> None:
        element = self._open.pop()
        if element is _OPAQUE or isinstance(element, Node):
            return
        if self.parser.CharacterDataHandler is not None:
            self.parser.CharacterDataHandler = None
            element.text = "".join(self._text)
            self._text.clear()
        parent = self._open[-1]
        if isinstance(parent, Element):
            parent.children.append(element)

    def _start_skipped(self, *_: object) -> None:
        self._skipped += 1

    def _end_skipped(self, _: str) -> None:
        self._skipped -= 1
        if not self._skipped:
            self._listen()


def parse(content: bytes) -> Element:
    """The PMML element."""
    builder = _Builder()
    try:
        builder.parser.Parse(content, True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise ModelError(f"it is not well-formed XML, or was cut short: {error}.") from None
    finally:
        del builder.parser  # its handlers refer back to the builder
    return builder.document.child("PMML")
