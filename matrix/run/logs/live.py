"""Tell `report` what logs cannot: which jobs are still under way, and when their code changed."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from matrix.run.logs.results import JobResult
from matrix.run.logs.status import SubmissionStatus, submission_status
from matrix.run.runner.submission import Submission
from matrix.text.problem import Problem


def statuses_of(names: Iterable[str]) -> list[SubmissionStatus]:
    """The status of each submission that is named, itself or by its logs. Raises Refused."""
    found: dict[Path, list[Path]] = {}
    for path in (Path(name).resolve() for name in names):
        for folder in (path, *path.parents[:2]):
            if (Submission(folder).metadata / "jobs").is_dir():
                found.setdefault(folder, []).append(path)
                break
    statuses = [submission_status(Submission(folder)) for folder in found]
    for status, paths in zip(statuses, found.values(), strict=True):
        logs = {job.name: Path(job.receipt.log).resolve() for job in status.jobs}
        status.jobs = [j for j in status.jobs if any(map(logs[j.name].is_relative_to, paths))]
    return statuses


def unstarted_logs(statuses: Iterable[SubmissionStatus]) -> set[Path]:
    """The logs of the jobs that still wait for their first attempt."""
    jobs = (job for status in statuses for job in status.jobs)
    waiting = (job for job in jobs if job.state in ("waiting", "queued") and not job.attempt)
    return {Path(job.receipt.log).resolve() for job in waiting}


def with_live_jobs(
    results: Sequence[JobResult], statuses: Iterable[SubmissionStatus]
) -> list[JobResult]:
    """Give each job that has not ended its state, unless its log shows that it trains wrongly.

    A job that went on under another name, on other nodes, is marked as moved.
    """
    by_name = {result.name: result for result in results}
    jobs = [job for status in statuses for job in status.jobs]
    names = {job.name for job in jobs}
    for job in jobs:
        if job.is_live:
            result = by_name.setdefault(job.name, JobResult(job.name, "", last_step=job.last_step))
            if job.state != "running" or not _trains_wrongly(result):
                result.status, result.reason = job.state, job.reason
        for earlier in filter(None, map(by_name.get, job.earlier_names - names)):
            if earlier.status != "completed" and not _trains_wrongly(earlier):
                earlier.status, earlier.reason = "moved", f"it went on as {job.name}"
    return list(by_name.values())


def _trains_wrongly(result: JobResult) -> bool:
    return bool(result.runs and result.runs[-1].mismatches) or result.status == "diverged"


def check_statuses(statuses: Iterable[SubmissionStatus]) -> Iterator[Problem]:
    for status in statuses:
        yield from (Problem("code-changed", "warning", change) for change in status.code_changes)
        if status.no_answer and status.is_live:
            message = f"the scheduler was not reached ({status.no_answer}), so states may be stale"
            yield Problem("scheduler", "warning", message)
