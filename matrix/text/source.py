"""A user's file as text, however it was saved; places in it, and limits on what it grows to."""

from __future__ import annotations

import json
import os
import re
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from matrix.text.limits import MAX_EXPANDED_VALUES, MAX_FILE_BYTES
from matrix.text.problem import InputError, Location, input_error

_YAML_LINE_END = re.compile("\r\n|[\n\r\x85\u2028\u2029]")


@dataclass(frozen=True)
class Source:
    """A file's text. It keeps its line ends and encoding, so an edit changes no other byte."""

    name: str
    text: str
    encoding: str = "utf-8"
    mark: bytes = b""  # the byte order mark

    @cached_property
    def lines(self) -> list[str]:
        return _YAML_LINE_END.split(self.text)

    def locate(self, line: int, column: int, width: int = 1) -> Location:
        excerpt = self.lines[line - 1] if line <= len(self.lines) else ""
        return Location(self.name, line, column, width, excerpt)

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *(found.end() for found in _YAML_LINE_END.finditer(self.text))]

    def encode(self, text: str) -> bytes:
        if self.mark.endswith(b"\xfe\xff"):  # Python would write its own byte order
            return self.mark + text.encode(f"{self.encoding}-be")
        return text.encode(self.encoding)


@dataclass(slots=True, eq=False)
class Span:
    """Some characters of a file."""

    source: Source
    start: int
    end: int

    @property
    def written(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def line(self) -> int:
        return bisect_right(self.source.line_starts, self.start)

    @property
    def column(self) -> int:
        return self.start - self.source.line_starts[self.line - 1] + 1

    @property
    def location(self) -> Location:
        return self.source.locate(self.line, self.column, max(self.end - self.start, 1))

    def contains(self, other: Span) -> bool:
        return other.source is self.source and self.start <= other.start <= other.end <= self.end


def read_source(path: Path, limit: int = MAX_FILE_BYTES) -> Source:
    place = Location(str(path))
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise unreadable(error, place) from None
    except ValueError:
        raise input_error("this is not a file name", place) from None
    return decode_source(str(path), data, limit)


def unreadable(error: OSError, place: Location) -> InputError:
    if isinstance(error, IsADirectoryError):
        return input_error("this is a directory", place, hint="name a file in it")
    if isinstance(error, FileNotFoundError):
        return input_error("no such file", place)
    return input_error(f"cannot read the file: {error.strerror}", place)


def detect_encoding(start: bytes) -> str:
    """Tell UTF-8, 16 or 32 from a file's first bytes, with or without a byte order mark."""
    return json.detect_encoding(start)


def decode_source(name: str, data: bytes, limit: int = MAX_FILE_BYTES) -> Source:
    if len(data) > limit:
        message = f"the file is over the size limit of {limit // 2**20} MiB"
        raise input_error(message, Location(name), rule="limit")
    encoding = detect_encoding(data)
    try:
        return Source(name, data.decode(encoding), encoding, data[: len("".encode(encoding))])
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        message = f"byte 0x{error.object[error.start]:02x} is not {error.encoding.upper()} text"
        raise input_error(message, Location(name, line), hint="save the file as UTF-8") from None


def repository_root(folder: Path, *other_marks: str) -> Path | None:
    """The nearest folder, from this one up, that holds `.git` or another of these names."""
    for each in (folder, *folder.parents):
        if any(os.path.lexists(each / mark) for mark in (".git", *other_marks)):
            return each
    return None


def over_limit(what: str, limit: int, unit: str, place: Span) -> InputError:
    return input_error(f"{what} over the limit of {limit:,} {unit}", place.location, rule="limit")


class Budget:
    """Limits the work that a small file can cause. Call `spend` before doing the work."""

    def __init__(self, what: str, limit: int = MAX_EXPANDED_VALUES, unit: str = "values") -> None:
        self._what, self._limit, self._unit = what, limit, unit
        self.spent = 0

    def spend(self, amount: int, place: Span) -> None:
        self.spent += amount
        if self.spent > self._limit:
            raise over_limit(f"{self._what} expand to", self._limit, self._unit, place)
