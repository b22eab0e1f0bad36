"""Report a batch of Megatron-LM's ramp-up or batch schedule that the job cannot run."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath

from matrix.check.infer.invocation import Invocation
from matrix.check.infer.known_job import KnownJob
from matrix.core.batch import parse_schedule
from matrix.text.numbers import multiples_around
from matrix.text.problem import Problem
from matrix.text.wording import listing
from matrix.trainers.megatron_schedule import SCHEDULE

BATCH_SCHEDULE = "batch-schedule"
RAMP_UP = "--rampup-batch-size"
_IGNORES_RAMP_UP = (0, 18)  # the first version of megatron-core that does
_RESUMES = re.compile("resum|continu", re.IGNORECASE)


def check(invocation: Invocation, job: KnownJob) -> Iterator[Problem]:
    flags = invocation.flags
    for flag, check_text in ((RAMP_UP, _check_ramp_up), (SCHEDULE, _check_schedule)):
        if (value := flags.get(flag)) is None:
            continue
        problem = next(check_text(value.text, invocation, job), None) if value.known else None
        version = invocation.main.megatron_core if invocation.main else None
        if flag == RAMP_UP and not problem and version and version >= _IGNORES_RAMP_UP:
            message = f"Megatron accepts {RAMP_UP} and ignores it, from core 0.18 on"
            hint = f"it then starts at the full batch; use {SCHEDULE}"
            problem = Problem(BATCH_SCHEDULE, "warning", message, hint=hint)
        if problem:
            yield replace(problem, location=value.location)


def _check_ramp_up(text: str, invocation: Invocation, job: KnownJob) -> Iterator[Problem]:
    flags, words = invocation.flags, text.replace("_", "").split()
    if len(words) != 3 or not all(w.isascii() and w.isdigit() and len(w) < 20 for w in words):
        yield _error(f"{RAMP_UP} takes three whole numbers", "the start, the step and the samples")
        return
    (start, step, _), final = map(int, words), job.global_batch
    if not (start and step):
        yield _error("the ramp-up's start and step must be above 0")
    elif final and start > final:
        yield _error(f"the ramp-up starts at {start:,}, above the global batch of {final:,}")
    elif final and (final - start) % step:
        rise = f"{final:,} - {start:,} = {final - start:,}"
        yield _error(f"the ramp-up's step of {step:,} does not divide its rise, {rise}")
    elif start != final:
        for problem in _check_batches_divide((start, start + step), "the ramp-up", flags, job):
            # A run that was moved to more GPUs after its ramp-up keeps the flag, to no effect.
            names = f"{invocation.job.name} {PurePath(invocation.document.source.name).name}"
            is_resumed = start < _smallest_batch(job) or _RESUMES.search(names)
            if is_resumed and "--load" in flags:
                hint = "only a run that resumes after the ramp-up can start"
                problem = replace(problem, severity="warning", hint=hint)
            yield problem


def _check_schedule(text: str, invocation: Invocation, job: KnownJob) -> Iterator[Problem]:
    flags = invocation.flags
    try:
        batches = [batch for _, batch in parse_schedule(text, 1)]
    except ValueError as fault:
        yield _error(f"Megatron cannot read this schedule: {fault}")
        return
    if "--global-batch-size" in flags:
        yield _error(f"Megatron refuses {SCHEDULE} with --global-batch-size", "delete the latter")
    if job.global_batch and batches[-1] != job.global_batch:
        message = f"the schedule ends at a batch of {batches[-1]:,}, not at {job.global_batch:,}"
        yield _error(message, "the job's global batch is the one after the ramp")
    yield from _check_batches_divide(batches, "the schedule", flags, job)


def _smallest_batch(job: KnownJob) -> int:
    """What every batch must be a multiple of, or 0 if that is not known."""
    # An interleaved pipeline takes its micro batches in groups of pp.
    return (job.micro_batch or 0) * (job.dp or 0) * job.interleaved_pp


def _check_batches_divide(
    batches: Sequence[int], subject: str, flags: Collection[str], job: KnownJob
) -> Iterator[Problem]:
    unit = _smallest_batch(job)
    if not unit or "--decrease-batch-size-if-needed" in flags:
        return
    terms = f"micro batch {job.micro_batch:,} x dp {job.dp:,}"
    if job.interleaved_pp > 1:
        terms += f" x pp {job.interleaved_pp}"
    for batch in batches:
        if batch % unit:
            message = (
                f"{subject} has a batch of {batch:,}, which is not a multiple of {terms} = {unit:,}"
            )
            yield _error(message, f"it may be {listing(multiples_around(batch, unit))}")


def _error(message: str, hint: str = "") -> Problem:
    return Problem(BATCH_SCHEDULE, "error", message, hint=hint)
