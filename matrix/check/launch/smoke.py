"""Check that a smoke test saves apart from the real run, which would otherwise resume from it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from matrix.check.launch.solution import check_launch
from matrix.core.job import Job
from matrix.plan.solver.context import job_flags
from matrix.plan.solver.solution import Solution
from matrix.text.problem import Problem

_OWN_DIRECTORY = re.compile(r"CHECKPOINT_DIR|JOBMATRIX_(RUN_DIR|RUN_ID|DIR)")
_MAY_READ_A_VARIABLE = re.compile(r"\$|\.(sh|py)\b|^\./")  # itself, or in a script


def check_smoke_directory(smoke: Solution) -> list[Problem]:
    """Even a doubt is an error here, since the real run's checkpoints are at stake."""
    if intrusions := [problem for problem in check_launch(smoke) if problem.key == "trial path"]:
        return [replace(problem, severity="error") for problem in intrusions]
    launch = smoke.spec.launch
    if launch.progress and not _MAY_READ_A_VARIABLE.search(launch.progress):
        message = f"a smoke test would save where the real run does: {launch.progress}"
    elif not all(any(map(_OWN_DIRECTORY.search, _launch_texts(smoke, job))) for job in smoke):
        message = (
            "nothing tells the trainer to save in $CHECKPOINT_DIR, "
            "so a smoke test could overwrite the real run's checkpoints"
        )
    else:
        return []
    hint = 'have the trainer save in "$CHECKPOINT_DIR", and launch.progress read that'
    return [Problem("smoke", "error", message, launch.place, hint=hint)]


def _launch_texts(smoke: Solution, job: Job) -> Iterator[str]:
    """Everything through which the trainer could learn its directory."""
    spec = smoke.spec_of(job)
    launch = spec.launch
    yield from (*launch.words, *launch.setup, launch.progress or "")
    yield from (*spec.variables, *job.variables.values())
    if launch.command and launch.flags:
        yield from (word for group in job_flags(spec, job).added().values() for word in group)
    for name in (launch.script or "", *launch.words):
        if name == launch.script or name.endswith((".py", ".sh", ".yaml", ".yml", ".toml")):
            with suppress(OSError):
                yield Path(name).read_text("utf-8", "replace")
