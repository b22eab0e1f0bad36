"""A setting that is empty, zero, negative, too large or not a number."""

from collections.abc import Iterator
from contextlib import suppress

from matrix.check.infer.job import InferredJob
from matrix.check.infer.matrix import Matrix
from matrix.check.infer.settings import parse_setting
from matrix.check.rules.edits import edit_settings
from matrix.check.rules.topics import topics_of
from matrix.core.batch import RATES
from matrix.text.numbers import parse_count
from matrix.text.problem import Edit, Problem

NAME = "invalid-value"
INPUT = "jobs"


def check(matrix: Matrix) -> Iterator[Problem]:
    for job in matrix.jobs:
        for quantity, reason in job.invalid.items():
            value = job.settings[quantity]
            edits: tuple[Edit, ...] = ()
            with suppress(ValueError):  # "65,536" and "8.0" have one meaning, and only a bad form
                plain = str(parse_count(value.text))
                if isinstance(parse_setting(quantity, plain), int):
                    edits = edit_settings(job, {quantity: plain}, proven=True)
            message, topics = f"{value.name} {reason}", topics_of(quantity)
            yield Problem(
                NAME,
                "warning" if _may_be_meant(job, quantity) else "error",
                message,
                value.location,
                job.name,
                edits=edits,
                topics=topics,
                once=True,
            )


def _may_be_meant(job: InferredJob, quantity: str) -> bool:
    """Whether it is a 0 that scripts use: to only collect gradients, or to need sbatch's -N."""
    value = job.settings[quantity]
    is_directive = value.location.excerpt.startswith("#SBATCH")
    is_in_use = quantity in RATES or (quantity == "nodes" and is_directive)
    return is_in_use and value.text in ("0", "0.0") and not job.command.is_ci
