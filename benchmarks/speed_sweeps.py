"""In published sweeps, how much slower than the fastest layout is the one that `auto` takes?

Run: python -m benchmarks.speed_sweeps
"""

from collections.abc import Iterable, Sequence
from statistics import mean, median

from benchmarks.speed_runs import (
    Run,
    by_source,
    grouped,
    modern_runs,
    playbook_runs,
    published_runs,
)
from benchmarks.tables import markdown
from matrix.core.setup import Setup
from matrix.plan.estimate.memory import fits
from matrix.plan.solver.ranking import preferred

FEWEST_LAYOUTS = 3
Group = Sequence[Run]


def layout_sweeps() -> dict[str, list[Group]]:
    """Each group is one job's runs in several layouts."""
    sources = by_source(published_runs() + modern_runs())
    return {
        "Ultra-Scale Playbook": _jobs(playbook_runs()),
        "BLOOM": _jobs(sources["bloom"]),
        "SimuMax": _jobs(sources["simumax"]),
        "Lucie": _jobs(sources["lucie"]),
    }


def _jobs(runs: Iterable[Run]) -> list[Group]:
    def job(run: Run) -> object:
        return run.setup.model, run.setup.seq_len, run.setup.gpus, run.setup.global_batch

    return [group for group in grouped(runs, job).values() if len(group) >= FEWEST_LAYOUTS]


def slowdowns(group: Group) -> dict[Setup, float]:
    """Find how much slower each layout is than the fastest. Its repeats are averaged."""
    repeats = grouped(group, lambda run: run.setup)
    seconds = {setup: mean(run.seconds for run in runs) for setup, runs in repeats.items()}
    return {setup: own / min(seconds.values()) - 1 for setup, own in seconds.items()}


def chosen_by_auto(group: Group) -> Setup:
    """All of a group's layouts ran, but `auto` takes one that is estimated to fit, if any is."""
    setups = [run.setup for run in group]
    return preferred(list(filter(fits, setups)) or setups)


def table() -> str:
    rows = [("Sweep", "Jobs", "Runs", "Mean", "Median", "Worst", "A median layout")]
    for name, groups in layout_sweeps().items():
        chosen = [slowdowns(group)[chosen_by_auto(group)] for group in groups]
        usual = mean(median(slowdowns(group).values()) for group in groups)
        figures = mean(chosen), median(chosen), max(chosen), usual
        rows.append((name, len(groups), sum(map(len, groups)), *figures))
    return markdown(rows)


if __name__ == "__main__":
    print(table())
