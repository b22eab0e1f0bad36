"""A job of the spec is missing from the file, or the file has one that the spec lacks."""

from collections.abc import Iterator
from dataclasses import replace

from matrix.check.infer.matrix import Matrix, stands_for_a_spec_job
from matrix.text.problem import Location, Problem
from matrix.text.wording import count

NAME = "spec-jobs"
INPUT = "jobs"


def check(matrix: Matrix) -> Iterator[Problem]:
    spec = matrix.options.spec
    if spec is None:
        return
    if any(job.is_generated for job in matrix.jobs):  # they hand their variables to its script
        yield from (replace(problem, rule=NAME) for problem in matrix.options.script_problems)
    for wanted in matrix.missing:
        size = f"{count(wanted.nodes, 'node')} of {wanted.node_type}"
        message = f"the spec's job {wanted.name} is missing: phase {wanted.phase} on {size}"
        hint = "add it, or list it under `exclude` in the spec"
        yield Problem(NAME, "error", message, Location(matrix.name), wanted.name, hint)
    for job in filter(stands_for_a_spec_job, matrix.jobs):
        if job.spec_job is None:
            size = f"{count(job.nodes or 1, 'node')} of {job.node_type or 'an unknown type'}"
            what = f"phase {job.phase}" if job.phase else "training"
            message = f"this job is extra: the spec has no further job for {what} on {size}"
            yield Problem(
                NAME, "error", message, job.location, job.name, "add it to the spec, or delete it"
            )
