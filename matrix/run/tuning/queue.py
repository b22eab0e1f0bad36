"""The trials that are queued or running: submit them, follow them, and remember them on disk."""

import json
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

from matrix.core.setup import Setup
from matrix.plan.measurements.key import SetupKey
from matrix.run.logs.tail import read_tail
from matrix.run.runner.backends.base import Backend, State
from matrix.run.runner.backends.registry import BACKENDS
from matrix.run.runner.commands import submitter_for
from matrix.run.runner.directories import Destination, holds_trials, trials_destination
from matrix.run.runner.job import Job
from matrix.run.runner.submission import Receipt, Submission
from matrix.run.runner.submit import cancel, states_of, with_retries
from matrix.run.runner.system import write_json
from matrix.run.tuning.watch import TrialWatch
from matrix.text.problem import Location, input_error

_QUICK_FOR_S = 120  # after a trial is submitted, the scheduler is asked more often


@dataclass
class QueuedTrial:
    key: str  # its setup, as `key_of` writes it
    steps: int
    submission: Submission
    receipt: Receipt
    is_inherited: bool = False  # an earlier call of `tune` submitted it
    state: State = field(default_factory=lambda: State("PENDING"))
    watch: TrialWatch | None = None  # None until it runs
    was_cancelled: bool = False
    has_hung: bool = False

    def observe(self, state: State) -> None:
        """Take in its state, and what its log shows by now."""
        was_running, self.state = self.state.word == "RUNNING", state
        if state.word != "RUNNING":
            return
        now, log = time.monotonic(), Path(self.receipt.log)
        # A new watch, so that time spent suspended or requeued is not taken for a hang.
        if not (self.watch and was_running):
            self.watch = TrialWatch(now, saw_the_start=not (self.is_inherited or self.watch))
        with suppress(OSError):  # the log may not be there yet
            self.watch.observe(now, log.stat().st_size, read_tail(log))

    def cancel(self) -> None:
        with_retries(lambda: cancel(self.submission, [self.receipt]), tries=3)
        self.was_cancelled = True


def key_of(setup: Setup) -> str:
    """Write a setup as text, by which a later call of `tune` recognises it."""
    return " ".join(f"{name}={value}" for name, value in SetupKey.of(setup).values().items())


class TrialQueue:
    """The trials whose logs are yet to be read.

    A file beside the spec lists them, so that the next call of `tune` takes them over if this one
    dies, and does not run them again.
    """

    def __init__(self, backend: Backend, spec_path: Path) -> None:
        self.backend = backend
        self._file = spec_path.with_name(f".{spec_path.name}.trials.json")
        self.trials = self._read()
        self._destination: Destination | None = None
        self._submitted_at = time.monotonic()

    def submit(self, job: Job, setup: Setup, steps: int) -> QueuedTrial:
        # Never the submission that JOBMATRIX_DIR names, which would be a real run's.
        destination = self._destination or trials_destination(job)
        submitter = submitter_for(self.backend)(self.backend, destination, [job])
        submitter.prepare()
        self._destination = submitter.destination  # by now a copy, if the volume is out of reach

        def remember(receipt: Receipt) -> None:
            self.trials.append(QueuedTrial(key_of(setup), steps, submitter.submission, receipt))
            self._write()

        submitter.submit(remember)
        self._submitted_at = time.monotonic()
        return self.trials[-1]

    def poll(self, trials: list[QueuedTrial]) -> None:
        """Wait a moment, and then bring these trials up to date."""
        is_early = time.monotonic() - self._submitted_at < _QUICK_FOR_S
        time.sleep(self.backend.quick_poll_s if is_early else self.backend.slow_poll_s)
        for submission in dict.fromkeys(trial.submission for trial in trials):
            members = [trial for trial in trials if trial.submission == submission]
            states = with_retries(
                partial(states_of, submission, [each.receipt for each in members])
            )
            for trial in members:
                trial.observe(states[trial.receipt.job_id])

    def forget(self, trial: QueuedTrial) -> None:
        """Drop a trial that has ended, with its checkpoints, which may be large. Its log stays."""
        directory = Path(trial.receipt.directory)
        if holds_trials(trial.submission) and directory.parent == trial.submission.directory:
            BACKENDS[trial.receipt.backend].delete_run(trial.submission, directory)
        self.trials.remove(trial)
        self._write()

    def _read(self) -> list[QueuedTrial]:
        try:
            return [
                QueuedTrial(
                    key=entry["key"],
                    steps=entry["steps"],
                    submission=Submission(Path(entry["submission"])),
                    receipt=Receipt(**entry["receipt"]),
                    is_inherited=True,
                )
                for entry in json.loads(self._file.read_bytes())
            ]
        except FileNotFoundError:
            return []
        except (ValueError, TypeError, KeyError):
            message = "this list of unfinished trials is damaged"
            hint = "delete it; the trials that have ended are recorded elsewhere"
            raise input_error(message, Location(str(self._file)), hint=hint) from None

    def _write(self) -> None:
        entries = [
            {
                "key": trial.key,
                "steps": trial.steps,
                "submission": str(trial.submission.directory),
                "receipt": asdict(trial.receipt),
            }
            for trial in self.trials
        ]
        if entries:
            write_json(self._file, entries)
        else:
            self._file.unlink(missing_ok=True)
