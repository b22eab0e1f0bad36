"""The two ways to use a template from any file: `extends`, and then `!reference`."""

from __future__ import annotations

from matrix.check.readers.description import Gap
from matrix.check.readers.gitlab.merges import Remarks
from matrix.check.readers.gitlab.values import (
    Entry,
    Items,
    Parent,
    Table,
    YamlValue,
    deep_merge,
    scalars,
    text_of,
)
from matrix.text.limits import MAX_EXTENDS_DEPTH, MAX_NESTING, MAX_REFERENCE_DEPTH
from matrix.text.source import Budget, over_limit
from matrix.text.wording import quoted
from matrix.text.yaml import Alias, Scalar


def apply_extends(root: Table, remarks: Remarks) -> Table:
    """Merge each job's parents into it. A later parent wins, and the job wins over all."""
    extender = _Extender(root, remarks)
    entries = {
        name: Entry(entry.key, extender.extend(name, entry.value, ())[0])
        if isinstance(entry.value, Table) and "extends" in entry.value.entries
        else entry
        for name, entry in root.entries.items()
    }
    return Table(root.node, entries, root.parents, root.partial)


class _Extender:
    def __init__(self, root: Table, remarks: Remarks) -> None:
        self._root, self._remarks = root, remarks
        self._done: dict[str, tuple[Table, int]] = {}
        self._budget = Budget("`extends` chains")

    def extend(self, name: str, table: Table, chain: tuple[str, ...]) -> tuple[Table, int]:
        """The table with its parents merged in, and the number of levels above it."""
        if name in self._done:
            return self._done[name]
        chain = (*chain, name)
        merged, levels, parents = None, 0, []
        for node in scalars(table.get("extends")):
            parent = self._parent(node, chain)
            if parent:
                parent, above = self.extend(text_of(node), parent, chain)
                if above == MAX_EXTENDS_DEPTH:
                    self._too_deep(node)
                levels = max(levels, above + 1)
                merged = deep_merge(merged, parent, self._budget) if merged else parent
            parents.append(Parent(text_of(node), node, parent))
        if parents:
            whole = deep_merge(merged, table, self._budget) if merged else table
            partial = whole.partial or any(parent.table is None for parent in parents)
            table = Table(table.node, whole.entries, (*parents, *table.parents), partial)
        self._done[name] = table, levels
        return table, levels

    def _parent(self, node: Scalar, chain: tuple[str, ...]) -> Table | None:
        name = text_of(node)
        if name in chain:
            cycle = " -> ".join((*chain[chain.index(name) :], name))
            self._remarks.unresolved.append(Gap(f"`extends` forms a cycle: {cycle}", node))
        elif len(chain) > MAX_EXTENDS_DEPTH:
            self._too_deep(node)
        elif parent := self._root.table(name):
            return parent
        elif not self._remarks.sees_part:
            message = f"`extends` names {quoted(name)}, which is not a job or a template"
            hint = self._remarks.suggester.hint(name, self._root.entries)
            self._remarks.unresolved.append(Gap(message, node, hint))
        return None

    def _too_deep(self, node: Scalar) -> None:
        message = f"`extends` is nested past GitLab's limit of {MAX_EXTENDS_DEPTH} levels"
        self._remarks.unresolved.append(Gap(message, node))


def apply_references(root: Table, remarks: Remarks) -> Table:
    """Replace each `!reference [job, key, ...]` with the value that it points to."""
    resolved = _Resolver(root, remarks).resolve(root, (), 0)
    assert isinstance(resolved, Table)
    return resolved


def _is_reference(value: YamlValue | None) -> bool:
    return isinstance(value, Items) and value.node.tag == "!reference"


class _Resolver:
    def __init__(self, root: Table, remarks: Remarks) -> None:
        self._root, self._remarks = root, remarks
        self._done: dict[YamlValue, YamlValue] = {}

    def resolve(self, value: YamlValue, chain: tuple[Items, ...], depth: int) -> YamlValue:
        if not isinstance(value, Items | Table):
            return value
        if depth > MAX_NESTING:
            raise over_limit(
                "with references expanded, nesting is", MAX_NESTING, "levels", value.node
            )
        if value not in self._done:
            self._done[value] = self._rebuild(value, chain, depth + 1)
        return self._done[value]

    def _rebuild(self, value: Items | Table, chain: tuple[Items, ...], depth: int) -> YamlValue:
        if isinstance(value, Table):
            changed = {
                name: Entry(key, new)
                for name, (key, old) in value.entries.items()
                if (new := self.resolve(old, chain, depth)) is not old
            }
            if not changed:
                return value
            return Table(value.node, value.entries | changed, value.parents, value.partial)
        if _is_reference(value):
            return self._follow(value, chain, depth)
        return Items(value.node, [self.resolve(member, chain, depth) for member in value.values])

    def _follow(self, reference: Items, chain: tuple[Items, ...], depth: int) -> YamlValue:
        path = [text_of(key) for key in scalars(reference)]
        if reference in chain:
            return self._gap(reference, path, "forms a cycle")
        if len(chain) >= MAX_REFERENCE_DEPTH:
            return self._gap(reference, path, f"is nested past {MAX_REFERENCE_DEPTH} levels")
        chain = (*chain, reference)
        target: YamlValue = self._root
        for key in path or [""]:
            if _is_reference(target):
                target = self.resolve(target, chain, depth)
            if isinstance(target, Table) and key in target.entries:
                target = target.entries[key].value
            else:
                unseen = isinstance(target, Alias) or getattr(target, "partial", False)
                excused = unseen or self._remarks.sees_part
                return self._gap(reference, path, "" if excused else "points at nothing")
        return self.resolve(target, chain, depth)

    def _gap(self, reference: Items, path: list[str], fault: str) -> Alias:
        node, name = reference.node, f"!reference [{', '.join(path)}]"
        if fault:
            self._remarks.unresolved.append(Gap(f"{name} {fault}", node))
        return Alias(node.source, node.start, node.end, None, None, name, None)
