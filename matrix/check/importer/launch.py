"""A spec's `launch` and `slurm`: one command and one setup that give every job its own again."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from ruamel.yaml.scalarstring import FoldedScalarString, LiteralScalarString

from matrix.check.importer.allocation import container_of, import_slurm, launcher_leftovers
from matrix.check.importer.checkpoints import checkpoint_root, saved_in, with_own_checkpoints
from matrix.check.importer.draft import Data
from matrix.check.importer.jobs import commonest, left_out, spec_trainer
from matrix.check.importer.schedule import import_schedule, with_schedule
from matrix.check.importer.script import Script, ScriptImporter, locate, trace_job
from matrix.check.importer.words import Differences, flag_of, merged, reference, shell_text
from matrix.check.infer.job import InferredJob
from matrix.check.infer.size import tasks_are_ranks
from matrix.check.readers.secrets import Secrets
from matrix.check.readers.shell.tracing import Part, Word
from matrix.core.batch import FACTORS, RATES
from matrix.text.problem import Problem

_SBATCH = re.compile(r"sbatch\b[^\n;&|]* ([\w./-]+\.(?:sub|sbatch|slurm|sh))\s*")
_CONTINUES = re.compile(r"(?m)^ *continues +yes$|\bfirst_step=[1-9]")  # in a generated file
_GIVE_LAUNCH = "give the training command, or your sbatch script, under `launch`"
_FlagKey = tuple[str, int]  # a flag, and how often it has come before


class Attempt(NamedTuple):
    """What an import tries. Where its proof fails, it tries again with less."""

    has_model: bool = True
    has_schedule: bool = True
    moves_checkpoints: bool = False  # each run gets a directory, in the place of the command's


@dataclass
class ImportedLaunch:
    keys: Data = field(default_factory=dict)  # `schedule`, `launch` and `slurm`
    problems: list[Problem] = field(default_factory=list)
    # By the job's name: the variables that it needs, and the words that it gives its trainer.
    variables: dict[str, dict[str, str]] = field(default_factory=dict)
    words: dict[str, list[Word] | None] = field(default_factory=dict)  # None if some are lost


def import_launch(
    jobs: Sequence[InferredJob],
    others: Sequence[InferredJob],
    folder: Path | None,
    secrets: Secrets,
    attempt: Attempt,
) -> ImportedLaunch:
    """Work out a spec's `launch`, `slurm` and `schedule` from the scripts of these jobs.

    `others` are all the training jobs of the same files, and `folder` is the one that was given.
    """
    first = jobs[0]
    if first.is_generated:
        return ImportedLaunch(problems=list(_lost_from_generated(jobs)))
    if name := _submitted_script(jobs):
        slurm, problems = import_slurm(jobs)
        keys = {"launch": {"script": name}} | ({"slurm": slurm} if slurm else {})
        return ImportedLaunch(keys, problems)
    programs = {Path(job.command.program).name for job in others}
    solved = _solved_variables(jobs)
    scripts, containers, directory = [], [], None
    for job in jobs:
        if not (trace := trace_job(job, programs, folder) if _starts_a_trainer(job) else None):
            has_script = job.command.main or (job.command.is_ci and job.description.script)
            lost = [left_out("the script", job.location, _GIVE_LAUNCH)] if has_script else []
            return ImportedLaunch(problems=lost)
        if attempt.moves_checkpoints:
            directory, trace = directory or saved_in(trace.words), with_own_checkpoints(trace)
        containers.append(container := container_of(job, trace))
        used = " ".join([container.get("image", ""), *container.get("mounts", ())])
        scripts.append(ScriptImporter(job, trace, solved, secrets).script(used))
    schedule = import_schedule(jobs) if attempt.has_schedule else None
    for script in scripts:
        script.command = with_schedule(script.command, schedule) if schedule else script.command
    launch = _joined(scripts, containers)
    if schedule:
        launch.keys = {"schedule": schedule.keys} | launch.keys
    if directory:
        if root := checkpoint_root(directory):
            launch.keys["slurm"] = launch.keys.get("slurm", {}) | {"checkpoint_root": root}
        message = (
            "the jobs would resume each other's checkpoints here, so each run gets a directory"
        )
        hint = "the command has $CHECKPOINT_DIR in its place, and does not load what is there now"
        place = locate(first, directory[0].place)
        launch.problems.append(Problem("import-differs", "note", message, place, hint=hint))
    return launch


def _starts_a_trainer(job: InferredJob) -> bool:
    """Whether the script starts the trainer itself, and not a program that may launch it."""
    command = job.command
    is_launched = command.launcher or command.step or command.program.endswith(".py")
    return command.is_direct and bool(is_launched or (command.main and command.main.flags))


def _lost_from_generated(jobs: Sequence[InferredJob]) -> Iterator[Problem]:
    place = jobs[0].location
    yield left_out("the script", place, _GIVE_LAUNCH, "note")
    if any(map(_CONTINUES.search, {text for job in jobs for text in job.description.script})):
        yield left_out("`continues`", place, "add it, and give each phase only its own steps")
    if any("JOBMATRIX_RESTARTS" in job.command.variables for job in jobs):
        yield left_out("`slurm.restarts`", place, severity="note")


def _submitted_script(jobs: Sequence[InferredJob]) -> str | None:
    """The one script that a pipeline's jobs hand to sbatch, if they do nothing else."""
    scripts = {tuple(job.description.script) for job in jobs}
    found = [len(lines) == 1 and _SBATCH.fullmatch(lines[0][:1000]) for lines in scripts]
    names = {match[1] if match else None for match in found}
    return names.pop() if len(names) == 1 and jobs[0].command.is_ci else None


def _solved_variables(jobs: Sequence[InferredJob]) -> dict[str, Part]:
    """The shell code for each quantity that the spec solves. A size that is always 1 stays a 1."""
    solved = {}
    for setting in spec_trainer(jobs[0]).settings:
        counts = [job.counts.get(setting.holds, 0) for job in jobs]
        is_recipe = setting.holds in FACTORS or setting.holds in RATES or setting.holds == "nodes"
        if setting.variable and (is_recipe or max(counts) > 1):
            # A job is not given an optional setting that has its usual value.
            may_be_unset = setting.optional and setting.default in counts
            with_default = Part(f"${{{setting.variable}:-{setting.default}}}", "quoted")
            solved[setting.holds] = with_default if may_be_unset else reference(setting.variable)
    return solved


def _joined(scripts: Sequence[Script], containers: Sequence[Data]) -> ImportedLaunch:
    jobs = [script.job for script in scripts]
    mentioned = {
        name for job in jobs for text in job.description.script for name in re.findall(r"\w+", text)
    }
    taken = {*mentioned, *(setting.variable for setting in spec_trainer(jobs[0]).settings)}
    taken.update(name for job in jobs for name in job.command.variables)
    differences = Differences([_solved_texts(job, jobs) for job in jobs], taken)
    slurm, problems = import_slurm(jobs)
    launch: Data = {"command": _folded(_one_command(scripts, differences)), "flags": False}
    if launcher := _launcher(jobs):
        launch["launcher"] = launcher
    if setup := _one_setup(scripts, differences, problems):
        launch["setup"] = list(map(_as_block, setup))
    if container := containers[0]:
        launch["container"] = container
    for script, own in zip(scripts, containers, strict=True):
        problems += [*script.problems, *launcher_leftovers(script.job, script.trace)]
        if own != container:
            hint = f"a spec has one for all jobs, and takes that of {jobs[0].name}"
            problems.append(left_out("this job's container", script.job.location, hint))
    variables = {}
    for index, own in enumerate(_variables(scripts, differences)):
        added = differences.variables_of(index)
        variables[jobs[index].name] = own | {
            name: text.replace("$", "$$") for name, text in added.items()
        }
    keys = {"launch": launch} | ({"slurm": slurm} if slurm else {})
    words = {script.job.name: script.expected if script.is_whole else None for script in scripts}
    return ImportedLaunch(keys, problems, variables, words)


def _solved_texts(job: InferredJob, jobs: Sequence[InferredJob]) -> dict[str, str]:
    """The numbers that a job's variables will hold, by their names."""
    texts = {"GPUS_PER_NODE": str(job.gpus_per_node)}
    for setting in spec_trainer(job).settings:
        if not setting.optional and setting.holds in job.counts:
            texts[setting.variable] = str(job.counts[setting.holds])
    # At one batch no scaling rule applies, so a learning rate keeps its spelling.
    lr = spec_trainer(job).setting("lr")
    if lr and job.written_lr and job.global_batch == jobs[0].global_batch:
        texts[lr.variable] = job.written_lr.text
    return texts


def _launcher(jobs: Sequence[InferredJob]) -> str | None:
    """The spec's `launcher`, or None for the trainer's default. torchrun replaces its like."""
    if all(tasks_are_ranks(job.command) for job in jobs):
        return "srun"
    if not any(job.command.launcher for job in jobs):
        return "single"
    return None if spec_trainer(jobs[0]).launcher == "torchrun" else "torchrun"


def _variables(scripts: Sequence[Script], differences: Differences) -> list[dict[str, str]]:
    """Each job's variables, as text that expands: `run_${NUM_NODES}n`, with `$$` for a `$`."""
    escaped = [
        {name: text.replace("$", "$$") for name, text in s.variables.items()} for s in scripts
    ]
    for name in escaped[0]:
        texts = [own[name] for own in escaped if name in own]
        is_varying = len(texts) == len(scripts) and len(set(texts)) > 1
        if is_varying and (word := differences.by_solved_values(texts)):
            for own in escaped:
                own[name] = "".join(part.text for part in word)
    return escaped


def _one_command(scripts: Sequence[Script], differences: Differences) -> list[list[Word]]:
    """The flags in their order, each with its words. What cannot be joined, the proof reports."""
    commands = [_by_flag(script.command) for script in scripts]
    order: list[_FlagKey] = []
    for command in commands:
        at = 0
        for key in command:
            if key not in order:
                order.insert(at, key)
            at = order.index(key) + 1
    joined = {
        key: _one_flag(key[0], [command.get(key, []) for command in commands], differences)
        for key in order
    }
    flags: list[list[Word]] = []
    for is_joined, run in groupby(order, lambda key: joined[key] is not None):
        keys = list(run)
        own = [[word for key in keys for word in command.get(key, [])] for command in commands]
        if is_joined:
            flags += [joined[key] or [] for key in keys]
        elif word := differences.some_words(own):
            flags.append([word])
        else:
            flags.append(list(commonest(map(tuple, own))))
    return [words for words in flags if words]


def _by_flag(words: Sequence[Word]) -> dict[_FlagKey, list[Word]]:
    """Each flag with the words after it. The program stands under ""."""
    groups: dict[_FlagKey, list[Word]] = {("", 0): []}
    key = ("", 0)
    for index, word in enumerate(words):
        # `--set a=1` is one flag, but `train.py a=1` has an override.
        flag, is_value = flag_of(word), key[0].startswith("-") and len(groups[key]) == 1
        if index and flag and (flag.startswith("-") or not is_value):
            key = (flag, sum(each == flag for each, _ in groups))
        groups.setdefault(key, []).append(merged(word))
    return groups


def _one_flag(flag: str, own: Sequence[list[Word]], differences: Differences) -> list[Word] | None:
    """A flag's words for all jobs, if they differ at most in the text of its values."""

    def shape(words: list[Word]) -> list[list[Part | None]]:
        return [[None if part.kind == "text" else part for part in word] for word in words]

    if any(shape(words) != shape(own[0]) for words in own):
        return None
    joined = []
    for versions in zip(*own, strict=True):
        parts: list[Part] = []
        for column in zip(*versions, strict=True):
            texts = [part.text for part in column]
            varying = len(set(texts)) > 1 and differences.one_text(texts, flag or "ARGUMENT")
            parts += varying or column[:1]
        joined.append(tuple(parts))
    return joined


def _one_setup(
    scripts: Sequence[Script], differences: Differences, problems: list[Problem]
) -> list[str]:
    """The commonest setup, with a variable wherever the others differ in only a value."""
    setups = [tuple(text for text, _ in script.setup) for script in scripts]
    usual = commonest(setups)
    lines = list(usual)
    rewritten: set[str] = set()
    if len(set(map(len, setups))) == 1:
        for index, versions in enumerate(zip(*setups, strict=True)):
            if len(set(versions)) > 1 and (line := _one_statement(versions, differences)):
                lines[index] = line
                rewritten.update(versions)
    for script, own in zip(scripts, setups, strict=True):
        for text, place in script.setup:
            if text not in usual and text not in rewritten:
                hint = "the jobs differ in it, and `launch.setup` is the same for all"
                problems.append(left_out("this line", place, hint))
        if extra := [text for text in usual if text not in own and text not in rewritten]:
            message = f"the spec's setup has a line that this job lacks: {extra[0].splitlines()[0]}"
            problems.append(Problem("import-differs", "warning", message, script.job.location))
    return lines


def _one_statement(versions: Sequence[str], differences: Differences) -> str | None:
    split = [version.split("\n") for version in versions]
    if len(set(map(len, split))) > 1 or re.search(r"<<-? *['\"\\]", versions[0]):
        return None
    lines = []
    for texts in zip(*split, strict=True):
        start = re.match(r"""\s*(?:export +)?"?([\w-]+)"?[=: ]""", texts[0])
        if len(set(texts)) == 1:
            lines.append(texts[0])
            continue
        if not start or any("'" in text or not text.startswith(start[0]) for text in texts):
            return None
        if not (word := differences.one_text(texts, f"JOB_{start[1]}", in_code=True)):
            return None
        lines.append("".join(part.text for part in word))
    line = "\n".join(lines)
    return None if re.search(r"\$\{?\w*\$\{", line) else line  # not inside a variable's name


def _as_block(text: str) -> str:
    """Style several lines as a YAML block, unless they hold a character that needs an escape."""
    is_plain = all(c.isprintable() or c in "\n\t" for c in text)
    return LiteralScalarString(text) if "\n" in text and is_plain else text


def _folded(flags: Sequence[Sequence[Word]]) -> str:
    """The command with a flag on each line. YAML reads each of these breaks as a space."""
    lines = [" ".join(map(shell_text, words)) for words in flags]
    if not all(line.isprintable() for line in lines):  # only a quoted value has escapes
        return " ".join(lines)
    text: FoldedScalarString = FoldedScalarString(" ".join(lines))
    breaks = [len(" ".join(lines[:end])) for end in range(1, len(lines))]
    text.fold_pos = breaks  # type: ignore[attr-defined]
    return text
