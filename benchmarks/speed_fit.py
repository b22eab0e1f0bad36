"""Fit the step-time model's constants to published runs, and write them into the package.

Run: python -m benchmarks.speed_fit    (needs the `bench` extra)

It also fits them without each organisation in turn. Those errors set the ranges, and are saved
for benchmarks/speed.py.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, fields, replace
from functools import partial
from statistics import median

import numpy as np
from scipy.optimize import least_squares
from scipy.special import expit, logit

from benchmarks.speed_runs import (
    LEFT_OUT_FILE,
    TUNED,
    Run,
    by_organisation,
    by_source,
    factor_missed,
    grouped,
    modern_runs,
    published_runs,
)
from matrix.core.setup import Setup
from matrix.plan.estimate.fitted import DENSE, FITTED_FILE, Constants, kind_of_job
from matrix.plan.estimate.mfu import kinds_of_run
from matrix.plan.estimate.speed import speed_at, step_seconds

Fit = Mapping[str, Constants]  # by runtime
DEFAULT = "pytorch"  # it serves every runtime that has no constants of its own

ASSUMED = ("launch_s", "softmax_flops", "hidden_tp", "hidden_ep")  # unless a runtime fits them
SHARED = [field.name for field in fields(Constants) if field.name not in ASSUMED]
# These stay below 1.
SHARES = {"sustained", "overlap", "hidden_tp", "hidden_ep"}
SHARES |= {name for name in SHARED if name.endswith("_efficiency")}
# Launch time shows only where the micro batch varies. DeepSpeed runs its user's kernels.
OWN = {
    DEFAULT: SHARED,
    "hf": ["memory_passes"],
    "megatron": ["memory_passes", "launch_s", "softmax_flops"],
    TUNED: ["hidden_tp", "hidden_ep"],
    "nanogpt": ["memory_passes"],
    "nvidia-bert": ["memory_passes", "launch_s"],
    "tf1": ["memory_passes", "launch_s"],
    "torchtitan": ["memory_passes"],
}
# A runtime starts from the default one, or from another's fitted values, with these first guesses.
BASES = {TUNED: "megatron"}
GUESSES = {
    "megatron": {"softmax_flops": 2e15},  # cuDNN runs the softmax beside the products
    TUNED: {"hidden_tp": 0.7, "hidden_ep": 0.7},
}

RUNS_PER_SOURCE = 40  # enough to show its trends
LONE_RUN_DISCOUNT = 2  # a source of n runs weighs n / (n + 2), so that one figure decides little
TYPICAL_MISS = 0.05  # a larger miss counts linearly, not squared
PULL = 0.04  # towards the first guess: a factor of e costs as much as a source missed by 4%
COVERAGE = 0.75  # the share of runs that the range in `plan` holds
FEWEST_SOURCES = 2  # to call a GPU or a model family tested, for a kind of job
FEWEST_RUNS = 3  # to call an MFU usual


def _best_shifts(runs: Iterable[Run], start: np.ndarray | None = None) -> np.ndarray:
    """Least squares on the logarithm of throughput, with the sources weighted alike."""
    sample, weights = [], []
    for group in by_source(run for run in runs if run.for_fitting).values():
        chosen = group[:: -(-len(group) // RUNS_PER_SOURCE)]
        weight = 1 / (len(chosen) + LONE_RUN_DISCOUNT)
        for run in chosen:
            # Counting a run as generic too makes that a middle default, but not of cuDNN's kernels.
            setup = run.setup
            is_cudnn = "megatron" in setup.trainer.runtime and setup.training.attention == "flash"
            versions = [run] if is_cudnn else [run, run.as_generic()]
            sample += versions
            weights += [weight / len(versions)] * len(versions)

    def residuals(shifts: np.ndarray) -> np.ndarray:
        step_time = partial(_step_seconds, _shifted_constants(shifts))
        misses = np.log([run.speed_ratio(step_time) for run in sample])
        softened = misses * np.sqrt(2 / (1 + np.hypot(1, misses / TYPICAL_MISS)))
        return np.concatenate([np.sqrt(weights) * softened, PULL * shifts])

    if start is None:
        start = np.zeros(sum(map(len, OWN.values())))
    return least_squares(residuals, start, ftol=1e-3).x


def left_out_ratios(runs: Sequence[Run]) -> dict[str, float]:
    """By id: predicted over published throughput, by a fit without the run's organisation."""
    ratios, whole = {}, _best_shifts(runs)
    for name, group in by_organisation(runs).items():
        others = (run for run in runs if run.organisation != name)
        shifts = _best_shifts(others, whole) if any(run.for_fitting for run in group) else whole
        step_time = partial(_step_seconds, _shifted_constants(shifts))
        ratios |= {run.id: run.speed_ratio(step_time) for run in group}
    return ratios


def _step_seconds(fit: Fit, setup: Setup) -> float:
    return step_seconds(setup, fit.get(setup.trainer.runtime) or fit[DEFAULT])


def _shifted_constants(shifts: np.ndarray) -> Fit:
    """First guesses, moved. A runtime without runs stays as it starts."""
    remaining, fit = iter(shifts), {}
    for runtime, names in OWN.items():
        base = fit.get(BASES.get(runtime, DEFAULT), Constants())
        start = replace(base, **GUESSES.get(runtime, {}))
        moved = {name: _shift(name, getattr(start, name), next(remaining)) for name in names}
        fit[runtime] = replace(start, **moved)
    return fit


def _shift(name: str, value: float, by: float) -> float:
    return float(expit(logit(value) + by) if name in SHARES else value * np.exp(by))


def covering_error(runs: Sequence[Run], ratios: Mapping[str, float]) -> float:
    """Find the least e for which x / (1 + e) to x (1 + e) holds three runs in four.

    Each organisation counts alike, but for those with very few runs.
    """
    groups = by_organisation(runs).values()
    errors = [factor_missed(ratios[run.id]) for group in groups for run in group]
    weights = [1 / (len(group) + LONE_RUN_DISCOUNT) for group in groups for _ in group]
    return float(np.quantile(errors, COVERAGE, weights=weights, method="inverted_cdf"))


def by_kind(runs: Iterable[Run]) -> dict[str, list[Run]]:
    return grouped(runs, lambda run: kind_of_job(run.setup))


def ranges(runs: Sequence[Run], ratios: Mapping[str, float]) -> dict[str, dict[str, object]]:
    """For each kind of job: its error, and the GPUs and model families that several sources ran."""
    # Every kind's estimate has a dense model's terms, however well its few sources happen to agree.
    least = covering_error(by_kind(runs)[DENSE], ratios)
    return {
        kind: {
            "error": max(covering_error(some, ratios), least),
            "gpus": _widespread(some, lambda run: run.setup.node.gpu.series),
            "families": _widespread(some, lambda run: run.setup.model.family),
        }
        for kind, some in by_kind(runs).items()
    }


def _widespread(runs: Sequence[Run], label: Callable[[Run], str]) -> list[str]:
    sources = Counter(name for group in by_source(runs).values() for name in set(map(label, group)))
    return sorted(name for name, count in sources.items() if count >= FEWEST_SOURCES)


def _usual_mfu(runs: Sequence[Run]) -> dict[str, dict[str, float]]:
    kinds: dict[str, list[float]] = {}
    for run in runs:
        if len(run.phases) > 1:
            continue
        setup, steps = run.phases[0]
        for kind in kinds_of_run(setup.model, setup.node.gpu, setup.training.precision, None):
            kinds.setdefault(kind, []).append(speed_at(setup, run.seconds / steps).mfu)
    return {
        kind: {"runs": len(mfus), "lowest": min(mfus), "median": median(mfus), "highest": max(mfus)}
        for kind, mfus in sorted(kinds.items())
        if len(mfus) >= FEWEST_RUNS
    }


def _rounded(data):
    if isinstance(data, dict):
        return {key: _rounded(value) for key, value in data.items()}
    return float(f"{data:.3g}") if isinstance(data, float) else data


def main() -> None:
    runs = published_runs() + modern_runs()
    fit, ratios = _shifted_constants(_best_shifts(runs)), left_out_ratios(runs)
    shared = asdict(fit.pop(DEFAULT))
    fitted = {
        "constants": shared,
        "runtimes": {
            runtime: {name: value for name, value in asdict(own).items() if value != shared[name]}
            for runtime, own in fit.items()
        },
        "ranges": ranges(runs, ratios),
        "mfu": _usual_mfu(runs),
    }
    FITTED_FILE.write_text(json.dumps(_rounded(fitted), indent=2) + "\n", encoding="utf-8")
    LEFT_OUT_FILE.write_text(json.dumps(_rounded(ratios), indent=0) + "\n", encoding="utf-8")
    print(f"wrote {FITTED_FILE} and {LEFT_OUT_FILE}")


if __name__ == "__main__":
    main()
