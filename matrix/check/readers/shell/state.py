"""What a running shell holds: its variables, functions and folder, and the files that it wrote."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from matrix.check.readers.description import Value
from matrix.check.readers.shell.syntax import Statement
from matrix.check.readers.shell.text import MAYBE, UNSET, Piece, Text, common_ends, doubted, either
from matrix.text.source import Span


class Variable(NamedTuple):
    items: tuple[Text, ...]  # one, unless it is an array or has been unset
    key: Span  # where its name is written
    exported: bool = False
    is_array: bool = False
    # `declare -i` and its kin change whatever is assigned to it, and `readonly` refuses it.
    converts: bool = False


@dataclass(slots=True)
class State:
    given: Mapping[str, Value]  # the environment in which the outermost script starts
    folders: tuple[str, ...]  # where it may be running
    variables: dict[str, Variable] = field(default_factory=dict)
    arguments: tuple[Text, ...] | None = None  # None: whatever the script is started with
    functions: dict[str, Statement | None] = field(default_factory=dict)  # None: one of several
    files: dict[str, Text] = field(default_factory=dict)  # those that the script has written
    output: Text | None = None  # None unless something will read it
    options: frozenset[str] = frozenset()  # of `shopt`, which may be on
    exports_all: bool = False
    blind: bool = False  # something that was not read may have set any variable

    def copy(self) -> State:
        variables, functions, files = dict(self.variables), dict(self.functions), dict(self.files)
        return replace(self, variables=variables, functions=functions, files=files)


def either_variable(name: str, one: Variable | None, other: Variable | None) -> Variable | None:
    if one is other or not (some := one or other):
        return one
    unset = ((Piece(f"${name}", some.key, UNSET),),)
    first, second = (each.items if each else unset for each in (one, other))
    both = [each for each in (one, other) if each]
    if not (is_array := any(each.is_array for each in both)):
        text = either((first or unset)[0], (second or unset)[0])
        # If only one way exports it, a program may or may not receive it.
        items: tuple[Text, ...] = (
            text if both[0].exported == both[-1].exported else doubted(text, MAYBE),
        )
    else:
        start, end = common_ends(first, second)
        differing = first[start : len(first) - end] + second[start : len(second) - end]
        middle = tuple(doubted(item, MAYBE) for item in differing)
        items = (*first[:start], *middle, *first[len(first) - end :])
    exported, converts = (any(each.exported for each in both), any(each.converts for each in both))
    return Variable(items, some.key, exported, is_array, converts)
