"""Each trainer's own launch checks, which only check/launch/ calls."""

from collections.abc import Iterator

from matrix.check.infer.invocation import Invocation
from matrix.check.infer.known_job import KnownJob
from matrix.text.problem import Problem
from matrix.trainers.behaviour import Context
from matrix.trainers.checks import bridge, huggingface, megatron, megatron_batch, torchtitan
from matrix.trainers.checks.megatron import LR_SCHEDULE
from matrix.trainers.checks.megatron_batch import BATCH_SCHEDULE

__all__ = [
    "BATCH_SCHEDULE",
    "LR_SCHEDULE",
    "check_against_job",
    "check_command_is_complete",
    "check_trainer_flags",
]

# By the trainer's `behaviour`.
_AGAINST_JOB = {
    "huggingface": huggingface.check_against_job,
    "megatron": megatron.check_against_job,
}
_OF_COMMAND = {
    "torchtitan": torchtitan.check_stage_size_is_known,
    "torchtitan-recipe": torchtitan.check_recipe_is_named,
}


def check_trainer_flags(invocation: Invocation, job: KnownJob) -> Iterator[Problem]:
    """Report flags that contradict each other.

    Each check knows its trainer by flags that no other has, so that none rests on a guess.
    """
    yield from megatron_batch.check(invocation, job)
    yield from megatron.check(invocation)
    yield from bridge.check(invocation)


def check_against_job(context: Context) -> Iterator[Problem]:
    """Report the user's flags that contradict a solved job, in a way particular to its trainer."""
    if check := _AGAINST_JOB.get(context.job.trainer.behaviour):
        yield from check(context)


def check_command_is_complete(context: Context) -> Iterator[Problem]:
    """Report what the generated flags need, and the spec or its command does not give."""
    if check := _OF_COMMAND.get(context.job.trainer.behaviour):
        yield from check(context)
