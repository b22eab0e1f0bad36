"""The scripts and configs that a shell reaches: those of its project, and those that it wrote."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from matrix.check.readers.config import (
    ConfigReader,
    config_in_command,
    is_a_training_config,
    names_a_config,
    with_environment,
)
from matrix.check.readers.description import SIDE_CONFIGS, Allocation, Command, Gap, Value
from matrix.check.readers.project import Project
from matrix.check.readers.shell import launchers
from matrix.check.readers.shell.state import State
from matrix.check.readers.shell.syntax import Block, parse
from matrix.check.readers.shell.text import MAYBE, UNKNOWN, Piece, Text, known, shown, value_of
from matrix.check.readers.shell.words import Literal, Scanner
from matrix.text.limits import MAX_SHELL_CHARACTERS, MAX_SHELL_STEPS
from matrix.text.problem import InputError
from matrix.text.source import Budget, Source, Span, over_limit
from matrix.text.wording import quoted

# A carriage return, or a blank for the reader of an example to fill in: `DATA=<your path>`.
_NOT_CODE = re.compile(r"\r(?=\n)|(?<=[= ])<[A-Za-z][^<>\n]{0,200}[^\s<>]>(?![&>])")
_DIRECTIVES = {"sbatch": "#SBATCH", "qsub": "#PBS", "bsub": "#BSUB"}
_FIRST_COMMAND = re.compile(r"^[ \t]*[^#\s]", re.MULTILINE)
_ASSIGNED = re.compile(r"(?m)(?:^|[;&|]|\b(?:export|then|else))[ \t]*([A-Za-z_]\w*)\+?=")
_EXPORT = re.compile(r"\bexport[ \t]+([\w \t]+)")
_RUNS_OTHER_CODE = re.compile(r"(?m)(?:^|[;&|]|\bthen)[ \t]*(?:source|\.|eval|declare)[ \t]|\(\)")
_SIZE_OPTION = re.compile(r"-N|--nodes|--ntasks|--gres|--gpus")


def scheduler_of(source: Source) -> str | None:
    """The scheduler whose directives stand at the head of a script."""
    first_command = _FIRST_COMMAND.search(source.text)
    head = source.text[: first_command.start() if first_command else None]
    return next((name for name, mark in _DIRECTIVES.items() if f"\n{mark}" in f"\n{head}"), None)


class Files:
    """The files that a shell reaches. Each is read and parsed once, however many jobs use it."""

    def __init__(self, project: Project, folders: tuple[str, ...]) -> None:
        self.folders, self.root = folders, project.root
        self.start = Span(project.main, 0, 0)
        self.budget = Budget("the script's loops and calls", MAX_SHELL_STEPS, "steps")
        self.running: list[str] = []
        self.configs = ConfigReader(project)
        self._project = project
        self._texts: dict[Source, Text] = {}
        self._parsed: dict[Text, tuple[Block, bool]] = {}

    def parse(self, code: Text) -> Block:
        return self.checked_parse(code)[0]

    def checked_parse(self, code: Text) -> tuple[Block, bool]:
        if (parsed := self._parsed.get(code)) is None:
            if (size := len(shown(code))) > MAX_SHELL_CHARACTERS:
                raise over_limit("the script is", MAX_SHELL_CHARACTERS, "characters", code[0].place)
            self.budget.spend(size // 8, code[0].place)
            parsed = self._parsed[code] = parse(code)
        return parsed

    def text_of(self, source: Source) -> Text:
        if source not in self._texts:
            pieces, done = [], 0
            for found in (*_NOT_CODE.finditer(source.text), None):
                place = Span(source, done, found.start() if found else len(source.text))
                pieces.append(Piece(place.written, place, exact=True))
                if found and found[0] != "\r":
                    pieces.append(Piece(found[0], Span(source, *found.span()), UNKNOWN))
                done = found.end() if found else done
            self._texts[source] = tuple(pieces)
        return self._texts[source]

    def _find(self, path: str, state: State) -> Source | None:
        paths = (Path(folder, path) for folder in state.folders)
        return next(filter(None, map(self._project.find, paths)), None)

    def has_folder(self, path: str) -> bool:
        """Whether this is a folder of the project. Any other may be missing where the job runs."""
        return Path(path).is_relative_to(self.root) and os.path.isdir(path)  # noqa: PTH112

    def script(self, name: Text, state: State) -> tuple[str, Text | None]:
        """The real path and the code of a shell script, if it can be seen."""
        if (written := state.files.get(shown(name).removeprefix("./"))) is not None:
            return "", written if any(piece.doubt <= MAYBE for piece in written) else None
        path = known(name)
        source = self._find(path, state) if path else None
        if source is None or re.match(r"#!(?!.*sh\b)", source.text):
            return "", None
        return os.path.realpath(source.name), self.text_of(source)

    def private_variables(self, name: Text, state: State) -> dict[str, bool] | None:
        """The variables that a git-ignored script sets, and whether it exports each.

        None for another file, and for one that may set variables which it does not name.
        """
        paths = (Path(folder, known(name) or "") for folder in state.folders)
        texts = (text for text in map(self._project.private_text, paths) if text is not None)
        if (text := next(texts, None)) is None or _RUNS_OTHER_CODE.search(text):
            return None
        exported = " ".join(_EXPORT.findall(text)).split()
        return {each: each in exported for each in _ASSIGNED.findall(text)}

    def directives(self, code: Text, scheduler: str, unread: list[Gap]) -> dict[str, Value]:
        """Read a scheduler's directives. It stops at the first command, and expands nothing."""
        scanner, words = Scanner(code), []
        first_command = _FIRST_COMMAND.search(scanner.code)
        for line in re.finditer(rf"(?m)^{_DIRECTIVES[scheduler]}[ \t](.*)", scanner.code):
            if first_command and line.start() > first_command.start():
                if _SIZE_OPTION.search(line[1]):
                    message = f"{scheduler} ignores this line, which stands below the first command"
                    unread.append(Gap(message, scanner.place(*line.span()), "move it up"))
                continue
            for word in scanner.words(*line.span(1))[0]:
                parts = (p.text if isinstance(p, Literal) else (p.written,) for p in word)
                pieces = tuple(piece for part in parts for piece in part)
                # A backslash at the line's end continues nothing here, and leaves an empty word.
                words.append(pieces or (Piece("", scanner.place(*line.span(1))),))
        self.budget.spend(len(words) + len(scanner.code) // 1000, code[0].place)
        options: dict[str, Value] = {}
        at = 0
        while at < len(words) and shown(words[at]) != "hetjob":  # passing over any stray word
            more, at, _ = launchers.read_options(scheduler, words, at)
            options |= more
            at += at < len(words) and shown(words[at]) != "hetjob"
        return options

    def add_configs(self, command: Command, state: State, unread: list[Gap]) -> None:
        """Give a command the configs that it names, with its flags on top of them."""

        missing: list[Value] = []

        def load(path: Value) -> dict[str, Value] | None:
            try:
                if (written := state.files.get(path.text.removeprefix("./"))) is not None:
                    return self._written_config(written, path.text)
                source = self._find(path.text, state) if path.known else None
                if source is None:
                    missing.append(path)
                return self.configs.values(source) if source else None
            except InputError as error:
                message = f"{quoted(path.text)} is not read: {error.problems[0].message}"
                unread.append(Gap(message, path.place))
                return None

        named = list(names_a_config(command))
        allocations = list(command.allocations)
        for index, asked in enumerate(allocations):
            if asked.launcher != "accelerate":
                continue
            if path := asked.flags.get("--config-file"):
                asked = allocations[index] = _with_accelerate_config(asked, path, load(path) or {})
            if path := asked.flags.get("--deepspeed-config-file"):
                named.append(path)
        command.allocations = allocations
        loaded = [load(path) for path in named]
        self.budget.spend(sum(len(each) for each in loaded if each) // 4, command.place)
        configs = self.configs.describe([each for each in loaded if each], command.flags)
        command.configs = [with_environment(each, command.variables) for each in configs]
        if all(each.format in SIDE_CONFIGS for each in command.configs) and (
            own := config_in_command(command)
        ):
            command.configs = [own, *command.configs]
        command.partial |= any(
            values is None and is_a_training_config(command, path)
            for path, values in zip(named, loaded, strict=True)
        )
        command.missing_configs = [path for path in missing if is_a_training_config(command, path)]

    def megatron_core(self, command: Command, state: State) -> tuple[int, int] | None:
        """The version of the Megatron-LM checkout that holds the program, or of the project."""
        folders = dict.fromkeys((Path(command.program).parent, Path(), self.root))
        for folder in folders:
            if source := self._find(str(folder / "megatron/core/package_info.py"), state):
                found = re.search(r"MAJOR = (\d{1,4})\s+MINOR = (\d{1,4})", source.text)
                return (int(found[1]), int(found[2])) if found else None
        return None

    def _written_config(self, text: Text, name: str) -> dict[str, Value] | None:
        """Read a config that the script wrote, placing each value where the script has it."""
        if not text or all(piece.doubt > MAYBE or piece.text.isspace() for piece in text):
            return None
        scanner = Scanner(text)
        self.budget.spend(len(scanner.code) // 8, text[0].place)
        values = {}
        for key, value in self.configs.values(Source(name, scanner.code.replace("%", "_"))).items():
            span = value.span or value.place
            written = value_of(scanner.text(span.start, span.end), key)
            if not value.text:  # a list or a mapping
                written = Value(key, "", written.place)
            values[key] = written._replace(known=written.known and value.known)
        return values


def _with_accelerate_config(
    asked: Allocation, path: Value, config: Mapping[str, Value]
) -> Allocation:
    """Fill in the options of `accelerate launch` that its config gives."""
    unknown = path._replace(known=False)
    defaults = {
        f"--{key.replace('_', '-')}": value
        for key in ("gradient_accumulation_steps", "deepspeed_config_file")
        if (value := config.get(f"deepspeed_config.{key}"))
    }
    return asked._replace(
        nodes=asked.nodes or config.get("num_machines", unknown),
        ranks=asked.ranks or config.get("num_processes", unknown),
        flags={**defaults, **asked.flags},
    )
