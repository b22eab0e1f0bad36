"""Find the cheapest run of a solved matrix that is estimated to end within a deadline."""

from collections.abc import Sequence
from typing import NamedTuple

from matrix.core.job import Job
from matrix.plan.solver.solution import Spend, complete_runs


class DeadlineRuns(NamedTuple):
    """The runs worth naming for a deadline. Each is None if no run qualifies."""

    cheapest: Spend | None  # of those whose estimate is within the deadline
    cheapest_safe: Spend | None  # of those within it even at the slow end of their range
    fastest: Spend | None  # of all, within the deadline or not


def runs_for_deadline(jobs: Sequence[Job], hours: float) -> DeadlineRuns:
    """Compare the runs that have every phase, fit in memory, and have an estimate of time."""
    runs = [run for run in complete_runs(jobs) if not any(map(_runs_out_of_memory, run.jobs))]
    return DeadlineRuns(
        cheapest=_cheapest([run for run in runs if run.hours <= hours]),
        cheapest_safe=_cheapest([run for run in runs if run.hours * (1 + run.error) <= hours]),
        fastest=min(runs, key=lambda run: run.hours, default=None),
    )


def _runs_out_of_memory(job: Job) -> bool:
    return job.memory is not None and job.memory.verdict == "oom"


def _cheapest(runs: Sequence[Spend]) -> Spend | None:
    """Find the run that costs the least money, or the fewest GPU-hours if any has no price."""
    if all(run.cost is not None for run in runs):
        return min(runs, key=lambda run: (run.cost, run.hours), default=None)
    return min(runs, key=lambda run: (run.gpu_hours, run.hours), default=None)
