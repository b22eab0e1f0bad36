"""Megatron's schedules: of the learning rate, and of the batch where a command gives one."""

import re
from collections.abc import Iterator
from fractions import Fraction
from math import gcd

from matrix.core.batch import Schedule, parse_schedule
from matrix.core.job import Job
from matrix.core.schedule import JobSchedule
from matrix.text.numbers import multiples_around
from matrix.text.problem import Problem
from matrix.text.wording import listing
from matrix.trainers.behaviour import Context
from matrix.trainers.options import Option
from matrix.trainers.step_schedule import number_text


def scheduler_values(job: Job, schedule: JobSchedule, in_samples: bool) -> dict[str, str]:
    """The scheduler's settings, with lengths in samples or else in steps of this job's batch."""
    unit, samples_in_unit = ("samples", 1) if in_samples else ("steps", job.global_batch)

    def position(step: Fraction | int) -> int:
        samples = job.samples_before + (step - job.first_step) * job.global_batch
        return round(Fraction(samples, samples_in_unit))

    is_flat = schedule.warmup_start is None and not schedule.decays
    peak = 0 if is_flat else position(schedule.peak_step)
    values = {f"warmup_{unit}": str(peak)}
    if schedule.end_step is not None:
        values[f"decay_{unit}"] = str(max(position(schedule.end_step), peak + 1))
    if schedule.warmup_start is not None and job.lr and (start := position(schedule.warmup_start)):
        # Its warm-up is a line from sample 0, so this is where ours, extended, would be there.
        values["warmup_init"] = number_text(float(job.lr.value) * -start / (peak - start))
    given = schedule.given
    return values | {"decay": given.decay, "min_lr": number_text(float(given.min_lr))}


SCHEDULE = "--step-batch-size-schedule"


def steps_to_reach(samples: int, schedule: Schedule) -> int:
    steps = seen = 0
    ends = [*(start for start, _ in schedule[1:]), samples]
    for (_, batch), end in zip(schedule, ends, strict=True):
        more = max(0, -(-(min(end, samples) - seen) // batch))
        steps, seen = steps + more, seen + more * batch
    return steps


def steps_taken(context: Context, tokens: int | None) -> int | None:
    """The steps that the job really takes, which its command may settle."""
    job = context.job
    schedule_option, samples_option = _options(context)
    try:
        schedule = schedule_option and parse_schedule(schedule_option.value, job.seq_len or 1)
    except ValueError:
        return job.steps  # check_schedule says so
    if samples_option:
        samples = int(samples_option.value)
        last = steps_to_reach(samples, schedule) if schedule else samples // job.global_batch
    elif schedule and tokens and job.seq_len:
        last = steps_to_reach(job.samples_before - (-tokens // job.seq_len), schedule)
    else:
        return job.steps
    return last - job.first_step


def check_schedule(context: Context, asked: int | None, tokens: int | None) -> Iterator[Problem]:
    job = context.job
    schedule, samples = _options(context)
    if schedule:
        for message, hint in _schedule_faults(schedule.value, job):
            message = f"the command has {schedule}, but {message}"
            yield Problem("batch-schedule", "error", message, hint=hint, key="launch")
    if schedule and not samples and "--train-samples" not in context.user_flags:
        message = "with a batch schedule, Megatron sizes its data and its decay by --train-samples"
        total = tokens and job.seq_len and job.samples_before - (-tokens // job.seq_len)
        hint = f"add --train-samples {total or 'N'}, or the rate decays long before the end"
        yield Problem("batch-schedule", "warning", message, hint=hint, key="launch")
    if not samples:
        return
    steps, length = job.steps or 0, tokens or asked or 0
    if tokens and job.seq_len:
        # Counting from the run's start, and to within the last step, which Megatron drops.
        wanted = job.samples_before + tokens / job.seq_len
        asked = steps if abs(int(samples.value) - wanted) < job.global_batch else -1
    if steps < 1 or asked not in (None, steps):
        message = f"the command has {samples}, which ends this phase at step {job.last_step or 0:,}"
        hint = f"the spec asks for {length:,} "
        hint += f"{'tokens' if tokens else 'steps'}; delete one of the two"
        yield Problem("batch-schedule", "error", message, hint=hint, key="launch")


def _schedule_faults(text: str, job: Job) -> Iterator[tuple[str, str]]:
    try:
        batches = [batch for _, batch in parse_schedule(text, job.seq_len or 1)]
    except ValueError as fault:
        yield str(fault), ""
        return
    if batches[-1] != job.global_batch:
        message = f"it ends at a batch of {batches[-1]:,}, not at {job.global_batch:,}"
        yield message, "the spec's global batch is the one after the ramp"
    # An interleaved pipeline takes its micro batches in groups of pp.
    group = job.pp if job.training.vpp > 1 else 1
    unit = job.micro_batch * job.dp * group
    if misfit := next((batch for batch in batches if batch % unit), None):
        factors = f"micro batch {job.micro_batch} x dp {job.dp}"
        if group > 1:
            factors += f" x pp {group}"
        largest, remainder = divmod(gcd(*batches), job.dp * group)
        hint = f"use {listing(multiples_around(misfit, unit))}"
        if not remainder:
            hint = f"set micro_batch to {gcd(largest, job.micro_batch)}, or {hint}"
        yield f"{factors} = {unit:,} does not divide {misfit:,}", hint


def _options(context: Context) -> tuple[Option | None, Option | None]:
    """The batch schedule and the count of samples, where their values are known."""
    options = context.user_flags
    schedule, samples = options.get(SCHEDULE), options.get("--train-samples")
    return (
        schedule if schedule and "$" not in schedule.value else None,
        samples if samples and re.fullmatch(r"[0-9]{1,18}", samples.value) else None,
    )
