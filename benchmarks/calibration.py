"""Given one published run of a scaling series as a measurement, predict the series' other sizes.

Run: python -m benchmarks.calibration
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import permutations
from statistics import mean, median

from benchmarks.speed_runs import (
    Run,
    StepTime,
    by_source,
    grouped,
    median_error,
    percent_cells,
    published_runs,
)
from matrix.core.setup import Setup
from matrix.plan.estimate.speed import step_seconds

Pair = tuple[Run, Run]  # the measured run, and the one to predict


def scaling_pairs(runs: Iterable[Run]) -> Iterator[Pair]:
    """Runs of one model, length, GPU and layout, on different numbers of GPUs."""

    def series(run: Run) -> object:
        setup = run.setup
        lengths = tuple(phase.seq_len for phase, _ in run.phases)
        # A note tells variants apart, such as compiled or not, unless it only derives the figure.
        variant = "" if run.note.startswith("from ") else run.note
        return run.source, setup.model, lengths, setup.node.gpu, setup.training, variant

    for members in grouped(runs, series).values():
        yield from ((a, b) for a, b in permutations(members, 2) if a.setup.gpus != b.setup.gpus)


def calibrated_error(pairs: Sequence[Pair], step_time: StepTime = step_seconds) -> float:
    """The median throughput error, once predictions are scaled by measured over predicted."""
    return median_error(
        wanted.speed_ratio(step_time) / measured.speed_ratio(step_time)
        for measured, wanted in pairs
    )


def linear_step_seconds(setup: Setup) -> float:
    """Ideal scaling, up to a factor that calibration supplies."""
    return setup.global_batch * setup.seq_len / setup.gpus


def main() -> None:
    print("| Source | Pairs | Calibrated | Uncalibrated | Linear scaling |")
    print("|---|--:|--:|--:|--:|")
    runs, rows = published_runs(), []
    for source, group in by_source(runs).items():
        if pairs := list(scaling_pairs(group)):
            rows.append(_errors(pairs))
            print(f"| {source} | {len(pairs)} | {percent_cells(rows[-1])} |")
    for average in (median, mean):
        errors = [average(column) for column in zip(*rows, strict=True)]
        print(f"| **{average.__name__} of sources** | | {percent_cells(errors)} |")
    pairs = list(scaling_pairs(runs))
    print(f"| **all pairs** | {len(pairs)} | {percent_cells(_errors(pairs))} |")


def _errors(pairs: Sequence[Pair]) -> tuple[float, float, float]:
    uncalibrated = median_error(wanted.speed_ratio(step_seconds) for _, wanted in pairs)
    return calibrated_error(pairs), uncalibrated, calibrated_error(pairs, linear_step_seconds)


if __name__ == "__main__":
    main()
