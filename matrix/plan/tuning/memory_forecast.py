"""Forecast whether a candidate fits, from the trials so far.

The memory estimate is taken to miss every layout of one job by about the same unknown factor.
Each trial that fits, runs out or reports its peak makes some factors likelier than others.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import log, prod
from statistics import NormalDist

from matrix.core.setup import Setup
from matrix.plan.estimate.memory import estimate_memory
from matrix.plan.measurements.evidence import TIGHT_ABOVE
from matrix.plan.tuning.trial import Trial, as_evidence

# The logarithm of true over estimated memory: before any trial, and for one layout beside others.
_FACTOR = NormalDist(0, 0.2)  # three published peaks in four are within 20 to 25% of the estimate
_OWN = NormalDist(0, 0.06)  # assumed
_LOG_FACTORS = [step / 20 for step in range(-30, 31)]
_FLUKE = 0.01  # any trial may mislead, as when another process holds memory on its GPU
_CHANCE_WITHOUT_ESTIMATE = 0.5


class MemoryForecast:
    def __init__(self, trials: Sequence[Trial]) -> None:
        self._evidence = as_evidence(trials)
        usable = [trial for trial in trials if trial.setup.can_estimate and not trial.has_failed]
        weights = [
            _FACTOR.pdf(factor) * prod(_FLUKE + _likelihood(trial, factor) for trial in usable)
            for factor in _LOG_FACTORS
        ]
        total = sum(weights)
        self._chances = [weight / total for weight in weights]  # of each of _LOG_FACTORS

    def chance_to_fit(self, setup: Setup) -> float:
        """Find the chance that a setup runs with memory to spare."""
        if self._evidence.ran_out(setup):
            return 0
        if self._evidence.ran(setup):
            return 1
        if not setup.can_estimate:
            return _CHANCE_WITHOUT_ESTIMATE
        room = log(TIGHT_ABOVE) - _log_share(setup)
        pairs = zip(self._chances, _LOG_FACTORS, strict=True)
        return sum(chance * _OWN.cdf(room - factor) for chance, factor in pairs)


def _likelihood(trial: Trial, log_factor: float) -> float:
    """Find how likely a trial's outcome is, if the estimate misses by this factor."""
    log_share = _OWN + _log_share(trial.setup) + log_factor
    chance_to_run = log_share.cdf(0)  # a share of 1 is the whole GPU
    if trial.out_of_memory:
        return 1 - chance_to_run
    return log_share.pdf(log(trial.memory_share)) if trial.memory_share else chance_to_run


@lru_cache(maxsize=4096)
def _log_share(setup: Setup) -> float:
    """Estimate the logarithm of the share of its GPU that a setup fills."""
    memory = estimate_memory(setup)
    return log(memory.total_gib / memory.capacity_gib)
