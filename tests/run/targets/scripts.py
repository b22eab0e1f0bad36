"""See what a job's trainer would get, through the real runner and real bash."""

import os
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

from matrix.run.runner.job import Job
from matrix.run.runner.plan_text import PLAN_VARIABLE, parse_plan, shared_plan_text
from matrix.run.runner.shell import UserShell
from matrix.run.runner.trainer import Trainer, trainer_flags
from matrix.run.targets.backends import Launched


def bash(script, variables=None, cwd=None):
    environment = {"PATH": os.environ["PATH"], **(variables or {})}
    return subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script],
        env=environment,
        cwd=cwd,
        capture_output=True,
        check=True,
        timeout=60,
    ).stdout.decode()


def runner_jobs(solution, **variables):
    """Each job as the runner sees it, read back from the text that a pipeline's jobs share."""
    launches = Launched.of(solution).jobs
    node_types = {"NODE_TYPE": [job.variables["NODE_TYPE"] for job in launches]}
    text, labels = shared_plan_text([job.plan for job in launches], node_types)
    jobs = []
    for job, label in zip(launches, labels, strict=True):
        own = {**job.variables, PLAN_VARIABLE: label, **variables}
        assert parse_plan(text, own) == job.plan
        jobs.append(Job(job.name, job.plan, own, job.needs or ""))
    return jobs


def flags(solution):
    """Each job's flags on a first attempt with no checkpoint, by its name."""
    return {job.name: trainer_flags(job, 0) for job in runner_jobs(solution)}


class Started(NamedTuple):
    words: list[str]  # the command and the flags
    variables: dict[str, str]
    file: str  # the text of the file that was written for the trainer


def started(solution, saved_step=0, directory=None, **variables):
    """What each job's trainer is started with, after the setup lines have run."""
    with tempfile.TemporaryDirectory() as scratch:
        given = {"PATH": os.environ["PATH"], "JOBMATRIX_DIR": str(directory or scratch)}
        jobs = runner_jobs(solution, **given | variables)
        return [_start(job, str(number), saved_step) for number, job in enumerate(jobs)]


def _start(job, job_id, saved_step):
    seen = []
    allocation = SimpleNamespace(job_id=job_id, mark=job_id, start=lambda *both: seen.append(both))
    shell = UserShell(job.variables)
    plan = replace(job.plan, launcher="single")
    job = replace(job, plan=plan, variables=shell.set_up(plan.setup))
    Trainer.start(job, allocation, shell, saved_step)
    shell.close()
    [(job, tasks)] = seen
    words = tasks.command[1:] if tasks.command[0] == "python3" else tasks.command
    path = Path(job.variables["JOBMATRIX_FILES"], plan.file_name)
    return Started(words, dict(job.variables), path.read_text() if plan.file_name else "")
