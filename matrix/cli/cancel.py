"""`jobmatrix cancel`: end a submission's jobs, after their trainers have saved."""

from typing import Annotated

import typer

from matrix.cli import output
from matrix.cli.status_report import resume_command
from matrix.cli.submissions import SUBMISSION_HELP, matching, open_submission, runner_errors
from matrix.run.logs.status import JobStatus, submission_status
from matrix.run.runner.cancelling import cancel_jobs
from matrix.run.runner.roster import roster, with_dependents


def cancel(
    submission: Annotated[str, typer.Argument(metavar="SUBMISSION", help=SUBMISSION_HELP)],
    jobs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[JOB]...", show_default=False, help="Names, ids or patterns. Default: all."
        ),
    ] = None,
    now: Annotated[bool, typer.Option("--now", help="Do not wait for a checkpoint.")] = False,
) -> None:
    """Cancel jobs, and those that wait for them. A trainer that can save does so first.

    Example: jobmatrix cancel ~/checkpoints/gpt/20270105-091500-4711ab '*lr1e-3*'
    """
    with runner_errors():
        opened, entries = open_submission(submission)
        chosen = with_dependents(matching(entries, jobs or ["*"]), roster(opened))
        receipts = [entry.receipt for entry in chosen if not entry.receipt.was_finished]
        cancelled = cancel_jobs(opened, receipts, lets_save=not now)
        if not cancelled:
            output.say("Nothing to cancel: the jobs have ended already.")
            return
        status = submission_status(opened, [e for e in chosen if e.receipt in cancelled])
        lines = [*map(_outcome, status.jobs), f"To go on: {resume_command(status)}"]
        output.emit("".join(output.printable(line) + "\n" for line in lines))


def _outcome(job: JobStatus) -> str:
    if job.is_live:
        return f"{job.name}: cancelled, but it has not ended yet"
    saved = f", with step {job.saved_step:,} saved" if job.saved_step else ""
    return f"{job.name}: {job.state}{saved}"
