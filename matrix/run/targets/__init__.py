"""What a solved matrix is written as. To add a target, write its module and list it here."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from matrix.plan.solver.solution import Solution
from matrix.run.targets import gitlab, slurm
from matrix.run.targets.generated import Options
from matrix.text.problem import Problem


class Target(NamedTuple):
    check: Callable[[Solution], Iterable[Problem]]
    files: Callable[[Solution, Options], dict[Path, str]]
    # For a target that fills a directory: the file in it whose header speaks for all,
    # and its own files there, which may be removed when their job is gone.
    main_file: str | None = None
    own_files: Callable[[Path], Iterable[Path]] = lambda output: ()


TARGETS = {
    "gitlab": Target(gitlab.check, gitlab.files),
    "slurm": Target(slurm.check, slurm.files, slurm.SUBMIT, slurm.job_scripts),
}
