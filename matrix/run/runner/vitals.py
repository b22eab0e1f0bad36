"""Follow a running trainer's steps and checkpoints, for `status` and to tell when it hangs."""

from __future__ import annotations

import time
from contextlib import suppress

from .hangs import HangClock
from .job import Job
from .resume import update_saved_step
from .run_directory import RunDirectory
from .saves import SavePoller, last_written
from .shell import saved_step
from .system import say


class Vitals:
    def __init__(self, job: Job, directory: RunDirectory) -> None:
        """Start following the record's last attempt, which must be the running one."""
        self._job, self._directory = job, directory
        self._attempt = directory.record.attempts[-1]
        earlier = [each for each in directory.record.attempts if each.phase == job.plan.phase]
        self._clock = HangClock(job.hang_s, max(each.longest_gap_s for each in earlier))
        self._saves = SavePoller(self._saved_step, self._attempt.start_step)
        self._looked_at = time.monotonic()

    def _saved_step(self) -> int:
        job = self._job
        if not (job.plan.progress and job.last_step):
            return 0
        return saved_step(job.plan.progress, self._directory.path, job.variables, quietly=True)

    def has_hung(self, step: int | None) -> bool:
        """Record any new checkpoint, and return whether the trainer has hung.

        Call this about once a second, with the last step that the trainer has printed.
        """
        clock, attempt, now = self._clock, self._attempt, time.monotonic()
        clock.tick(now - self._looked_at, step)
        self._looked_at, attempt.longest_gap_s = now, round(clock.longest_gap_s)
        if (saved := self._saves.poll()) > attempt.end_step:
            clock.saved()
            update_saved_step(self._directory.record, saved)
            attempt.saved_at = int(time.time())
            with suppress(OSError):  # a file system's hiccup must not end the training
                self._directory.save()

        if clock.is_overdue(self._job.last_step):  # unless a long save is under way
            clock.saved(ago_s=time.time() - last_written(self._directory.path))
        if not clock.is_overdue(self._job.last_step):
            return False
        silence = f"no step and no checkpoint for {clock.silent_s:.0f} s"
        say(f"jobmatrix: note: the trainer hangs after step {step}: {silence}")
        return True
