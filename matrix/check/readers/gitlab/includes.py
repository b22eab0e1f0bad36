"""One table from a file and all that it includes, with their inputs. Each file is parsed alone."""

from __future__ import annotations

import os
import re
from dataclasses import replace

from matrix.check.readers.description import Gap
from matrix.check.readers.gitlab.merges import Merger, Remarks
from matrix.check.readers.gitlab.values import (
    Entry,
    Items,
    Table,
    YamlValue,
    deep_merge,
    flatten,
    is_null,
    node_of,
    text_of,
)
from matrix.check.readers.project import Project
from matrix.text.limits import MAX_EXPANDED_CHARACTERS, MAX_INCLUDES
from matrix.text.problem import Location, input_error
from matrix.text.source import Budget, Source, over_limit
from matrix.text.wording import choose_from, quoted
from matrix.text.yaml import SYNTAX_HINT, Alias, Node, Scalar

_FETCHED = ("remote", "project", "template", "component")
_PLACEHOLDER = re.compile(r"\$\[\[ *inputs\.([\w-]+) *(\|[^\]]{0,200})?\]\]")
_COMPARISON = re.compile(r"""\s*\$\[\[ *inputs\.([\w-]+) *\]\] *([=!])= *(["']?)([^"']*)\3\s*""")
_TRUNCATE = re.compile(r"truncate\( *(\d{1,9}) *, *(\d{1,9}) *\)")


class Includer:
    def __init__(self, project: Project, remarks: Remarks) -> None:
        self.files: dict[Source, list[YamlValue]] = {}  # the documents of each
        self._project, self._remarks = project, remarks
        self._merger = Merger(remarks)
        self._merges = Budget("includes")
        self._inputs = Budget("inputs", MAX_EXPANDED_CHARACTERS, "characters")
        self._included = 0

    def assemble(
        self, source: Source, given: Table | None = None, chain: tuple[str, ...] = ()
    ) -> Table:
        config = self._config(source, given, included=bool(chain))
        chain = (*chain, os.path.realpath(source.name))
        merged = None
        for item in flatten(config.get("include")):
            inputs = (
                (item.table("inputs") or item.table("with")) if isinstance(item, Table) else None
            )
            for file in self._local_files(item):
                if self._may_include(file, chain, node_of(item)):
                    table = self.assemble(file, inputs, chain)
                    merged = deep_merge(merged, table, self._merges) if merged else table
        return deep_merge(merged, config, self._merges) if merged else config

    def _config(self, source: Source, given: Table | None, included: bool) -> Table:
        documents = self._documents(source)
        if not documents:
            hint = "it holds nothing but comments" if source.text.strip() else ""
            raise input_error("the file is empty", Location(source.name), hint=hint)
        config, rest = documents[0], documents[1:]
        if rest and isinstance(config, Table) and "spec" in config.entries:
            declared = self._declared_inputs(config)
            inputs = _input_values(declared, given)
            for name in (name for name, value in inputs.items() if value is None):
                options = declared[name]
                has_rules = isinstance(options, Table) and "rules" in options.entries
                is_wanted = included and not has_rules
                gaps = self._remarks.unresolved if is_wanted else self._remarks.unread
                gaps.append(Gap(f"the input {quoted(name)} has no value", config.node))
            body = rest.pop(0)
            if isinstance(body, Table):
                self._merges.spend(body.size, body.node)
            config = Interpolator(inputs, self._remarks, self._inputs).apply(body)
        if rest:
            message = "GitLab reads one document, after an optional `spec:` header"
            self._remarks.unresolved.append(
                Gap(message, node_of(rest[0]), "delete the `---` above")
            )
        if not isinstance(config, Table):
            message, place = "expected a mapping of jobs here", node_of(config).location
            raise input_error(message, place, hint=SYNTAX_HINT, rule="syntax")
        return config

    def _documents(self, source: Source) -> list[YamlValue]:
        if source not in self.files:
            values = [self._merger.convert(root, True) for root in self._project.parse_yaml(source)]
            self.files[source] = [value for value in values if not is_null(value)]
        return self.files[source]

    def _declared_inputs(self, header: Table) -> dict[str, YamlValue]:
        """The inputs of the files that `spec:include` names, and then the header's own."""
        if (spec := header.table("spec")) is None:
            return {}
        files = [file for item in flatten(spec.get("include")) for file in self._local_files(item)]
        owners = [document for file in files for document in self._documents(file)[:1]]
        return {
            name: options
            for owner in (*owners, spec)
            if isinstance(owner, Table) and (inputs := owner.table("inputs"))
            for name, (_, options) in inputs.entries.items()
        }

    def _local_files(self, item: YamlValue) -> list[Source]:
        node = node_of(item)
        if isinstance(item, Alias):
            return []
        name = item.text("local") if isinstance(item, Table) else getattr(item, "text", None)
        if name is None or "://" in name or "$" in name:
            if isinstance(item, Table):
                name = name or next(filter(None, map(item.text, _FETCHED)), None)
            if name:
                self._remarks.unread.append(Gap(f"the include {quoted(name)} is not read", node))
            else:
                self._remarks.unresolved.append(Gap("this include names no file", node))
            return []
        names = self._project.glob(name, node) if "*" in name else [name]
        files = [self._project.read(each, node) for each in names]
        if "*" not in name and files == [None]:
            # Rules may leave the include out, as `exists` does for a file that is absent.
            optional = isinstance(item, Table) and "rules" in item.entries
            gaps = self._remarks.unread if optional else self._remarks.unresolved
            hint = "paths start from the root of the repository, and git must not ignore the file"
            gaps.append(Gap(f"the included file {quoted(name)} does not exist", node, hint))
        own = os.path.realpath(node.source.name) if "*" in name else None
        return [file for file in files if file and os.path.realpath(file.name) != own]

    def _may_include(self, file: Source, chain: tuple[str, ...], at: Node) -> bool:
        """Count an include against the limit, even a repeated one. False if it forms a cycle."""
        path = os.path.realpath(file.name)
        if path in chain:
            message = f"the includes form a cycle: {quoted(file.name)} includes itself"
            self._remarks.unresolved.append(Gap(message, at))
            return False
        self._included += 1
        if self._included > MAX_INCLUDES:
            raise over_limit("the includes are", MAX_INCLUDES, "files", at)
        return True


def _input_values(
    declared: dict[str, YamlValue], given: Table | None
) -> dict[str, YamlValue | None]:
    """Each input: what the including file gives, else its default, else None."""
    values: dict[str, YamlValue | None] = {}
    for name, options in declared.items():
        default = options.entries.get("default") if isinstance(options, Table) else None
        entry = (given and given.entries.get(name)) or default
        values[name] = entry.value if entry else None
    for name, options in declared.items():
        if values[name] is not None or not isinstance(options, Table):
            continue
        for rule in flatten(options.get("rules")):
            holds = _holds(rule.text("if"), values) if isinstance(rule, Table) else None
            if holds is not False:  # the first rule that applies gives the default
                values[name] = rule.get("default") if holds and isinstance(rule, Table) else None
                break
    return values


def _holds(condition: str | None, inputs: dict[str, YamlValue | None]) -> bool | None:
    """Evaluate a condition on inputs. None unless it is comparisons joined by `&&` and `||`."""
    if not condition:
        return True
    alternatives = []
    for alternative in condition.split("||"):
        outcomes = []
        for comparison in alternative.split("&&"):
            found = _COMPARISON.fullmatch(comparison[:500].rstrip())
            if not found or not isinstance(value := inputs.get(found[1]), Scalar):
                return None
            outcomes.append((text_of(value) == found[4]) == (found[2] == "="))
        alternatives.append(all(outcomes))
    return any(alternatives)


class Interpolator:
    """Puts each input's value in place of `$[[ inputs.name ]]`."""

    def __init__(
        self, inputs: dict[str, YamlValue | None], remarks: Remarks, budget: Budget
    ) -> None:
        self._inputs, self._remarks, self._budget = inputs, remarks, budget
        self._done: dict[YamlValue, YamlValue] = {}

    def apply(self, value: YamlValue) -> YamlValue:
        if value not in self._done:
            self._done[value] = self._rebuild(value)
        return self._done[value]

    def _rebuild(self, value: YamlValue) -> YamlValue:
        if isinstance(value, Items):
            return Items(value.node, [self.apply(member) for member in value.values])
        if isinstance(value, Table):
            entries = {
                self._fill(name, key) if isinstance(key, Scalar) else name: Entry(
                    key, self.apply(v)
                )
                for name, (key, v) in value.entries.items()
            }
            return Table(value.node, entries, value.parents, value.partial)
        if isinstance(value, Alias) or "$[[" not in value.text:
            return value
        # Alone in its scalar, an input keeps its type: it may be a number or a list.
        whole = _PLACEHOLDER.fullmatch(value.text)
        if whole and not whole[2] and (given := self._inputs.get(whole[1])):
            return given
        return replace(value, text=self._fill(value.text, value), style=value.style or '"')

    def _fill(self, text: str, node: Scalar) -> str:
        def fill(found: re.Match[str]) -> str:
            name, value = found[1], self._inputs.get(found[1])
            if name not in self._inputs and not self._remarks.unread:
                hint = choose_from(name, self._inputs) if self._inputs else ""
                message = f"the header declares no input {quoted(name)}"
                self._remarks.unresolved.append(Gap(message, node, hint))
            if not isinstance(value, Scalar):
                return found[0]
            filled = text_of(value)
            self._budget.spend(len(filled), node)
            for start, length in _TRUNCATE.findall(found[2] or ""):
                filled = filled[int(start) :][: int(length)]
            return filled

        return _PLACEHOLDER.sub(fill, text)
