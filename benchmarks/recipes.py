"""Compare `auto` with NVIDIA's own layouts for mixtures of experts: `python -m benchmarks.recipes`.

Each of Megatron Bridge's published jobs is solved again with every axis and recompute on auto.
"""

from dataclasses import replace

from benchmarks.speed_runs import Run, by_source, grouped, modern_runs
from benchmarks.tables import markdown
from matrix.cli.plan_report import layout_words
from matrix.core.layout import AXIS_NAMES
from matrix.core.setup import Setup
from matrix.plan.estimate.speed import step_seconds
from matrix.plan.measurements.evidence import Evidence
from matrix.plan.solver.search import Search
from matrix.plan.solver.space import SearchSpace


def bridge_jobs() -> list[Run]:
    """Take the fastest run of each job, since several releases ran the same one."""

    def job(run: Run) -> object:
        setup = run.setup
        return setup.model, setup.node, setup.nodes, setup.training.precision, setup.global_batch

    runs = by_source(modern_runs())["bridgemoe"]
    return [min(same, key=lambda run: run.seconds) for same in grouped(runs, job).values()]


def chosen_for(run: Run) -> Setup:
    setup = replace(run.setup, training=replace(run.setup.training, recompute="none"))
    space = SearchSpace(setup, setup.global_batch, auto=(*AXIS_NAMES, "recompute"))
    return Search(space, Evidence()).best()


def main() -> None:
    rows = [("Run", "Published", "`auto`", "Estimated faster than published by")]
    for run in bridge_jobs():
        chosen = chosen_for(run)
        layouts = (f"{layout_words(s.training)} x{s.micro_batch}" for s in (run.setup, chosen))
        rows.append((run.id, *layouts, run.seconds / step_seconds(chosen) - 1))
    print(markdown(rows))


if __name__ == "__main__":
    main()
