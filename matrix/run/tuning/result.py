"""Turn the log of a trial that has ended into an entry of the measurements file."""

import zlib
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from matrix.plan.measurements.evidence import Record, Run
from matrix.plan.measurements.key import SetupKey
from matrix.run.logs.diagnosis import Diagnosis
from matrix.run.logs.jobs import SpecJobs
from matrix.run.logs.pipeline import diagnose_log
from matrix.run.logs.reader import read_log
from matrix.run.logs.recording import check_runs
from matrix.run.tuning.queue import QueuedTrial
from matrix.text.problem import InputError

NO_STEP_TIME = "its log shows no step time"


class TrialResult(NamedTuple):
    record: Record
    log: str
    failure: str = ""  # why it has neither a step time nor ran out of memory


def read_result(trial: QueuedTrial, key: SetupKey, jobs: SpecJobs) -> TrialResult:
    """Judge a trial by its log. `key` is the setup that it was meant to run."""
    log = trial.receipt.log
    try:
        with Path(log).open("rb") as file:
            run = diagnose_log(read_log(log, file), jobs)
    except (OSError, InputError):
        return _failed(trial, key, f"it ended as {trial.state}, and left no log to read", None)
    if fault := _fault(trial, key, run):
        if trial.has_hung:
            return _failed(trial, key, "it hung, and was cancelled", "hang")
        return _failed(trial, key, fault, run.failures[0].kind if run.failures else None)
    records, refusals = check_runs([run], jobs, None, record=True)
    if refusals:
        return _failed(trial, key, refusals[0].message.removeprefix("not recorded: "), None)
    # A trial's loss, after a few steps of another schedule, says nothing about the real run's.
    [record] = records
    without_loss = tuple(replace(each, loss=None) for each in record.runs)
    return TrialResult(replace(record, runs=without_loss), log)


def _fault(trial: QueuedTrial, key: SetupKey, run: Diagnosis) -> str:
    """Say why a log does not count. It counts if this very setup ran out, or ran to its end."""
    if run.job is None:
        return f"it ended as {trial.state} before it trained"
    if run.job.key != key:
        return "its variables were changed to another layout"
    if run.out_of_memory:
        return ""
    has_all_steps = run.progress and (run.progress.step or 0) >= trial.steps
    reached_its_end = has_all_steps or trial.state.word == "COMPLETED"
    if not reached_its_end or run.status not in ("completed", "unfinished"):
        return run.reason or f"it ended as {trial.state}"
    return "" if run.step_s else NO_STEP_TIME


def _failed(trial: QueuedTrial, key: SetupKey, why: str, cause: str | None) -> TrialResult:
    receipt = trial.receipt
    run = Run(
        date=f"{datetime.now(timezone.utc):%Y-%m-%dT%H:%M:%SZ}",
        status="failed",
        cause=cause,
        # Two trials may both leave an empty log, so its path tells them apart.
        log=f"{zlib.crc32(ascii(receipt.log).encode()):08x}",
    )
    return TrialResult(Record(job=receipt.name, key=key, runs=(run,)), receipt.log, why)
