"""Name a job."""

from collections.abc import Container

from matrix.core.point import shortened
from matrix.core.setup import Setup
from matrix.plan.solver.request import LONGEST_NAME, Request
from matrix.plan.spec.types import Spec
from matrix.text.wording import slug


def job_name(
    spec: Spec, request: Request, setup: Setup, taken: Container[str], short_run: str = ""
) -> str:
    """Name a job, as in `bert--DGX1_4x8x16x128` or `bert--DGX1_n4p2`, plus its layout and point.

    The name depends only on the jobs of its own run, so that adding a node count renames nothing.
    A short run's label ends it.
    """
    is_first = request.phase.name == spec.phases[0].name
    phase = slug(request.phase.name)
    phase = f"p{phase}" if phase.isdigit() else phase
    if is_first and request.nodes == 1 and not short_run:
        size = ""
    elif request.trainer.naming == "nodes":
        separator = "" if request.phase.name.isdigit() else "_"
        size = f"n{request.nodes}" + ("" if is_first else separator + phase)
    else:
        factors = [setup.nodes, setup.node.gpus, setup.micro_batch]
        factors += [setup.gradient_steps] if setup.gradient_steps > 1 else []
        size = "x".join(map(str, factors))
    training, usual = setup.training, setup.trainer.training
    parts = [
        f"{slug(spec.name)}--{slug(request.group.name)}",
        size,
        training.label,
        training.sharding if training.sharding != usual.sharding else "",
        f"recompute-{training.recompute}" if training.recompute != usual.recompute else "",
    ]
    start, end = "_".join(filter(None, parts)), f"_{short_run}" if short_run else ""
    name = "_".join(filter(None, (start, request.suffix))) + end
    while (short := _within_limit(name, start, request)) in taken:
        name += f"_{phase}"
    return short


def _within_limit(name: str, start: str, request: Request) -> str:
    """Shorten a name by replacing the end of its sweep point with a checksum."""
    if len(name) <= LONGEST_NAME or not request.suffix:
        return name
    return start + shortened(name.removeprefix(start), LONGEST_NAME - len(start))
