"""Score the step-time model on published runs: `python -m benchmarks.speed`.

Each run is predicted by constants that were fitted without its organisation. speed_fit.py makes
those predictions, which takes minutes, and saves them.
"""

import json
from collections.abc import Iterator, Sequence
from functools import cache
from statistics import mean, median

from benchmarks.organisations import share_by_organisation, typical_errors
from benchmarks.speed_runs import (
    LEFT_OUT_FILE,
    Run,
    by_organisation,
    factor_missed,
    grouped,
    modern_runs,
    published_runs,
)
from benchmarks.tables import markdown
from matrix.core.setup import Setup
from matrix.plan.estimate.fitted import kind_of_job, relative_error
from matrix.plan.estimate.speed import speed_at

FLAT_MFU = 0.4


@cache
def left_out_ratios() -> dict[str, float]:
    """By a run's id: predicted over published throughput."""
    return json.loads(LEFT_OUT_FILE.read_bytes())


def error(run: Run) -> float:
    return left_out_ratios()[run.id] - 1


def flat_error(run: Run) -> float:
    return run.speed_ratio(_flat_step_seconds) - 1


def _flat_step_seconds(setup: Setup) -> float:
    return speed_at(setup, 1).mfu / FLAT_MFU


def is_in_range(run: Run) -> bool:
    return factor_missed(left_out_ratios()[run.id]) <= relative_error(run.setup)


def kind_rows(runs: Sequence[Run]) -> Iterator[tuple[object, ...]]:
    errors = "Median error", "Mean", "At 40% MFU"
    yield "Jobs", "Organisations", "Runs", *errors, "In range", "In range, by run"
    for kind, some in {"all": runs, **grouped(runs, lambda run: kind_of_job(run.setup))}.items():
        groups = by_organisation(some).values()
        errors = typical_errors(map(error, group) for group in groups)
        flat, _ = typical_errors(map(flat_error, group) for group in groups)
        in_range = share_by_organisation(map(is_in_range, group) for group in groups)
        yield kind, len(groups), len(some), *errors, flat, in_range, mean(map(is_in_range, some))


def organisation_rows(runs: Sequence[Run]) -> Iterator[tuple[object, ...]]:
    yield "Organisation", "Runs", "Median error", "Too fast by", "In range"
    for name, group in by_organisation(runs).items():
        errors, in_range = list(map(error, group)), float(mean(map(is_in_range, group)))
        yield name, len(group), median(map(abs, errors)), median(errors), in_range


def main() -> None:
    runs = published_runs() + modern_runs()
    print(markdown(organisation_rows(runs)), markdown(kind_rows(runs)), sep="\n\n")


if __name__ == "__main__":
    main()
