"""A variable that differs by rank, filled in once by the batch shell."""

from collections.abc import Iterator

from matrix.check.infer.matrix import Matrix
from matrix.check.infer.size import count_of
from matrix.text.problem import Problem

NAME = "rank-variable"
INPUT = "jobs"


def check(matrix: Matrix) -> Iterator[Problem]:
    for command in matrix.commands:
        if not (command.main and command.step):
            continue
        nodes = count_of(command.step.nodes)
        if nodes and nodes.number == 1 and command.launcher:
            continue
        # The nodes of such a rendezvous get their ranks as they arrive, whatever they are told.
        flags = command.launcher.flags if command.launcher else {}
        backend = flags.get("--rdzv_backend") or flags.get("--rdzv-backend")
        for value in command.main.batch_ranks:
            yield Problem(
                NAME,
                "warning" if backend and backend.text != "static" else "error",
                f"{value.name} is filled in by the batch shell, so every task gets the first's",
                value.location,
                command.job.name,
                "escape the $, and run the command as srun bash -c '...'",
                once=True,
            )
