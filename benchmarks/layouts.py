"""Compare published layouts with the solver's: `python -m benchmarks.layouts [--rows]`.

For each published run with tp, pp or sharding: is its layout judged to fit, and how much faster
than it, by the same estimate, is the layout that the solver finds for that job?
"""

import sys
from dataclasses import dataclass, replace
from statistics import median

from benchmarks.speed_runs import Run, by_source, published_runs
from matrix import load_spec, select, solve
from matrix.cli.plan_report import layout_words
from matrix.core.setup import Setup
from matrix.plan.estimate.memory import estimate_memory
from matrix.plan.estimate.speed import step_seconds
from matrix.plan.measurements.evidence import Evidence
from matrix.plan.solver.search import Search
from matrix.plan.solver.space import SearchSpace

DISAGREEMENT = 0.2
LLAMA2_70B_GPU_HOURS = 1_720_320  # arXiv:2307.09288
# The runs are recorded under a catalog trainer. These sources' own code is leaner than its default.
RUNTIMES = {
    **dict.fromkeys(("flash2", "llmc", "mpt", "olmo", "tinyllama"), "compiled"),
    **dict.fromkeys(("meg22", "meg24"), "megatron-sp"),
}


@dataclass(frozen=True)
class Comparison:
    run: Run
    chosen: Setup | None

    @property
    def verdict(self) -> str:
        return estimate_memory(self.run.setup).verdict

    @property
    def verdict_with_own_kernels(self) -> str:
        setup = self.run.setup
        runtime = RUNTIMES.get(self.run.source, setup.trainer.runtime)
        return estimate_memory(
            replace(setup, trainer=replace(setup.trainer, runtime=runtime))
        ).verdict

    @property
    def gain(self) -> float | None:
        return step_seconds(self.run.setup) / step_seconds(self.chosen) - 1 if self.chosen else None

    @property
    def disagrees(self) -> bool:
        return self.gain is None or abs(self.gain) > DISAGREEMENT

    @property
    def cause(self) -> str:
        """The first difference that can account for a disagreement."""
        if not self.chosen:
            return "nothing is judged to fit"
        ours, theirs = self.chosen.training, self.run.setup.training
        if self.verdict != "fits" and self.gain < 0:
            return "the published layout is not judged to fit with the margin"
        if ours.recompute != theirs.recompute:
            return f"recompute {ours.recompute}, not {theirs.recompute}"
        if ours.sizes != theirs.sizes:
            return "other tp and pp"
        return "other sharding" if ours.sharding != theirs.sharding else "another micro batch"


def best_layout(setup: Setup) -> Setup | None:
    """The solver's choice for the same model, trainer, hardware, precision and global batch."""
    space = SearchSpace(setup, setup.global_batch, auto=("tp", "pp", "sharding", "recompute"))
    search = Search(space, Evidence())
    return search.best() if search.has_fit else None


def summary(title: str, rows: list[Comparison]) -> str:
    verdicts = [row.verdict for row in rows]
    counts = [len(rows), *map(verdicts.count, ("fits", "tight", "oom"))]
    counts.append(sum(row.verdict_with_own_kernels == "oom" for row in rows))
    gains = [row.gain for row in rows if row.gain is not None]
    cells = [
        title,
        *counts,
        f"{median(gains):+.0%}" if gains else "",
        sum(r.disagrees for r in rows),
    ]
    return f"| {' | '.join(map(str, cells))} |"


def describe(setup: Setup | None) -> str:
    if not setup:
        return "nothing"
    memory = estimate_memory(setup)
    layout = f"{layout_words(setup.training) or 'ddp'} x{setup.micro_batch}"
    return f"{layout} ({memory.total_gib:.0f} of {memory.capacity_gib:.0f} GiB)"


def main() -> None:
    runs = [
        run
        for run in published_runs()
        if layout_words(replace(run.setup.training, recompute="none"))
    ]
    sources = {
        source: [Comparison(run, best_layout(run.setup)) for run in members]
        for source, members in by_source(runs).items()
    }
    everything = [row for rows in sources.values() for row in rows]
    print(
        "| Source | Runs | `fits` | `tight` | `oom` | With its runtime | Median gain | Over 20% |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for source, rows in (*sources.items(), ("**all**", everything)):
        print(summary(source, rows))

    print("\n| Where they differ by over 20%, the solver has | Runs | Sources |\n|---|--:|---|")
    disputed = [row for row in everything if row.disagrees]
    for cause in sorted({row.cause for row in disputed}):
        names = [row.run.source for row in disputed if row.cause == cause]
        print(f"| {cause} | {len(names)} | {', '.join(sorted(set(names)))} |")

    print("\n| Nodes | Layout | GPU-hours | Against 1,720,320 |\n|--:|---|--:|--:|")
    for job in solve(select(load_spec("llama2-70b"), node_types=["DGXA100"])):
        gpu_hours = job.speed.gpu_hours
        change = gpu_hours / LLAMA2_70B_GPU_HOURS - 1
        layout = layout_words(job.training)
        print(f"| {job.nodes} | {layout} | {round(gpu_hours, -4):,.0f} | {change:+.0%} |")

    for row in everything if "--rows" in sys.argv else ():
        if row.disagrees or row.verdict == "oom":
            published = f"{row.run.id} on {row.run.setup.gpus}: {describe(row.run.setup)}"
            print(f"{published} -> {describe(row.chosen)}, {row.gain or 0:+.0%}")


if __name__ == "__main__":
    main()
