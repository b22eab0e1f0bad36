"""Pods that hold more GPUs than their command starts processes."""

from collections.abc import Iterator

from matrix.check.infer.matrix import Matrix
from matrix.check.readers.kubernetes.manifest import Manifest
from matrix.check.readers.kubernetes.workloads import number
from matrix.check.rules.pods import launches_of, training_gangs
from matrix.text.problem import Problem
from matrix.text.wording import count

NAME = "pod-processes"
INPUT = "kubernetes"


def check(manifest: Manifest, matrix: Matrix) -> Iterator[Problem]:
    for job, gang in training_gangs(manifest, matrix):
        launches = launches_of(job, gang)
        # The GPU count is known if Lightning or the user says that the program uses them all.
        if job.gpus_per_node or not launches or gang.workload.kind == "MPIJob":
            continue
        if not all(launch.is_direct for launch in launches):
            continue
        sizes = [(number(each.role.pods) or 0, number(each.role.gpus) or 0) for each in launches]
        processes, gpus = sum(pods for pods, _ in sizes), sum(pods * each for pods, each in sizes)
        if gpus > processes and all(pods and each for pods, each in sizes):
            launch = max(launches, key=lambda each: number(each.role.gpus) or 0)
            yield Problem(
                NAME,
                "warning",
                f"the job holds {gpus} GPUs, but starts {count(processes, 'process', 'processes')}",
                launch.command.place.location,
                job.name,
                "start it with torchrun, or if the program drives all of a pod's GPUs itself, "
                "pass --gpus-per-node",
            )
