"""Helpers that the whole runner shares: errors, messages, atomic JSON files, and its own path."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).resolve().parent


class Refused(Exception):
    """An error whose message is meant for the user."""

    exit_status = 1


class UsageError(Refused):
    exit_status = 2


def say(line: str) -> None:
    """Print a line to standard output."""
    print(line, flush=True)


def tell(line: str) -> None:
    """Print a message to standard error, with control codes escaped."""
    line = "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in line)
    print(line, file=sys.stderr, flush=True)


def runner_command(*arguments: object, folder: Path = FOLDER) -> list[str]:
    """The command that starts the runner again, unaffected by the user's PYTHONPATH."""
    return [sys.executable, "-I", "-S", str(folder), *map(str, arguments)]


def runner_sources() -> dict[str, str]:
    """The text of each of the runner's files, by its path inside the runner's folder."""
    paths = sorted(FOLDER.rglob("*.py"))
    return {path.relative_to(FOLDER).as_posix(): path.read_text("utf-8") for path in paths}


def read_json(path: Path) -> Any:
    """The file's data, or None if there is no such file."""
    try:
        data = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, RecursionError) as error:
        raise damaged(path, error) from None
    if data is None:
        raise damaged(path, "it holds only null")
    return data


def damaged(path: Path, cause: object) -> Refused:
    return Refused(f"{path} is damaged ({cause}); restore it, or delete it")


def write_json(path: Path, data: object) -> None:
    """Replace the file in one step, so that a reader or a crash never sees a part of it."""
    with _draft(path, data) as draft:
        draft.replace(path)


def create_json(path: Path, data: object) -> bool:
    """Write the file unless it exists. Of several processes that try, exactly one gets True.

    A hard link is atomic on NFS and Lustre too, where flock may do nothing.
    """
    with _draft(path, data) as draft:
        try:
            os.link(draft, path)
        except FileExistsError:
            return False
        except OSError:  # a mounted bucket has no hard links
            try:
                path.touch(exist_ok=False)
            except FileExistsError:
                return False
            draft.replace(path)
        return True


@contextmanager
def _draft(path: Path, data: object) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".jobmatrix-{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("w", encoding="ascii") as file:
            file.write(json.dumps(data, indent=2) + "\n")
            file.flush()
            os.fsync(file.fileno())
        yield draft
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def sigterm_as_ctrl_c() -> Iterator[None]:
    """Make SIGTERM raise KeyboardInterrupt inside the block."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def run_on_failure(command: Sequence[str]) -> Iterator[None]:
    """Run `command` if this process fails or dies inside the block, also by SIGKILL."""
    # The watcher wakes when its pipe closes. In its own group, it outlives a signal to ours.
    watcher = subprocess.Popen(
        ["sh", "-c", 'read -r _ || exec "$@"', "watcher", *command],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        preexec_fn=os.setpgrp,
    )
    last_word = b""
    try:
        yield
        last_word = b"done\n"
    finally:
        with suppress(subprocess.TimeoutExpired):
            watcher.communicate(last_word, timeout=5)
