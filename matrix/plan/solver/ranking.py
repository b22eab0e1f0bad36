"""Which of several setups `auto` takes: by estimated speed, by simplicity, and by measurement."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import takewhile
from typing import NamedTuple

from matrix.core.setup import Setup
from matrix.plan.estimate.memory import estimate_memory
from matrix.plan.estimate.speed import step_seconds
from matrix.plan.measurements.evidence import Evidence

TOO_CLOSE = 0.02  # the estimate cannot tell step times apart that differ by less
_CROWDED = 0.75  # of a GPU's memory; with less in use, more to spare is of no value


class Preference(NamedTuple):
    """What decides between layouts that are too close to tell, in order. Less is better."""

    recomputed_share: float
    axes: int
    has_uneven_stages: bool
    memory_share: float
    complexity: tuple[int, ...]


# Why a layout lost, for each field of a Preference.
TIE_REASONS = ("more recompute", "more axes", "uneven stages", "less memory to spare", "no simpler")


def cost(setup: Setup) -> float:
    """Estimate the GPU-seconds for one sample, rounded so that a float's last bits never decide."""
    if not setup.can_estimate:
        return 0
    return float(f"{step_seconds(setup) * setup.gpus / setup.global_batch:.9e}")


def preference(setup: Setup) -> Preference:
    memory, layout = estimate_memory(setup), setup.training
    return Preference(
        recomputed_share=setup.recomputed_share,
        axes=len(layout.used_axes),
        has_uneven_stages=not setup.has_even_stages,
        memory_share=round(max(memory.total_gib / memory.capacity_gib, _CROWDED), 2),
        complexity=layout.complexity,
    )


def preferred(setups: Iterable[Setup]) -> Setup:
    """Take the fastest by estimate, unless another is too close to tell and simpler."""
    return preferred_of_sorted(iter(sorted(setups, key=cost)))


def preferred_of_sorted(fastest_first: Iterator[Setup]) -> Setup:
    """Choose as `preferred` does from sorted setups, reading only those too close to tell."""
    first = next(fastest_first)
    limit = cost(first) * (1 + TOO_CLOSE)
    close = {first.training: first}  # each layout, at its best micro batch
    for setup in takewhile(lambda setup: 0 < cost(setup) <= limit, fastest_first):
        close.setdefault(setup.training, setup)
    return min(close.values(), key=preference) if len(close) > 1 else first


def follow_measurements(
    chosen: Setup, measured: Mapping[Setup, float], evidence: Evidence
) -> Setup:
    """Take the fastest of the `measured` setups, each with its step time, in place of `chosen`.

    If `chosen` never ran, it stays only when it should be faster even at the slow end of its range.
    So one recorded run of a poor layout does not hold `auto` to that layout.
    """
    fastest = min(measured, key=lambda setup: (measured[setup], setup != chosen), default=chosen)
    if fastest == chosen or evidence.step_seconds(chosen):
        return fastest
    if not chosen.can_estimate:
        return chosen
    calibrated = evidence.speed(chosen, steps=None, price_per_gpu_hour=None)
    slow_end_s = max(calibrated.step_s * (1 + calibrated.error), step_seconds(chosen))
    return chosen if slow_end_s < measured[fastest] else fastest


def smallest(setups: Iterable[Setup]) -> Setup:
    """Take the one that needs the least memory."""
    return min(setups, key=lambda s: (estimate_memory(s).total_gib, s.training.complexity))
