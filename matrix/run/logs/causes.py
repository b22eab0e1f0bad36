"""Tell the failure that ended an attempt from those that only followed it."""

import re
from collections.abc import Iterable
from dataclasses import replace

from matrix.plan.measurements.key import SetupKey
from matrix.run.logs.failures import FIX_THE_LAUNCHER
from matrix.run.logs.log import Attempt, Finding, Log
from matrix.text.wording import count, listing

# The back end ended the job, which was not at fault.
INTERRUPTIONS = ("time-limit", "preempted", "cancelled")
# These say how an attempt ended, but not why.
_ENDINGS = ("crash", "cancelled", "killed")
# Whatever comes after one of these is its consequence.
_FATAL = (
    *("gpu-fault", "node-failure", "world-size", "layout", "nccl-timeout", "preempted"),
    *("network", "shared-memory", "storage", "rendezvous"),
)
# An exception with these words is itself about another rank that went away.
_ABOUT_A_PEER = re.compile(r"nccl|gloo|timed? ?out|connect|socket|broken pipe|dist\w+error", re.I)
# Once a rank has died the others print little. An exception further back may have been caught.
_NEAR_LINES = 1000
_SIGKILL = 9


def first_causes(attempt: Attempt, others: Iterable[Finding] = ()) -> list[Finding]:
    """List an attempt's failures, the cause first, without those that only followed from it."""
    failures = [failure for failure in attempt.failures.values() if failure.kind not in _ENDINGS]
    if attempt.saved_last_step:
        failures = [failure for failure in failures if failure.kind not in INTERRUPTIONS]
    failures += _death_of_a_rank(attempt, failures)
    # The ranks that lose a peer may say so before the rank that failed is heard from. An
    # interruption is no such hidden cause, so it keeps its place in time.
    faults = [failure for failure in failures if failure.kind not in INTERRUPTIONS]
    nearest = min(map(_remoteness, faults), default=0)
    ordered = sorted([*others, *failures], key=lambda f: (_remoteness(f) > nearest, f.line))
    if not ordered:
        return []
    first, *rest = ordered
    followed = [f for f in rest if first.kind in (*_FATAL, f.kind) or _remoteness(f)]
    notes = []
    # One line can match two kinds, as a full /dev/shm also says "No space left on device".
    if later := [f"{f.kind} on line {f.line:,}" for f in followed if f.line != first.line]:
        notes.append(f"what followed from it: {listing(later, 'and')}")
    raised = attempt.exception
    may_be_an_effect = _remoteness(first) or first.kind == "time-limit"
    if raised and raised.line < first.line and may_be_an_effect:
        notes.append(f"look first at line {raised.line:,}: {raised.detail}{raised.place}")
    first = replace(_with_node(first, attempt), advice=(*first.advice, *notes))
    return [first, *(failure for failure in rest if failure not in followed)]


def _remoteness(failure: Finding) -> int:
    """Rank how likely a failure is to be only an effect of another.

    It is 0 for a rank's own failure, 1 for a broken connection, and 2 for a wait that timed out.
    """
    if failure.kind == "network":
        return 1
    awaits_ranks = failure.kind == "world-size" and "expected" in failure.figures
    is_waiting = failure.kind in ("nccl-timeout", "hang", "rendezvous") or awaits_ranks
    return 2 if is_waiting else 0


def _death_of_a_rank(attempt: Attempt, failures: list[Finding]) -> list[Finding]:
    """Find an exception or a SIGKILL that came before the other ranks missed a peer."""
    remote = [failure for failure in failures if _remoteness(failure)]
    first_line = min((failure.line for failure in failures), default=None)
    if any(f.kind not in INTERRUPTIONS for f in failures if f not in remote):
        return []
    raised, killed = attempt.exception, attempt.failures.get("killed")
    if raised and not _ABOUT_A_PEER.search(raised.detail):
        if remote and first_line and 0 < first_line - raised.line < _NEAR_LINES:
            return [raised]
        if not killed or raised.line < killed.line:
            return []
    # Slurm and the runner end a job with SIGKILL too.
    was_ended = attempt.failures.keys() & (*INTERRUPTIONS, "hang") or (
        killed and attempt.stopped and attempt.stopped.line < killed.line
    )
    if killed and not was_ended and (first_line is None or killed.line < first_line):
        return [replace(killed, kind="host-oom", figures={"signal": _SIGKILL})]
    return []


def _with_node(failure: Finding, attempt: Attempt) -> Finding:
    """Add the node that torchrun's summary or srun names, if that is about the same failure."""
    if failure.node:
        return failure
    if attempt.first_to_fail:
        node, rank = attempt.first_to_fail
        if "signal" in failure.figures or failure.rank == rank:
            return replace(failure, node=node, rank=rank)
    exited = attempt.failures.get("crash")
    if failure.kind == "rendezvous" and exited and exited.node != failure.peer:
        return replace(failure, node=exited.node)
    return failure


def unexplained_crash(attempt: Attempt, *, ends_in_traceback: bool) -> Finding | None:
    """Describe a failure of no known kind by its first exception, or else by its exit."""
    exited = None if attempt.saved_last_step else attempt.failures.get("crash")
    if attempt.exception and (exited or ends_in_traceback):
        return _with_node(attempt.exception, attempt)
    if attempt.stopped:
        return None
    return attempt.traceback if ends_in_traceback and not exited else exited


def as_missing_ranks(failure: Finding, log: Log, job: SetupKey | None) -> Finding:
    """Report a refused batch or layout as a wrong number of ranks, if that explains it."""
    figures, launched = failure.figures, log.printed.get("ranks_per_node")
    name = "dp" if failure.kind == "batch-mismatch" else "world_size"
    if failure.kind not in ("batch-mismatch", "layout") or name not in figures:
        return failure
    started = int(figures[name])
    if job:
        meant = job.dp if name == "dp" else job.gpus
    else:
        # Without the job, dp may be small because of tp or pp. The batch must then add up.
        meant = int(launched.value) if launched else 0
        per_replica = figures.get("micro_batch", 0) * figures.get("gradient_steps", 0)
        adds_up = per_replica and figures["global_batch"] % (per_replica * max(meant, 1)) == 0
        if started >= meant or (name == "dp" and not adds_up):
            return failure
    if started == meant:
        return failure
    return replace(
        failure,
        kind="world-size",
        figures={**figures, "started": started, "meant": meant},
        message=f"{failure.source} saw {count(started, 'rank')} where {meant:,} were meant",
        advice=(f"so it refused the job: {failure.detail}", FIX_THE_LAUNCHER),
    )
