"""A repository's `.jobmatrix.yaml`: the paths that `validate` skips, and the rules it ignores."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from matrix.check.rules import NAMES
from matrix.text import yaml
from matrix.text.problem import input_error
from matrix.text.source import read_source, repository_root
from matrix.text.wording import choose_from, quoted

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

SETTINGS_FILE = ".jobmatrix.yaml"
_KEYS = ("exclude", "ignore")


@dataclass(frozen=True, slots=True)
class RepositorySettings:
    root: Path
    exclude: GitIgnoreSpec | None = None
    ignore: frozenset[str] = frozenset()

    def excludes(self, real_path: Path, is_folder: bool = False) -> bool:
        """Whether `exclude` names this path, or it is one of jobmatrix's own."""
        if not real_path.is_relative_to(self.root):
            return False
        relative = real_path.relative_to(self.root)
        if relative.name == SETTINGS_FILE or ".jobmatrix" in relative.parts:
            return True
        name = relative.as_posix() + ("/" if is_folder else "")
        return self.exclude is not None and self.exclude.match_file(name)


class SettingsFinder:
    """Finds the settings that cover a folder, and reads each file of settings once."""

    def __init__(self) -> None:
        self._by_folder: dict[Path, RepositorySettings] = {}

    def covering(self, folder: Path) -> RepositorySettings:
        """The settings of the folder's repository. Raises InputError if they are malformed."""
        if folder not in self._by_folder:
            real = Path(os.path.realpath(folder))
            root = repository_root(real, SETTINGS_FILE) or real
            if root not in self._by_folder:
                self._by_folder[root] = _read_settings(root)
            self._by_folder[folder] = self._by_folder[root]
        return self._by_folder[folder]


def _read_settings(root: Path) -> RepositorySettings:
    if not os.path.lexists(root / SETTINGS_FILE):
        return RepositorySettings(root)
    lists: dict[str, list[yaml.Scalar]] = {key: [] for key in _KEYS}
    for top in yaml.parse_documents(read_source(Path(os.path.relpath(root / SETTINGS_FILE)))):
        if _is_empty(top):
            continue
        if not isinstance(top, yaml.Mapping):
            raise input_error("this must be a mapping of `exclude` and `ignore`", top.location)
        for key, value in top.pairs:
            if (name := getattr(key, "text", "")) not in _KEYS:
                message = f"there is no setting {quoted(name)}"
                raise input_error(message, key.location, hint=choose_from(name, _KEYS))
            lists[name] += _items(name, value)
    for rule in lists["ignore"]:
        if rule.text not in NAMES:
            message, hint = f"there is no rule {quoted(rule.text)}", choose_from(rule.text, NAMES)
            raise input_error(message, rule.location, hint=hint)
    ignore = frozenset(rule.text for rule in lists["ignore"])
    return RepositorySettings(root, _patterns(lists["exclude"]), ignore)


def _is_empty(node: yaml.Node) -> bool:
    return isinstance(node, yaml.Scalar) and not node.text


def _items(key: str, value: yaml.Node) -> list[yaml.Scalar]:
    """The items of a list. A single value stands for a list of one."""
    items = []
    for item in value.items if isinstance(value, yaml.Sequence) else [value]:
        if not isinstance(item, yaml.Scalar):
            hint = "put a pattern that starts with * in quotes"
            raise input_error(f"`{key}` must be a list of text", item.location, hint=hint)
        if item.text:
            items.append(item)
    return items


def _patterns(items: list[yaml.Scalar]) -> GitIgnoreSpec:
    from pathspec import GitIgnoreSpec

    # Git matches nothing with `./runs`, which people write for the root's `runs`.
    lines = [re.sub(r"^\./", "/", item.text) for item in items]
    for item, line in zip(items, lines, strict=True):
        try:
            GitIgnoreSpec.from_lines([line])
        except (ValueError, re.error):
            message, hint = f"{quoted(item.text)} is not a pattern", "write it as in .gitignore"
            raise input_error(message, item.location, hint=hint) from None
    return GitIgnoreSpec.from_lines(lines)
