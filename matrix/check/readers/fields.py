"""Walk a YAML document whose shape nothing has checked, and turn its values into shell text."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from matrix.check.readers.gitlab.merges import Merger, Remarks
from matrix.check.readers.gitlab.values import Items, Table, YamlValue, is_null, node_of
from matrix.check.readers.shell.expansion import text_of_scalar
from matrix.check.readers.shell.text import MAYBE, UNSET, Piece, Text
from matrix.text.problem import input_error
from matrix.text.source import Span
from matrix.text.yaml import Node, Scalar


@dataclass(frozen=True, slots=True, eq=False)
class Field:
    """A value under a key. One that is absent is false, and so is every field inside it."""

    name: str
    value: YamlValue | None
    key: Span  # where the name is written; for an absent field, its nearest parent's

    def __bool__(self) -> bool:
        return self.value is not None and not is_null(self.value)

    def __getitem__(self, name: str) -> Field:
        entry = self.value.entries.get(name) if isinstance(self.value, Table) else None
        return Field(name, entry.value, entry.key) if entry else Field(name, None, self.key)

    @property
    def entries(self) -> dict[str, Field]:
        names = self.value.entries if isinstance(self.value, Table) else ()
        return {name: self[name] for name in names}

    @property
    def items(self) -> list[Field]:
        values = self.value.values if isinstance(self.value, Items) else ()
        return [Field(self.name, value, node_of(value)) for value in values]

    @property
    def scalar(self) -> Scalar | None:
        return self.value if self and isinstance(self.value, Scalar) else None

    @property
    def text(self) -> str:
        """As written. It is empty for a list, a mapping and an absent field."""
        return self.scalar.text if self.scalar else ""

    @property
    def place(self) -> Span:
        return self.scalar or self.key

    @property
    def shell_text(self) -> Text:
        return text_of_scalar(self.scalar) if self.scalar else (Piece("", self.key),)


def root_field(root: Node) -> Field:
    """A document with its aliases and merges applied. Raises InputError for an undefined alias."""
    remarks = Remarks()
    value = Merger(remarks).convert(root)
    for alias in remarks.undefined:
        hint = "its anchor must come before it, in the same document"
        raise input_error(f"*{alias.name} is not defined", alias.location, hint=hint, rule="syntax")
    return Field("", value, root)


def unknown(text: str, place: Span) -> Text:
    """Text that something fills in later, and that may become any number of words."""
    return (Piece(text, place, UNSET),)


def part_of(text: Text, start: int, end: int) -> Text:
    """The pieces between two offsets, which are none if the offsets are equal."""
    pieces, at = [], 0
    for piece in text:
        after = at + len(piece.text)
        if max(at, start) < min(after, end):
            pieces.append(piece.cut(max(start - at, 0), end - at))
        at = after
    return tuple(pieces)


def substitute(
    text: Text, pattern: re.Pattern[str], replace: Callable[[re.Match[str], Span], Text | None]
) -> Text:
    """Replace each match outside the unknown parts. Where `replace` gives None, the match stays."""
    code = "".join(p.text if p.doubt <= MAYBE else "\0" * len(p.text) for p in text)
    pieces: list[Piece] = []
    done = 0
    for found in pattern.finditer(code):
        matched = part_of(text, *found.span())
        first, last = matched[0].place, matched[-1].place
        in_order = first.source is last.source and first.start <= last.start
        place = Span(first.source, first.start, last.end) if in_order else first
        if "\0" not in found[0] and (new := replace(found, place)) is not None:
            pieces += (*part_of(text, done, found.start()), *new)
            done = found.end()
    return (*pieces, *part_of(text, done, len(code))) if done else text
