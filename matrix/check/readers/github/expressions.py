"""GitHub's `${{ }}` expressions, as far as the workflow itself settles them."""

import re
from collections.abc import Mapping

from matrix.check.readers.fields import Field, substitute, unknown
from matrix.check.readers.shell.text import KNOWN, Piece, Text, doubt_of, known, shown
from matrix.text.source import Budget, Span

# By dotted name in lower case, such as `matrix.nodes`: GitHub ignores case in them.
Context = Mapping[str, Text]

_EXPRESSION = re.compile(r"\$\{\{((?:(?!\$\{\{).){0,2000}?)\}\}", re.DOTALL)
_STRING = re.compile(r"'((?:[^']|'')*)'")
_BARE_LITERAL = re.compile(r"-?\d[\d.e-]*|true|false")
_WHOLE_NUMBER = re.compile(r"([0-9]{1,15})(?:\.0*)?(?:[eE]\+?([0-9]))?")
_FALSE = ("", "0", "false")


def text_of(written: Field) -> Text:
    """A value as GitHub passes it on: an unquoted `010`, `10.0` or `1e1` becomes `10`."""
    scalar = written.scalar
    if scalar and not scalar.style and (found := _WHOLE_NUMBER.fullmatch(scalar.text)):
        return (Piece(str(int(found[1]) * 10 ** int(found[2] or 0)), scalar),)
    return written.shell_text


def expand(text: Text, context: Context, budget: Budget) -> Text:
    """Fill in each expression. One that is not understood stays as written, and is unknown."""

    def replace(found: re.Match[str], place: Span) -> Text:
        value = _first_true(found[1], place, context) or unknown(found[0], place)
        budget.spend(len(value) + len(text) // 8 + len(shown(value)) // 50, place)
        return value

    return substitute(text, _EXPRESSION, replace)


def _first_true(expression: str, place: Span, context: Context) -> Text | None:
    """The value of a name or a literal, or of `a || b`."""
    *choices, last = [_operand(each, place, context) for each in expression.split("||")]
    for choice in choices:
        if choice is None or known(choice) not in _FALSE:
            return choice
    return last


def _operand(expression: str, place: Span, context: Context) -> Text | None:
    expression = expression.strip()
    if string := _STRING.fullmatch(expression):
        return (Piece(string[1].replace("''", "'"), place),)
    if _BARE_LITERAL.fullmatch(expression):
        return (Piece(expression, place),)
    return context.get(expression.lower().replace("github.event.inputs.", "inputs."))


def holds(condition: Field, context: Context, outside_matrix: bool | None = None) -> bool | None:
    """Whether an `if` is true. None unless comparisons, joined by `&&` and `||`, settle it.

    `outside_matrix` stands for each unsettled part that does not name the matrix.
    """

    def outcome(part: str) -> bool | None:
        found = None if "(" in part else _term(part, condition.place, context)
        return outside_matrix if found is None and "matrix" not in part else found

    expression = condition.text.strip().removeprefix("${{").removesuffix("}}")
    if not expression:
        return True
    if "(" in expression.replace("()", ""):
        return outcome(expression)
    outcomes = []
    for alternative in expression.split("||"):
        terms = [outcome(each) for each in alternative.split("&&")]
        outcomes.append(False if False in terms else None if None in terms else True)
    return True if True in outcomes else None if None in outcomes else False


def _term(expression: str, place: Span, context: Context) -> bool | None:
    def settled(operand: str) -> str | None:
        text = _operand(operand, place, context)
        return shown(text).lower() if text and doubt_of(text) == KNOWN else None

    left, *rest = re.split(r"([=!]=)", expression.strip(), maxsplit=1)
    if rest:
        sides = settled(left), settled(rest[1])
        return None if None in sides else (sides[0] == sides[1]) == (rest[0] == "==")
    value = settled(left.removeprefix("!"))
    return None if value is None else (value in _FALSE) == left.startswith("!")
