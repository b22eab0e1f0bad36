"""Score the step-time model against published runs, as Markdown.

Run: python -m benchmarks.speed [--left-out]
`--left-out` refits without each fitted source in turn. That takes minutes, and the `bench` extra.
"""

import sys
from collections.abc import Mapping, Sequence
from statistics import mean, median

from benchmarks.speed_runs import (
    Run,
    by_source,
    median_error,
    modern_runs,
    percent_cells,
    published_runs,
)
from matrix.core.setup import Setup
from matrix.plan.estimate.fitted import relative_error
from matrix.plan.estimate.speed import speed_at, step_seconds

FLAT_MFU = 0.4
# NVIDIA's BERT on 1, 4, 16 and 64 DGX-2H, and Llama 2 70B.
WHOLE_RUNS = ("bert19-060", "bert19-061", "bert19-062", "bert19-063", "llama2-003")

Ratios = Mapping[str, float]  # by a run's id: predicted over published throughput


def flat_step_seconds(setup: Setup) -> float:
    return speed_at(setup, 1).mfu / FLAT_MFU


def is_in_range(run: Run) -> bool:
    ratio = run.speed_ratio(step_seconds)
    return max(ratio, 1 / ratio) <= 1 + relative_error(run.setup)


def print_sources(title: str, runs: Sequence[Run], columns: Mapping[str, Ratios]) -> None:
    def errors(group: Sequence[Run]) -> list[float]:
        return [median_error(ratios[run.id] for run in group) for ratios in columns.values()]

    print(f"\n| {title} | Runs | {' | '.join(columns)} | In range | Bias |")
    print("|---|" + "--:|" * (len(columns) + 3))
    sources = by_source(runs)
    for name, group in (sources | {"**all runs**": runs}).items():
        bias = median(run.speed_ratio(step_seconds) for run in group) - 1
        cells = f"{percent_cells(errors(group))} | {mean(map(is_in_range, group)):.0%}"
        print(f"| {name} | {len(group)} | {cells} | {bias:+.0%} |")
    for average in (median, mean):
        cells = percent_cells(map(average, zip(*map(errors, sources.values()), strict=True)))
        print(f"| **{average.__name__} of sources** | | {cells} | | |")


def print_runs(runs: Sequence[Run]) -> None:
    print("\n| Run | GPUs | Published seconds | Estimated throughput |\n|---|--:|--:|--:|")
    for run in runs:
        error = run.speed_ratio(step_seconds) - 1
        print(f"| {run.id} | {run.setup.gpus} | {run.seconds:,.1f} | {error:+.1%} |")


def main() -> None:
    dense, modern = published_runs(), modern_runs()
    runs = dense + modern
    columns = {
        "Shipped": {run.id: run.speed_ratio(step_seconds) for run in runs},
        "As `generic`": {run.id: run.as_generic().speed_ratio(step_seconds) for run in runs},
        "Flat 40% MFU": {run.id: run.speed_ratio(flat_step_seconds) for run in runs},
    }
    if "--left-out" in sys.argv:
        from benchmarks.speed_fit import left_out_ratios

        columns["Left out"] = left_out_ratios(runs)
    print("Median error in throughput. A positive bias means that the estimate is too fast.")
    for name, some in (("Dense", dense), ("Modern", modern)):
        print_sources(f"{name}, fitted", [run for run in some if run.for_fitting], columns)
        print_sources(f"{name}, held out", [run for run in some if not run.for_fitting], columns)
    print_runs([run for run in runs if run.id in WHOLE_RUNS or run.source == "llama3"])


if __name__ == "__main__":
    main()
