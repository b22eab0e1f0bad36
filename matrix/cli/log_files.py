"""Read logs and write measurements, as both `diagnose` and `report` do."""

import io
import os
import sys
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from matrix.cli.files import locked, write_file
from matrix.cli.options import parse_flag, usage_error
from matrix.cli.output import printable, report, say
from matrix.plan.measurements.evidence import Record
from matrix.plan.measurements.file import Update, add_runs, measurements_path, read_measurements
from matrix.run.logs import recording
from matrix.run.logs.diagnosis import Diagnosis
from matrix.run.logs.jobs import SpecJobs, only_measured_spec
from matrix.run.logs.log import Log
from matrix.run.logs.pipeline import diagnose_log, find_logs
from matrix.run.logs.reader import read_log
from matrix.text.problem import InputError, Location, Problem, input_error
from matrix.text.source import unreadable

QUIET_S = 2
_PROGRESS_EVERY_S = {True: 0.2, False: 10}  # on a terminal, and in a log of its own

Logs = Annotated[
    list[str],
    typer.Argument(
        metavar="LOG_OR_DIR", help="Job logs, or folders of .log and .out files; - is stdin."
    ),
]
MaxSlowdown = Annotated[
    str | None,
    typer.Option(metavar="PERCENT", help="Fail on a run this much slower than its record."),
]


def parse_slowdown(text: str | None) -> float | None:
    return None if text is None else parse_flag("--max-slowdown", text, recording.parse_percentage)


def spec_for(flag: str, hint: str) -> str:
    """Find the spec that a flag needs, if this directory has only one with measurements."""
    if spec := only_measured_spec():
        return spec
    raise usage_error(f"{flag} needs the job's spec", hint)


def diagnose_files(
    names: Sequence[str],
    jobs: SpecJobs | None,
    job_name: str | None = None,
    unstarted: Collection[Path] = (),
) -> tuple[list[Diagnosis], list[Problem]]:
    """Explain each log, and list the files that could not be read.

    `unstarted` has the logs of jobs that are yet to start, which are passed over.
    """
    found = {k: v for k, v in find_logs(names).items() if Path(k).resolve() not in unstarted}
    runs: list[Diagnosis] = []
    problems: list[Problem] = []
    reader = LogReader(len(found))
    for file, is_from_folder in found.items():
        try:
            run = diagnose_log(reader.read(file), jobs, job_name)
        except InputError as error:
            problems += error.problems
            continue
        if is_from_folder and run.shows_nothing:
            message = "left out: it names no job, and shows no step or failure"
            report([Problem("input", "note", message, Location(file))])
        else:
            runs.append(run)
    return runs, problems


def no_logs() -> InputError:
    hint = "a folder is searched for .log and .out files, gzipped or not"
    return input_error("no job's log is here", hint=hint)


def add_records(spec_path: Path, runs: Sequence[Record]) -> Update:
    """Add runs to the measurements file, which other processes may be adding to as well."""
    path = measurements_path(spec_path)
    with locked(path):
        update = add_runs(read_measurements(spec_path), runs)
        if update.data is not None:
            write_file(path, update.data)
    return update


def save_records(jobs: SpecJobs, runs: Sequence[Record]) -> None:
    """Add runs to the measurements file, and say what they change."""
    assert jobs.spec.path
    update, path = add_records(jobs.spec.path, runs), measurements_path(jobs.spec.path)
    for line in recording.describe_update(update, jobs.spec, path):
        say(line)


class LogReader:
    """Reads a number of logs, and shows its progress once that takes a while."""

    def __init__(self, logs: int) -> None:
        self._logs, self._opened = logs, 0
        self._due = time.monotonic() + QUIET_S

    def read(self, name: str) -> Log:
        """Read a log from a file, or from standard input for `-`. Raises InputError."""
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
        place = f" (log {self._opened:,} of {self._logs:,})" if self._logs > 1 else ""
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
            if on_terminal:
                drawn = True
                print(f"\r{printable(line)}\x1b[K", end="", file=sys.stderr, flush=True)
            else:
                say(line)

        try:
            yield advance
        finally:
            if drawn:
                print("\r\x1b[K", end="", file=sys.stderr, flush=True)
