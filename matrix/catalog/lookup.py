"""Load the catalog's data files, and find an entry however its name is typed."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from yaml.constructor import SafeConstructor

from matrix.text.problem import InputError, Problem
from matrix.text.source import Source
from matrix.text.wording import choose_from, quoted
from matrix.text.yaml import Loader

DATA = Path(__file__).parent / "data"


class UnknownName(InputError):
    def __init__(self, kind: str, name: str, choices: list[str]) -> None:
        message = f"unknown {kind} {quoted(name)}"
        super().__init__(Problem("unknown-name", "error", message, hint=choose_from(name, choices)))


def fold(name: str) -> str:
    """Drop a name's case and separators, so that `DGX-1`, `dgx 1` and `dgx1` are equal."""
    return re.sub(r"[\s_.-]", "", name).lower()


@cache
def _nodes(file: str) -> dict[str, Any]:
    """The entries of `data/<file>.yaml`, parsed but not built: a run needs few of them."""
    root: Any = yaml.compose((DATA / f"{file}.yaml").read_bytes(), Loader)
    return {key.value: node for key, node in root.value}


@cache
def _entry(file: str, name: str) -> Any:
    return SafeConstructor().construct_document(_nodes(file)[name])


@cache
def entries(file: str) -> Mapping[str, Any]:
    return {name: _entry(file, name) for name in _nodes(file)}


@cache
def _names(file: str) -> dict[str, str]:
    names: dict[str, str] = {}
    for name, node in _nodes(file).items():
        lists = (value.value for key, value in node.value if key.value == "aliases")
        aliases = [alias.value for listed in lists for alias in listed]
        names |= {fold(spelling): name for spelling in (name, *aliases)}
    return names


def canonical_name(file: str, name: str) -> str | None:
    return _names(file).get(fold(name))


def find_entry(file: str, kind: str, name: str) -> tuple[str, dict[str, Any]]:
    """An entry's own name and its fields, less its aliases. Raises UnknownName."""
    found = canonical_name(file, name)
    if found is None:
        raise UnknownName(kind, name, list(_nodes(file)))
    return found, {key: value for key, value in _entry(file, found).items() if key != "aliases"}


def workload_names() -> list[str]:
    """The names of the specs that ship with the tool."""
    return sorted(path.stem for path in DATA.glob("workloads/*.yaml"))


def find_workload(name: str) -> Source | None:
    for known in workload_names():
        if fold(known) == fold(name):
            return Source(known, (DATA / f"workloads/{known}.yaml").read_text(encoding="utf-8"))
    return None
