"""Warn of an sbatch `--signal` that goes to the job's steps, in a job that has none."""

from collections.abc import Iterator

from matrix.check.infer.invocation import Invocation
from matrix.check.launch.allocation import may_start_tasks_elsewhere
from matrix.text.problem import Problem

RULE = "unreceived-signal"


def check(invocation: Invocation) -> Iterator[Problem]:
    scheduler = invocation.scheduler
    if not (scheduler and scheduler.launcher == "sbatch" and invocation.is_direct):
        return
    signal = scheduler.flags.get("--signal")
    if not (signal and signal.known) or invocation.step or may_start_tasks_elsewhere(invocation):
        return
    # The form is [{R|B}:]SIGNAL[@SECONDS], where B sends it to the batch shell instead.
    receivers, _, name = signal.text.rpartition(":")
    if "B" not in receivers.upper():
        message = f"--signal {signal.text} goes to the job's steps, and without srun there is none"
        hint = f"start the trainer with srun, or write --signal=B:{name} and start it with exec"
        yield Problem(RULE, "warning", message, signal.location, hint=hint)
