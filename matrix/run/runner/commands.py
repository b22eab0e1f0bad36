"""The commands that `jobmatrix submit`, submit.sh, pipelines and batch scripts call."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from .backends.base import Backend
from .backends.kubernetes.submitter import KubernetesSubmitter
from .backends.registry import BACKENDS, current_allocation
from .directories import Destination, RunFinder, new_destination, resumed_destination
from .follow import Followed, follow
from .job import Job
from .latest import remember
from .plan_text import OPTIONS_VARIABLE, parse_plan, plan_text
from .scripts import supervisor_call
from .submission import Receipt, Submission, new_submission_name
from .submit import Submitter, accepts_changes, cancel, with_retries
from .supervise import Supervisor
from .system import (
    Refused,
    UsageError,
    run_on_failure,
    runner_command,
    say,
    sigterm_as_ctrl_c,
    tell,
)


class Submitted(NamedTuple):
    submission: Submission
    receipts: list[Receipt]  # those that were queued now
    running: list[Receipt]  # those that were under way already


def submitter_for(backend: Backend) -> type[Submitter]:
    return KubernetesSubmitter if backend.name == "kubernetes" else Submitter


def reachable(folder: Path, job: Job | None = None) -> Path:
    """Return a folder that can be read here: this one, or a copy if its volume is not mounted."""
    for backend in BACKENDS.values():
        if copy := with_retries(partial(backend.reach, folder, job), tries=1):
            return copy
    return folder


def destination_for(job: Job, resume: str = "", name: str = "", origin: str = "") -> Destination:
    """Choose the submission: the one that `resume` or JOBMATRIX_DIR names, or else a new one."""
    if resume:
        folder = os.path.abspath(resume)  # noqa: PTH100
        return resumed_destination(reachable(Path(folder), job), origin)
    if folder := os.environ.get("JOBMATRIX_DIR", ""):
        try:
            return resumed_destination(reachable(Path(folder), job), origin)
        except UsageError:
            raise Refused(f"JOBMATRIX_DIR is not a directory's full path: {folder}") from None
    return new_destination(job, name or new_submission_name(), origin)


def last_backend(resume: str) -> str | None:
    """The back end that a submission last used."""
    if not (resume and (folder := reachable(Path(resume).absolute())).is_dir()):
        return None
    receipts = resumed_destination(folder).submission.receipts()
    return receipts[-1].backend if receipts else None


def submit_matrix(
    submitter: Submitter, command: Sequence[str] = (), *, quietly: bool = False
) -> Submitted:
    """Queue a prepared matrix, and print each job's id.

    With the `command` that asked for it, it becomes the latest submission from this directory.
    """

    def announce(receipt: Receipt) -> None:
        (tell if quietly else say)(f"{receipt.job_id} {receipt.name}")

    tell(f"Checkpoints and logs: {submitter.submission.original}")
    with sigterm_as_ctrl_c():
        receipts = submitter.submit(announce)
    if command:
        remember(submitter.submission, command)
    return Submitted(submitter.submission, receipts, list(submitter.running.values()))


def wait_for(
    submitted: Submitted,
    report_arguments: str = "",
    follow: Callable[[Submission, Sequence[Followed]], bool] = follow,
) -> int:
    """Follow the jobs to their end, and return the exit status.

    Ctrl-C and SIGTERM cancel the jobs. Closing the terminal does not.
    """
    submission = submitted.submission
    receipts = [*submitted.running, *submitted.receipts]
    with sigterm_as_ctrl_c():
        try:
            has_passed = follow(
                submission, [Followed(each, f"{each.name} | ") for each in receipts]
            )
        except KeyboardInterrupt:
            with_retries(lambda: cancel(submission, submitted.receipts))
            directory = shlex.quote(str(submission.original))
            tell(f"Cancelled the jobs. To go on, add --resume {directory}")
            return 130
    logs = f"{shlex.quote(str(submission.original))}/{submission.logs.name}"
    say(f"To compare the jobs: jobmatrix report {logs}{report_arguments}")
    return 0 if has_passed else 1


class PipelineJob(NamedTuple):
    """Identifies the pipeline's job that this process runs for."""

    name: str
    pipeline: str  # its id
    file: str  # tells the generated files of one pipeline apart
    log_copy: Path | None

    @property
    def origin(self) -> str:
        return f"{self.pipeline}/{self.file}"

    @property
    def submission_name(self) -> str:
        return f"pipeline-{self.pipeline}"


def pipeline_job(
    backend: Backend, name: str, plans: str, variables: Mapping[str, str], options: Sequence[str]
) -> Job:
    """Build the job that has these variables, from the plans that a pipeline's jobs share."""
    plan = parse_plan(plans, variables)
    if plan.reads_only and OPTIONS_VARIABLE in variables:
        options = shlex.split(variables[OPTIONS_VARIABLE])
    script = f"#!/bin/bash\n{supervisor_call(plan_text(plan))}"
    return backend.pipeline_job(Job(name, plan, variables, script=script, options=tuple(options)))


def run_pipeline_job(
    me: PipelineJob, backend: Backend, plans: str, options: Sequence[str], parent: int
) -> int:
    """Submit one job and follow it. If this process dies, the job is cancelled."""
    job = pipeline_job(backend, me.name, plans, dict(os.environ), options)
    destination = destination_for(job, name=me.submission_name, origin=me.origin)
    accept = accepts_changes(os.environ)
    submitter = submitter_for(backend)(backend, destination, [job], accept=accept)
    submitter.prepare()
    submission = submitter.submission
    identity = (f"--name={me.name}", f"--pipeline={me.pipeline}", f"--file={me.file}")

    def check_parent() -> None:
        """Stop if the outer shell has ended, since a GitLab runner may signal only that."""
        if parent and not Path(f"/proc/{parent}/cwd").exists():
            raise Refused("the pipeline's shell has gone")

    with run_on_failure(runner_command("stop", *identity, f"--submission={submission.directory}")):
        receipts = submitter.submit(lambda _: None)
        remember(submission)
        if not receipts:
            _copy_log(submitter.finished[0], me.log_copy)
            return 0
        if me.log_copy:
            me.log_copy.write_bytes(b"")
        followed = Followed(receipts[0], copy=me.log_copy, first_line=job.line())
        followed.say("SUBMITTED")
        return 0 if follow(submission, [followed], check_parent) else 1


def stop_pipeline_job(me: PipelineJob, submission: Submission) -> None:
    """Cancel what a pipeline's job has left running, and complete its copy of the log."""
    own = [
        each for each in submission.receipts() if (each.name, each.origin) == (me.name, me.origin)
    ]
    if own:
        with_retries(lambda: cancel(submission, own), tries=360)
        _copy_log(own[-1], me.log_copy)


def _copy_log(receipt: Receipt, copy: Path | None) -> None:
    if copy and receipt.log:
        with suppress(FileNotFoundError):
            shutil.copyfile(receipt.log, copy)


def supervise(plans: str) -> int:
    """Run one attempt, inside the allocation that the back end has made."""
    variables = dict(os.environ)
    allocation = current_allocation(variables.get("JOBMATRIX_BACKEND", "slurm"))
    name = variables.get("JOBMATRIX_JOB_NAME") or allocation.job_name
    job = Job(name, parse_plan(plans, variables), variables)
    if directory := variables.get("JOBMATRIX_RUN_DIR"):
        submission = Submission(Path(variables["JOBMATRIX_DIR"]))
    else:  # its script was handed to the scheduler directly
        destination = destination_for(job, name=f"job-{allocation.job_id}")
        submission = destination.submission
        places = RunFinder(destination, [job], writes=True).places([job], is_whole=False)
        if job.run not in places:
            raise Refused(f"{name} does not write to {destination.only_run}")
        directory = str(places[job.run].directory)
        submission.logs.mkdir(parents=True, exist_ok=True)
    return Supervisor(job, allocation, submission, Path(directory)).run()
