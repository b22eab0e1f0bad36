"""Follow a user's own shell to the trainer, and see how it starts its ranks."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING, NamedTuple

from matrix.core.job import Job
from matrix.core.layout import CHOICES
from matrix.plan.solver.solution import Solution
from matrix.plan.spec.types import Spec
from matrix.run.targets.flags import JobFlags
from matrix.run.targets.generated import existing_text
from matrix.run.targets.shell import shell_expanding, shell_word
from matrix.text.problem import InputError, Problem
from matrix.text.source import Source, repository_root
from matrix.text.wording import count, listing
from matrix.trainers.options import Option, option_name

if TYPE_CHECKING:
    from matrix.check.readers.description import Allocation, Command, Value
    from matrix.check.readers.shell.scripts import Evaluation

FROM_SPEC = "launch"  # names the shell that the spec's command and setup make
_START_TASKS = ("srun", "mpirun")  # the other launchers start a node's ranks from one task
# As the argument of a wrapper that cannot be read.
_LAUNCHER = re.compile(r"(.*/)?(torchrun|accelerate|deepspeed)|torch\.distributed\.(run|launch)")
_EXPECTED = {
    "srun": "one task a GPU, so it should end in a bare srun",
    "torchrun": "one task a node, so it should start its ranks with srun torchrun",
    "single": "one task a node, so it should start one process that uses all the node's GPUs",
}


class OwnScript(NamedTuple):
    """What a user's launch.script shows."""

    launcher: str | None = None  # None if it hands over to what cannot be seen
    spans_nodes: bool = False
    directives: Mapping[str, str] = {}  # the options of its #SBATCH lines


def find_file(spec: Spec, name: str) -> tuple[Path, str] | None:
    """The folder from which the spec names this file, and the file's text."""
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
    program = launch.words[launch.words[0] == "-m"]
    is_trainer = program.endswith(".py") or program.startswith(f"{spec.trainer.runtime}.")
    return bool(launch.setup or not launch.flags or not is_trainer)


def follow(spec: Spec, job: Job) -> Evaluation:
    """The commands that the job would run. Raises InputError past a limit."""
    from matrix.check.readers.shell.scripts import (
        evaluate,  # slow to load, and most specs need none
    )

    script = spec.launch.script
    wrapper = next((word for word in spec.launch.words if word.endswith(".sh")), "")
    folder, text = find_file(spec, script or wrapper) or (Path(), "")
    source = Source(str(folder / script), text) if script else _launch_shell(spec, job)
    variables = {"CHECKPOINT_DIR": "/checkpoints", **job.variables}
    sizes = [f"--nodes={job.nodes}", f"--gpus-per-node={job.gpus_per_node}"]
    return evaluate(source, variables, folder, sizes)


def _launch_shell(spec: Spec, job: Job) -> Source:
    launch, first = spec.launch, spec.launch.words[0]
    line = ["python"] if first == "-m" or first.endswith(".py") else []
    is_shell = isinstance(launch.command, str)
    line += [str(launch.command).strip()] if is_shell else map(shell_word, launch.words)
    # Setup lines may change a variable. Without them, only the user's own uses of one count.
    known = {} if launch.setup else job.variables
    for words in JobFlags(spec, job).added().values() if launch.flags else ():
        line += [shell_expanding(Template(word).safe_substitute(known)) for word in words]
    return Source(FROM_SPEC, "\n".join([*launch.setup, " ".join(line)]))


def given_settings(job: Job, command: Command) -> dict[str, Value]:
    """What the program gets for each setting: a flag, a config's key, or a changed variable."""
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
    """Those that get the most of the trainer's settings, if any gets one."""
    scores = [len(given_settings(job, command)) for command in commands]
    best = max([1, *scores])
    return [command for command, score in zip(commands, scores, strict=True) if score == best]


def known_options(values: Mapping[str, Value]) -> dict[str, Option]:
    """Each has a location, unless it stands in the spec or is one of the job's variables."""
    return {
        name: Option(v.name, v.text, v.location if Path(v.place.source.name).is_file() else None)
        for name, v in values.items()
        if v.known
    }


def read_script(spec: Spec, jobs: Sequence[Job]) -> OwnScript | None:
    """None if the spec has no script, or it is not there."""
    if not (spec.launch.script and has_shell(spec)):
        return None
    job = max(jobs, key=lambda job: job.nodes)
    try:
        commands = follow(spec, job).commands
    except InputError:
        return OwnScript()
    started = training_commands(job, commands) or commands
    launchers = {name for command in started for name in command.launchers} - {"sbatch"}
    steps = [a for command in started for a in command.allocations if a.launcher in _START_TASKS]
    wide = [step for step in steps if not _has_one_task_a_node(step, job)]
    is_unseen = not started or "" in launchers or _hands_over(started[-1])
    launcher = None if is_unseen else "srun" if wide else "single"
    passed_on = (word.text for command in started for word in command.arguments)
    if launchers - {*_START_TASKS, "salloc", ""} or any(map(_LAUNCHER.fullmatch, passed_on)):
        launcher = "torchrun"
    is_remote = "horovodrun" in launchers or any(
        command.program.startswith(("ssh", "pdsh"))
        or any("--hostfile" in each.flags for each in command.allocations)
        for command in commands
    )
    asked = commands[0].allocations[0].flags if commands else {}
    return OwnScript(launcher, bool(steps) or is_remote, {k: v.text for k, v in asked.items()})


def _hands_over(command: Command) -> bool:
    """To a script that is not there. One that is given the program, as bind.sh is, only runs it."""
    words = [value.text for value in (*command.arguments, *command.flags.values())]
    return command.program.endswith((".sh", ".bash")) and not any(w.endswith(".py") for w in words)


def _has_one_task_a_node(step: Allocation, job: Job) -> bool:
    total, per_node = (size and size.text for size in (step.ranks, step.ranks_per_node))
    return per_node == "1" or total in ("1", str(job.nodes))


def launcher_of(spec: Spec, jobs: Sequence[Job], script: OwnScript | None = None) -> str:
    """`srun` needs one task a GPU; `torchrun` and `single` need one a node."""
    if stated := spec.launch.launcher or (script and script.launcher):
        return stated
    if all(job.training.sharding == "dataparallel" for job in jobs):
        return "single"
    # A script that is there but hands over to another is not the one that the trainer ships.
    is_published = spec.launch.script and not script
    return (is_published and spec.trainer.script_launcher) or spec.trainer.launcher


def own_task_counts(spec: Spec, script: OwnScript | None) -> dict[str, int]:
    """Those that the user gave for their script, by what they are per. A total is per ""."""
    if spec.launch.command or spec.launch.launcher:
        return {}
    options = dict(script.directives if script else {})
    for option in spec.slurm.options:
        name, _, value = option.partition("=") if option[1] == "-" else (option[:2], "", option[2:])
        options[name] = value
    return {
        name.partition("-per-")[2]: int(value)
        for name, value in options.items()
        if (name == "-n" or name.startswith(("--ntasks", "--tasks"))) and value.isdecimal()
    }


def check_ranks(solution: Solution) -> Iterator[Problem]:
    """Whether a user's script will start one rank for each GPU."""
    spec, launch = solution.spec, solution.spec.launch
    if not launch.script:
        return
    script = read_script(spec, solution.jobs)
    launcher = launcher_of(spec, solution.jobs, script)
    if counts := own_task_counts(spec, script):
        yield from _check_task_counts(solution, counts, launcher if script else None)
    elif not script or not (launch.launcher or script.launcher):
        unknown = "hands over to a script that is not here" if script else "is not here to be read"
        message = f"{launch.script} {unknown}; it gets {_EXPECTED[launcher]}"
        hint = "" if launch.launcher else "if it does otherwise, set launch.launcher"
        yield Problem("launch", "note", message, launch.place, hint=hint)
    if script and script.launcher:
        with suppress(InputError):  # past a limit, which check_launch tells
            yield from _check_started_ranks(solution)
    several = [job.name for job in solution if job.nodes > 1]
    if script and script.launcher and several and not (script.spans_nodes or launch.launcher):
        message = (
            f"{launch.script} shows no srun, and sbatch runs it on the first node only, "
            f"so {several[0]} would train on a part of its batch"
        )
        hint = (
            "put srun before the command; if it reaches the nodes another way, set launch.launcher"
        )
        yield Problem("launch", "warning", message, launch.place, several[0], hint)


def _check_started_ranks(solution: Solution) -> Iterator[Problem]:
    """The sizes that the script gives its launcher, on each node type's fewest and most nodes."""
    spec = solution.spec
    by_size = sorted(solution, key=lambda job: job.nodes)
    ends = [{job.gpus_per_node: job for job in jobs} for jobs in (by_size[::-1], by_size)]
    for job in (job for end in ends for job in end.values()):
        commands = follow(spec, job).commands
        for command in training_commands(job, commands) or commands[-1:]:
            if wrong := _wrong_size(job, command):
                message = (
                    f"{spec.launch.script} {wrong}, but {job.name} has {count(job.nodes, 'node')}"
                    f" of {count(job.gpus_per_node, 'GPU')}, so it would not run the solved batch"
                )
                hint = "take the sizes from $SLURM_NNODES and $GPUS_PER_NODE"
                yield Problem("launch", "warning", message, spec.launch.place, job.name, hint)
                return


def _wrong_size(job: Job, command: Command) -> str:
    """Of the innermost launcher, which starts the ranks themselves."""
    last = command.allocations[-1]
    if last.launcher == "srun" and _has_one_task_a_node(last, job):
        return ""  # the program may start the others
    given = (last.nodes, last.ranks_per_node, last.ranks) if last.launcher != "sbatch" else ()
    for value, needed in zip(given, (job.nodes, job.gpus_per_node, job.gpus), strict=False):
        if value and value.known and value.text != str(needed):
            return f"gives {last.launcher} {value.text} as {value.name}"
    is_told_nodes = last.nodes or "PET_NNODES" in command.variables
    if last.launcher == "torchrun" and job.nodes > 1 and not is_told_nodes:
        return "gives torchrun no --nnodes"
    return ""


def _check_task_counts(
    solution: Solution, counts: dict[str, int], launcher: str | None
) -> Iterator[Problem]:
    for job in solution:
        units = {"": 1, "node": job.nodes, "gpu": job.gpus}
        tasks = next((counts[per] * units[per] for per in units if per in counts), None)
        by_launcher = {"srun": job.gpus, "torchrun": job.nodes, "single": job.nodes}
        needed = {by_launcher[launcher]} if launcher else {job.nodes, job.gpus}
        if tasks is not None and tasks not in needed:
            launch = solution.spec.launch
            message = (
                f"{job.name}: your own task count gives {launch.script} {count(tasks, 'task')}, "
                f"but {job.nodes} x {job.gpus_per_node} GPUs need {listing(sorted(needed))}, "
                "so the global batch would not be the one solved"
            )
            hint = "delete it from the #SBATCH lines or slurm.options, or set launch.launcher"
            yield Problem("launch", "warning", message, launch.place, job.name, hint)
            return
