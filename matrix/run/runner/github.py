"""The steps of a generated GitHub workflow: submit, follow, cancel and summarize.

Each step is a process of its own. They share the workflow job's temporary folder.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from . import commands
from .backends.base import UNKNOWN, NoAnswer, State
from .backends.registry import BACKENDS
from .cancelling import cancel_jobs
from .follow import Followed, follow
from .job import Job
from .job_list import INPUT_VARIABLES, JOBS_FILE, PLANS_FILE, read_job_list, unescaped
from .latest import remember
from .resume import ACCEPT
from .roster import roster
from .submission import Receipt, Submission
from .submit import cancel, states_of, with_retries
from .system import Refused, UsageError, read_json, say, write_json

# GitHub kills a cancelled job after five minutes. Noticing the request and ending take up to 150 s.
_MOST_SAVE_S = 90
_MOST_NAMES = 8
_STARTED_FILE = "jobmatrix-started.json"


class Started(NamedTuple):
    """What the step that submits leaves for the others."""

    directory: str
    origin: str
    followed: list[str]  # the names of the picked jobs that are neither finished nor detached
    is_whole: bool  # every job of the workflow was picked

    @property
    def submission(self) -> Submission:
        return Submission(Path(self.directory))


def _required_variable(name: str) -> str:
    if not os.environ.get(name):
        raise Refused(f"this is a step of a GitHub workflow, and {name} is not set")
    return os.environ[name]


def _temporary(name: str) -> Path:
    return Path(_required_variable("RUNNER_TEMP"), name)


def _started() -> Started | None:
    data = read_json(_temporary(_STARTED_FILE))
    return Started(*data) if data else None


def submit_runs(backend_name: str) -> None:
    """Submit the runs that the inputs pick. The scheduler keeps each run's phases in order."""
    inputs = {name: os.environ.pop(each, "").strip() for name, each in INPUT_VARIABLES.items()}
    resume, accept = inputs["resume"], inputs["accept_changes"] == "true"
    # When the workflow ends, GitHub's runner kills every process that has this variable.
    os.environ.pop("RUNNER_TRACKING_ID", None)
    listing, plans = (
        unescaped(os.fsdecode(_temporary(name).read_bytes())) for name in (JOBS_FILE, PLANS_FILE)
    )
    backend, listed = BACKENDS[backend_name], list(read_job_list(listing))
    jobs = [
        replace(
            commands.pipeline_job(backend, j.name, plans, j.variables, j.options), needs=j.needs
        )
        for j in listed
    ]
    patterns = _patterns(inputs["runs"], jobs, is_resumed=bool(resume))

    # A re-run has the same id, and so the same directory. As another origin, it leaves alone
    # whatever the attempt before it has left running.
    run_id = _required_variable("GITHUB_RUN_ID")
    origin = f"{run_id}/{_required_variable('GITHUB_RUN_ATTEMPT')}"
    destination = commands.destination_for(jobs[0], resume, f"workflow-{run_id}", origin)
    submitter = commands.submitter_for(backend)(backend, destination, jobs, patterns, accept)
    try:
        submitter.prepare()
    except Refused as refusal:
        raise type(refusal)(str(refusal).replace(ACCEPT, "the input `accept_changes`")) from None
    finally:  # also a refusal gets a summary of what is there
        unfinished = {*submitter.running, *(order.job.name for order in submitter.orders)}
        followed = [job.name for job in listed if job.name in unfinished and not job.is_detached]
        started = Started(str(submitter.submission.directory), origin, followed, not patterns)
        write_json(_temporary(_STARTED_FILE), started)
    commands.submit_matrix(submitter)
    remember(submitter.submission)


def _patterns(picked: str, jobs: Sequence[Job], *, is_resumed: bool) -> list[str]:
    """Check and return the job patterns in the input `runs`. Empty if it picks all jobs."""
    patterns = picked.replace(",", " ").split()
    first = [job.name for job in jobs if not job.needs]
    choices = ", ".join(first[:_MOST_NAMES]) + (", ..." if first[_MOST_NAMES:] else "")
    hint = f"pick runs by their first jobs ({choices}), or all with *"
    if not patterns:
        raise UsageError(f"the input `runs` is empty; {hint}")
    for pattern in patterns:
        names = [job.name for job in jobs if fnmatchcase(job.name, pattern)]
        if not names:
            raise UsageError(f"no job is called {pattern}; {hint}")
        if not (is_resumed or set(names) & set(first)):
            raise UsageError(f"{names[0]} continues an earlier job; fill in `resume`, or {hint}")
    return [] if "*" in patterns else patterns


class _OutOfTime(Exception):
    """GitHub is about to end the workflow's job, which would cancel the runs."""


def follow_runs(minutes: str) -> int:
    """Follow the jobs that are not detached. They keep running if this process dies."""
    started = _started()
    if started is None:
        raise Refused("no step before this one has submitted anything")
    submission, deadline = started.submission, time.monotonic() + float(minutes) * 60

    def check_time() -> None:
        if time.monotonic() > deadline:
            raise _OutOfTime

    latest = {receipt.name: receipt for receipt in submission.receipts() if receipt.job_id}
    followed = [Followed(latest[name], f"{name} | ") for name in started.followed]
    try:
        return 0 if follow(submission, followed, check_time) else 1
    except _OutOfTime:
        raise Refused(
            "GitHub allows no more time. The jobs have not finished, and are left running"
        ) from None


def cancel_runs() -> None:
    """Cancel what this attempt of the workflow has submitted, and nothing else."""
    started = _started()
    if started is None:
        return
    submission = started.submission
    own = [r for r in submission.receipts() if r.origin == started.origin and not r.was_finished]
    # The step that submits may have been killed before it learnt a job's id.
    with_retries(lambda: cancel(submission, [each for each in own if not each.job_id]))
    hurried = [replace(each, save_s=min(each.save_s, _MOST_SAVE_S)) for each in own]
    for receipt in cancel_jobs(submission, hurried):
        say(f"cancelled {receipt.name}")


def summarize(*report_arguments: str) -> None:
    """Write how the jobs stand into the run's summary, and warn of those that have not ended."""
    started = _started()
    receipts = [entry.receipt for entry in roster(started.submission)] if started else []
    if not (started and receipts):
        _add_to_summary(["### Nothing was submitted"])
        return
    submission = started.submission
    try:
        known = states_of(submission, receipts)
    except NoAnswer as error:
        known = {each.job_id: State("PENDING", f"no answer: {error}") for each in receipts}
    states = [_outcome(submission, each, known.get(each.job_id, UNKNOWN)) for each in receipts]
    _add_to_summary(list(_status_blocks(submission, receipts, states)))
    if live := sum(not state.has_ended for state in states):
        message = f"{live} of {len(states)} jobs are left running. Follow them with: "
        _warn("Not finished", message + _command("status --watch", submission))
    elif failed := sum(state.word != "COMPLETED" for state in states):
        _warn("Not finished", f"{failed} of {len(states)} jobs did not complete.")
    if live < len(states):
        arguments = report_arguments if started.is_whole else ()
        _add_to_summary([_report(submission, arguments)])


def _outcome(submission: Submission, receipt: Receipt, state: State) -> State:
    """Correct the scheduler's state: a job that stopped on request is cancelled, not failed."""
    if receipt.was_finished:
        return State("COMPLETED")
    has_stopped = state.word == "FAILED" and submission.was_asked_to_cancel(receipt.job_id)
    return State("CANCELLED") if has_stopped else state


def _command(words: str, submission: Submission) -> str:
    return f"jobmatrix {words} {shlex.quote(str(submission.original))}"


def _status_blocks(
    submission: Submission, receipts: Sequence[Receipt], states: Sequence[State]
) -> Iterator[str]:
    total = len(states)
    completed = sum(state.word == "COMPLETED" for state in states)
    live = sum(not state.has_ended for state in states)
    if live:
        yield f"### Not finished: {live} of {total} jobs are left running"
        yield "This workflow does not follow them, so its result says nothing of their training."
        usage = (_command(words, submission) for words in ("status --watch", "cancel"))
        yield "To follow them, or to cancel them:\n\n```sh\n{}\n{}\n```".format(*usage)
    elif completed < total:
        yield f"### Not finished: {total - completed} of {total} jobs did not complete"
        yield "To go on, re-run this workflow, or start it with the directory below as `resume`."
    else:
        yield f"### Finished: {completed} of {total} jobs completed"
    rows = (
        f"| `{each.name}` | {each.job_id} | {' '.join(str(state).replace('|', '/').split())} |"
        for each, state in zip(receipts, states)
    )
    yield "\n".join(["| job | id | state |", "|---|---|---|", *rows])
    yield f"Checkpoints and logs:\n\n```\n{submission.original}\n```"


def _report(submission: Submission, arguments: Sequence[str]) -> str:
    """Run `jobmatrix report` for the summary, or say how to if jobmatrix is not installed."""
    command = ["jobmatrix", "report", str(submission.logs), *arguments]
    if not shutil.which(command[0]):
        cure = "Install jobmatrix for GitHub's runner to see each job's loss and speed here, or run"
        return f"{cure}:\n\n```sh\n{shlex.join(command)}\n```"
    done = subprocess.run([*command, "--format=markdown"], stdout=subprocess.PIPE, check=False)
    text = done.stdout.decode("utf-8", "replace").strip()
    if not text:
        return "There is no report. This step's log says why."
    if re.search(r"(?m)^- error: ", text):
        _warn("Report", "The report in the run's summary has errors.")
    return f"### Report\n\n{text}"


def _add_to_summary(blocks: Sequence[str]) -> None:
    text = "".join(f"{block}\n\n" for block in blocks)
    say(text.rstrip())
    with Path(_required_variable("GITHUB_STEP_SUMMARY")).open("ab") as summary:
        summary.write(text.encode("utf-8", "replace"))


def _warn(title: str, message: str) -> None:
    """Print a workflow command, which GitHub shows at the top of the run's page."""
    message = message.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
    say(f"::warning title={title}::{message}")
