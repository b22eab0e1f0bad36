"""Make each job's launch plan."""

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from matrix.core.job import Job
from matrix.core.point import variable_key
from matrix.plan.measurements.key import job_line_constants
from matrix.plan.solver.context import trainer_context
from matrix.plan.solver.solution import Solution
from matrix.plan.spec.types import Launch, Spec
from matrix.run.launch.arguments import Arguments, arguments
from matrix.run.runner.plan import LaunchPlan
from matrix.text.expanded import Expanded
from matrix.text.wording import slug
from matrix.trainers import behaviour_of

_EXPORT = re.compile(r"\bexport\s+([A-Za-z_]\w*)=(\S*)", re.ASCII)
_SET_BY_THE_RUNNER = (
    *("CHECKPOINT_DIR", "JOBMATRIX_DIR", "JOBMATRIX_RUN_ID", "JOBMATRIX_SAVED_STEP"),
    *("MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "PYTHONUNBUFFERED"),
)

# Bash runs a DEBUG trap before each command, also in functions and sourced files under `set -T`.
# So whatever the setup lines assign to CHECKPOINT_DIR, the next command sees the trial's own.
_KEEP_CHECKPOINT_DIR = (
    "JOBMATRIX_TRIAL_DIR=$CHECKPOINT_DIR; set -T; trap 'CHECKPOINT_DIR=$JOBMATRIX_TRIAL_DIR' DEBUG"
)


class JobLaunch(NamedTuple):
    """One job as the generated files and `submit` see it."""

    name: str
    needs: str | None
    plan: LaunchPlan
    variables: Mapping[str, str]
    nodes: int
    gpus_per_node: int
    solved: Job  # for a job that only reads checkpoints, the one that it follows


def launches(solution: Solution, launcher: str) -> list[JobLaunch]:
    """Every job, each after the one that it needs. `launcher` says how ranks are started."""
    return [
        JobLaunch(
            name=job.name,
            needs=job.needs,
            plan=launch_plan(solution, job, launcher),
            variables=job.variables,
            nodes=job.nodes,
            gpus_per_node=job.gpus_per_node,
            solved=job,
        )
        for job in solution
    ]


def submissions_root(spec: Spec) -> str:
    """The directory that holds the spec's submissions. It may refer to variables."""
    root = re.sub("^~", "$HOME", spec.policy.checkpoint_root).rstrip("/")
    return f"{root}/{slug(spec.name)}"


def launch_plan(solution: Solution, job: Job, launcher: str) -> LaunchPlan:
    spec, parent = solution.spec_of(job), solution.requests[job.name].parent
    launch, behaviour = spec.launch, behaviour_of(job.trainer)
    added = arguments(spec, job) if launch.command else Arguments()
    settings = {s.holds: s.variable for s in job.trainer.settings if s.variable in job.variables}
    choices = {key: getattr(job.training, key) for key in ("precision", "optimizer", "sharding")}
    context = trainer_context(spec, job)
    progress = (launch.progress or behaviour.progress).strip() if job.steps else ""
    hang_min = spec.policy.hang_timeout_min
    whole_gib = int(job.checkpoint_gib or 0)
    passed = {word.partition("=")[0] for word in added.flags}
    is_evaluated = any("CHECKPOINT_DIR" in word for word in context.after_words)
    return LaunchPlan(
        root=submissions_root(spec),
        phase=job.phase,
        follows=parent.phase.name if parent else "",
        continues=job.continues,
        is_continued=context.is_continued or is_evaluated,
        global_batch=job.global_batch,
        first_step=job.first_step,
        last_step=_last_step(job, settings.get("steps", "")),
        schedule=str(job.schedule.given) if job.schedule else "",
        settings=settings,
        constants=job_line_constants(job) | choices,
        variables=tuple(_spec_variables(solution, job)),
        fixed=tuple(behaviour.fixed_on_resume),
        new_flags=tuple(flag for flag in behaviour.new_flags(context) if flag in passed),
        progress=progress,
        must_save=bool(progress and (launch.progress or job.restarts) and not solution.are_trials),
        protected=behaviour.protected_checkpoint(context),
        restarts="$JOBMATRIX_RESTARTS" if job.restarts else "",
        save_s="$JOBMATRIX_SAVE_S" if job.restarts else "",
        save_signal=job.trainer.save_signal if job.restarts else "",
        hang_timeout="" if hang_min is None else str(hang_min * 60),
        needs_gib=str(whole_gib) if whole_gib and context.saves else "",
        launcher=launcher,
        snapshot=launch.snapshot,
        script=launch.script or "",
        image=launch.image or "",
        mounts=launch.mounts,
        over_image=tuple(_over_image(launch, job, added)) if launch.image else (),
        defaults=dict(job.trainer.environment) if launch.command else {},
        setup=_setup(launch, job),
        environment=added.environment,
        file_name=added.file_name,
        file=added.file,
        command=_command(launch),
        flags=added.flags,
        resume_flags=added.resume_flags,
    )


def _last_step(job: Job, variable: str) -> str:
    """Give the last step as the trainer's variable if one holds it, so that overrides apply."""
    text = str(job.last_step or "")
    return f"${variable}" if text and job.variables.get(variable) == text else text


def _setup(launch: Launch, job: Job) -> str:
    guard = [_KEEP_CHECKPOINT_DIR] if job.is_trial and launch.setup else []
    return "\n".join([*guard, *(line.strip() for line in launch.setup)])


def _command(launch: Launch) -> str:
    if isinstance(launch.command, str):
        return launch.command.strip()
    return shlex.join(launch.command or ())


def _spec_variables(solution: Solution, job: Job) -> Iterator[str]:
    """List the spec's variables that go into the run record.

    A node type's variables are left out, since they may change when the run moves.
    """
    request = solution.requests[job.name]
    given = {**solution.spec.variables, **request.phase.variables}
    for name, text in job.variables.items():
        is_given = name in given or variable_key(name) in job.point or name == "CHECKPOINT_DIR"
        if (is_given and not name.startswith("JOBMATRIX_")) or name == "JOBMATRIX_INIT_FROM":
            yield f"{name}={text}" if isinstance(text, Expanded) else name


def _over_image(launch: Launch, job: Job, added: Arguments) -> Iterator[str]:
    """List the variables whose value in the job must win over the container image's."""
    exported = {name: Expanded(text) for name, text in _EXPORT.findall("\n".join(launch.setup))}
    values = {**job.variables, **exported}
    # One that extends the host's value, as PATH does, would hide the image's programs.
    names = [k for k, v in values.items() if not (isinstance(v, Expanded) and k in v.names)]
    yield from dict.fromkeys(
        [*names, *job.trainer.environment, *added.environment, *_SET_BY_THE_RUNNER]
    )
