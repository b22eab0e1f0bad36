"""Keep an output option from replacing a file that jobmatrix did not write."""

import os
from pathlib import Path

from matrix.text.problem import Location, input_error
from matrix.text.source import unreadable

_MARK_WITHIN_BYTES = 2048
# An empty file, as from `mktemp`, is free to use unless it is a log that a job has just opened.
_LOG_SUFFIXES = (".log", ".out", ".err")


def refuse_foreign_file(path: Path, option: str, mark: str) -> None:
    """Raise InputError if a file is at `path` and lacks `mark`, with which ours start."""
    if not os.path.isfile(path):  # noqa: PTH113 - unlike Path, it takes any name
        return
    try:
        with path.open("rb") as file:
            start = file.read(_MARK_WITHIN_BYTES)
    except OSError as error:
        raise unreadable(error, Location(str(path))) from None
    if mark.encode() not in start and (start or path.suffix in _LOG_SUFFIXES):
        message = f"{option} would replace this file, which jobmatrix did not write"
        hint = "choose another file name, or delete this file first"
        raise input_error(message, Location(str(path)), hint=hint, rule="overwrite")
