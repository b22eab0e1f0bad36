"""The job asks for a precision, sharding or the like that its trainer is not known to offer."""

from collections.abc import Iterator
from dataclasses import replace

from matrix.check.infer.matrix import Matrix
from matrix.text.problem import Problem

NAME = "unsupported"
INPUT = "jobs"


def check(matrix: Matrix) -> Iterator[Problem]:
    for job in matrix.jobs:
        # What a guessed trainer lacks says only that the guess may be wrong.
        is_exact = job.trainer_is_known and not (job.is_generated or job.command.configs)
        for problem in matrix.setups[job].violations if is_exact else ():
            if problem.rule == NAME:
                yield replace(problem, location=job.locate(problem.key), job=job.name, once=True)
