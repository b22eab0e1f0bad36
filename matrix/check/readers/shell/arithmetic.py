"""Bash's whole-number arithmetic, and the conditions of `test`, `[` and `[[`."""

import operator
import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

from matrix.check.readers.shell.text import Text, is_empty, known, shown

Status = bool | None  # whether a command succeeds. None: it may or may not


def _divide(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)  # towards zero, as in C


def _bounded(count: int) -> int:
    if not 0 <= count < 64:
        raise ValueError(count)
    return count


# From the loosest to the tightest.
_LEVELS: tuple[dict[str, Callable[[int, int], int]], ...] = (
    {"||": lambda a, b: bool(a or b)},
    {"&&": lambda a, b: bool(a and b)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    {"<<": lambda a, b: a << _bounded(b), ">>": lambda a, b: a >> _bounded(b)},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": _divide, "%": lambda a, b: a - b * _divide(a, b)},
    {"**": lambda a, b: a ** _bounded(b)},
)
_BINARY = {sign: (n, apply) for n, level in enumerate(_LEVELS) for sign, apply in level.items()}
_UNARY: dict[str, Callable[[int], int]] = {
    "-": operator.neg,
    "+": operator.pos,
    "!": operator.not_,
    "~": operator.invert,
}
_TOKEN = re.compile(r"[\w#]+|\+\+|--|\*\*|&&|\|\||(?:<<|>>|[-+*/%<>=!&|^])=?|\S")
_ASSIGNS = re.compile(r"([-+*/%&|^]|<<|>>)?=")
ASSIGNED = re.compile(
    r"(\w+)(?:\[[^]]{0,40}\])?\s*(?:(?:[-+*/%&|^]|<<|>>)?=(?!=)|\+\+|--)|(?:\+\+|--)\s*(\w+)"
)


class Calculator:
    """Evaluates `$((...))`. It raises ValueError or ArithmeticError where it has no answer."""

    def __init__(self, read: Callable[[str], int], write: Callable[[str, int], None]) -> None:
        self._read, self._write = read, write
        self._tokens: list[str] = []

    def evaluate(self, expression: str) -> int:
        if re.search(r"&&|\|\||\?", expression) and ASSIGNED.search(expression):
            raise ValueError(expression)  # every operand is evaluated here, but not in bash
        self._tokens = ["", "", *reversed(_TOKEN.findall(expression))]
        value = self._assignment() if self._tokens[-1] else 0
        while self._take(","):
            value = self._assignment()
        if self._tokens[-1]:
            raise ValueError(expression)
        return value

    def _take(self, *tokens: str) -> str:
        return self._tokens.pop() if self._tokens[-1] in tokens else ""

    def _assignment(self) -> int:
        name, sign = self._tokens[-1], self._tokens[-2]
        if name.isidentifier() and (found := _ASSIGNS.fullmatch(sign)):
            del self._tokens[-2:]
            value = self._assignment()
            if found[1]:
                value = _in_range(_BINARY[found[1]][1](self._read(name), value))
            self._write(name, value)
            return value
        value = self._binary(0)
        if not self._take("?"):
            return value
        if_true = self._assignment()
        if not self._take(":"):
            raise ValueError("?")
        if_false = self._assignment()
        return if_true if value else if_false

    def _binary(self, loosest: int) -> int:
        value = self._unary()
        while (sign := self._tokens[-1]) in _BINARY and _BINARY[sign][0] >= loosest:
            level, apply = _BINARY[self._tokens.pop()]
            value = _in_range(apply(value, self._binary(level + (sign != "**"))))
        return value

    def _unary(self) -> int:
        if sign := self._take(*_UNARY):
            return int(_UNARY[sign](self._unary()))
        if self._take("("):
            value = self._assignment()
            if not self._take(")"):
                raise ValueError("(")
            return value
        before = self._take("++", "--")
        if not (token := self._tokens[-1]).isidentifier():
            if before or not token:
                raise ValueError(token)
            return _number(self._tokens.pop())
        value = self._read(self._tokens.pop())
        if sign := before or self._take("++", "--"):
            self._write(token, changed := value + (1 if sign == "++" else -1))
            return changed if before else value
        return value


def _number(token: str) -> int:
    if not (found := re.fullmatch(r"(0[xX]|0(?=\d)|10#|)([0-9a-fA-F]{1,20})", token)):
        raise ValueError(token)
    return _in_range(int(found[2], {"0x": 16, "0X": 16, "0": 8}.get(found[1], 10)))


def _in_range(value: int) -> int:
    if abs(value) >= 2**63:  # bash would wrap around
        raise OverflowError
    return int(value)


def both(one: Status, other: Status) -> Status:
    return False if False in (one, other) else one and other


def negation(status: Status) -> Status:
    return None if status is None else not status


def any_of(statuses: Sequence[Status]) -> Status:
    return True if True in statuses else None if None in statuses else False


def matches(text: str | None, pattern: str | None) -> Status:
    """Whether text matches a shell pattern, in which whatever was quoted has been escaped."""
    if pattern == "*":
        return True
    if text is None or pattern is None or re.search(r"[?*+@!]\(|\[[:^]", pattern):
        return None
    return fnmatchcase(text, pattern)


_COMPARISONS = {"-eq": "==", "-ne": "!=", "-lt": "<", "-le": "<=", "-gt": ">", "-ge": ">="}


def condition(words: Sequence[Text], patterns: Sequence[str | None] = ()) -> Status:
    """Evaluate the words of a test. For `[[`, `patterns` holds each word as a pattern."""
    signs = [known(word) for word in words]

    def part(start: int, end: int) -> Status:
        return condition(words[start:end], patterns[start:end])

    if len(words) == 3 and signs[1] in ("=", "==", "!="):
        if patterns:
            equal = matches(signs[0], patterns[2])
        else:
            equal = None if None in signs else signs[0] == signs[2]
        return negation(equal) if signs[1] == "!=" else equal
    if len(words) == 3 and signs[1] in _COMPARISONS:
        if not all(re.fullmatch(r"-?(0|[1-9][0-9]{0,17})", sign or "") for sign in signs[::2]):
            return None
        return bool(_BINARY[_COMPARISONS[signs[1]]][1](int(shown(words[0])), int(shown(words[2]))))
    if len(words) == 2 and signs[0] in ("-z", "-n"):
        return is_empty(words[1]) if signs[0] == "-z" else negation(is_empty(words[1]))
    if len(words) < 2:
        return negation(is_empty(words[0])) if words else False
    for joints in (("||", "-o"), ("&&", "-a")):
        depth = 0
        for index, sign in enumerate(signs):
            depth += (sign == "(") - (sign == ")")
            if sign in joints and index and not depth:
                left, right = part(0, index), part(index + 1, len(words))
                return any_of([left, right]) if "||" in joints else both(left, right)
    if signs[0] == "!":
        return negation(part(1, len(words)))
    return part(1, -1) if (signs[0], signs[-1]) == ("(", ")") else None
