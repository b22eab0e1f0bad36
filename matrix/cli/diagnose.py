"""`jobmatrix diagnose`: read job logs, and record their runs."""

from collections.abc import Sequence
from typing import Annotated

import typer

from matrix.cli import log_files
from matrix.cli.options import parse_choice, usage_error
from matrix.cli.output import emit, emit_json, printable, report, say
from matrix.plan.measurements.evidence import Record
from matrix.run.logs import recording
from matrix.run.logs.diagnosis import LOG_STOPS, Diagnosis
from matrix.run.logs.jobs import SpecJobs
from matrix.text.problem import Problem, has_errors


def diagnose(
    logs: log_files.Logs,
    record: Annotated[
        str | None,
        typer.Option(metavar="SPEC", help="Keep the measurements in a file beside this spec."),
    ] = None,
    spec: Annotated[
        str | None,
        typer.Option("--spec", metavar="SPEC", help="Compare with its records, and keep nothing."),
    ] = None,
    job: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The job, for a log that does not name its own."),
    ] = None,
    max_slowdown: log_files.MaxSlowdown = None,
    output_format: Annotated[
        str, typer.Option("--format", metavar="text|json", help="How to print the findings.")
    ] = "text",
) -> None:
    """Say what went wrong in a job, or how fast it ran, from its log.

    Names a failure's first cause, checks that the solved batch ran, and finds speed and memory.
    Once a run is recorded, render avoids what ran out of memory and plan shows what was measured.

    Example: jobmatrix diagnose job.log --record spec.yaml
    """
    output_format = parse_choice("--format", output_format, ("text", "json"))
    slowdown = log_files.parse_slowdown(max_slowdown)
    if record is not None and spec is not None:
        raise usage_error("--record names the spec already", "leave out --spec")
    spec = spec if record is None else record
    if spec is None and (slowdown is not None or job):
        flag = "--job" if slowdown is None else "--max-slowdown"
        spec = log_files.spec_for(flag, "add --spec SPEC or --record SPEC")
    jobs = None if spec is None else SpecJobs.load(spec)
    runs, unusable = log_files.diagnose_files(logs, jobs, job)
    if not (runs or unusable):
        raise log_files.no_logs()
    records: list[Record] = []
    problems: list[Problem] = []
    if jobs:
        # Without a spec, knowing the job only sharpens the findings.
        unusable += [run.unidentified for run in runs if run.unidentified]
        records, problems = recording.check_runs(runs, jobs, slowdown, record=record is not None)
    problems += [run.problem(m.kind, m.message, m.line) for run in runs for m in run.mismatches]
    _print(runs, output_format)
    report(dict.fromkeys([*problems, *unusable]))
    if jobs and records:
        log_files.save_records(jobs, records)
    raise typer.Exit(2 if unusable else int(has_errors(problems)))


def _print(runs: Sequence[Diagnosis], output_format: str) -> None:
    if output_format == "text":
        emit("".join(printable(line) + "\n" for run in runs for line in _lines(run)))
        return
    emit_json({"findings": [f.to_json(r.log.file, r.name) for r in runs for f in r.findings]})
    for run in runs:
        if not run.findings:
            say(_nothing_in(run))


def _lines(run: Diagnosis) -> list[str]:
    file = run.log.file
    lines = [f"{file}: job {run.name}"] if run.name else []
    for finding in run.findings:
        lines.append(f"{file}:{finding.line}: {finding.kind}: {finding.message}")
        lines += [f"      = {advice}" for advice in finding.advice]
    return lines if run.findings else [*lines, _nothing_in(run)]


def _nothing_in(run: Diagnosis) -> str:
    text = f"{run.log.file}: nothing recognisable: no failure, step time or memory figure"
    is_explained = run.status == "unfinished" and run.reason != LOG_STOPS
    return f"{text}; {run.reason}" if is_explained else text
