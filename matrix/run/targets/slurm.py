"""A solved matrix for people without GitLab: an sbatch script a job, and one that submits them."""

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

_ASKED_FOR = ("JOBMATRIX_PARTITION", "JOBMATRIX_ACCOUNT", "JOBMATRIX_TIME")


def check(solution: Solution) -> Iterator[Problem]:
    yield from check_file_names(solution)
    where = solution.spec.where
    for name, text in {k: v for job in solution for k, v in job.variables.items()}.items():
        is_unexpanded = name in _ASKED_FOR and isinstance(text, Expanded) and text.names
        if is_unexpanded or name == "SLURM_CLUSTERS" or name.startswith("SBATCH_"):
            message = f"sbatch needs the value of {name} before the job's script works it out"
            hint = "write it out" if is_unexpanded else f"export it before you run {SUBMIT}"
            yield Problem("variable", "warning", message, where.get("variables"), hint=hint)


def files(solution: Solution, options: Options) -> dict[Path, str]:
    """The submit script comes last, as it needs the others."""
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
    return job_files(directory, ".sbatch", lambda name: f"\n#SBATCH --job-name={name}\n")
