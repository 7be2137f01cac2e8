"""Reads PMML with expat, and refuses any element that is not understood."""

from sys import intern
from xml.parsers import expat

from shadowserve.errors import ModelError, UnsupportedError
from shadowserve.models.pmml.elements import Comparison, Compound, Element, Node, Predicate, Tree, column_tag
from shadowserve.models.pmml.vocabulary import DESCRIPTIVE, UNDERSTOOD, VENDOR_ATTRIBUTES

MOST_DEPTH = 10_000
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
