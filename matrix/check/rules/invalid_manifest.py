"""A training job that the API server or Kubeflow's webhook refuses."""

import re
from collections.abc import Iterator

from matrix.check.infer.matrix import Matrix
from matrix.check.readers.fields import Field
from matrix.check.readers.kubernetes.manifest import Manifest
from matrix.check.readers.kubernetes.workloads import GPU_RESOURCES, Role, Workload, literal, number
from matrix.check.rules.pods import training_gangs
from matrix.text.problem import Problem
from matrix.text.wording import quoted

NAME = "invalid-manifest"
INPUT = "kubernetes"

_Refusal = tuple[Field, str, str]  # the field at fault, the message and the hint
_SET_BY_TRAINER = ("NNODES", "NPROC_PER_NODE", "NODE_RANK", "MASTER_ADDR", "MASTER_PORT")
# kubectl reads YAML 1.1, and Go's spellings of numbers.
_BOOLEANS = {
    spelling
    for word in ("y", "n", "yes", "no", "on", "off", "true", "false")
    for spelling in (word, word.capitalize(), word.upper())
}
_NUMBER = re.compile(
    r"[-+]?(0x[0-9a-f]+|0o[0-7]+|0b[01]+|(\.\d+|\d+(\.\d*)?)(e[-+]?\d+)?|\.inf)|\.nan",
    re.IGNORECASE | re.ASCII,
)


def check(manifest: Manifest, matrix: Matrix) -> Iterator[Problem]:
    for job, gang in training_gangs(manifest, matrix):
        for role in gang.roles:
            for refusals in (_not_text, _gpu_request, _restart_policy, _kubeflow):
                for field, message, hint in refusals(gang.workload, role):
                    place = field.place.location
                    yield Problem(NAME, "error", message, place, job.name, hint, once=True)


def _not_text(workload: Workload, role: Role) -> Iterator[_Refusal]:
    container = role.container
    values = [item["value"] for item in container["env"].items]
    for field in (*values, *container["command"].items, *container["args"].items):
        if not field.scalar or field.scalar.style or field.scalar.tag:
            continue
        is_number = field.text[0] != "_" and _NUMBER.fullmatch(field.text.replace("_", ""))
        if is_number or field.text in _BOOLEANS:
            kind = "a number" if is_number else "true or false"
            message = f"kubectl reads {field.text} as {kind}, and the {workload.kind} is refused"
            yield field, message, f"quote it: {quoted(field.text)}"


def _gpu_request(workload: Workload, role: Role) -> Iterator[_Refusal]:
    resources = role.container["resources"]
    for name in GPU_RESOURCES:
        request, limit = resources["requests"][name], resources["limits"][name]
        asked, most = (number(workload.count(each, default=None)) for each in (request, limit))
        if asked and not limit and workload.is_whole:
            yield request, f"{name} is requested, but has no limit", "put it under limits"
        elif asked and most and asked != most:
            message = f"{name} has a request of {asked}, but a limit of {most}"
            yield request, message, "Kubernetes refuses the pod unless they are equal"


def _restart_policy(workload: Workload, role: Role) -> Iterator[_Refusal]:
    if workload.kind != "Job":
        return
    policy = role.pod["restartPolicy"]
    if literal(policy) == "Always" or (not policy and workload.is_whole):
        message = "a Job's pods cannot have the restartPolicy Always, which is the default"
        yield policy, message, "write restartPolicy: Never"
    elif literal(policy) == "OnFailure" and role.spec["podFailurePolicy"] and workload.is_whole:
        message = "a Job with a podFailurePolicy cannot have the restartPolicy OnFailure"
        yield policy, message, "write restartPolicy: Never"


def _kubeflow(workload: Workload, role: Role) -> Iterator[_Refusal]:
    if workload.kind == "TrainJob":
        for name in (item["name"] for item in role.container["env"].items):
            if name.text.startswith("PET_") and name.text.removeprefix("PET_") in _SET_BY_TRAINER:
                hint = "Kubeflow Trainer sets it, and takes the counts from numNodes and "
                yield name, f"a TrainJob may not set {name.text}", hint + "numProcPerNode"
    if workload.kind != "PyTorchJob":
        return
    names = [literal(container["name"]) for container in role.pod["containers"].items]
    if names and workload.is_whole and None not in names and "pytorch" not in names:
        message = f'a PyTorchJob\'s {role.name} needs a container named "pytorch"'
        yield role.container["name"], message, "rename it"
    if role.name == "Master" and number(role.pods) not in (None, 1):
        message = f"a PyTorchJob has 1 Master, not {role.pods.text}"
        yield role.spec["replicas"], message, "count the other nodes under Worker"
