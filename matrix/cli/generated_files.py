"""Write a target's files without losing a hand-written one, or check that they are current."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from matrix.cli.files import write_file
from matrix.cli.output import say
from matrix.run.targets import TARGETS, Target
from matrix.run.targets.generated import RUNNER_LINE, describe_changes, existing_text, is_generated
from matrix.run.targets.runner_copy import FOLDER_NAME, runner_files
from matrix.text.problem import InputError, JobmatrixError, Location, Problem, input_error


def write_files(
    target: Target, output: Path, files: Mapping[Path, str], *, with_runner: bool, force: bool
) -> bool:
    """Write the files and the runner, remove stale ones, and return whether anything changed.

    Nothing is written if a hand-written file is in the way.
    """
    leftovers = [path for path in _job_files(target, output) if path not in files]
    folder = target.runner_parent(output) / FOLDER_NAME
    runner = runner_files(folder) if with_runner else {}
    old_modules = _old_modules(folder, runner) if with_runner else []
    is_first_copy = with_runner and not folder.exists()
    if not force:
        old = {path: existing_text(path) for path in (*files, *runner)}
        for path, text in old.items():
            if text and text.strip() and not is_generated(text):
                raise _hand_written_error(target, path)
        if not target.main_file:  # git may have converted the line ends, which YAML can keep
            files = {path: text for path, text in files.items() if old[path] != text}
    written = [
        write_file(path, text.encode(), executable=path.name == target.main_file)
        for path, text in {**files, **runner}.items()
    ]
    for path in (*leftovers, *old_modules):
        try:
            path.unlink()
        except OSError as error:
            message = f"cannot remove the stale file: {error.strerror}"
            raise input_error(message, Location(str(path)), rule="output") from None
        say(f"removed {path}")
    if is_first_copy and not target.main_file:
        say(f"wrote {folder}, the runner that the jobs call; commit it too")
    return any(written) or bool(leftovers or old_modules)


def _hand_written_error(target: Target, path: Path) -> InputError:
    message = "jobmatrix did not generate this file, so it is left as it is"
    other = "directory" if target.main_file else "name"
    if target is TARGETS["gitlab"]:
        other += " and `include` it"
    hint = f"choose another {other}, or pass --force to overwrite it"
    return input_error(message, Location(str(path)), hint=hint, rule="overwrite")


def _job_files(target: Target, output: Path) -> list[Path]:
    """List the generated job files in a directory, also those of another --format.

    A directory has one submit.sh, so the files of its earlier format could not be submitted.
    """
    if not target.main_file:
        return []
    return [path for each in TARGETS.values() for path in each.own_files(output)]


def _old_modules(folder: Path, runner: Mapping[Path, str]) -> list[Path]:
    """List the files of an earlier runner that this one does not have."""
    others = [path for path in sorted(folder.rglob("*.py")) if path not in runner]
    return [path for path in others if is_generated(existing_text(path) or "")]


def check_files(target: Target, output: Path, files: Mapping[Path, str], command: str) -> None:
    """Say what differs, and raise if anything does. `command` would write the files again."""
    texts = {path: existing_text(path) for path in (*_job_files(target, output), *files)}
    old = {path: text for path, text in texts.items() if text is not None}
    kind = "directory" if target.main_file else "file"

    def stale(message: str) -> JobmatrixError:
        place = Location(str(output))
        return JobmatrixError(Problem("stale", "error", message, place, hint=f"run {command}"))

    if not os.path.lexists(output):
        raise stale(f"the {kind} is missing")
    changes = describe_changes(old, files)
    # A file from standard output needs no folder, but its jobs use one that is there.
    folder = target.runner_parent(output) / FOLDER_NAME
    needs_folder = target.main_file or RUNNER_LINE in old.get(output, "")
    runner_changes = _runner_changes(folder) if needs_folder or folder.exists() else []
    for line in (*changes, *runner_changes):
        say(line)
    if changes:
        raise stale(f"the {kind} is stale")
    if runner_changes:
        raise stale(f"the jobs are current, but their runner in {folder} is stale")


def _runner_changes(folder: Path) -> list[str]:
    """Describe how the committed runner differs from this version's, a line for each file."""
    if not folder.exists():
        return [f"missing: {folder}, the runner; was it committed?"]
    runner = runner_files(folder)
    changes = [f"no longer generated: {path}" for path in _old_modules(folder, runner)]
    for path, text in runner.items():
        old: str | None = ""
        with suppress(InputError):  # it is no text at all
            old = existing_text(path)
        if old != text:
            changes.append(f"{'missing' if old is None else 'changed'}: {path}")
    return changes
