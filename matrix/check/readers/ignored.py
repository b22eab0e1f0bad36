"""Which files git ignores. They are private to one checkout, so their contents are never shown."""

import re
import subprocess
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from matrix.text.problem import InputError
from matrix.text.source import read_source

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

Ignores = tuple[tuple[Path, "GitIgnoreSpec"], ...]  # each list of patterns, after its folder
_GIT_TIMEOUT_S = 10


def ignores_in(folder: Path) -> Ignores:
    """The patterns that a folder adds: those of its .gitignore, and a repository's own."""
    found = []
    for name in (".git/info/exclude", ".gitignore"):
        try:
            lines = read_source(folder / name).lines
        except InputError:
            continue
        if patterns := tuple(line for line in lines if line and not line.startswith("#")):
            found.append((folder, _compile(patterns)))
    return tuple(found)


@lru_cache(maxsize=256)
def _compile(lines: tuple[str, ...]) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    def is_a_pattern(line: str) -> bool:
        """Whether the line is a sound pattern. Git passes over a broken one."""
        try:
            return bool(GitIgnoreSpec.from_lines([line]).patterns)
        except (ValueError, re.error):
            return False

    return GitIgnoreSpec.from_lines(filter(is_a_pattern, lines))


def is_ignored(path: Path, is_folder: bool, ignores: Ignores) -> bool:
    """Whether the patterns name this path. The nearest list that speaks of it decides."""
    for folder, patterns in reversed(ignores):
        name = path.relative_to(folder).as_posix()
        verdict = patterns.check_file(f"{name}/" if is_folder else name).include
        if verdict is not None:
            return verdict
    return False


def is_private(path: Path, root: Path) -> bool:
    """Whether a file of the project at `root` is ignored or called `.env`, and is not committed."""
    folders = [folder for folder in reversed(path.parents) if folder.is_relative_to(root)]
    ignores = tuple(each for folder in folders for each in ignores_in(folder))
    # `.env` is often in a user's global ignore file, which another machine does not have.
    is_named = path.name == ".env" or is_ignored(path, False, ignores)
    return is_named and not _is_tracked(path)


def _is_tracked(path: Path) -> bool:
    # With fsmonitor on, git would run a program that the repository's own config names.
    git = ["git", "-c", "core.fsmonitor=false", "--literal-pathspecs"]
    try:
        listed = subprocess.run(
            [*git, "ls-files", "--", path.name],
            cwd=path.parent,
            capture_output=True,
            timeout=_GIT_TIMEOUT_S,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return bool(listed.stdout)
