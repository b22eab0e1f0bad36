"""The files that a CI file or a script may reach: those of its own project, and no others."""

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from matrix.check.readers.ignored import is_private
from matrix.text.limits import MAX_FILE_BYTES, MAX_GLOB_FILES
from matrix.text.problem import InputError, input_error
from matrix.text.source import Source, Span, over_limit, read_source, repository_root
from matrix.text.wording import quoted
from matrix.text.yaml import Node, parse_documents


class Project:
    def __init__(self, main: Source, edited: Mapping[str, Source], folder: Path | None) -> None:
        """`edited` stands in for files on disk, by real path, while repairs are tried out."""
        self.main, self._edited, self._folder = main, edited, folder
        self._read: dict[Path, Source] = {Path(os.path.realpath(main.name)): main}
        self._found: dict[Path, Source | None] = {}
        self._parsed: dict[Source, list[Node]] = {}
        self._characters = len(main.text)

    @cached_property
    def root(self) -> Path:
        """The repository's root; or else the folder that was given, or the file's own folder."""
        start = Path(os.path.realpath(Path(self.main.name).parent))
        return repository_root(start, ".gitlab-ci.yml") or Path(
            os.path.realpath(self._folder or start)
        )

    def holds(self, name: str) -> bool:
        return "\0" not in name and self._real(name).is_relative_to(self.root)

    def read(self, name: str, asked_at: Span) -> Source | None:
        """A file by its path from the root, or None if there is none or git ignores it."""
        self._confine(name, asked_at)
        path = self._real(name)
        if path not in self._read:
            # Path.is_file raises on a long name.
            if not os.path.isfile(path) or is_private(path, self.root):  # noqa: PTH113
                return None
            source = self._edited.get(str(path)) or read_source(Path(os.path.relpath(path)))
            self._read[path] = source
            self._characters += len(source.text)
            if self._characters > MAX_FILE_BYTES:
                raise over_limit("the included files are", MAX_FILE_BYTES, "bytes", asked_at)
        return self._read[path]

    def find(self, path: Path) -> Source | None:
        """A file that a script names. None unless it is text inside the project."""
        if path not in self._found:
            self._found[path] = None
            with suppress(InputError, ValueError):  # a binary file, or a name with a NUL in it
                if (real := Path(os.path.realpath(path))).is_relative_to(self.root):
                    name = real.relative_to(self.root).as_posix()
                    self._found[path] = self.read(name, Span(self.main, 0, 0))
        return self._found[path]

    def private_text(self, path: Path) -> str | None:
        """The text of a file that git ignores. Only the names in it may be used, and no value."""
        with suppress(InputError, ValueError):
            real = Path(os.path.realpath(path))
            is_a_file = real.is_relative_to(self.root) and os.path.isfile(real)  # noqa: PTH113
            if is_a_file and is_private(real, self.root):
                return read_source(real).text
        return None

    @property
    def sources(self) -> list[Source]:
        """The main file, then each that has been read."""
        return list(dict.fromkeys((self.main, *self._read.values())))

    def parse_yaml(self, source: Source) -> list[Node]:
        """Parse a file once, however many readers look at it."""
        if source not in self._parsed:
            self._parsed[source] = parse_documents(source)
        return self._parsed[source]

    def glob(self, pattern: str, asked_at: Span) -> list[str]:
        """The files that a wildcard matches. As in GitLab, only `**` crosses folders."""
        pattern = pattern.lstrip("/").removeprefix("./")
        folder = pattern.partition("*")[0].rpartition("/")[0]
        self._confine(folder, asked_at)
        names, seen = [], 0
        for parent, folders, files in os.walk(self.root / folder):
            prefix = Path(parent).relative_to(self.root)
            deeper = "**" in pattern or len(prefix.parts) < pattern.count("/")
            folders[:] = [name for name in folders if deeper and name != ".git"]
            if (seen := seen + len(files) + 1) > MAX_GLOB_FILES:
                raise over_limit("this wildcard searches", MAX_GLOB_FILES, "files", asked_at)
            names += [(prefix / f).as_posix() for f in files if f.endswith((".yml", ".yaml"))]
        return sorted(name for name in names if _matches(pattern, name))

    def _confine(self, name: str, asked_at: Span) -> None:
        if not self.holds(name):
            hint = "an include cannot follow `..` or a link out of the repository"
            message = f"{quoted(name)} is outside the project"
            raise input_error(message, asked_at.location, hint=hint, rule="include")

    def _real(self, name: str) -> Path:
        return Path(os.path.realpath(self.root / name.lstrip("/")))


def _matches(pattern: str, name: str) -> bool:
    """Whether a name matches a wildcard. A regular expression could backtrack for hours here."""
    ends = {0}
    for token in pattern.replace("**", "\0"):
        if token == "\0":
            ends = set(range(min(ends), len(name) + 1))
        elif token == "*":
            for at, letter in enumerate(name):
                if at in ends and letter != "/":
                    ends.add(at + 1)
        elif not (ends := {at + 1 for at in ends if name[at : at + 1] == token}):
            return False
    return len(name) in ends


def is_pipeline_name(name: str) -> bool:
    """Whether a file's name says that it is a GitLab pipeline."""
    return name.endswith((".gitlab-ci.yml", ".gitlab-ci.yaml"))
