"""A job's variables, as it receives them."""

import re

from matrix.check.readers.description import Gap, Value
from matrix.check.readers.gitlab.merges import Remarks
from matrix.check.readers.gitlab.values import Entry, Table, is_null, text_of
from matrix.text.limits import MAX_EXPANDED_CHARACTERS, MAX_VARIABLE_DEPTH
from matrix.text.source import Budget, Span, over_limit
from matrix.text.yaml import Alias, Node, Scalar

_USE = re.compile(r"\$\$|\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)\}|%([A-Za-z_]\w*)%", re.ASCII)


class VariableReader:
    def __init__(self, remarks: Remarks) -> None:
        self._remarks = remarks
        self._read: dict[Entry, Value | None] = {}
        self._literal: set[Span] = set()  # the names with `expand: false`
        self._pending: set[str] = set()  # the variables of one job that are still to be expanded
        self._characters = Budget("variables", MAX_EXPANDED_CHARACTERS, "characters")
        self._uses = Budget("variables", unit="uses")

    def read(self, table: Table | None, extended: bool = False) -> dict[str, Value]:
        """Read a `variables` block. A null is empty, but under `extends` it drops the name."""
        if not table:
            return {}
        variables = {}
        for name, entry in table.entries.items():
            if (variable := self._read.get(entry)) is None:
                variable = self._read[entry] = self._variable(name, entry)
            if variable and not (extended and not variable.text and is_null(entry.value)):
                variables[name] = variable
        return variables

    def _variable(self, name: str, entry: Entry) -> Value | None:
        key, value = entry
        if type(value) is Scalar:
            return variable_of(name, key, value)
        expands = True
        if isinstance(value, Table) and "description" in value.entries and not value.text("value"):
            # A blank in the form that GitLab shows before a run.
            return Value(name, f"${{{name}}}", value.node, key, known=False)
        if isinstance(value, Table) and "value" in value.entries:
            expands = value.text("expand") != "false"
            value = value.entries["value"].value
        if isinstance(value, Alias):
            return Value(name, f"${{*{value.name}}}", value, key, known=False)
        if not isinstance(value, Scalar):
            return None
        variable = variable_of(name, key, value)
        if variable.formula is None or expands:
            return variable
        self._literal.add(key)
        return variable._replace(formula=variable.text.replace("$", "$$"))

    def expand(self, variables: dict[str, Value]) -> None:
        """Fill in each `$NAME`. One that the file does not set is left as it is written."""
        names = [n for n, v in variables.items() if v.formula and v.key not in self._literal]
        self._pending = set(names)
        for name in names:
            self._expand(name, variables, ())

    def _expand(self, name: str, variables: dict[str, Value], chain: tuple[str, ...]) -> Value:
        variable = variables[name]
        if name not in self._pending:
            return variable
        if len(chain) > MAX_VARIABLE_DEPTH:
            raise over_limit(
                "the chain of variables is", MAX_VARIABLE_DEPTH, "levels", variable.place
            )
        chain = (*chain, name)
        # Python does more for a use than for a value, so each is paid for several times over.
        self._uses.spend(5 * (variable.text.count("$") + variable.text.count("%")), variable.place)
        self._characters.spend(len(variable.text), variable.place)

        def fill(found: re.Match[str]) -> str:
            nonlocal variable
            used = found[found.lastindex or 0]
            if used == "$$":
                return "$"
            if used == name or used not in variables:  # `PATH: $PATH:bin` uses the runner's
                return found[0]
            if used in chain:
                cycle = " -> ".join((*chain[chain.index(used) :], used))
                self._remarks.unresolved.append(
                    Gap(f"variables form a cycle: {cycle}", variable.place)
                )
                return found[0]
            value = self._expand(used, variables, chain)
            self._characters.spend(len(value.text), variable.place)
            if value.swept:
                variable = variable._replace(swept=True)
            return value.text

        text = _USE.sub(fill, variable.text)
        variables[name] = variable._replace(text=text, known=_is_known(text))
        self._pending.remove(name)
        return variables[name]


def variable_of(name: str, key: Node, value: Scalar, swept: bool = False) -> Value:
    text = text_of(value)
    if "$" in text or "%" in text:
        return Value(name, text, value, key, _is_known(text), swept=swept, formula=text)
    return Value(name, text, value, key, "`" not in text, value.is_verbatim, swept)


def _is_known(text: str) -> bool:
    return "$" not in text and "`" not in text
