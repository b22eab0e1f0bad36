"""Claim a job's checkpoint directory, and keep its run record up to date."""

from __future__ import annotations

import shutil
import subprocess
import time
from dataclasses import asdict, replace
from pathlib import Path

from .backends.base import Allocation
from .claim import HEARTBEAT_S, Holder, take_claim
from .directories import load_or_adopt_record, new_record
from .job import Job
from .record import RECORD_NAME, Attempt, Phase, has_content, load_record, save_record
from .resume import (
    Checkpoints,
    admit,
    check_adopted,
    check_layout,
    check_start,
    inherited_step,
    put_phase,
    update_saved_step,
)
from .snapshot import code_version
from .submission import Submission
from .submit import accepts_changes
from .system import Refused, say, write_json


class RunDirectory:
    def __init__(
        self, path: Path, job: Job, allocation: Allocation, submission: Submission
    ) -> None:
        """Claim the directory, and make it if it is new. Raises Refused if another job has it."""
        self.path, self.allocation = path, allocation
        holder = Holder(job.name, allocation.backend, allocation.cluster, allocation.job_id)
        self.claim = take_claim(path, holder)
        self._renewed_at = time.monotonic()
        self.record = load_or_adopt_record(path, submission, [job]) or new_record([job], submission)
        if self.record.parent and not self.record.attempts and not has_content(path):
            self._branch_from(path.parent / self.record.parent, job.plan.follows)
        path.mkdir(parents=True, exist_ok=True)

    def _branch_from(self, parent: Path, phase_before: str) -> None:
        """Start as a copy of another run. The copy gets its name only once it is complete."""
        earlier = load_record(parent)
        before = earlier and earlier.phase(phase_before)
        if not earlier or not (earlier.adopted or (before and before.finished)):
            raise Refused(f"it starts as a copy of {parent}, where {phase_before} has not finished")
        draft = self.path.with_name(f"{self.path.name}.part")
        shutil.rmtree(draft, ignore_errors=True)
        say(f"Copying {parent}")
        if subprocess.run(["cp", "-a", "--reflink=auto", parent, draft], check=False).returncode:
            raise Refused(f"{parent} could not be copied")
        history = [phase for phase in earlier.phases if phase.began]
        self.record = replace(self.record, phases=history, attempts=earlier.attempts)
        write_json(draft / RECORD_NAME, asdict(self.record))
        draft.rename(self.path)
        self.save()

    def save(self) -> None:
        save_record(self.path, self.record)

    def close_lost_attempt(self, saved_step: int | None) -> Attempt | None:
        """Mark the last attempt as lost if it recorded no outcome, and return it if so."""
        update_saved_step(self.record, saved_step or 0)
        attempts = self.record.attempts
        if not attempts or attempts[-1].outcome:
            return None
        attempts[-1].outcome = "lost"
        return attempts[-1]

    def admit(self, job: Job, saved_step: int | None) -> Phase:
        """Check the job against the record, and enter its phase there. Raises Refused."""
        record, plan = self.record, job.plan
        found = Checkpoints(saved_step, has_content(self.path))
        accept = accepts_changes(job.variables)
        phase, notes = admit(record, job, found, accept=accept)
        if saved_step is not None and not phase.finished:
            is_unrecorded = (
                not (record.has_supervised_attempts or phase.began) and saved_step > plan.first_step
            )
            if is_unrecorded and plan.is_continued and saved_step > job.last_step:
                phase.finished, phase.from_logs, phase.saved_step = True, True, job.last_step
            else:
                check_start(record, job, phase, saved_step)
                check_layout(record, job, saved_step)
                check_adopted(record, job, saved_step, accept=accept)
            if is_unrecorded:
                notes.append(f"no record or log says how step {saved_step} was trained")
            phase.inherited_step = inherited_step(record, job, phase, saved_step)
        phase.began = True
        put_phase(record, phase)
        self.save()
        for note in notes:
            say(f"jobmatrix: note: {note}")
        return phase

    def begin_attempt(self, job: Job, saved_step: int) -> None:
        allocation, (commit, uncommitted) = self.allocation, code_version(job.variables)
        attempt = Attempt(
            job=job.name,
            phase=job.plan.phase,
            backend=allocation.backend,
            job_id=allocation.job_id,
            number=allocation.attempt,
            node_type=job.variables.get("NODE_TYPE", ""),
            nodes=job.nodes,
            layout=job.layout,
            started=int(time.time()),
            start_step=saved_step,
            end_step=saved_step,
            commit=commit,
            uncommitted=uncommitted,
            log=str(allocation.logs[0]) if allocation.logs else "",
            log_start=allocation.logs[0].stat().st_size if allocation.logs else 0,
        )
        self.record.attempts.append(attempt)
        self.save()

    def end_attempt(self, outcome: str, saved_step: int) -> list[Attempt]:
        """Note how the attempt ended, but do not save. Returns all of this job's attempts."""
        attempt = self.record.attempts[-1]
        if saved_step > attempt.end_step:
            attempt.saved_at = int(time.time())
        attempt.outcome, attempt.ended, attempt.end_step = outcome, int(time.time()), saved_step
        return [each for each in self.record.attempts if each.job_id == attempt.job_id]

    def is_still_ours(self) -> bool:
        """Renew the claim, and return False if another job has taken over the directory.

        This also moves the record into the directory, once the trainer has written there.
        """
        if time.monotonic() - self._renewed_at < HEARTBEAT_S:
            return True
        self._renewed_at = time.monotonic()
        if not self.claim.renew():
            return False
        if not (self.path / RECORD_NAME).exists() and has_content(self.path):
            self.save()
        return True
