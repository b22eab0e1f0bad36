"""Read how far a running job is from the end of its log, at a cost that ignores the log's size."""

import io
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from matrix.plan.measurements.key import SetupKey
from matrix.run.logs.diagnosis import diagnose
from matrix.run.logs.jobs import named_in_log
from matrix.run.logs.log import Finding, Log
from matrix.run.logs.performance import find_progress, find_speed
from matrix.run.logs.reader import read_log, read_steps
from matrix.run.logs.step_formats import BACK_END, OWN
from matrix.text.problem import InputError

# A larger piece is read only when the one before it held too few steps.
_TAIL_BYTES = (2**12, 2**15, 2**18, 2**21)
# With this many reports, one slow step does not move the median.
_ENOUGH_REPORTS = 5
_FAILURE_BYTES = 2**16
_JOB_LINE_BYTES = 2**11


@dataclass(frozen=True, slots=True)
class Tail:
    """The latest figures in a log. Each is None if the log's last 2 MiB do not show it."""

    step: int | None = None
    last_step: int | None = None  # only if the trainer prints it with each step
    loss: float | None = None  # NaN if the trainer's latest steps were not finite
    step_s: float | None = None  # the median of the latest reports


def read_tail(path: Path, first_byte: int = 0) -> Tail:
    """Read the end of a log as a job writes it: uncompressed UTF-8. Raises OSError.

    Nothing before `first_byte` is read, since that is an earlier attempt's.
    """
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        for length in _TAIL_BYTES:
            start = file.seek(max(size - length, first_byte))
            text = file.read(length).decode(errors="replace")
            log = read_steps(str(path), _whole_lines(text, starts_file=start == first_byte))
            _, progress = find_progress(log)
            if start == first_byte or (progress and progress.reports >= _ENOUGH_REPORTS):
                break
        tail = _latest_figures(log, None)
        if tail.step is not None and tail.step_s is None:
            # torchtitan and DeepSpeed print a throughput, which the job's batch turns into a time.
            file.seek(0)
            with suppress(InputError):
                job = named_in_log(_read(path, file.read(_JOB_LINE_BYTES)), None)
                tail = _latest_figures(log, job.key if job else None)
    return tail


def failure_at_end(path: Path) -> str:
    """Describe the failure at the end of a log. Empty if it shows none."""
    with path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _FAILURE_BYTES, 0))
        failures = diagnose(_read(path, b"\n" + file.read(_FAILURE_BYTES))).failures
    return next((each.message for each in failures if not _only_says_it_failed(each)), "")


def _only_says_it_failed(failure: Finding) -> bool:
    """Whether this is only the runner's verdict or the back end's state, which `status` has."""
    is_repeated = failure.source in (OWN, BACK_END) or failure.detail.endswith(": FAILED")
    return failure.kind == "crash" and is_repeated


def _read(path: Path, data: bytes) -> Log:
    return read_log(str(path), io.BufferedReader(io.BytesIO(data)))


def _whole_lines(text: str, *, starts_file: bool) -> str:
    """Drop a first line that was cut, and a last one that may still be being written."""
    text = text.replace("\r", "\n")
    # A progress bar never ends its line, but it is whole once its bracket is closed.
    if text.rstrip(" ").endswith("]"):
        text += "\n"
    if not starts_file:
        text = text.partition("\n")[2]
    return text[: text.rfind("\n") + 1]


def _latest_figures(log: Log, job: SetupKey | None) -> Tail:
    _, progress = find_progress(log)
    speed = find_speed(log, job)
    step_s = speed.figures.get("step_s") if speed else None
    if progress is None:
        return Tail(step_s=step_s)
    loss = float("nan") if progress.bad_steps else progress.final_loss
    return Tail(progress.step, progress.planned, loss, step_s)
