"""Keep a submission's status up to date on the screen until its jobs have ended."""

import gc
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from matrix.cli import output, status_report
from matrix.run.logs.status import JobStatus, SubmissionStatus, submission_status
from matrix.run.runner.backends.registry import BACKENDS
from matrix.run.runner.follow import QUICK_FOR_S, Followed
from matrix.run.runner.roster import Entry, roster
from matrix.run.runner.submission import Submission

if TYPE_CHECKING:
    from rich.console import RenderableType

_LEAST_PAUSE_S = 0.5
_COLOURS = {"running": "cyan", "completed": "green", "failed": "red", "cancelled": "yellow"}
# When the screen is too short for all jobs, these come first.
_INTEREST = ("failed", "running", "queued", "waiting", "cancelled", "completed")


def watch(
    submission: Submission,
    jobs: Sequence[Entry] | None = None,
    on_update: Callable[[SubmissionStatus], None] = lambda _: None,
) -> SubmissionStatus:
    """Follow the jobs until all have ended, and return their final status.

    A terminal gets progress bars. Anything else gets a line for each change of state.
    """
    updates = _updates(submission, jobs)
    if not sys.stdout.isatty():
        said: dict[str, str] = {}
        for status in updates:
            on_update(status)
            for job in status.jobs if status.is_live else ():
                words = ", ".join(filter(None, (job.state, job.reason)))
                if said.get(job.name) != words:
                    said[job.name] = words
                    output.emit(output.printable(f"{job.name}: {words}") + "\n")
        return status

    from rich.live import Live

    with Live(auto_refresh=False, transient=True, redirect_stdout=False) as live:
        for status in updates:
            live.update(_bars(status, live.console.height), refresh=True)
            on_update(status)
    return status


def follow_with_bars(submission: Submission, jobs: Sequence[Followed]) -> bool:
    """Follow the jobs with progress bars in place of their logs. True if all completed."""
    ids = {job.receipt.job_id: job for job in jobs}
    status = watch(submission, [e for e in roster(submission) if e.receipt.job_id in ids])
    for job in status.jobs:
        ids[job.receipt.job_id].note_ending(job.scheduler_state)
    output.emit(status_report.status_text(status, advises=not status.has_completed))
    return status.has_completed


def _updates(submission: Submission, jobs: Sequence[Entry] | None) -> Iterator[SubmissionStatus]:
    gc.enable()  # it is paused for commands that end soon, and this one may run for weeks
    started = time.monotonic()
    while (status := submission_status(submission, jobs)).is_live:
        yield status
        backend = BACKENDS[next(job for job in status.jobs if job.is_live).receipt.backend]
        is_early = time.monotonic() - started < QUICK_FOR_S
        time.sleep(max(backend.quick_poll_s if is_early else backend.slow_poll_s, _LEAST_PAUSE_S))
    yield status


def _bars(status: SubmissionStatus, height: int) -> "RenderableType":
    from rich.console import Group
    from rich.progress_bar import ProgressBar
    from rich.table import Column, Table
    from rich.text import Text

    remarks = [*status_report.notes(status), status_report.summary(status.jobs)]
    jobs, room = status.jobs, max(height - len(remarks) - 2, 1)
    if len(jobs) > room:
        jobs = sorted(jobs, key=lambda job: _INTEREST.index(job.state))[:room]
    table = Table.grid(
        Column(overflow="fold"),
        Column(no_wrap=True),
        Column(ratio=1),
        Column(justify="right", no_wrap=True),
        Column(ratio=3, no_wrap=True),
        padding=(0, 1),
        expand=True,
    )
    for job in jobs:
        done = 1 if job.state == "completed" else (job.step or 0) / (job.last_step or float("inf"))
        table.add_row(
            Text(output.printable(job.name)),
            Text(job.state, style=_COLOURS.get(job.state, "dim")),
            ProgressBar(total=1, completed=done, complete_style=_COLOURS.get(job.state, "dim")),
            Text(status_report.steps(job)),
            Text(output.printable(_details(job))),
        )
    return Group(table, *(Text(output.printable(remark)) for remark in remarks))


def _details(job: JobStatus) -> str:
    parts = (
        job.reason,
        job.left_s is not None and f"{status_report.duration(job.left_s)} left",
        job.loss is not None and f"loss {status_report.loss(job)}",
        job.attempt > 1 and f"attempt {job.attempt}",
        job.saved_step and f"saved {status_report.duration(job.checkpoint_age_s)} ago",
    )
    return ", ".join(str(part) for part in parts if part)
