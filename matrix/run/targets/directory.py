"""A rendered directory: a file for each job, and the script that submits them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from matrix.plan.solver.solution import Solution
from matrix.run.launch.plans import JobLaunch
from matrix.run.targets.backends import Launched
from matrix.run.targets.generated import Options, existing_text, header, is_generated
from matrix.run.targets.runner_copy import FOLDER_NAME
from matrix.run.targets.shell import shell_word
from matrix.text.problem import InputError, Location, Problem, input_error

SUBMIT = "submit.sh"
_LONGEST_NAME = 230  # a file's name has 255 bytes, and a log's adds the Slurm job's id


def check_file_names(solution: Solution) -> Iterator[Problem]:
    """Report the first job whose name is too long for a file name."""
    where = solution.spec.where
    if job := next((job for job in solution if len(job.name) > _LONGEST_NAME), None):
        message = f"{job.name}: the job's name is too long for a file"
        hint = "shorten the names in the spec"
        yield Problem("job-name", "error", message, where.get("name"), job.name, hint)


def job_header(solution: Solution, job: JobLaunch, options: Options) -> str:
    """Write the comment at the top of one job's file."""
    text = header(solution.spec, [job.solved], options.command)
    if job.name != job.solved.name:
        text += (
            "# This job trains nothing. It reads the last checkpoint of the job described above.\n"
        )
    return text


def submit_script(solution: Solution, matrix: Launched, options: Options) -> str:
    """Return the text of submit.sh, which lists the jobs and hands them to the runner."""
    spec = solution.spec
    jobs = "".join(f"{j.name} after {j.needs}\n" if j.needs else f"{j.name}\n" for j in matrix.jobs)
    return (
        f"#!/bin/bash\n{header(spec, solution.jobs, options.command, solution.gpu_hours)}\n"
        'here=$(dirname -- "$0")\n'
        f'exec python3 "$here/{FOLDER_NAME}" submit "$here" {spec.backend} '
        f"{shell_word(options.report_arguments)} \"$@\" <<'JOBS'\n{jobs}JOBS\n"
    )


def job_files(directory: Path, suffix: str, name_line: Callable[[str], str]) -> Iterator[Path]:
    """Yield the job files that `render` wrote into a directory.

    `name_line` gives the text with which a file names its job. A copy that a user saved under
    another name lacks that text, so it is left alone.
    """
    try:
        paths = sorted(directory.iterdir()) if directory.exists() else []
    except OSError as error:
        message = f"cannot use this as the scripts' directory: {error.strerror}"
        raise input_error(message, Location(str(directory)), rule="output") from None
    for path in paths:
        with suppress(InputError):
            is_candidate = path.suffix == suffix and not path.is_symlink()
            text = existing_text(path) if is_candidate else None
            if text and is_generated(text) and name_line(path.stem) in text:
                yield path
