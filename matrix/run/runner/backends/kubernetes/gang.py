"""The files on the volume through which a job's pods, its gang, work together.

Pods need no access to the API. Each attempt has a folder, in which:

    joined/RANK   each pod says that it is ready
    started       pod 0 lists the pods that take part, once all have joined
    orders/       pod 0's supervisor says what every pod is to run
    answers/      each pod leaves each order's output and exit status
    stop          the trainer has failed somewhere, or is to be stopped
    ending        any pod says why the attempt must end
    again         the supervisor asks for another attempt
    over          pod 0 says that the supervisor has exited
"""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from ...submission import Submission
from ...system import create_json, read_json, write_json

NODE_VARIABLE = "JOBMATRIX_NODE"  # the name of a pod's node
ATTEMPT_VARIABLE = "JOBMATRIX_POD_ATTEMPT"  # its folder; every process of an attempt inherits it


def names_in(folder: Path) -> list[str]:
    """List a folder's visible files, or nothing if it does not exist.

    Use this to look for a file: a network file system may remember that it was missing.
    """
    try:
        return sorted(name for name in os.listdir(folder) if name[0] != ".")  # noqa: PTH208
    except FileNotFoundError:
        return []


def pause_s(nodes: int) -> float:
    """Return the seconds between two looks at the volume. More pods look less often."""
    return 0.1 + nodes / 100


@dataclass(frozen=True)
class Attempt:
    """The folder of one attempt. A mark is one of the files that the module's docstring lists."""

    folder: Path

    @property
    def number(self) -> int:
        return int(self.folder.name)

    @property
    def orders(self) -> Path:
        return self.folder / "orders"

    def answer(self, order: str, rank: int, kind: str) -> Path:
        return self.folder / "answers" / f"{order}.{rank}.{kind}"

    def has(self, mark: str) -> bool:
        return mark in names_in(self.folder)

    def mark(self, mark: str, data: object = True) -> None:
        write_json(self.folder / mark, data)

    def end(self, cause: str) -> None:
        """Record why the attempt must end, unless another pod has already given a cause."""
        if not self.has("ending"):
            create_json(self.folder / "ending", cause)

    def ending(self) -> str:
        return str(read_json(self.folder / "ending") or "") if self.has("ending") else ""


@dataclass(frozen=True)
class Gang:
    """The folder that holds all the attempts of one job's pods."""

    submission: Submission
    job_id: str

    @property
    def folder(self) -> Path:
        return self.submission.metadata / "kubernetes" / self.job_id

    def attempt(self, number: int) -> Attempt:
        return Attempt(self.folder / str(number))

    def attempts_started(self) -> int:
        numbers = [int(name) for name in names_in(self.folder) if name.isdecimal()]
        return max((n for n in numbers if self.attempt(n).has("started")), default=0)

    @property
    def is_cancelled(self) -> bool:
        """Whether the job is marked as cancelled. Only this tells that from an eviction."""
        return f"{self.job_id}.json" in names_in(self.submission.metadata / "cancelled")
