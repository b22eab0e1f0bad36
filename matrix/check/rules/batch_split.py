"""The batch does not divide among the GPUs and the gradient steps."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

from matrix.check.infer.job import InferredJob
from matrix.check.infer.matrix import Matrix
from matrix.check.rules.fixes import fix_batch, setting_name
from matrix.check.rules.topics import BATCH, blame_template_or_job
from matrix.core.batch import FACTORS
from matrix.text.numbers import divisors, multiples_around, neighbours
from matrix.text.problem import Problem
from matrix.text.wording import count, listing

NAME = "batch-split"
INPUT = "jobs"


def check(matrix: Matrix) -> Iterator[Problem]:
    return blame_template_or_job(matrix, _problems(matrix))


def _problems(matrix: Matrix) -> Iterator[Problem]:
    for job in matrix.jobs:
        if broken := job.factoring.broken:
            yield _indivisible(matrix, job, broken)
        for problem in matrix.setups[job].violations:
            if problem.key == "micro_batch":
                place = job.locate(*FACTORS)
                yield replace(
                    problem, rule=NAME, location=place, job=job.name, topics=BATCH, symptom=True
                )


def _indivisible(matrix: Matrix, job: InferredJob, broken: str) -> Problem:
    factors = {f: job.factoring.factors[f] for f in FACTORS[broken] if f in job.factoring.factors}
    size, unit = job.counts[broken], prod(factors.values())
    terms = " x ".join(_term(job, factor, value) for factor, value in factors.items())
    subject = f"{setting_name(job, broken)} {size:,}"
    if broken not in job.settings:
        subject += ", the default,"
    total = f" = {unit:,}" if len(factors) > 1 else ""
    relation = "is not" if len(factors) == len(FACTORS[broken]) else "is not a multiple of"
    message = f"{subject} {relation} {terms}{total}"

    expected = job.expected_batch
    if (
        expected
        and expected.severity == "error"
        and (fix := fix_batch(matrix, job, expected.value))
    ):
        hint = f"{expected.reason}; {fix.advice}{expected.caveat}"
        place = job.locate(*fix.changes, broken)
        return Problem(NAME, "error", message, place, job.name, hint, edits=fix.edits, topics=BATCH)
    cures = []
    if (own := _asked_for(job)) and (fix := fix_batch(matrix, job, own)):
        cures.append(fix.advice)
    nearest = [unit] if relation == "is not" else multiples_around(size, unit)
    cures.append(f"{setting_name(job, broken)} may be {listing(nearest)}")
    if broken == "global_batch" and job.dp and job.gpus and "gradient_steps" not in factors:
        micro_batches, remainder = divmod(size * job.dp, unit)
        if not remainder:
            cures += _gpu_counts(micro_batches, job.dp, job.gpus)
    return Problem(
        NAME, "error", message, job.locate(broken), job.name, "; or ".join(cures), topics=BATCH
    )


def _asked_for(job: InferredJob) -> int | None:
    """The global batch that the settings aim at, though they do not divide."""
    counts = job.counts
    if "total_gradient_steps" in counts and "micro_batch" in counts:
        return counts["total_gradient_steps"] * counts["micro_batch"]
    return counts.get("global_batch") or (job.dp and counts.get("per_gpu_batch", 0) * job.dp)


def _gpu_counts(micro_batches: int, dp: int, gpus: int) -> list[str]:
    nearest = neighbours(divisors(micro_batches), dp)
    return [f"use {listing(size * gpus // dp for size in nearest)} GPUs"] if nearest else []


def _term(job: InferredJob, factor: str, value: int) -> str:
    if factor == "micro_batch":
        return f"micro batch {value:,}"
    if factor == "gradient_steps":
        return count(value, "gradient step")
    return f"dp {value:,}" if factor == "dp" and value != job.gpus else count(value, "GPU")
