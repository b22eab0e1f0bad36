"""Shell code as statements, from tree-sitter's parse of it."""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from matrix.check.readers.shell.text import OUTPUT, Piece, Text
from matrix.check.readers.shell.words import Assignment, Literal, Part, Scanner, Word
from matrix.text.source import Span


class Simple(NamedTuple):
    place: Span
    words: tuple[Word | Assignment, ...]


class Block(NamedTuple):
    statements: tuple[Statement, ...]
    is_subshell: bool = False
    places: tuple[Span, ...] = ()  # where each statement is written, if the block is written as one


class Chain(NamedTuple):
    """Commands that are joined as in `a && b || c`."""

    first: Statement
    rest: tuple[tuple[bool, Statement], ...]  # each runs if the status so far is this


class Pipe(NamedTuple):
    stages: tuple[Statement, ...]


class Not(NamedTuple):
    body: Statement


class Redirected(NamedTuple):
    body: Statement
    stdin: Word | None = None
    stdout: Word | None = None
    appends: bool = False


class If(NamedTuple):
    condition: Statement
    then: Statement
    otherwise: Statement


class Case(NamedTuple):
    word: Word
    items: tuple[tuple[tuple[Word, ...], Statement], ...]  # the patterns and the body of each


class For(NamedTuple):
    name: str
    key: Span
    words: tuple[Word, ...] | None  # None: the arguments
    body: Statement


class While(NamedTuple):
    place: Span
    condition: Statement
    body: Statement
    step: Statement = Block(())


class Calculation(NamedTuple):
    """An arithmetic command: `((...))`."""

    place: Span
    expression: Word


class Function(NamedTuple):
    name: str
    body: Statement


class Unparsed(NamedTuple):
    place: Span
    names: tuple[str, ...]  # the variables that it may assign


Statement = (
    Simple | Block | Chain | Pipe | Not | Redirected | If | Case | For | While | Calculation
) | (Function | Unparsed)

_SIMPLE = frozenset(
    (
        *("command", "declaration_command", "unset_command", "test_command"),
        *("variable_assignment", "variable_assignments"),
    )
)
_ASSIGNED = re.compile(r"(?<![\w$-])([A-Za-z_]\w*)(?:\+|:)?=")
_LOOP_VARIABLE = re.compile(r"\b(?:for|select) +([A-Za-z_]\w*)")
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<-? ?['"]?([A-Z]\w*)['"]?(?= *[\n|>])""")
_CONTINUED_WORD = re.compile(rb"(?<=\w)\\\n(?=\w)")  # the grammar would make two words of it
_BASE = re.compile(rb"(?<![\w{])1[06]#\d*(?=\$)")  # the grammar refuses `$((10#$A))`
_REDIRECTION = re.compile(r"(\d*)(&?>>|&?>\|?|<<<|<)(?![&(])")


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))


def parse(text: Text) -> tuple[Block, bool]:
    """The statements, and whether the grammar accepted all of them."""
    scanner = Scanner(text)
    for found in [*_HERE_DOCUMENT.finditer(scanner.code)][-1:]:
        if found[1] not in scanner.code[found.end() :]:  # bash ends it with the script
            scanner = Scanner((*text, Piece(f"\n{found[1]}\n", text[-1].place)))
    # One byte a character, so that the tree's offsets are those of the text.
    data = scanner.code.encode("ascii", "replace") + b"\n\n"
    data = _BASE.sub(lambda found: b"1" * (len(found[0]) - 1) + b"+", data)
    root = _parser().parse(_CONTINUED_WORD.sub(b"__", data)).root_node
    return _Builder(scanner).block([root] if root.is_error else root.children), not root.has_error


class _Builder:
    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner

    def block(self, nodes: list[Node]) -> Block:
        statements: list[Statement] = []
        places: list[Span] = []
        for node in nodes:
            if node.type == "&" and statements:
                statements[-1] = Block((statements[-1],), is_subshell=True)
                places[-1] = Span(places[-1].source, places[-1].start, self._place(node).end)
            elif node.is_named and node.type != "comment":
                statements.append(self._statement(node))
                places.append(self._place(node))
        return Block(tuple(statements), places=tuple(places))

    def _range(self, node: Node) -> tuple[int, int]:
        size = len(self._scanner.code)
        return min(node.start_byte, size), min(node.end_byte, size)

    def _place(self, node: Node) -> Span:
        return self._scanner.place(*self._range(node))

    def _word(self, node: Node) -> Word:
        return self._scanner.word(*self._range(node))[0]

    def _statement(self, node: Node) -> Statement:
        kind = node.type
        if kind in _SIMPLE:
            return self._simple(node)
        children, body = node.children, node.child_by_field_name("body")
        if kind == "ERROR":
            return self._recovered(children) if children else self._unparsed(*self._range(node))
        if kind == "compound_statement" and children[0].type == "((":
            return self._calculation(children[0].end_byte, children[-1].start_byte)
        if kind in ("compound_statement", "do_group", "subshell", "program"):
            return self.block(children)._replace(is_subshell=kind == "subshell")
        if kind == "list":
            return self._chain(node)
        if kind == "pipeline":
            return Pipe(self.block(children).statements)
        if kind == "negated_command":
            return Not(self.block(children))
        if kind == "redirected_statement":
            redirects = [child for child in children if child.type.endswith("_redirect")]
            return self._redirected(self.block([body] if body else []), redirects)
        if kind == "if_statement":
            return self._if(children)
        if kind == "case_statement" and (word := node.child_by_field_name("value")):
            return self._case(self._word(word), children)
        if body is None:
            return self._unparsed(*self._range(node))
        if kind == "function_definition" and (name := node.child_by_field_name("name")):
            return Function(self._scanner.code[slice(*self._range(name))], self._statement(body))
        return self._loop(node, self._statement(body))

    def _simple(self, node: Node) -> Statement:
        start, end = self._range(node)
        redirects = node.children_by_field_name("redirect")
        if redirects:  # whatever follows them is read with them
            end = redirects[0].start_byte
        if self._scanner.code.startswith("[[", start):  # it may go on over several lines
            return Simple(self._place(node), self._scanner.words(start, end)[0])
        lines = [
            Simple(self._scanner.place(first, last), tuple(words))
            for first, last, words in self._scanner.lines(start, end)
        ]
        places = tuple(line.place for line in lines)
        statement = lines[0] if len(lines) == 1 else Block(tuple(lines), places=places)
        if not redirects:
            return statement
        rest = self._scanner.words(redirects[-1].end_byte, self._range(node)[1])[0]
        if not lines:  # the redirection came first
            return self._redirected(Simple(self._place(node), rest), redirects)
        return self._redirected(statement, redirects, rest)

    def _chain(self, node: Node) -> Statement:
        rest = []
        while node.type == "list":
            operator = next((c.type for c in node.children if c.type in ("&&", "||")), "&&")
            rest.append((operator == "&&", self.block(node.children[1:])))
            node = node.children[0]
        return Chain(self.block([node]), tuple(reversed(rest)))

    def _redirected(
        self, body: Statement, redirects: list[Node], more: tuple[Word, ...] = ()
    ) -> Statement:
        """Apply redirections. The grammar hangs them on a whole list, with later words inside."""
        streams, later = Redirected(body), list[Node]()
        pending = list(redirects)
        while pending:
            node = pending.pop(0)
            start, end = self._range(node)
            if node.type == "heredoc_redirect":
                streams = streams._replace(stdin=self._here_document(node))
                pending += node.children_by_field_name("redirect")
                more += tuple(map(self._word, node.children_by_field_name("argument")))
                later = node.children
            elif found := _REDIRECTION.match(self._scanner.code, start):
                words = self._scanner.words(found.end(), end)[0]
                more += words[1:]
                if found[2] == "<<<":
                    streams = streams._replace(stdin=words[0] if words else None)
                elif found[2] == "<":
                    contents = Piece("$(...)", self._place(node), OUTPUT)
                    streams = streams._replace(stdin=(Literal((contents,), True),))
                elif found[1] in ("", "1") and words:
                    streams = streams._replace(stdout=words[0], appends=found[2].endswith(">>"))
            else:
                more += tuple(map(self._word, node.children_by_field_name("destination")[1:]))
        statement = _with_streams(body, streams, more)
        for index, node in enumerate(later):
            if node.type == "pipeline":
                statement = Pipe((statement, *self.block(node.children).statements))
            elif node.type in ("&&", "||"):
                following = self.block(later[index + 1 : index + 2])
                statement = Chain(statement, ((node.type == "&&", following),))
        return statement

    def _here_document(self, node: Node) -> Word:
        parts = {child.type: child for child in node.children}
        if not {"heredoc_start", "heredoc_body"} <= parts.keys():
            return (Literal((Piece("$(...)", self._place(node), OUTPUT),), True),)
        code, (start, end) = self._scanner.code, self._range(parts["heredoc_body"])
        start = code.rfind("\n", 0, start) + 1  # the grammar skips the first line's indent
        is_literal = re.search(r"""['"\\]""", code[slice(*self._range(parts["heredoc_start"]))])
        runs = re.compile(r"\t*(.+\n?|\n)" if "<<-" in parts else r"(?s)(.+)")
        word: list[Part] = []
        for run in runs.finditer(code, start, code.rfind("\n", 0, end) + 1):
            if is_literal:
                word.append(Literal(self._scanner.text(*run.span(1)), True))
            else:
                word += self._scanner.word(*run.span(1), quoted=True)[0]
        return tuple(word)

    def _if(self, children: list[Node]) -> Statement:
        kinds = [child.type for child in children]
        if "then" not in kinds:
            return self._unparsed(self._range(children[0])[0], self._range(children[-1])[1])
        then = kinds.index("then")
        end = next((n for n, kind in enumerate(kinds) if kind.endswith("_clause")), len(kinds))
        otherwise: Statement = Block(())
        for clause in reversed(children[end:]):
            if clause.type == "else_clause":
                otherwise = self.block(clause.children)
            elif clause.type == "elif_clause":
                branch = self._if(clause.children)
                otherwise = branch._replace(otherwise=otherwise) if type(branch) is If else branch
        return If(self.block(children[:then]), self.block(children[then:end]), otherwise)

    def _case(self, word: Word, children: list[Node]) -> Statement:
        items = []
        for item in (child for child in children if child.type == "case_item"):
            kinds = [child.type for child in item.children]
            if ")" not in kinds or ";&" in kinds or ";;&" in kinds:
                return self._unparsed(self._range(children[0])[0], self._range(children[-1])[1])
            close = kinds.index(")")
            at, end = item.children[kinds[0] == "("].start_byte, item.children[close].start_byte
            patterns: list[Word] = []
            while at < end:
                words, at = self._scanner.words(at, end, "|")
                patterns += words
                at += 1
            items.append((tuple(patterns), self.block(item.children[close:])))
        return Case(word, tuple(items))

    def _loop(self, node: Node, body: Statement) -> Statement:
        children, place = node.children, self._place(node)
        if node.type == "while_statement":
            condition = self.block(children[:-1])
            return While(place, Not(condition) if children[0].type == "until" else condition, body)
        if node.type == "c_style_for_statement":
            marks = [child for child in children if child.type in ("((", ";", "))")][:4]
            if len(marks) == 4:
                first, test, step = (
                    self._calculation(marks[n].end_byte, marks[n + 1].start_byte) for n in range(3)
                )
                return Block((first, While(place, test, body, step)))
        elif children[0].type == "for" and (variable := node.child_by_field_name("variable")):
            name = self._scanner.code[slice(*self._range(variable))]
            words: tuple[Word, ...] | None = () if children[2].text == b"in" else None
            if values := node.children_by_field_name("value"):
                words = self._scanner.words(values[0].start_byte, values[-1].end_byte)[0]
            return For(name, self._place(variable), words, body)
        return self._unparsed(*self._range(node))

    def _calculation(self, start: int, end: int) -> Calculation:
        expression = self._scanner.word(start, end, "\0", quoted=True)[0]
        return Calculation(self._scanner.place(start - 1, end + 1), expression)

    def _recovered(self, children: list[Node]) -> Statement:
        """Keep the whole statements of a parse error, and mark the rest as not understood."""
        code, whole = self._scanner.code, 0
        for index, child in enumerate(children):
            is_statement = child.type in _SIMPLE or child.type.endswith(
                ("_statement", "_definition", "list", "pipeline", "comment", ";")
            )
            if not is_statement or child.has_error:
                break
            if code[child.end_byte : child.end_byte + 80].lstrip(" \t")[:1] in ("\n", "#", ""):
                whole = index + 1
        start = self._range(children[min(whole, len(children) - 1)])[0]
        rest = self._unparsed(start, self._range(children[-1])[1])
        sound = self.block(children[:whole])
        return Block((*sound.statements, rest), places=(*sound.places, rest.place))

    def _unparsed(self, start: int, end: int) -> Unparsed:
        names = _ASSIGNED.findall(self._scanner.code, start, end)
        names += _LOOP_VARIABLE.findall(self._scanner.code, start, end)
        return Unparsed(self._scanner.place(start, start + 1), tuple(names))


def _with_streams(body: Statement, streams: Redirected, more: tuple[Word, ...]) -> Statement:
    """Gives the redirections and the words after them to the last command."""
    if type(body) is Block and len(body.statements) == 1 and not body.is_subshell:
        return _with_streams(body.statements[0], streams, more)
    if type(body) is Chain:
        *others, (wanted, last) = body.rest
        return Chain(body.first, (*others, (wanted, _with_streams(last, streams, more))))
    if type(body) is Pipe and body.stages:
        return Pipe((*body.stages[:-1], _with_streams(body.stages[-1], streams, more)))
    if type(body) is Simple:
        body = Simple(body.place, body.words + more)
    return streams._replace(body=body) if streams.stdin or streams.stdout else body
