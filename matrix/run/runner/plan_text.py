"""Write a launch plan as the lines of a generated file, and read it back.

Each line is a field's name and, from a fixed column, its value. A field may take several lines.
Where the jobs of a pipeline differ, the lines under `[PHASE=2]` are for those with that variable.
"""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any

from .plan import LaunchPlan
from .system import Refused

PLAN_VARIABLE = "JOBMATRIX_PLAN"  # picks a section where no other variable tells jobs apart
OPTIONS_VARIABLE = "JOBMATRIX_OPTIONS"  # one pipeline job's own options for its back end

_DEFAULTS = LaunchPlan()
_FIELDS = [field.name for field in fields(LaunchPlan)]
_COLUMN = 14
_ROW_WIDTH = 84
_PLAIN_WORD = re.compile(r"[\w@%+=:,./${}-]+", re.ASCII)
_SECTION = re.compile(r"\[(\w+)=(.*)\]")

# A field's value, or one entry of a field that is a mapping, by the field's name and the key.
Entries = dict[tuple[str, str], Any]


def plan_text(plan: LaunchPlan) -> str:
    return "".join(_lines(_entries(plan)))


def shared_plan_text(
    plans: Sequence[LaunchPlan], selectors: Mapping[str, Sequence[str]]
) -> tuple[str, list[str]]:
    """Write many jobs' plans as one text. Also returns each job's value of PLAN_VARIABLE.

    `selectors` holds each job's value of the variables that may name a section.
    """
    jobs = [_entries(plan) for plan in plans]
    common: Entries = {}
    sections: dict[tuple[str, str], Entries] = {}
    rest: list[Entries] = [{} for _ in jobs]
    for key in dict.fromkeys(key for job in jobs for key in job):
        column = [job.get(key) for job in jobs]
        selector = next((n for n, values in selectors.items() if _determines(values, column)), None)
        if len(set(column)) == 1:
            common[key] = column[0]
        elif selector:
            for name, value in zip(selectors[selector], column):
                sections.setdefault((selector, name), {})[key] = value
        else:
            for entries, value in zip(rest, column):
                entries[key] = value
    numbers: dict[tuple[Any, ...], str] = {}
    labels = [""] * len(jobs)
    for index, entries in enumerate(rest):
        if entries:
            labels[index] = numbers.setdefault(tuple(entries.values()), str(len(numbers) + 1))
            sections[PLAN_VARIABLE, labels[index]] = entries
    lines = list(_lines(common))
    for (selector, name), entries in sections.items():
        lines += [f"[{selector}={_escaped(name)}]\n", *_lines(entries)]
    return "".join(lines), labels


def _determines(selector: Sequence[str], column: Sequence[object]) -> bool:
    """Whether jobs that share the selector's value always share the column's value too."""
    return len(set(zip(selector, column))) == len(set(selector))


def _entries(plan: LaunchPlan) -> Entries:
    entries: Entries = {}
    for name in _FIELDS:
        value = getattr(plan, name)
        if isinstance(value, Mapping):
            entries.update({(name, key): text for key, text in value.items()})
        elif value != getattr(_DEFAULTS, name):
            entries[name, ""] = value
    return entries


def _lines(entries: Entries) -> Iterator[str]:
    for name in _FIELDS:
        own = {key: v for (field, key), v in entries.items() if field == name and v is not None}
        value = own[""] if "" in own else tuple(f"{key}={text}" for key, text in own.items())
        if isinstance(value, tuple):
            rows = list(_rows_of_words(value))
        else:
            rows = ["yes"] if value is True else str(value).split("\n")
        yield from (f"{name:<{_COLUMN}}{_escaped(row)}".rstrip() + "\n" for row in rows)


def _rows_of_words(words: Sequence[str]) -> Iterator[str]:
    """Fill rows, and keep each flag on one row with its value."""
    groups: list[list[str]] = []
    for word in words:
        quoted = word if _PLAIN_WORD.fullmatch(word) else shlex.quote(word)
        if groups and groups[-1][-1].startswith("--") and not word.startswith("--"):
            groups[-1].append(quoted)
        else:
            groups.append([quoted])
    row = ""
    for group in map(" ".join, groups):
        if row and len(row) + len(group) >= _ROW_WIDTH:
            yield row
            row = ""
        row = f"{row} {group}" if row else group
    if row:
        yield row


def _escaped(row: str) -> str:
    """Quote a row as JSON if an editor, YAML or `parse_plan` would change its bare text."""
    is_safe = row.isprintable() and row == row.rstrip() and not row.startswith('"')
    return row if is_safe else json.dumps(row)


def _unescaped(row: str) -> str:
    return str(json.loads(row)) if row.startswith('"') else row


def parse_plan(text: str, variables: Mapping[str, str]) -> LaunchPlan:
    """Read the plan of the job that has these variables."""
    try:
        rows = _rows_for(text, variables)
        return LaunchPlan(**{name: _value(name, own) for name, own in rows.items()})
    except ValueError as error:
        raise Refused(f"the job's plan is damaged ({error}); render its file again") from None


def _rows_for(text: str, variables: Mapping[str, str]) -> dict[str, list[str]]:
    """Collect each field's rows, from the sections that apply to these variables."""
    rows: dict[str, list[str]] = {}
    choices: dict[str, list[str]] = {}
    applies = True
    for line in filter(None, text.split("\n")):
        if section := _SECTION.fullmatch(line):
            selector, value = section[1], _unescaped(section[2])
            choices.setdefault(selector, []).append(value)
            applies = variables.get(selector) == value
        elif (name := line[:_COLUMN].strip()) not in _FIELDS:
            raise ValueError(f"this runner knows no field {name!r}")
        elif applies:
            rows.setdefault(name, []).append(_unescaped(line[_COLUMN:]))
    for selector, values in choices.items():
        if variables.get(selector) not in values:
            raise Refused(
                f"{selector} is {variables.get(selector, 'not set')}, but the file was rendered "
                f"for {', '.join(values)}; change the spec and render it again"
            )
    return rows


def _value(name: str, rows: Sequence[str]) -> Any:
    default = getattr(_DEFAULTS, name)
    if isinstance(default, str):
        return "\n".join(rows)
    if isinstance(default, bool):
        return rows[-1] == "yes"
    if isinstance(default, int):
        return int(rows[-1])
    words = tuple(word for row in rows for word in shlex.split(row))
    return words if isinstance(default, tuple) else dict(word.split("=", 1) for word in words)
