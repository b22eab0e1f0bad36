"""How far the tuning of one group of jobs has come: what is due next, and what has been won."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import NamedTuple

from matrix.core.setup import Setup
from matrix.plan.measurements.evidence import Evidence
from matrix.plan.measurements.key import SetupKey
from matrix.plan.tuning import policy
from matrix.plan.tuning.jobs import JobGroup
from matrix.plan.tuning.trial import Trial, recorded_trials

# The policy tries a setup twice at most. Any further records are of real runs.
_MOST_TRIES = 2


class Outcome(NamedTuple):
    """What the trials of one setup have shown."""

    setup: Setup
    step_s: float | None  # the best of its tries, since a slower one is the node's fault
    total_gib: float | None
    tries: int
    result: str  # winner, slower, too full, out of memory, hung or failed


class Saving(NamedTuple):
    """What a group's winner saves over its baseline, in all of the group's jobs together."""

    share: float  # of the step time
    hours: float | None = None  # None if a job has no length
    gpu_hours: float | None = None
    cost: float | None = None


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
        used = sum(min(number, _MOST_TRIES) for number in tries.values())
        possible = min(self.most_trials, _MOST_TRIES * len(self.group.candidates))
        return max(possible - used, 0)

    @property
    def has_step_times(self) -> bool:
        return any(trial.step_s for trial in self.trials)

    def first_trials_due(
        self, running: Collection[Setup], refused: Collection[Setup]
    ) -> list[Setup]:
        """List the first-round trials that have not started. These may run side by side."""
        started = {*running, *(trial.setup for trial in self.trials)}
        first = policy.first_trials(self._candidates(refused))
        due = [setup for setup in first if not (setup in started or self.evidence.ran_out(setup))]
        return due[: max(self.trials_left - len(running), 0)]

    def next_trial(self, refused: Collection[Setup]) -> Setup | None:
        """Choose the trial that follows from those so far, if one is left."""
        if not self.trials_left:
            return None
        return policy.next_trial(self._candidates(refused), self.trials)

    def _candidates(self, refused: Collection[Setup]) -> list[Setup]:
        return [setup for setup in self.group.candidates if setup not in refused]

    @cached_property
    def winner(self) -> Trial | None:
        # Runs on other nodes may speak against a setup too, and the solver would then refuse it.
        return policy.winner([t for t in self.trials if self.evidence.has_memory_to_spare(t.setup)])

    @cached_property
    def outcomes(self) -> list[Outcome]:
        """One outcome for each setup that was tried, the fastest first."""
        setups = dict.fromkeys(trial.setup for trial in self.trials)
        return sorted(map(self._outcome, setups), key=lambda outcome: outcome.step_s or inf)

    def _outcome(self, setup: Setup) -> Outcome:
        evidence, tries = self.evidence, [trial for trial in self.trials if trial.setup == setup]
        step_s = min((trial.step_s for trial in tries if trial.step_s), default=None)
        if self.winner and self.winner.setup == setup:
            result = "winner"
        elif evidence.ran_out(setup):
            result = "out of memory"
        elif step_s:
            result = "slower" if evidence.has_memory_to_spare(setup) else "too full"
        elif any(run.cause == "hang" for run in evidence.history(SetupKey.of(setup))):
            result = "hung"
        else:
            result = "failed"
        return Outcome(setup, step_s, evidence.measured_gib(setup), len(tries), result)

    @cached_property
    def baseline(self) -> Outcome | None:
        """What the jobs would have run without tuning: the best estimate that proved to work."""
        working = {o.setup: o for o in self.outcomes if o.result in ("winner", "slower")}
        return next((working[setup] for setup in self.group.candidates if setup in working), None)

    @property
    def saving(self) -> Saving | None:
        winner, baseline = self.winner, self.baseline
        if not (winner and winner.step_s and baseline and baseline.step_s):
            return None
        saved_s = baseline.step_s - winner.step_s
        share = saved_s / baseline.step_s
        steps = [job.steps or 0 for job in self.group.jobs]
        if not all(steps):
            return Saving(share)
        hours = saved_s * sum(steps) / 3600
        gpu_hours = hours * winner.setup.gpus
        return Saving(share, hours, gpu_hours, self.group.cost_of(gpu_hours))
