"""Where in its data a continuing phase of Megatron-LM or Megatron Bridge starts.

Both shuffle the data for as many samples as train-iters x batch, and go on from the count of
samples in the checkpoint. That is right only while the data, the length and the batch stay the
same. Otherwise Megatron-LM is given a phase transition: it then counts this phase's batches from
that step, and sizes the shuffle for them alone.
"""

from collections.abc import Iterator
from typing import NamedTuple

from matrix.core.job import Job
from matrix.text.numbers import compact
from matrix.text.problem import Problem, Severity


class Reading(NamedTuple):
    """Where a job starts in its data, counted in samples of its own shuffle."""

    unread: int  # the first sample that no earlier phase has read
    start: int
    transition: int | None = None  # the step from which Megatron counts, if it is told one


def reading(job: Job, can_transition: bool) -> Reading:
    if not (before := job.previous):
        return Reading(0, 0)
    unread = 0
    if not (job.has_new_data or _has_new_length(job)):
        unread = reading(before, can_transition).start + (before.steps or 0) * before.global_batch
    is_unchanged = unread == job.samples_before == job.first_step * job.global_batch
    batches = -(-unread // job.global_batch)
    if can_transition and not is_unchanged and batches <= job.first_step:
        return Reading(unread, batches * job.global_batch, job.first_step - batches)
    return Reading(unread, job.samples_before)


def outgrows_its_steps(job: Job) -> bool:
    """Whether the run has read more samples than its steps would hold at this job's batch."""
    return job.samples_before > job.first_step * job.global_batch


def check_reading(job: Job, place: Reading, cure: str) -> Iterator[Problem]:
    """Report data that the phase repeats or skips. `cure` says how to get a phase transition."""
    if not (before := job.previous):
        return
    seq_len, name = job.setup.seq_len or 1, job.trainer.name
    unit = "tokens" if job.setup.seq_len else "samples"
    end = place.start + (job.steps or 0) * job.global_batch
    requested = max(end, (job.last_step or 0) * job.global_batch)
    needed, shuffled = compact(end * seq_len, 3), compact(requested * seq_len, 3)
    if _has_new_length(job) and not job.has_new_data:
        message = (
            f"at another seq_len {name} shuffles the data anew, so this phase may read again "
            f"what phase {before.phase} has read"
        )
        yield _problem("warning", message, "give it data of its own, with args")
    elif abs(place.start - place.unread) >= job.global_batch:
        message = (
            f"{name} starts at sample {place.start:,} of this phase's data, not at "
            f"{place.unread:,}, and shuffles {shuffled} {unit} of it; if the "
            "data has fewer, samples are repeated and others skipped"
        )
        yield _problem("warning", message, cure)
    elif place.transition is None and requested > end:
        message = (
            f"after the larger batch {name} shuffles {shuffled} {unit} to read "
            f"{needed}; if the data has fewer, much of it is read again"
        )
        yield _problem("warning", message, cure)
    elif place.unread:
        message = (
            f"it reads on in the data of phase {before.phase}, and repeats nothing if that has "
            f"{needed} {unit}; with fewer, {name} shuffles it anew"
        )
        yield _problem("note", message)


def _has_new_length(job: Job) -> bool:
    return job.previous is not None and job.previous.setup.seq_len != job.setup.seq_len


def _problem(severity: Severity, message: str, hint: str = "") -> Problem:
    return Problem("data", severity, message, hint=hint, key="continues")
