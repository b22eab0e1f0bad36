"""What a GitHub workflow hands the runner: its inputs, and a whole matrix as a list of jobs.

The list starts with what all jobs share: `options` lines, with shell words for the back end, and
`export` lines. Then each job has a `job` line and `export` lines of its own.
"""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Iterator
from typing import NamedTuple

from .system import Refused

# In $RUNNER_TEMP. A workflow's first steps write the list and the jobs' plans there.
JOBS_FILE = "jobmatrix-jobs"
PLANS_FILE = "jobmatrix-plans"
INPUT_VARIABLES = {
    "runs": "JOBMATRIX_RUNS",
    "resume": "JOBMATRIX_RESUME",
    "accept_changes": "JOBMATRIX_ACCEPT_CHANGES",
}

JOB_LINE = re.compile(r"^job (\S+)(?: after (\S+))?( detached)?\n", re.MULTILINE)


class ListedJob(NamedTuple):
    name: str
    needs: str
    is_detached: bool  # it is submitted, but not followed
    variables: dict[str, str]  # this process's environment, after the job's `export` lines
    options: list[str]


def escaped(text: str) -> str:
    """Put a backslash into each `${{`, which GitHub would otherwise evaluate."""
    return re.sub(r"\$(\\*\{\{)", r"$\\\1", text)


def unescaped(text: str) -> str:
    return re.sub(r"\$\\(\\*\{\{)", r"$\1", text)


def job_line(name: str, needs: str | None, *, is_detached: bool) -> str:
    return f"job {name}{f' after {needs}' if needs else ''}{' detached' if is_detached else ''}\n"


def read_job_list(text: str) -> Iterator[ListedJob]:
    """Parse the list, and run each job's `export` lines in bash to get its variables."""
    shared, *parts = JOB_LINE.split(text)
    options = " ".join(re.findall(r"(?m)^options (.*)", shared))
    for start in range(0, len(parts), 4):  # a job line's three groups, and the lines after it
        name, needs, detached, own = parts[start : start + 4]
        exports = re.findall(r"(?m)^export .*\n", shared + own)
        show = f"set -- {options}\nprintf '%s\\0' $# \"$@\"\ncommand -p env -0"
        script = os.fsencode("".join([*exports, show]))
        shown = subprocess.run(["bash", "-es"], input=script, stdout=subprocess.PIPE, check=False)
        if shown.returncode:
            raise Refused(f"the lines of {name} are damaged; render the workflow again")
        count, *words = os.fsdecode(shown.stdout).split("\0")
        variables = dict(entry.split("=", 1) for entry in words[int(count) :] if "=" in entry)
        yield ListedJob(name, needs or "", bool(detached), variables, words[: int(count)])
