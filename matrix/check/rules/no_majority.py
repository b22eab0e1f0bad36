"""Jobs that ought to agree are split between two values, and nothing says which is meant."""

from collections.abc import Iterator, Sequence

from matrix.check.infer.differences import Peers
from matrix.check.infer.expected import has_own_batch
from matrix.check.infer.job import InferredJob
from matrix.check.infer.matrix import Matrix
from matrix.check.infer.peers import (
    find_phases,
    group_by,
    majority,
    may_differ_on_purpose,
    placement,
)
from matrix.check.infer.rates import has_rate, is_scaled_from, show_rate
from matrix.check.rules.fixes import batch_quantities
from matrix.check.rules.topics import BATCH, RATE
from matrix.text.problem import Problem
from matrix.text.wording import some

NAME = "no-majority"
INPUT = "jobs"
_WORDS = {"global_batch": "global batch", "lr": "learning rate"}


def check(matrix: Matrix) -> Iterator[Problem]:
    if matrix.options.spec:
        return
    for workload in matrix.workloads:
        for phase in find_phases(workload):
            if phase[0].is_generated:
                continue
            for quantity in _WORDS:
                sides = _sides(phase, quantity)
                if sides and not may_differ_on_purpose(workload) and not _are_other_runs(*sides):
                    yield _problem(quantity, *sides)
                    break


def _sides(jobs: Sequence[InferredJob], quantity: str) -> list[list[InferredJob]]:
    """The larger side and the smaller, or nothing if the difference looks meant or is explained."""
    values = [job.value(quantity) for job in jobs]
    if len(set(values)) != 2 or None in values or majority(values):
        return []
    swept = len(set(map(placement, jobs))) < len(jobs)
    if swept or any(_is_explained(job) for job in jobs):
        return []
    sides = sorted(group_by(jobs, lambda j: j.value(quantity)).values(), key=len, reverse=True)
    one, other = sides[0][0], sides[1][0]
    if quantity == "global_batch":
        weak = len({job.value("per_gpu_batch") for job in jobs}) == 1
        rescaled = other.lr_quantity == "lr" and is_scaled_from(other, one.global_batch, one.lr)
        meant = weak or rescaled or any(job.expected_batch for job in jobs)
    else:
        rounded = any(b.lr and has_rate(a, b.lr) for a, b in ((one, other), (other, one)))
        named = any(label.prefix == "lr" for job in jobs for label in job.labels)
        meant = rounded or named or len({job.global_batch for job in jobs}) > 1
    return [] if meant else sides


def _are_other_runs(larger: list[InferredJob], smaller: list[InferredJob]) -> bool:
    return Peers(larger).may_be_another_run(smaller[0])


def _is_explained(job: InferredJob) -> bool:
    at_fault = job.expected_lr is not None or not all(label.agrees for label in job.labels)
    return at_fault or has_own_batch(job)


def _problem(quantity: str, larger: list[InferredJob], smaller: list[InferredJob]) -> Problem:
    def shown(job: InferredJob) -> str:
        return show_rate(job.lr) if quantity == "lr" and job.lr else f"{job.value(quantity):,}"

    job, verb = smaller[0], "uses" if len(larger) == 1 else "use"
    others = f"{some([each.name for each in larger])} {verb} {shown(larger[0])}"
    message = f"{_WORDS[quantity]} is {shown(job)}, but {others}"
    hint = f"no majority says which is meant; if both are, write `# jobmatrix: ignore {NAME}` here"
    settings = {"global_batch": batch_quantities(job), "lr": [job.lr_quantity]}
    place = job.locate(*settings[quantity])
    topics = RATE if quantity == "lr" else BATCH
    return Problem(NAME, "warning", message, place, job.name, hint, topics=topics, symptom=True)
