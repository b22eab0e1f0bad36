"""Lay each `schedule` over the jobs that it spans, and check that their trainer can follow it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from matrix.core.job import Job
from matrix.core.schedule import JobSchedule, Schedule
from matrix.plan.solver.request import Request
from matrix.text.problem import Problem, Severity
from matrix.text.wording import count, listing
from matrix.trainers import behaviour_of
from matrix.trainers.behaviour import Context
from matrix.trainers.flags import schedule_variables

_TRIAL_WARMUP_SHARE = 10  # a trial warms up for one step in this many
_NOTABLE_JUMP = 2  # the factor by which the learning rate may rise between phases unremarked


class _Stretch(NamedTuple):
    """One phase's part of a schedule."""

    steps: int  # 0 if the phase gives no length
    step_tokens: int  # in samples if no length of a sample is known


def lay_schedules(
    requests: Sequence[Request], jobs: Mapping[Request, Job]
) -> dict[Request, JobSchedule | Problem]:
    """Give each job its part of its phase's schedule, or the reason why that does not fit."""
    laid: dict[Request, JobSchedule | Problem] = {}
    for span in _spans(requests):
        schedule = span[0].phase.schedule
        assert schedule
        stretches = [_stretch(request, jobs.get(request)) for request in span]
        warmup = _warmup_steps(schedule, stretches)
        fault = _check_span(schedule, span, stretches, warmup)
        for position, request in enumerate(span):
            if request not in jobs:
                continue
            part = fault or _part(schedule, stretches, position, warmup, jobs[request].first_step)
            if not _agree(laid.setdefault(request, part), part):
                message = "the runs that share this phase would each decay it over other tokens"
                hint = "give this phase decay: constant, and the later one a schedule of its own"
                laid[request] = _problem("error", message, hint)
    return laid


def trial_schedule(context: Context) -> JobSchedule | None:
    """Make a warm-up that fits in a short job. None if the trainer could not follow it."""
    job, behaviour = context.job, behaviour_of(context.job.trainer)
    warmup = max(2, (job.steps or 0) // _TRIAL_WARMUP_SHARE)
    given = Schedule("constant", warmup_steps=warmup)
    schedule = JobSchedule(given, 0, Fraction(warmup), Fraction(job.steps or 0))
    context = replace(context, job=replace(job, schedule=schedule))
    return None if any(behaviour.schedule_faults(context, schedule)) else schedule


def check_schedule(context: Context, given_variables: Mapping[str, str]) -> Iterator[Problem]:
    """Report a schedule that the trainer cannot follow, or that does not reach it."""
    job, behaviour = context.job, behaviour_of(context.job.trainer)
    if not (schedule := job.schedule):
        yield from _name_default(context)
        return
    for reason, hint in behaviour.schedule_faults(context, schedule):
        yield _problem("error", f"{job.trainer.name} cannot follow the schedule: {reason}", hint)
    if job.lr and schedule.decays and schedule.given.min_lr >= job.lr.value:
        message = f"min_lr {float(schedule.given.min_lr):g} is not below lr {job.lr}"
        yield _problem("error", message, "lower it, or use decay: constant")
    variables = schedule_variables(context)
    for name in variables.keys() & given_variables.keys():
        yield _problem("error", f"variables sets {name}, as schedule does", "delete the variable")
    unused = [f"${name}" for name in variables if not context.mentions(name)]
    is_in_config = job.trainer.config_flag and context.words
    if unused and not (context.passes_flags or is_in_config):
        message = f"the schedule reaches your script only as {listing(unused, 'and')}"
        yield _problem("note", message, "pass them on, or use launch.command with its flags")
    yield from _check_jump(job)


def _spans(requests: Sequence[Request]) -> Iterator[list[Request]]:
    """Yield the phases that each schedule covers, once for every run that they are part of."""
    continued = {request.parent for request in requests if request.phase.continues}
    for last in (request for request in requests if request not in continued):
        run = [last]
        while run[0].phase.continues and run[0].parent:
            run.insert(0, run[0].parent)
        yield from ([request] for request in run if request.phase.has_own_schedule)
        if shared := [r for r in run if r.phase.schedule and not r.phase.has_own_schedule]:
            yield shared


def _stretch(request: Request, job: Job | None) -> _Stretch:
    """Measure a phase. One without a solution counts too, so that no other's schedule changes."""
    if job:
        return _Stretch(job.steps or 0, job.global_batch * (job.setup.seq_len or 1))
    phase = request.phase
    step_tokens = request.facts["global_batch"] * (request.space.setup.seq_len or 1) or 1
    return _Stretch(
        -(-phase.tokens // step_tokens) if phase.tokens else phase.steps or 0, step_tokens
    )


def _warmup_steps(schedule: Schedule, stretches: Sequence[_Stretch]) -> int:
    """Count the warm-up's steps. Given in tokens, it may cross phases with different batches."""
    steps, tokens_left = schedule.warmup_steps, schedule.warmup_tokens
    for stretch in stretches:
        needed = max(0, -(-tokens_left // stretch.step_tokens))
        taken = min(needed, stretch.steps or needed)
        steps, tokens_left = steps + taken, tokens_left - taken * stretch.step_tokens
    return steps


def _tokens_after(steps: int, stretches: Sequence[_Stretch]) -> int:
    tokens = 0
    for stretch in stretches:
        taken = min(steps, stretch.steps or steps)
        steps, tokens = steps - taken, tokens + taken * stretch.step_tokens
    return tokens


def _check_span(
    schedule: Schedule, span: Sequence[Request], stretches: Sequence[_Stretch], warmup: int
) -> Problem | None:
    total = sum(stretch.steps for stretch in stretches)
    if schedule.warmup_tokens and not all(request.phase.seq_len for request in span):
        return _problem("error", "warmup_tokens needs seq_len", "or give warmup_steps")
    if not total and schedule.decay != "constant":
        message = f"a {schedule.decay} decay needs the phase's steps or tokens"
        return _problem("error", message, "give one, or use decay: constant")
    if total and warmup >= total:
        message = f"the warm-up does not end within the {count(total, 'step')} that it spans"
        return _problem("error", message, "shorten it")
    return None


def _part(
    schedule: Schedule, stretches: Sequence[_Stretch], position: int, warmup: int, first_step: int
) -> JobSchedule:
    """Place the warm-up's start, the peak and the decay's end on one job's own count of steps."""
    own, steps_before = stretches[position], sum(each.steps for each in stretches[:position])
    tokens_before = _tokens_after(steps_before, stretches)

    def step_at(tokens: int) -> Fraction:
        return first_step + Fraction(tokens - tokens_before, own.step_tokens)

    warmup_start: int | None = None
    if warmup > steps_before:
        warmup_start = first_step - steps_before
        peak_step = Fraction(warmup_start + warmup)
    elif schedule.decay == "constant":
        peak_step = Fraction(0)
    else:
        peak_step = step_at(_tokens_after(warmup, stretches))

    if not own.steps:
        end_step = None
    elif schedule.decay == "constant" or peak_step >= first_step + own.steps:
        # No decay falls in this job, so the phases after it have no say.
        end_step = max(Fraction(first_step + own.steps), peak_step + 1)
    else:
        end_step = step_at(sum(each.steps * each.step_tokens for each in stretches))
    return JobSchedule(schedule, warmup_start, peak_step, end_step)


def _agree(one: JobSchedule | Problem, other: JobSchedule | Problem) -> bool:
    """Whether two runs give a shared phase the same part. A fault that it has already stands."""
    return one == other or isinstance(one, Problem)


def _check_jump(job: Job) -> Iterator[Problem]:
    """Warn if the learning rate rises sharply from one phase to the next."""
    before = job.previous.learning_rate_at(job.first_step) if job.previous else None
    start = job.learning_rate_at(job.first_step) or 0
    if job.previous and before is not None and start > _NOTABLE_JUMP * before:
        message = (
            f"the learning rate jumps from {before:.3g} at the end of phase {job.previous.phase} "
            f"to {start:.3g}"
        )
        hint = "let one schedule span both phases, or give this one a warm-up"
        yield _problem("warning", message, hint)


def _name_default(context: Context) -> Iterator[Problem]:
    """Say which schedule the trainer follows when neither the spec nor the command gives one."""
    job, behaviour = context.job, behaviour_of(context.job.trainer)
    default = behaviour.DEFAULT_SCHEDULE
    if not (default and context.passes_flags) or behaviour.user_gave_schedule(context):
        return
    if job.previous and not job.previous.schedule and behaviour.DECAYS_TO_ZERO:
        message = (
            f"no schedule is given, so the learning rate falls to 0 in phase {job.previous.phase}, "
            f"jumps back to {job.lr}, and falls to 0 again"
        )
        yield _problem("warning", message, "give a schedule, which spans the phases")
    else:
        message = f"no schedule is given, so {job.trainer.name} uses {default}"
        yield Problem("schedule", "note", message, key="trainer")


def _problem(severity: Severity, message: str, hint: str) -> Problem:
    return Problem("schedule", severity, message, hint=hint, key="schedule")
