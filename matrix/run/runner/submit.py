"""Submit jobs: choose them, check them against their runs' records, and hand them to a back end."""

from __future__ import annotations

import os
import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import TypeVar

from .backends.base import Backend, NoAnswer, Order, State
from .backends.registry import BACKENDS
from .claim import in_use, latest_claim
from .directories import Destination, Place, RunFinder
from .job import Job
from .record import RunRecord, has_content, save_record
from .resume import (
    Checkpoints,
    admit,
    check_adopted,
    check_layout,
    check_start,
    put_phase,
    update_saved_step,
)
from .shell import saved_step
from .snapshot import SNAPSHOT_VARIABLE, check_tracked, take_snapshot
from .submission import Receipt, Submission
from .system import FOLDER, Refused, UsageError, tell

T = TypeVar("T")

ACCEPT_VARIABLE = "JOBMATRIX_ACCEPT_CHANGES"

_RETRY_S = 10
_WAIT_FOR_ENDING_JOBS_S = 90


def accepts_changes(variables: Mapping[str, str]) -> bool:
    return variables.get(ACCEPT_VARIABLE, "").lower() in ("1", "true", "yes")


def with_retries(ask: Callable[[], T], tries: int = 30) -> T:
    """Call `ask`, and try again while the scheduler is down. Raises Refused in the end."""
    while True:
        try:
            return ask()
        except NoAnswer as error:
            tries -= 1
            if not tries:
                raise Refused(f"the scheduler does not answer: {error}") from None
            tell(f"no answer, still waiting: {error}")
            time.sleep(_RETRY_S)


def states_of(submission: Submission, receipts: Sequence[Receipt]) -> dict[str, State]:
    """Ask each back end once, and return the state of each job by its id. Raises NoAnswer."""
    states: dict[str, State] = {}
    for name, backend in BACKENDS.items():
        if own := [each for each in receipts if each.backend == name and each.job_id]:
            states.update(backend.states(submission, own))
    return states


def cancel(submission: Submission, receipts: Sequence[Receipt]) -> None:
    """Cancel the jobs at once, each through its back end. Raises NoAnswer."""
    for name, backend in BACKENDS.items():
        if own := [each for each in receipts if each.backend == name and not each.was_finished]:
            backend.cancel(submission, own)


def choose(jobs: Sequence[Job], patterns: Sequence[str], *, is_resumed: bool) -> list[Job]:
    """The jobs that match a pattern, and those that follow them. All, if there is no pattern."""
    for pattern in patterns:
        if not any(fnmatchcase(job.name, pattern) for job in jobs):
            raise UsageError(f"no job is called {pattern}; --dry-run lists them")
    chosen: dict[str, Job] = {}
    for job in jobs:
        is_named = any(fnmatchcase(job.name, pattern) for pattern in patterns)
        if is_named and job.needs and job.needs not in chosen and not is_resumed:
            raise UsageError(
                f"{job.name} continues {job.needs}: submit that job, or add --resume DIR"
            )
        if is_named or job.needs in chosen or not patterns:
            chosen[job.name] = job
    return list(chosen.values())


@dataclass
class Submitter:
    """Decides which jobs to queue, and queues them, for `submit`, submit.sh or a pipeline."""

    backend: Backend
    destination: Destination
    jobs: Sequence[Job]  # all of the matrix that is known here
    patterns: Sequence[str] = ()
    accept: bool = False
    writes: bool = True  # off for a dry run

    orders: list[Order] = field(default_factory=list)
    finished: list[Receipt] = field(default_factory=list)
    running: dict[str, Receipt] = field(default_factory=dict)  # by name; left as they are

    @property
    def submission(self) -> Submission:
        return self.destination.submission

    def prepare(self) -> None:
        """Decide what to queue. Raises Refused before anything is queued."""
        chosen = choose(self.jobs, self.patterns, is_resumed=self.destination.is_resumed)
        for job in chosen:
            if not job.plan.reads_only:
                job.check_batch()
            self.backend.check_here(job)
        if copied := [job for job in chosen if job.plan.snapshot]:
            check_tracked(copied)
        is_whole = not self.destination.origin and len(chosen) == len(self.jobs)
        places = RunFinder(self.destination, self.jobs, writes=self.writes).places(
            chosen, is_whole=is_whole
        )
        live = self._live_receipts()
        for job in chosen:
            if job.run in places:
                try:
                    self._review(job, places[job.run], live)
                except Refused as refusal:
                    raise type(refusal)(f"{job.name}: {refusal}") from None
        if self.running and not self.orders:
            names = ", ".join(f"{each.name} ({each.job_id})" for each in self.running.values())
            raise Refused(
                f"still queued or running: {names}. "
                "Nothing was submitted, since only one job may write to a run"
            )
        for name, receipt in self.running.items():
            tell(f"{name} is still queued or running, as job {receipt.job_id}")
        if not (self.orders or self.finished):
            raise Refused(f"none of these jobs writes to {self.destination.only_run}")

    def _live_receipts(self) -> list[Receipt]:
        """List the jobs that are queued or running, after waiting for those that are ending."""
        receipts = [each for each in self.submission.receipts() if not each.was_finished]
        if origin := self.destination.origin:
            # A pipeline retries a job whose follower has died, and its last try may still run.
            names = {job.name for job in self.jobs}
            retried = [each for each in receipts if each.origin == origin and each.name in names]
            with_retries(lambda: cancel(self.submission, retried))
            # The pipeline keeps its own jobs in order.
            receipts = [each for each in receipts if each.origin != origin]
        deadline = time.monotonic() + _WAIT_FOR_ENDING_JOBS_S
        while True:
            states = with_retries(partial(states_of, self.submission, receipts))
            receipts = [r for r in receipts if r.job_id and not states[r.job_id].has_ended]
            is_dying = any(states[each.job_id].word == "COMPLETING" for each in receipts)
            if not is_dying or time.monotonic() > deadline:
                return receipts
            time.sleep(self.backend.quick_poll_s)

    def _review(self, job: Job, place: Place, live: Sequence[Receipt]) -> None:
        """Add the job to `orders`, `finished` or `running`. Raises Refused."""
        receipt = self._receipt(job, place.directory)
        here = [each for each in live if Path(each.directory) == place.directory]
        is_chained = job.needs in self.running or job.needs in self._ordered()
        twin = next((each for each in here if each.name == job.name), None)
        if twin and job.needs not in self._ordered():
            self.running[job.name] = twin
            return
        if job.plan.reads_only:
            is_finished = not is_chained and self._has_passed(receipt)
        else:
            record = place.record
            is_finished = bool(record and self._is_finished(job, place.directory, record, receipt))
        if is_finished:
            receipt.was_finished = True
            self.finished.append(receipt)
            tell(f"{job.name} has finished already, in {place.directory}")
            return
        if not job.plan.reads_only:
            self._check_sole_writer(place.directory, here)
        self.orders.append(Order(job, receipt, self.submission, {}))

    def _ordered(self) -> set[str]:
        return {order.job.name for order in self.orders}

    def _receipt(self, job: Job, directory: Path) -> Receipt:
        origin = self.destination.origin
        label = f"{job.name}.{origin.partition('/')[0]}" if origin else job.name
        return Receipt(
            name=job.name,
            backend=self.backend.name,
            run=job.run,
            phase=job.plan.phase,
            directory=str(directory),
            last_step=job.last_step,
            needs=job.needs,
            save_s=job.save_s,
            reads_only=job.plan.reads_only,
            origin=origin,
            label=re.sub(r"[^\w.+=,@-]", "_", label),
        )

    def _has_passed(self, receipt: Receipt) -> bool:
        """Whether an `after` job, which leaves no record, has passed on this checkpoint."""
        for earlier in self.submission.receipts():
            is_same = (earlier.name, earlier.directory) == (receipt.name, receipt.directory)
            verdict = self.submission.verdict(earlier.job_id) if is_same else None
            if verdict and verdict[0] == "COMPLETED" and earlier.last_step == receipt.last_step:
                receipt.job_id, receipt.log = earlier.job_id, earlier.log
                return True
        return False

    def _is_finished(self, job: Job, directory: Path, record: RunRecord, receipt: Receipt) -> bool:
        """Check the job against its run's record, and return whether it has finished.

        The job repeats these checks when it starts. Raises Refused.
        """
        found = _checkpoints(job, directory, record)
        phase, notes = admit(record, job, found, accept=self.accept)
        if directory.name != job.run and not job.user_directory and self.destination.is_resumed:
            notes.insert(0, f"it continues the run in {directory}")
        if self.destination.is_resumed and not (record.attempts or found.exist or job.needs):
            notes.append("nothing of its run is saved there, so it starts anew")
        for note in notes:
            tell(f"{job.name}: {note}")

        # Without a length, finishing only means that it ran, so it runs again when asked to.
        is_asked_for = self.patterns or (
            self.destination.origin and not self.destination.is_resumed
        )
        if phase.finished and (job.last_step or not is_asked_for):
            for attempt in record.attempts:
                if attempt.phase == phase.name:
                    receipt.backend, receipt.job_id = attempt.backend, attempt.job_id
                    receipt.log = attempt.log
            claim = latest_claim(directory)
            is_changed = phase != record.phase(phase.name)
            if is_changed and self.writes and (claim is None or claim.is_held() is False):
                put_phase(record, phase)
                save_record(directory, record)
            return True

        is_chained = job.needs in self.running or job.needs in self._ordered()
        if found.saved_step is not None and record.attempts and not is_chained:
            check_start(record, job, phase, found.saved_step)
            check_layout(record, job, found.saved_step)
            check_adopted(record, job, found.saved_step, accept=self.accept)
        return False

    def _check_sole_writer(self, directory: Path, live: Sequence[Receipt]) -> None:
        """Refuse if another live job writes there, unless it is an earlier phase to wait for."""
        earlier = {each.job_id for each in self.running.values()}
        for other in live:
            if other.job_id not in earlier and not other.reads_only:
                raise in_use(directory, other.job_id, other.name)
        # A pipeline's retry has only just cancelled the holder, so it leaves this to its job.
        claim = None if self.destination.origin else latest_claim(directory)
        if claim and claim.holder.job_id not in earlier and claim.is_held():
            raise in_use(directory, claim.holder.job_id, claim.holder.job)

    def planned(self) -> list[Order]:
        """The orders as a dry run shows them."""
        return [
            order._replace(after=f"<{order.job.needs}>")
            if order.job.needs in {*self._ordered(), *self.running}
            else order
            for order in self.orders
        ]

    def submit(self, announce: Callable[[Receipt], None]) -> list[Receipt]:
        """Queue the orders. If the back end refuses one, the others are cancelled."""
        self.submission.logs.mkdir(parents=True, exist_ok=True)
        for receipt in self.finished:
            self.submission.save(receipt)
        runner = self.submission.keep_runner() if self.orders else FOLDER
        is_copied = any(order.job.plan.snapshot for order in self.orders)
        snapshot = take_snapshot(self.submission) if is_copied else ""
        ids = {name: receipt.job_id for name, receipt in self.running.items()}
        submitted: list[Receipt] = []
        try:
            for job, receipt, *_ in self.orders:
                variables = {
                    "JOBMATRIX_BACKEND": self.backend.name,
                    "JOBMATRIX_DIR": str(self.submission.directory),
                    "JOBMATRIX_JOB_NAME": job.name,
                    "JOBMATRIX_PYTHON": os.environ.get("JOBMATRIX_PYTHON") or sys.executable,
                    "JOBMATRIX_RUN_DIR": receipt.directory,
                    "JOBMATRIX_RUNNER": str(runner),
                    SNAPSHOT_VARIABLE: snapshot if job.plan.snapshot else "",
                    ACCEPT_VARIABLE: str(int(self.accept)),
                }
                self.submission.save(receipt)
                submitted.append(receipt)
                after = ids.get(job.needs, "")
                self.backend.submit(Order(job, receipt, self.submission, variables, after))
                self.submission.save(receipt)
                ids[job.name] = receipt.job_id
                announce(receipt)
        except BaseException:
            if queued := [receipt for receipt in submitted if receipt.job_id]:
                with_retries(lambda: cancel(self.submission, queued))
                tell("Cancelled the jobs above.")
            raise
        return submitted


def _checkpoints(job: Job, directory: Path, record: RunRecord) -> Checkpoints:
    """Find out what the directory holds, and update the record's saved step to match."""
    exist = has_content(directory)
    if not (job.plan.progress and job.last_step):
        return Checkpoints(None, exist)
    step = saved_step(job.plan.progress, directory, job.variables) if exist else 0
    # The progress command may need what only the job's setup lines provide.
    if exist and not step and job.plan.setup and record.attempts:
        step = record.attempts[-1].end_step
    update_saved_step(record, step)
    return Checkpoints(step, exist)
