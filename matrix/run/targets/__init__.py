"""The formats that `render` writes. To add one, write its module and list it in TARGETS."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from matrix.plan.solver.solution import Solution
from matrix.run.targets import github, gitlab, kubernetes, slurm
from matrix.run.targets.directory import SUBMIT, check_file_names
from matrix.run.targets.generated import Options
from matrix.text.problem import Problem
from matrix.text.source import repository_root


class Target(NamedTuple):
    """One value of `render --format`: how to check a solution for it, and which files to write."""

    check: Callable[[Solution], Iterable[Problem]]
    files: Callable[[Solution, Options], dict[Path, str]]
    runner_parent: Callable[[Path], Path]  # given the output, where the runner's folder goes
    backend: str | None = None  # where its jobs run; None lets the spec choose
    takes_templates: bool = False
    # The last two are for a target that writes a directory.
    main_file: str | None = None  # the file whose header says how the directory was rendered
    # Finds the job files that were generated there, so that those of removed jobs can be deleted.
    own_files: Callable[[Path], Iterable[Path]] = lambda output: ()


def _checkout(output: Path) -> Path:
    """Return the root of the checkout that holds `output`, where a pipeline's jobs start."""
    root = repository_root(output.absolute().parent)
    if not root and output.absolute().parent.match(".github/workflows"):
        root = output.absolute().parents[2]
    return Path(os.path.relpath(root)) if root else output.parent


TARGETS = {
    "gitlab": Target(gitlab.check, gitlab.files, _checkout, takes_templates=True),
    "github": Target(github.check, github.files, _checkout),
    "slurm": Target(
        slurm.check, slurm.files, Path, "slurm", main_file=SUBMIT, own_files=slurm.job_scripts
    ),
    "kubernetes": Target(
        check_file_names,
        kubernetes.files,
        Path,
        "kubernetes",
        main_file=SUBMIT,
        own_files=kubernetes.manifest_files,
    ),
}
