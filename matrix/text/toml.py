"""TOML as written, in the same tree as YAML. The standard parser keeps no positions."""

import tree_sitter
import tree_sitter_toml

from matrix.text.problem import input_error
from matrix.text.source import Source, Span
from matrix.text.yaml import Mapping, Node, Scalar, Sequence


def parse_toml(source: Source) -> Mapping:
    """Read a TOML file, leaving its dotted keys whole. Raises InputError on bad syntax."""
    # One byte a character, so that the tree's offsets are those of the text.
    data = source.text.encode("ascii", "replace") + b"\n"
    parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_toml.language()))
    root = node = parser.parse(data).root_node
    if root.has_error:
        while not node.is_error and (inner := [c for c in node.children if c.has_error]):
            node = inner[0]
        place = Span(source, node.start_byte, node.start_byte).location
        hint = "each line is a [table] or key = value, with text in quotes"
        raise input_error("not valid TOML", place, hint=hint, rule="syntax")
    return _table(source, root, 0)


def _table(source: Source, table: tree_sitter.Node, depth: int) -> Mapping:
    mapping = Mapping(source, table.start_byte, table.end_byte, None, None)
    for node in table.named_children:
        if node.type in ("pair", "table"):
            key, *rest = node.named_children
            name = Span(source, key.start_byte, key.end_byte).written.replace('"', "")
            value = _value(source, rest[0] if node.type == "pair" else node, depth + 1)
            mapping.items += (
                Scalar(source, key.start_byte, key.end_byte, None, None, name, ""),
                value,
            )
    return mapping


def _value(source: Source, node: tree_sitter.Node, depth: int) -> Node:
    place = (source, node.start_byte, node.end_byte, None, None)
    if node.type in ("table", "inline_table") and depth < 20:
        return _table(source, node, depth)
    if node.type in ("array", "inline_table"):
        return Sequence(*place)
    text = source.text[node.start_byte : node.end_byte]
    quote = text[0] if node.type == "string" else ""
    return Scalar(*place, text.strip(quote), quote)
