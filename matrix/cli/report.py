"""`jobmatrix report`: how the jobs of a matrix went, from their logs."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from matrix.cli import formats, output
from matrix.cli.diagnose import LogReader, save_records
from matrix.cli.files import write_file
from matrix.cli.options import parse_choice, parse_flag, usage_error
from matrix.cli.output import Column, printable
from matrix.plan.measurements.evidence import Record
from matrix.run.logs import recording
from matrix.run.logs.diagnosis import Diagnosis
from matrix.run.logs.jobs import SpecJobs, only_measured_spec
from matrix.run.logs.results import (
    LOSS_TOLERANCE,
    JobResult,
    Series,
    check_records,
    check_results,
    diagnose_for_report,
    find_logs,
    job_results,
    scaling_series,
)
from matrix.text.numbers import amount
from matrix.text.problem import InputError, Location, Problem, has_errors, input_error
from matrix.text.wording import choose_from, count, listing, quoted

_FORMATS = ("table", "markdown", "json", "csv", "junit")
_MOST_LABELS = 10  # the colours repeat after this


def report(
    logs: Annotated[
        list[str],
        typer.Argument(metavar="LOG_OR_DIR", help="Job logs, or folders of .log and .out files."),
    ],
    spec: Annotated[
        str | None,
        typer.Option(
            "--spec", metavar="SPEC", help="Compare with its jobs, estimates and records."
        ),
    ] = None,
    record: Annotated[
        bool, typer.Option("--record", help="Keep these runs in the file beside the spec.")
    ] = False,
    job: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only this job, or those of a pattern. Repeatable."),
    ] = None,
    max_slowdown: Annotated[
        str | None,
        typer.Option(metavar="PERCENT", help="Fail on a run this much slower than its record."),
    ] = None,
    loss_tolerance: Annotated[
        str,
        typer.Option(
            metavar="PERCENT", help="How far the loss of jobs that train the same may be."
        ),
    ] = f"{LOSS_TOLERANCE:.0%}",
    output_format: Annotated[
        str, typer.Option("--format", metavar="|".join(_FORMATS), help="How to print the report.")
    ] = "table",
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the JUnit report here.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the loss and scaling: .png or .svg.")
    ] = None,
) -> None:
    """Compare a matrix's runs: status, speed, scaling and loss.

    Exits with 1 unless every job completed, within the limits on its loss and slowdown.

    Example: jobmatrix report logs/ --spec spec.yaml
    """
    output_format = parse_choice("--format", output_format, _FORMATS)
    tolerance = parse_flag("--loss-tolerance", loss_tolerance, recording.parse_percentage)
    most = None
    if max_slowdown is not None:
        most = parse_flag("--max-slowdown", max_slowdown, recording.parse_percentage)
    if plot:
        formats.image_format(plot)
    needs_records = record or most is not None
    if spec is None and needs_records and not (spec := only_measured_spec()):
        flag = "--record" if record else "--max-slowdown"
        raise usage_error(f"{flag} needs the jobs' spec", "add --spec SPEC")
    jobs = None if spec is None else SpecJobs.load(spec, measured=needs_records)
    runs, unreadable = _read_all(logs, jobs)
    results = _selected(job_results(runs, jobs), job)
    if not results:
        hint = "a folder is searched for .log and .out files, gzipped or not"
        raise (
            InputError(*unreadable)
            if unreadable
            else input_error("no job's log is here", hint=hint)
        )
    problems = [*check_results(results, tolerance), *unreadable]
    records: list[Record] = []
    if jobs:
        records, more = check_records(results, jobs, most, record=record)
        problems += more
    _print(results, problems, output_format, tolerance)
    if junit:
        write_file(junit, _junit(results, problems).encode())
    if jobs and records:
        save_records(jobs, records)
    if plot:
        title = jobs.spec.name if jobs else count(len(results), "job")
        write_file(plot, formats.two_plots(plot, title, partial(_draw, results)))
    raise typer.Exit(2 if unreadable else int(has_errors(problems)))


def _read_all(names: Sequence[str], jobs: SpecJobs | None) -> tuple[list[Diagnosis], list[Problem]]:
    found: dict[str, bool] = {}  # whether each was only found in a folder
    for name in names:
        is_folder = os.path.isdir(name)  # noqa: PTH112
        files = map(str, find_logs(Path(name))) if is_folder else [name]
        found |= dict.fromkeys(files, is_folder)
    runs: list[Diagnosis] = []
    problems: list[Problem] = []
    reader = LogReader(len(found))
    for file, in_folder in found.items():
        try:
            run = diagnose_for_report(reader.read(file), jobs)
        except InputError as error:
            problems += error.problems
            continue
        if in_folder and not (run.job or run.log.job_lines or run.findings or run.progress):
            message = "left out: it names no job, and shows no step or failure"
            output.report([Problem("input", "note", message, Location(file))])
        else:
            runs.append(run)
    return runs, problems


def _selected(results: list[JobResult], patterns: Sequence[str] | None) -> list[JobResult]:
    names = [result.name for result in results]
    for pattern in patterns or ():
        if not any(fnmatchcase(name, pattern) for name in names):
            raise usage_error(
                f"--job: no job is called {quoted(pattern)}", choose_from(pattern, names)
            )
    return [r for r in results if any(fnmatchcase(r.name, pattern) for pattern in patterns or "*")]


def _print(results: list[JobResult], problems: list[Problem], form: str, tolerance: float) -> None:
    rows = [result.to_json() for result in results]
    if form == "json":
        output.emit_json({"jobs": rows, "problems": [problem.to_json() for problem in problems]})
    elif form == "junit":
        output.emit(_junit(results, problems))
    elif form == "markdown":
        summary, *remarks = map(formats.markdown_text, _remarks(results, tolerance))
        listed = [f"- {p.severity}: {formats.markdown_text(p.full_message)}" for p in problems]
        blocks = [f"**{summary}**", formats.markdown_table(_columns(results)), "\n".join(listed)]
        output.emit("\n\n".join(filter(None, (*blocks, *remarks))) + "\n")
    elif form == "csv":
        for row, result in zip(rows, results, strict=True):
            del row["history"], row["files"]
            row["sweep"] = result.job and result.job.sweep
        output.emit(formats.csv_text([rows[0].keys(), *(row.values() for row in rows)]))
        output.report(problems)
    else:
        remarks = [line for text in _remarks(results, tolerance) for line in output.paragraph(text)]
        output.emit("\n".join([*output.table(_columns(results)), "", *remarks, ""]))
        output.report(problems)


def _columns(results: Sequence[JobResult]) -> list[Column]:
    def column(title: str, name: str, show: Callable[[Any], str], spare: int = 0) -> Column:
        values = (getattr(result, name) for result in results)
        return Column(
            title, ["" if value is None else show(value) for value in values], spare=spare
        )

    unit = "tokens" if any(result.tokens_per_s for result in results) else "samples"
    restarted = any((result.attempts or 0) > 1 for result in results)
    drifted = any(result.drift != result.change for result in results)
    return [
        Column("job", [result.name for result in results], right=False),
        Column("status", [result.status for result in results], right=False),
        Column("steps", [_steps(result) for result in results], spare=3),
        column("attempts", "attempts", lambda attempts: str(attempts) * restarted, spare=4),
        column("step s", "step_s", amount),
        column(f"{unit}/s", f"{unit}_per_s", amount, spare=5),
        column("MFU", "mfu", "{:.1%}".format),
        column("scaling", "scaling_efficiency", "{:.0%}".format),
        column("GiB", "peak_memory_gib", "{:.1f}".format),
        column("loss", "loss", "{:.5g}".format),
        Column("GPU-hours", [_gpu_hours(result) for result in results], spare=1),
        column("estimated", "estimated_gpu_hours", partial(amount, digits=3), spare=2),
        column("change", "change", "{:+.1%}".format),
        column("drift", "drift", lambda drift: f"{drift:+.1%}" * drifted, spare=2),
    ]


def _steps(result: JobResult) -> str:
    if result.steps is None:
        return ""
    is_short = result.last_step and result.status != "completed"
    return f"{result.steps:,}" + (f"/{result.last_step:,}" if is_short else "")


def _gpu_hours(result: JobResult) -> str:
    at_least = "+" * (result.gpu_hours_basis == "steps")
    return amount(result.gpu_hours, 3) + at_least if result.gpu_hours else ""


def _remarks(results: Sequence[JobResult], tolerance: float) -> Iterator[str]:
    statuses = Counter(result.status for result in results)
    parts = [f"{number:,} {status}" for status, number in statuses.items()]
    yield f"{count(len(results), 'job')}: {listing(parts, 'and')}."
    if deviations := [abs(r.loss_deviation) for r in results if r.loss_deviation is not None]:
        yield (
            f"The losses of {len(deviations):,} jobs that train the same as another differ by up"
            f" to {max(deviations):.2%} from their median; {tolerance * 100:g}% is allowed."
        )
    elif len(results) > 1:
        yield "No loss was compared: no two completed jobs with a loss train the same."
    if any(result.gpu_hours_basis == "steps" for result in results):
        yield "GPU-hours with + count only steps, not starting or saving."
    if any(result.change is not None for result in results):
        yield "Change is of the step time since the last recorded run, and drift since the best."


def _junit(results: Sequence[JobResult], problems: Sequence[Problem]) -> str:
    """One test case a job, and one for each log that could not be read."""
    cases: dict[tuple[str, str], list[Problem]] = {("jobs", r.name): [] for r in results}
    for problem in problems:
        name = problem.job or (problem.location.file if problem.location else "")
        cases.setdefault(("jobs", name), []).append(problem)
    return formats.junit_xml("jobmatrix report", cases, ("error",))


def _draw(results: Sequence[JobResult], loss_axes: Any, scaling_axes: Any) -> None:
    curves = [(result, curve) for result in results if (curve := result.loss_curve)]
    for result, curve in curves:
        ended = "" if result.status == "completed" else f" ({result.status})"
        # A label that starts with _ would be left out.
        label = f" {printable(result.name)}{ended}"
        loss_axes.plot(
            curve.keys(), curve.values(), "--" if ended else "-", linewidth=1, label=label
        )
    loss_axes.set(title="Loss" if curves else "Loss: none is logged", xlabel="step")
    if sound := [max(curve.values()) for result, curve in curves if result.status != "diverged"]:
        # A run that blew up must not flatten the others.
        lowest = min(min(curve.values()) for _, curve in curves)
        margin = 0.05 * (max(sound) - lowest) or 1
        loss_axes.set_ylim(lowest - margin, max(sound) + margin)
    series = list(scaling_series(results))
    for index, members in enumerate(series):
        _draw_scaling(scaling_axes, members, f"C{index}")
    scaling_axes.set(title="Scaling", xlabel="GPUs", ylabel="samples/s a GPU", ylim=(0, None))
    if series:
        gpus = sorted({job.key.gpus for members in series for _, job in members})
        scaling_axes.set_xscale("log", base=2)
        scaling_axes.set_xticks(gpus, [f"{number:,}" for number in gpus])
    if any(result.estimated_step_s for members in series for result, _ in members):
        scaling_axes.plot([], [], "--", color="grey", linewidth=1, label="estimated")
    for axes, lines in ((loss_axes, len(curves)), (scaling_axes, len(series))):
        if 0 < lines <= _MOST_LABELS:
            axes.legend(frameon=False, fontsize=8)


def _draw_scaling(axes: Any, members: Series, colour: str) -> None:
    def per_gpu(name: str) -> list[list[float]]:
        timed = [
            (job.key, getattr(result, name)) for result, job in members if getattr(result, name)
        ]
        return [
            [key.gpus for key, _ in timed],
            [key.global_batch / s / key.gpus for key, s in timed],
        ]

    first = members[0][1]
    words = (first.key.node_type, first.phase and f"phase {first.phase}", first.sweep)
    axes.plot(*per_gpu("step_s"), "o-", color=colour, label=printable(" " + " ".join(words)))
    axes.plot(*per_gpu("estimated_step_s"), "x--", color=colour, linewidth=1)
