"""Make the launch plan of each job that runs on a phase's last checkpoint."""

import shlex
from dataclasses import replace

from matrix.plan.solver.after import STEP_VARIABLE, AfterJob
from matrix.plan.solver.solution import Solution
from matrix.run.launch.plans import JobLaunch
from matrix.run.runner.plan import LaunchPlan
from matrix.text.expanded import Expanded
from matrix.text.numbers import as_slurm

# They describe the training job, and would be untrue of the one after it.
_TRAINING_ONLY = (
    *("JOBMATRIX_TRAINER", "JOBMATRIX_SETTINGS", "JOBMATRIX_RESTARTS", "JOBMATRIX_SAVE_S"),
    *("JOBMATRIX_TIME", "JOBMATRIX_INIT_FROM", "JOBMATRIX_KEEP_CHECKPOINTS"),
)


def after_launches(solution: Solution, training: list[JobLaunch]) -> list[JobLaunch]:
    """Each `after` job, in the container and with the setup lines of the job that it follows."""
    by_name = {launch.name: launch for launch in training}
    return [_launch(solution, job, by_name[job.follows.name]) for job in solution.after_jobs]


def _launch(solution: Solution, job: AfterJob, followed: JobLaunch) -> JobLaunch:
    """Make one `after` job's launch from that of the training job which it follows."""
    request, trained, command = solution.requests[followed.name], followed.plan, job.entry.command
    # A limit that came from the estimate of training says nothing about this job.
    limit_min = request.time_limit_min or request.group.max_time_min
    settings = {key: trained.settings[key] for key in ("nodes", "phase") if key in trained.settings}
    variables = _variables(job, _wanted(solution, job), settings, limit_min)
    plan = LaunchPlan(
        root=trained.root,
        phase=trained.phase,
        reads_only=True,
        last_step=str(job.follows.last_step or ""),
        settings=settings,
        variables=tuple(v for v in trained.variables if v.partition("=")[0] == "CHECKPOINT_DIR"),
        launcher="single" if job.nodes == 1 else "torchrun",
        snapshot=trained.snapshot,
        image=trained.image,
        mounts=trained.mounts,
        over_image=(*trained.over_image, STEP_VARIABLE) if trained.image else (),
        setup=trained.setup,
        command=command.strip() if isinstance(command, str) else shlex.join(command),
    )
    solved = replace(job.follows, time_limit_min=limit_min, restarts=0, save_s=None)
    return JobLaunch(job.name, followed.name, plan, variables, job.nodes, job.gpus_per_node, solved)


def _wanted(solution: Solution, job: AfterJob) -> set[str]:
    """The variables that the spec gives, and those that this job's own shell refers to."""
    request = solution.requests[job.follows.name]
    shell = Expanded(" ".join((*job.entry.words, *request.launch.setup)))
    given = (*solution.spec.variables, *request.group.variables, *request.phase.variables)
    return {*given, *shell.names}


def _variables(
    job: AfterJob, wanted: set[str], settings: dict[str, str], limit_min: int | None
) -> dict[str, str]:
    """The followed job's variables, with this job's own size.

    The trainer's settings are left out unless they are `wanted`, so that neither a reader nor
    `validate` takes this for a training job.
    """
    follows, trainer = job.follows, job.follows.trainer
    trainer_variables = {
        setting.variable for setting in (*trainer.settings, *trainer.schedule_settings)
    }
    dropped = {*trainer_variables, *_TRAINING_ONLY} - {*wanted, *settings.values()}
    variables = {name: text for name, text in follows.variables.items() if name not in dropped}
    variables |= {
        settings["nodes"]: str(job.nodes),
        "GPUS_PER_NODE": str(job.gpus_per_node),
        "JOBMATRIX_RUN": follows.run,
        "JOBMATRIX_AFTER": job.entry.name,
    }
    if follows.last_step:
        variables[STEP_VARIABLE] = str(follows.last_step)
    if limit_min:
        variables["JOBMATRIX_TIME"] = as_slurm(limit_min)
    return variables
