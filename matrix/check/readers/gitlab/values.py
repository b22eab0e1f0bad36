"""YAML as GitLab sees it.

Unquoted scalars are typed as Ruby's Psych types them, and turned back into text as Ruby does.
Tables and lists share their parts after merges, and know where each is written.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

from matrix.check.readers.description import Template
from matrix.text.limits import MAX_EXPANDED_VALUES, MAX_NESTING
from matrix.text.source import Budget, over_limit
from matrix.text.yaml import Alias, Node, Scalar

Kind = Literal["string", "null", "boolean", "integer", "float", "symbol", "date"]


class Typed(NamedTuple):
    kind: Kind
    text: str  # what a job receives when this is a variable's value


_WORDS = {
    **dict.fromkeys(("", "~", "null"), Typed("null", "")),
    **dict.fromkeys(("yes", "true", "on"), Typed("boolean", "true")),
    **dict.fromkeys(("no", "false", "off"), Typed("boolean", "false")),
    **dict.fromkeys((".inf", "+.inf"), Typed("float", "Infinity")),
    "-.inf": Typed("float", "-Infinity"),
    ".nan": Typed("float", "NaN"),
}
_DATE = re.compile(
    r"\d{4}-(1[012]|0?\d)-([12]\d|3[01]|0?\d)"
    r"|-?\d{4}-\d\d?-\d\d?([Tt]|\s+)\d\d?:\d\d:\d\d(\.\d*)?(\s*(Z|[-+]\d\d?:?(\d\d)?))?",
    re.ASCII,
)
_BASE_60 = re.compile(r"[-+]?[0-9][0-9_]*(:[0-5]?[0-9]){1,2}(\.[0-9_]*)?")
_FLOAT = re.compile(r"[-+]?([0-9][0-9_,]*)?\.[0-9]*([eE][-+][0-9]+)?")
_INTEGERS = (
    (re.compile(r"[-+]?(0|[1-9]([_,]?[0-9])*)"), 10),
    (re.compile(r"[-+]?0[0-7_,]+"), 8),
    (re.compile(r"[-+]?0b[01_,]+"), 2),
    (re.compile(r"[-+]?0x[0-9a-fA-F_,]+"), 16),
)
_LONGEST_NUMBER = 1_000  # Python refuses to print much longer integers
STRING_TAGS = ("tag:yaml.org,2002:str", "!str")


def typed(node: Scalar) -> Typed:
    if node.tag in STRING_TAGS or (node.style and not node.tag):
        return Typed("string", node.text)
    return type_plain(node.text)


def text_of(node: Scalar) -> str:
    return node.text if node.style and not node.tag else typed(node).text


@lru_cache(maxsize=4096)
def type_plain(text: str) -> Typed:
    if word := _WORDS.get(text.lower()):
        return word
    if text[0] == ":" and len(text) > 1 and "\n" not in text:
        return Typed("symbol", re.sub(r"""^(["'])(.*)\1$""", r"\2", text[1:]))
    if text[0] in "+-.0123456789" and len(text) <= _LONGEST_NUMBER:
        with suppress(ValueError):  # such as `.` or `0x_`, which hold no digit
            return _number(text)
    return Typed("string", text)


def _number(text: str) -> Typed:
    bare = text.replace("_", "").replace(",", "")
    if _DATE.fullmatch(text):
        return Typed("date", text)
    if _BASE_60.fullmatch(text):
        # Psych reads the first part as hours even when there are two, and signs that part alone.
        parts = list(zip(re.sub(r"__[\d_]*|_", "", text).split(":"), (3600, 60, 1), strict=False))
        if "." in text:
            return Typed("float", _float_text(sum(float(part) * unit for part, unit in parts)))
        return Typed("integer", str(sum(int(part) * unit for part, unit in parts)))
    if _FLOAT.fullmatch(text):
        return Typed("float", _float_text(float(bare)))
    for pattern, base in _INTEGERS:
        if pattern.fullmatch(text):
            return Typed("integer", str(int(bare, base)))
    return Typed("string", text)


def _float_text(number: float) -> str:
    """Write a float as Ruby does, which is always with a point: `1.0e-05`."""
    if math.isinf(number):
        return "Infinity" if number > 0 else "-Infinity"
    digits, e, exponent = repr(number).partition("e")
    return f"{digits if '.' in digits else digits + '.0'}{e}{exponent}"


# An Alias stands for something that cannot be seen, such as an anchor that is not defined.
YamlValue: TypeAlias = "Scalar | Alias | Items | Table"


class Entry(NamedTuple):
    key: Node
    value: YamlValue


class Parent(Template):
    __slots__ = ("table",)

    def __init__(self, name: str, place: Node, table: Table | None) -> None:
        super().__init__(name, place, table.parents if table else ())
        self.table = table  # None when it cannot be seen


@dataclass(slots=True, eq=False)
class Items:
    node: Node
    values: list[YamlValue]
    size: int = 1  # with everything shared written out
    depth: int = 1

    def __post_init__(self) -> None:
        _measure(self, self.values)


@dataclass(slots=True, eq=False)
class Table:
    node: Node
    entries: dict[str, Entry]
    parents: tuple[Parent, ...] = ()
    partial: bool = False  # something that it merges or extends cannot be seen
    size: int = 1
    depth: int = 1

    def __post_init__(self) -> None:
        _measure(self, [entry.value for entry in self.entries.values()])

    def get(self, key: str) -> YamlValue | None:
        """The value of a key. `null` counts as absent, as it does to GitLab."""
        if key not in self.entries:
            return None
        value = self.entries[key].value
        return None if is_null(value) else value

    def table(self, key: str) -> Table | None:
        value = self.entries[key].value if key in self.entries else None
        return value if isinstance(value, Table) else None

    def text(self, key: str) -> str | None:
        value = self.get(key)
        return text_of(value) if isinstance(value, Scalar) else None


def _measure(whole: Items | Table, parts: list[YamlValue]) -> None:
    size, depth = len(parts) + 1, 0
    for part in parts:
        if type(part) is Table or type(part) is Items:
            size += part.size
            depth = max(depth, part.depth)
    whole.size, whole.depth = size, depth + 1
    if size > MAX_EXPANDED_VALUES:
        raise over_limit(
            "aliases and templates expand to", MAX_EXPANDED_VALUES, "values", whole.node
        )
    if depth >= MAX_NESTING:
        raise over_limit("with aliases expanded, nesting is", MAX_NESTING, "levels", whole.node)


def is_null(value: YamlValue) -> bool:
    return type(value) is Scalar and not value.style and typed(value).kind == "null"


def node_of(value: YamlValue) -> Node:
    return value.node if isinstance(value, Items | Table) else value


def flatten(value: YamlValue | None) -> Iterator[YamlValue]:
    """The members of a list and of the lists inside it, or else the value alone."""
    if isinstance(value, Items):
        for member in value.values:
            if isinstance(member, Items):
                yield from flatten(member)
            else:
                yield member
    elif value is not None:
        yield value


def scalars(value: YamlValue | None) -> list[Scalar]:
    return [member for member in flatten(value) if isinstance(member, Scalar)]


def same(one: YamlValue, other: YamlValue) -> bool:
    """Whether two values mean the same, however they are written."""
    if one is other:
        return True
    if isinstance(one, Scalar) and isinstance(other, Scalar):
        return text_of(one) == text_of(other)
    if isinstance(one, Items) and isinstance(other, Items):
        return len(one.values) == len(other.values) and all(map(same, one.values, other.values))
    if isinstance(one, Table) and isinstance(other, Table):
        return one.entries.keys() == other.entries.keys() and all(
            same(entry.value, other.entries[key].value) for key, entry in one.entries.items()
        )
    return isinstance(one, Alias) and isinstance(other, Alias) and one.name == other.name


def deep_merge(base: Table, over: Table, budget: Budget) -> Table:
    """Merge as `extends` and `include` do: tables join, and anything else is replaced."""
    if base is over:
        return base
    budget.spend(len(base.entries) + len(over.entries) + len(base.parents), over.node)
    entries = base.entries | over.entries
    for key, entry in over.entries.items():
        under = base.entries.get(key)
        if under and isinstance(under.value, Table) and isinstance(entry.value, Table):
            entries[key] = Entry(entry.key, deep_merge(under.value, entry.value, budget))
    return Table(over.node, entries, base.parents + over.parents, base.partial or over.partial)
