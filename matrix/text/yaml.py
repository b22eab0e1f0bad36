"""YAML as written: a tree of text with positions, built from the parser's events.

Nothing is interpreted here. Scalars stay text, merges and duplicate keys stay in order, and no tag
constructs anything, so specs and CI files can each apply their own rules.
"""

import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from sys import intern
from typing import Any

import yaml
from yaml import (
    AliasEvent,
    MappingEndEvent,
    MappingStartEvent,
    ScalarEvent,
    SequenceEndEvent,
    SequenceStartEvent,
)
from yaml.reader import ReaderError

from matrix.text.limits import MAX_NESTING, MAX_YAML_VALUES
from matrix.text.problem import InputError, Location, input_error
from matrix.text.source import Source, Span

Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

SYNTAX_HINT = (
    "check the indentation (plain spaces only), quote any value that holds ': ', ' #' or a "
    "bracket, and delete whatever was pasted along"
)
# What stands before a scalar's text: an anchor, a tag, the header of a block.
_HEAD = re.compile(r"(?:[&!]\S*\s+)*(?:[|>].*)?")
# Characters that are the same in the file and in the text, by the scalar's style.
_RUNS = {
    "": re.compile(r"(\S+)"),
    "'": re.compile(r"([^\s']+)"),
    '"': re.compile(r'\\(?:x..|u.{4}|U.{8}|.)|([^\s"\\]+)'),
}


@dataclass(slots=True, eq=False)
class Node(Span):
    """A value in a YAML file. Its span includes its anchor and its tag."""

    anchor: str | None
    tag: str | None

    @property
    def location(self) -> Location:
        width = self.end - self.start if isinstance(self, Scalar | Alias) else 1
        return self.source.locate(self.line, self.column, max(width, 1))


@dataclass(slots=True, eq=False)
class Scalar(Node):
    text: str
    style: str  # "" when plain, else the quote or block character

    @property
    def is_verbatim(self) -> bool:
        """Whether the file holds just this text, perhaps in quotes."""
        return self.written == f"{self.style}{self.text}{self.style}"


@dataclass(slots=True, eq=False)
class Alias(Node):
    name: str
    target: Node | None  # None when no such anchor came before


@dataclass(slots=True, eq=False)
class Sequence(Node):
    items: list[Node] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Mapping(Node):
    items: list[Node] = field(default_factory=list)  # keys and values, alternating

    @property
    def pairs(self) -> list[tuple[Node, Node]]:
        return list(zip(self.items[::2], self.items[1::2], strict=True))


def verbatim_runs(scalar: Scalar) -> Iterator[tuple[int, Span]]:
    """The offset and the place of each part of a scalar's text that its file holds as it is."""
    source, text, style = scalar.source, scalar.text, scalar.style
    if scalar.is_verbatim:
        yield 0, Span(source, scalar.start + len(style), scalar.end - len(style))
        return
    head = _HEAD.match(source.text, scalar.start, scalar.end)
    start = read_to = head.end() if head else scalar.start
    done = 0
    for run in _RUNS.get(style, _RUNS[""]).finditer(source.text, start, scalar.end):
        if run[1] is None:
            continue
        skipped = run.start() - read_to
        at = text.find(run[1], done, done + skipped + len(run[1]))
        if at < 0:  # an input was filled in, so the rest is not in the file
            return
        done, read_to = at + len(run[1]), run.end()
        yield at, Span(source, *run.span())


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause Python's cycle collector, which would search a large tree again and again in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def parse_documents(source: Source, most_values: int = MAX_YAML_VALUES) -> list[Node]:
    """The root of each document. Raises InputError on bad syntax or past a limit."""
    # Parsing a million values takes seconds, and each needs one of these to set it apart.
    if sum(map(source.text.count, ("\n", ",", ": ", "- ", "[", "{"))) > MAX_YAML_VALUES:
        raise _too_many(MAX_YAML_VALUES, Location(source.name))
    try:
        with collector_paused():
            return _build(source, Loader(source.text), most_values)
    except (yaml.YAMLError, UnicodeError) as error:
        raise _syntax_error(source, error) from None


def _build(source: Source, parser: Any, most_values: int) -> list[Node]:
    documents: list[Node] = []
    siblings = documents
    unfinished: list[Sequence | Mapping] = []
    anchors: dict[str, Node] = {}
    values = 0
    node: Node
    for event in iter(parser.get_event, None):
        kind, place = type(event), (source, event.start_mark.index, event.end_mark.index)
        if kind is ScalarEvent:
            # Most keys and values repeat in every job, so one copy of each saves much memory.
            node = Scalar(*place, event.anchor, event.tag, intern(event.value), event.style or "")
            siblings.append(node)
        elif kind is MappingEndEvent or kind is SequenceEndEvent:
            unfinished.pop().end = place[-1]
            siblings = unfinished[-1].items if unfinished else documents
            continue
        elif kind is MappingStartEvent or kind is SequenceStartEvent:
            collection = Mapping if kind is MappingStartEvent else Sequence
            node = collection(*place, event.anchor, event.tag)
            siblings.append(node)
            unfinished.append(node)
            siblings = node.items
            if len(unfinished) > MAX_NESTING:
                raise _too_deep(node.location)
        elif kind is AliasEvent:
            node = Alias(*place, None, None, event.anchor, anchors.get(event.anchor))
            siblings.append(node)
            if node.target in unfinished:
                message = f"*{node.name} is used inside its own anchor, so it never ends"
                raise input_error(message, node.location, rule="limit")
        else:  # a document or the stream starts or ends
            anchors = {}
            continue
        if node.anchor:
            anchors[node.anchor] = node
        if (values := values + 1) > most_values:
            raise _too_many(most_values, node.location)
    return documents


def _too_many(limit: int, place: Location) -> InputError:
    return input_error(f"the file is over the limit of {limit:,} values", place, rule="limit")


def _too_deep(place: Location) -> InputError:
    return input_error(f"nesting is over the limit of {MAX_NESTING} levels", place, rule="limit")


def _syntax_error(source: Source, error: Exception) -> InputError:
    """Turn the parser's error into ours, keeping its words and its position."""
    reason, place = str(error).partition("\n")[0], Location(source.name)
    if isinstance(error, yaml.MarkedYAMLError) and (mark := error.problem_mark):
        reason = f"{error.problem} {error.context or ''}".rstrip()
        place = source.locate(mark.line + 1, mark.column + 1)
    elif isinstance(error, ReaderError):
        at = max(source.text.find(chr(error.character)), 0)  # libyaml's position counts bytes
        place = Span(source, at, at + 1).location
    if "nesting depth" in reason:  # newer parsers look ahead, and stop first
        return _too_deep(place)
    if source.name.lower().endswith(".json"):
        hint = "check the commas, quotes and brackets here, and delete any comment"
        return input_error("not valid JSON", place, hint=hint, rule="syntax")
    return input_error(f"not valid YAML: {reason}", place, hint=SYNTAX_HINT, rule="syntax")
