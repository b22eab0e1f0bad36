"""Plot the learning rate and the batch over a run's tokens, through all its phases."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from matrix.cli.output import printable
from matrix.core.job import Job
from matrix.plan.solver.solution import Solution, run_jobs
from matrix.text.numbers import compact

_POINTS_A_PHASE = 200

Line = tuple[tuple[float, float], ...]


class Stretch(NamedTuple):
    """One phase of a run. Positions are in tokens, or in samples if some phase has no length."""

    phase: str
    learning_rate: Line
    batch: Line
    is_scheduled: bool  # otherwise only its peak learning rate is known


Curves = dict[tuple[Stretch, ...], str]  # each run that looks different, and its name


def run_curves(solution: Solution) -> Curves:
    """Work out the curves of each run whose length is known. Equal curves count once."""
    curves: Curves = {}
    for jobs in run_jobs(solution.jobs):
        if all(job.steps and job.lr for job in jobs):
            name = jobs[-1].sweep or jobs[-1].run
            curves.setdefault(tuple(_stretches(solution, jobs)), printable(name))
    return curves


def _in_tokens(solution: Solution) -> bool:
    """Whether batches can be counted in tokens. An image model's length is an image's side."""
    # An image model's length is the side of an image.
    return all(
        job.seq_len and (job.setup.model.heads or not job.setup.knows_model) for job in solution
    )


def _stretches(solution: Solution, jobs: Sequence[Job]) -> Iterator[Stretch]:
    start, in_tokens = 0, _in_tokens(solution)
    for job in jobs:
        steps, batch = job.steps or 0, job.global_batch * (job.setup.seq_len if in_tokens else 1)
        # The spec's tokens are right also where the command ramps the batch up.
        tokens = solution.requests[job.name].phase.tokens if in_tokens else None
        length = tokens or steps * batch
        learning_rate = tuple(
            (start + length * done / steps, _learning_rate(job, done)) for done in _steps_drawn(job)
        )
        batches = ((start, batch), (start + length, batch))
        yield Stretch(job.phase, learning_rate, batches, is_scheduled=bool(job.schedule))
        start += length


def _steps_drawn(job: Job) -> list[int]:
    """Pick evenly spaced steps of a phase, and the end of its warm-up, which may be short."""
    steps = job.steps or 0
    drawn = {steps * point // _POINTS_A_PHASE for point in range(_POINTS_A_PHASE + 1)}
    if job.schedule and 0 < (peak := int(job.schedule.peak_step) - job.first_step) < steps:
        drawn.add(peak)
    return sorted(drawn)


def _learning_rate(job: Job, steps_done: int) -> float:
    scheduled = job.learning_rate_at(job.first_step + steps_done)
    return float(job.lr.value if job.lr else 0) if scheduled is None else scheduled


def draw_curves(lr_axes: Any, batch_axes: Any, curves: Curves, solution: Solution) -> None:
    for index, (run, name) in enumerate(curves.items()):
        colour = f"C{index}"
        # Each line starts where the phase before it ended, so that a jump shows as one.
        joint: Line = ()
        for stretch in run:
            style = "-" if stretch.is_scheduled else ":"
            lr_axes.plot(*zip(*joint, *stretch.learning_rate, strict=True), style, color=colour)
            joint = stretch.learning_rate[-1:]
        batches = (point for stretch in run for point in stretch.batch)
        batch_axes.plot(*zip(*batches, strict=True), color=colour, label=name)
    if len(curves) > 1:
        batch_axes.legend(frameon=False)
    if not all(stretch.is_scheduled for run in curves for stretch in run):
        lr_axes.plot([], [], ":", color="grey", label="peak only: the spec has no schedule")
        lr_axes.legend(frameon=False)

    unit = "tokens" if _in_tokens(solution) else "samples"
    lr_axes.set(title="Learning rate", xlabel=unit)
    lr_axes.yaxis.set_major_formatter(lambda value, _: f"{value:.1e}" if value else "0")
    batch_axes.set(title="Global batch", xlabel=unit, ylabel=f"{unit} a step")
    batch_axes.yaxis.set_major_formatter(lambda value, _: compact(value, 3))
    for axes in (lr_axes, batch_axes):
        axes.set_ylim(0, axes.dataLim.y1 * 1.15)
        axes.xaxis.set_major_formatter(lambda value, _: compact(value, 3))
        _mark_phases(axes, curves)


def _mark_phases(axes: Any, curves: Curves) -> None:
    """Name each phase where it starts, if it starts at the same place in every run."""
    starts = {tuple((stretch.batch[0][0], stretch.phase) for stretch in run) for run in curves}
    if len(starts) == 1 and len(phases := starts.pop()) > 1:
        for start, phase in phases:
            axes.axvline(start, color="grey", linewidth=0.5)
            place = {"xycoords": ("data", "axes fraction"), "textcoords": "offset points"}
            axes.annotate(
                printable(f"phase {phase}" if phase.isdigit() else phase),
                (start, 1),
                (2, -2),
                rotation=90,
                va="top",
                fontsize=8,
                **place,
            )
