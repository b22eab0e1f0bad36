"""Choose the trials of one job, and its winner. The same results always give the same choice."""

from collections import Counter
from collections.abc import Sequence
from math import erfc, exp, log, sqrt
from statistics import NormalDist

from matrix.core.setup import Setup
from matrix.plan.estimate.memory import fits
from matrix.plan.solver.search import family
from matrix.plan.tuning.memory_forecast import MemoryForecast
from matrix.plan.tuning.speed_forecast import SpeedForecast, misses
from matrix.plan.tuning.trial import Trial

FIRST_TRIALS = 3
_BAD_NODE = 0.2  # assumed: the chance that a failed or very slow trial would go well a second time


def first_trials(candidates: Sequence[Setup], count: int = FIRST_TRIALS) -> list[Setup]:
    """Choose the trials to start side by side: the best estimates that fit, and that differ."""
    likely = [setup for setup in candidates[1:] if not setup.can_estimate or fits(setup)]
    distinct: dict[object, Setup] = {}
    for setup in (*candidates[:1], *likely):  # `auto`'s own choice is tried even if it is tight
        distinct.setdefault((family(setup.training), setup.micro_batch), setup)
    alike = [setup for setup in likely if setup not in distinct.values()]
    return [*distinct.values(), *alike][:count]


def next_trial(candidates: Sequence[Setup], trials: Sequence[Trial]) -> Setup | None:
    """Choose the candidate with the largest expected gain, times its chance of working.

    One whose only trial failed, or was far slower than the others, may be chosen a second time,
    since the node may have been at fault. None means that nothing is left to try.
    """
    memory, speed = MemoryForecast(trials), SpeedForecast(trials)
    best = winner(trials)
    tried, suspects = {trial.setup for trial in trials}, _suspects(trials)

    def worth(setup: Setup) -> float:
        chance, forecast = memory.chance_to_fit(setup), speed
        if setup in suspects:
            chance *= _BAD_NODE
            forecast = SpeedForecast([trial for trial in trials if trial.setup != setup])
        if best and best.step_s:
            return chance * _expected_gain(forecast.log_step_s(setup), log(best.step_s))
        # Nothing has worked yet, so the chance of fitting counts for more than speed.
        return chance**2 / exp(forecast.log_step_s(setup).mean)

    untried = (setup for setup in candidates if setup not in tried or setup in suspects)
    return max((s for s in untried if memory.chance_to_fit(s) > 0), key=worth, default=None)


def winner(trials: Sequence[Trial]) -> Trial | None:
    """Find the fastest trial, of the setups that neither ran out nor nearly filled a GPU."""
    too_full = {trial.setup for trial in trials if trial.is_too_full}
    working = (trial for trial in trials if trial.step_s and trial.setup not in too_full)
    return min(working, key=lambda trial: trial.step_s or 0, default=None)


def _suspects(trials: Sequence[Trial]) -> set[Setup]:
    """Find the setups that were tried once, and failed or were far slower than expected."""
    failed = {trial.setup for trial in trials if trial.has_failed}
    slow = {miss.setup for miss in misses(trials) if miss.excess}
    times_tried = Counter(trial.setup for trial in trials)
    return {setup for setup in failed | slow if times_tried[setup] == 1}


def _expected_gain(log_step_s: NormalDist, log_best_s: float) -> float:
    """Find by how much a forecast is expected to beat the best time; a loss counts as 0."""
    lead = (log_best_s - log_step_s.mean) / log_step_s.stdev
    chance_to_win = erfc(-lead / sqrt(2)) / 2  # NormalDist.cdf rounds a small chance to 0
    return log_step_s.stdev * (lead * chance_to_win + NormalDist().pdf(lead))
