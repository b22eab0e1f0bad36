"""In published sweeps, how much slower than the fastest layout is the one that `auto` takes?

Run: python -m benchmarks.speed_sweeps
"""

from collections.abc import Callable, Iterable, Sequence
from statistics import mean, median

from benchmarks.a100_sweep import trials
from benchmarks.speed_runs import (
    Run,
    by_source,
    grouped,
    modern_runs,
    percent_cells,
    playbook_runs,
    published_runs,
)
from matrix.plan.estimate.memory import fits
from matrix.plan.solver.ranking import preferred

FEWEST_LAYOUTS = 3
Group = Sequence[Run]


def sweeps() -> dict[str, list[Group]]:
    """Each group is one job's runs in several layouts."""
    sources = by_source(published_runs() + modern_runs())
    return {
        "Ultra-Scale Playbook": _groups(playbook_runs(), _same_job),
        "Aleph Alpha": _groups(aleph_alpha_runs(), lambda run: (_same_job(run), run.note)),
        "Lucie": _groups(sources["lucie"], _same_job),
        # These two vary the batch with the layout.
        "BLOOM": [sources["bloom"]],
        "SimuMax": _groups(sources["simumax"], lambda run: (run.setup.model, run.setup.seq_len)),
        # It has one layout for each number of GPUs, so those are compared, by the GPU.
        "llm-foundry": _groups(
            sources["mpt"], lambda run: (run.setup.model, run.setup.seq_len, run.setup.node.gpu)
        ),
    }


def aleph_alpha_runs() -> list[Run]:
    return [
        Run(f"aleph-{number}", False, ((setup, 1),), step_s, "fused norm" * fused_norm)
        for number, (setup, step_s, fused_norm) in enumerate(trials(), 1)
        if step_s
    ]


def _same_job(run: Run) -> object:
    return run.setup.model, run.setup.seq_len, run.setup.gpus, run.setup.global_batch


def _groups(runs: Iterable[Run], key: Callable[[Run], object]) -> list[Group]:
    return [group for group in grouped(runs, key).values() if len(group) >= FEWEST_LAYOUTS]


def _slowdowns(group: Group) -> list[float]:
    costs = [run.seconds * run.setup.gpus / run.setup.global_batch for run in group]
    return [cost / min(costs) - 1 for cost in costs]


def chosen_slowdown(group: Group, *, must_fit: bool = False) -> float:
    """Repeats of one layout are averaged. All ran, but not all are judged to fit with a margin."""
    setups = [run.setup for run in group]
    chosen = preferred([setup for setup in setups if not must_fit or fits(setup)] or setups)
    pairs = zip(setups, _slowdowns(group), strict=True)
    return mean(slowdown for setup, slowdown in pairs if setup == chosen)


def main() -> None:
    print("| Sweep | Groups | Runs | Mean | Median | Worst | Mean of `fits` | A median layout |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for name, groups in sweeps().items():
        chosen = [chosen_slowdown(group) for group in groups]
        fitting = mean(chosen_slowdown(group, must_fit=True) for group in groups)
        usual = mean(median(_slowdowns(group)) for group in groups)
        cells = percent_cells([mean(chosen), median(chosen), max(chosen), fitting, usual])
        print(f"| {name} | {len(groups)} | {sum(map(len, groups))} | {cells} |")


if __name__ == "__main__":
    main()
