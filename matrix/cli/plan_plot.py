"""Plot how hours and GPU-hours change with the node count, or along a ladder of models."""

from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any

from matrix.cli.formats import check_plot_file, plots
from matrix.cli.options import usage_error
from matrix.cli.output import printable
from matrix.core.point import changes_cost, label
from matrix.plan.estimate.parameters import count_parameters
from matrix.plan.solver.solution import Solution, Spend, complete_runs

Series = dict[str, dict[int, Spend]]  # each line's runs, by their place on the x axis

_MOST_SERIES = 10  # the colours repeat after this
_BAND = {"alpha": 0.15, "linewidth": 0}


def draw(solution: Solution, path: Path) -> bytes:
    check_plot_file(path)
    whole_runs = complete_runs(solution.jobs)
    is_ladder = len({_parameters(run) for run in whole_runs}) > 1
    series = _ladder_series(whole_runs) if is_ladder else _scaling_series(whole_runs)
    if not series:
        hint = "give the spec a model, and every phase steps or tokens"
        raise usage_error("--plot needs estimates of hours", hint)
    if len(series) > _MOST_SERIES:
        message = f"--plot draws at most {_MOST_SERIES} lines, and this sweep has {len(series)}"
        raise usage_error(message, "narrow it with --node-type, --only or --global-batch")

    def fill(time_axes: Any, spend_axes: Any) -> None:
        for index, (name, points) in enumerate(series.items()):
            _line(time_axes, points, "hours", f"C{index}", name)
            _line(spend_axes, points, "gpu_hours", f"C{index}", name)
        (_draw_ladder if is_ladder else _draw_scaling)(time_axes, spend_axes, series)
        time_axes.fill_between([], [], [], color="grey", label="likely range", **_BAND)
        time_axes.set(yscale="log", ylabel="hours", title="Time to train")
        time_axes.legend(frameon=False)
        time_axes.set_yticks(_round_ticks(*time_axes.get_ylim()))
        spend_axes.set(ylabel="GPU-hours", title="GPU-hours")
        for axes in (time_axes, spend_axes):
            axes.yaxis.set_major_formatter(lambda value, _: f"{value:,.10g}")
            axes.minorticks_off()

    title = f"{solution.spec.name}: estimates for a whole run, through all its phases"
    return plots(path, title, 2, fill)


def _parameters(run: Spend) -> int:
    return count_parameters(run.last.setup.model)


def _series_name(run: Spend, without: Container[str] = ()) -> str:
    """A line's name. Runs that differ only in what costs nothing share one."""
    labels = (
        label(key, value)
        for key, value in run.last.point.items()
        if changes_cost(key) and key not in without
    )
    return printable(" ".join((run.last.node_type, *labels)))


def _scaling_series(whole_runs: Sequence[Spend]) -> Series:
    series: Series = {}
    for run in whole_runs:
        series.setdefault(_series_name(run), {}).setdefault(run.last.nodes, run)
    return series


def _ladder_series(whole_runs: Sequence[Spend]) -> Series:
    """One line through the sizes; or one for each node count, if a size runs on several."""
    placed = {(_parameters(run), run.last.node_type, run.last.nodes) for run in whole_runs}
    by_nodes = len({place[:2] for place in placed}) < len(placed)
    series: Series = {}
    for run in whole_runs:
        name = f"{run.last.nodes:,} x " * by_nodes + _series_name(run, ("variant", "model"))
        if series.get(name, {}).get(_parameters(run), run).hours != run.hours:
            name = f"{name} {_rung(run)}"  # a second variant of one size
        series.setdefault(name, {}).setdefault(_parameters(run), run)
    return series


def _rung(run: Spend) -> str:
    return printable(str(run.last.point.get("variant") or run.last.setup.model.name))


def _draw_scaling(time_axes: Any, spend_axes: Any, series: Series) -> None:
    for index, points in enumerate(series.values()):
        colour, nodes = f"C{index}", sorted(points)
        ideal = [_ideal_gpu_hours(points[n], points[nodes[0]]) for n in nodes]
        hours = [gpu_hours / points[n].last.gpus for gpu_hours, n in zip(ideal, nodes, strict=True)]
        time_axes.plot(nodes, hours, "--", color=colour, linewidth=1)
        spend_axes.plot(nodes, ideal, "--", color=colour, linewidth=1)
    time_axes.plot([], [], "--", color="grey", linewidth=1, label="ideal scaling")
    spend_axes.set_ylim(0, None)
    nodes = sorted({n for points in series.values() for n in points})
    ticks = nodes[:: max(len(nodes) // 8, 1)]
    for axes in (time_axes, spend_axes):
        axes.set_xscale("log", base=2)
        axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
        axes.set_xlabel("nodes")


def _draw_ladder(time_axes: Any, spend_axes: Any, series: Series) -> None:
    rungs = {size: run for points in series.values() for size, run in points.items()}
    for size, run in rungs.items():
        offset = {"xytext": (5, -11), "textcoords": "offset points"}
        spend_axes.annotate(_rung(run), (size, run.gpu_hours), fontsize=8, **offset)
    spend_axes.set_yscale("log")
    for axes in (time_axes, spend_axes):
        axes.set(xscale="log", xlabel="parameters, billions")
        axes.margins(x=0.12)
        axes.set_xticks(_round_ticks(*axes.get_xlim()))
        axes.xaxis.set_major_formatter(lambda value, _: f"{value / 1e9:,.3g}")


def _round_ticks(low: float, high: float) -> list[float]:
    steps = (step * 10.0**power for power in range(-6, 14) for step in (1, 2, 5))
    return [tick for tick in steps if low <= tick <= high] or [low, high]


def _ideal_gpu_hours(run: Spend, first: Spend) -> float:
    """At the first run's speed per GPU. Under weak scaling the work itself grows."""
    pairs = zip(run.jobs, first.jobs, strict=True)
    return sum(
        base.speed.gpu_hours * (job.steps * job.global_batch) / (base.steps * base.global_batch)
        for job, base in pairs
        if base.speed and base.speed.gpu_hours and job.steps and base.steps
    )


def _line(axes: Any, points: dict[int, Spend], figure: str, colour: str, name: str) -> None:
    xs = sorted(points)
    spreads = [(getattr(points[x], figure), 1 + points[x].error) for x in xs]
    low, high = [value / by for value, by in spreads], [value * by for value, by in spreads]
    axes.fill_between(xs, low, high, color=colour, **_BAND)
    axes.plot(xs, [value for value, _ in spreads], "o-", color=colour, label=name)
