"""Warn if the learning rate has finished decaying long before training ends."""

from collections.abc import Iterator

from matrix.check.infer.invocation import Invocation
from matrix.check.infer.known_job import KnownJob
from matrix.check.infer.size import count_of
from matrix.text.problem import Problem
from matrix.trainers.checks.megatron import Decay, read_decay

RULE = "lr-decay"
# GPT-3 decayed over 87% of its tokens (arXiv:2005.14165), so a shorter decay may well be meant.
_SHORTEST_SHARE = 0.5


def check(invocation: Invocation, job: KnownJob) -> Iterator[Problem]:
    end, length, unit = read_decay(invocation.flags) or _configured_decay(invocation, job)
    if end and length and end.number < _SHORTEST_SHARE * length:
        message = f"the learning rate stops decaying after {end.number:,} of {length:,} {unit}"
        hint = f"the last {1 - end.number / length:.0%} trains at the lowest learning rate"
        yield Problem(RULE, "warning", message, end.value.location, hint=hint)


def _configured_decay(invocation: Invocation, job: KnownJob) -> Decay:
    ends = (config.settings.get("decay_steps") for config in invocation.configs)
    return Decay(count_of(next(filter(None, ends), None)), job.steps, "steps")
