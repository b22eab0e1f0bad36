"""Megatron's ramp-up or schedule has a batch that the job cannot run."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from matrix.check.infer.job import InferredJob
from matrix.check.infer.matrix import Matrix
from matrix.check.infer.vocabulary import RAMP_UP, SCHEDULE
from matrix.check.rules.topics import BATCH, on_a_guess
from matrix.core.batch import parse_schedule
from matrix.text.numbers import multiples_around
from matrix.text.problem import Problem
from matrix.text.wording import listing

NAME = "batch-schedule"
INPUT = "jobs"
_RESUMES = re.compile("resum|continu", re.IGNORECASE)
_IGNORED = f"Megatron accepts {RAMP_UP} and ignores it, from core 0.18 on"


def check(matrix: Matrix) -> Iterator[Problem]:
    for job in matrix.jobs:
        for flag, faults in ((RAMP_UP, _ramp_up), (SCHEDULE, _schedule)):
            if (value := job.command.flags.get(flag)) is None:
                continue
            found = list(faults(job, value.text))[:1] if value.known else []
            # The forks for DeepSpeed still ramp up.
            if flag == RAMP_UP and not found and "--deepspeed" not in job.command.flags:
                hint = f"it then starts at the full batch; use {SCHEDULE}"
                found.append(Problem(NAME, "warning", _IGNORED, hint=hint))
            for problem in found:
                placed = replace(problem, location=value.location, job=job.name, once=True)
                yield on_a_guess(job, placed)


def _ramp_up(job: InferredJob, text: str) -> Iterator[Problem]:
    words = text.replace("_", "").split()
    if len(words) != 3 or not all(w.isascii() and w.isdigit() and len(w) < 20 for w in words):
        yield _error(f"{RAMP_UP} takes three whole numbers", "the start, the step and the samples")
        return
    (start, step, _), final = map(int, words), job.counts.get("global_batch")
    if not (start and step):
        yield _error("the ramp-up's start and step must be above 0")
    elif final and start > final:
        yield _error(f"the ramp-up starts at {start:,}, above the global batch of {final:,}")
    elif final and (final - start) % step:
        rise = f"{final:,} - {start:,} = {final - start:,}"
        yield _error(f"the ramp-up's step of {step:,} does not divide its rise, {rise}")
    elif start != final:
        for problem in _misfits(job, (start, start + step), "the ramp-up"):
            # A run that was moved to more GPUs after its ramp-up keeps the flag, to no effect.
            is_resumed = start < _unit(job) or _RESUMES.search(job.name)
            if is_resumed and "--load" in job.command.flags:
                hint = "only a run that resumes after the ramp-up can start"
                problem = replace(problem, severity="warning", hint=hint)
            yield problem


def _schedule(job: InferredJob, text: str) -> Iterator[Problem]:
    try:
        batches = [batch for _, batch in parse_schedule(text, 1)]
    except ValueError as fault:
        yield _error(f"Megatron cannot read this schedule: {fault}")
        return
    if "--global-batch-size" in job.command.flags:
        yield _error(f"Megatron refuses {SCHEDULE} with --global-batch-size", "delete the latter")
    yield from _misfits(job, batches, "the schedule")


def _unit(job: InferredJob) -> int:
    """What every batch must be a multiple of; 0 if that is not known."""
    return job.counts.get("micro_batch", 0) * (job.dp or 0) * _group(job)


def _group(job: InferredJob) -> int:
    """An interleaved pipeline takes its micro batches in groups of pp."""
    return job.training.pp if job.training.vpp > 1 else 1


def _misfits(job: InferredJob, batches: Sequence[int], what: str) -> Iterator[Problem]:
    unit = 0 if "--decrease-batch-size-if-needed" in job.command.flags else _unit(job)
    for batch in (batch for batch in batches if unit and batch % unit):
        terms = f"micro batch {job.counts['micro_batch']:,} x dp {job.dp:,}"
        terms += f" x pp {_group(job)}" * (_group(job) > 1)
        message = f"{what} has a batch of {batch:,}, which is not a multiple of {terms} = {unit:,}"
        yield _error(message, f"it may be {listing(multiples_around(batch, unit))}")


def _error(message: str, hint: str = "") -> Problem:
    return Problem(NAME, "error", message, hint=hint, topics=BATCH)
