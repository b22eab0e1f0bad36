"""The checks of one Invocation. `render` and `validate` both apply all of them."""

from collections.abc import Iterator
from dataclasses import replace

from matrix.check.infer.invocation import Invocation
from matrix.check.infer.known_job import KnownJob
from matrix.check.launch import allocation, lr_decay, rank_variable, unreceived_signal
from matrix.text.problem import Problem
from matrix.trainers.checks import BATCH_SCHEDULE, LR_SCHEDULE, check_trainer_flags

RULES = (
    allocation.RULE,
    rank_variable.RULE,
    unreceived_signal.RULE,
    BATCH_SCHEDULE,
    LR_SCHEDULE,
    lr_decay.RULE,
)


def check_invocation(invocation: Invocation, job: KnownJob | None) -> Iterator[Problem]:
    """Report how a launch contradicts itself. `job` is None if it is not known to train."""
    found = [*rank_variable.check(invocation)]
    if invocation.launcher or job:
        found = [*allocation.check(invocation), *found, *unreceived_signal.check(invocation)]
    if job:
        found += [*check_trainer_flags(invocation, job), *lr_decay.check(invocation, job)]
    return (replace(problem, job=invocation.job.name, once=True) for problem in found)
