"""Print results to standard output and messages to standard error, and lay out tables."""

import json
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from matrix.text.problem import InputError, Location, Problem, input_error

# Control codes, and the invisible characters that reorder text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_EXCERPT_COLUMNS = 120
_GAP = "  "
_INDENT = "    "


def printable(text: str) -> str:
    """Escape control codes, so that users' text stays on one line and cannot drive a terminal."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def emit(text: str) -> None:
    """Write a result, as UTF-8 whatever the locale."""
    try:
        sys.stdout.flush()
        remaining = memoryview(text.encode("utf-8", "backslashreplace"))
        while remaining:
            remaining = remaining[sys.stdout.buffer.write(remaining) :]
        sys.stdout.buffer.flush()
    except OSError as error:
        raise output_failure(error) from None


def output_failure(error: OSError) -> InputError:
    return input_error(f"cannot write the output: {error.strerror}", rule="output")


def emit_json(data: object) -> None:
    emit(json.dumps(data, indent=2) + "\n")


def say(line: str) -> None:
    """Write a line to standard error."""
    print(printable(line), file=sys.stderr)


def report(problems: Iterable[Problem]) -> None:
    """Write problems to standard error."""
    sys.stderr.write("".join(format_problem(problem) for problem in problems))


def format_problem(problem: Problem) -> str:
    """Write `file:line:column: severity: message [rule]`, the underlined line, and the hint."""
    place = problem.location
    parts = (place.file, place.line, place.column) if place else ()
    prefix = "".join(f"{part}:" for part in parts if part is not None)
    lines = [f"{prefix} {problem.severity}: {problem.message} [{problem.rule}]".lstrip()]
    if place and place.column and place.excerpt.strip():
        lines += _underlined(place, place.column - 1)
    if problem.hint:
        lines.append(f"      = {problem.hint}")
    return "".join(printable(line) + "\n" for line in lines)


def _underlined(place: Location, start: int) -> list[str]:
    """Quote the problem's line, cut to the part around `start`, with carets under it."""
    first = 0 if start < _EXCERPT_COLUMNS - 20 else start - 40
    shown = place.excerpt[first : first + _EXCERPT_COLUMNS].replace("\t", " ")
    before = printable(shown[: start - first])
    marked = printable(shown[start - first :][: place.width])
    return [f"{place.line:>5} | {shown}", f"      | {' ' * len(before)}{'^' * (len(marked) or 1)}"]


@dataclass(frozen=True, slots=True)
class Column:
    title: str
    cells: Sequence[str]
    right: bool = True  # aligned to the right, as numbers are
    spare: int = 0  # a narrow terminal drops the column with the highest first, and never a 0


def terminal_width() -> int:
    return shutil.get_terminal_size().columns


def paragraph(text: str, indent: str = "") -> list[str]:
    """Wrap text to the terminal. `indent` starts each line after the first."""
    width = min(max(terminal_width(), 40), 100)
    return textwrap.wrap(
        printable(text),
        width,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def table(columns: Sequence[Column]) -> list[str]:
    """Lay out a table that fits the terminal. It drops columns, and never cuts a name.

    Empty columns are left out. If the first is too wide, its cells get lines of their own.
    """
    filled = [column for column in columns if any(column.cells)]
    if not filled:
        return []
    first, *rest = (_padded(column) for column in filled)
    room = terminal_width()
    essential = [column for column in rest if not column.spare]
    if _width([first, *essential]) <= room:
        return _rows(_within([first, *rest], room))
    header, *rows = _rows(_within(rest, room - len(_INDENT)))
    pairs = zip(first.cells, rows, strict=True)
    return [
        _INDENT + header,
        *(line for name, row in pairs for line in (name.strip(), _INDENT + row)),
    ]


def _padded(column: Column) -> Column:
    texts = [printable(text) for text in (column.title, *column.cells)]
    width = max(map(len, texts))
    title, *cells = (text.rjust(width) if column.right else text.ljust(width) for text in texts)
    return Column(title, cells, column.right, column.spare)


def _width(columns: Sequence[Column]) -> int:
    return len(_GAP.join(column.title for column in columns))


def _within(columns: list[Column], room: int) -> list[Column]:
    """Drop spare columns until the rest fit in `room` characters."""
    while _width(columns) > room and (sparest := max(columns, key=lambda c: c.spare)).spare:
        columns = [column for column in columns if column is not sparest]
    return columns


def _rows(columns: Sequence[Column]) -> list[str]:
    lines = zip(*((column.title, *column.cells) for column in columns), strict=True)
    return [_GAP.join(cells).rstrip() for cells in lines]
