"""Turn the trainer's words into the tasks that a back end starts on each node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .job import Job

_WITH_NODE_RANK = 'exec torchrun --node_rank="$JOBMATRIX_NODE_RANK" "$@"'


class Tasks(NamedTuple):
    """The command to start on each node, and how many times.

    The back end gives each task JOBMATRIX_NODE_RANK, and RANK and LOCAL_RANK if it is a rank.
    """

    command: list[str]
    per_node: int
    are_ranks: bool = False


def tasks(job: Job, words: Sequence[str]) -> Tasks:
    """Wrap the trainer's command in the job's launcher."""
    is_module, is_file = words[0] == "-m", words[0].endswith(".py")
    if job.plan.launcher != "torchrun":
        command = ["python3", *words] if is_module or is_file else list(words)
        if job.plan.launcher == "srun":
            return Tasks(command, job.gpus_per_node, are_ranks=True)
        return Tasks(command, 1)

    options = [
        f"--nnodes={job.nodes}",
        f"--nproc_per_node={job.gpus_per_node}",
        f"--master_addr={job.variables['MASTER_ADDR']}",
        f"--master_port={job.variables['MASTER_PORT']}",
    ]
    if not is_file:
        options.append("--module" if is_module else "--no_python")
    # torchrun would read `$$` in an argument as `$`.
    arguments = [word.replace("$", "$$") for word in (words[1:] if is_module else words)]
    return Tasks(["bash", "-c", _WITH_NODE_RANK, "torchrun", *options, "--", *arguments], 1)
