"""A solved matrix for people without GitLab: an sbatch script a job, and one that submits them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from matrix.core.job import Job
from matrix.plan.solver.solution import Solution
from matrix.plan.solver.variables import expansion_order
from matrix.plan.spec.types import Expanded, Spec
from matrix.run.targets.generated import Options, existing_text, header, is_generated
from matrix.run.targets.own_shell import OwnScript, read_script
from matrix.run.targets.script import (
    check_restarts_kept,
    script_context,
    shared_options,
    solved_options,
)
from matrix.run.targets.shell import shell_expanding, shell_word
from matrix.text.problem import InputError, Location, Problem, input_error

SUBMIT = "submit.sh"
_LONGEST_NAME = 230  # a file's name has 255 bytes, and a log's adds the Slurm job's id
_ASKED_FOR = {f"JOBMATRIX_{option.upper()}": option for option in ("partition", "account", "time")}


def check(solution: Solution) -> Iterator[Problem]:
    where = solution.spec.where
    if job := next((job for job in solution if len(job.name) > _LONGEST_NAME), None):
        message = f"{job.name}: the job's name is too long for a file"
        hint = "shorten the names in the spec"
        yield Problem("job-name", "error", message, where.get("name"), job.name, hint)
    for name, text in {k: v for job in solution for k, v in job.variables.items()}.items():
        is_unexpanded = name in _ASKED_FOR and isinstance(text, Expanded) and text.names
        if is_unexpanded or name == "SLURM_CLUSTERS" or name.startswith("SBATCH_"):
            message = f"sbatch needs the value of {name} before the job's script works it out"
            hint = "write it out" if is_unexpanded else f"export it before you run {SUBMIT}"
            yield Problem("variable", "warning", message, where.get("variables"), hint=hint)


def files(solution: Solution, options: Options) -> dict[Path, str]:
    """The submit script comes last, as it needs the others."""
    from matrix.run.targets.templates import load_template

    spec, command = solution.spec, options.command
    template = load_template("job.sbatch.j2", options.templates)
    script = read_script(spec, solution.jobs)
    texts = {
        f"{job.name}.sbatch": header(spec, [job], command) + template(_context(spec, job, script))
        for job in solution
    }
    check_restarts_kept(solution.jobs, texts.values(), options.templates)
    context = script_context(spec, solution.jobs[:1]) | {
        "report_arguments": options.report_arguments,
        "jobs": [{"name": job.name, "needs": job.needs} for job in solution],
    }
    submit = load_template(f"{SUBMIT}.j2", options.templates)(context)
    texts[SUBMIT] = header(spec, solution.jobs, command, solution.gpu_hours) + submit
    return {options.output / name: f"#!/bin/bash\n{text}" for name, text in texts.items()}


def _context(spec: Spec, job: Job, script: OwnScript | None) -> dict[str, object]:
    variables = job.variables
    plain = {k: shell_word(v) for k, v in variables.items() if not isinstance(v, Expanded)}
    # Each comes after those that it names, as in GitLab, however the spec orders them.
    expanded = {name: shell_expanding(variables[name]) for name in expansion_order(variables)}
    return script_context(spec, [job]) | {
        "job_name": job.name,
        "submission": "job-$SLURM_JOB_ID",
        "directives": directives(spec, job, script),
        "exports": plain | expanded,
    }


def directives(spec: Spec, job: Job, script: OwnScript | None) -> list[str]:
    """From the job's variables where a pipeline uses those, so a user's own count here too."""
    given = job.variables
    sizes = {"nodes": job.nodes, "gpus_per_node": job.gpus_per_node, "gpus": job.gpus}
    sizes["save_s"] = job.save_s or 0
    options = [
        f"--job-name={job.name}",
        *shared_options(spec),
        *(option.format(**sizes) for option in solved_options(spec, [job], script)),
        *(f"--{option}={given[name]}" for name, option in _ASKED_FOR.items() if given.get(name)),
        *(["--open-mode=append"] if job.restarts else []),
    ]
    return [option if shell_word(option) == option else _quoted(option) for option in options]


def _quoted(option: str) -> str:
    """sbatch splits a #SBATCH line itself. It knows quotes and backslashes, and expands nothing."""
    one_line = "".join(char if char.isprintable() else " " for char in option)
    return '"' + re.sub(r'["\\]', r"\\\g<0>", one_line) + '"'


def job_scripts(directory: Path) -> Iterator[Path]:
    """Those that were generated there. A copy that someone made under another name is theirs."""
    try:
        paths = sorted(directory.iterdir()) if directory.exists() else []
    except OSError as error:
        message = f"cannot use this as the scripts' directory: {error.strerror}"
        raise input_error(message, Location(str(directory)), rule="output") from None
    for path in paths:
        with suppress(InputError):
            text = path.suffix == ".sbatch" and not path.is_symlink() and existing_text(path)
            if text and is_generated(text) and f"\n#SBATCH --job-name={path.stem}\n" in text:
                yield path
