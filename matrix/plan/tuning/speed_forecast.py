"""Forecast each candidate's step time from the trials so far.

The estimate is taken to miss similar layouts by similar factors: log(measured / estimated) is a
Gaussian process over the logarithms of the layout's sizes. docs/tuning.md describes the method.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import dist, exp, log, log2, sqrt
from statistics import NormalDist, median_low
from typing import NamedTuple

from matrix.core.layout import CHOICES
from matrix.core.setup import Setup
from matrix.plan.estimate.speed import step_seconds
from matrix.plan.tuning.trial import Trial

# Standard deviations of log(measured / estimated), by cause.
_SITE = 0.5  # the same for every layout
_TREND = 0.06  # for each doubling of a size
_NEIGHBOURHOOD = 0.1  # shared by layouts within about _REACH doublings of each other
_OWN = 0.05  # of one layout alone
_NOISE = 0.03  # between two trials of one layout
_REACH = 1.5
_USUAL_MISS = 0.15  # a trial that is slower than the rest by more may have had a slow node


class Miss(NamedTuple):
    """How far the estimate was from one trial's step time."""

    setup: Setup
    log_ratio: float  # log(measured / estimated)
    excess: float  # by how much that exceeds what the other trials make plausible; usually 0


class SpeedForecast:
    """A normal distribution for the logarithm of any setup's step time."""

    def __init__(self, trials: Sequence[Trial]) -> None:
        # One entry for each observation: its setup, its row of the covariance's Cholesky factor,
        # and how many standard deviations it lay from the forecast that the earlier ones gave.
        self._setups: list[Setup] = []
        self._rows: list[list[float]] = []
        self._surprises: list[float] = []
        for miss in misses(trials):
            self._observe(miss.setup, miss.log_ratio, noise=_NOISE + miss.excess)

    def log_step_s(self, setup: Setup) -> NormalDist:
        return self._miss(setup) + _log_estimate(setup)

    def _miss(self, setup: Setup) -> NormalDist:
        weights = self._weights(setup)
        variance = _covariance(setup, setup) - _dot(weights, weights)
        return NormalDist(_dot(weights, self._surprises), sqrt(variance))

    def _observe(self, setup: Setup, log_ratio: float, noise: float) -> None:
        expected = self._miss(setup)
        deviation = sqrt(expected.variance + noise**2)
        self._rows.append([*self._weights(setup), deviation])
        self._surprises.append((log_ratio - expected.mean) / deviation)
        self._setups.append(setup)

    def _weights(self, setup: Setup) -> list[float]:
        """Find how far each observation's surprise moves this setup's forecast."""
        weights: list[float] = []
        for other, (*earlier, deviation) in zip(self._setups, self._rows, strict=True):
            weights.append((_covariance(setup, other) - _dot(weights, earlier)) / deviation)
        return weights


def misses(trials: Sequence[Trial]) -> list[Miss]:
    """Compare each timed trial with its estimate."""
    timed = [(t.setup, log(t.step_s) - _log_estimate(t.setup)) for t in trials if t.step_s]
    if not timed:
        return []
    plausible = median_low(log_ratio for _, log_ratio in timed) + _USUAL_MISS
    return [Miss(setup, log_ratio, max(log_ratio - plausible, 0)) for setup, log_ratio in timed]


@lru_cache(maxsize=4096)
def _log_estimate(setup: Setup) -> float:
    """Estimate the log of the step time. Without a model, a larger micro batch counts as faster."""
    return log(step_seconds(setup) if setup.can_estimate else 1 + 1 / setup.micro_batch)


@lru_cache(maxsize=4096)
def _position(setup: Setup) -> tuple[float, ...]:
    """Place a setup so that a doubling of a size, or the next choice of a mode, is one step."""
    layout = setup.training
    sizes = (*layout.sizes.values(), setup.micro_batch)
    sharding = CHOICES["sharding"].index(layout.sharding)
    recompute = CHOICES["recompute"].index(layout.recompute)
    return (*map(log2, sizes), sharding, recompute)


def _covariance(first: Setup, second: Setup) -> float:
    here, there = _position(first), _position(second)
    return (
        _SITE**2
        + _TREND**2 * _dot(here, there)
        + _NEIGHBOURHOOD**2 * exp(-((dist(here, there) / _REACH) ** 2) / 2)
        + _OWN**2 * (first == second)
    )


def _dot(first: Sequence[float], second: Sequence[float]) -> float:
    return sum(a * b for a, b in zip(first, second, strict=True))
