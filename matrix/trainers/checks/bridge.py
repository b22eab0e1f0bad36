"""Launch checks of Megatron Bridge, which builds Megatron's learning rate scheduler."""

from collections.abc import Iterator

from matrix.check.infer.invocation import Invocation
from matrix.check.infer.size import count_of
from matrix.text.problem import Problem
from matrix.trainers.checks.megatron import refusal


def check(invocation: Invocation) -> Iterator[Problem]:
    """Report a warm-up that outlasts the decay, if the command gives both and not the recipe."""
    warmup = count_of(invocation.flags.get("scheduler.lr_warmup_iters"))
    decay = count_of(invocation.flags.get("scheduler.lr_decay_iters"))
    if warmup and decay and warmup.number >= decay.number:
        message = (
            f"Megatron refuses a warm-up of {warmup.number:,} steps, "
            f"which outlasts the decay: scheduler.lr_decay_iters is {decay.number:,}"
        )
        yield refusal(invocation, message, "shorten it", warmup.value, decay.value)
