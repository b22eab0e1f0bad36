"""What a back end does: from outside a job (Backend), and from inside one (Allocation)."""

from __future__ import annotations

import os
import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ..job import Job
from ..launchers import Tasks
from ..scripts import read_job
from ..submission import Receipt, Submission

_NOT_ENDED = ("PENDING", "RUNNING", "COMPLETING", "CONFIGURING", "SUSPENDED", "STOPPED")
_BETWEEN_STATES = ("REQUEUE", "RESIZING", "RESV_DEL_HOLD", "SIGNALING", "SPECIAL_EXIT", "STAGE_OUT")


class State(NamedTuple):
    """A job's state. Every back end uses Slurm's words: PENDING, RUNNING, COMPLETED, FAILED..."""

    word: str
    reason: str = ""

    @property
    def has_ended(self) -> bool:
        return not self.word.startswith(_NOT_ENDED + _BETWEEN_STATES)

    @property
    def is_held(self) -> bool:
        """Whether it stays queued until somebody releases it."""
        return "held" in self.reason.lower() or self.word in ("REQUEUE_HOLD", "SPECIAL_EXIT")

    def __str__(self) -> str:
        return f"{self.word} ({self.reason})" if self.reason else self.word


UNKNOWN = State("UNKNOWN")


class NoAnswer(Exception):
    """The scheduler cannot be reached just now."""


class Order(NamedTuple):
    """All that a back end needs to submit one job."""

    job: Job
    receipt: Receipt
    submission: Submission
    variables: Mapping[str, str]  # the runner's own, to set beside the submitter's environment
    after: str = ""  # the id of a job that must complete first

    @property
    def environment(self) -> dict[str, str]:
        """What the job is submitted with. A pipeline's job has no script to set its variables."""
        return {**(self.job.variables if self.receipt.origin else os.environ), **self.variables}


class Backend(ABC):
    name: str
    title: str  # as in "Slurm job 12: RUNNING"
    quick_poll_s: float = 1  # for a follower's first minutes
    slow_poll_s: float = 15
    shares_files = False  # its jobs' logs appear here as they are written, without being fetched

    def check_here(self, job: Job) -> None:  # noqa: B027
        """Raise Refused for what can be told without asking the scheduler."""

    def keeps_apart(self, job: Job) -> bool:
        """Whether jobs like this one get hardware of their own, and so can be timed together."""
        return True

    @abstractmethod
    def describe(self, order: Order) -> str:
        """What `submit` would do, for a dry run."""

    @abstractmethod
    def check(self, order: Order) -> str:
        """Raise Refused if the job would not be accepted. Otherwise say that it would."""

    @abstractmethod
    def submit(self, order: Order) -> None:
        """Start or queue the job, and fill in its receipt's id and log."""

    @abstractmethod
    def states(self, submission: Submission, receipts: Sequence[Receipt]) -> dict[str, State]:
        """The state of each job by its id, from one question. Raises NoAnswer."""

    @abstractmethod
    def cancel(self, submission: Submission, receipts: Sequence[Receipt]) -> None:
        """End the jobs, for good. Raises NoAnswer."""

    def ask_to_cancel(self, submission: Submission, receipts: Sequence[Receipt]) -> None:
        """Have the jobs' supervisors let their trainers save, and then stop. Raises NoAnswer."""
        for receipt in receipts:
            submission.ask_to_cancel(receipt.job_id)

    def delete_run(self, submission: Submission, directory: Path) -> None:
        """Delete the checkpoints of a trial, whose directory lies in the submission's."""
        shutil.rmtree(directory, ignore_errors=True)

    def release_command(self, receipts: Sequence[Receipt]) -> str:
        """What a user types to let these held jobs start."""
        return "ask the cluster's administrator"

    @abstractmethod
    def is_alive(self, cluster: str, job_id: str) -> bool | None:
        """Whether a job may still write. None if that cannot be told from here, or not yet."""

    def rendered_jobs(self, folder: Path, needs: Mapping[str, str]) -> list[Job]:
        """The jobs that `render` wrote into a folder, given the job that each of them needs."""
        paths = {name: folder / f"{name}.sbatch" for name in needs}
        return [
            replace(read_job(name, os.fsdecode(path.read_bytes()), needs[name]), path=str(path))
            for name, path in paths.items()
        ]

    def pipeline_job(self, job: Job) -> Job:
        """Complete a job whose options are those that all the jobs of a pipeline share."""
        return job

    def reach(self, folder: Path, job: Job | None) -> Path | None:
        """A readable copy of a submission's folder, if this back end keeps it out of our sight."""
        return None

    @abstractmethod
    def allocation(self) -> Allocation:
        """The allocation that this process runs in."""


class Allocation(ABC):
    backend: str
    cluster: str
    job_id: str
    job_name: str
    attempt: int  # counts from 1
    nodes: int
    logs: Sequence[Path]  # the files that this process's output goes to
    has_gpus = False  # each node was granted the job's GPUs, and shows them to the runner
    node_variable = ""  # holds a node's name, for a command that `on_each_node` runs

    @cached_property
    def mark(self) -> str:
        """Tells this attempt's trainer from every other process on its nodes."""
        return f"{self.job_id}-{os.urandom(4).hex()}"

    @abstractmethod
    def rendezvous(self) -> tuple[str, int]:
        """The first node's address, and a port for the ranks to meet on."""

    def address_of_rank_0(self, job: Job) -> str:
        """Where the first task runs, when each task is a rank."""
        return self.rendezvous()[0]

    @abstractmethod
    def start(self, job: Job, tasks: Tasks) -> list[subprocess.Popen[bytes]]:
        """Start the tasks on every node, with the job's variables. Returns what to wait for."""

    def start_script(self, job: Job, command: Sequence[str]) -> list[subprocess.Popen[bytes]]:
        """Start the user's own script, which starts the tasks itself."""
        return [subprocess.Popen(command, stdin=subprocess.DEVNULL, env=job.variables)]

    @abstractmethod
    def on_each_node(self, *arguments: str) -> str:
        """Run one of the runner's commands once on every node. Returns all their output."""

    def node_names(self) -> list[str]:
        """The nodes, in the order of their ranks. Empty if the back end cannot choose others."""
        return []

    def leave_out(self, job_id: str, nodes: Sequence[str]) -> None:  # noqa: B027
        """Keep a queued job off these nodes."""

    def has_failed_step(self) -> bool:
        """Whether something that the user's script started through the scheduler has failed."""
        return False

    @abstractmethod
    def ending(self) -> str:
        """Why the back end is ending the attempt: time-limit, preempted, requeued or cancelled.

        Empty if it is not.
        """

    @abstractmethod
    def ask_for_another(self) -> None:
        """Have the job run again after this attempt, unless it was cancelled. Raises Refused."""
