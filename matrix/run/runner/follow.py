"""Follow submitted jobs to their end: stream their logs, and say when their state changes."""

from __future__ import annotations

import math
import os
import re
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from .backends.base import NoAnswer, State
from .backends.registry import BACKENDS
from .submission import Receipt, Submission
from .submit import states_of

QUICK_FOR_S = 120
_CHUNK_BYTES = 1 << 20


@dataclass
class Followed:
    """One job's log, and how much of it has been shown."""

    receipt: Receipt
    prefix: str = ""  # before each line, when several jobs share the terminal
    copy: Path | None = None  # also gets the log, as a pipeline's artifact
    first_line: str = ""  # for a job that ends before it has printed its own
    offset: int = 0
    partial: bytes = b""
    said: str = ""

    def show_new_output(self) -> bool:
        """Print what the log has gained, and return whether there was anything."""
        start = self.offset
        try:
            with Path(self.receipt.log).open("rb") as log:
                log.seek(start)
                while data := log.read(_CHUNK_BYTES):
                    self.offset += len(data)
                    self._show(data)
        except FileNotFoundError:
            pass
        return self.offset > start

    def _show(self, data: bytes) -> None:
        if self.copy:
            with self.copy.open("ab") as copy:
                copy.write(data)
        if self.prefix:
            # A node's crash can leave NULs, and a progress bar ends its lines with \r.
            *lines, self.partial = re.split(rb"\r?\n|\r", self.partial + data.replace(b"\0", b" "))
            data = b"".join(os.fsencode(self.prefix) + line + b"\n" for line in lines)
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()

    def show_last_line(self) -> None:
        """Print the last line, which was held back because it has no newline yet."""
        if self.partial:
            self._show(b"\n")

    def state_line(self, state: object) -> str:
        return f"{BACKENDS[self.receipt.backend].title} job {self.receipt.job_id}: {state}"

    def say(self, state: object) -> None:
        self.said = str(state)
        print(self.prefix + self.state_line(state), flush=True)

    def close(self, state: State) -> None:
        self.note_ending(state)
        self.show_new_output()

    def note_ending(self, state: State) -> None:
        """End the log with the job's last state, which is how `report` learns it."""
        with Path(self.receipt.log).open("ab+") as log:
            size = log.seek(0, os.SEEK_END)
            log.seek(max(0, size - 1))
            start = b"" if log.read(1) in (b"", b"\n") else b"\n"
            if not size and self.first_line:
                start = os.fsencode(f"{self.first_line}\n")
            log.write(start + os.fsencode(f"{self.state_line(state)}\n"))


def follow(
    submission: Submission, jobs: Sequence[Followed], each_second: Callable[[], None] = lambda: None
) -> bool:
    """Print the jobs' logs and states until all have ended. Returns whether all completed.

    Each poll asks the scheduler once, for all of the jobs.
    """
    heartbeat_s = int(os.environ.get("JOBMATRIX_HEARTBEAT_S") or 60)
    started = last_word_at = time.monotonic()
    waiting, all_completed = list(jobs), True
    while waiting:
        backend = BACKENDS[waiting[0].receipt.backend]
        is_early = time.monotonic() - started < QUICK_FOR_S
        _sleep(backend.quick_poll_s if is_early else backend.slow_poll_s, each_second)
        no_answer = ""
        try:
            states = states_of(submission, [job.receipt for job in waiting])
        except NoAnswer as error:
            no_answer = f"no answer, still waiting: {error}"
            states = {job.receipt.job_id: State("PENDING") for job in waiting}
        is_heartbeat_due = time.monotonic() - last_word_at >= heartbeat_s
        for job in list(waiting):
            state = states[job.receipt.job_id]
            words = no_answer or str(state)
            if state.has_ended:
                job.close(state)
                waiting.remove(job)
                all_completed &= state.word == "COMPLETED"
                continue
            is_news = words != job.said
            if is_news:
                job.say(words)
            if job.show_new_output() or is_news:
                last_word_at = time.monotonic()
            elif is_heartbeat_due:
                job.say(words)
                last_word_at = time.monotonic()
    return all_completed


def _sleep(seconds: float, each_second: Callable[[], None]) -> None:
    for slept in range(math.ceil(seconds)):
        time.sleep(min(1, seconds - slept))
        each_second()
