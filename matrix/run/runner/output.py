"""Read the trainer's output while it runs: its steps, and the settings that it really uses."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from .faults import Faults
from .job import Job

_MOST_BYTES = 256 * 1024  # of one read, once the trainer is stepping: a flood must cost little
_MOST_BYTES_AT_START = 8 * 1024 * 1024
_NUMBER = r"(\d[\d,]*\.?\d*(?:[eE][-+]?\d+)?)"
_DOTS = r" \.{3,60} "

# Each pattern starts with plain text, which makes the search fast.
_STEPS = (
    r"jobmatrix: (?:\w+=\S+ )*?step=(\d+)",
    r"iteration +(\d+)/ *\d+ \|",  # Megatron
    r"step: +(\d+)\S* +\S*loss:",  # torchtitan
    r"iter (\d+): loss",  # nanoGPT
    r"global_step=(\d+), RunningAvg",  # DeepSpeed
    r"Training Iteration: (\d+) ",  # NVIDIA's BERT
)
_STATED = (
    ("global batch", rf"jobmatrix: (?:\w+=\S+ )*?global_batch={_NUMBER}"),
    ("world size", rf"jobmatrix: (?:\w+=\S+ )*?world_size={_NUMBER}"),
    ("learning rate", rf"jobmatrix: (?!(?:\w+=\S+ )*?step=)(?:\w+=\S+ )*?lr={_NUMBER}"),
    ("step's learning rate", rf"jobmatrix: (?:\w+=\S+ )*?lr={_NUMBER}"),
    # Megatron, and torchtitan
    ("world size", rf"using world size: {_NUMBER}, data-parallel"),
    ("global batch", rf" global_batch_size{_DOTS}{_NUMBER}"),
    ("global batch", rf"\| global batch size: +{_NUMBER}"),
    ("learning rate", rf" lr{_DOTS}{_NUMBER}"),
    ("step's learning rate", rf"\| learning rate: {_NUMBER}"),
    ("batch ramp", rf" (?:rampup_batch_size|step_batch_size_schedule){_DOTS}\[?'?(\d)"),
    ("global batch", rf"Trainer is initialized with [^\n]*?global batch size {_NUMBER}"),
    # The Hugging Face Trainer, DeepSpeed, nanoGPT and NVIDIA's BERT
    ("global batch", rf"distributed & accumulation\) = {_NUMBER}"),
    ("DeepSpeed's batch", rf" train_batch_size{_DOTS}{_NUMBER}"),
    ("tokens a step", rf"tokens per iteration will be: {_NUMBER}"),
    ("learning rate", rf"PARAMETER learning_rate : {_NUMBER}"),
)
_STEP_PATTERNS = [re.compile(pattern) for pattern in _STEPS]
_STATED_PATTERNS = [(name, re.compile(pattern)) for name, pattern in _STATED]
# The Hugging Face Trainer's, if it counts to the last step. It starts at 0 even when it resumes.
_BAR = re.compile(r"\| ([1-9]\d*)/(\d+) \[")
_FAILED_TASK = re.compile(r"srun: error: \S+ tasks? [\d,-]+: ")
_TRACEBACK = re.compile(r"(Exception ignored [^\n]*\n[^\n]*?)?Traceback \(most recent call last\)")
_KEPT_CHARACTERS = 4000  # characters


class Output:
    """The part of a job's log that one attempt writes."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._offsets = {path: path.stat().st_size for path in paths}
        self._partial = dict.fromkeys(paths, b"")
        self.stated: dict[str, float] = {}
        self.stated_at = 0.0  # when one of those last changed
        self.faults = Faults()
        self.first_step: int | None = None
        self.step: int | None = None
        self.interval = 0  # between the last two steps that it printed
        self.after_last_step = ""  # the end of what followed the last of them

    def read(self, last_step: int, *, to_the_end: bool = False) -> None:
        """Take in what was written since the last call."""
        for path, offset in self._offsets.items():
            most = _MOST_BYTES_AT_START if self.step is None else _MOST_BYTES
            with path.open("rb") as file:
                size = file.seek(0, 2)
                file.seek(max(offset, size - most))
                data = self._partial[path] + file.read(most)
                self._offsets[path] = file.tell()
            end = len(data) if to_the_end else max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
            self._partial[path] = data[end:][-_KEPT_CHARACTERS:]
            self.take(data[:end].decode("utf-8", "replace"), last_step)

    def take(self, text: str, last_step: int) -> None:
        """Find the steps, settings and faults in a piece of output."""
        steps = [found for pattern in _STEP_PATTERNS for found in pattern.finditer(text)]
        if not steps:
            steps = [bar for bar in _BAR.finditer(text) if int(bar[2]) == last_step]
        steps.sort(key=lambda found: found.start())
        # What a script prints after the last step is about something else, as an evaluation.
        training = "" if self.step == last_step else text
        if steps and int(steps[-1][1]) == last_step:
            line_end = text.find("\n", steps[-1].end())
            if line_end >= 0:
                training = training[: line_end + 1]
        for name, pattern in _STATED_PATTERNS:
            if values := pattern.findall(training):
                self.state(name, float(values[-1].replace(",", "")))
        for step in (int(found[1]) for found in steps):
            if self.first_step is None:
                self.first_step = step
            if step != self.step:
                self.interval, self.step = step - (self.step or 0), step
        self.faults.take(text, steps[-1].end() if steps else None)
        rest = text[steps[-1].end() :] if steps else self.after_last_step + text
        self.after_last_step = rest[-_KEPT_CHARACTERS:]

    def state(self, name: str, value: float) -> None:
        """Note a setting that the trainer has printed."""
        if self.stated.get(name) != value:
            self.stated[name], self.stated_at = value, time.monotonic()

    @property
    def shows_failed_task(self) -> bool:
        return bool(_FAILED_TASK.search(self.after_last_step))

    @property
    def ends_in_a_traceback(self) -> bool:
        return any(not found[1] for found in _TRACEBACK.finditer(self.after_last_step))


def compare(job: Job, stated: dict[str, float]) -> Iterator[tuple[str, float, float, bool]]:
    """Compare the trainer's printed settings with the plan.

    Yields each one's name, its printed value, its planned value, and whether they agree.
    """
    batch, lr = job.plan.global_batch, job.lr
    for name, value in stated.items():
        if name == "global batch":
            if value >= batch or "batch ramp" not in stated:
                yield name, value, batch, value == batch
        elif name == "DeepSpeed's batch" and job.dp == job.gpus:  # else it may count every GPU
            yield "global batch", value, batch, value == batch
        elif name == "tokens a step" and (seq_len := job.count("seq_len")):
            yield "global batch", value / seq_len, batch, value == batch * seq_len
        elif name in ("world size", "number of ranks") and job.plan.launcher != "single":
            yield name, value, job.gpus, value == job.gpus
        elif name == "learning rate" and lr:
            as_written = float(job.value("lr_per_replica") or lr)
            yield name, value, lr, any(_is_close(value, each) for each in (lr, as_written))
        # A schedule explains any learning rate below the peak, so those prove nothing.
        elif name == "step's learning rate" and lr and (value > lr or _is_close(value, lr)):
            yield "learning rate", value, lr, _is_close(value, lr)


def _is_close(printed: float, planned: float) -> bool:
    return math.isclose(printed, planned, rel_tol=0.01)  # trainers print as few as three digits
