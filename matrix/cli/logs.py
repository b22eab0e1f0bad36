"""`jobmatrix logs`: a job's output, over all of its attempts."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from matrix.cli.options import usage_error
from matrix.cli.output import say
from matrix.cli.submissions import matching, open_submission, runner_errors
from matrix.run.runner.backends.base import NoAnswer
from matrix.run.runner.backends.registry import BACKENDS
from matrix.run.runner.follow import Followed
from matrix.run.runner.roster import Entry
from matrix.run.runner.submission import Submission
from matrix.run.runner.submit import states_of
from matrix.text.wording import some

_READ_EVERY_S = 0.25


def logs(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SUBMISSION] JOB",
            show_default=False,
            help="JOB is a name, an id or a pattern, and is optional if there is only one job. "
            "SUBMISSION is the directory that `submit` printed; by default, the latest from here.",
        ),
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Print new output until the jobs end.")
    ] = False,
) -> None:
    """Print a job's log, with every attempt and every resume in order.

    Example: jobmatrix logs '*lr3e-4' --follow
    """
    patterns = list(arguments or ())
    is_named = len(patterns) > 1 or any("/" in word or Path(word).is_dir() for word in patterns)
    with runner_errors():
        submission, entries = open_submission(patterns.pop(0) if is_named else None)
        if not patterns and len(entries) > 1:
            names = some([entry.receipt.name for entry in entries])
            raise usage_error("name a job, or '*' for all", f"the jobs are {names}")
        entries = matching(entries, patterns or ["*"])
        elsewhere = [e.receipt for e in entries if not BACKENDS[e.receipt.backend].shares_files]
        with suppress(NoAnswer):
            states_of(submission, elsewhere)  # which also brings their logs here
        readers = []
        for entry in entries:
            prefix = f"{entry.receipt.name} | " if len(entries) > 1 else ""
            own = [Followed(replace(entry.receipt, log=log), prefix) for log in entry.logs]
            had_output = [reader.show_new_output() for reader in own]
            if not any(had_output):
                say(f"{entry.receipt.name} has no output yet")
            readers += own[-1:]
        if follow:
            _follow(submission, entries, readers)
        for reader in readers:
            reader.show_last_line()


def _follow(submission: Submission, entries: Sequence[Entry], readers: Sequence[Followed]) -> None:
    receipts = [entry.receipt for entry in entries if not entry.receipt.was_finished]
    have_ended, ask_at = not receipts, 0.0
    while not have_ended:
        time.sleep(_READ_EVERY_S)
        if time.monotonic() >= ask_at:
            backend = BACKENDS[receipts[0].backend]
            pause_s = backend.slow_poll_s if backend.shares_files else backend.quick_poll_s
            ask_at = time.monotonic() + pause_s
            with suppress(NoAnswer):
                have_ended = all(s.has_ended for s in states_of(submission, receipts).values())
        for reader in readers:
            reader.show_new_output()
