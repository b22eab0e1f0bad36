"""Follow a script to one launch, and keep what is needed to write that launch again.

That is the program's words, and the statements that ran before it. What only the running job
knows is kept as the variable that holds it, so that the statements which set it can be kept too.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from matrix.check.readers.description import Allocation, Command, Gap, Value
from matrix.check.readers.project import Project
from matrix.check.readers.shell import launchers, syntax
from matrix.check.readers.shell import words as written
from matrix.check.readers.shell.arithmetic import Status
from matrix.check.readers.shell.commands import Shell
from matrix.check.readers.shell.files import Files
from matrix.check.readers.shell.interpreter import Action
from matrix.check.readers.shell.scripts import evaluated
from matrix.check.readers.shell.state import State
from matrix.check.readers.shell.text import (
    ASSUMED,
    MAYBE,
    UNKNOWN,
    UNSET,
    Piece,
    Text,
    doubt_of,
    is_empty,
    shown,
)
from matrix.run.runner.secrets import is_credential
from matrix.text.source import Source, Span

_CHANGE_THE_SHELL = ("cd", "pushd", "popd", "unset", "eval", "exit", "read")
_FOLDERS = ("PWD", "SLURM_SUBMIT_DIR", "CI_PROJECT_DIR")
_ARGUMENT = re.compile(r"\$\{?#?[\d@*#]")


class Part(NamedTuple):
    """A part of a word."""

    text: str
    # Plain text; a pattern that the shell matches against files; shell code such as `$DATA`, in
    # quotes or not; or something that cannot be written down.
    kind: Literal["text", "pattern", "quoted", "unquoted", "unknown"] = "text"
    place: Span | None = None


Word = tuple[Part, ...]


@dataclass(slots=True)
class Effects:
    """What a statement does."""

    assigns: set[str] = field(default_factory=set)  # variables and functions
    acts: bool = False  # it does more than assign and print: it runs a program, or writes a file
    argument_depths: set[int] = field(default_factory=set)  # of the calls whose `$1` it reads
    reads_own_path: bool = False  # `$0`
    is_unread: bool = False  # it sources a file that could not be read
    branches: bool = False  # on a condition that only the running job knows
    trains: bool = False


class Line(NamedTuple):
    """A whole statement, which may span several lines."""

    place: Span
    assigns: Collection[str]
    acts: bool
    obstacle: str  # why it would not work elsewhere, if it would not
    is_in_tasks: bool  # srun starts it


@dataclass(kw_only=True)
class Trace:
    command: Command
    words: list[Word]  # the program and its arguments, after `-m` if it is a module
    launch_words: list[Text]  # all that stands before them: launchers, wrappers and their options
    environment: dict[str, Word]  # what is exported to it, but for variables that hold its words
    values: dict[str, str]  # the script's variables that are known at the launch
    before: list[Line]
    after: list[Line]
    surroundings: list[Gap]  # a condition or a redirection that the launch stands in


class _Unquoted(Piece):
    """Unknown text outside quotes, which the shell will split into words."""


class _Pattern(Piece):
    """Text outside quotes, with a `*` or a `~` that the shell will replace."""


class Tracer(Shell):
    """A shell that records the lines and the words that lead to one launch.

    `solved` names the flags and variables that hold a job's settings. They are always filled in.
    `trains` says whether a command is a training run, and `is_wanted` whether it is the one.
    """

    def __init__(
        self,
        given: Mapping[str, Value],
        files: Files,
        solved: Collection[str],
        trains: Callable[[Command], bool],
        is_wanted: Callable[[Command], bool],
    ) -> None:
        super().__init__(State(given, files.folders), False, files)
        self.trace: Trace | None = None
        self._solved, self._trains, self._is_wanted = solved, trains, is_wanted
        self._lines: list[Line] = []
        self._open: list[tuple[syntax.Statement, Span, Effects]] = []  # the outermost first
        self._launch_words: list[Text] = []
        self._outer_values: dict[str, str] = {}
        self._strings = 0  # how many `bash -c` and `eval` it is inside
        self._assignments: Counter[str] = Counter()
        self._uses: dict[Span, tuple[str, int]] = {}  # a variable, and its assignments until then
        self._folders: dict[Span, str] = {}  # where the working folder is used, by its variable

    # The statements

    def run(self, statement: syntax.Statement) -> Status:
        if isinstance(statement, syntax.Function):
            self._note_assignment(statement.name)
        if isinstance(statement, syntax.Unparsed):
            self._note_action()
        if not isinstance(statement, syntax.Block) or statement.is_subshell or not statement.places:
            return super().run(statement)
        status: Status = True if self.is_running else None
        for each, place in zip(statement.statements, statement.places, strict=True):
            status = self._run_line(each, place) if self.is_running else None
        return status

    def _run_line(self, statement: syntax.Statement, place: Span) -> Status:
        """Run a statement, and record it in the place of the statements inside it."""
        start, effects, depth = len(self._lines), Effects(), len(self._calls)
        self._open.append((statement, place, effects))
        status = self.run(statement)
        self._open.pop()
        if effects.trains or self._stands_for_its_parts(statement, effects):
            return status
        obstacle = ""
        if depth in effects.argument_depths or effects.reads_own_path:
            obstacle = "it uses the script's own arguments or path"
        elif self._strings or re.match(r"(local|return)\b", place.written):
            obstacle = "it is a part of a function or of a quoted command"
        is_in_tasks = any(each.launcher == "srun" for each in self._allocations)
        self._lines[start:] = [Line(place, effects.assigns, effects.acts, obstacle, is_in_tasks)]
        return status

    def _stands_for_its_parts(self, statement: syntax.Statement, effects: Effects) -> bool:
        """True for an `if` whose outcome is known, and for a sourced file that cannot stay one."""
        if isinstance(statement, syntax.If | syntax.Case):
            return not effects.branches
        is_source = isinstance(statement, syntax.Simple) and re.match(
            r"(source|\.)\s", statement.place.written
        )
        sets_solved = not effects.assigns.isdisjoint(self._solved)
        return bool(is_source and not effects.is_unread and (effects.reads_own_path or sets_solved))

    def _round(self, body: syntax.Statement, place: Span) -> Status:
        start, had_launched = len(self._lines), self.trace is not None
        status = super()._round(body, place)
        if had_launched or self.trace is None:  # only the round of the launch leads up to it
            del self._lines[start:]
        return status

    def _effects(self) -> Iterator[Effects]:
        return (effects for _, _, effects in self._open)

    def _note_assignment(self, name: str) -> None:
        self._assignments[name] += 1
        for effects in self._effects():
            effects.assigns.add(name)

    def _note_action(self) -> None:
        for effects in self._effects():
            effects.acts = True

    def capture(self, code: Text) -> Text:
        """What `$(code)` prints. The commands inside it are not recorded as lines."""
        acted, start = [effects.acts for effects in self._effects()], len(self._lines)
        printed = super().capture(code)
        for effects, acts in zip(self._effects(), acted, strict=True):
            effects.acts = acts
        del self._lines[start:]
        return printed

    def _choose(self, status: Status, then: Action, otherwise: Action) -> Status:
        for effects in self._effects():
            effects.branches |= status is None
        return super()._choose(status, then, otherwise)

    def write_file(self, path: Text, text: Text, appends: bool = False) -> None:
        if not shown(path).startswith("/dev/"):
            self._note_action()
        super().write_file(path, text, appends)

    def _dispatch(self, name: str, words: list[Text]) -> Status:
        exports_all = name == "set" and re.search(
            r"[-+]\w*a|allexport", " ".join(map(shown, words))
        )
        is_source = name in ("source", ".") and len(words) > 1
        is_unread = is_source and self.files.script(words[1], self.state)[1] is None
        if is_unread and self._open:
            self._open[-1][2].is_unread = True
        if name in _CHANGE_THE_SHELL or exports_all or is_unread:
            self._note_action()
        if name in ("cd", "pushd", "popd"):
            self._folders = {p: "OLDPWD" if v == "PWD" else v for p, v in self._folders.items()}
        self._strings += name == "eval"
        status = super()._dispatch(name, words)
        self._strings -= name == "eval"
        return status

    def run_script(self, code: Text, path: str) -> Status:
        is_a_string = not path and bool(self._open)
        self._strings += is_a_string
        status = super().run_script(code, path)
        self._strings -= is_a_string
        return status

    # The variables

    def assign(self, name: str, text: Text, key: Span, export: bool = False) -> None:
        self._note_assignment(name)
        if is_credential(name):
            text = (Piece(f"${{{name}}}", key, UNKNOWN),)
        super().assign(name, text, key, export)

    def _set(
        self, assignment: written.Assignment, items: tuple[Text, ...], export: bool = False
    ) -> None:
        self._note_assignment(assignment.name)
        super()._set(assignment, items, export)

    def _declare(
        self, builtin: str, words: list[Text], assignments: list[written.Assignment]
    ) -> Status:
        for effects in self._effects():
            effects.assigns.update(filter(str.isidentifier, map(shown, words)))
        return super()._declare(builtin, words, assignments)

    def special(self, name: str, place: Span) -> Text | None:
        text = super().special(name, place)
        if name in _FOLDERS:
            self._folders[place] = name
        for effects in self._effects():
            effects.reads_own_path |= name in ("0", "BASH_SOURCE")
        return text

    def working_folder(self, place: Span) -> Text:
        self._folders[place] = "PWD"
        return super().working_folder(place)

    def _parameter(self, part: written.Parameter) -> tuple[Text, ...]:
        items, place = super()._parameter(part), part.written.place
        if not part.name.isidentifier():
            if _ARGUMENT.match(f"${part.name}"):
                for effects in self._effects():
                    effects.argument_depths.add(len(self._calls))
            return items
        if not self._is_left_to_the_job(part.name, items):
            return items
        self._uses[place] = part.name, self._assignments[part.name]
        is_one_word = len(items) == 1 and is_empty(items[0]) is False
        return ((part.written._replace(doubt=UNKNOWN if is_one_word else UNSET),),)

    def _is_left_to_the_job(self, name: str, items: tuple[Text, ...]) -> bool:
        """Whether a use of a variable stays as it is written, since its value is not known."""
        pieces = [piece for item in items for piece in item]
        if is_credential(name):
            return True
        if all(piece.doubt < MAYBE for piece in pieces):
            return False
        known_words = " ".join(
            "".join(piece.text if piece.doubt <= MAYBE else "_" for piece in item) for item in items
        ).split()
        if any(self._is_needed_in_place(word) for word in known_words):
            return False
        return len(known_words) < 2 or any(piece.doubt == MAYBE for piece in pieces)

    def _is_needed_in_place(self, word: str) -> bool:
        is_program = launchers.starts_program((Piece(word, self.place),))
        return is_program or word.partition("=")[0] in self._solved

    # The words

    def fields(self, word: written.Word) -> list[Text]:
        return super().fields(tuple(map(_with_quoting_marked, word)))

    def _split(self, text: Text, part: written.Part) -> Iterator[Piece | None]:
        for piece in super()._split(text, part):
            if piece and piece.doubt > MAYBE:
                yield _Unquoted(*piece)
            else:
                yield _Pattern(*piece) if piece and re.search("[*?]", piece.text) else piece

    def word(self, text: Text) -> Word:
        return tuple(map(self._part, text))

    def _part(self, piece: Piece) -> Part:
        text, place = piece.text, piece.place
        if piece.doubt == ASSUMED and place in self._folders:
            return Part(f"${self._folders[place]}", "quoted", place)
        if piece.doubt < MAYBE or text.startswith("<"):  # the reader takes `<path>` for a blank
            return Part(text, "pattern" if isinstance(piece, _Pattern) else "text", place)
        name, assignments = self._uses.get(place, ("", 0))
        text = place.written if place.written.startswith(text) else text  # it may be cut short
        is_code = piece.doubt > MAYBE and text[:1] in "$`" and "$(...)" not in text
        uses_arguments = _ARGUMENT.search(re.sub(r"'[^']*'|\$\{#\w", "", text))
        if not is_code or uses_arguments or self._assignments[name] != assignments:
            return Part(text, "unknown", place)
        text = f"$({text[1:-1]})" if text.startswith("`") else text
        return Part(text, "unquoted" if isinstance(piece, _Unquoted) else "quoted", place)

    # The launch

    def external(self, words: list[Text]) -> None:
        self._note_action()
        outer, outer_values = self._launch_words, self._outer_values
        self._launch_words = [*outer, *words]
        self._outer_values = outer_values | {
            name: shown(variable.items[0])
            for name, variable in self.state.variables.items()
            if len(variable.items) == 1 and doubt_of(variable.items[0]) <= ASSUMED
        }
        super().external(words)
        self._launch_words, self._outer_values = outer, outer_values

    def _record(self, call: launchers.CommandLine, words: list[Text], child: State) -> None:
        super()._record(call, words, child)
        command = self.commands[-1]
        if not self._trains(command):
            return
        for effects in self._effects():
            effects.trains = True
        if self.trace or not self._is_wanted(command):
            return
        launch_words = self._launch_words[: -len(words)]
        is_module = call.is_python and not command.program.endswith(".py")
        has_module_flag = any(shown(word) in ("-m", "--module") for word in launch_words)
        module: list[Word] = [(Part("-m"),)] if is_module and has_module_flag else []
        self.trace = Trace(
            command=command,
            words=[*module, *map(self.word, words)],
            launch_words=launch_words,
            environment={
                name: self.word(variable.items[0])
                for name, variable in child.variables.items()
                if variable.items and not self._holds_launch_words(variable.items[0])
            },
            values=self._outer_values,
            before=list(self._lines),
            after=[],
            surroundings=list(self._surroundings()),
        )

    def _holds_launch_words(self, text: Text) -> bool:
        """True for an exported `CMD="train.py --lr 1"`, which only serves to build the command."""
        places = [piece.place for piece in text if len(piece.text.split()) > 1]
        used = (
            piece.place for word in self._launch_words for piece in word if piece.text[:1] == "-"
        )
        return any(place.contains(each) for each in used for place in places)

    def _surroundings(self) -> Iterator[Gap]:
        for statement, place, effects in self._open:
            if isinstance(statement, syntax.If | syntax.Case | syntax.While) and effects.branches:
                yield Gap("the condition or the loop around the training command", place)
            elif _redirects_output(statement):
                yield Gap("the redirection of the trainer's output", place, "each job has a log")

    def follow(self, code: Text, path: str, allocations: Sequence[Allocation]) -> Trace | None:
        """Run a script. None if it does not come to the launch. Raises InputError past a limit."""
        evaluated(self, lambda: self.run_file(code, path, allocations))
        if self.trace:
            self.trace.after = [line for line in self._lines if line not in self.trace.before]
        return self.trace


def expand_words(code: str, variables: Mapping[str, str]) -> list[Word]:
    """The words of one command line, with these variables filled in and all others left."""
    source = Source("", code)
    place, files = Span(source, 0, 0), Files(Project(source, {}, None), (".",))
    given = {name: Value(name, text, place, place) for name, text in variables.items()}
    tracer = Tracer(given, files, (), lambda _: False, lambda _: False)
    scanner = written.Scanner((Piece(code, Span(source, 0, len(code)), exact=True),))
    fields = (field for word in scanner.words(0, len(code))[0] for field in tracer.fields(word))
    return [tracer.word(field) for field in fields]


def _redirects_output(statement: syntax.Statement) -> bool:
    is_redirected = isinstance(statement, syntax.Redirected) and statement.stdout is not None
    return is_redirected or isinstance(statement, syntax.Pipe)


def _with_quoting_marked(part: written.Part) -> written.Part:
    if not isinstance(part, written.Literal) or part.quoted:
        return part

    def marked(piece: Piece) -> Piece:
        if piece.doubt > MAYBE:  # inside `bash -c "... $X"`
            return _Unquoted(*piece)
        return _Pattern(*piece) if part.is_wild else piece

    return written.Literal(tuple(map(marked, part.text)), quoted=False)
