"""Remember the latest submission from each directory, and the command that made a submission."""

from __future__ import annotations

import os
import shlex
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from .submission import Submission
from .system import read_json, write_json


def _latest_file() -> Path:
    """The file that names the latest submission from the working directory.

    It lies in the home directory, which login nodes share, and not in the checkout.
    """
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
    return Path(state, "jobmatrix", "latest", f"{zlib.crc32(bytes(Path.cwd())):08x}.json")


def remember(submission: Submission, command: Sequence[str] = ()) -> None:
    """Note this submission as the latest from the working directory.

    `command` made the submission, and resumes it once `--resume DIR` is added.
    """
    if command:
        write_json(
            submission.metadata / "command.json", {"from": str(Path.cwd()), "words": command}
        )
    with suppress(OSError, RuntimeError):  # a home that is missing or read-only must not stop a job
        write_json(
            _latest_file(), {"from": str(Path.cwd()), "submission": str(submission.original)}
        )


def latest_submission() -> Path | None:
    note = read_json(_latest_file())
    return Path(note["submission"]) if note and note["from"] == str(Path.cwd()) else None


def command_of(submission: Submission) -> str:
    """The shell line that made the submission, to be run from here. Empty if it is not known."""
    note = read_json(submission.metadata / "command.json")
    if not note:
        return ""
    change = "" if note["from"] == str(Path.cwd()) else f"cd {shlex.quote(note['from'])} && "
    return change + shlex.join(note["words"])
