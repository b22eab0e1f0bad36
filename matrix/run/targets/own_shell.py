"""Follow a user's own shell to the trainer, and see how it starts its ranks."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING, NamedTuple

from matrix.check.readers.description import ENVIRONMENT, Allocation, Command, Value
from matrix.core.job import Job
from matrix.core.layout import CHOICES
from matrix.plan.solver.context import job_flags
from matrix.plan.spec.types import Spec
from matrix.run.targets.generated import existing_text
from matrix.run.targets.shell import shell_expanding, shell_word
from matrix.text.problem import InputError, Location
from matrix.text.source import Source, repository_root
from matrix.trainers.options import Option, option_name

if TYPE_CHECKING:
    from matrix.check.readers.shell.scripts import Evaluation

FROM_SPEC = "launch"  # names the shell that the spec's command and setup make
_START_TASKS = ("srun", "mpirun")  # the other launchers start a node's ranks from one task
# Finds a launcher among the arguments of a wrapper that cannot be read.
_LAUNCHER = re.compile(r"(.*/)?(torchrun|accelerate|deepspeed)|torch\.distributed\.(run|launch)")
# It stands for the directory of the run, which is named only when the job is submitted.
CHECKPOINT_DIR = "$CHECKPOINT_DIR"


class OwnScript(NamedTuple):
    """What could be read from a user's launch.script."""

    launcher: str | None = None  # None if it hands over to what cannot be seen
    directives: Mapping[str, str] = {}  # the options of its #SBATCH lines
    uses_tasks: bool = False  # its srun or mpirun has no task count of its own, and takes the job's


def find_file(spec: Spec, name: str) -> tuple[Path, str] | None:
    """Find a file that the spec names. Returns the folder that it is relative to, and its text."""
    here = spec.path.absolute().parent if spec.path else Path.cwd()
    for folder in (repository_root(here) or here, here, Path.cwd()):
        with suppress(InputError):  # it may be a program, not a script
            if (text := existing_text(folder / name)) is not None:
                return folder, text
    return None


def has_shell(spec: Spec) -> bool:
    """Whether anything of the user's stands between the job's variables and the trainer."""
    launch = spec.launch
    if launch.script:
        return find_file(spec, launch.script) is not None
    program = launch.words[1] if launch.words[0] == "-m" else launch.words[0]
    is_trainer = program.endswith(".py") or program.startswith(f"{spec.trainer.runtime}.")
    return bool(launch.setup or not launch.flags or not is_trainer)


def shell_of(spec: Spec, job: Job) -> tuple[Source, Path]:
    """Return the shell text that the job would run, and the folder in which it starts."""
    script = spec.launch.script
    wrapper = next((word for word in spec.launch.words if word.endswith(".sh")), "")
    folder, text = find_file(spec, script or wrapper) or (Path(), "")
    if not script:
        return _launch_shell(spec, job), folder
    return Source(script if folder == Path.cwd() else str(folder / script), text), folder


def follow(source: Source, folder: Path, job: Job, options: Sequence[str] = ()) -> Evaluation:
    """Work out the commands that the job's shell would run, given these further sbatch options.

    Raises InputError past one of the reader's limits.
    """
    from matrix.check.readers.shell.scripts import (
        evaluate,  # slow to load, and most specs need none
    )

    variables = {**job.variables, "CHECKPOINT_DIR": CHECKPOINT_DIR}
    sizes = [f"--nodes={job.nodes}", f"--gpus-per-node={job.gpus_per_node}"]
    return evaluate(source, variables, folder, [*options, *sizes])


def _launch_shell(spec: Spec, job: Job) -> Source:
    """Write the spec's setup lines, its command and the solved flags as one shell script."""
    launch, first = spec.launch, spec.launch.words[0]
    line = ["python"] if first == "-m" or first.endswith(".py") else []
    is_shell = isinstance(launch.command, str)
    line += [str(launch.command).strip()] if is_shell else map(shell_word, launch.words)
    # Setup lines may change a variable. Without them, only the user's own uses of one count.
    known = {} if launch.setup else job.variables
    for words in job_flags(spec, job).added().values() if launch.flags else ():
        line += [shell_expanding(Template(word).safe_substitute(known)) for word in words]
    return Source(FROM_SPEC, "\n".join([*launch.setup, " ".join(line)]))


def given_settings(job: Job, command: Command) -> dict[str, Value]:
    """Find what a command gets for each setting: a flag, a config's key, or a changed variable."""
    flags = {option_name(flag): value for flag, value in command.flags.items()}
    configured = {k: value for config in command.configs for k, value in config.settings.items()}
    found = {
        setting.holds: flags.get(option_name(setting.flag or ""))
        or (None if setting.holds in CHOICES else configured.get(setting.holds))
        or command.variables.get(setting.variable)
        for setting in job.trainer.settings_and_facts
        if setting.holds != "phase"
    }
    return {holds: value for holds, value in found.items() if value and value.text != "auto"}


def training_commands(job: Job, commands: Sequence[Command]) -> list[Command]:
    """Pick the commands that get the most of the trainer's settings. Empty if none gets any."""
    scores = [len(given_settings(job, command)) for command in commands]
    best = max([1, *scores])
    return [command for command, score in zip(commands, scores, strict=True) if score == best]


def known_options(values: Mapping[str, Value]) -> dict[str, Option]:
    """Turn the known values into options, each with its location if it is written in a script."""
    return {
        name: Option(v.name, v.text, v.location if is_in_a_file(v.location) else None)
        for name, v in values.items()
        if v.known
    }


def is_in_a_file(place: Location) -> bool:
    """Whether a place is in a user's file, and not in the spec's shell or the environment."""
    return place.file not in (FROM_SPEC, ENVIRONMENT)


def read_script(spec: Spec, jobs: Sequence[Job]) -> OwnScript | None:
    """Read how the spec's launch.script starts its ranks. None if there is no such file."""
    if not (spec.launch.script and has_shell(spec)):
        return None
    job = max(jobs, key=lambda job: job.nodes)
    try:
        found = follow(*shell_of(spec, job), job)
    except InputError:
        return OwnScript()
    if not found.commands:  # a script that starts no program needs no particular tasks
        return OwnScript(None if found.unread else "single")
    started = training_commands(job, found.commands) or found.commands
    directives = {name: v.text for name, v in found.commands[0].allocations[0].flags.items()}
    uses_tasks = any(not (step.ranks or step.ranks_per_node) for step in _steps(started))
    return OwnScript(_launcher_shown(started, job), directives, uses_tasks)


def _steps(commands: Sequence[Command]) -> list[Allocation]:
    return [a for command in commands for a in command.allocations if a.launcher in _START_TASKS]


def _launcher_shown(started: Sequence[Command], job: Job) -> str | None:
    """The kind of launcher that starts these commands, or None if that cannot be seen."""
    launchers = {name for command in started for name in command.launchers}
    arguments = (word.text for command in started for word in command.arguments)
    starts_ranks = launchers - {*_START_TASKS, "sbatch", "salloc", ""}
    if starts_ranks or any(map(_LAUNCHER.fullmatch, arguments)):
        return "torchrun"
    if "" in launchers or _hands_over(started[-1]):
        return None
    return "single" if all(has_one_task_a_node(step, job) for step in _steps(started)) else "srun"


def _hands_over(command: Command) -> bool:
    """Whether a command runs a shell script that cannot be read, and is given no .py to start."""
    words = [value.text for value in (*command.arguments, *command.flags.values())]
    return command.program.endswith((".sh", ".bash")) and not any(w.endswith(".py") for w in words)


def has_one_task_a_node(step: Allocation, job: Job) -> bool:
    total, per_node = (size and size.text for size in (step.ranks, step.ranks_per_node))
    return per_node == "1" or total in ("1", str(job.nodes))


def launcher_of(spec: Spec, jobs: Sequence[Job], script: OwnScript | None = None) -> str:
    """Choose the launcher. `srun` needs a task for each GPU, and the others one for each node."""
    if stated := spec.launch.launcher or (script and script.launcher):
        return stated
    if all(job.training.sharding == "dataparallel" for job in jobs):
        return "single"
    # A script that is there but hands over to another is not the one that the trainer ships.
    is_published = spec.launch.script and not script
    return (is_published and spec.trainer.script_launcher) or spec.trainer.launcher


def own_task_counts(spec: Spec, script: OwnScript | None) -> dict[str, int]:
    """Return the task counts that the user gave their script, by unit.

    The unit is "node" or "gpu", and is empty for a total.
    """
    if spec.launch.command or spec.launch.launcher:
        return {}
    options = dict(script.directives if script else {})
    for option in spec.slurm.options:
        if option[1] == "-":  # --ntasks=8
            name, _, value = option.partition("=")
        else:  # -n8
            name, value = option[:2], option[2:]
        options[name] = value
    return {
        name.partition("-per-")[2]: int(value)
        for name, value in options.items()
        if (name == "-n" or name.startswith(("--ntasks", "--tasks"))) and value.isdecimal()
    }
