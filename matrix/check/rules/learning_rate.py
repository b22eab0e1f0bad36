"""The learning rate that the optimizer uses differs from the spec's, or from a clear majority's."""

from collections.abc import Iterator

from matrix.check.infer.job import InferredJob
from matrix.check.infer.matrix import Matrix
from matrix.check.infer.rates import has_rate, show_rate
from matrix.check.rules.edits import edit_settings
from matrix.check.rules.fixes import show_replicas
from matrix.check.rules.topics import RATE, blame_template_or_job
from matrix.core.batch import written_rate
from matrix.text.numbers import Rate
from matrix.text.problem import Problem

NAME = "learning-rate"
INPUT = "jobs"


def check(matrix: Matrix) -> Iterator[Problem]:
    return blame_template_or_job(matrix, _problems(matrix))


def _problems(matrix: Matrix) -> Iterator[Problem]:
    for job in matrix.jobs:
        expected = job.expected_lr
        if not (expected and job.lr and job.written_lr) or has_rate(job, expected.value):
            continue
        value = job.settings[job.lr_quantity]
        right = _spelled_like(
            job.written_lr, written_rate(job.lr_quantity, expected.value, job.dp or 1)
        )
        hint = f"write {value.name} {right}"
        if job.lr_quantity != "lr":
            product = f"{job.written_lr} x {show_replicas(job)}"
            hint = f"{product}, as {job.trainer.name} multiplies it; {hint}"
        proven = bool(job.spec_job) or _is_named(job, expected.value)
        edits = edit_settings(job, {job.lr_quantity: right}, proven=proven)
        message = f"learning rate is {show_rate(job.lr)}, but {expected.reason}"
        yield Problem(
            NAME,
            expected.severity,
            message,
            value.location,
            job.name,
            hint + expected.caveat,
            edits=edits if expected.is_certain else (),
            topics=RATE,
        )


def _is_named(job: InferredJob, lr: Rate) -> bool:
    """Whether the job's name or comment gives this learning rate."""
    return any(label.quantity == "lr" and label.value == lr.value for label in job.labels)


def _spelled_like(old: Rate, new: Rate) -> str:
    """The new learning rate, with an exponent if the old one was written with one."""
    if "e" in old.text.lower() and "e" not in new.text.lower():
        return format(new.value.normalize(), "e")
    return new.text
