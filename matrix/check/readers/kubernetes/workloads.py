"""The pods that each kind of object creates, and the variables that its controller gives them.

The sources are Kubernetes 1.34, JobSet 0.12, Kubeflow Trainer 1.9 (PyTorchJob) and 2.3 (TrainJob),
and the manual of Volcano's PyTorch plug-in.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from matrix.check.readers.description import Command, Value
from matrix.check.readers.fields import Field
from matrix.check.readers.kubernetes.templates import CONDITIONAL

INDEX = "JOB_COMPLETION_INDEX"
GPU_RESOURCES = ("nvidia.com/gpu", "amd.com/gpu")
_PLACEHOLDER = re.compile(r"[$<]|\{[{%]")


@dataclass(eq=False)
class Role:
    """The pods of one template, such as a PyTorchJob's Workers."""

    name: str
    spec: Field  # what holds the template: a Job's spec, a replica spec or a task
    pods: Value
    pod: Field  # the template's spec
    container: Field  # the one that trains
    gpus: Value | None
    provided: Mapping[str, Value] = field(default_factory=dict)  # the controller's variables
    copies: Value | None = None  # of the Job, in a JobSet; `pods` counts those of all copies
    follows_another: bool = False  # it starts once another role has finished

    # Filled in when the container's command is read.
    commands: Sequence[Command] = ()
    script: str = ""
    started_twice: Collection[str] = ()  # programs, as when the first pod takes another branch


@dataclass(eq=False)
class Workload:
    """One object that runs pods."""

    kind: str
    root: Field
    is_whole: bool  # False if a template, a base or a runtime may add to it
    roles: list[Role] = field(default_factory=list)

    @property
    def spec(self) -> Field:
        return self.root["spec"]

    @property
    def name(self) -> Field:
        return self.root["metadata"]["name"]

    def count(self, written: Field, default: int | None = 1) -> Value:
        """The number in a field, or its default where nothing else could supply the field."""
        if not written:
            is_sure = self.is_whole and default is not None
            return Value(written.name, str(default) if is_sure else "?", written.key, known=is_sure)
        is_number = re.fullmatch(r"[0-9]{1,9}", literal(written) or "") is not None
        return Value(written.name, written.text, written.place, known=is_number)

    def add_role(self, name: str, spec: Field, pods: Value) -> Role:
        pod = spec["template"]["spec"]
        containers = pod["containers"].items or [pod["containers"]]
        container = max(
            containers,
            key=lambda each: (bool(_gpu_field(each["resources"])), each["name"].text == "pytorch"),
        )
        role = Role(name, spec, pods, pod, container, self.gpus_in(container["resources"]))
        self.roles.append(role)
        return role

    def gpus_in(self, resources: Field) -> Value | None:
        written = _gpu_field(resources)
        return self.count(written) if written else None


def literal(written: Field) -> str | None:
    """A field's text, unless it is absent or a template has yet to settle it."""
    if not written.scalar or written.scalar.tag == CONDITIONAL:
        return None
    return None if _PLACEHOLDER.search(written.text) else written.text


def number(value: Value | None) -> int | None:
    is_number = value and value.known and re.fullmatch(r"[0-9]{1,18}", value.text)
    return int(value.text) if value and is_number else None


def total_pods(roles: Sequence[Role]) -> Value:
    """The sum, at the place of the last role, which is usually the workers."""
    counts = [role.pods for role in roles]
    if unsettled := [count for count in counts if not count.known]:
        return unsettled[0]
    return counts[-1]._replace(text=str(sum(int(count.text) for count in counts)))


def _product(one: Value, other: Value) -> Value:
    if not (one.known and other.known):
        return other if one.known else one
    return one._replace(text=str(int(one.text) * int(other.text)))


def _gpu_field(resources: Field) -> Field | None:
    found = (resources[side][name] for side in ("limits", "requests") for name in GPU_RESOURCES)
    return next(filter(None, found), None)


def _at_run_time(workload: Workload, *names: str) -> dict[str, Value]:
    place = workload.root["kind"].place
    return {name: Value(name, f"${name}", place, known=False) for name in names}


def _variables(**values: Value) -> dict[str, Value]:
    return {
        name: value._replace(name=name, text=value.text if value.known else f"${name}")
        for name, value in values.items()
    }


def _add_job(workload: Workload, name: str, spec: Field, is_indexed: bool) -> Role:
    role = workload.add_role(name, spec, workload.count(spec["completions"] or spec["parallelism"]))
    role.provided = _at_run_time(workload, INDEX) if is_indexed else {}
    return role


def _read_job(workload: Workload) -> None:
    _add_job(workload, "", workload.spec, workload.spec["completionMode"].text == "Indexed")


def _read_job_set(workload: Workload) -> None:
    for job in workload.spec["replicatedJobs"].items:
        spec = job["template"]["spec"]
        is_indexed = spec["completionMode"].text != "NonIndexed"
        role = _add_job(workload, job["name"].text, spec, is_indexed)
        role.copies = workload.count(job["replicas"])
        role.pods = _product(role.pods, role.copies)
        role.follows_another = any(e["status"].text == "Complete" for e in job["dependsOn"].items)


def _add_replica_specs(workload: Workload, specs: Field) -> None:
    """Add Kubeflow's roles, the Master or Launcher first. Their names may be in any case."""
    for name, spec in sorted(specs.entries.items(), key=lambda entry: entry[0].lower()):
        workload.add_role(name.capitalize(), spec, workload.count(spec["replicas"]))


def _read_pytorch_job(workload: Workload) -> None:
    _add_replica_specs(workload, workload.spec["pytorchReplicaSpecs"])
    if not workload.roles:
        return
    elastic, pods = workload.spec["elasticPolicy"], total_pods(workload.roles)
    written = workload.spec["nprocPerNode"] or elastic["nProcPerNode"]
    processes = workload.count(written, default=None)
    provided = _variables(PET_NNODES=pods, PET_NPROC_PER_NODE=processes)
    if elastic:
        provided |= _at_run_time(workload, "PET_NNODES", "PET_RDZV_BACKEND", "PET_RDZV_ENDPOINT")
    if workload.roles[0].name == "Master":
        provided |= _at_run_time(workload, "RANK", "PET_NODE_RANK", "MASTER_ADDR", "MASTER_PORT")
        provided |= _at_run_time(workload, "PET_MASTER_ADDR", "PET_MASTER_PORT")
        # The operator counts `auto`, `gpu` and `cpu` as one process.
        is_one = not workload.spec["nprocPerNode"] or literal(written) in ("auto", "gpu", "cpu")
        provided |= _variables(WORLD_SIZE=pods if is_one else _product(pods, processes))
    for role in workload.roles:
        role.provided = provided


def _read_train_job(workload: Workload) -> None:
    """Read a TrainJob, without the pod's template and the defaults that its runtime holds."""
    workload.is_whole = False
    trainer = workload.spec["trainer"]
    pods, gpus = workload.count(trainer["numNodes"]), workload.gpus_in(trainer["resourcesPerNode"])
    role = Role("", trainer, pods, trainer["template"], trainer, gpus)
    processes = workload.count(trainer["numProcPerNode"])
    role.provided = _variables(PET_NNODES=pods, PET_NPROC_PER_NODE=processes) | _at_run_time(
        workload, "PET_NODE_RANK", "PET_MASTER_ADDR", "PET_MASTER_PORT", INDEX
    )
    workload.roles.append(role)


def _read_mpi_job(workload: Workload) -> None:
    _add_replica_specs(workload, workload.spec["mpiReplicaSpecs"])


def _read_volcano_job(workload: Workload) -> None:
    for task in workload.spec["tasks"].items:
        workload.add_role(task["name"].text, task, workload.count(task["replicas"], default=None))
    if "pytorch" in workload.spec["plugins"].entries:
        provided = _at_run_time(workload, "RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
        if 0 < len(workload.roles) <= 2:  # it counts only the master's and the workers' tasks
            provided |= _variables(WORLD_SIZE=total_pods(workload.roles))
        for role in workload.roles:
            role.provided = provided


# By API group and kind: the name that messages use, and the reader.
_KINDS: dict[tuple[str, str], tuple[str, Callable[[Workload], None]]] = {
    ("batch", "Job"): ("Job", _read_job),
    ("jobset.x-k8s.io", "JobSet"): ("JobSet", _read_job_set),
    ("kubeflow.org", "PyTorchJob"): ("PyTorchJob", _read_pytorch_job),
    ("trainer.kubeflow.org", "TrainJob"): ("TrainJob", _read_train_job),
    ("kubeflow.org", "MPIJob"): ("MPIJob", _read_mpi_job),
    ("batch.volcano.sh", "Job"): ("Volcano Job", _read_volcano_job),
}
KIND_NAMES = frozenset(kind for _, kind in _KINDS)


def read_workload(root: Field, is_whole: bool) -> Workload | None:
    """Read an object that runs pods. None for an object of another kind."""
    found = _KINDS.get((root["apiVersion"].text.partition("/")[0], root["kind"].text))
    if found is None:
        return None
    kind, read = found
    workload = Workload(kind, root, is_whole)
    read(workload)
    if workload.is_whole and not all(role.container["image"] for role in workload.roles):
        return read_workload(root, is_whole=False)  # a patch, which Kustomize lays over a base
    return workload
