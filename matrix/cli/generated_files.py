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
    """Returns whether anything changed. One hand-written file in the way stops it all."""
    leftovers = [path for path in target.own_files(output) if path not in files]
    folder = target.runner_parent(output) / FOLDER_NAME
    runner = runner_files(folder) if with_runner else {}
    old_modules = _old_modules(folder, runner) if with_runner else []
    is_first_copy = with_runner and not folder.exists()
    if not force:
        old = {path: existing_text(path) for path in (*files, *runner)}
        for path, text in old.items():
            if text and text.strip() and not is_generated(text):
                message = "jobmatrix did not generate this file, so it is left as it is"
                other = "directory" if target.main_file else "name"
                other += " and `include` it" if target is TARGETS["gitlab"] else ""
                hint = f"choose another {other}, or pass --force to overwrite it"
                raise input_error(message, Location(str(path)), hint=hint, rule="overwrite")
        # git may have converted the line ends: YAML can keep them, and a script cannot.
        files = {p: text for p, text in files.items() if target.main_file or old[p] != text}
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


def _old_modules(folder: Path, runner: Mapping[Path, str]) -> list[Path]:
    """The files of an earlier runner that this one does not have."""
    others = [path for path in sorted(folder.rglob("*.py")) if path not in runner]
    return [path for path in others if is_generated(existing_text(path) or "")]


def check_files(target: Target, output: Path, files: Mapping[Path, str], command: str) -> None:
    """Say what differs, and raise if anything does. `command` would write the files again."""
    texts = {path: existing_text(path) for path in (*target.own_files(output), *files)}
    old = {path: text for path, text in texts.items() if text is not None}
    state = "stale" if os.path.lexists(output) else "missing"
    changes = describe_changes(old, files) if state == "stale" else []
    # A file from standard output needs no folder, but its jobs use one that is there.
    folder = target.runner_parent(output) / FOLDER_NAME
    needs_folder = target.main_file or RUNNER_LINE in old.get(output, "")
    if state == "stale" and (needs_folder or folder.exists()):
        changes += _runner_changes(folder)
    for line in changes:
        say(line)
    if changes or state == "missing":
        message = f"the {'directory' if target.main_file else 'file'} is {state}"
        place = Location(str(output))
        raise JobmatrixError(Problem("stale", "error", message, place, hint=f"run {command}"))


def _runner_changes(folder: Path) -> list[str]:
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
