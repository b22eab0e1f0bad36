"""By the estimate, the job will not fit on its GPUs."""

from collections.abc import Iterator

from matrix.check.infer.matrix import Matrix
from matrix.check.infer.setup import as_solved
from matrix.check.rules.fixes import batch_quantities
from matrix.check.rules.topics import BATCH
from matrix.text.problem import Problem

NAME = "memory"
INPUT = "jobs"
_LEAST_DOUBT = 0.25  # several times the estimate's median error, which docs/memory.md gives


def check(matrix: Matrix) -> Iterator[Problem]:
    for inferred in (job for job in matrix.jobs if job.model):
        job, wanted = as_solved(inferred, matrix.setups[inferred]), inferred.spec_job
        if not (job and job.memory and job.memory.verdict == "oom"):
            continue
        if wanted and wanted.training == job.training and job.micro_batch <= wanted.micro_batch:
            continue  # the spec's own figure beats an estimate
        memory = job.memory
        message = (
            f"micro batch {job.micro_batch:,} takes an estimated {memory.total_gib:,.1f} GiB, "
            f"and the {job.setup.node.gpu.name} has {memory.capacity_gib:.1f}"
        )
        largest = memory.max_micro_batch
        hint = f"{largest:,} would fit" if largest else "none would fit; see `jobmatrix fit`"
        if not job.seq_len:
            hint += f" at the assumed length of {job.setup.seq_len:,}"
        hint += f". To overrule the estimate, write `# jobmatrix: ignore {NAME}` in the job"
        doubt = max(memory.error, _LEAST_DOUBT)
        sure = job.seq_len and memory.total_gib > (1 + doubt) * memory.capacity_gib
        place = inferred.locate("micro_batch", *batch_quantities(inferred))
        yield Problem(
            NAME,
            "error" if sure else "warning",
            message,
            place,
            job.name,
            hint,
            topics=BATCH,
            symptom=True,
        )
