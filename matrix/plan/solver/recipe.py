"""Give each job what depends on the rest of its run: its schedule, its data and its checkpoints."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from matrix.core.job import Job
from matrix.plan.estimate.states import checkpoint_gib
from matrix.plan.solver.context import trainer_context
from matrix.plan.solver.request import Request
from matrix.plan.solver.schedule import check_schedule, lay_schedules, trial_schedule
from matrix.plan.spec.types import Spec
from matrix.text.problem import Problem
from matrix.text.wording import listing
from matrix.trainers import behaviour_of
from matrix.trainers.behaviour import Context
from matrix.trainers.flags import schedule_variables
from matrix.trainers.options import values_of

KEEP_VARIABLE = "JOBMATRIX_KEEP_CHECKPOINTS"


def complete_jobs(
    spec: Spec, requests: Sequence[Request], jobs: Mapping[Request, Job]
) -> tuple[dict[Request, Job], dict[Request, Problem]]:
    """Complete every job. Also returns the fault of each one whose schedule does not fit it."""
    schedules = lay_schedules(requests, jobs)
    intervals = _shared_save_intervals(jobs)
    completed: dict[Request, Job] = {}
    for request, job in jobs.items():
        schedule = schedules.get(request)
        job = replace(
            job,
            schedule=None if isinstance(schedule, Problem) else schedule,
            save_steps=intervals.get(first_of_run(request), job.save_steps),
        )
        if job.continues and (parent := request.parent):
            has_new_data = _data_of(request, job) != _data_of(parent, completed[parent])
            job = replace(job, previous=completed[parent], has_new_data=has_new_data)
        completed[request] = _with_settings(spec, request, job)
    return completed, {r: fault for r, fault in schedules.items() if isinstance(fault, Problem)}


def complete_trial(spec: Spec, request: Request, job: Job) -> Job:
    """Complete a job as a short trial, which logs every step and has a warm-up that fits in it."""
    job = replace(job, is_trial=True)
    context = _context(spec, request, job)
    # A program of the user's own may have no flags for a schedule that the spec does not give.
    if request.phase.schedule or (context.passes_flags and job.trainer.behaviour):
        job = replace(job, schedule=trial_schedule(context))
    return _with_settings(spec, request, job)


def check_recipe(spec: Spec, request: Request, job: Job) -> Iterator[Problem]:
    """Report what the trainer would do otherwise than the spec says."""
    context, phase = _context(spec, request, job), request.phase
    if job.schedule or not phase.schedule:
        given = {**spec.variables, **request.group.variables, **phase.variables}
        yield from check_schedule(context, given)
    yield from behaviour_of(job.trainer).check_job(context, phase.steps, phase.tokens)
    yield from _check_retention(context)
    if "precision" in request.training:
        yield from _check_precision(context)


def _context(spec: Spec, request: Request, job: Job) -> Context:
    return trainer_context(replace(spec, launch=request.launch), job)


def _with_settings(spec: Spec, request: Request, job: Job) -> Job:
    """Add the variables of a job's schedule, and the number and size of its checkpoints."""
    keep = request.launch.keep_checkpoints
    context = _context(spec, request, replace(job, keep_checkpoints=keep))
    variables = {**job.variables, **schedule_variables(context)}
    if keep:
        variables[KEEP_VARIABLE] = str(keep)
    return replace(
        context.job,
        variables=variables,
        checkpoints_kept=_checkpoints_kept(context),
        checkpoint_gib=checkpoint_gib(job.setup) if job.setup.knows_model else None,
    )


def _checkpoints_kept(context: Context) -> int | None:
    """Count the checkpoints that a job leaves behind. None if it is not known when it saves."""
    job, behaviour = context.job, behaviour_of(context.job.trainer)
    interval = behaviour.save_interval(context)
    if not (interval and job.last_step):
        return None
    regular = (job.last_step - 1) // interval - job.first_step // interval
    before_restarts = (job.attempts or 1) - 1 if job.trainer.saves_on_signal else 0
    saved = regular + before_restarts + 1
    return min(saved, behaviour.most_checkpoints(context) or saved)


def first_of_run(request: Request) -> Request:
    """Find the first of the phases that this one continues."""
    while request.phase.continues and request.parent:
        request = request.parent
    return request


def _shared_save_intervals(jobs: Mapping[Request, Job]) -> dict[Request, int]:
    """Find each run's shortest save interval, for trainers that cannot change it on resuming."""
    shortest: dict[Request, int] = {}
    for request, job in jobs.items():
        if job.save_steps and behaviour_of(job.trainer).SAVE_INTERVAL_IS_FIXED:
            first = first_of_run(request)
            shortest[first] = min(shortest.get(first, job.save_steps), job.save_steps)
    return shortest


def _data_of(request: Request, job: Job) -> list[list[str]]:
    flags = behaviour_of(job.trainer).DATA_FLAGS
    return [values_of(flag, request.launch.words, job.variables) for flag in flags]


def _check_retention(context: Context) -> Iterator[Problem]:
    job = context.job
    is_told = context.passes_flags and behaviour_of(job.trainer).CAN_DELETE_CHECKPOINTS
    if job.keep_checkpoints and not (is_told or context.mentions(KEEP_VARIABLE)):
        message = f"keep_checkpoints reaches {job.trainer.name} only as ${KEEP_VARIABLE}"
        hint = "your own code must delete the older checkpoints"
        yield Problem("checkpoints", "warning", message, hint=hint, key="launch")


def _check_precision(context: Context) -> Iterator[Problem]:
    job, setting = context.job, context.job.trainer.setting("precision")
    precision, offered = job.training.precision, job.trainer.choices("precision")
    if not context.passes_flags or (setting and context.mentions(setting.variable)):
        return
    if precision not in offered:
        message = f"nothing tells {job.trainer.name} to use {precision}, so the job would not"
        hint = f"use {listing(offered)}; or, for a fork that has it, set trainer.supports"
        yield Problem("precision", "error", message, hint=hint, key="precision")
    elif job.setup.falls_back_to_fp32:
        message = f"with a single replica {job.trainer.name} trains in fp32, not in {precision}"
        hint = "use a layout with dp above 1, or set precision to fp32"
        yield Problem("precision", "error", message, hint=hint, key="precision")
