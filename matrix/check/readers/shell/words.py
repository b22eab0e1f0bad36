"""A command's words: their quotes and expansions.

The grammar finds the commands, but it splits a word such as `$A/$B-$C` in two, and leaves much of
a here-document unparsed. So what stands between a command's ends is scanned here.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from matrix.check.readers.shell.text import KNOWN, MAYBE, OUTPUT, UNKNOWN, Piece, Text, doubted
from matrix.text.source import Span


class Literal(NamedTuple):
    text: Text
    quoted: bool
    is_wild: bool = False  # the shell would put file names or a home folder in its place


class Parameter(NamedTuple):
    written: Piece  # stands in where the value is not known
    quoted: bool
    name: str
    prefix: str = ""  # `#` for the length, `!` for indirection
    subscript: Word | None = None
    operator: str = ""
    operands: tuple[Word, ...] = ()


class Arithmetic(NamedTuple):
    written: Piece
    quoted: bool
    expression: Word


class Substitution(NamedTuple):
    written: Piece
    quoted: bool
    code: Text


Part = Literal | Parameter | Arithmetic | Substitution
Word = tuple[Part, ...]


class Assignment(NamedTuple):
    name: str
    key: Span
    appends: bool
    value: Word
    array: tuple[Word, ...] | None = None


_BETWEEN_WORDS = re.compile(r"(?:[ \t]+|\\\n|#.*)*")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\[[^]\s]*\])?(\+?)=", re.ASCII)
_COUNTER = re.compile(r"\[(?:\w+(?:\+\+|--)|\+\+\w+)\]")
_TIMED = re.compile(r"time +(?=\w)")
_NAME = re.compile(r"[A-Za-z_]\w*|[\d@*#?$!-]", re.ASCII)
_BRACED = re.compile(r"([#!](?=[\w@*]))?([A-Za-z_]\w*|\d+|[@*#?$!-])", re.ASCII)
_OPERATOR = re.compile(r":?[-=+?]|##?|%%?|/[/#%]?|\^\^?|,,?|:|[^}]?")
_PARENTHESIS = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|[()]""", re.DOTALL)
_BACKQUOTED = re.compile(r"`((?:\\.|[^`\\])*)`?", re.DOTALL)
_WILD = re.compile(r"^~|[*?]|\{.*(,|\.\.)")
_BRACES = re.compile(
    r"\{(?:(0|[1-9]\d{0,3})\.\.(0|[1-9]\d{0,3})|([\w.+-]+(?:,[\w.+-]+)+))\}(?=\s|$)"
)
_ANSI_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\"}
DECLARATIONS = ("export", "declare", "typeset", "local", "readonly")


@cache
def _up_to(stops: str) -> re.Pattern[str]:
    """Plain text, which ends at one of these, at an expansion or at a backslash."""
    return re.compile(f"[^{re.escape(stops)}$`\\\\]+")


class Scanner:
    """Shell code, which may have been put together from several places and unknown parts."""

    def __init__(self, text: Text) -> None:
        self._pieces = text
        self._starts = [0, *accumulate(len(piece.text) for piece in text)]
        self.code = "".join(p.text if p.doubt <= MAYBE else "%" * len(p.text) for p in text)
        # Most code is a file's own text, in which a place is only an offset.
        self._whole = text[0] if len(text) == 1 and text[0].exact and not text[0].doubt else None

    def text(self, start: int, end: int) -> Text:
        if (whole := self._whole) and 0 < end - start < len(self.code):
            place = self.place(start, end)
            return (Piece(self.code[start:end], place, KNOWN, True, None, whole.swept),)
        starts = self._starts
        index = min(bisect_right(starts, start), len(self._pieces)) - 1
        pieces = [self._pieces[index].cut(start - starts[index], end - starts[index])]
        if start == end:
            return (Piece("", pieces[0].place),)
        while (index := index + 1) < len(self._pieces) and starts[index] < end:
            pieces.append(self._pieces[index].cut(0, end - starts[index]))
        return tuple(pieces)

    def place(self, start: int, end: int) -> Span:
        if self._whole and 0 <= start < end:
            whole = self._whole.place
            return Span(whole.source, whole.start + start, min(whole.start + end, whole.end))
        first, last = self.text(start, start + 1)[0].place, self.text(end - 1, end)[0].place
        in_order = first.source is last.source and first.start <= last.start
        return Span(first.source, first.start, last.end) if in_order else first

    def _written(self, start: int, end: int, doubt: int) -> Piece:
        return Piece(self.code[start : min(end, start + 200)], self.place(start, end), doubt)

    def lines(self, at: int, end: int) -> list[tuple[int, int, list[Word | Assignment]]]:
        """The start, end and words of each line: the grammar may take several for one command."""
        lines = []
        while at < end:
            start, words, assigns, declares = at, list[Word | Assignment](), True, False
            while (at := self._skip(at, end)) < end and self.code[at] != "\n":
                start = start if words else at
                if not words and (timed := _TIMED.match(self.code, at, end)):
                    at = timed.end()
                if (assigns or declares) and (found := _ASSIGNMENT.match(self.code, at, end)):
                    assignment, at = self._assignment(found, end)
                    words.append(assignment)
                    continue
                first = at
                more, at = self._next_words(at, end, " \t\n")
                words += more
                declares = declares or (assigns and self.code[first:at] in DECLARATIONS)
                assigns = False
            if words:
                lines.append((start, at, words))
            at += 1
        return lines

    def words(self, at: int, end: int, stop: str = "") -> tuple[tuple[Word, ...], int]:
        words: list[Word] = []
        while (at := self._skip(at, end)) < end and self.code[at] != stop:
            if self.code[at] == "\n":
                at += 1
            else:
                more, at = self._next_words(at, end, " \t\n" + stop)
                words += more
        return tuple(words), at

    def _skip(self, at: int, end: int) -> int:
        found = _BETWEEN_WORDS.match(self.code, at, end)
        return found.end() if found else at

    def _next_words(self, at: int, end: int, stops: str) -> tuple[list[Word], int]:
        """One word, or the several of `{1..4}` and `{a,b}`."""
        if self.code[at] != "{" or not (braces := _BRACES.match(self.code, at, end)):
            word, at = self.word(at, end, stops)
            return [word], at
        if braces[3]:
            texts = braces[3].split(",")
        else:
            first, last = int(braces[1]), int(braces[2])
            step = 1 if first <= last else -1
            texts = [str(number) for number in range(first, last + step, step)]
        place = self.place(*braces.span())
        if len(texts) > 256:
            return [(Literal((Piece(braces[0], place, OUTPUT),), False),)], braces.end()
        return [(Literal((Piece(text, place),), False),) for text in texts], braces.end()

    def _assignment(self, found: re.Match[str], end: int) -> tuple[Assignment, int]:
        name, key, at = found[1], self.place(*found.span(1)), found.end()
        if self.code.startswith("(", at, end):
            array, at = self.words(at + 1, end, ")")
            value: Word = ()
            at, has_keys = at + 1, re.search(r"\]=", self.code[found.end() : at])
        else:
            array, has_keys = None, None
            value, at = self.word(at, end, " \t\n")
        if found[2] or has_keys:  # arrays with keys or gaps are not followed
            array = ((Literal((Piece(f"${name}", key, OUTPUT),), False),),)
            if found[2] and _COUNTER.fullmatch(found[2]):  # `A[i++]=x` also changes i
                start, stop = found.span(2)
                index = (Literal(self.text(start + 1, stop - 1), True),)
                array += ((Arithmetic(self._written(start, stop, UNKNOWN), True, index),),)
            return Assignment(name, key, False, (), array), at
        value = value or (Literal(self.text(at, at), True),)
        return Assignment(name, key, bool(found[3]), value, array), at

    def word(self, at: int, end: int, stops: str = "", quoted: bool = False) -> tuple[Word, int]:
        """Scan a word up to one of `stops`. If `quoted` with no stops, it scans a here-document."""
        code, parts = self.code, list[Part]()
        quotes = "\"'" if not quoted else '"' if stops else ""
        plain = _up_to(stops + quotes)
        while at < end and (letter := code[at]) not in stops:
            if found := plain.match(code, at, end):
                is_wild = not quoted and _WILD.search(found[0][:200]) is not None
                parts.append(Literal(self.text(at, at := found.end()), quoted, is_wild))
            elif letter == "\\":
                escaped = code[at + 1 : at + 2]
                is_escape = not quoted or escaped in "$`\\" + quotes
                if escaped != "\n":
                    parts.append(Literal(self.text(at + is_escape, min(at + 2, end)), True))
                at += 2
            elif letter == "'":
                close = found_at if (found_at := code.find("'", at + 1, end)) >= 0 else end
                parts.append(Literal(self.text(at + 1, close), True))
                at = close + 1
            elif code.startswith('$"', at, end) and not quoted:  # translated, which changes nothing
                at += 1
            elif letter == '"':
                inner, close = self.word(at + 1, end, '"', quoted=True)
                parts += inner or [Literal(self.text(close, close), True)]
                at = close + 1
            else:
                part, at = self._expansion(at, end, quoted)
                parts.append(part)
        return tuple(parts), min(at, end)

    def _expansion(self, at: int, end: int, quoted: bool) -> tuple[Part, int]:
        code = self.code
        if found := _BACKQUOTED.match(code, at, end):
            inner = self.text(*found.span(1))
            if re.search(r"\\[`$\\]", found[1]):  # they would have to be unescaped twice
                inner = doubted(inner, OUTPUT)
            return Substitution(self._written(*found.span(), OUTPUT), quoted, inner), found.end()
        following = code[at + 1 : min(at + 2, end)]
        if following == "(":
            close = self._closing(at + 1, end)
            if code[at + 2 : at + 3] == "(" and self._closing(at + 2, end) == close - 1:
                expression, _ = self.word(at + 3, close - 1, "\0", quoted=True)
                written = self._written(at, close + 1, UNKNOWN)
                return Arithmetic(written, quoted, expression), close + 1
            written = self._written(at, close + 1, OUTPUT)
            return Substitution(written, quoted, self.text(at + 2, close)), close + 1
        if following == "[":
            expression, close = self.word(at + 2, end, "]", quoted=True)
            close += code.startswith("]]", close) and code[at + 2] == "["  # GitLab's `$[[ ]]`
            return Arithmetic(self._written(at, close + 1, UNKNOWN), quoted, expression), close + 1
        if following == "{":
            return self._braced(at, end, quoted)
        if following == "'" and not quoted and (found := _PARENTHESIS.match(code, at + 1, end)):
            piece = self._written(at, found.end(), UNKNOWN)
            if re.fullmatch(r"(?:[^\\]|\\[nt\\])*", body := found[0][1:-1]):
                body = re.sub(r"\\(.)", lambda escape: _ANSI_ESCAPES[escape[1]], body)
                piece = Piece(body, piece.place)
            return Literal((piece,), True), found.end()
        if found := _NAME.match(code, at + 1, end):
            return Parameter(self._written(at, found.end(), UNKNOWN), quoted, found[0]), found.end()
        return Literal(self.text(at, at + 1), quoted), at + 1

    def _braced(self, start: int, end: int, quoted: bool) -> tuple[Part, int]:
        code = self.code
        if not (head := _BRACED.match(code, start + 2, end)):
            _, at = self.word(start + 2, end, "}", quoted)
            return Literal((self._written(start, at + 1, OUTPUT),), quoted), at + 1
        at, subscript = head.end(), None
        if code.startswith("[", at):
            subscript, at = self.word(at + 1, end, "]", quoted=True)
            at += 1
        operator = found[0] if (found := _OPERATOR.match(code, at, end)) else ""
        # Quotes around the whole do not quote a pattern.
        inside = quoted and operator[-1:] in "-=+?"
        separator = operator[0] if operator == ":" or operator[:1] == "/" else ""
        operand, at = self.word(at + len(operator), end, "}" + separator, inside)
        operands = [operand]
        if at < end and code[at] == separator:
            operand, at = self.word(at + 1, end, "}", inside)
            operands.append(operand)
        written = self._written(start, at + 1, UNKNOWN)
        details = (head[2], head[1] or "", subscript, operator, tuple(operands))
        return Parameter(written, quoted, *details), at + 1

    def _closing(self, at: int, end: int) -> int:
        depth = 0
        for found in _PARENTHESIS.finditer(self.code, at, end):
            depth += (found[0] == "(") - (found[0] == ")")
            if not depth:
                return found.start()
        return end
