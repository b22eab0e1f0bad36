"""A solved matrix for people without GitLab: an sbatch script a job, and one that submits them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from matrix.plan.solver.solution import Solution
from matrix.run.targets.backends import HANDOVERS, Launched
from matrix.run.targets.generated import Options, existing_text, header, is_generated
from matrix.run.targets.runner_copy import FOLDER_NAME
from matrix.run.targets.shell import shell_word
from matrix.text.expanded import Expanded
from matrix.text.problem import InputError, Location, Problem, input_error

SUBMIT = "submit.sh"
_LONGEST_NAME = 230  # a file's name has 255 bytes, and a log's adds the Slurm job's id
_ASKED_FOR = ("JOBMATRIX_PARTITION", "JOBMATRIX_ACCOUNT", "JOBMATRIX_TIME")


def check_file_names(solution: Solution) -> Iterator[Problem]:
    where = solution.spec.where
    if job := next((job for job in solution if len(job.name) > _LONGEST_NAME), None):
        message = f"{job.name}: the job's name is too long for a file"
        hint = "shorten the names in the spec"
        yield Problem("job-name", "error", message, where.get("name"), job.name, hint)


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
    matrix, spec = Launched.of(solution), solution.spec
    script = HANDOVERS["slurm"].script
    texts = {
        f"{job.name}.sbatch": header(spec, [job.solved], options.command) + script(matrix, job)
        for job in matrix.jobs
    }
    texts = {name: f"#!/bin/bash\n{text}" for name, text in texts.items()}
    texts[SUBMIT] = submit_script(solution, matrix, options)
    return {options.output / name: text for name, text in texts.items()}


def submit_script(solution: Solution, matrix: Launched, options: Options) -> str:
    spec = solution.spec
    jobs = "".join(f"{j.name} after {j.needs}\n" if j.needs else f"{j.name}\n" for j in matrix.jobs)
    return (
        f"#!/bin/bash\n{header(spec, solution.jobs, options.command, solution.gpu_hours)}\n"
        'here=$(dirname -- "$0")\n'
        f'exec python3 "$here/{FOLDER_NAME}" submit "$here" {spec.backend} '
        f"{shell_word(options.report_arguments)} \"$@\" <<'JOBS'\n{jobs}JOBS\n"
    )


def job_scripts(directory: Path) -> Iterator[Path]:
    return job_files(directory, ".sbatch", lambda name: f"\n#SBATCH --job-name={name}\n")


def job_files(directory: Path, suffix: str, naming: Callable[[str], str]) -> Iterator[Path]:
    """Those that were generated there. A copy that someone made under another name is theirs.

    `naming` gives the text by which a job's file names its job.
    """
    try:
        paths = sorted(directory.iterdir()) if directory.exists() else []
    except OSError as error:
        message = f"cannot use this as the scripts' directory: {error.strerror}"
        raise input_error(message, Location(str(directory)), rule="output") from None
    for path in paths:
        with suppress(InputError):
            text = path.suffix == suffix and not path.is_symlink() and existing_text(path)
            if text and is_generated(text) and naming(path.stem) in text:
                yield path
