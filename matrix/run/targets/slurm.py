"""A solved matrix as Slurm scripts: one for each job, and a script that submits them."""

from collections.abc import Iterator
from pathlib import Path

from matrix.plan.solver.solution import Solution
from matrix.run.targets.backends import HANDOVERS, Launched
from matrix.run.targets.directory import (
    SUBMIT,
    check_file_names,
    job_files,
    job_header,
    submit_script,
)
from matrix.run.targets.generated import Options
from matrix.text.expanded import Expanded
from matrix.text.problem import Problem

_SBATCH_OPTION_VARIABLES = ("JOBMATRIX_PARTITION", "JOBMATRIX_ACCOUNT", "JOBMATRIX_TIME")


def check(solution: Solution) -> Iterator[Problem]:
    """Report names too long for a file, and variables that are set too late for sbatch to see."""
    yield from check_file_names(solution)
    where = solution.spec.where
    for name, text in {k: v for job in solution for k, v in job.variables.items()}.items():
        is_unexpanded = (
            name in _SBATCH_OPTION_VARIABLES and isinstance(text, Expanded) and text.names
        )
        if is_unexpanded or name == "SLURM_CLUSTERS" or name.startswith("SBATCH_"):
            message = (
                f"sbatch needs the value of {name} at submission, before the job's script sets it"
            )
            hint = "write it out" if is_unexpanded else f"export it before you run {SUBMIT}"
            yield Problem("variable", "warning", message, where.get("variables"), hint=hint)


def files(solution: Solution, options: Options) -> dict[Path, str]:
    """Return each job's script by its path, and then submit.sh, which needs them."""
    matrix = Launched.of(solution)
    script = HANDOVERS["slurm"].script
    texts = {
        f"{job.name}.sbatch": job_header(solution, job, options) + script(matrix, job)
        for job in matrix.jobs
    }
    texts = {name: f"#!/bin/bash\n{text}" for name, text in texts.items()}
    texts[SUBMIT] = submit_script(solution, matrix, options)
    return {options.output / name: text for name, text in texts.items()}


def job_scripts(directory: Path) -> Iterator[Path]:
    """Yield the job scripts that `render` wrote into a directory."""
    return job_files(directory, ".sbatch", lambda name: f"\n#SBATCH --job-name={name}\n")
