"""The trials that are queued or running: submit them, watch them, and remember them on disk."""

import json
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

from matrix.cli.files import write_file
from matrix.cli.output import say
from matrix.core.setup import Setup
from matrix.plan.measurements.key import SetupKey
from matrix.run.logs.tail import read_tail
from matrix.run.runner.backends.base import Backend, State
from matrix.run.runner.directories import Destination, new_destination
from matrix.run.runner.job import Job
from matrix.run.runner.submission import Receipt, Submission, new_submission_name
from matrix.run.runner.submit import Submitter, cancel, patiently, states_of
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
    was_stopped: bool = False
    has_hung: bool = False
    started_at: float | None = None
    output_at: float = 0  # when its log last grew
    log_bytes: int = -1

    @property
    def running_s(self) -> float:
        return time.monotonic() - self.started_at if self.started_at else 0

    @property
    def silent_s(self) -> float:
        return time.monotonic() - self.output_at if self.state.word == "RUNNING" else 0

    def observe(self, state: State) -> None:
        now, log_bytes = time.monotonic(), 0
        with suppress(OSError):
            log_bytes = Path(self.receipt.log).stat().st_size
        if (state.word, log_bytes) != (self.state.word, self.log_bytes):
            self.output_at = now
        if state.word == "RUNNING":
            self.started_at = self.started_at or now
        self.state, self.log_bytes = state, log_bytes

    def is_past_its_steps(self) -> bool:
        """Whether the trainer goes on, as one does that cannot be told a number of steps."""
        try:
            tail = read_tail(Path(self.receipt.log))
        except OSError:
            return False
        # Without a loss, the count may be that of a progress bar which prepares the data.
        return tail.loss is not None and (tail.step or 0) > self.steps

    def stop(self) -> None:
        patiently(lambda: cancel(self.submission, [self.receipt]), tries=3)
        self.was_stopped = True


def key_of(setup: Setup) -> str:
    return " ".join(f"{name}={value}" for name, value in SetupKey.of(setup).values().items())


class TrialQueue:
    """A file beside the spec lists the trials whose logs are yet to be read.

    So the next call of `tune` takes them over if this one dies, and does not run them again.
    """

    def __init__(self, backend: Backend, spec_path: Path) -> None:
        self.backend = backend
        self.file = spec_path.with_name(f".{spec_path.name}.trials.json")
        self.trials = self._read()
        self._destination: Destination | None = None
        self._submitted_at = time.monotonic()

    def submit(self, job: Job, setup: Setup, steps: int) -> QueuedTrial:
        # Not the submission that JOBMATRIX_DIR names, which would be a real run's.
        is_first = self._destination is None
        name = f"trials-{new_submission_name()}"
        self._destination = self._destination or new_destination(job, name)
        submitter = Submitter(self.backend, self._destination, [job])
        submitter.prepare()
        if is_first:
            say(f"The trials' logs: {submitter.submission.logs}")

        def remember(receipt: Receipt) -> None:
            self.trials.append(QueuedTrial(key_of(setup), steps, submitter.submission, receipt))
            self._write()

        submitter.submit(remember)
        self._submitted_at = time.monotonic()
        return self.trials[-1]

    def poll(self, trials: list[QueuedTrial]) -> Iterator[QueuedTrial]:
        """Wait a moment, and ask for the trials' states. Yields those that have ended."""
        is_early = time.monotonic() - self._submitted_at < _QUICK_FOR_S
        time.sleep(self.backend.quick_poll_s if is_early else self.backend.slow_poll_s)
        for submission in dict.fromkeys(trial.submission for trial in trials):
            own = [trial for trial in trials if trial.submission == submission]
            states = patiently(partial(states_of, submission, [trial.receipt for trial in own]))
            for trial in own:
                trial.observe(states[trial.receipt.job_id])
        return (trial for trial in trials if trial.state.has_ended)

    def forget(self, trial: QueuedTrial) -> None:
        """Drop a trial that has ended, with its checkpoints, which may be large. Its log stays."""
        directory = Path(trial.receipt.directory)
        is_a_trial = trial.submission.directory.name.startswith("trials-")
        if is_a_trial and directory.parent == trial.submission.directory:
            shutil.rmtree(directory, ignore_errors=True)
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
                for entry in json.loads(self.file.read_bytes())
            ]
        except FileNotFoundError:
            return []
        except (ValueError, TypeError, KeyError):
            message = "this list of unfinished trials is damaged"
            hint = "delete it; the trials that have ended are recorded elsewhere"
            raise input_error(message, Location(str(self.file)), hint=hint) from None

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
            write_file(self.file, json.dumps(entries, indent=2).encode())
        else:
            self.file.unlink(missing_ok=True)
