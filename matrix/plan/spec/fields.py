"""A spec's YAML as Fields: values with their places and spellings, aliases and merges resolved.

Reading a bad value notes a problem and goes on, so that all are reported at once.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, TypeVar

from matrix.text.limits import MAX_COUNT, MAX_FILE_BYTES, MAX_NESTING, MAX_SPEC_VALUES
from matrix.text.numbers import parse_count, parse_minutes
from matrix.text.problem import InputError, Location, Problem, input_error
from matrix.text.source import Source
from matrix.text.wording import listing, quoted
from matrix.text.yaml import Alias, Mapping, Node, Scalar, Sequence, parse_documents

T = TypeVar("T")

_MOST_PROBLEMS = 200  # a file with more is not a spec, and wording them all takes seconds
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[+-]?[0-9]{1,30}")
_FLOAT = re.compile(r"[+-]?([0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})([eE][+-]?[0-9]{1,2})?")


@dataclass(eq=False, slots=True)
class Field:
    """A value in the spec, or a key that is absent, which is false."""

    problems: dict[object, Problem]  # shared by the whole spec; one for each value
    key: str
    location: Location
    key_location: Location
    data: Any = None  # as JSON would hold it
    spelling: str | None = None  # a scalar as typed
    members: dict[str, Field] = field(default_factory=dict)
    elements: list[Field] = field(default_factory=list)
    malformed: bool = False  # the schema found a fault here or below

    def __bool__(self) -> bool:
        return self.data is not None

    def __getitem__(self, key: str) -> Field:
        if key in self.members:
            return self.members[key]
        return Field(self.problems, key, self.key_location, self.key_location)

    def error(self, message: str, hint: str = "", *, on_key: bool = False) -> None:
        place = self.key_location if on_key else self.location
        self._note(place, Problem("spec", "error", message, place, hint=hint))

    def correct(self, message: str, hint: str = "") -> None:
        """Note an error in place of any vaguer one on the same value."""
        self.problems.pop(self.location, None)
        self.error(message, hint)

    def lacks(self, keys: list[str], hint: str = "") -> None:
        """Note missing keys, apart from any fault in the value that starts at the same place."""
        message = f"{self.key} needs {listing(keys, 'and')}"
        place = self.key_location
        self._note((place, message), Problem("spec", "error", message, place, hint=hint))

    def _note(self, cause: object, problem: Problem) -> None:
        if len(self.problems) >= _MOST_PROBLEMS:
            message = f"the file has more than {_MOST_PROBLEMS} errors; fix these first"
            last = Problem("limit", "error", message, Location(self.location.file))
            raise InputError(*self.problems_in_order(), last)
        self.problems.setdefault(cause, problem)

    def problems_in_order(self) -> list[Problem]:
        """The problems of the whole spec, in the order of its lines."""
        return sorted(self.problems.values(), key=_position)

    def each(self) -> list[Field]:
        """The elements of a list; a lone value stands for a list of one."""
        return self.elements if isinstance(self.data, list) or not self else [self]

    def texts(self) -> tuple[str, ...]:
        return tuple(item.spelling for item in self.each() if item.spelling is not None)

    def parse(self, parser: Callable[[str], T]) -> T | None:
        """Apply a parser that raises ValueError. Its reason beats the schema's terser one."""
        if self.spelling is None:
            return None
        try:
            return parser(self.spelling)
        except ValueError as error:
            self.correct(f"{self.key}: {error}")
            return None

    def count(self, most: int = MAX_COUNT, *, si: bool = False) -> int | None:
        return self.parse(lambda text: parse_count(text, most=most, si=si))

    def minutes(self) -> int | None:
        return self.parse(parse_minutes)

    def attempt(self, build: Callable[[], T]) -> T | None:
        """Run a catalog look-up on this value, and place its failure here."""
        if self.malformed:
            return None
        try:
            return build()
        except InputError as failure:
            problem = failure.problems[0]
            file = f"{problem.location.file}: " if problem.location else ""
            culprit = self["base"] if self["base"] and problem.rule == "unknown-name" else self
            culprit.error(file + problem.message, problem.hint)
            return None

    def where(self) -> dict[str, Location]:
        """The places of this mapping's values, with those of its `training` among them."""
        members = {**self.members, **self["training"].members}
        return {key: member.location for key, member in members.items()}


def _position(problem: Problem) -> tuple[int, int]:
    place = problem.location
    return (place.line or 0, place.column or 0) if place else (0, 0)


def read_document(source: Source) -> Field:
    documents = [
        document
        for document in parse_documents(source, MAX_SPEC_VALUES)
        if not (isinstance(document, Scalar) and not document.text)
    ]
    if not documents:
        hint = "`jobmatrix init` writes a starter"
        raise input_error("the spec is empty", Location(source.name), hint=hint, rule="spec")
    if len(documents) > 1:
        message = "a spec is one YAML document, and a second starts here"
        raise input_error(message, documents[1].location, rule="spec")
    if not isinstance(documents[0], Mapping):
        message = "a spec is a mapping with name, node_types and phases"
        raise input_error(message, documents[0].location, rule="spec")
    return read_fields(documents[0], "the spec", MAX_SPEC_VALUES)


def read_fields(root: Node, name: str, most_values: int) -> Field:
    """Turn a YAML document into Fields. `name` is what messages call the whole of it."""
    _expanded_size(root, most_values, {})
    return _Reader().read(root, name, root.location)


def _expanded_size(
    node: Node, most_values: int, known: dict[Node, tuple[int, int, int]]
) -> tuple[int, int, int]:
    """Count the values, characters and levels that a node expands to. Refuses too many."""
    if isinstance(node, Alias) and node.target:
        return known[node.target]
    inner = node.items if isinstance(node, Sequence | Mapping) else ()
    values, characters, levels = 1, len(node.text) if isinstance(node, Scalar) else 0, 0
    for item in inner:
        item_values, item_characters, item_levels = _expanded_size(item, most_values, known)
        values += item_values
        characters += item_characters
        levels = max(levels, item_levels + 1)
    if values > most_values or characters > MAX_FILE_BYTES or levels > MAX_NESTING:
        limit = f"{most_values:,} values, {MAX_FILE_BYTES >> 20} MiB or {MAX_NESTING} levels"
        message = f"with its aliases expanded, the file is over the limit of {limit}"
        raise input_error(message, node.location, rule="limit")
    known[node] = values, characters, levels
    return known[node]


class _Reader:
    def __init__(self) -> None:
        self.problems: dict[object, Problem] = {}

    def read(self, node: Node, key: str, key_location: Location) -> Field:
        if isinstance(node, Alias) and node.target:
            node = node.target
        field = Field(self.problems, key, node.location, key_location)
        if node.tag and node.tag != "tag:yaml.org,2002:str":
            field.error(f"this file takes no YAML tag, such as {quoted(node.tag)}", "delete it")
        if isinstance(node, Alias):
            field.error(f"no anchor &{node.name} is defined above", "to mean text, quote it")
        elif isinstance(node, Scalar):
            field.data = node.text if node.style or node.tag else _typed(node.text)
            field.spelling = None if field.data is None else node.text
            if "\0" in node.text:
                field.error(f"{key} holds a NUL character, which no job can receive")
        elif isinstance(node, Sequence):
            each = "a phase" if key == "phases" else key
            field.elements = [self.read(item, each, item.location) for item in node.items]
            field.data = [element.data for element in field.elements]
            _check_commas(node, field)
        elif isinstance(node, Mapping):
            field.members = self._members(node)
            field.data = {name: member.data for name, member in field.members.items()}
        return field

    def _members(self, node: Mapping) -> dict[str, Field]:
        own: dict[str, Field] = {}
        merged: dict[str, Field] = {}
        for key, value in node.pairs:
            name = key.text if isinstance(key, Scalar) else "?"
            member = self.read(value, name, key.location)
            if not isinstance(key, Scalar):
                member.error("a key must be text", "quote a value that holds {{ or [", on_key=True)
            elif name == "<<":
                for parent in member.each():
                    if not isinstance(parent.data, dict):
                        parent.error("<< merges mappings only")
                    merged = {**parent.members, **merged}
            elif name in own:
                first = own[name].key_location.line
                member.error(f"{name} is given twice", f"it is also on line {first}", on_key=True)
            else:
                own[name] = member
        return {**merged, **own}


def _typed(text: str) -> object:
    """Read an unquoted value as YAML 1.2 does, so `yes`, `04:00:00` and dates stay text."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else text


def _check_commas(node: Sequence, field: Field) -> None:
    """Refuse thousands separators in a list: YAML reads `[32,768, 65,536]` as four numbers."""
    neighbours = list(pairwise(field.elements))
    tight = [after.start == before.end + 1 for before, after in pairwise(node.items)]
    for (before, after), is_tight in zip(neighbours, tight, strict=True):
        joined = f"{before.spelling},{after.spelling}"
        if not (is_tight and re.fullmatch(r"[0-9]{1,3},[0-9]{3}", joined)):
            continue
        whole = int(joined.replace(",", ""))
        if not all(tight) or ",0" in joined or whole.bit_count() == 1:
            hint = f"write {whole}, or put a space after the comma"
            before.error(f"in a list, {joined} is two numbers", hint)
