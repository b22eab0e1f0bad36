"""Dispatch to a command, and turn every failure into a message and an exit status."""

import errno
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from matrix import __version__
from matrix.cli.output import emit, output_failure, report, say
from matrix.text.problem import JobmatrixError

COMMANDS = (
    "render",
    "plan",
    "submit",
    "status",
    "logs",
    "cancel",
    "tune",
    "validate",
    "import",
    "fit",
    "mfu",
    "diagnose",
    "report",
    "init",
    "list",
    "schema",
)
_MODULES = {"import": "import_", "list": "list_"}
_INTERRUPTED = 130
_OUTPUT_FAILURES = (errno.ENOSPC, errno.EDQUOT, errno.EBADF, errno.EFBIG)


def _show_version(asked: bool) -> None:
    if asked:
        emit(f"jobmatrix {__version__}\n")
        raise typer.Exit


def _jobmatrix(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Plan, run and check matrices of pretraining jobs.

    A short YAML file, the spec, says what to train and where. Start one with
    `jobmatrix init -o pretrain.yaml`, or try these:

    \b
      jobmatrix plan qwen3-30b-a3b --node-type GB200-NVL72
      jobmatrix render llama3-8b --format slurm -o jobs
      jobmatrix validate scripts/
    """


def build_app(commands: Sequence[str] = COMMANDS) -> typer.Typer:
    """Build the command line. A command's function and its module both have its name."""
    app = typer.Typer(
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_jobmatrix)
    for name in commands:
        module = _MODULES.get(name, name)
        app.command(name)(getattr(import_module(f"matrix.cli.{module}"), module))
    return app


def run(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit status."""
    if arguments and arguments[0] == "runner":  # what a pipeline without .jobmatrix/ calls
        return int(import_module("matrix.run.runner.cli").main(arguments[1:]))
    # Start-up counts in a commit hook, so only the command that was asked for is loaded.
    asked = [name for name in arguments[:1] if name in COMMANDS]
    try:
        build_app(asked or COMMANDS)(list(arguments), prog_name="jobmatrix")
    except JobmatrixError as error:
        report(error.problems)
        return error.exit_status
    except OSError as error:
        if error.errno not in _OUTPUT_FAILURES or error.filename:
            raise
        failure = output_failure(error)  # typer prints the help itself
        report(failure.problems)
        return failure.exit_status
    except SystemExit as stop:
        if stop.code == _INTERRUPTED:
            say("interrupted")
        return int(stop.code or 0)
    return 0
