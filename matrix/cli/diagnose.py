"""`jobmatrix diagnose`: read job logs, and record their runs."""

import io
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from matrix.cli.files import locked, write_file
from matrix.cli.options import parse_choice, parse_flag, usage_error
from matrix.cli.output import emit, emit_json, printable, report, say
from matrix.plan.measurements.evidence import Evidence, Record
from matrix.plan.measurements.file import (
    measurements_path,
    read_measurements,
    read_records,
    updated_text,
    with_run,
)
from matrix.run.logs import diagnosis, recording
from matrix.run.logs.diagnosis import Diagnosis
from matrix.run.logs.jobs import SpecJobs, named_in_log, only_measured_spec
from matrix.run.logs.log import Log
from matrix.run.logs.reader import read_log
from matrix.text.problem import InputError, Location, Problem, has_errors
from matrix.text.source import decode_source, unreadable

_NOTHING = "nothing recognisable: no failure, step time or memory figure"
QUIET_S = 2
_PROGRESS_EVERY_S = {True: 0.2, False: 10}  # on a terminal, and in a log of its own


def diagnose(
    logs: Annotated[
        list[str],
        typer.Argument(metavar="LOG", help="Raw or GitLab job logs, gzipped or not; - is stdin."),
    ],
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
    max_slowdown: Annotated[
        str | None,
        typer.Option(metavar="PERCENT", help="Fail on a run this much slower than its record."),
    ] = None,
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
    most = None
    if max_slowdown is not None:
        most = parse_flag("--max-slowdown", max_slowdown, recording.parse_percentage)
    if record is not None and spec is not None:
        raise usage_error("--record names the spec already", "leave out --spec")
    spec = spec if record is None else record
    if spec is None and (most is not None or job) and not (spec := only_measured_spec()):
        message = f"{'--job' if most is None else '--max-slowdown'} needs the job's spec"
        raise usage_error(message, "add --spec SPEC or --record SPEC")
    jobs = None if spec is None else SpecJobs.load(spec)
    runs, unusable = _diagnose_each(logs, jobs, job)
    records, problems = (
        recording.check_runs(runs, jobs, most, record=record is not None) if jobs else ([], [])
    )
    problems += [run.problem(m.kind, m.message, m.line) for run in runs for m in run.mismatches]
    _print(runs, output_format)
    report(dict.fromkeys([*problems, *unusable]))
    if jobs and records:
        save_records(jobs, records)
    raise typer.Exit(2 if unusable else int(has_errors(problems)))


def _diagnose_each(
    files: Sequence[str], jobs: SpecJobs | None, name: str | None
) -> tuple[list[Diagnosis], list[Problem]]:
    """One log that cannot be used does not cost the others their diagnosis or their record."""
    runs: list[Diagnosis] = []
    unusable: list[Problem] = []
    reader = LogReader(len(set(files)))
    for file in dict.fromkeys(files):
        log = None
        try:
            log = reader.read(file)
            if jobs:
                run = diagnosis.diagnose(log, jobs.identify(log, name))
                runs.append(recording.compared(run, jobs))
            else:
                runs.append(diagnosis.diagnose(log, named_in_log(log, None)))
        except InputError as error:
            unusable += error.problems
            runs += [diagnosis.diagnose(log)] if log else []
    return runs, unusable


class LogReader:
    """Reads a number of logs, and shows its progress once that takes a while."""

    def __init__(self, logs: int) -> None:
        self._logs, self._opened = logs, 0
        self._due = time.monotonic() + QUIET_S

    def read(self, name: str) -> Log:
        """A file, or standard input for `-`. Raises InputError."""
        self._opened += 1
        try:
            with (
                open(0, "rb", closefd=False) if name == "-" else Path(name).open("rb") as file,
                self._progress(name, file) as advance,
            ):
                log = read_log(name, file, advance)
        except OSError as error:
            raise unreadable(error, Location(name)) from None
        if log.cut_short:
            message = "the gzip data is cut short or damaged; it was read up to here"
            report([Problem("input", "warning", message, Location(name, log.line))])
        return log

    @contextmanager
    def _progress(self, name: str, file: io.BufferedReader) -> Iterator[Callable[[int], None]]:
        size = os.fstat(file.fileno()).st_size if file.seekable() else 0
        place = f" (log {self._opened:,} of {self._logs:,})" * (self._logs > 1)
        on_terminal = sys.stderr.isatty()
        total, drawn = 0, False

        def advance(characters: int) -> None:
            nonlocal total, drawn
            total += characters
            if time.monotonic() < self._due:
                return
            self._due = time.monotonic() + _PROGRESS_EVERY_S[on_terminal]
            share = f", {min(file.tell() / size, 1):.0%}" if size else ""
            line = f"reading {name}{place}: {total / 1e6:,.0f} MB{share}"
            if drawn := on_terminal:
                print(f"\r{printable(line)}\x1b[K", end="", file=sys.stderr, flush=True)
            else:
                say(line)

        try:
            yield advance
        finally:
            if drawn:
                print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def save_records(jobs: SpecJobs, runs: Sequence[Record]) -> None:
    """Add runs to the measurements file, which other processes may be adding to as well."""
    assert jobs.spec.path
    path, lines = measurements_path(jobs.spec.path), []
    with locked(path):
        source = read_measurements(jobs.spec.path)
        before = records = read_records(source)
        for run in runs:
            known, records = records, with_run(records, run)
            done = "already recorded" if records == known else "recorded"
            lines.append(f"{done} in {path}: {run.job}, {recording.describe_record(run)}")
        if records != before:
            data = source.encode(updated_text(source, before, records))
            read_records(decode_source(str(path), data))  # never write what cannot be read back
            write_file(path, data)
    now = SpecJobs(jobs.spec, Evidence(records))
    for line, run in zip(lines, runs, strict=True):
        say(line)
        if run.out_of_memory:
            say(f"      = {recording.after_out_of_memory(run, now)}")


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
    cancelled = "; the job was cancelled" * ("cancelled" in run.log.attempt.failures)
    return f"{run.log.file}: {_NOTHING}{cancelled}"
