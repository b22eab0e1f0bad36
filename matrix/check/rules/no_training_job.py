"""A file with no training job, which must not look as if it had passed."""

from collections.abc import Iterator

from matrix.check.infer.matrix import Matrix
from matrix.text.problem import Location, Problem
from matrix.text.wording import count

NAME = "no-training-job"
INPUT = "jobs"


def check(matrix: Matrix) -> Iterator[Problem]:
    trains = {job.document for job in matrix.jobs}
    for document in (each for each in matrix.documents if each not in trains):
        message = f"found no training job among {count(len(document.jobs), 'job')}"
        hint = (
            "a training job has a batch setting that `jobmatrix list trainers` shows; "
            "for other names, define the trainer in a spec and pass --spec"
        )
        is_manifest = document.format == "kubernetes"
        if document.format == "spec":
            message, hint = "this is a spec, not a CI file", "check it with `jobmatrix plan`"
        elif document.kind:
            message = f"this is {document.kind}, a format that is not read"
            hint = "validate the script or the trainer's config that it runs"
        elif document.format in ("shell", "github") or (is_manifest and document.jobs):
            message = "found no command that trains"
        elif is_manifest:
            message = "found no object that runs a job"
            hint = "it reads Job, JobSet, PyTorchJob, TrainJob, MPIJob and Volcano's Job"
        yield Problem(NAME, "error", message, Location(document.source.name), hint=hint)
