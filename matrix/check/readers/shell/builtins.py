"""The shell's own commands, and the few programs whose output follows from their arguments."""

import os
import re
from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path

from matrix.check.readers.description import Gap
from matrix.check.readers.shell.arithmetic import ASSIGNED, Status, condition
from matrix.check.readers.shell.files import Files
from matrix.check.readers.shell.interpreter import Interpreter
from matrix.check.readers.shell.state import State, Variable
from matrix.check.readers.shell.syntax import Simple, Statement
from matrix.check.readers.shell.text import (
    ASSUMED,
    MAYBE,
    OUTPUT,
    UNKNOWN,
    UNSET,
    Piece,
    Text,
    computed,
    cut,
    doubt_of,
    doubted,
    join,
    known,
    shown,
)
from matrix.check.readers.shell.words import DECLARATIONS, Assignment, Literal, Substitution, Word
from matrix.text.limits import MAX_SHELL_DEPTH, MAX_SHELL_ROUNDS
from matrix.text.source import Span, over_limit
from matrix.text.wording import quoted

# These set up Python and the compilers, and not a job's settings.
_SETS_UP_TOOLS = re.compile(
    r"activate|bashrc|profile|conda|mamba|modules?\b|venv|spack|setvars|ssh-agent", re.IGNORECASE
)
_TOOL_SCRIPT = re.compile(
    r"""
    (^|/)(activate(\.\w+)?|\.?(bash\.)?bashrc|\.zshrc|\.?(bash_)?profile|setvars\.sh
    |(conda|mamba|micromamba|modules|lmod)\.sh|spack/setup-env\.sh)$
    |/profile\.d/|/(lmod|modules)/.*init/
    """,
    re.IGNORECASE | re.VERBOSE,
)
_BUILTINS = frozenset((*DECLARATIONS, ".", "cd", "eval", "let", "read", "set", "source", "unset"))
_CHANGES_MEANING = frozenset(("expand_aliases", "lastpipe", "nocasematch"))  # options of `shopt`
_WHOLE_NUMBERS = re.compile(r"(?:[-+*/%() \n]|(?:0|[1-9]\d*)(?!\d))+")


class Builtins(Interpreter):
    def __init__(self, state: State, is_closed: bool, files: Files) -> None:
        super().__init__(state, files.budget, is_closed, files.start)
        self.files = files
        self.scripts: list[str] = []  # this shell's own, then those that it is sourcing
        self._calls: list[tuple[Statement, int]] = []  # with the branches open at each
        self._locals: list[dict[str, Variable | None]] = []  # what each function's locals hide

    def external(self, words: list[Text]) -> None:
        raise NotImplementedError

    def capture(self, code: Text) -> Text:
        place, printed = self.place, self.output_of(self.files.parse(code))
        self.place = place
        return printed

    def simple(self, command: Simple) -> Status:
        self.place, words = command.place, command.words
        self.tested_unset = ""
        self.budget.spend(2 + len(words), self.place)
        plain = [word for word in words if not isinstance(word, Assignment)]
        assignments = [word for word in words if isinstance(word, Assignment)]
        if plain and isinstance(first := plain[0][0], Literal) and first.text[0].text == "[[":
            return self._test([self.text(word) for word in plain[1:-1]], plain[1:-1])
        fields = [field for word in plain for field in self.fields(word)]
        self.budget.spend(len(fields), self.place)
        if not fields:
            for assignment in assignments:
                self._set(assignment, self._items_of(assignment))
            parts = (part for assignment in assignments for part in assignment.value)
            return None if any(isinstance(part, Substitution) for part in parts) else True
        if (
            shown(fields[0]) in ("builtin", "command")
            and fields[1:]
            and shown(fields[1]) in _BUILTINS
        ):
            fields = fields[1:]
        if (name := known(fields[0]) or "") in DECLARATIONS:
            return self._declare(name, fields[1:], assignments)
        hidden = {each.name: self.state.variables.get(each.name) for each in assignments}
        for assignment in assignments:  # for this one command
            self.assign(assignment.name, self.text(assignment.value), assignment.key, export=True)
        status = self._dispatch(name, fields)
        self._restore(hidden)
        return status

    def _restore(self, hidden: dict[str, Variable | None]) -> None:
        for name, variable in hidden.items():
            if variable:
                self.state.variables[name] = variable
            else:
                self.state.variables.pop(name, None)

    def _items_of(self, assignment: Assignment) -> tuple[Text, ...]:
        if assignment.array is None:
            return (self.text(assignment.value),)
        return tuple(field for word in assignment.array for field in self.fields(word))

    def _set(self, assignment: Assignment, items: tuple[Text, ...], export: bool = False) -> None:
        name, key = assignment.name, assignment.key
        old = self.variable(name) if assignment.appends else None
        if (current := self.state.variables.get(name)) and current.converts:
            self.forget(name, key, OUTPUT)
        elif assignment.array is not None:
            items = (*old.items, *items) if old else items
            self.budget.spend(len(items) // 8, key)
            self.state.variables[name] = Variable(items, key, is_array=True)
        elif old and old.items:
            self.pay_for(text := old.items[0] + items[0])
            self.assign(name, text, key, export)
        else:
            self.assign(name, items[0], key, export)

    def _declare(self, builtin: str, words: list[Text], assignments: list[Assignment]) -> Status:
        options = "".join(text for word in words if (text := shown(word)).startswith("-"))
        if "f" in options or "p" in options:
            return True
        if builtin == "local" and not self._locals:
            return False  # bash refuses it outside a function
        if "n" in options and builtin != "export":
            self._declare_references(words, assignments)
            return True
        for word in words:
            name, equals, _ = shown(word).partition("=")
            if name.isidentifier() and equals:
                value = (Literal(cut(word, len(name) + 1), quoted=True),)
                assignments.append(Assignment(name, word[0].place, False, value))
            elif not (name.isidentifier() or name.startswith("-")):
                self._lose_sight(f"{builtin} may set any variable here")
        bare = {shown(word): word[0].place for word in words if shown(word).isidentifier()}
        values = [self._items_of(assignment) for assignment in assignments]
        export = (builtin == "export" and "n" not in options) or "x" in options
        is_local = builtin not in ("export", "readonly") and "g" not in options
        for name, key in (bare | {each.name: each.key for each in assignments}).items():
            old = self.variable(name) if name in bare else self.state.variables.get(name)
            if is_local and self._locals and name not in self._locals[-1]:
                self._locals[-1][name] = self.state.variables.get(name)
                old = Variable((), key, old.exported if old else name in self.state.given)
            if old or name in bare or re.search("[iluA]", options):
                unset = (Piece(f"${name}", key, UNSET),)
                old = old or Variable(() if is_local else (unset,), key)
                exported = export or (old.exported and (builtin, options) != ("export", "-n"))
                converts = old.converts or (is_local and bool(re.search("[ilu]", options)))
                self.state.variables[name] = old._replace(exported=exported, converts=converts)
        for assignment, items in zip(assignments, values, strict=True):
            self._set(assignment, items, export)
        if builtin == "readonly" or "r" in options:
            variables = self.state.variables
            for name in variables.keys() & {*bare, *(each.name for each in assignments)}:
                variables[name] = variables[name]._replace(converts=True)
        return True

    def _declare_references(self, words: list[Text], assignments: list[Assignment]) -> None:
        """Stop following a variable and the second name that `declare -n` gives it."""
        targets = [known(self.text(each.value)) for each in assignments]
        if not targets or not all(target and target.isidentifier() for target in targets):
            self._lose_sight("it is not known which variable this name refers to")
        names = (*targets, *(each.name for each in assignments), *map(shown, words))
        for name in names:
            if name and name.isidentifier():
                self._stop_following(name)

    def _stop_following(self, name: str) -> None:
        """Make a variable unknown for good, because something unseen may change it at any time."""
        old = self.variable(name)
        unknown = (Piece(f"${name}", self.place, OUTPUT),)
        exported = bool(old and old.exported)
        self.state.variables[name] = Variable((unknown,), self.place, exported, converts=True)

    def _stop_following_assigned(self, code: str) -> None:
        """Stop following the variables that this code assigns, since it may run at any time."""
        for found in ASSIGNED.finditer(code[:1000]):
            self._stop_following(found[1] or found[2])

    def _dispatch(self, name: str, words: list[Text]) -> Status:
        arguments, state = words[1:], self.state
        first = known(arguments[0]) if arguments else ""
        if name in state.functions:
            return self._call(name, arguments)
        match name:
            case ":" | "true" | "false":
                return name != "false"
            case "[" | "test":
                return self._test(arguments[:-1] if name == "[" else arguments)
            case "exit" | "return":
                is_a_status = first and re.fullmatch("[0-9]{1,9}", first)
                return self.jump(name, int(first or 0) % 256 == 0 if is_a_status else None)
            case "break" | "continue":
                if first is not None and re.fullmatch("[0-9]{0,2}", first):
                    return self.leave_loops(name, int(first or 1))
                self._lose_sight(f"it is not known how many loops this `{name}` leaves")
                ways = (partial(self.leave_loops, name, count) for count in (1, MAX_SHELL_DEPTH))
                return self._choose(None, *ways)
            case "source" | "." if arguments:
                return self._source(arguments)
            case "eval" if arguments:
                code = join(arguments, Piece(" ", self.place))
                if any(piece.doubt <= MAYBE and piece.text.strip() for piece in code):
                    return self._enter(self.files.parse(code))
                if not _SETS_UP_TOOLS.search(shown(code)):
                    self._lose_sight("the code that `eval` runs is not known")
            case "cd" | "pushd" if arguments and (path := known(arguments[-1])):
                return self._change_folder(path)
            case "popd":
                state.folders = self.files.folders
            case "set" | "shift":
                return self._change_arguments(name, arguments)
            case "unset":
                return self._unset(arguments)
            case "shopt":
                state.options |= _CHANGES_MEANING.intersection(map(shown, arguments))
            case "trap" if arguments[1:] and any(shown(each) != "EXIT" for each in arguments[1:]):
                self._stop_following_assigned(shown(arguments[0]))
            case "alias" if "expand_aliases" in state.options:
                for argument in arguments:
                    self._stop_following_assigned(shown(argument).partition("=")[2])
            case "exec" if first and re.fullmatch(r"\{\w+\}", first):  # `exec {fd}>file`
                self.forget(first.strip("{}"), self.place, OUTPUT)
            case "cd" | "pushd":
                pass
            case "let":
                for argument in arguments:
                    self.calculate(argument, self.place)
            case "read" | "mapfile" | "readarray" | "getopts" | "coproc" | "wait":
                self._read(name, arguments)
            case "printf" if first == "-v" and arguments[1:]:
                self.forget(shown(arguments[1]), self.place, OUTPUT)
            case _:
                return self._program(name, words)
        return None

    def _change_folder(self, path: str) -> Status:
        state, before = self.state, self.state.folders
        self.budget.spend(sum(len(folder + path) for folder in before) // 20, self.place)
        state.folders = tuple(dict.fromkeys(os.path.normpath(Path(each, path)) for each in before))
        if state.folders != before:  # a relative path now names another file
            self.budget.spend(len(state.files) // 30, self.place)
            state.files = {name: text for name, text in state.files.items() if name[:1] in "/$"}
        return True if any(map(self.files.has_folder, state.folders)) else None

    def _unset(self, words: list[Text]) -> Status:
        state, names = self.state, [shown(word) for word in words]
        if "-f" in names:
            for name in names:
                state.functions.pop(name, None)
            return True
        if any(doubt_of(word) > ASSUMED and shown(word)[:1] in "$`" for word in words):
            self._lose_sight("`unset` may remove any variable here")
        for name, bracket, _ in (each.partition("[") for each in names):
            if not name.isidentifier():
                continue
            if bracket or ((old := state.variables.get(name)) and old.converts):
                self.forget(name, self.place)  # one item of an array, or a read-only variable
            else:
                self.assigned.add(name)
                state.variables[name] = Variable((), self.place)
        return True

    def _program(self, name: str, words: list[Text]) -> Status:
        arguments, unknown = words[1:], (Piece("$(...)", self.place, OUTPUT),)
        if name.startswith("--"):
            hint = "if it belongs to the command above, a line there lacks its last `\\`"
            self.unread.append(Gap(f"{name} starts a command of its own", self.place, hint))
        elif name == "tee" and arguments:
            self.write_file(arguments[-1], self.stdin or unknown, len(arguments) > 1)
        elif name == "rm":
            for path in arguments:
                if shown(path).removeprefix("./") in self.state.files:
                    self.write_file(path, unknown)
        elif arguments and (name in ("cp", "mv") or (name == "sed" and _edits_in_place(arguments))):
            self.write_file(arguments[-1], unknown)
        elif name not in ("echo", "printf", "expr", "seq", "bc", "pwd", "dirname", "basename"):
            self.external(words)
        if self.state.output is not None:
            printed = self._printed(name, arguments)
            self.write(unknown if printed is None else printed)
        return True if name in ("echo", "printf") else None

    def _printed(self, name: str, words: list[Text]) -> Text | None:
        place, texts = self.place, [shown(word) for word in words]
        newline = (Piece("\n", place),)
        if name == "echo":
            options = list(takewhile(re.compile("-[neE]+").fullmatch, texts))
            if "e" in "".join(options) and "\\" in "".join(texts):
                return None
            printed = join(words[len(options) :], Piece(" ", place))
            return printed if "n" in "".join(options) else printed + newline
        if name == "cat" and not words:
            return self.stdin
        if (name, len(words)) == ("which", 1):  # the folder is not known, but the program is
            return (Piece("$(...)/", place, UNKNOWN), *words[0], *newline)
        if name == "pwd":
            return self.working_folder(place) + newline
        if name == "git" and texts == ["rev-parse", "--show-toplevel"]:
            return (Piece(str(self.files.root), place, ASSUMED), *newline)
        words = [self.stdin] if name == "bc" and self.stdin and not words else words
        if not words or any(doubt_of(word) > ASSUMED for word in words):
            return None
        self.depend_on(*words)
        result: object = None
        if name in ("expr", "bc") and _WHOLE_NUMBERS.fullmatch(" ".join(map(shown, words))):
            is_spaced = name == "bc" or all(len(t) == 1 or t.isdigit() for t in texts)
            total = self.calculate(join(words, Piece(" ", place)), place) if is_spaced else None
            result = total and shown(total)
        elif name == "seq" and len(texts) < 4 and all(re.fullmatch(r"\d{1,9}", t) for t in texts):
            *others, last = map(int, texts)
            numbers = range(others[0] if others else 1, last + 1, max([1, *others[1:]]))
            result = "\n".join(map(str, numbers)) if len(numbers) <= MAX_SHELL_ROUNDS else None
        elif name in ("realpath", "readlink") and texts[-1].startswith("/"):
            result = os.path.normpath(texts[-1])
        elif name in ("dirname", "basename") and len(paths := [t for t in texts if t != "--"]) == 1:
            folder, file = os.path.split(paths[0].rstrip("/") or "/")
            result = folder or "." if name == "dirname" else file
        return None if result is None else computed(result, place, *words) + newline

    def working_folder(self, place: Span) -> Text:
        folders = self.state.folders
        return (Piece(folders[0] if len(folders) == 1 else ".", place, ASSUMED),)

    def _test(self, texts: list[Text], words: Sequence[Word] = ()) -> Status:
        self.depend_on(*texts)
        if 0 < len(texts) < 3 and doubt_of(texts[-1]) == UNSET:
            found = re.fullmatch(r"\$\{?([A-Za-z_]\w*)(?::?[-+]x?)?\}?", shown(texts[-1]))
            if found and not (self.variable(found[1]) or self.is_set_elsewhere(found[1])):
                self.tested_unset = found[1]
        self.budget.spend(len(texts) ** 2 // 64, self.place)
        if words and "nocasematch" in self.state.options:
            return None
        return condition(texts, [self.pattern(word) for word in words])

    def _change_arguments(self, builtin: str, words: list[Text]) -> Status:
        state, texts = self.state, [shown(word) for word in words]
        if builtin == "shift":
            if state.arguments is None:
                return None
            self.pay_for_items(state.arguments)
            count = texts[0] if texts else "1"
            is_sure = all(
                doubt_of(each) <= ASSUMED or doubt_of(each) == UNKNOWN for each in state.arguments
            )
            if not (is_sure and count.isdecimal() and len(count) < 5):
                state.arguments = tuple(doubted(each, MAYBE) for each in state.arguments)
                return None
            if int(count) > len(state.arguments):
                return False
            state.arguments = state.arguments[int(count) :]
        elif builtin == "set" and texts:
            if "--" in texts or texts[0][:1] not in "-+":
                state.arguments = tuple(words[texts.index("--") + 1 if "--" in texts else 0 :])
            elif "a" in texts[0] or "allexport" in texts:
                state.exports_all = texts[0][0] == "-"
        return True

    def _read(self, builtin: str, words: list[Text]) -> None:
        texts = [shown(word) for word in words]
        if builtin == "getopts":
            self.reads_arguments |= self.state.arguments is None and len(words) == 2
        elif builtin == "read" and words and doubt_of(words[-1]) > ASSUMED and "-p" not in texts:
            self._lose_sight("`read` may set any variable here")
        if builtin == "read" and self.stdin and texts[-3:-1] == ["-d", ""]:  # a here-document
            whole = shown(self.stdin)
            text = cut(self.stdin, len(whole) - len(whole.lstrip()), len(whole.rstrip()))
            if "-r" in texts or "\\" not in whole:
                self.assign(texts[-1], text, words[-1][0].place)
                return
        for name in filter(str.isidentifier, texts):
            self.forget(name, self.place, OUTPUT)

    def _call(self, name: str, arguments: list[Text]) -> Status:
        if (body := self.state.functions[name]) is None:
            self._lose_sight(f"the function {name} is defined in more than one way")
            return None
        outer, self.state.arguments = self.state.arguments, tuple(arguments)
        self._locals.append({})
        status = self.catching("return", partial(self._enter, body))
        self._restore(self._locals.pop())
        self.state.arguments = outer
        return status

    def _source(self, words: list[Text]) -> Status:
        path, code = self.files.script(words[0], self.state)
        if code is None:
            if (private := self.files.private_variables(words[0], self.state)) is not None:
                for name, is_exported in private.items():
                    self.assign(
                        name, (Piece(f"${name}", self.place, UNSET),), self.place, is_exported
                    )
            elif not _TOOL_SCRIPT.search(shown(words[0])):
                self._lose_sight(
                    f"{quoted(shown(words[0]))} is not in the project, or has no fixed path"
                )
            return True
        outer = self.state.arguments
        self.state.arguments = tuple(words[1:]) or outer
        status = self.catching("return", partial(self.run_script, code, path))
        self.state.arguments = outer if words[1:] else self.state.arguments
        return status

    def run_script(self, code: Text, path: str) -> Status:
        self.scripts.append(path)
        self.files.running.append(path)
        status = self._enter(self.files.parse(code))
        self.files.running.pop()
        self.scripts.pop()
        return status

    def _enter(self, body: Statement) -> Status:
        if any(
            called is body and branches < self.open_branches for called, branches in self._calls
        ):
            self._lose_sight("it is not known when this recursion ends")
            return None
        if len(self._calls) >= MAX_SHELL_DEPTH:
            what = "functions and scripts that call each other are"
            raise over_limit(what, MAX_SHELL_DEPTH, "levels", self.place)
        self._calls.append((body, self.open_branches))
        status = self.run(body)
        self._calls.pop()
        return status

    def _lose_sight(self, reason: str) -> None:
        hint = "it may change any variable, so those set before it count as unknown"
        self.unread.append(Gap(reason, self.place, hint))
        variables = self.state.variables
        self.budget.spend(len(variables), self.place)
        self.state.blind = True
        for name, variable in variables.items():
            if not name.startswith("SLURM_") and name != "IFS":
                self.pay_for_items(variable.items)
                items = tuple(doubted(item, MAYBE) for item in variable.items)
                variables[name] = variable._replace(items=items)


def _edits_in_place(arguments: list[Text]) -> bool:
    return any(shown(word).startswith(("-i", "--in-place")) for word in arguments)
