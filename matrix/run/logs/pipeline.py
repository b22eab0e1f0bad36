"""The steps that `diagnose` and `report` share: find logs, match each with its job, explain it."""

import os
import re
from collections.abc import Container, Iterable
from dataclasses import replace
from pathlib import Path

from matrix.run.logs.diagnosis import Diagnosis, diagnose
from matrix.run.logs.jobs import SpecJobs, named_in_log
from matrix.run.logs.log import Log
from matrix.run.logs.recording import compared_with_records
from matrix.text.problem import InputError

LOG_SUFFIX = re.compile(r"\.(log|out)(\.gz)?$", re.IGNORECASE)


def find_logs(names: Iterable[str]) -> dict[str, bool]:
    """List the named logs, and those in the named folders. Each maps to whether it was in one."""
    found: dict[str, bool] = {}
    for name in names:
        if os.path.isdir(name):  # noqa: PTH112 - unlike Path, it takes any text
            found |= {file: True for file in _logs_in(Path(name)) if file not in found}
        else:
            found[name] = False
    return found


def _logs_in(folder: Path) -> list[str]:
    return [
        str(path)
        for path in sorted(folder.rglob("*"))
        if LOG_SUFFIX.search(path.name)
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and path.is_file()
    ]


def diagnose_log(log: Log, jobs: SpecJobs | None, job_name: str | None = None) -> Diagnosis:
    """Explain a log as that of the job which the user, its own job line or its file name gives.

    A log whose job cannot be told is still explained, and `unidentified` says why.
    """
    try:
        if jobs is None or log.after_job:
            return diagnose(log, named_in_log(log, None))
        if not (job_name or log.job_lines):
            job_name = job_in_file_name(log.file, {*jobs.current, *jobs.unmeasured})
        return compared_with_records(diagnose(log, jobs.identify(log, job_name)), jobs)
    except InputError as error:
        return replace(diagnose(log), unidentified=error.problems[0])


def job_in_file_name(file: str, job_names: Container[str]) -> str | None:
    """Find the job that a file such as `NAME.1234.log` is named after."""
    parts = Path(file).name.split(".")
    stems = (".".join(parts[:end]) for end in range(len(parts), 0, -1))
    return next((stem for stem in stems if stem in job_names), None)
