"""The rate has finished decaying long before training ends."""

from collections.abc import Iterator

from matrix.check.infer.job import InferredJob
from matrix.check.infer.matrix import Matrix
from matrix.check.infer.size import Count, count_of
from matrix.text.problem import Problem

NAME = "lr-decay"
INPUT = "jobs"
# GPT-3 decayed over 87% of its tokens (arXiv:2005.14165), so a shorter decay may well be meant.
_SHORTEST_SHARE = 0.5
# Megatron's flags. Where a fork counts tokens, its samples and steps are only loose ceilings.
_UNITS = {"tokens": "tokens", "samples": "samples", "iters": "steps"}


def check(matrix: Matrix) -> Iterator[Problem]:
    for job in matrix.jobs:
        unit, decay, length = _lengths(job)
        if decay and length and decay.number < _SHORTEST_SHARE * length.number:
            message = f"the rate stops decaying after {decay.number:,} of {length.number:,} {unit}"
            hint = f"the last {1 - decay.number / length.number:.0%} trains at the lowest rate"
            yield Problem(NAME, "warning", message, decay.value.location, job.name, hint, once=True)


def _lengths(job: InferredJob) -> tuple[str, Count | None, Count | None]:
    flags = job.command.flags
    style = flags.get("--lr-decay-style")
    if style and style.text == "constant":
        return "", None, None
    for word, unit in _UNITS.items():
        if length := flags.get(f"--train-{word}"):
            return unit, count_of(flags.get(f"--lr-decay-{word}")), count_of(length)
    return "steps", count_of(job.settings.get("decay_steps")), count_of(job.settings.get("steps"))
