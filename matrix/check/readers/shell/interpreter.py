"""Follow a script's statements. Where a condition is not known, take both ways and merge them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from matrix.check.readers.description import Command, Gap
from matrix.check.readers.shell import syntax
from matrix.check.readers.shell.arithmetic import Status, any_of, matches, negation
from matrix.check.readers.shell.expansion import Expander
from matrix.check.readers.shell.state import State, either_variable
from matrix.check.readers.shell.syntax import Statement
from matrix.check.readers.shell.text import (
    ASSUMED,
    MAYBE,
    OUTPUT,
    UNKNOWN,
    Piece,
    Text,
    doubt_of,
    doubted,
    either,
    is_empty,
    known,
    shown,
)
from matrix.text.limits import MAX_SHELL_ROUNDS
from matrix.text.source import Budget, Span

Action = Callable[[], Status]


class Interpreter(Expander):
    """Control flow. What a single command does is for a subclass to say."""

    def __init__(self, state: State, budget: Budget, is_closed: bool, place: Span) -> None:
        super().__init__(state, budget, is_closed, place)
        self.commands: list[Command] = []
        self.unread: list[Gap] = []
        self.stdin: Text | None = None
        self.is_running = True  # False after `exit`, `return`, `break` or `continue`
        self.open_branches = 0
        self.tested_unset = ""  # a variable that nothing sets, which a condition has just tested
        # The ways that have left by each kind of jump, to be merged where they arrive.
        self._jumps: dict[str, list[tuple[State, Status]]] = {}

    def simple(self, command: syntax.Simple) -> Status:
        raise NotImplementedError

    def run(self, statement: Statement) -> Status:
        if not self.is_running:
            return None
        if isinstance(statement, syntax.Simple):
            return self.simple(statement)
        self.budget.spend(1, self.place)
        match statement:
            case syntax.Block(statements, is_subshell=False):
                status: Status = True
                for each in statements:
                    status = self.run(each)
                return status
            case syntax.Block():
                return self.in_subshell(partial(self.run, statement._replace(is_subshell=False)))
            case syntax.Chain(first, rest):
                return self._chain(self.run(first), rest)
            case syntax.Pipe(stages):
                return self._pipe(stages)
            case syntax.Not(body):
                return negation(self.run(body))
            case syntax.Redirected():
                return self._redirected(statement)
            case syntax.If(condition, then, otherwise):
                ways = (partial(self.run, then), partial(self.run, otherwise))
                return self._choose(self.run(condition), *ways)
            case syntax.Case():
                self.depend_on(subject := self.text(statement.word))
                is_exact = "nocasematch" not in self.state.options
                return self._case(known(subject) if is_exact else None, statement, 0)
            case syntax.For():
                return self.catching("break", partial(self._for, statement))
            case syntax.While():
                return self.catching("break", partial(self._while, statement))
            case syntax.Calculation(place, expression):
                result = self.calculate(self.text(expression), place)
                return shown(result) != "0" if result and expression else None
            case syntax.Function(name, body):
                self.state.functions[name] = body
                return True
            case syntax.Unparsed(place, names):
                self.unread.append(Gap("the shell code here is not understood", place))
                for name in names:
                    self.forget(name, place, OUTPUT)
                return None

    def _chain(self, status: Status, rest: Sequence[tuple[bool, Statement]]) -> Status:
        for index, (wanted, statement) in enumerate(rest):
            if status is None:
                ways = (partial(self._chain, outcome, rest[index:]) for outcome in (True, False))
                return self._choose(None, *ways)
            if status == wanted:
                status = self.run(statement)
        return status

    def _case(self, subject: str | None, case: syntax.Case, start: int) -> Status:
        for index in range(start, len(case.items)):
            patterns, body = case.items[index]
            status = any_of([matches(subject, self.pattern(word)) for word in patterns])
            if status is not False:
                others = partial(self._case, subject, case, index + 1)
                return self._choose(status, partial(self.run, body), others)
        return True

    def _choose(self, status: Status, then: Action, otherwise: Action) -> Status:
        tested, self.tested_unset = self.tested_unset, ""
        if status is not None or not self.is_running:
            return then() if status else otherwise()
        start, ends = self.state, []
        self.open_branches += 1
        for way in (then, otherwise):
            self.state, self.is_running = self._copy(start), True
            status = way()
            if self.is_running:
                ends.append((self.state, status))
        self.open_branches -= 1
        defaults = [each for state, _ in ends if (each := state.variables.get(tested))]
        if len(defaults) == 1 < len(ends):  # `[ -z "$N" ] && N=4` is another way to write `${N:=4}`
            items = tuple(doubted(item, ASSUMED) for item in defaults[0].items)
            for state, _ in ends:
                state.variables[tested] = defaults[0]._replace(items=items)
        return self._merge(ends)

    def _copy(self, state: State) -> State:
        size = len(state.variables) + len(state.functions) + 4 * len(state.files)
        self.budget.spend(1 + size // 30, self.place)
        return state.copy()

    def _merge(self, ends: list[tuple[State, Status]]) -> Status:
        self.is_running = bool(ends)
        if not ends:
            return None
        merged, status = ends[0]
        for other, other_status in ends[1:]:
            status = status if status == other_status else None
            self._merge_into(merged, other)
        self.state = merged
        return status

    def _merge_into(self, merged: State, other: State) -> None:
        ours, theirs = merged.variables, other.variables
        for name in [name for name in ours | theirs if ours.get(name) is not theirs.get(name)]:
            sides = []
            for self.state in (merged, other):
                sides.append(self.variable(name))
            if variable := either_variable(name, *sides):
                ours[name] = variable
                self.budget.spend(1 + len(variable.items), self.place)
                for item in variable.items:
                    self.pay_for(item)
        for name in merged.functions | other.functions:
            bodies = [s.functions[name] for s in (merged, other) if name in s.functions]
            merged.functions[name] = bodies[0] if bodies[0] is bodies[-1] else None
        for name, text in other.files.items():
            merged.files[name] = either(merged.files.get(name, text), text)
        if merged.arguments != other.arguments:
            merged.arguments = ((Piece("$@", self.place, OUTPUT),),)
        if merged.output is not None and other.output is not None:
            merged.output = either(merged.output, other.output)
        merged.folders = tuple(dict.fromkeys(merged.folders + other.folders))[:8]
        merged.exports_all &= other.exports_all
        merged.options |= other.options
        merged.blind |= other.blind

    def jump(self, kind: str, status: Status = None) -> Status:
        """Leave by `exit`, `return`, `break` or `continue`. A failed exit keeps only its status."""
        target = "failure" if kind == "exit" and status is False else kind
        if target in self._jumps:
            self._jumps[target].append((self.state, status))
        self.is_running = kind not in self._jumps
        return status

    def leave_loops(self, kind: str, count: int) -> Status:
        loops = sum(key.startswith(kind) for key in self._jumps)
        return self.jump(kind + "+" * (min(count, loops) - 1))

    def catching(self, kind: str, action: Action) -> Status:
        """Run an action, and merge the branches that leave it by this kind of jump.

        `break` leaves the innermost loop, `break+` the one around it, and so on.
        """
        outer = self._jumps
        further = {f"{key}+": ends for key, ends in outer.items() if key.startswith(kind)}
        self._jumps = {**outer, **further, kind: []}
        status = action()
        ends, self._jumps = self._jumps[kind], outer
        return self._merge([(self.state, status), *ends] if self.is_running else ends)

    def in_subshell(self, action: Action, state: State | None = None) -> Status:
        """Run an action in a subshell. Only its output and the files that it writes outlast it."""
        outer, jumps = self.state, self._jumps
        self.state, self._jumps = state or self._copy(outer), {"failure": []}
        status = self.catching("exit", action)
        if self._jumps["failure"]:
            status = None if self.is_running and status is not False else False
        outer.output, outer.files = self.state.output, self.state.files
        self.state, self._jumps, self.is_running = outer, jumps, True
        return status

    @contextmanager
    def _capturing(self) -> Iterator[list[Piece]]:
        outer, self.state.output = self.state.output, ()
        printed: list[Piece] = []
        jumped = {kind: len(ends) for kind, ends in self._jumps.items()}
        yield printed
        printed += self.state.output or ()
        left = (state for kind, n in jumped.items() for state, _ in self._jumps[kind][n:])
        for state in (self.state, *left):
            state.output = outer

    def output_of(self, statement: Statement) -> Text:
        with self._capturing() as printed:
            self.in_subshell(partial(self.run, statement))
        return tuple(printed)

    def write(self, text: Text) -> None:
        if self.state.output is not None:
            self.state.output += text
            self.pay_for(self.state.output)

    def _pipe(self, stages: Sequence[Statement]) -> Status:
        stdin = self.stdin
        for stage in stages[:-1]:
            self.stdin = self.output_of(stage)
        last = tuple(stages[-1:])
        in_this_shell, in_a_subshell = (
            partial(self.run, syntax.Block(last, is_subshell=each)) for each in (False, True)
        )
        if "lastpipe" in self.state.options:
            self._choose(None, in_this_shell, in_a_subshell)
        else:
            in_a_subshell()
        self.stdin = stdin
        return None

    def _redirected(self, statement: syntax.Redirected) -> Status:
        stdin = self.stdin
        if statement.stdin is not None:
            self.stdin = self.text(statement.stdin)
        if statement.stdout is None:
            status = self.run(statement.body)
        else:
            path = self.text(statement.stdout)
            with self._capturing() as printed:
                status = self.run(statement.body)
            self.write_file(path, tuple(printed), statement.appends)
            if status and shown(path) != "/dev/null":
                status = None  # the file may not be writable
        self.stdin = stdin
        return status

    def write_file(self, path: Text, text: Text, appends: bool = False) -> None:
        name = shown(path).removeprefix("./")
        if appends:
            text = self.state.files.get(name, (Piece("$(...)", self.place, OUTPUT),)) + text
        self.pay_for(text)
        self.state.files[name] = text

    def _for(self, loop: syntax.For) -> Status:
        self.reads_arguments = loop.words is None and self.state.arguments is None
        items = self.state.arguments
        if loop.words is not None:
            items = tuple(field for word in loop.words for field in self.fields(word))
        if items is not None and all(
            doubt_of(item) <= ASSUMED or doubt_of(item) == UNKNOWN for item in items
        ):
            for item in items:
                if not self.is_running:
                    break
                if len(items) > 1:
                    item = tuple(piece._replace(swept=True, variable=None) for piece in item)
                self.assign(loop.name, item, loop.key)
                self._round(loop.body, loop.key)
            return None

        def round_() -> Status:
            self.forget(loop.name, loop.key)
            return self._round(loop.body, loop.key)

        return self._any_number_of_times(round_)

    def _round(self, body: Statement, place: Span) -> Status:
        self.budget.spend(2, place)
        return self.catching("continue", partial(self.run, body))

    def _while(self, loop: syntax.While) -> Status:
        def round_() -> Status:
            self._round(loop.body, loop.place)
            self.run(loop.step)
            return self.run(loop.condition)

        self.reads_arguments = False
        status = self.run(loop.condition)
        for _ in range(MAX_SHELL_ROUNDS):
            if status is False or not self.is_running:
                return None
            if status is None or self._jumps["break"]:
                return self._any_number_of_times(round_)
            before = self._copy(self.state)
            status = round_()
            if status and before == self.state:  # it waits, or tries again
                return None
        message = f"this loop is over the limit of {MAX_SHELL_ROUNDS:,} rounds"
        self.unread.append(Gap(message, loop.place, "what it changes is not known"))
        return self._any_number_of_times(round_)

    def _any_number_of_times(self, round_: Action) -> Status:
        """Repeat a loop of unknown length until every variable that it may change is in doubt."""
        start, parses_options = dict(self.state.variables), self.reads_arguments
        changed: set[str] = set()
        while True:
            before, recorded = self.state.variables, len(self.commands)
            self._choose(None, round_, lambda: None)
            now = {name for name, each in self.state.variables.items() if each != before.get(name)}
            if now <= changed:
                break
            changed |= now
            del self.commands[recorded:]
        # Before a loop over the script's own options, variables hold their defaults.
        with_defaults = changed & start.keys() if parses_options else set()
        for name in with_defaults:
            items = start[name].items
            if all(doubt_of(item) < MAYBE and not is_empty(item) for item in items):
                items = tuple(doubted(item, ASSUMED) for item in items)
                self.state.variables[name] = start[name]._replace(items=items)
        return None
