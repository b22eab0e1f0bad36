"""How far the tuning of one group of jobs has come: what is due next, and what has been won."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from matrix.core.setup import Setup
from matrix.plan.measurements.evidence import Evidence
from matrix.plan.tuning.jobs import JobGroup
from matrix.plan.tuning.policy import first_trials, next_trial, winner
from matrix.plan.tuning.trial import Trial, recorded_trials

# The policy tries a setup twice at most. Any further records are of real runs.
_MOST_TRIES = 2


class Saving(NamedTuple):
    """What a group's winner saves over the estimate's choice, in all of the group's jobs."""

    share: float  # of the step time
    hours: float | None  # None if a job has no length
    gpu_hours: float | None
    cost: float | None


@dataclass(frozen=True)
class Progress:
    group: JobGroup
    evidence: Evidence
    most_trials: int

    @cached_property
    def trials(self) -> list[Trial]:
        return recorded_trials(self.group.space, self.evidence)

    @property
    def trials_left(self) -> int:
        tries = Counter(trial.setup for trial in self.trials)
        most = min(self.most_trials, _MOST_TRIES * len(self.group.candidates))
        return max(most - sum(min(number, _MOST_TRIES) for number in tries.values()), 0)

    @property
    def has_only_failures(self) -> bool:
        return all(trial.has_failed for trial in self.trials)

    def untried_first(self, running: Collection[Setup], refused: Collection[Setup]) -> list[Setup]:
        """Those of the first trials, which may run side by side, that are still due."""
        known = {*running, *(trial.setup for trial in self.trials)}
        first = first_trials([setup for setup in self.group.candidates if setup not in refused])
        due = [setup for setup in first if not (setup in known or self.evidence.ran_out(setup))]
        return due[: max(self.trials_left - len(running), 0)]

    def next(self, refused: Collection[Setup]) -> Setup | None:
        """The trial that follows from those so far, if one is left."""
        candidates = [setup for setup in self.group.candidates if setup not in refused]
        return next_trial(candidates, self.trials) if self.trials_left else None

    @cached_property
    def winner(self) -> Trial | None:
        # Runs on other nodes may speak against a setup too, and the solver would then refuse it.
        return winner([t for t in self.trials if self.evidence.has_memory_to_spare(t.setup)])

    def step_s(self, setup: Setup) -> float | None:
        """The best of a setup's measured step times, since a slower one is the node's fault."""
        return min((t.step_s for t in self.trials if t.setup == setup and t.step_s), default=None)

    def saving(self, price_per_gpu_hour: float | None) -> Saving | None:
        """None unless both the winner and the estimate's choice were timed."""
        before_s = self.step_s(self.group.candidates[0])
        if not (before_s and self.winner and self.winner.step_s):
            return None
        saved_s, steps = before_s - self.winner.step_s, [job.steps or 0 for job in self.group.jobs]
        if not all(steps):
            return Saving(saved_s / before_s, None, None, None)
        hours = saved_s * sum(steps) / 3600
        gpu_hours = hours * self.winner.setup.gpus
        cost = None if price_per_gpu_hour is None else gpu_hours * price_per_gpu_hour
        return Saving(saved_s / before_s, hours, gpu_hours, cost)
