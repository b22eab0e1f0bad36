"""Aliases and `<<`, as Psych applies them: in written order, each overwriting the last."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from matrix.check.readers.description import Gap
from matrix.check.readers.gitlab.values import (
    STRING_TAGS,
    Entry,
    Items,
    Parent,
    Table,
    YamlValue,
    text_of,
    typed,
)
from matrix.text.problem import input_error
from matrix.text.source import Budget, Span
from matrix.text.wording import Suggester
from matrix.text.yaml import Alias, Mapping, Node, Scalar, Sequence

Origin = Literal["own", "merge"]


class Override(NamedTuple):
    """A key that one mapping receives twice."""

    name: str
    loser: Entry
    winner: Entry
    origins: tuple[Origin, Origin]  # the loser's, then the winner's
    places: tuple[Span, Span]  # in this mapping: the key, or what `<<` names
    top_level: bool


@dataclass
class Remarks:
    """What the reader notices on its way. It judges nothing: the rules do."""

    overrides: list[Override] = field(default_factory=list)
    anchors: dict[str, Node] = field(default_factory=dict)
    undefined: list[Alias] = field(default_factory=list)
    refused: list[Scalar] = field(default_factory=list)  # dates, and Ruby's own tags
    unresolved: list[Gap] = field(default_factory=list)  # GitLab would fail on these too
    unread: list[Gap] = field(default_factory=list)  # GitLab would fetch these
    suggester: Suggester = field(default_factory=Suggester)

    @property
    def fragment_aliases(self) -> list[Alias]:
        """The undefined aliases of a file with no anchors, which is part of a larger one."""
        return [] if self.anchors else self.undefined

    @cached_property
    def sees_part(self) -> bool:
        """Whether a name that is missing here may be defined elsewhere. Ask once files are read."""
        return bool(self.unread or self.fragment_aliases)


class Merger:
    """Turns documents into values. An anchored value is built once, and shared by its aliases."""

    def __init__(self, remarks: Remarks) -> None:
        self._remarks = remarks
        self._anchored: dict[Node, YamlValue] = {}
        self._plain_keys: set[str] = set()  # seen to be just text; most keys recur in every job
        self._budget = Budget("aliases")

    def convert(self, node: Node, top_level: bool = False) -> YamlValue:
        value: YamlValue
        if type(node) is Scalar:
            value = node
            if (node.tag or (not node.style and "-" in node.text)) and _is_refused(node):
                self._remarks.refused.append(node)
        elif isinstance(node, Mapping):
            value = self._table(node, top_level)
        elif isinstance(node, Sequence):
            value = Items(node, [self.convert(item) for item in node.items])
        else:
            assert isinstance(node, Alias)
            if node.target is None:
                self._remarks.undefined.append(node)
                return node
            return self._anchored[node.target]
        if node.anchor:
            self._anchored[node] = value
            self._remarks.anchors[node.anchor] = node
        return value

    def _table(self, node: Mapping, top_level: bool) -> Table:
        entries: dict[str, Entry] = {}
        merged_at: dict[str, Span] = {}
        parents: list[Parent] = []

        def override(name: str, winner: Entry, origin: Origin, place: Span) -> None:
            loser = entries[name]
            self._budget.spend(getattr(loser.value, "size", 1), place)  # a rule will compare them
            origins: tuple[Origin, Origin] = ("merge" if name in merged_at else "own", origin)
            places = (merged_at.pop(name, loser.key), place)
            self._remarks.overrides.append(
                Override(name, loser, winner, origins, places, top_level)
            )

        for key, written in node.pairs:
            name, value = self._key(key), self.convert(written)
            sources = (
                _merged(written, value) if name == "<<" and key.tag not in STRING_TAGS else None
            )
            if sources is None:
                entry = Entry(key, value)
                if name in entries:
                    override(name, entry, "own", key)
                entries[name] = entry
                continue
            parents += sources
            incoming: dict[str, Entry] = {}
            places: dict[str, Span] = {}
            for source in reversed(sources):  # within one list, the first wins
                if source.table:
                    self._budget.spend(source.table.size, source.place)
                    incoming |= source.table.entries
                    places |= dict.fromkeys(source.table.entries, source.place)
            for name in [name for name in incoming if name in entries] if entries else ():
                if incoming[name] is not entries[name]:
                    override(name, incoming[name], "merge", places[name])
            entries |= incoming
            merged_at |= places
        partial = any(parent.table is None or parent.table.partial for parent in parents)
        return Table(node, entries, tuple(parents), partial)

    def _key(self, key: Node) -> str:
        if type(key) is Scalar and key.text in self._plain_keys and not (key.anchor or key.tag):
            return key.text
        value = self.convert(key)
        if isinstance(value, Scalar):
            if not (value.style or value.tag) and typed(value).kind == "string":
                self._plain_keys.add(value.text)
            return text_of(value)
        if isinstance(value, Alias):
            return f"*{value.name}"
        hint = "quote it; if this is a template with {{ }}, render it first"
        raise input_error(
            "a key here is a list or a mapping", key.location, hint=hint, rule="syntax"
        )


def _merged(written: Node, value: YamlValue) -> list[Parent] | None:
    """What a `<<` brings in, or None when Psych would keep it as a plain key."""
    pairs = [(written, value)]
    if isinstance(written, Sequence) and isinstance(value, Items):
        pairs = list(zip(written.items, value.values, strict=True))
    parents = []
    for node, member in pairs:
        if not isinstance(member, Table | Alias):
            return None
        name = node.name if isinstance(node, Alias) else node.anchor or ""
        parents.append(Parent(name, node, member if isinstance(member, Table) else None))
    return parents


def _is_refused(node: Scalar) -> bool:
    if node.tag and node.tag.startswith("!ruby/"):
        return not node.tag.startswith(("!ruby/sym", "!ruby/string"))
    return typed(node).kind == "date"
