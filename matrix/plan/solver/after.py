"""The jobs that run on a phase's last checkpoint once it has finished, such as an evaluation."""

from collections.abc import Iterator
from typing import NamedTuple

from matrix.core.job import Job
from matrix.core.point import shortened
from matrix.plan.solver.request import LONGEST_NAME, Request
from matrix.plan.spec.types import After
from matrix.text.numbers import multiples_around
from matrix.text.problem import Problem
from matrix.text.wording import listing, slug

STEP_VARIABLE = "JOBMATRIX_STEP"


class AfterJob(NamedTuple):
    """One entry of a phase's `after`, for one of that phase's jobs. It trains nothing."""

    entry: After
    follows: Job

    @property
    def name(self) -> str:
        ending = f"--{slug(self.entry.name)}"
        return shortened(self.follows.name, LONGEST_NAME - len(ending)) + ending

    @property
    def nodes(self) -> int:
        return max(1, self.entry.gpus // self.follows.gpus_per_node)

    @property
    def gpus_per_node(self) -> int:
        return self.entry.gpus // self.nodes

    def to_json(self) -> dict[str, object]:
        return {
            "name": self.name,
            "follows": self.follows.name,
            "step": self.follows.last_step,
            "nodes": self.nodes,
            "gpus": self.entry.gpus,
            "command": list(self.entry.words),
        }


def check_after(request: Request, job: Job) -> Iterator[Problem]:
    """Report an `after` job that would lack its step, or would not fill its nodes."""
    per_node = request.group.node.gpus
    for entry in request.phase.after:
        if not job.last_step and any(STEP_VARIABLE in word for word in entry.words):
            message = f"{entry.name} uses ${STEP_VARIABLE}, but the phase's last step is unknown"
            yield Problem("after", "error", message, hint="give it steps or tokens", key="after")
        if entry.gpus > per_node and entry.gpus % per_node:
            message = f"{entry.name} asks for {entry.gpus:,} GPUs, but a node has {per_node:,}"
            hint = f"use whole nodes: {listing(multiples_around(entry.gpus, per_node))} GPUs"
            yield Problem("after", "error", message, hint=hint, key="after")
