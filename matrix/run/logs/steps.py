"""What a trainer's steps add up to, in constant memory: their speed, loss and learning rate."""

from collections import Counter, deque
from dataclasses import dataclass
from math import isfinite
from random import Random
from statistics import fmean, median

from matrix.text.limits import MAX_LOSS_POINTS, MAX_STEP_SAMPLES

Figures = dict[str, float]

# nanoGPT's own figure. A short run gives up at most half of its reports.
_WARM_UP_REPORTS = 5
_RECENT_REPORTS = 50
# Under fp16 a step overflows now and then, and is skipped. This many are no such accident.
_PERSISTENT_REPORTS = 3
_PERSISTENT_SHARE = 0.1


class StepTimes:
    """The speed of a run's steps: warm-up skipped, the median taken, in constant memory."""

    def __init__(self, line: int) -> None:
        self.line = line
        self.reports = 0
        self._steps: set[int] = set()
        self._samples: list[Figures] = []
        self._random = Random(0)  # the same log must give the same figures

    def add(self, step: int | None, figures: Figures) -> None:
        """Add a step's figures. An early step counts once, however many ranks print it."""
        if step is not None:
            if step in self._steps:
                return
            if len(self._steps) < MAX_STEP_SAMPLES:
                self._steps.add(step)
        self.reports += 1
        if len(self._samples) < MAX_STEP_SAMPLES:
            self._samples.append(figures)
        else:
            self._samples[self._random.randrange(_WARM_UP_REPORTS, MAX_STEP_SAMPLES)] = figures

    def wants(self) -> bool:
        """Whether to `add` the next report. If not it is only counted, which saves parsing it."""
        # Reservoir sampling, past the warm-up: unlike every n-th step, it cannot beat in time
        # with a periodic evaluation.
        if self._random.random() * self.reports < MAX_STEP_SAMPLES:
            return True
        self.reports += 1
        return False

    @property
    def skipped(self) -> int:
        return min(_WARM_UP_REPORTS, self.reports // 2)

    @property
    def only_warm_up(self) -> bool:
        return self.reports == 1 and self._steps in ({0}, {1})

    def medians(self) -> Figures:
        """Each figure's median, and the first one's `spread`: its relative median deviation."""
        columns: dict[str, list[float]] = {}
        for sample in self._samples[self.skipped :]:
            for name, value in sample.items():
                columns.setdefault(name, []).append(value)
        medians = {name: median(values) for name, values in columns.items()}
        name, values = next(iter(columns.items()))
        if len(values) > 1:
            medians["spread"] = median(abs(value / medians[name] - 1) for value in values)
        return medians


@dataclass(slots=True)
class BadSteps:
    """Reports whose loss or gradient norm is NaN or infinite."""

    line: int  # of the first
    step: int | None
    what: str  # "loss" or "gradient norm"
    reports: int = 0
    certain: bool = False  # fp16's loss scaling cannot explain them


@dataclass(slots=True)
class ZeroLearningRate:
    """The latest reports, in all of which the learning rate is 0."""

    line: int  # of the first
    step: int | None
    reports: int = 0


class Progress:
    """How far one trainer got, and with what loss. Attempts are joined by their steps."""

    def __init__(self) -> None:
        self.step: int | None = None  # the latest
        self.last_line = 0  # of the latest loss
        self.planned: int | None = None  # the last step, by the trainer's own word
        self.exits_early = False  # it was told to exit before that step
        self.interval = 1  # steps from one report to the next
        self.steps_run: Counter[int] = Counter()  # by attempt
        self.curve: dict[int, float] = {}  # loss by step, thinned out evenly
        self.recent: deque[tuple[int, float]] = deque(maxlen=_RECENT_REPORTS)
        self._losses = 0
        self._stride = 1
        self._attempt = 0
        self.restart(0)

    def restart(self, attempt: int) -> None:
        """Start another attempt. It goes back to a checkpoint, which undoes what went wrong."""
        self._attempt = attempt
        self._furthest = self._lr_step = -1
        self.reports = 0  # of this attempt, with a loss
        self._streak: BadSteps | None = None  # those at the end
        self._all_bad: BadSteps | None = None
        self.highest_lr = 0.0
        self.highest_lr_line = 0
        self._lr = self._largest_lr_rise = 0.0
        self._lr_reports = 0
        self.zero_lr: ZeroLearningRate | None = None

    def add(self, line: int, step: int | None, loss: float | None, lr: float | None) -> None:
        """Add the report of a step that was healthy, or that was skipped."""
        self._reach(step)
        # A progress bar may have told the step already, so the learning rate has its own count.
        if lr is not None and isfinite(lr) and (step is None or step > self._lr_step):
            self._lr_step = self._lr_step if step is None else step
            if self._lr and lr - self._lr > self._largest_lr_rise:
                self._largest_lr_rise = lr - self._lr
            if lr > self.highest_lr:
                self.highest_lr, self.highest_lr_line = lr, line
            self._lr = lr
            self._lr_reports += 1
            if lr:
                self.zero_lr = None
            else:
                self.zero_lr = self.zero_lr or ZeroLearningRate(line, step)
                self.zero_lr.reports += 1
        # A pipeline's stages that have no loss print a negative one.
        if loss is not None and loss >= 0:
            self._streak, self.last_line = None, line
            self.reports += 1
            self._add_loss(self._losses + 1 if step is None else step, loss)

    def add_bad(self, line: int, step: int | None, what: str, *, certain: bool) -> None:
        if not self._reach(step) and self._streak and self._streak.certain >= certain:
            return  # another rank's copy
        self.reports += 1
        self._streak = self._streak or BadSteps(line, step, what)
        self._streak.reports += 1
        if certain:
            self._streak.certain = True
            self._all_bad = self._all_bad or BadSteps(line, step, what, certain=True)
            self._all_bad.reports += 1

    @property
    def bad_steps(self) -> BadSteps | None:
        """The NaN or infinite steps, if the run ends with them or has many."""
        streak, every = self._streak, self._all_bad
        if streak and (streak.certain or streak.reports >= _PERSISTENT_REPORTS):
            return streak
        many = max(_PERSISTENT_REPORTS, _PERSISTENT_SHARE * self.reports)
        return every if every and every.reports >= many else None

    @property
    def final_loss(self) -> float | None:
        return self.recent[-1][1] if self.recent and not self.bad_steps else None

    @property
    def smoothed_loss(self) -> float | None:
        """The mean over the last tenth of the run, which one noisy batch does not move."""
        if self.final_loss is None:
            return None
        last = self.recent[-1][0]
        return fmean(loss for step, loss in self.recent if 0.9 * last <= step <= last)

    @property
    def peak_lr_bound(self) -> float | None:
        """The most that the learning rate's peak can have been, if the reports show that.

        Once it has risen and fallen, the peak was at most one rise above the highest report.
        """
        if self._largest_lr_rise and self._lr < self.highest_lr:
            return self.highest_lr + self._largest_lr_rise
        # A constant learning rate is the peak, unless the attempt began late in a schedule.
        is_constant = self._lr == self.highest_lr and not self._largest_lr_rise
        is_whole = (self.step or 0) <= self._lr_reports * self.interval
        if is_constant and is_whole and self._lr_reports >= _PERSISTENT_REPORTS:
            return self.highest_lr
        return None

    def _reach(self, step: int | None) -> bool:
        """Note the step, and return whether it is further than this attempt had come."""
        if step is None:
            return True
        self.step = step
        if step <= self._furthest:
            return False
        if self._furthest >= 0:
            self.interval = step - self._furthest
        self.steps_run[self._attempt] += self.interval
        self._furthest = step
        return True

    def _add_loss(self, step: int, loss: float) -> None:
        self.recent.append((step, loss))
        if self._losses % self._stride == 0:
            self.curve[step] = loss
            if len(self.curve) > MAX_LOSS_POINTS:
                self.curve = dict(sorted(self.curve.items())[::2])
                self._stride *= 2
        self._losses += 1
