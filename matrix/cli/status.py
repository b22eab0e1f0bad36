"""`jobmatrix status`: where each job of a submission stands."""

import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from matrix.cli import output, watching
from matrix.cli.options import parse_choice
from matrix.cli.status_report import status_text
from matrix.cli.submissions import SUBMISSION_HELP, open_submission, runner_errors
from matrix.run.logs.status import submission_status

_FORMATS = ("table", "json")


def status(
    submission: Annotated[
        str | None,
        typer.Argument(
            metavar="[SUBMISSION]",
            show_default=False,
            help=f"{SUBMISSION_HELP} Default: the latest from this directory.",
        ),
    ] = None,
    watch: Annotated[
        bool,
        typer.Option(
            "--watch", help="Show progress until the jobs end, and exit 0 only if all completed."
        ),
    ] = False,
    output_format: Annotated[
        str, typer.Option("--format", metavar="|".join(_FORMATS), help="How to print the status.")
    ] = "table",
) -> None:
    """Show each job's state, step, loss, speed and last checkpoint.

    Example: jobmatrix status --watch
    """
    as_json = parse_choice("--format", output_format, _FORMATS) == "json"
    with runner_errors():
        opened, entries = open_submission(submission)
        if watch:
            with redirect_stdout(sys.stderr if as_json else sys.stdout):
                found = watching.watch(opened, entries)
        else:
            found = submission_status(opened, entries)
        if as_json:
            output.emit_json(
                {
                    "submission": str(opened.original),
                    "jobs": [job.to_json() for job in found.jobs],
                    "bad_nodes": found.bad_nodes,
                    "code_changes": found.code_changes,
                    "scheduler_error": found.no_answer or None,
                }
            )
        else:
            output.emit(status_text(found))
    raise typer.Exit(int(watch and not found.has_completed))
