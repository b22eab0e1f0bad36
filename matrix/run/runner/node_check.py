"""Check an attempt's nodes before its trainer starts: their GPUs, the directory, and its room."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .backends.base import Allocation, NoAnswer
from .faults import Faults
from .job import Job
from .submission import Submission
from .submit import states_of
from .system import Refused, say

_LOOK_S = 60  # a hung driver or file system never answers
_ALL_NODES_S = 180
_GPU_LISTS = {"nvidia-smi -L": r"(?m)^GPU (\d+):", "rocm-smi -i": r"GPU\[(\d+)\]"}


class Answer(NamedTuple):
    """What one node says about itself."""

    gpus: int | None  # None where no vendor's tool is installed
    problem: str = ""


def check_this_node(directory: str) -> Answer:
    """Count this node's GPUs, and check that it can write to the directory."""
    answers: list[Answer] = []
    _within(_LOOK_S, lambda: answers.append(Answer(_count_gpus(), _cannot_write(directory))))
    silence = f"its GPU driver or its file system did not answer in {_LOOK_S} s"
    return answers[0] if answers else Answer(None, silence)


def answer_line(directory: str, name_variable: str) -> str:
    return json.dumps([os.environ.get(name_variable, ""), *check_this_node(directory)])


def _within(seconds: float, work: Callable[[], None]) -> None:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    thread.join(seconds)


def _count_gpus() -> int | None:
    counts = []
    for command, pattern in _GPU_LISTS.items():
        with suppress(OSError):
            listed = subprocess.run(command.split(), capture_output=True, check=False).stdout
            counts.append(len(set(re.findall(pattern, os.fsdecode(listed)))))
    return max(counts, default=None)


def _cannot_write(directory: str) -> str:
    try:
        with tempfile.NamedTemporaryFile(dir=directory, prefix=".jobmatrix-check-") as file:
            file.write(b"x")
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        return f"it cannot write to {directory} ({error.strerror})"
    return ""


def failed_nodes(
    nodes: Sequence[str], answers: Mapping[str, Answer], gpus: int, *, has_gpus: bool
) -> dict[str, str]:
    """Map each node that fails its check to the reason.

    `has_gpus` says that the scheduler granted each node `gpus` GPUs. Without it, the nodes may have
    none on purpose, so one fails only if another has enough.
    """
    is_expected = has_gpus or any((answer.gpus or 0) >= gpus for answer in answers.values())
    failed = {}
    for node in nodes:
        answer = answers.get(node, Answer(None, "it could not run the check"))
        if answer.problem:
            failed[node] = answer.problem
        elif is_expected and answer.gpus is not None and answer.gpus < gpus:
            failed[node] = f"it shows {answer.gpus} of {gpus} GPUs"
    return failed


def check_nodes(job: Job, allocation: Allocation, directory: Path) -> dict[str, str]:
    """Check every node of the allocation, and map each that fails to the reason."""
    nodes = allocation.node_names() or [os.uname().nodename]
    if len(nodes) == 1:
        answers = {nodes[0]: check_this_node(str(directory))}
    elif not (answers := _ask_each_node(allocation, directory)):
        say("jobmatrix: note: the nodes were not checked, since none of them answered")
        return {}
    return failed_nodes(nodes, answers, job.gpus_per_node, has_gpus=allocation.has_gpus)


def _ask_each_node(allocation: Allocation, directory: Path) -> dict[str, Answer]:
    printed: list[str] = []
    arguments = ("check-node", str(directory), allocation.node_variable)
    _within(_ALL_NODES_S, lambda: printed.append(allocation.on_each_node(*arguments)))
    answers = {}
    for line in re.findall(r'\[".*\]', "".join(printed)):  # the scheduler may label each line
        with suppress(ValueError, TypeError):
            node, *answer = json.loads(line)
            answers[node] = Answer(*answer)
    return answers


def check_room(directory: Path, checkpoint_gib: int) -> None:
    """Raise Refused if one more checkpoint does not fit."""
    usage = shutil.disk_usage(directory)
    free_gib = usage.free / 2**30
    if usage.total and free_gib < checkpoint_gib:  # a mounted bucket may report no size
        raise Refused(
            f"{directory} has {free_gib:,.1f} GiB free, and a checkpoint takes about "
            f"{checkpoint_gib:,} GiB; make room, or set JOBMATRIX_CHECKPOINT_GIB to its real size"
        )


def node_with_gpu_fault(job: Job, nodes: Sequence[str], faults: Faults) -> dict[str, str]:
    """Map the node whose GPU ended the attempt to the error. Empty if the node is unknown."""
    rank, node = faults.faulty_rank, faults.first_failed_node
    if len(nodes) == 1:
        node = nodes[0]
    elif rank is not None and job.plan.command and job.plan.launcher == "torchrun":
        node = dict(enumerate(nodes)).get(rank // job.gpus_per_node, "")
    return {node: f"a GPU failed ({faults.gpu_fault})"} if node in nodes else {}


def leave_out(failed: Mapping[str, str], submission: Submission, allocation: Allocation) -> None:
    """Keep the submission's jobs off these nodes: those that are queued, and all later ones."""
    for node, why in failed.items():
        say(f"jobmatrix: note: node {node} is left out from now on: {why}")
        submission.note_bad_node(node, why)
    with suppress(NoAnswer):
        own = [each for each in submission.receipts() if each.backend == allocation.backend]
        for job_id, state in states_of(submission, own).items():
            if state.word == "PENDING":
                allocation.leave_out(job_id, list(submission.bad_nodes()))
