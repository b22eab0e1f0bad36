"""Turn the log of a trial that has ended into an entry of the measurements file."""

import zlib
from dataclasses import replace
from datetime import datetime, timezone
from typing import NamedTuple

from matrix.core.setup import Setup
from matrix.plan.measurements.evidence import Record, Run
from matrix.plan.measurements.key import SetupKey
from matrix.run.logs.diagnosis import Diagnosis
from matrix.run.logs.jobs import SpecJobs
from matrix.run.logs.recording import check_runs
from matrix.run.runner.backends.base import State
from matrix.run.runner.submission import Receipt

NO_STEP_TIME = "its log shows no step time"


class TrialResult(NamedTuple):
    record: Record
    failure: str = ""  # why it has neither a step time nor ran out of memory


def trial_result(
    run: Diagnosis, jobs: SpecJobs, setup: Setup, steps: int, receipt: Receipt, state: State
) -> TrialResult:
    """Judge a trial. Its speed counts only if it ran this very setup, and to its last step."""
    cause = run.failures[0].kind if run.failures else None
    if run.job is None:
        return failed_trial(setup, receipt, f"it ended as {state} before it trained", cause)
    if run.job.key != SetupKey.of(setup):
        return failed_trial(setup, receipt, "its variables were changed to another layout")
    has_all_steps = bool(run.progress and (run.progress.step or 0) >= steps)
    is_whole = run.status in ("completed", "unfinished") and (
        has_all_steps or state.word == "COMPLETED"
    )
    if not (is_whole or run.out_of_memory):
        return failed_trial(setup, receipt, run.reason or f"it ended as {state}", cause)

    records, refusals = check_runs([run], jobs, None, record=True)
    if not (run.step_s or run.out_of_memory):
        return failed_trial(setup, receipt, NO_STEP_TIME)
    if refusals:
        return failed_trial(setup, receipt, refusals[0].message)
    # A trial's loss, after a few steps of another schedule, says nothing about the real run's.
    [record] = records
    return TrialResult(replace(record, runs=tuple(replace(r, loss=None) for r in record.runs)))


def failed_trial(setup: Setup, receipt: Receipt, why: str, cause: str | None = None) -> TrialResult:
    run = Run(
        date=f"{datetime.now(timezone.utc):%Y-%m-%dT%H:%M:%SZ}",
        status="failed",
        cause=cause,
        # Two trials may both leave an empty log, so its path tells them apart.
        log=f"{zlib.crc32(ascii(receipt.log).encode()):08x}",
    )
    return TrialResult(Record(job=receipt.name, key=SetupKey.of(setup), runs=(run,)), why)
