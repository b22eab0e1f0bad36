"""Decide what follows an attempt: the job has finished, it restarts, or it stops. No I/O."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from .record import Attempt

# The trainer was not at fault, so these attempts say nothing about whether it can make progress.
ENDED_BY_THE_CLUSTER = ("preempted", "requeued", "lost", "bad-node")
CONTINUE_OR_KEEP_APART = (
    "set `continues: true`, or give this phase checkpoints and a launch.progress of its own"
)
_OUTCOME_WORDS = {
    "exit-127": "exit status 127 (a command or file was not found)",
    "time-limit": "the time limit",
    "preempted": "preemption",
    "requeued": "a requeue",
    "cancelled": "a cancellation",
    "lost": "the loss of a node",
    "bad-node": "a node that failed its check",
    "hang": "a hang",
    "failed-step": "a failed command in its script",
    "": "no recorded outcome",
}


def ended_with(outcome: str) -> str:
    """Put an attempt's outcome into words: `exit-1` gives "ended with exit status 1"."""
    return "ended with " + _OUTCOME_WORDS.get(outcome, outcome.replace("exit-", "exit status "))


class Decision(NamedTuple):
    next: Literal["finished", "restart", "stop"]
    why: str = ""


@dataclass(frozen=True)
class Goal:
    """What a job has to do to pass."""

    last_step: int = 0  # 0 when unknown
    restarts: int = 0
    must_save: bool = False
    is_continued: bool = False
    inherited_step: int = 0  # saved by earlier phases, before this one began
    counts_from_0: bool = False  # it numbers its steps from 0, whatever they saved


@dataclass(frozen=True)
class Ending:
    """What is known once an attempt is over."""

    cause: str  # exit-N, or what ended it: time-limit, preempted, cancelled...
    is_clean: bool = False  # the trainer exited with 0, and no part of it failed
    saved_step: int | None = None  # None when progress cannot be read
    fault: str = ""  # something that another attempt would only repeat
    showed_last_step: bool = False  # in the trainer's output
    stopped_short_at: int | None = None  # the last step in its output, if another was due
    began_anew: bool = False  # its output began at a step that earlier phases had saved


def decide(goal: Goal, ending: Ending, attempts: Sequence[Attempt]) -> Decision:
    """Decide whether the job has finished, restarts or stops.

    `attempts` are this job's, and the last of them is the one that has just ended.
    """
    saved = ending.saved_step or 0
    is_own = saved != goal.inherited_step
    if ending.fault:
        return Decision("stop", ending.fault)
    if is_own and saved > goal.last_step:
        return Decision("stop", f"step {saved} is saved, which is past the last, {goal.last_step}")
    lacking = _why_unfinished(goal, ending) if ending.is_clean else f"it {ended_with(ending.cause)}"
    if not lacking:
        return Decision("finished")
    if ending.cause != "cancelled" and not goal.restarts:
        return Decision("stop", lacking)

    number = attempts[-1].number
    if ending.cause == "cancelled":
        why = "it was cancelled"
    elif _stalls(attempts) >= 2:
        why = "two attempts in a row saved nothing new"
    elif number > goal.restarts:
        why = f"it used up its {goal.restarts} restarts"
    else:
        return Decision("restart")
    if ending.saved_step is not None:
        why += f", at step {saved} of {goal.last_step}"
        why += ", but no attempt ended cleanly" if saved == goal.last_step else ""
    return Decision("stop", why)


def _why_unfinished(goal: Goal, ending: Ending) -> str:
    """Say why an attempt that ended cleanly has not finished the job. Empty if it has."""
    saved, last = ending.saved_step or 0, goal.last_step
    has_saved = saved != goal.inherited_step
    has_earlier_steps = goal.counts_from_0 and goal.inherited_step > 0
    if has_earlier_steps and not (ending.began_anew and (has_saved or ending.showed_last_step)):
        return (
            f"step {goal.inherited_step} is another phase's, and nothing shows that this one "
            f"trained its own steps; {CONTINUE_OR_KEEP_APART}"
        )
    if has_saved and saved == last:
        return ""
    if goal.is_continued and ending.saved_step is not None:
        return f"it ended with step {saved} of {last} saved, and a later job needs the last"
    if ending.showed_last_step:
        return ""
    if has_saved or (goal.must_save and ending.saved_step is not None):
        return f"it ended with step {saved} of {last} saved; set restarts to have it go on"
    if ending.stopped_short_at is not None:
        return f"it ended after step {ending.stopped_short_at} of {last}"
    return ""


def is_a_nodes_fault(failed: int, nodes: int, attempts: Sequence[Attempt]) -> bool:
    """Whether a failed node check should be blamed on the nodes, and not on the job.

    `failed` of the attempt's `nodes` failed. If all did, the job is at fault. A job on one node is
    blamed only after it has failed on a second node too.
    """
    is_second = len(attempts) > 1 and attempts[-2].outcome == "bad-node"
    return failed < nodes or (nodes == 1 and not is_second)


def _stalls(attempts: Sequence[Attempt]) -> int:
    """How many attempts have saved nothing since the last one that did."""
    stalls = 0
    for attempt in reversed(attempts):
        if attempt.end_step > attempt.start_step:
            break
        if attempt.outcome not in ENDED_BY_THE_CLUSTER:
            stalls += 1
    return stalls
