"""Put a submission's status into words: the table, the notes, and the next useful command."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from matrix.cli import output
from matrix.cli.output import Column
from matrix.cli.submissions import shell_path
from matrix.run.logs.status import JobStatus, SubmissionStatus
from matrix.run.runner.backends.registry import BACKENDS
from matrix.run.runner.directories import is_smoke_test
from matrix.run.runner.latest import command_of, latest_submission
from matrix.text.numbers import amount
from matrix.text.wording import count, listing, some

_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def duration(seconds: float | None) -> str:
    """Write a time in its two largest units: `3d 4h`, `12m 5s`, `40s`."""
    if seconds is None:
        return ""
    rest = round(seconds)
    parts: list[str] = []
    for unit, size in _UNITS:
        number, rest = divmod(rest, size)
        if number or parts:
            parts.append(f"{number}{unit}")
    return " ".join(parts[:2]) or "0s"


def steps(job: JobStatus) -> str:
    step = "-" if job.step is None else f"{job.step:,}"
    return f"{step}/{job.last_step:,}" if job.last_step else step.strip("-")


def loss(job: JobStatus) -> str:
    return "" if job.loss is None else f"{job.loss:.4g}"


def _saved(job: JobStatus) -> str:
    return "" if job.checkpoint_age_s is None else f"{duration(job.checkpoint_age_s)} ago"


def status_text(status: SubmissionStatus, *, advises: bool = True) -> str:
    jobs = status.jobs
    restarted = any(job.attempt > 1 for job in jobs)
    columns = [
        Column("job", [job.name for job in jobs], right=False),
        Column("state", [job.state for job in jobs], right=False),
        Column("step", [steps(job) for job in jobs]),
        Column("attempt", [str(job.attempt or "") for job in jobs], spare=0 if restarted else 3),
        Column("loss", [loss(job) for job in jobs]),
        Column("step s", [amount(job.step_s, 3) if job.step_s else "" for job in jobs], spare=2),
        Column("left", [duration(job.left_s) for job in jobs]),
        Column("saved", [_saved(job) for job in jobs], spare=1),
    ]
    # The reasons get a column if all the others keep theirs, and otherwise lines below the table.
    table = output.table(columns)
    with_reasons = output.table([*columns, Column("why", [j.reason for j in jobs], right=False)])
    has_room = with_reasons[0].startswith(table[0])
    has_room &= max(map(len, with_reasons)) <= output.terminal_width()
    remarks = [*(() if has_room else _reasons(jobs)), *notes(status), summary(jobs)]
    lines = [
        output.printable(f"Submission {status.submission.original}"),
        "",
        *(with_reasons if has_room else table),
        "",
        *(line for remark in remarks for line in output.paragraph(remark, "  ")),
        *([output.printable(next_command(status))] if advises else []),
    ]
    return "\n".join(lines) + "\n"


def _reasons(jobs: Sequence[JobStatus]) -> Iterator[str]:
    """Write one line for each reason, except that of a job which waits for an earlier phase."""
    names: dict[str, list[str]] = {}
    for job in jobs:
        if job.reason and job.state != "waiting":
            names.setdefault(f"{job.state}: {job.reason}", []).append(job.name)
    return (f"{some(those)}: {reason}" for reason, those in names.items())


def notes(status: SubmissionStatus) -> Iterator[str]:
    yield from status.code_changes
    for node, why in status.bad_nodes.items():
        yield f"Node {node} is left out: {why}"
    if status.no_answer:
        yield f"The scheduler was not reached ({status.no_answer}), so the states may be stale."


def summary(jobs: Sequence[JobStatus]) -> str:
    parts = [f"{number:,} {state}" for state, number in Counter(j.state for j in jobs).items()]
    return f"{count(len(jobs), 'job')}: {listing(parts, 'and')}."


def resume_command(status: SubmissionStatus) -> str:
    directory = shell_path(status.submission.original)
    if is_smoke_test(status.submission):
        return "jobmatrix submit SPEC --smoke"
    if any(job.receipt.origin for job in status.jobs):
        start = f"start a pipeline with JOBMATRIX_DIR={directory} (on GitHub, the input `resume`)"
        return f"retry the pipeline's jobs, or {start}"
    return f"{command_of(status.submission) or 'jobmatrix submit SPEC'} --resume {directory}"


def next_command(status: SubmissionStatus) -> str:
    """Suggest the most useful command for the state that the jobs are in."""
    submission = status.submission
    named = "" if latest_submission() == submission.original else shell_path(submission.original)
    if held := [job.receipt for job in status.jobs if job.is_held]:
        return f"To release the held jobs: {BACKENDS[held[0].backend].release_command(held)}"
    if failed := [job for job in status.jobs if job.state == "failed" and job.receipt.log]:
        words = filter(None, ("jobmatrix logs", named, shlex.quote(failed[0].name)))
        if status.is_live:
            return f"To see what failed: {' '.join(words)}"
        return f"Read `{' '.join(words)}`, then go on: {resume_command(status)}"
    if status.is_live:
        return f"To follow the jobs: jobmatrix status --watch {named}".rstrip()
    if not status.has_completed:
        return f"To go on: {resume_command(status)}"
    return f"To compare the jobs: jobmatrix report {shell_path(submission.original / 'logs')}"
