"""Restart settings that suit one pod, in a job whose pods all fail together."""

from collections.abc import Iterator

from matrix.check.infer.matrix import Matrix
from matrix.check.readers.kubernetes.manifest import Manifest
from matrix.check.readers.kubernetes.workloads import literal, number
from matrix.check.rules.pods import launches_of, pods_together, training_gangs
from matrix.text.problem import Problem

NAME = "pod-restart"
INPUT = "kubernetes"


def check(manifest: Manifest, matrix: Matrix) -> Iterator[Problem]:
    for job, gang in training_gangs(manifest, matrix):
        workload, pods = gang.workload, pods_together(job)
        if pods < 2 or workload.kind == "MPIJob":
            continue
        spec = gang.roles[0].spec
        written = spec["backoffLimit"] or workload.spec["runPolicy"]["backoffLimit"]
        limit = number(workload.count(written, default=None))
        if limit and limit < pods and not spec["backoffLimitPerIndex"]:
            message = f"backoffLimit {limit} allows no restart: one failure of {pods} pods counts "
            hint = f"allow {pods} for each restart"
            if workload.kind == "Job":
                hint = f"write backoffLimitPerIndex: {limit} and maxFailedIndexes: 0 instead"
            place = written.place.location
            yield Problem(NAME, "warning", f"{message}{pods} times", place, job.name, hint)
            continue
        if limit == 0:
            continue
        for launch in launches_of(job, gang):
            policy = launch.role.spec["restartPolicy"] or launch.role.pod["restartPolicy"]
            is_fixed = launch.is_static or (launch.is_direct and launch.joins_others)
            if is_fixed and literal(policy) in ("OnFailure", "Always", "ExitCode"):
                message = "a pod that fails restarts alone, and may never rejoin the others"
                hint = (
                    "restart them together, as a JobSet does, or use an elastic rendezvous (c10d)"
                )
                yield Problem(NAME, "warning", message, policy.place.location, job.name, hint)
                break
