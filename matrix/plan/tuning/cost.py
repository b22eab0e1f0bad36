"""What the trials will cost, before any of them starts."""

from collections.abc import Sequence
from typing import NamedTuple

from matrix.core.job import Job
from matrix.plan.spec.types import Spec
from matrix.plan.tuning.jobs import JobGroup
from matrix.plan.tuning.progress import Progress
from matrix.text.numbers import HOUR, about
from matrix.text.problem import Problem

START_UP_MIN = 5  # assumed: from a trial's allocation to its first step


class TrialsCost(NamedTuple):
    """What a group's remaining trials will take, if all of them are needed."""

    group: JobGroup
    trials: int
    steps: int
    gpu_hours: float | None  # None without an estimate
    most_gpu_hours: float  # if each ran into its time limit

    @property
    def cost(self) -> float | None:
        return None if self.gpu_hours is None else self.group.cost_of(self.gpu_hours)

    def to_json(self) -> dict[str, object]:
        return {
            "jobs": [job.name for job in self.group.jobs],
            "candidates": len(self.group.candidates),
            "trials": self.trials,
            "steps": self.steps,
            "gpu_hours": self.gpu_hours,
            "most_gpu_hours": self.most_gpu_hours,
            "cost": self.cost,
        }


def trials_cost(progress: Progress, first_trial: Job) -> TrialsCost:
    """Estimate the cost of a group's remaining trials, taking each to last as long as the first."""
    trials, speed = progress.trials_left, first_trial.speed
    limit_hours = (first_trial.time_limit_min or 0) / HOUR
    gpu_hours = None
    if speed and speed.hours:
        gpu_hours = trials * first_trial.gpus * min(speed.hours + START_UP_MIN / HOUR, limit_hours)
    most_gpu_hours = trials * first_trial.gpus * limit_hours
    return TrialsCost(progress.group, trials, first_trial.steps or 0, gpu_hours, most_gpu_hours)


def check_budget(spec: Spec, costs: Sequence[TrialsCost]) -> list[Problem]:
    """Report trials whose estimated GPU-hours are over the spec's budget."""
    total = sum(cost.gpu_hours or 0 for cost in costs)
    if not spec.budget or total <= spec.budget:
        return []
    message = (
        f"the trials take an estimated {about(total, 3)} GPU-hours, "
        f"over the budget of {spec.budget:,}"
    )
    hint = "raise budget, lower --trials, or select fewer jobs"
    return [Problem("budget", "error", message, spec.where.get("budget"), hint=hint)]
