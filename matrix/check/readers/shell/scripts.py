"""Shell files, and the scripts of other files, as the jobs and commands that they hold."""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from matrix.check.readers.description import (
    Allocation,
    Command,
    Document,
    Gap,
    JobDescription,
    Value,
)
from matrix.check.readers.project import Project
from matrix.check.readers.shell import launchers
from matrix.check.readers.shell.commands import Shell
from matrix.check.readers.shell.expansion import text_of_scalar
from matrix.check.readers.shell.files import Files, scheduler_of
from matrix.check.readers.shell.state import State
from matrix.check.readers.shell.syntax import Block
from matrix.check.readers.shell.text import Piece, Text, join, value_of
from matrix.check.readers.shell.words import Scanner
from matrix.text.limits import MAX_NESTING, MAX_SHELL_STEPS_IN_ALL
from matrix.text.source import Budget, Source, Span, over_limit
from matrix.text.yaml import Scalar

_SETS_THE_RECIPE = re.compile(r"batch|\blr\b|learning.rate|parallel", re.IGNORECASE)
_SHEBANG = re.compile(r"#!.*\b(?:ba|z|da)?sh\b")


class Evaluation(NamedTuple):
    commands: Sequence[Command]
    unread: Sequence[Gap]
    used: Collection[str]  # the names that it looks up in its environment
    assigned: Collection[str]
    computed_from: Collection[Span]


def evaluate(
    source: Source, variables: Mapping[str, str], folder: Path, sbatch: Sequence[str] | None = None
) -> Evaluation:
    """A script that is started in `folder` with these variables, or submitted with these options.

    A command's value that is one of the variables, passed on, has that variable's name.
    Raises InputError past a limit.
    """
    files = Files(Project(source, {}, folder), (os.path.realpath(folder),))
    place = Span(Source("the environment", ""), 0, 0)
    given = {name: Value(name, text, place, place) for name, text in variables.items()}
    asked = []
    if sbatch is not None:
        words = [(Piece(word, place),) for word in sbatch]
        asked = [launchers.allocation("sbatch", launchers.read_options("sbatch", words)[0], place)]
    shell = Shell(State(given, files.folders, arguments=()), True, files)
    path = os.path.realpath(source.name)
    return _evaluated(shell, lambda: shell.run_file(files.text_of(source), path, asked))


def _evaluated(shell: Shell, run: Callable[[], object]) -> Evaluation:
    try:
        run()
    except RecursionError:
        raise over_limit("the script's nesting is", MAX_NESTING, "levels", shell.place) from None
    # Two ways through a script may lead to the same command.
    commands = {_identity(command): command for command in reversed(shell.commands)}
    unread = {(gap.message, gap.place.source, gap.place.start): gap for gap in shell.unread}
    found = (shell.used, shell.assigned, shell.computed_from)
    return Evaluation([*reversed(commands.values())], [*unread.values()], *found)


def _identity(command: Command) -> object:
    def texts(values: Mapping[str, Value]) -> tuple[tuple[str, str], ...]:
        return tuple([(name, value.text) for name, value in values.items()])

    sizes = [value and value.text for each in command.allocations for value in each.counts]
    words = (command.program, *[argument.text for argument in command.arguments])
    configs = [texts(config.settings) for config in command.configs]
    return (words, texts(command.flags), texts(command.variables), *sizes, *configs)


class CiScripts:
    """The scripts of one CI file's jobs. Each starts in the project's root."""

    def __init__(self, project: Project) -> None:
        self._files = Files(project, (str(project.root),))
        self._steps = Budget("the jobs' scripts", MAX_SHELL_STEPS_IN_ALL, "steps")
        self._lines: dict[Scalar, Text] = {}
        self._parsed: dict[tuple[Scalar, ...], Block] = {}
        self._last: dict[tuple[Scalar, ...], tuple[Mapping[str, Value], Evaluation]] = {}

    def describe(self, job: JobDescription, lines: tuple[Scalar, ...]) -> None:
        """Fills in the commands, and the flags and the config that only variables hold."""
        variables = job.variables
        held = [
            name
            for name, value in variables.items()
            if "--" in value.text or name.endswith("SCHEDULER_PARAMETERS")
        ]
        asked = [self._allocation(job, name) for name in held if "SCHEDULER_PARAM" in name]
        before, found = self._last.get(lines, (None, None))
        if asked or before is None or found is None or not _is_alike(before, variables, found):
            found = self._evaluate(lines, variables, asked)
            self._last[lines] = variables, found
            if asked:
                del self._last[lines]
        job.commands, job.unread, job.computed_from = (
            found.commands,
            found.unread,
            found.computed_from,
        )
        job.allocations = asked
        flags: dict[str, Value] = {}
        for name in held:
            if name not in found.used and "SCHEDULER_PARAM" not in name:
                flags |= launchers.read_flags(self._words(job, name))[0]
                if (allocation := self._allocation(job, name)).nodes or allocation.gpus_per_node:
                    job.allocations = [*job.allocations, allocation]
        job.flags = flags
        if flags or "DEEPSPEED_CONFIG" in variables or "DS_CONFIG" in variables:
            holder = Command(program="", place=job.place, variables=variables, flags=flags)
            self._files.add_configs(holder, State({}, self._files.folders), [])
            job.configs = holder.configs

    def _shell(self, variables: Mapping[str, Value]) -> Shell:
        self._files.budget.spent = 0
        return Shell(State(variables, self._files.folders, arguments=()), True, self._files)

    def _evaluate(
        self, lines: tuple[Scalar, ...], variables: Mapping[str, Value], asked: list[Allocation]
    ) -> Evaluation:
        shell = self._shell(variables)
        for allocation in asked:
            shell.enter(allocation)

        def run() -> None:
            shell.catching("exit", lambda: shell.run(self._parse(lines)))
            for name in [] if shell.commands else list(shell.state.files):
                if name.endswith(launchers.SCRIPT_SUFFIXES):  # written for a later job to run
                    shell.external([(Piece(name, shell.place),)])

        found = _evaluated(shell, run)
        self._steps.spend(self._files.budget.spent, shell.place)
        return found

    def _parse(self, lines: tuple[Scalar, ...]) -> Block:
        """Line by line, as many jobs share some lines; unless one statement spans several."""
        if lines not in self._parsed:
            for line in lines:
                if line not in self._lines:
                    self._lines[line] = text_of_scalar(line)
            texts = [self._lines[line] for line in lines]
            parsed = [self._files.checked_parse(text) for text in texts]
            if len(lines) > 1 and not all(is_sound for _, is_sound in parsed):
                whole = self._files.checked_parse(join(texts, Piece("\n", lines[0])))
                parsed = [whole] if whole[1] else parsed
            self._parsed[lines] = Block(tuple(block for block, _ in parsed))
        return self._parsed[lines]

    def _words(self, job: JobDescription, name: str) -> list[Text]:
        place, code = job.variables[name].place, f"${name}"
        word = Scanner((Piece(code, place),)).word(0, len(code))[0]
        return self._shell(job.variables).fields(word)

    def _allocation(self, job: JobDescription, name: str) -> Allocation:
        """From a scheduler's or a launcher's options, as an HPC runner takes them."""
        value, words = job.variables[name], self._words(job, name)
        signs = {"qsub": r"select=", "bsub": r"(?<!-)-nnodes", "torchrun": r"--nnodes|--nproc"}
        launcher = next((k for k, sign in signs.items() if re.search(sign, value.text)), "sbatch")
        options = launchers.read_options(launcher, words)[0]
        return launchers.allocation(launcher, options, value.place)


def _is_alike(one: Mapping[str, Value], other: Mapping[str, Value], found: Evaluation) -> bool:
    return all(one.get(name) is other.get(name) for name in found.used) and all(
        (name in one) == (name in other) for name in found.assigned
    )


@dataclass(eq=False, kw_only=True)
class _ShellDocument(Document):
    def is_private(self, job: JobDescription, span: Span) -> bool:
        is_own = len(self.jobs) == 1 or (job.place.contains(span) and self._runs[job.place] == 1)
        return is_own and super().is_private(job, span)

    @property
    def _runs(self) -> Counter[Span]:
        return Counter(job.place for job in self.jobs)


def read(source: Source, project: Project) -> Document | None:
    """One job for each launch. A file of settings, with no launch, is one job too."""
    suffix, scheduler = Path(source.name).suffix.lower(), scheduler_of(source)
    if suffix not in launchers.SCRIPT_SUFFIXES and not (scheduler or _SHEBANG.match(source.text)):
        return None
    path = Path(os.path.realpath(source.name))
    folders = [str(each) for each in path.parents if each.is_relative_to(project.root)]
    files = Files(project, tuple(folders or [str(project.root)]))
    shell = Shell(State({}, files.folders), False, files)
    asked = [Allocation(scheduler, place=files.start)] if scheduler else []
    found = _evaluated(shell, lambda: shell.run_file(files.text_of(source), str(path), asked))
    shared = {
        "definition": source.name,
        "body": Span(source, 0, len(source.text)),
        "script": [source.text],
        "unread": found.unread,
        "partial": bool(found.unread),
        "computed_from": found.computed_from,
    }
    launches = [command for command in found.commands if _may_train(command)]
    jobs = [
        JobDescription(name=name, place=command.place, commands=[command], **shared)  # type: ignore[arg-type]
        for name, command in zip(_names(source, launches), launches, strict=True)
    ]
    if not jobs:
        variables = {
            name: value_of(variable.items[0], name, variable.key)
            for name, variable in shell.state.variables.items()
            if variable.exported and variable.items and not name.startswith("SLURM_")
        }
        jobs = [JobDescription(name=source.name, place=files.start, variables=variables, **shared)]  # type: ignore[arg-type]
    return _ShellDocument(format="shell", sources=project.sources, jobs=jobs)


def _may_train(command: Command) -> bool:
    is_launched = any(name not in ("sbatch", "qsub", "bsub") for name in command.launchers)
    names = " ".join((*command.flags, *command.variables)).replace("_", " ")
    is_script = command.program.endswith((".py", *launchers.SCRIPT_SUFFIXES))
    if command.configs or _SETS_THE_RECIPE.search(" ".join(command.flags).replace("_", " ")):
        return True
    if is_launched:
        return is_script or bool(command.flags) or "." in command.program or "$" in command.program
    return is_script and ("train" in command.program or bool(_SETS_THE_RECIPE.search(names)))


def _names(source: Source, launches: list[Command]) -> Iterator[str]:
    """The path; with the line and the values of the loops, where that is not enough."""
    seen: Counter[str] = Counter()
    for command in launches:
        name = source.name
        if len(launches) > 1:
            sizes = [value for each in command.allocations for value in each.counts if value]
            values = (*sizes, *command.flags.values())
            swept = {v.name: v.text for v in values if v.swept and v.key and len(v.text) < 12}
            name += f":{command.place.line}" if command.place.source is source else ""
            name += f" [{', '.join(swept.values())}]" if swept else ""
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} #{seen[name]}"
