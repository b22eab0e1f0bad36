"""Check where solved jobs save their checkpoints, and whose they would load."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from matrix.check.infer.invocation import Invocation
from matrix.check.launch.from_job import FollowedJob, flag_of
from matrix.check.readers.description import Value
from matrix.core.job import Job
from matrix.plan.solver.context import job_flags
from matrix.plan.solver.solution import Solution
from matrix.run.targets.own_shell import CHECKPOINT_DIR
from matrix.text.expanded import Expanded
from matrix.text.problem import Problem, Severity
from matrix.trainers import behaviour_of
from matrix.trainers.behaviour import RESUME_GROUP
from matrix.trainers.options import read_options

# Variables that are set when a job runs, and that differ between runs.
_SET_FOR_EACH_RUN = re.compile(r"CI_JOB_\w+|SLURM_\w+|JOBMATRIX_RUN\w*|CHECKPOINT_DIR|RANDOM")
# After these, one path in two jobs may be two directories.
_MOVES_PATHS = re.compile(r"mount|--bind|--volume|\s-[Bv]\s|\bln\s")
_CHANGES_FOLDER = re.compile(r"\b(?:cd|pushd)\s")
# How scripts of users' own tend to name the directory that they save in.
_NAMES_OUTPUT = re.compile(r"--(?:save|checkpoints?|ckpt|out|output)(?:[-_](?:dir|path|folder))?")


class _Paths(NamedTuple):
    """Where a trainer is told to save, and what it is told to resume from."""

    save: Value | None
    load: Value | None
    is_certain: bool  # that it does resume from there; a config may have turned checkpoints off


def check_own_directory(solution: Solution) -> Iterator[Problem]:
    """Report a CHECKPOINT_DIR among the spec's variables that two runs would share."""
    first_users: dict[object, Job] = {}
    for job in solution:
        if "CHECKPOINT_DIR" not in job.variables:
            continue
        other = first_users.setdefault((job.phase, _directory(job)), job)
        if other.run != job.run:
            message = f"{other.name} and {job.name} would save into one CHECKPOINT_DIR"
            hint = (
                "use slurm.checkpoint_root, or write {value: /runs/$JOBMATRIX_RUN, expand: true}, "
                "or select one run"
            )
            yield Problem(
                "variable", "error", message, solution.spec.where.get("variables"), hint=hint
            )
            return


def _directory(job: Job) -> frozenset[tuple[str, str | None]]:
    """The values of all the variables from which a job's own CHECKPOINT_DIR is made."""
    values: dict[str, str | None] = {}
    waiting = ["CHECKPOINT_DIR"]
    while waiting:
        name = waiting.pop()
        text = job.variables.get(name)
        values[name] = job.run if text is None and _SET_FOR_EACH_RUN.fullmatch(name) else text
        if isinstance(text, Expanded):
            waiting += [each for each in text.names if each not in values]
    return frozenset(values.items())


def check_shared_directories(launches: Sequence[FollowedJob]) -> Iterator[Problem]:
    """Report two runs whose trainers save in one directory, and so mix their checkpoints."""
    first_users: dict[str, Job] = {}
    for launch in launches:
        for invocation in launch.invocations[-1:]:
            job, (save, load, is_certain) = launch.job, _paths(launch, invocation)
            if not (save and _is_one_path(save, launch)):
                continue
            path = save.text.rstrip("/")
            other = first_users.setdefault(path, job)
            may_be_moved = _may_be_moved(launch, invocation, path)
            if other.run == job.run or (may_be_moved and "CHECKPOINT_DIR" in launch.used):
                continue
            resumes = is_certain and load is not None and _lies_in(load.text, path)
            severity: Severity = "error" if resumes and not may_be_moved else "warning"
            action = "save in and load from" if resumes else "save in"
            message = f"{other.name} and {job.name} both {action} {path}"
            yield Problem(
                "launch", severity, message, save.location, hint='write "$CHECKPOINT_DIR"'
            )
            return


def _is_one_path(path: Value, launch: FollowedJob) -> bool:
    """Whether two jobs that both have this text have the same path."""
    if not path.known and launch.has_shell:
        return False
    names = Expanded(path.text).names
    return "$(" not in path.text and not any(
        _SET_FOR_EACH_RUN.fullmatch(name) or name in launch.job.variables for name in names
    )


def check_phases(
    launches: Sequence[FollowedJob], launched: Callable[[str], FollowedJob], jobs: Mapping[str, Job]
) -> Iterator[Problem]:
    """Report a phase that does not continue the one before, but resumes from its checkpoint."""
    for launch in launches:
        job = launch.job
        if job.continues or job.trainer.counts_on or not job.needs or job.needs not in jobs:
            continue
        before = launched(job.needs)
        if severity := _resumes_from(launch, before):
            message = (
                f"phase {job.phase} would load the checkpoint of phase {before.job.phase}, and "
                f"{job.trainer.name} would count on from its step {before.job.last_step or 0:,}"
            )
            hint = "set continues: true; or load only the weights, and save elsewhere"
            yield Problem("launch", severity, message, hint=hint, key=f"continues {job.phase}")


def _resumes_from(launch: FollowedJob, before: FollowedJob) -> Severity | None:
    """An error if the job is certain to resume from what the other saved; a warning if it may."""
    if not (launch.invocations and before.invocations):
        # A script that cannot be read must resume from $CHECKPOINT_DIR if its job restarts.
        return "warning" if launch.job.restarts and _checkpoint_flags(launch) else None
    invocation = launch.invocations[-1]
    saved = _paths(before, before.invocations[-1]).save
    _, load, is_certain = _paths(launch, invocation)
    if not (saved and load and _lies_in(load.text, saved.text)):
        return None
    is_known = saved.known and not (invocation.main and invocation.main.partial)
    return "error" if is_certain and is_known else "warning"


def check_progress_path(launch: FollowedJob, invocation: Invocation) -> Iterator[Problem]:
    """Report a job that restarts or is continued, but does not save where its progress is read."""
    job, spec = launch.job, launch.spec
    if spec.launch.progress or not job_flags(spec, job, {}).context.saves:
        return
    save, load, _ = _paths(launch, invocation)
    expected = {CHECKPOINT_DIR, job.variables.get("CHECKPOINT_DIR", CHECKPOINT_DIR)}
    for value, action in ((save, "saves in"), (load, "resumes from")):
        if not (value and value.text) or any(_lies_in(value.text, each) for each in expected):
            continue
        path = value.text
        may_be_moved = _may_be_moved(launch, invocation, path)
        if spec.launch.script and (may_be_moved or not value.known):
            continue
        # A first phase may well start from a checkpoint elsewhere, until it has to restart.
        is_needed = value is save or job.continues
        is_certain = is_needed and value.known and not may_be_moved
        message = (
            f"the trainer {action} {path}, "
            "but progress is read from $CHECKPOINT_DIR, which a run's phases share"
        )
        hint = 'write "$CHECKPOINT_DIR", or give launch.progress'
        severity: Severity = "error" if is_certain else "warning"
        yield Problem("launch", severity, message, value.location, hint=hint, key="progress path")


def check_trial_directory(launch: FollowedJob, invocation: Invocation) -> Iterator[Problem]:
    """Report a short run that saves where the real run does, which would then resume from it."""
    if not launch.job.is_trial:
        return
    save = _paths(launch, invocation).save
    guesses = [value for flag, value in invocation.flags.items() if _NAMES_OUTPUT.fullmatch(flag)]
    real_directory = launch.spec.variables.get("CHECKPOINT_DIR", "")
    for value in [save] if save else guesses:
        path = value.text
        if not path or any(map(_SET_FOR_EACH_RUN.fullmatch, Expanded(path).names)):
            continue
        if "CHECKPOINT_DIR" in launch.used and not value.known:
            continue
        is_certain = value.known and bool(save or _lies_in(path, real_directory))
        if "CHECKPOINT_DIR" in launch.used and _may_be_moved(launch, invocation, path):
            is_certain = False
        severity: Severity = "error" if is_certain else "warning"
        verb = "would" if is_certain else "may"
        message = f"a short run {verb} save in {path}, as the real run does"
        hint = 'write "$CHECKPOINT_DIR" there, which is another directory for each short run'
        yield Problem("launch", severity, message, value.location, hint=hint, key="trial path")


def _checkpoint_flags(launch: FollowedJob) -> list[str]:
    """The flags that tell the trainer its directory: first to save in, and last to resume from."""
    defaults = job_flags(launch.spec, replace(launch.job, restarts=1), {}).defaults
    words = [*defaults.get("default saves", ()), *defaults.get(f"default {RESUME_GROUP}", ())]
    options = read_options(words, {}).values()
    return [option.flag for option in options if _lies_in(option.value, CHECKPOINT_DIR)]


def _paths(launch: FollowedJob, invocation: Invocation) -> _Paths:
    if not (flags := _checkpoint_flags(launch)):
        return _Paths(None, None, False)
    save, load = flag_of(invocation, flags[0]), flag_of(invocation, flags[-1])
    if any(flag in invocation.flags for flag in behaviour_of(launch.job.trainer).LOADS_AS_STEP_0):
        load = None
    return _Paths(save, load, len(flags) > 1 or launch.job.restarts > 0)


def _lies_in(path: str, folder: str) -> bool:
    """Whether the path is this folder, or one step's checkpoint in it."""
    folder = re.escape(folder.rstrip("/"))
    return bool(re.fullmatch(rf"{folder}(/checkpoint-[^/]*)?/*", path))


def _may_be_moved(launch: FollowedJob, invocation: Invocation, path: str) -> bool:
    """Whether a mount, a link or a `cd` may make this path mean something else."""
    text = "\n".join(source.text for source in invocation.document.sources)
    is_relative = not path.startswith(("/", "$", "~"))
    mounts = [mount.split(":") for mount in launch.spec.launch.mounts if ":" in mount]
    is_mounted = any(host != inside and path.startswith(inside) for host, inside, *_ in mounts)
    return bool(
        is_mounted
        or not launch.is_read_whole
        or _MOVES_PATHS.search(text)
        or (is_relative and _CHANGES_FOLDER.search(text))
    )
