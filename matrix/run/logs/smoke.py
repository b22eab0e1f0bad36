"""Judge a smoke test: whether a job starts, fits, saves, resumes and has the planned batch."""

from dataclasses import dataclass
from pathlib import Path

from matrix.run.logs.diagnosis import Diagnosis
from matrix.run.logs.status import JobStatus
from matrix.run.runner.output import Output

CHECKS = ("starts", "fits", "saves", "resumes", "batch")
_BATCH_CONFIRMED = "jobmatrix: confirmed: the trainer's global batch is"
_BATCH_CONTRADICTED = ("the trainer's global batch is", "give a global batch of")


def has_overrun(job: JobStatus) -> bool:
    """Whether the trainer goes on past its last step, as one does that is not told it."""
    # Without a loss, the count may be that of a progress bar which prepares the data.
    return job.loss is not None and 0 < (job.last_step or 0) < (job.step or 0)


@dataclass(frozen=True)
class Half:
    """One of a smoke test's two jobs, after it has ended. The first saves; the second resumes."""

    status: JobStatus
    diagnosis: Diagnosis | None  # None if it left no log
    first_step: int | None  # in its output
    last_step: int | None
    confirms_batch: bool

    @classmethod
    def read(cls, status: JobStatus, diagnosis: Diagnosis | None) -> "Half":
        text = Path(status.receipt.log).read_text("utf-8", "replace") if diagnosis else ""
        output = Output([])
        output.take(text, status.last_step or 0)
        return cls(status, diagnosis, output.first_step, output.step, _BATCH_CONFIRMED in text)

    @property
    def has_passed(self) -> bool:
        return self.status.state == "completed"

    @property
    def has_failed(self) -> bool:
        return self.status.state == "failed"

    @property
    def has_trained(self) -> bool:
        return self.first_step is not None or bool(self.status.saved_step and self.has_passed)

    def shows(self, *kinds: str) -> bool:
        return bool(self.diagnosis and any(f.kind in kinds for f in self.diagnosis.failures))

    @property
    def has_wrong_batch(self) -> bool:
        is_stopped = any(words in self.status.reason for words in _BATCH_CONTRADICTED)
        return is_stopped or self.shows("batch-mismatch")

    @property
    def cause(self) -> str:
        """Why it did not pass. Empty if it did."""
        failures = self.diagnosis.failures if self.diagnosis else ()
        if self.has_passed:
            return failures[0].message if failures else ""
        if has_overrun(self.status):
            last_step = self.status.last_step
            return f"it trained past step {last_step}, its last: it ignores the number of steps"
        return self.status.reason or f"it was {self.status.state}"


@dataclass(frozen=True)
class Verdict:
    checks: dict[str, bool | None]  # None where the test shows neither
    cause: str  # empty if it passed
    culprit: JobStatus  # the job whose log shows the cause
    step_s: float | None
    peak_gib: float | None


def judge(first: Half, resumed: Half | None) -> Verdict:
    """Decide each check from the job that saved and the job that resumed."""
    halves = [half for half in (first, resumed) if half]
    culprit = next((half for half in halves if half.cause), halves[-1])
    cause = culprit.cause
    checks: dict[str, bool | None] = dict.fromkeys(CHECKS)

    if any(half.has_wrong_batch for half in halves):
        checks["batch"] = False
    elif any(half.confirms_batch for half in halves):
        checks["batch"] = True
    if any(half.shows("oom", "host-oom") for half in halves):
        checks["fits"] = False
    elif first.has_trained:
        checks["fits"] = True
    if first.has_trained:
        checks["starts"] = True
    elif first.has_failed and False not in checks.values():
        checks["starts"] = False

    if resumed and first.has_passed:
        checks["saves"] = True
        checks["resumes"] = _resumes(first, resumed)
        if checks["resumes"] is False and resumed.first_step is not None:
            culprit = resumed
            cause = (
                f"it saved step {first.status.last_step}, and then "
                f"began again at step {resumed.first_step}: it did not load the checkpoint"
            )
    elif resumed and first.has_failed and first.has_trained and False not in checks.values():
        has_reached_the_save = first.last_step == first.status.last_step
        is_saved = first.status.saved_step == first.status.last_step
        checks["saves"] = is_saved if has_reached_the_save else None

    runs = [half.diagnosis for half in reversed(halves) if half.diagnosis]
    peaks = [gib for run in runs if run.memory for gib in run.memory.figures.values()]
    step_s = next((run.step_s for run in runs if run.step_s), None)
    return Verdict(checks, cause, culprit.status, step_s, max(peaks, default=None))


def _resumes(first: Half, resumed: Half) -> bool | None:
    """Whether the second job went on from the first one's checkpoint. None if that is unclear.

    A trainer that starts over also reaches the last step, so only its first step tells.
    """
    if resumed.first_step is None or first.last_step is None:
        return False if resumed.has_failed else None
    # Some trainers repeat the step that they saved. If it is also the first that they ever
    # print, as with a logging interval of 10, it may be either.
    if first.first_step == resumed.first_step == first.last_step:
        return None
    return resumed.first_step >= first.last_step
