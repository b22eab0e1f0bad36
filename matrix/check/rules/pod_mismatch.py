"""Pods that train together, but are given different batches, learning rates or layouts."""

from collections.abc import Iterator

from matrix.check.infer.matrix import Matrix
from matrix.check.infer.settings import parse_setting
from matrix.check.readers.kubernetes.manifest import Manifest
from matrix.check.rules.pods import launches_of, pods_together, training_gangs
from matrix.check.rules.topics import topics_of
from matrix.text.problem import Problem

NAME = "pod-mismatch"
INPUT = "kubernetes"


def check(manifest: Manifest, matrix: Matrix) -> Iterator[Problem]:
    for job, gang in training_gangs(manifest, matrix):
        launches = launches_of(job, gang)
        if len(launches) < 2 or pods_together(job) < 2:
            continue
        first = launches[0]
        quantities = {value.place: quantity for quantity, value in job.settings.items()}
        given = {**first.command.variables, **first.command.flags}
        for other in launches[1:]:
            theirs = {**other.command.variables, **other.command.flags}
            for name, value in given.items():
                quantity, rival = quantities.get(value.place), theirs.get(name)
                if not (quantity and rival) or quantity in ("nodes", "gpus_per_node"):
                    continue
                differs = parse_setting(quantity, value.text) != parse_setting(quantity, rival.text)
                if differs and value.known and rival.known:
                    yield Problem(
                        NAME,
                        "error",
                        f"{rival.name} is {rival.text} in {other.role.name}, "
                        f"but {value.text} in {first.role.name}",
                        rival.location,
                        job.name,
                        f"these pods train one model together; see line {value.location.line}",
                        topics=topics_of(quantity),
                        once=True,
                    )
