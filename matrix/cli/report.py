"""`jobmatrix report`: how the jobs of a matrix went, from their logs."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from matrix.cli import formats, log_files, output, report_plot
from matrix.cli.files import write_file
from matrix.cli.options import parse_choice, parse_flag, usage_error
from matrix.cli.output import Column
from matrix.cli.overwriting import refuse_foreign_file
from matrix.cli.submissions import readable, runner_errors
from matrix.plan.measurements.evidence import Record
from matrix.run.logs import recording
from matrix.run.logs.comparison import LOSS_TOLERANCE, check_losses, compare
from matrix.run.logs.jobs import SpecJobs
from matrix.run.logs.live import check_statuses, statuses_of, unstarted_logs, with_live_jobs
from matrix.run.logs.results import JobResult, check_records, check_results, job_results
from matrix.run.logs.status import LIVE
from matrix.text.numbers import amount
from matrix.text.problem import InputError, Problem, has_errors
from matrix.text.wording import choose_from, count, listing, quoted

_FORMATS = ("table", "markdown", "json", "csv", "junit")
_SUITE = "jobmatrix report"


def report(
    logs: log_files.Logs,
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
    max_slowdown: log_files.MaxSlowdown = None,
    loss_tolerance: Annotated[
        str,
        typer.Option(
            metavar="PERCENT", help="How far a job's loss may differ on other nodes or layouts."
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
    slowdown = log_files.parse_slowdown(max_slowdown)
    if junit:
        refuse_foreign_file(junit, "--junit", f'<testsuites name="{_SUITE}"')
    if plot:
        formats.check_plot_file(plot)
    needs_records = record or slowdown is not None
    if spec is None and needs_records:
        spec = log_files.spec_for("--record" if record else "--max-slowdown", "add --spec SPEC")
    jobs = None if spec is None else SpecJobs.load(spec, measured=needs_records)
    with runner_errors():
        logs = [readable(name) for name in logs]
        statuses = statuses_of(logs)
    runs, unreadable = log_files.diagnose_files(logs, jobs, unstarted=unstarted_logs(statuses))
    results = with_live_jobs(job_results(runs, jobs), statuses)
    if not results:
        raise InputError(*unreadable) if unreadable else log_files.no_logs()
    compare(results, jobs)
    results = _selected(results, job)
    problems = [*check_losses(results, tolerance), *check_results(results, jobs), *unreadable]
    problems += check_statuses(statuses)
    records: list[Record] = []
    if jobs:
        records, refusals = check_records(results, jobs, slowdown, record=record)
        problems += refusals
    _print(results, problems, output_format, tolerance)
    if junit:
        write_file(junit, _junit(results, problems).encode())
    if jobs and records:
        log_files.save_records(jobs, records)
    if plot:
        title = jobs.spec.name if jobs else count(len(results), "job")
        write_file(plot, report_plot.draw(results, title, plot))
    is_under_way = any(result.status in LIVE for result in results)
    raise typer.Exit(2 if unreadable else int(has_errors(problems) or is_under_way))


def _selected(results: list[JobResult], patterns: Sequence[str] | None) -> list[JobResult]:
    names = [result.name for result in results]
    for pattern in patterns or ():
        if not any(fnmatchcase(name, pattern) for name in names):
            raise usage_error(
                f"--job: no job is called {quoted(pattern)}", choose_from(pattern, names)
            )
    if not patterns:
        return results
    return [r for r in results if any(fnmatchcase(r.name, pattern) for pattern in patterns)]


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
        column("attempts", "attempts", str if restarted else _blank, spare=4),
        column("step s", "step_s", amount),
        column(f"{unit}/s", f"{unit}_per_s", amount, spare=5),
        column("MFU", "mfu", "{:.1%}".format),
        column("scaling", "scaling_efficiency", "{:.0%}".format),
        column("GiB", "peak_memory_gib", "{:.1f}".format),
        column("loss", "loss", "{:.5g}".format),
        Column("GPU-hours", [_gpu_hours(result) for result in results], spare=1),
        column("estimated", "estimated_gpu_hours", partial(amount, digits=3), spare=2),
        column("change", "change", "{:+.1%}".format),
        column("drift", "drift", "{:+.1%}".format if drifted else _blank, spare=2),
    ]


def _blank(_: object) -> str:
    return ""


def _steps(result: JobResult) -> str:
    if result.steps is None:
        return ""
    is_short = result.last_step and result.status != "completed"
    return f"{result.steps:,}" + (f"/{result.last_step:,}" if is_short else "")


def _gpu_hours(result: JobResult) -> str:
    at_least = "+" if result.gpu_hours_basis == "steps" else ""
    return amount(result.gpu_hours, 3) + at_least if result.gpu_hours else ""


def _remarks(results: Sequence[JobResult], tolerance: float) -> Iterator[str]:
    statuses = Counter(result.status for result in results)
    parts = [f"{number:,} {status}" for status, number in statuses.items()]
    yield f"{count(len(results), 'job')}: {listing(parts, 'and')}."
    if deviations := [abs(r.loss_deviation) for r in results if r.loss_deviation is not None]:
        yield (
            f"The losses of {len(deviations):,} jobs were compared across hardware and layouts."
            f" They are within {max(deviations):.2%} of their median;"
            f" {tolerance * 100:g}% is allowed."
        )
    elif len(results) > 1:
        yield (
            "No loss was compared: no two completed jobs are known to differ only in their"
            " hardware or layout."
        )
    if any(result.gpu_hours_basis == "steps" for result in results):
        yield "GPU-hours with + count only steps, not starting or saving."
    if any(result.change is not None for result in results):
        yield "`change` compares the step time with that of the job's last recorded run."
    if any(result.drift != result.change for result in results):
        yield "`drift` compares it with that of the job's fastest recorded run."


def _junit(results: Sequence[JobResult], problems: Sequence[Problem]) -> str:
    """One test case a job, and one for each log that could not be read."""
    cases: dict[tuple[str, str], list[Problem]] = {("jobs", r.name): [] for r in results}
    for problem in problems:
        name = problem.job or (problem.location.file if problem.location else "")
        cases.setdefault(("jobs", name or problem.rule), []).append(problem)
    under_way = [result.name for result in results if result.status in LIVE]
    return formats.junit_xml(_SUITE, cases, ("error",), under_way)
