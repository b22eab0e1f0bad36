"""A count of nodes or ranks that misreads how many pods train."""

from collections.abc import Iterator

from matrix.check.infer.job import InferredJob
from matrix.check.infer.matrix import Matrix
from matrix.check.infer.vocabulary import NODE_VARIABLES
from matrix.check.readers.description import Value
from matrix.check.readers.kubernetes.gangs import Gang, Launch
from matrix.check.readers.kubernetes.manifest import Manifest
from matrix.check.readers.kubernetes.workloads import number
from matrix.check.rules.pods import launches_of, pods_together, training_gangs
from matrix.check.rules.topics import EVERYTHING
from matrix.text.problem import Problem
from matrix.text.wording import count

NAME = "pod-count"
INPUT = "kubernetes"

_Mistake = tuple[Value, str, str]  # the value at fault, the message and the hint


def check(manifest: Manifest, matrix: Matrix) -> Iterator[Problem]:
    for job, gang in training_gangs(manifest, matrix):
        launches = launches_of(job, gang)
        found = [*_parallelism(job, gang)]
        for launch in launches:
            found += [*_nodes(job, gang, launch), *_slots(gang, launch)]
        if not found:
            yield from _arithmetic_on_workers(job, gang)
            continue
        value, message, hint = found[0]
        if not value.assumed:  # `allocation` warns of a count that is only a default
            yield Problem(NAME, "error", message, value.location, job.name, hint, topics=EVERYTHING)


def _parallelism(job: InferredJob, gang: Gang) -> Iterator[_Mistake]:
    if gang.workload.kind not in ("Job", "JobSet") or pods_together(job) < 2:
        return
    for role in gang.roles:
        at_once = gang.workload.count(role.spec["parallelism"])
        most, needed = number(at_once), number(gang.workload.count(role.spec["completions"]))
        if most and needed and most < needed:
            message = f"the job trains on {needed} pods, but parallelism lets {most} run at once"
            yield at_once, message, f"they wait for ever for the rest; write parallelism: {needed}"


def _nodes(job: InferredJob, gang: Gang, launch: Launch) -> Iterator[_Mistake]:
    written, pods = launch.launcher and launch.launcher.nodes, pods_together(job)
    if not (launch.launcher and written and pods and (told := number(written))) or told == pods:
        return
    message = f"{launch.launcher.launcher} is told {count(told, 'node')}, but the job has {pods}"
    first, last = gang.workers[0], gang.workers[-1]
    if gang.workload.kind == "PyTorchJob" and written is launch.role.provided.get("WORLD_SIZE"):
        hint = "WORLD_SIZE is the pods times nprocPerNode; use $PET_NNODES, or leave --nnodes out"
        yield written._replace(place=launch.command.place), message, hint
    elif first is not last and told == number(last.pods):
        terms = " + ".join(f"{role.pods.text} {role.name}" for role in gang.workers)
        yield written, message, f"{first.name} trains too: {terms} = {pods}"
    elif (copies := number(first.copies)) and told * copies == pods:
        yield written, message, f"a JobSet has replicas x parallelism = {copies} x {told} pods"
    elif launch.role is not first:  # `allocation` checks only the first role
        yield written, message, f"this is the command of {launch.role.name}"


def _slots(gang: Gang, launch: Launch) -> Iterator[_Mistake]:
    launcher = launch.launcher
    if gang.workload.kind != "MPIJob" or not launcher or launcher.launcher != "mpirun":
        return
    slots = number(gang.workload.count(gang.workload.spec["slotsPerWorker"]))
    pods, ranks = number(gang.pods), number(launcher.ranks)
    has_own_slots = any("host" in o or o == "-H" or "oversubscribe" in o for o in launcher.flags)
    if launcher.ranks and ranks and pods and slots and ranks > pods * slots and not has_own_slots:
        message = f"mpirun starts {ranks} ranks, but the job has {count(pods * slots, 'slot')}"
        hint = (
            f"that is {count(pods, 'worker')} x slotsPerWorker {slots}, and Open MPI refuses more"
        )
        yield launcher.ranks, message, hint


def _arithmetic_on_workers(job: InferredJob, gang: Gang) -> Iterator[Problem]:
    """Warn if a script works something out, such as its batch, from the Workers alone."""
    written, pods = job.command.first(NODE_VARIABLES), pods_together(job)
    if not written or len(gang.workers) < 2 or written.place not in job.description.computed_from:
        return
    workers = number(gang.workers[-1].pods)
    if pods and workers != pods and number(written) == workers:
        message = f"{written.name} is {written.text}, but the job has {pods} nodes"
        hint = f"the script computes with it, and {gang.workers[0].name} trains too"
        yield Problem(NAME, "warning", message, written.location, job.name, hint)
