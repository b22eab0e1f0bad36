"""Plot a plan: its time and GPU-hours by node count or model size, above its training curves."""

from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any

from matrix.cli.formats import check_plot_file, plots
from matrix.cli.options import usage_error
from matrix.cli.output import printable
from matrix.cli.plan_curves import draw_curves, run_curves
from matrix.core.point import changes_cost, label
from matrix.plan.estimate.parameters import count_parameters
from matrix.plan.solver.solution import Solution, Spend, complete_runs

Series = dict[str, dict[int, Spend]]  # each line's runs, by their place on the x axis

_MOST_SERIES = 10  # the colours repeat after this
_BAND = {"alpha": 0.15, "linewidth": 0}


def draw(solution: Solution, path: Path) -> bytes:
    """Draw a plan, and return the image in the format that `path` asks for."""
    check_plot_file(path)
    whole_runs, curves = complete_runs(solution.jobs), run_curves(solution)
    # A ladder is a sweep over model sizes, which then take the place of nodes on the x axis.
    is_ladder = len({_parameters(run) for run in whole_runs}) > 1
    series = _ladder_series(whole_runs) if is_ladder else _scaling_series(whole_runs)
    if not (series or curves):
        raise usage_error("--plot needs each run's length", "give every phase steps or tokens")
    if (lines := len(series or curves)) > _MOST_SERIES:
        message = f"--plot draws at most {_MOST_SERIES} lines, and this sweep has {lines}"
        raise usage_error(message, "narrow it with --node-type, --only, --lr or --global-batch")
    title = f"{solution.spec.name}: a whole run, through all its phases"
    if len(curves) > _MOST_SERIES:
        title += f" (learning rate and batch of the first {_MOST_SERIES} of {len(curves)} runs)"
        curves = dict(list(curves.items())[:_MOST_SERIES])

    def fill(*axes: Any) -> None:
        if series:
            _draw_estimates(axes[0], axes[1], series, is_ladder)
        if curves:
            draw_curves(axes[-2], axes[-1], curves, solution)

    return plots(path, title, 4 if series and curves else 2, fill)


def _draw_estimates(time_axes: Any, spend_axes: Any, series: Series, is_ladder: bool) -> None:
    for index, (name, points) in enumerate(series.items()):
        _line(time_axes, points, "hours", f"C{index}", name)
        _line(spend_axes, points, "gpu_hours", f"C{index}", name)
    if is_ladder:
        _draw_ladder(time_axes, spend_axes, series)
    else:
        _draw_scaling(time_axes, spend_axes, series)
    time_axes.fill_between([], [], [], color="grey", label="likely range", **_BAND)
    time_axes.set(yscale="log", ylabel="hours", title="Estimated time to train")
    time_axes.legend(frameon=False)
    time_axes.set_yticks(_round_ticks(*time_axes.get_ylim()))
    spend_axes.set(ylabel="GPU-hours", title="Estimated GPU-hours")
    for axes in (time_axes, spend_axes):
        axes.yaxis.set_major_formatter(lambda value, _: f"{value:,.10g}")
        axes.minorticks_off()


def _nodes(run: Spend) -> int:
    """Give the run's own node count, whatever those of its phases."""
    return run.last.run_nodes


def _parameters(run: Spend) -> int:
    return count_parameters(run.last.setup.model)


def _series_name(run: Spend, without: Container[str] = ()) -> str:
    """Name a run's line. Runs that differ only in keys that cost nothing share one."""
    labels = (
        label(key, value)
        for key, value in run.last.point.items()
        if changes_cost(key) and key not in without
    )
    return printable(" ".join((run.last.node_type, *labels)))


def _scaling_series(whole_runs: Sequence[Spend]) -> Series:
    """Group runs into lines over their node counts."""
    series: Series = {}
    for run in whole_runs:
        series.setdefault(_series_name(run), {}).setdefault(_nodes(run), run)
    return series


def _ladder_series(whole_runs: Sequence[Spend]) -> Series:
    """Group runs into lines over model sizes: one for each node count, if a size has several."""
    placed = {(_parameters(run), run.last.node_type, _nodes(run)) for run in whole_runs}
    by_nodes = len({place[:2] for place in placed}) < len(placed)
    series: Series = {}
    for run in whole_runs:
        name = _series_name(run, without=("variant", "model"))
        if by_nodes:
            name = f"{_nodes(run):,} x {name}"
        if series.get(name, {}).get(_parameters(run), run).hours != run.hours:
            name = f"{name} {_rung(run)}"  # a second variant of one size
        series.setdefault(name, {}).setdefault(_parameters(run), run)
    return series


def _rung(run: Spend) -> str:
    """Name a run's place on a ladder of model sizes: its variant, or else its model."""
    return printable(str(run.last.point.get("variant") or run.last.setup.model.name))


def _draw_scaling(time_axes: Any, spend_axes: Any, series: Series) -> None:
    for index, points in enumerate(series.values()):
        colour, nodes = f"C{index}", sorted(points)
        ideal = [_ideal_spend(points[n], points[nodes[0]]) for n in nodes]
        time_axes.plot(nodes, [hours for hours, _ in ideal], "--", color=colour, linewidth=1)
        spend_axes.plot(nodes, [total for _, total in ideal], "--", color=colour, linewidth=1)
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
    """Choose a log axis's ticks between `low` and `high`: 1, 2, 5, 10, 20 and so on."""
    steps = (step * 10.0**power for power in range(-6, 14) for step in (1, 2, 5))
    return [tick for tick in steps if low <= tick <= high] or [low, high]


def _ideal_spend(run: Spend, first: Spend) -> tuple[float, float]:
    """Work out a run's hours and GPU-hours if each GPU were as fast as in the `first` run."""
    hours = gpu_hours = 0.0
    for job, base in zip(run.jobs, first.jobs, strict=True):
        if base.speed and base.speed.gpu_hours and job.steps and base.steps:
            # Under weak scaling the work itself grows with the nodes.
            work = (job.steps * job.global_batch) / (base.steps * base.global_batch)
            gpu_hours += base.speed.gpu_hours * work
            hours += base.speed.gpu_hours * work / job.gpus
    return hours, gpu_hours


def _line(axes: Any, points: dict[int, Spend], figure: str, colour: str, name: str) -> None:
    """Draw one figure of some runs as a line, inside the band of its likely range."""
    xs = sorted(points)
    spreads = [(getattr(points[x], figure), 1 + points[x].error) for x in xs]
    low, high = [value / by for value, by in spreads], [value * by for value, by in spreads]
    axes.fill_between(xs, low, high, color=colour, **_BAND)
    axes.plot(xs, [value for value, _ in spreads], "o-", color=colour, label=name)
