"""What one log holds, and the formats that fill it in as the log is read."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import isfinite
from typing import NamedTuple

from matrix.run.logs.steps import Figures, Progress, StepTimes
from matrix.text.limits import MAX_LOG_MESSAGE

Match = re.Match[str]

# Every repeat is bounded, so that no line, however long, makes a pattern slow.
COUNT = r"(\d{1,12})"
NUMBER = r"(\d{1,20}(?:,\d{3}){0,5}(?:\.\d{1,30})?(?:[eE][+-]?\d{1,2})?)"
REST = rf"([^\r\n]{{0,{MAX_LOG_MESSAGE}}})"
# What is put before each line: a runner's time stamp, and srun's, torchrun's or mpirun's label.
LINE_PREFIX = (
    r"\d{4}-\d\d-\d\dT[\d:.]{8,18}Z(?: \w\w[OE]\+?)?|\d{1,5}:(?= )|\[(?:rank|default)\d{1,6}\]:"
    r"|\[\d{1,6},\d{1,6}\]<std(?:out|err)>:"
)

_LOOK_BACK = 200
# A trainer may catch these and try again. If another step follows, they did not end the job.
_SURVIVABLE = ("network", "storage", "shared-memory", "rendezvous", "resume")


@dataclass(slots=True)
class Finding:
    """A failure, a speed or a peak of memory. Its message and advice are added after reading."""

    kind: str
    line: int
    source: str  # the program whose wording it is
    figures: Figures = field(default_factory=dict)
    detail: str = ""  # the program's own words
    rank: int | None = None
    node: str | None = None
    peer: str | None = None  # the host that could not be reached
    message: str = ""
    advice: tuple[str, ...] = ()
    cause: str | None = None  # of an oom: too-big, fragmentation, outside, capped

    @property
    def place(self) -> str:
        """The rank and node, as the end of a message: ` (rank 3 on n01)`."""
        words = []
        if self.rank is not None:
            words.append(f"rank {self.rank}")
        if self.node:
            words.append(f"on {self.node}")
        return f" ({' '.join(words)})" if words else ""

    def to_json(self, file: str, job: str | None) -> dict[str, object]:
        place = {"rank": self.rank, "node": self.node, "peer": self.peer}
        return {
            "kind": self.kind,
            "file": file,
            "line": self.line,
            "job": job,
            "source": self.source,
            **({"cause": self.cause} if self.kind == "oom" else {}),
            **{name: value for name, value in place.items() if value is not None},
            **{name: significant(value) for name, value in self.figures.items()},
            "message": self.message,
            "advice": list(self.advice),
        }


@dataclass(slots=True)
class Attempt:
    """One allocation of a job. A job that restarts has several in one log."""

    failures: dict[str, Finding] = field(default_factory=dict)  # by kind
    survived: dict[str, Finding] = field(default_factory=dict)  # errors that more steps followed
    exception: Finding | None = None  # the first since the latest step
    traceback: Finding | None = None  # the last since the latest step, placed at its last line
    stopped: Finding | None = None  # why the runner ended the job for good
    first_to_fail: tuple[str, int] | None = None  # the node and rank that torchrun blames
    started_s: float | None = None
    ended_s: float | None = None
    start_step: int | None = None  # the step of the checkpoint that it started from
    saved_step: int | None = None  # the step of the checkpoint that it left
    has_steps: bool = False
    trainer_done: bool = False  # it printed what it prints after its training loop
    trainer_was_idle: bool = False  # its summary shows that it had no step left to train
    exit_ok: bool = False
    saved_last_step: bool = False
    restarts: bool = False  # another attempt is to follow

    @property
    def is_blank(self) -> bool:
        shown = self.failures, self.stopped, self.has_steps, self.started_s, self.exit_ok
        return not any(shown)

    def forgive_retries(self) -> None:
        """Drop connection errors that a clean exit shows to have been retried with success."""
        if self.exit_ok and not self.traceback:
            for kind in self.failures.keys() & ("network", "rendezvous"):
                self.survived.setdefault(kind, self.failures.pop(kind))

    def move_on(self) -> None:
        """Note that the trainer made a new step, so that the errors before it were not the end."""
        self.exception = self.traceback = None
        if self.failures:
            for kind in self.failures.keys() & _SURVIVABLE:
                self.survived.setdefault(kind, self.failures.pop(kind))


class Printed(NamedTuple):
    """A setting, as the trainer or its launcher printed it."""

    value: float
    line: int
    source: str
    attempt: int


@dataclass(slots=True)
class Log:
    file: str
    checksum: str = ""  # of the content, so a log is the same log once it is compressed
    cut_short: bool = False  # its gzip data is damaged
    line: int = 1  # of the message being read
    after_job: str = ""  # its name, if the job ran after a phase and so trained nothing
    job_lines: list[tuple[int, dict[str, str]]] = field(default_factory=list)
    checkpoint_dir: str = ""  # as a generated job prints it; the phases of a run share it
    attempts: list[Attempt] = field(default_factory=lambda: [Attempt()])
    progress: dict[str, Progress] = field(default_factory=dict)  # by source
    step_times: dict[str, StepTimes] = field(default_factory=dict)  # by source
    totals: dict[str, Finding] = field(default_factory=dict)  # a whole run's speed, by source
    peaks: dict[str, Finding] = field(default_factory=dict)  # by source
    printed: dict[str, Printed] = field(default_factory=dict)  # the latest, by name
    # The lowest and the highest, since an earlier attempt's steps are in the checkpoint too.
    printed_range: dict[str, tuple[Printed, Printed]] = field(default_factory=dict)
    batch_ramps: bool = False
    notes: Figures = field(default_factory=dict)  # what a format carries from line to line

    @property
    def attempt(self) -> Attempt:
        return self.attempts[-1]

    def start_attempt(self) -> None:
        if not self.attempt.is_blank:
            self.attempts.append(Attempt())
            for progress in self.progress.values():
                progress.restart(len(self.attempts) - 1)

    def fail(self, failure: Finding) -> Finding:
        """Add a failure. The first of its kind is kept, unless a later one has more figures."""
        first = self.attempt.failures.setdefault(failure.kind, failure)
        if len(failure.figures) + bool(failure.node) > len(first.figures) + bool(first.node):
            self.attempt.failures[failure.kind] = failure
        return self.attempt.failures[failure.kind]

    def progress_of(self, source: str) -> Progress:
        if source not in self.progress:
            self.progress[source] = Progress()
            self.progress[source].restart(len(self.attempts) - 1)
        return self.progress[source]

    def advance(
        self,
        source: str,
        step: int | None,
        loss: float | None = None,
        lr: float | None = None,
        grad_norm: float | None = None,
        *,
        may_overflow: bool = False,
    ) -> None:
        """Note a step. With `may_overflow`, a bad gradient may be fp16's loss scaling."""
        attempt, progress = self.attempts[-1], self.progress.get(source) or self.progress_of(source)
        attempt.has_steps = True
        # A progress bar is drawn once more, at the same step, after the error that ends the job.
        if step is None or step != progress.step:
            attempt.move_on()
        if loss is not None and not isfinite(loss):
            progress.add_bad(self.line, step, "loss", certain=True)
        elif grad_norm is not None and not isfinite(grad_norm):
            progress.add_bad(self.line, step, "gradient norm", certain=not may_overflow)
        else:
            progress.add(self.line, step, loss, lr)

    def wants_time(self, source: str) -> bool:
        """Whether this step's time is sampled, and so should be passed to `time_step`."""
        return source not in self.step_times or self.step_times[source].wants()

    def time_step(self, source: str, step: int | None, /, **figures: float | None) -> None:
        if known := plausible(figures):
            if source not in self.step_times:
                self.step_times[source] = StepTimes(self.line)
            self.step_times[source].add(step, known)

    def note_printed(self, source: str, name: str, value: float | None) -> None:
        earlier = self.printed.get(name)
        if value and isfinite(value) and not (earlier and earlier.value == value):
            latest = self.printed[name] = Printed(value, self.line, source, len(self.attempts))
            if name == "global_batch" and earlier and earlier.attempt == latest.attempt:
                self.batch_ramps |= earlier.value < value
            lowest, highest = self.printed_range.get(name, (latest, latest))
            self.printed_range[name] = min(lowest, latest), max(highest, latest)

    def total(self, source: str, /, **figures: float | None) -> None:
        """Keep a whole run's speed. The first stands, since an evaluation prints the same words."""
        if known := plausible(figures):
            total = self.totals.setdefault(source, Finding("speed", self.line, source))
            total.figures = known | total.figures

    def peak(self, source: str, /, **figures: float | None) -> None:
        for name, gib in figures.items():
            highest = self.peaks[source].figures.get(name, 0) if source in self.peaks else 0
            if gib and gib > highest and plausible({name: gib}):
                peak = self.peaks.setdefault(source, Finding("memory", self.line, source))
                peak.figures[name], peak.line = gib, self.line


class Format(NamedTuple):
    """How to read one message. Its pattern is tried only where a log holds its phrase."""

    phrase: str
    pattern: str
    read: Callable[[Log, Match], object]
    spans_lines: bool = False  # else the phrase must be one word, and other lines are skipped


def finder(pattern: str) -> Callable[[str], str | None]:
    """A function from a text to the pattern's first group in it."""
    search = re.compile(pattern, re.ASCII).search
    return lambda text: found[1] if (found := search(text)) else None


def before(match: Match) -> str:
    """The end of what precedes a match on its line."""
    start = match.start()
    text = match.string[start - _LOOK_BACK if start > _LOOK_BACK else 0 : start]
    return text.rpartition("\n")[2].rpartition("\r")[2]


def number(text: str | None) -> float | None:
    """Read a number, which may be NaN or infinite. Returns None for any other text."""
    try:
        return None if text is None else float(text.replace(",", ""))
    except ValueError:
        return None


def whole(text: str | None) -> int | None:
    return int(text) if text else None


def plausible(figures: Mapping[str, float | None]) -> Figures:
    """Drop figures outside the measurements file's range, which come from a damaged line."""
    return {
        name: value for name, value in figures.items() if value is not None and 1e-9 < value < 1e15
    }


def significant(value: float) -> float:
    """Round to six digits, to remove the noise of arithmetic. A count stays whole."""
    return value if isinstance(value, int) else float(f"{value:.6g}")
