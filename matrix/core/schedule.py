"""The learning rate's warm-up and decay: as a spec gives them, and as one job follows them."""

from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from math import cos, pi

DECAYS = ("cosine", "linear", "constant")


@dataclass(frozen=True, slots=True)
class Schedule:
    """A spec's `schedule`."""

    decay: str = "cosine"
    min_lr: Decimal = Decimal(0)
    warmup_steps: int = 0
    warmup_tokens: int = 0

    def __str__(self) -> str:
        warmup = "no warm-up"
        if self.warmup_steps:
            warmup = f"a warm-up of {self.warmup_steps:,} steps"
        elif self.warmup_tokens:
            warmup = f"a warm-up of {self.warmup_tokens:,} tokens"
        if self.decay == "constant":
            return f"{warmup}, then constant"
        return f"{warmup}, then a {self.decay} decay to {float(self.min_lr):g}"


@dataclass(frozen=True, slots=True)
class JobSchedule:
    """A schedule, laid over the step count of one of the jobs that it spans.

    The warm-up is linear in steps, and the decay follows the tokens. A step outside the job is
    counted as if every phase had this job's batch, so it may be a fraction, or negative.
    """

    given: Schedule
    warmup_start: int | None  # where the learning rate leaves 0; None if the job has no warm-up
    peak_step: Fraction  # where the warm-up ends and the decay starts
    end_step: Fraction | None  # where the decay ends; None if the length is not known

    @property
    def decays(self) -> bool:
        return self.given.decay != "constant"

    def learning_rate(self, peak: float, steps_done: int) -> float:
        """The learning rate of the step that follows `steps_done` steps."""
        if self.warmup_start is not None and steps_done < self.peak_step:
            return peak * (steps_done - self.warmup_start) / (self.peak_step - self.warmup_start)
        if not self.decays or self.end_step is None:
            return peak
        progress = float((steps_done - self.peak_step) / (self.end_step - self.peak_step))
        progress = min(max(progress, 0), 1)
        left = (1 + cos(pi * progress)) / 2 if self.given.decay == "cosine" else 1 - progress
        lowest = float(self.given.min_lr)
        return lowest + (peak - lowest) * left
