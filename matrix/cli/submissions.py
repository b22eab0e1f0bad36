"""Find the submission and the jobs that `status`, `logs` and `cancel` are asked about."""

import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from matrix.cli.options import usage_error
from matrix.run.runner.commands import reachable
from matrix.run.runner.directories import resumed_destination, submission_hint
from matrix.run.runner.latest import latest_submission
from matrix.run.runner.roster import Entry, roster
from matrix.run.runner.submission import Submission
from matrix.run.runner.system import Refused, UsageError
from matrix.text.problem import InputError, JobmatrixError, Problem
from matrix.text.wording import choose_from, quoted

SUBMISSION_HELP = "The directory that `submit` printed."
_HINT = "name the directory that `jobmatrix submit` printed after `Checkpoints and logs:`"
_IF_ON_A_VOLUME = (
    "; if it is on a Kubernetes volume and its Jobs have gone, "
    "first run `jobmatrix submit SPEC --resume SUBMISSION --dry-run`"
)


@contextmanager
def runner_errors() -> Iterator[None]:
    """Turn the runner's errors into the command line's own."""
    try:
        yield
    except Refused as refusal:
        kind = InputError if isinstance(refusal, UsageError) else JobmatrixError
        raise kind(Problem("run", "error", str(refusal))) from None
    except OSError as error:
        if not error.filename:
            raise
        raise InputError(Problem("run", "error", f"{error.filename}: {error.strerror}")) from None


def open_submission(name: str | None) -> tuple[Submission, list[Entry]]:
    """Open a submission, by default the latest, and list its jobs.

    If `name` is one run's folder, only that run's jobs are listed.
    """
    folder = latest_submission() if name is None else Path(name)
    if folder is None:
        raise usage_error("nothing has been submitted from this directory", _HINT)
    folder = reachable(folder.absolute())
    if name is None and not folder.is_dir():
        raise usage_error(f"the latest submission from this directory, {folder}, is gone", _HINT)
    if name == "" or not folder.is_dir():
        hint = submission_hint(folder)
        hint += _IF_ON_A_VOLUME if shutil.which("kubectl") and not folder.parent.exists() else ""
        # Not cut short, as other values are, since a path differs from the right one at its end.
        raise usage_error(f'"{name}" is not a submission\'s directory', hint)
    destination = resumed_destination(folder.resolve())
    entries = roster(destination.submission)
    if run := destination.only_run:
        entries = [entry for entry in entries if Path(entry.receipt.directory).resolve() == run]
    if not entries:
        raise usage_error(f"no job has been submitted in {folder}", submission_hint(folder))
    return destination.submission, entries


def readable(name: str) -> str:
    """A path as it was typed, or its copy if it lies on a volume that is not mounted here."""
    path = Path(name)
    return str(copy) if path.is_absolute() and (copy := reachable(path)) != path else name


def matching(entries: Sequence[Entry], patterns: Sequence[str]) -> list[Entry]:
    """The jobs that match any pattern. Each pattern must match one."""
    for pattern in patterns:
        if not any(entry.matches(pattern) for entry in entries):
            names = [entry.receipt.name for entry in entries]
            raise usage_error(f"no job is called {quoted(pattern)}", choose_from(pattern, names))
    return [entry for entry in entries if any(map(entry.matches, patterns))]


def shell_path(path: Path) -> str:
    return shlex.quote(str(path))
