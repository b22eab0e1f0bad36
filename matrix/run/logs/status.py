"""Tell where each job of a submission stands, from its files and one question to the scheduler."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from math import isfinite
from pathlib import Path

from matrix.run.logs.tail import Tail, failure_at_end, read_tail
from matrix.run.runner.backends.base import UNKNOWN, NoAnswer, State
from matrix.run.runner.decisions import ended_with
from matrix.run.runner.record import Attempt, Phase, RunRecord, load_record
from matrix.run.runner.roster import Entry, roster
from matrix.run.runner.submission import Receipt, Submission
from matrix.run.runner.submit import states_of
from matrix.run.runner.system import Refused

LIVE = ("waiting", "queued", "running")
_NAMES_NO_CAUSE = ("it ended with", "it used up", "two attempts in a row")
_ENDINGS = {
    "TIMEOUT": "it reached its time limit",
    "NODE_FAIL": "a node failed",
    "OUT_OF_MEMORY": "a node ran out of memory",
    "PREEMPTED": "it was preempted",
    "UNKNOWN": "the scheduler has forgotten it, and it left no verdict",
}


@dataclass(slots=True)
class JobStatus:
    receipt: Receipt
    scheduler_state: State
    state: str = ""  # waiting, queued, running, completed, failed or cancelled
    reason: str = ""
    step: int | None = None
    last_step: int | None = None
    attempt: int = 0  # 0 until it has started
    loss: float | None = None
    step_s: float | None = None
    saved_step: int | None = None
    checkpoint_age_s: float | None = None
    earlier_names: frozenset[str] = frozenset()  # from before it moved to other nodes

    @property
    def name(self) -> str:
        return self.receipt.name

    @property
    def is_live(self) -> bool:
        return self.state in LIVE

    @property
    def is_held(self) -> bool:
        return self.state == "queued" and self.scheduler_state.is_held

    @property
    def left_s(self) -> float | None:
        """The time that its remaining steps take at its present speed."""
        if self.state == "running" and self.step_s and self.last_step and self.step is not None:
            return max(self.last_step - self.step, 0) * self.step_s
        return None

    def to_json(self) -> dict[str, object]:
        return {
            "name": self.name,
            "state": self.state,
            "step": self.step,
            "last_step": self.last_step,
            "attempt": self.attempt,
            "reason": self.reason or None,
            "id": self.receipt.job_id or None,
            "loss": self.loss if self.loss is not None and isfinite(self.loss) else None,
            "step_s": self.step_s,
            "left_s": self.left_s and round(self.left_s),
            "saved_step": self.saved_step,
            "checkpoint_age_s": self.checkpoint_age_s and round(self.checkpoint_age_s),
            "log": self.receipt.log or None,
        }


@dataclass(slots=True)
class SubmissionStatus:
    submission: Submission
    jobs: list[JobStatus] = field(default_factory=list)
    bad_nodes: Mapping[str, str] = field(default_factory=dict)  # why each is left out
    code_changes: list[str] = field(default_factory=list)
    no_answer: str = ""  # why the scheduler could not be asked; then the states are the files'

    @property
    def is_live(self) -> bool:
        return any(job.is_live for job in self.jobs)

    @property
    def has_completed(self) -> bool:
        return all(job.state == "completed" for job in self.jobs)


def submission_status(
    submission: Submission, entries: Sequence[Entry] | None = None
) -> SubmissionStatus:
    """The status of these jobs, or of all. Raises Refused for a damaged file."""
    entries = roster(submission) if entries is None else entries
    status = SubmissionStatus(submission)
    queued = [entry.receipt for entry in entries if not entry.receipt.was_finished]
    try:
        states = states_of(submission, queued)
    except (NoAnswer, Refused) as error:
        states, status.no_answer = {}, str(error).partition(";")[0]

    status.bad_nodes = submission.bad_nodes()
    directories = dict.fromkeys(entry.receipt.directory for entry in entries)
    records = {directory: load_record(Path(directory)) for directory in directories}
    by_name: dict[str, JobStatus] = {}
    for entry in entries:
        receipt = entry.receipt
        files = _JobFiles(submission, receipt, records[receipt.directory])
        job = JobStatus(receipt, states.get(receipt.job_id) or files.likely_state())
        job.state, job.reason = _state(job, files, by_name.get(receipt.needs))
        job.earlier_names = frozenset(each.name for each in entry.receipts) - {job.name}
        _add_progress(job, files)
        by_name[job.name] = job
        status.jobs.append(job)
    changes = (line for each in records.values() if each for line in code_changes(each.attempts))
    status.code_changes = list(dict.fromkeys(changes))
    return status


class _JobFiles:
    """What the runner has written about one job."""

    def __init__(self, submission: Submission, receipt: Receipt, record: RunRecord | None) -> None:
        self.receipt = receipt
        self.phase: Phase | None = None
        self.attempts: list[Attempt] = []  # those of its phase, also from before it was resumed
        if record and not receipt.reads_only:
            self.phase = record.phase(receipt.phase)
            self.attempts = [each for each in record.attempts if each.phase == receipt.phase]
        own = [attempt for attempt in self.attempts if attempt.job_id == receipt.job_id]
        self.attempt: Attempt | None = own[-1] if own else None
        self.verdict = State(*submission.verdict(receipt.job_id) or UNKNOWN)
        self.was_asked_to_cancel = submission.was_asked_to_cancel(receipt.job_id)

    @property
    def is_in_an_attempt(self) -> bool:
        return bool(self.attempt and not self.attempt.outcome)

    def likely_state(self) -> State:
        """The job's state as far as the files show, for when no scheduler says."""
        if self.verdict != UNKNOWN or self.was_asked_to_cancel or not self.receipt.job_id:
            return self.verdict
        return State("RUNNING" if self.is_in_an_attempt else "PENDING")


def _state(job: JobStatus, files: _JobFiles, before: JobStatus | None) -> tuple[str, str]:
    """The job's state and the reason for it. `before` is the job that it waits for."""
    receipt, state, verdict = job.receipt, job.scheduler_state, files.verdict
    if receipt.was_finished:
        return "completed", ""
    if not receipt.job_id:
        return "failed", "it was not submitted"
    if not state.has_ended:
        return _live_state(state, files, before)

    has_finished = files.phase and files.phase.finished and files.attempt
    if "COMPLETED" in (state.word, verdict.word) or (state == UNKNOWN and has_finished):
        return "completed", ""
    never_started = not (files.attempt or verdict.reason)
    is_unexplained = state.word in ("CANCELLED", "UNKNOWN") and never_started
    if is_unexplained and before and before.state in ("failed", "cancelled"):
        return "cancelled", f"{before.name} did not complete"
    if "CANCELLED" in (state.word, verdict.word) or files.was_asked_to_cancel:
        return "cancelled", ""
    reason = verdict.reason or _ENDINGS.get(state.word) or state.reason
    if not verdict.reason or verdict.reason.startswith(_NAMES_NO_CAUSE):
        with suppress(OSError):
            reason = "; ".join(filter(None, (failure_at_end(Path(receipt.log)), reason)))
    return "failed", reason or f"its log shows no cause, and the back end reports {state.word}"


def _live_state(state: State, files: _JobFiles, before: JobStatus | None) -> tuple[str, str]:
    last = files.attempt
    if state.word == "RUNNING":
        return "running", "it is being cancelled" if files.was_asked_to_cancel else ""
    if state.word == "COMPLETING" and (files.verdict != UNKNOWN or not (last and last.outcome)):
        return "running", "it is ending"
    if state.word in ("SUSPENDED", "STOPPED"):
        return "queued", "it is suspended"
    if state.is_held:
        return "queued", f"it is held ({state.reason or state.word})"
    if before and before.state != "completed":
        return "waiting", f"for {before.name}"
    restart = f"attempt {last.number} {ended_with(last.outcome)}" if last else ""
    return "queued", "; ".join(filter(None, (restart, state.reason)))


def _add_progress(job: JobStatus, files: _JobFiles) -> None:
    """Fill in the job's attempt, step, loss, speed and last checkpoint."""
    receipt, phase, attempt = job.receipt, files.phase, files.attempt
    if receipt.reads_only:
        job.attempt = int(job.state in ("running", "completed", "failed"))
        return
    job.attempt = attempt.number if attempt else 0
    job.last_step = receipt.last_step or (phase and phase.last_step) or None
    if saves := [each for each in files.attempts if each.saved_at]:
        job.saved_step = saves[-1].end_step
        job.checkpoint_age_s = max(time.time() - saves[-1].saved_at, 0)
    # An attempt starts from the last checkpoint, whatever steps the one before it printed.
    job.step = files.attempts[-1].end_step if files.attempts else None
    if job.state in ("waiting", "queued"):
        return
    if job.state == "running" and phase and not files.is_in_an_attempt:
        has_ended = files.verdict != UNKNOWN
        job.reason = job.reason or ("it is ending" if has_ended else "no step yet")
        return

    tail = Tail()
    with suppress(OSError):
        tail = read_tail(Path(receipt.log), first_byte=attempt.log_start if attempt else 0)
    job.loss, job.step_s = tail.loss, tail.step_s
    job.last_step = job.last_step or tail.last_step
    if job.state == "completed" and job.last_step:
        job.step = job.last_step
    elif tail.step:  # a progress bar starts at 0 even when it resumes
        # Some trainers count each phase's steps from 0.
        counts_anew = phase and tail.last_step == phase.last_step - phase.first_step
        job.step = tail.step + (phase.first_step if phase and counts_anew else 0)
    elif job.state == "running":
        job.reason = job.reason or "no step yet"


def code_changes(attempts: Sequence[Attempt]) -> list[str]:
    """Describe each attempt of a run whose code differed from that of the attempt before."""
    changes = []
    for old, new in pairwise(attempt for attempt in attempts if attempt.commit):
        if old.commit != new.commit:
            what = f"the commit changed from {_code(old)} to {_code(new)}"
        elif old.uncommitted != new.uncommitted:
            what = f"the code changed, in uncommitted edits to commit {new.commit[:8]},"
        else:
            continue
        changes.append(f"{new.job}: {what} at step {new.start_step:,}")
    return changes


def _code(attempt: Attempt) -> str:
    return attempt.commit[:8] + (" (with uncommitted changes)" if attempt.uncommitted else "")
