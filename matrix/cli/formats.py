"""Markdown, CSV, JUnit and images, as several commands write them. Users' text stays text."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree

from matrix.cli.output import Column, printable
from matrix.cli.overwriting import refuse_foreign_file
from matrix.text.problem import Location, Problem, input_error

_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$@#!]")
_PLAIN_NAME = re.compile(r"[\w.+-]+", re.ASCII)
_IMAGE_FORMATS = ("png", "svg")
_IMAGE_MARK = "Drawn by jobmatrix"  # in its metadata, so that a later plot may replace it
# Users' names are text, not formulas; and the same figures give the same bytes.
_STYLE = {"text.parse_math": False, "svg.hashsalt": "jobmatrix", "font.size": 10}


def markdown_text(text: str) -> str:
    """Escape text so that Markdown shows it as it is."""
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def markdown_table(columns: Sequence[Column]) -> str:
    """Write columns as a Markdown table, without the empty ones."""
    columns = [column for column in columns if any(column.cells)]
    # In code spans the underscores of job names stay readable.
    cells = [
        [
            f"`{cell}`"
            if column.title == "job" and _PLAIN_NAME.fullmatch(cell)
            else markdown_text(cell)
            for cell in column.cells
        ]
        for column in columns
    ]
    rows: list[Iterable[str]] = [
        [markdown_text(column.title) for column in columns],
        ["--:" if column.right else ":--" for column in columns],
        *zip(*cells, strict=True),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_spreadsheet_safe, row) for row in rows)
    return text.getvalue()


def _spreadsheet_safe(value: object) -> object:
    """Put a quote before text that a spreadsheet would run as a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def junit_xml(
    name: str,
    cases: Mapping[tuple[str, str], Sequence[Problem]],
    failing: Sequence[str],
    skipped: Sequence[str] = (),
) -> str:
    """Write a JUnit report. `cases` holds the problems of each test, by its class and name.

    A problem fails its test if its severity is among `failing`.
    """
    suite = ElementTree.Element("testsuite", name=name, tests=str(len(cases)))
    for (group, title), problems in cases.items():
        case = ElementTree.SubElement(suite, "testcase", classname=_xml(group), name=_xml(title))
        text = "\n".join(_xml(_one_line(problem)) for problem in problems)
        if first := next((p for p in problems if p.severity in failing), None):
            attributes = {"message": _xml(first.message), "type": first.rule}
            ElementTree.SubElement(case, "failure", attributes).text = text
        elif title in skipped:
            ElementTree.SubElement(case, "skipped")
        elif problems:
            ElementTree.SubElement(case, "system-out").text = text
    suite.attrib |= {"failures": str(len(suite.findall("testcase/failure"))), "errors": "0"}
    root = ElementTree.Element("testsuites", suite.attrib)
    root.append(suite)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _one_line(problem: Problem) -> str:
    place = problem.location
    where = f"{place.file}:{place.line}: " if place and place.line else ""
    return f"{where}{problem.severity}: {problem.full_message} [{problem.rule}]"


def _xml(text: str) -> str:
    """Remove the characters that XML cannot hold."""
    return printable(text).replace("\ufffe", "").replace("\uffff", "")


def check_plot_file(path: Path) -> str:
    """Check that a plot may be written to `path`, and return its format. Raises InputError."""
    if (suffix := path.suffix.lower().removeprefix(".")) not in _IMAGE_FORMATS:
        raise input_error("--plot writes .png or .svg files", Location(str(path)), rule="usage")
    refuse_foreign_file(path, "--plot", _IMAGE_MARK)
    return suffix


def plots(path: Path, title: str, panels: int, draw: Callable[..., None]) -> bytes:
    """Draw panels, two a row, in the format that `path` asks for. `draw` gets their axes."""
    suffix = check_plot_file(path)
    try:
        import matplotlib
        from matplotlib.figure import Figure
    except ImportError:
        hint = 'install the extra: pip install ".[plot]" in a clone, or pip install matplotlib'
        raise input_error("--plot needs matplotlib", hint=hint, rule="usage") from None
    with matplotlib.rc_context(_STYLE):
        rows = (panels + 1) // 2
        figure = Figure(figsize=(10, 4 * rows), layout="constrained")
        all_axes = figure.subplots(rows, min(panels, 2), squeeze=False).flatten()
        draw(*all_axes)
        for axes in all_axes:
            axes.grid(alpha=0.25)
            axes.spines[["top", "right"]].set_visible(False)
        figure.suptitle(printable(title))
        image = io.BytesIO()
        metadata = (
            {"Date": None, "Creator": _IMAGE_MARK} if suffix == "svg" else {"Software": _IMAGE_MARK}
        )
        figure.savefig(image, format=suffix, dpi=110, metadata=metadata)
    return image.getvalue()
