"""A number format that the GPU lacks."""

from collections.abc import Iterator

from matrix.check.infer.matrix import Matrix
from matrix.core.constraints import nearest_precision
from matrix.core.precision import number_format
from matrix.text.problem import Problem
from matrix.text.wording import listing

NAME = "precision"
INPUT = "jobs"


def check(matrix: Matrix) -> Iterator[Problem]:
    for job in matrix.jobs:
        if not (gpu := job.gpu):
            continue
        asked = job.choices.get("precision", {}).items()
        lacking = {c: value for c, value in asked if value and nearest_precision(gpu, c) != c}
        if lacking:
            choice, value = next(iter(lacking.items()))
            formats = listing(dict.fromkeys(map(number_format, lacking)))
            nearest = nearest_precision(gpu, choice)
            hint = f"use {nearest if job.is_generated else number_format(nearest)}"
            message = f"{gpu.name} has no {formats}"
            yield Problem(NAME, "error", message, value.location, job.name, hint, once=True)
