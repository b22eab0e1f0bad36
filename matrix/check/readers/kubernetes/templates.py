"""Parse a manifest that Helm, Jinja or envsubst has yet to fill in.

Each placeholder is hidden from the YAML parser behind as many harmless characters, so that every
position stays true, and is then put back in the value that holds it.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from matrix.check.readers.project import Project
from matrix.text.problem import InputError, input_error
from matrix.text.source import Source, Span, over_limit
from matrix.text.yaml import Mapping, Node, Scalar, Sequence, parse_documents

# The tag that a value gets here if a template's condition or loop decides it.
CONDITIONAL = "conditional"
EXPRESSION = re.compile(r"\{\{(?:(?!\{\{).){0,2000}?\}\}|\{%[^{%]{0,2000}%\}", re.DOTALL)
_COMMENT = r"(?<!\S)\{#[^{#]{0,2000}#\}"
_PLACEHOLDER = re.compile(rf"{EXPRESSION.pattern}|{_COMMENT}|\$\{{\w+\}}", re.DOTALL)
_OPENS = re.compile(r"\{[{%][-+\s]*(?:if|range|with|define|block|for|macro|raw)\b")
_CLOSES = re.compile(r"\{[{%][-+\s]*end")
_INSERTS_YAML = re.compile(r"toYaml|toJson|tojson|to_\w*yaml|indent\b")

# A placeholder's first character numbers it, in a range that Unicode leaves for private use.
_FIRST_NUMBER, _MOST_PLACEHOLDERS = 0xF0000, 60_000
_EXPRESSION_FILL, _VARIABLE_FILL = "\ue000", "\ue001"
_HIDDEN = re.compile(f"([\U000f0000-\U000ffffd])[{_EXPRESSION_FILL}{_VARIABLE_FILL}]+")
_ONLY_EXPRESSIONS = re.compile(
    f"^[ \t]*(?:[\U000f0000-\U000ffffd]{_EXPRESSION_FILL}+[ \t]*)+(?=\r?$)", re.MULTILINE
)


class Parsed(NamedTuple):
    root: Node
    is_whole: bool  # False if a template may add keys or items to it, or take some away


def parse_template(source: Source, project: Project) -> list[Parsed]:
    """The documents of a manifest, whether or not it is a template. Raises InputError."""
    placeholders = list(_PLACEHOLDER.finditer(source.text))
    if not placeholders:
        return [Parsed(root, True) for root in project.parse_yaml(source)]
    if len(placeholders) > _MOST_PLACEHOLDERS:
        raise over_limit("the template is", _MOST_PLACEHOLDERS, "placeholders", Span(source, 0, 0))
    originals = {chr(_FIRST_NUMBER + n): found[0] for n, found in enumerate(placeholders)}
    numbers = iter(originals)

    def hide(found: re.Match[str]) -> str:
        fill = _VARIABLE_FILL if found[0].startswith("$") else _EXPRESSION_FILL
        return next(numbers).ljust(len(found[0]), fill)

    text = _PLACEHOLDER.sub(hide, source.text)
    # A line that holds only expressions, such as `{{- if .Values.gpu }}`, is no YAML at all.
    # It becomes empty lines, since spaces would set the indentation of a block of text.
    directives = [found.start() for found in _ONLY_EXPRESSIONS.finditer(text)]
    text = _ONLY_EXPRESSIONS.sub(lambda found: "\n" * len(found[0]), text)
    blocks = _blocks(placeholders)
    controls = [found.start() for found in placeholders if _OPENS.match(found[0])]
    deciding = sorted(directives + controls)
    documents = []
    for root in _parse(source, text):
        inner = _InnerBlocks(blocks, root)
        for node in _nodes(root):
            node.source = source
            if isinstance(node, Scalar):
                end = node.start + len(text[node.start : node.end].rstrip())
                if _has_any(deciding, node.start, end) or inner.holds(node.start):
                    node.tag = CONDITIONAL
                node.text = _HIDDEN.sub(lambda found: originals.get(found[1], found[0]), node.text)
        inserts = any(map(_INSERTS_YAML.search, EXPRESSION.findall(root.written)))
        documents.append(Parsed(root, not (inserts or _has_any(deciding, root.start, root.end))))
    return documents


def _parse(source: Source, text: str) -> list[Node]:
    hidden = Source(source.name, text)
    try:
        return parse_documents(hidden)
    except InputError as error:
        problem = error.problems[0]
        place = problem.location
        if place and place.line and place.column:
            line_start = hidden.line_starts[min(place.line, len(hidden.line_starts)) - 1]
            at = min(line_start + place.column - 1, len(text))
            place = Span(source, at, at).location
        hint = "if it is a template, fill it in first: helm template CHART | jobmatrix validate -"
        raise input_error(problem.message, place, hint=hint, rule=problem.rule) from None


def _nodes(node: Node) -> Iterator[Node]:
    yield node
    if isinstance(node, Mapping | Sequence):
        for item in node.items:
            yield from _nodes(item)


def _has_any(offsets: list[int], start: int, end: int) -> bool:
    return bisect_left(offsets, start) < bisect_left(offsets, end)


def _blocks(placeholders: list[re.Match[str]]) -> list[tuple[int, int]]:
    """Where each condition and loop starts and ends, in the order of the starts."""
    open_at, blocks = [], []
    for found in placeholders:
        if _OPENS.match(found[0]):
            open_at.append(found.start())
        elif _CLOSES.match(found[0]) and open_at:
            blocks.append((open_at.pop(), found.end()))
    return sorted(blocks)


class _InnerBlocks:
    """The blocks that start inside a document. One around the whole of it decides no value."""

    def __init__(self, blocks: list[tuple[int, int]], root: Node) -> None:
        self._outermost: list[tuple[int, int]] = []
        for block in blocks[bisect_left(blocks, (root.start,)) : bisect_left(blocks, (root.end,))]:
            if not self._outermost or block[0] >= self._outermost[-1][1]:
                self._outermost.append(block)

    def holds(self, offset: int) -> bool:
        before = bisect_right(self._outermost, offset, key=lambda block: block[0])
        return before > 0 and offset < self._outermost[before - 1][1]
