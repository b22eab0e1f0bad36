"""One setting given in two places, with two values."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from matrix.check.infer.job import InferredJob
from matrix.check.infer.matrix import Matrix
from matrix.check.rules.topics import topics_of
from matrix.text.problem import Problem, Severity

NAME = "conflicting-setting"
INPUT = "jobs"


def check(matrix: Matrix) -> Iterator[Problem]:
    uses = Counter(v for job in matrix.jobs for pair in job.conflicts.values() for v in pair)
    told: dict[object, Problem] = {}
    for job in matrix.jobs:
        for quantity, (used, other) in job.conflicts.items():
            # A template's line that is at odds with many jobs is one mistake.
            culprit, rest = (used, other) if uses[used] > uses[other] else (other, used)
            message = f"{culprit.name} is {culprit.text}, but {rest.name} is {rest.text}"
            here, there = culprit.location, rest.location
            file = "" if there.file == here.file else f" of {there.file}"
            hint = f"{rest.name} is on line {there.line}{file}; give the value in one place only"
            found = Problem(NAME, "error", message, here, hint=hint, once=True)
            if other == used.replaces:
                found = _given_twice(job, quantity)
            yield replace(told.setdefault(culprit, found), job=job.name, topics=topics_of(quantity))


def _given_twice(job: InferredJob, quantity: str) -> Problem:
    """Report a repeated flag. It is only a warning if a job overrides a flag that it shares."""
    last, first = job.conflicts[quantity]
    flag = next((flag for flag, value in job.command.flags.items() if value == last), last.name)
    own = job.description.body
    is_override = own.contains(last.place) != own.contains(first.place) or last.assumed
    message = f"{flag} is given twice: as {first.text}, and then as {last.text}"
    hint = f"the last one counts; the first is on line {first.location.line}"
    severity: Severity = "warning" if is_override else "error"
    return Problem(
        NAME, severity, message, last.location, hint=hint, symptom=is_override, once=True
    )
