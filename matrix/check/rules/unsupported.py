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
        if not job.trainer_is_known or job.is_generated or job.command.configs:
            continue
        for problem in matrix.setups[job].violations:
            if problem.rule == NAME:
                yield replace(problem, location=job.locate(problem.key), job=job.name, once=True)
