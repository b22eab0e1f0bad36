"""Apply the launch checks of check/launch/, which `render` applies too."""

from collections.abc import Iterator
from dataclasses import replace

from matrix.check.infer.job import InferredJob
from matrix.check.infer.known_job import KnownJob
from matrix.check.infer.matrix import Matrix
from matrix.check.launch import allocation
from matrix.check.launch.shared import RULES, check_invocation
from matrix.check.rules.topics import BATCH, EVERYTHING, on_a_guess
from matrix.text.problem import Problem
from matrix.trainers.checks import BATCH_SCHEDULE

NAMES = RULES
INPUT = "jobs"


def check(matrix: Matrix) -> Iterator[Problem]:
    jobs = {job.command: job for job in matrix.jobs}
    for invocation in matrix.commands:
        if not (invocation.allocations or invocation.flags or invocation.configs):
            continue  # nothing of its launch is seen
        job = jobs.get(invocation)
        for problem in check_invocation(invocation, _known(job) if job else None):
            if problem.rule == allocation.RULE:
                yield replace(problem, topics=EVERYTHING)
            elif problem.rule == BATCH_SCHEDULE and job:
                found = replace(problem, topics=BATCH)
                yield found if _holds_at_any_size(job, problem) else on_a_guess(job, found)
            else:
                yield problem


def _holds_at_any_size(job: InferredJob, problem: Problem) -> bool:
    return problem in check_invocation(job.command, _known(job)._replace(dp=None))


def _known(job: InferredJob) -> KnownJob:
    counts = job.counts
    return KnownJob(
        global_batch=counts.get("global_batch"),
        micro_batch=counts.get("micro_batch"),
        dp=job.dp,
        interleaved_pp=counts.get("pp", 1) if counts.get("vpp", 1) > 1 else 1,
        steps=counts.get("steps"),
    )
