"""How long a job may run, and in how many attempts: from the estimate, unless told."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from matrix.core.estimates import Speed
from matrix.core.job import Job
from matrix.plan.solver.request import Request
from matrix.plan.spec.types import AUTO, Policy
from matrix.text.numbers import DAY, HOUR, WEEK, as_words
from matrix.text.problem import Problem, Severity

# A limit that is too short loses the run; one that is too long only delays its start.
_PADDING = 1.5
_START_UP_MIN = 20
# Coarse, so that a slightly different estimate leaves the committed pipeline alone.
_LIMITS_MIN = (HOUR, 2 * HOUR, 4 * HOUR, 8 * HOUR, 12 * HOUR, DAY, 2 * DAY, 3 * DAY, 5 * DAY)
_LONGEST_MIN = 29 * DAY

# For jobs that restart. All are assumptions, not measurements.
_RESUME_MIN = 5  # from an allocation to its first step
_SAVE_MIN = 10  # to finish a step and write a checkpoint
_FAILURE_MARGIN = 1.25  # for attempts that preemption or a failure cuts short
_SPARE_ATTEMPTS = 3
_USUAL_SAVE_STEPS = 100  # with no estimate of a step's time


def time_limit_min(request: Request, speed: Speed | None, policy: Policy) -> int | None:
    """Choose the time limit of one attempt. None leaves it to the back end."""
    most = request.group.max_time_min
    if request.time_limit_min or not (policy.needs_time_limit and speed and speed.hours):
        return request.time_limit_min or most
    padded = speed.hours * HOUR * (1 + speed.error) * _PADDING + _START_UP_MIN
    limit = next((step for step in _LIMITS_MIN if step >= padded), math.ceil(padded / WEEK) * WEEK)
    return min(limit, most or _LONGEST_MIN)


def with_restarts(job: Job, policy: Policy) -> Job:
    """Plan a job's attempts and saves, and add their start-up and lost work to its hours."""
    limit_min, speed = job.time_limit_min, job.speed
    allowed = policy.restarts if isinstance(policy.restarts, int) else _SPARE_ATTEMPTS
    # Under a short limit, neither starting nor saving is taken to need over a quarter of it.
    quarter_min = (limit_min or DAY) / 4
    start_min = min(_RESUME_MIN, quarter_min)
    save_min = policy.save_time_min or min(_SAVE_MIN, quarter_min)
    job = replace(job, restarts=allowed, save_s=round(save_min * 60), save_steps=_USUAL_SAVE_STEPS)
    if not (speed and speed.hours):
        return job
    if not limit_min:
        return replace(job, save_steps=_one_digit(max(1, HOUR * 60 / speed.step_s), math.floor))

    # A trainer that saves when signalled needs its other checkpoints only against failures.
    on_signal = job.trainer.saves_on_signal
    interval_min = min(limit_min / 2, 2 * HOUR) if on_signal else min(limit_min / 8, HOUR)
    save_steps = _one_digit(max(1, interval_min * 60 / speed.step_s), math.floor)
    lost_min = 0 if on_signal else save_steps * speed.step_s / 60 / 2
    useful_min = limit_min - start_min - save_min - lost_min
    if useful_min <= 0:
        return replace(job, save_steps=save_steps)  # check_time says so

    training_min = speed.hours * HOUR
    attempts, at_worst = (
        max(1, math.ceil((training_min * slowdown - lost_min) / useful_min))
        for slowdown in (1, 1 + speed.error)
    )
    if policy.restarts == AUTO:
        allowed = _one_digit(at_worst * _FAILURE_MARGIN + _SPARE_ATTEMPTS - 1, math.ceil)
    growth = 1 + (attempts * start_min + (attempts - 1) * (save_min + lost_min)) / training_min
    hours, cost = speed.hours * growth, speed.cost and speed.cost * growth
    speed = replace(speed, hours=hours, gpu_hours=hours * job.gpus, cost=cost)
    return replace(job, restarts=allowed, attempts=attempts, save_steps=save_steps, speed=speed)


def _one_digit(number: float, rounding: Callable[[float], int]) -> int:
    """Round to one significant digit, so that a slightly different estimate changes no file."""
    unit: int = 10 ** math.floor(math.log10(number))
    return rounding(number / unit) * unit


def check_time(request: Request, job: Job) -> Iterator[Problem]:
    """Report a job that would not finish within its time limit and its restarts."""
    most, given, limit_min = request.group.max_time_min, request.time_limit_min, job.time_limit_min
    if most and given and given > most:
        message = f"time_limit {as_words(given)} is over the partition's limit of {as_words(most)}"
        hint = "the job would never start; lower it, and set restarts"
        yield Problem("time-limit", "error", message, hint=hint, key="time_limit")
    if not (limit_min and job.save_s):
        restart = "set restarts to auto, so that it saves and goes on by itself"
        widen = f"use more nodes, or {restart}"
        raise_it = f"raise it, delete it to have it set from the estimate, or {restart}"
        yield from (
            outlasts(job, most, "the partition's limit", "max_time", widen)
            or outlasts(job, given, "its time_limit", "time_limit", raise_it)
        )
    elif job.save_s >= limit_min * 60 or (job.speed and not job.attempts):
        message = f"starting and saving leaves no time to train in {as_words(limit_min)}"
        # The time to start is only assumed.
        severity: Severity = "error" if job.save_s >= limit_min * 60 else "warning"
        hint = "raise the time limit, or lower save_time"
        yield Problem("time-limit", severity, message, hint=hint, key="restarts")
    elif job.speed and job.attempts and job.attempts > 1 + job.restarts:
        needs = f"by its {job.speed.basis} speed it needs {job.attempts:,} attempts"
        message = f"{needs} of {as_words(limit_min)}, but restarts allows 1 + {job.restarts:,}"
        yield _warning(message, "set it to auto", "restarts")


def outlasts(job: Job, limit_min: int | None, name: str, key: str, hint: str) -> list[Problem]:
    """Warn at the spec's `key` if the job takes longer than the limit that `name` describes."""
    speed = job.speed
    if not (limit_min and speed and speed.hours and speed.hours * HOUR > limit_min):
        return []
    message = f"by its {speed.basis} speed it outlasts {name} of {as_words(limit_min)}"
    return [_warning(message, hint, key)]


def _warning(message: str, hint: str, key: str) -> Problem:
    return Problem("time-limit", "warning", message, hint=hint, key=key)
