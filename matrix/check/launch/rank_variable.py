"""Report a variable that differs by rank, but that the batch shell fills in once for all."""

from collections.abc import Iterator

from matrix.check.infer.invocation import Invocation
from matrix.check.infer.size import count_of
from matrix.check.launch.allocation import assigns_node_ranks
from matrix.text.problem import Problem, Severity

RULE = "rank-variable"


def check(invocation: Invocation) -> Iterator[Problem]:
    launcher = invocation.launcher
    if not (invocation.main and invocation.step):
        return
    nodes = count_of(invocation.step.nodes)
    if nodes and nodes.number == 1 and launcher:
        return
    severity: Severity = "warning" if launcher and assigns_node_ranks(launcher) else "error"
    for value in invocation.main.batch_ranks:
        message = (
            f"{value.name} is filled in by the batch shell, "
            "so every task gets 0, the first task's rank"
        )
        hint = "escape the $, and run the command as srun bash -c '...'"
        yield Problem(RULE, severity, message, value.location, hint=hint)
