"""The global batch differs from the spec's, or from a clear majority's."""

from collections.abc import Iterator

from matrix.check.infer.matrix import Matrix
from matrix.check.rules.fixes import batch_quantities, fix_batch, show_replicas
from matrix.check.rules.topics import BATCH, EVERYTHING, blame_template_or_job
from matrix.text.problem import Problem
from matrix.text.wording import count

NAME = "global-batch"
INPUT = "jobs"


def check(matrix: Matrix) -> Iterator[Problem]:
    return blame_template_or_job(matrix, _problems(matrix))


def _problems(matrix: Matrix) -> Iterator[Problem]:
    for job in matrix.jobs:
        expected, split = job.expected_batch, job.split
        if not (expected and split) or job.global_batch == expected.value:
            continue
        steps = count(split.gradient_steps, "step")
        hint = f"{show_replicas(job)} x {split.micro_batch:,} x {steps}; "
        fix = fix_batch(matrix, job, expected.value)
        hint += fix.advice if fix else f"{expected.value:,} does not divide among {split.dp:,}"
        yield Problem(
            NAME,
            expected.severity,
            f"global batch is {job.global_batch:,}, but {expected.reason}",
            job.locate(*fix.changes, *batch_quantities(job)) if fix else job.locate("nodes"),
            job.name,
            hint + expected.caveat,
            edits=fix.edits if fix else (),
            topics=BATCH if fix else EVERYTHING,
        )
