"""What the rules about Kubernetes' pods share."""

from collections.abc import Iterator

from matrix.check.infer.job import InferredJob
from matrix.check.infer.matrix import Matrix
from matrix.check.readers.kubernetes.gangs import Gang, Launch
from matrix.check.readers.kubernetes.manifest import Manifest
from matrix.check.readers.kubernetes.workloads import number


def training_gangs(manifest: Manifest, matrix: Matrix) -> Iterator[tuple[InferredJob, Gang]]:
    """Each training job of the file, with its pods."""
    for job in matrix.jobs:
        if gang := manifest.gangs.get(job.description):
            yield job, gang


def launches_of(job: InferredJob, gang: Gang) -> list[Launch]:
    """How each role starts the trainer. A generated job starts it in a way that is not read."""
    return [] if job.is_generated else gang.launches(job.command.program)


def pods_together(job: InferredJob) -> int:
    """How many pods are known to train together, or 0."""
    scheduler = job.command.scheduler
    return number(scheduler.nodes if scheduler else None) or 0
