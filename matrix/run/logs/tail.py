"""Read how far a running job is from the end of its log, at a cost that ignores the log's size."""

import os
from dataclasses import dataclass
from pathlib import Path

from matrix.plan.measurements.key import SetupKey
from matrix.run.logs.log import Log
from matrix.run.logs.performance import find_progress, find_speed
from matrix.run.logs.reader import read_steps

# A larger piece is read only when the one before it held too few steps.
_TAIL_BYTES = (2**12, 2**15, 2**18, 2**21)
# With this many reports, one slow step does not move the median.
_ENOUGH_REPORTS = 5


@dataclass(frozen=True, slots=True)
class Tail:
    """The latest figures in a log. Each is None if the log's last 2 MiB do not show it."""

    step: int | None = None
    last_step: int | None = None  # only if the trainer prints it with each step
    loss: float | None = None  # NaN if the trainer's latest steps were not finite
    step_s: float | None = None  # the median of the latest reports


def read_tail(path: Path, job: SetupKey | None = None) -> Tail:
    """Read the end of a log as a job writes it: uncompressed UTF-8. Raises OSError.

    torchtitan and DeepSpeed print a throughput, which gives a step time only with the `job`.
    """
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        for length in _TAIL_BYTES:
            start = file.seek(max(size - length, 0))
            text = file.read(length).decode(errors="replace")
            log = read_steps(str(path), _whole_lines(text, starts_file=start == 0))
            _, progress = find_progress(log)
            if start == 0 or (progress and progress.reports >= _ENOUGH_REPORTS):
                break
    return _latest_figures(log, job)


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
