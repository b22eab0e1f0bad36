"""One job's script, taken apart into a command, the setup lines before it, and its variables."""

import os
import re
import shlex
import textwrap
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from matrix.check.importer.jobs import given_variables, kept_variables, left_out, spec_trainer
from matrix.check.importer.words import after, flag_of, plain_text, reference, shell_text
from matrix.check.infer.job import InferredJob
from matrix.check.readers.description import Allocation, Command, Value
from matrix.check.readers.project import Project
from matrix.check.readers.secrets import Secrets
from matrix.check.readers.shell.files import Files, scheduler_of
from matrix.check.readers.shell.tracing import Line, Part, Trace, Tracer, Word
from matrix.check.rules.edits import places_of
from matrix.core.batch import FACTORS, RATES
from matrix.run.runner.secrets import is_credential
from matrix.text.problem import Location, Problem
from matrix.text.source import Source, Span
from matrix.text.wording import quoted, some

# The runner sets these for every job, from its allocation.
_FROM_THE_RUNNER = frozenset(
    ("MASTER_ADDR", "MASTER_PORT", "RANK", "LOCAL_RANK", "NODE_RANK", "WORLD_SIZE", "GPUS_PER_NODE")
)
_DIFFERS_BY_TASK = re.compile(r"\$\{?(SLURM_(PROCID|LOCALID|NODEID)|(LOCAL_|NODE_)?RANK)\b")
_JOB_ID = re.compile(r"\$\{?SLURM_JOB_?ID\}?")
_JOB_NAME = re.compile(r"\$\{?SLURM_JOB_NAME\}?")
_USED_NAME = re.compile(r"\$\{?[#!]?([A-Za-z_]\w*)")
_SUM = re.compile(r"\(\(.*?\)\)|\blet .*|\[\[.*?\]\]")  # in which a name needs no `$`
_TIDIES_UP = re.compile(r"(wait|exit|popd|clear|date)\b[^\n;&|]*")  # does nothing of its own
_NAME = re.compile(r"[A-Za-z_]\w*")


@dataclass(kw_only=True)
class Script:
    """One job's command, setup and variables, with the spec's variables for the solved values."""

    job: InferredJob
    trace: Trace
    command: list[Word]
    expected: list[Word]  # the same words, with the solved values as they are written
    is_whole: bool  # False if some words of the command could not be written down
    setup: list[tuple[str, Location]] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)


def trace_job(job: InferredJob, programs: Collection[str], folder: Path | None) -> Trace | None:
    """Follow a job's script to its training command. `programs` are those that train."""
    main, source = job.command.main, job.document.source
    if main is None:
        return None
    project = Project(source, {}, folder)
    path = Path(os.path.realpath(source.name))
    above = [str(each) for each in path.parents if each.is_relative_to(project.root)]
    is_script = job.document.format == "shell"
    files = Files(project, tuple(above if is_script and above else [str(project.root)]))
    solved = {*_solved_flags(job), *(setting.variable for setting in spec_trainer(job).settings)}
    tracer = Tracer(
        {} if is_script else given_variables(job),
        files,
        solved,
        trains=lambda command: Path(command.program).name in programs,
        is_wanted=lambda command: _is_same_launch(command, main),
    )
    if not is_script:
        lines = Source("", "\n".join(job.description.script))
        return tracer.follow(files.text_of(lines), "", job.description.allocations)
    scheduler = scheduler_of(source)
    asked = [Allocation(scheduler, place=files.start)] if scheduler else []
    return tracer.follow(files.text_of(source), str(path), asked)


def _is_same_launch(traced: Command, read: Command) -> bool:
    """Whether two readings are of one launch, as they agree in each value that both know."""

    def values(command: Command) -> dict[object, Value]:
        counts = [
            (each.launcher, *pair)
            for each in command.allocations
            for pair in enumerate(each.counts)
        ]
        sizes = {(launcher, index): value for launcher, index, value in counts if value}
        return {**command.flags, **command.variables, **sizes}  # type: ignore[dict-item]

    others = values(read)
    return Path(traced.program).name == Path(read.program).name and all(
        value.text == others[key].text
        for key, value in values(traced).items()
        if key in others and value.known and others[key].known
    )


def _solved_flags(job: InferredJob) -> dict[str, str]:
    """The quantity that each flag of the command gives."""
    flags = job.command.main.flags if job.command.main else {}
    found = {}
    for quantity, used in job.settings.items():
        holders = [flag for flag, value in flags.items() if _is_at(value.place, used.place)]
        # `--seq-length $N --max-position-embeddings $N` has one value in two flags.
        named = [
            getattr(job.trainer.setting(quantity), "flag", None),
            job.command.common.get(quantity),
        ]
        for flag in [flag for flag in holders if flag in named] or holders:
            if flags[flag].text == used.text and (flag not in found or flag in named):
                found[flag] = quantity
    return found


def _is_at(one: Span | None, other: Span) -> bool:
    """Whether two spans start at one place, even if they come from two readings of the file."""
    return one is not None and (one.source.name, one.start) == (other.source.name, other.start)


class ScriptImporter:
    """Turns a traced launch into a Script.

    `solved` has, for each quantity that the spec will solve, the code that gives its value.
    """

    def __init__(
        self, job: InferredJob, trace: Trace, solved: dict[str, Part], secrets: Secrets
    ) -> None:
        self._job, self._trace, self._secrets = job, trace, secrets
        self._solved = {
            quantity: solved[quantity] for quantity in solved if quantity in job.settings
        }
        self._places = [
            (value, code)
            for quantity, code in self._solved.items()
            for value in places_of(job, quantity)
            if value.known
        ]
        always = (
            setting.variable for setting in spec_trainer(job).settings if not setting.optional
        )
        self._set_by_spec = {*always, *_names_in(" ".join(code.text for code in solved.values()))}
        self._kept_variables = kept_variables(job) if job.command.is_ci else {}
        self._problems: list[Problem] = []

    def script(self, also_needed: str) -> Script:
        """Make the Script. Its setup also exports the variables that `also_needed` uses."""
        words = list(self._writable_words())
        command = self._with_solved_values(words)
        variables, exports, exported = self._environment()
        text = " ".join([*map(shell_text, command), *exports, also_needed])
        if found := _DIFFERS_BY_TASK.search(text):
            hint = "the command is filled in once, and not by each task"
            self._drop(f"each task's own ${found[1]}", self._trace.command.place, hint)
        setup = self._setup(_names_in(text) | exported, variables)
        own = {name for name in _names_in(also_needed) if self._assignments(name)}
        exports += [f"export {name}" for name in sorted(own - exported - variables.keys())]
        setup += [(line, self._locate(self._trace.command.place)) for line in exports]
        self._report_the_rest()
        return Script(
            job=self._job,
            trace=self._trace,
            command=command,
            expected=words,
            is_whole=all(part.kind != "unknown" for word in self._trace.words for part in word),
            setup=setup,
            variables=variables,
            problems=self._problems,
        )

    # The command

    def _writable_words(self) -> Iterator[Word]:
        flag, is_dropping = "", False  # a flag that is dropped takes its values with it
        for word in self._trace.words:
            if is_dropping and not flag_of(word):
                continue
            is_dropping = False
            if unknown := next((part for part in word if part.kind == "unknown"), None):
                text = "".join(part.text for part in word)
                hint = "it depends on the script's arguments, or on a condition"
                if flag.startswith("--") and "=" not in flag and not text.startswith("-"):
                    # Without its value, the flag would take the next word.
                    name = re.sub(r"\W", "_", flag.lstrip("-")).upper()
                    hint += f"; set {name} under `variables`"
                    yield (Part(f"${{{name}:?}}", "quoted"),)
                self._drop(f"the word {quoted(text)} of the command", unknown.place, hint)
                is_dropping = text.startswith("--") and "=" not in text
            else:
                yield self._without_secrets(word, flag)
            flag = plain_text(word) or ""

    def _without_secrets(self, word: Word, flag_before: str = "") -> Word:
        flag = flag_of(word) or ""
        name = flag or (flag_before if flag_before.startswith("-") else "")
        value = plain_text(after(word, len(flag) + 1) if flag else word)
        if value and is_credential(name) and value.lower() not in ("true", "false"):
            variable = re.sub(r"\W", "_", name.lstrip("-+")).upper()
            self._drop_secret(variable, word[0].place)
            return (Part(f"{flag}=" if flag else ""), reference(variable))
        parts: list[Part] = []
        for part in word:
            done = 0
            secrets = self._secrets.places(part.text) if part.kind == "text" else []
            for name, start, end in secrets:
                self._drop_secret(name, part.place)
                parts += (Part(part.text[done:start]), reference(name))
                done = end
            parts.append(part._replace(text=part.text[done:]))
        return tuple(parts)

    def _with_solved_values(self, words: Sequence[Word]) -> list[Word]:
        command = [tuple(self._given_part(self._solved_part(p)) for p in word) for word in words]
        last = {flag_of(word): index for index, word in enumerate(words)}  # the one that counts
        for flag, quantity in _solved_flags(self._job).items():
            if flag not in last or quantity not in self._solved:
                continue
            index, text = last[flag], self._job.settings[quantity].text
            if plain_text(words[index]) == f"{flag}={text}":
                command[index] = (Part(f"{flag}="), self._solved[quantity])
            elif [plain_text(word) for word in words[index : index + 2]] == [flag, text]:
                command[index + 1] = (self._solved[quantity],)
        return command

    def _solved_part(self, part: Part) -> Part:
        """The spec's variable, wherever the script uses the value that it stands for."""
        if part.kind != "text":
            return part
        for value, code in self._places:
            if part.text == value.text and _is_at(part.place, value.place):
                return code
        return part

    def _given_part(self, part: Part) -> Part:
        """Put a pipeline's variable back in the place of its value, since the spec keeps it."""
        if part.kind != "text":
            return part
        for name in self._kept_variables:
            value = given_variables(self._job)[name]
            if part.text == value.text and _is_at(part.place, value.place):
                return reference(name)
        return part

    # The variables

    def _environment(self) -> tuple[dict[str, str], list[str], set[str]]:
        """What is exported: as the spec's variables, by new lines, and by the script's lines."""
        variables, exports, by_own_lines = {}, [], set()
        for name, word in self._trace.environment.items():
            if name in self._set_by_spec or name in _FROM_THE_RUNNER or name.startswith("SLURM_"):
                continue
            solved = self._without_secrets(tuple(map(self._solved_part, word)))
            is_assigned = any(not line.obstacle for line in self._assignments(name))
            if (text := plain_text(solved)) is not None:
                variables[name] = text
            elif is_assigned and plain_text(word) is None:
                by_own_lines.add(name)
            elif is_credential(name):
                self._drop_secret(name, word[0].place)
            elif any(part.kind == "unknown" for part in word):
                self._drop(f"the variable {name}", word[0].place)
            else:
                exports.append(f"export {name}={shell_text(solved)}")
        return variables, exports, by_own_lines

    def _assignments(self, name: str) -> list[Line]:
        return [line for line in self._trace.before if name in line.assigns]

    # The setup lines

    def _setup(self, needed: set[str], variables: Collection[str]) -> list[tuple[str, Location]]:
        """The lines that act, and those that assign what a later line or the command needs."""
        given = self._set_by_spec | {name for name in variables if len(self._assignments(name)) < 2}
        kept: list[tuple[str, Location]] = []
        mentioned: set[str] = set()  # any name in the kept lines, which may be a function's
        for line in reversed(self._trace.before):
            is_function = re.match(r"function\b|[\w-]+\s*\(\)", line.place.written)
            is_needed = not (mentioned if is_function else needed - given).isdisjoint(line.assigns)
            if (line.acts or is_needed) and (text := self._carried(line)):
                kept.append((text, self._locate(line.place)))
                needed = (needed - self._overwritten_by(text)) | _names_in(text)
                mentioned.update(_NAME.findall(text))
        # A loop's variable has no line of its own.
        values, given = self._trace.values, given | set(variables)
        for name in sorted(needed & values.keys() - given, reverse=True):
            if not (self._assignments(name) or name.startswith("SLURM_")):
                place = self._locate(self._trace.command.place)
                kept.append((f"{name}={shlex.quote(values[name])}", place))
        return kept[::-1]

    def _overwritten_by(self, text: str) -> set[str]:
        """The variable to which a line gives a whole new value, so that earlier ones are idle."""
        found = re.fullmatch(r"(export +)?(\w+)=[^;&|]*", text)
        needs_an_export = found and not found[1] and found[2] in self._trace.environment
        return {found[2]} if found and not needs_an_export else set()

    def _carried(self, line: Line) -> str | None:
        """The line as a setup line, with a warning if it cannot be one as it stands."""
        text, obstacle = self._line_text(line), line.obstacle
        if _TIDIES_UP.fullmatch(text) and not text.startswith(("wait", "popd")):
            return None
        is_contained = any("--container-image" in a.flags for a in self._trace.command.allocations)
        if line.is_in_tasks and (is_contained or _DIFFERS_BY_TASK.search(text)):
            obstacle = "each task runs it, but setup lines run once and outside the container"
        if line.acts and self._names_slurms_log(text):
            obstacle = "it uses the log of --output or --error, which is now written elsewhere"
        if obstacle and line.acts:
            self._drop("this line", line.place, obstacle)
            return None
        if obstacle:
            names = sorted(line.assigns)
            self._drop("this line", line.place, f"{obstacle}; set {some(names)} under `variables`")
            return ": " + " ".join(f'"${{{name}:?}}"' for name in names)  # stops the job if unset
        for name, start, end in reversed(self._secrets.places(text)):
            self._drop_secret(name, line.place)
            text = f"{text[:start]}${{{name}}}{text[end:]}"
            text = text.replace(f"'${{{name}}}'", f'"${{{name}}}"')
        is_idle = re.fullmatch(r"""(export )?(\w+)="?\$\{\2(:-\$\{\2\})?\}"?""", text)
        return None if is_idle else text

    def _names_slurms_log(self, text: str) -> bool:
        sbatch = self._job.command.scheduler
        flags = sbatch.flags if sbatch and sbatch.launcher == "sbatch" else {}
        logs = (flags[flag].text for flag in ("--output", "-o", "--error", "-e") if flag in flags)
        as_pattern = _JOB_NAME.sub("%x", _JOB_ID.sub("%j", text))
        return any("%j" in log and log in as_pattern for log in logs)

    def _line_text(self, line: Line) -> str:
        place, text = line.place, line.place.written
        inside = {
            (span.start - place.start, span.end - place.start): code.text
            for value, code in self._places
            if (span := value.span or value.place).source.name == place.source.name
            if place.start <= span.start and span.end <= place.end
            if span.written == value.text or span.written.startswith("$((")
        }
        if not re.search(r"'|<<-? *[\"\\]", text):  # where a variable would not be filled in
            for (start, end), code in sorted(inside.items(), reverse=True):
                text = text[:start] + code + text[end:]
        text = text.replace("\r\n", "\n").rstrip()
        return text if "<<" in text or '"' in text or "'" in text else _dedented(text, place)

    # What is dropped

    def _report_the_rest(self) -> None:
        trace, job = self._trace, self._job
        for gap in trace.surroundings:
            self._drop(gap.message, gap.place, gap.hint)
        if (rank := trace.environment.get("NODE_RANK")) and not job.command.launcher:
            hint = "the program launches its own ranks; each node has $JOBMATRIX_NODE_RANK"
            self._drop("NODE_RANK", rank[0].place, hint)
        for line in trace.after:
            if line.acts and not _TIDIES_UP.fullmatch(line.place.written):
                hint = "it runs after the training; a phase's `after` can run a command then"
                self._drop("this line", line.place, hint)
        written = {job.document.source.name, *(line.place.source.name for line in trace.before)}
        for quantity, value in job.settings.items():
            file = value.place.source.name
            in_a_config = file not in written and any(
                config.source.name == file for config in job.command.configs
            )
            if in_a_config and (quantity in FACTORS or quantity in RATES):
                hint = "the trainer still reads it there, whatever the spec says; pass it as a flag"
                self._drop(f"{value.name} of {file}", value.place, hint)

    def _drop_secret(self, name: str, place: Span | None) -> None:
        hint = f"it is a credential; set {name} in the environment from which you submit"
        self._drop(f"the value of {name}", place, hint)

    def _drop(self, what: str, place: Span | None, hint: str = "") -> None:
        self._problems.append(left_out(what, self._locate(place), hint))

    def _locate(self, place: Span | None) -> Location:
        return locate(self._job, place)


def locate(job: InferredJob, place: Span | None) -> Location:
    """A place in a job's file. A pipeline's script is followed as a text with no name."""
    if place is None or place.source.name:
        return place.location if place else job.location
    line, body = place.location.excerpt.strip(), job.description.body
    for source in job.document.sources:
        start = source.text.find(line, body.start if source is body.source else 0)
        if (start := start if start >= 0 else source.text.find(line)) >= 0:
            return Span(source, start, start + len(line)).location
    return job.location


def _names_in(code: str) -> set[str]:
    """The variables that some shell code reads."""
    return {*_USED_NAME.findall(code), *_NAME.findall(" ".join(_SUM.findall(code)))}


def _dedented(text: str, place: Span) -> str:
    return textwrap.dedent(" " * (place.column - 1) + text).lstrip()
