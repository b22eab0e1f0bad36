"""Draw a report: each job's loss, and how the speed of a GPU changes with the number of GPUs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matrix.cli.formats import plots
from matrix.cli.output import printable
from matrix.run.logs.comparison import Series, scaling_series
from matrix.run.logs.results import JobResult

_COLOURS = 10  # matplotlib's default colours repeat after this many
_MARKERS = ("o", "s", "^", "D")
_MARKS_ON_A_CURVE = 8


def draw(results: Sequence[JobResult], title: str, path: Path) -> bytes:
    """Draw the image that `path` asks for. Scaling is drawn only if it spans several sizes."""
    series = list(scaling_series(results))

    def fill(loss_axes: Any, scaling_axes: Any = None) -> None:
        _draw_losses(results, loss_axes)
        if scaling_axes:
            _draw_scaling(series, scaling_axes)

    return plots(path, title, 2 if series else 1, fill)


def _sizes(series: Sequence[Series]) -> list[int]:
    return sorted({job.key.gpus for members in series for _, job in members})


def _style(index: int) -> dict[str, str]:
    """A colour and a marker, which together differ for the first forty lines."""
    return {"color": f"C{index % _COLOURS}", "marker": _MARKERS[index // _COLOURS % len(_MARKERS)]}


def _legend(axes: Any, lines: int) -> None:
    """Put the legend under the panel, where it hides nothing, if it can tell the lines apart."""
    if 0 < lines <= _COLOURS * len(_MARKERS):
        legend = axes.legend(
            frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(0, -0.15), handlelength=3
        )
        # The figure grows by the legend's height, so that the panel keeps its own.
        figure = axes.get_figure()
        figure.set_figheight(max(figure.get_figheight(), 4 + 0.17 * len(legend.get_texts())))


def _draw_losses(results: Sequence[JobResult], axes: Any) -> None:
    curves = [(result, curve) for result in results if (curve := result.loss_curve)]
    for index, (result, curve) in enumerate(curves):
        ending = "" if result.status == "completed" else f" ({result.status})"
        axes.plot(
            curve.keys(),
            curve.values(),
            linestyle="--" if ending else "-",
            linewidth=1,
            markersize=3,
            markevery=max(len(curve) // _MARKS_ON_A_CURVE, 1),
            label=f" {printable(result.name)}{ending}",  # one that starts with _ would be left out
            **_style(index),
        )
    axes.set(title="Loss" if curves else "Loss: none is logged", xlabel="step", ylabel="loss")
    axes.locator_params(axis="x", integer=True)
    if sound := [max(curve.values()) for result, curve in curves if result.status != "diverged"]:
        # A run that blew up must not flatten the others.
        lowest = min(min(curve.values()) for _, curve in curves)
        margin = 0.05 * (max(sound) - lowest) or 1
        axes.set_ylim(lowest - margin, max(sound) + margin)
    _legend(axes, len(curves))


def _draw_scaling(series: Sequence[Series], axes: Any) -> None:
    for index, members in enumerate(series):
        first = members[0][1]
        words = [first.key.node_type, first.phase and f"phase {first.phase}", first.sweep]
        if len({(job.key.global_batch, job.lr) for _, job in members}) == 1:
            words += [f"batch {first.key.global_batch:,}", f"lr {first.lr:g}" if first.lr else ""]
        label = printable(" " + ", ".join(filter(None, words)))
        style = _style(index)
        axes.plot(*_speed_per_gpu(members, "step_s"), label=label, **style)
        if (estimates := _speed_per_gpu(members, "estimated_step_s"))[0]:
            axes.plot(*estimates, "x--", color=style["color"], label=f"{label}: estimated")
    axes.set(title="Scaling", xlabel="GPUs", ylabel="samples/s per GPU")
    axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    axes.set_xscale("log", base=2)
    axes.set_xticks(_sizes(series), [f"{gpus:,}" for gpus in _sizes(series)])
    axes.minorticks_off()
    _legend(axes, len(series))


def _speed_per_gpu(members: Series, figure: str) -> tuple[list[int], list[float]]:
    """Each job's GPUs and its samples a second on each, by its measured or estimated step time."""
    timed = [(job.key, step_s) for result, job in members if (step_s := getattr(result, figure))]
    speeds = [key.global_batch / step_s / key.gpus for key, step_s in timed]
    return [key.gpus for key, _ in timed], speeds
