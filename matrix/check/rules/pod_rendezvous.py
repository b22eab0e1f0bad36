"""Pods that cannot find each other, or that each train alone."""

import re
from collections.abc import Iterator

from matrix.check.infer.job import InferredJob
from matrix.check.infer.matrix import Matrix
from matrix.check.readers.description import Value
from matrix.check.readers.kubernetes.gangs import Gang, Launch
from matrix.check.readers.kubernetes.manifest import Manifest
from matrix.check.readers.kubernetes.workloads import INDEX, literal, number
from matrix.check.rules.pods import launches_of, pods_together, training_gangs
from matrix.text.problem import Problem, Severity
from matrix.text.source import Span
from matrix.text.wording import quoted

NAME = "pod-rendezvous"
INPUT = "kubernetes"

_Mistake = tuple[Severity, Span, str, str]  # and the message and the hint
_POD_ADDRESS = re.compile(r"([a-z][a-z0-9-]*-\d+)\.([a-z0-9-]+)(\.[a-z0-9.-]+)?(:.*)?")
_JAX = re.compile(r"jax|maxtext|tpu", re.IGNORECASE)  # it finds the other pods by itself


def check(manifest: Manifest, matrix: Matrix) -> Iterator[Problem]:
    for job, gang in training_gangs(manifest, matrix):
        if (number(gang.pods) or 0) < 2 or gang.workload.kind == "MPIJob":
            continue
        found: list[_Mistake] = []
        for launch in launches_of(job, gang):
            found += _alone(job, gang, launch)
            if pods_together(job) > 1 and _is_told_of_all(job, launch):
                found += [*_node_rank(gang, launch), *_address(manifest, gang, launch)]
        if found:
            errors = (each for each in found if each[0] == "error")
            severity, place, message, hint = next(errors, found[0])
            yield Problem(NAME, severity, message, place.location, job.name, hint)


def _is_told_of_all(job: InferredJob, launch: Launch) -> bool:
    """Whether the launcher may have the right node count. Another rule reports a wrong one."""
    if launch.launcher is None:
        return True
    told = launch.launcher.nodes
    return told is not None and number(told) in (None, pods_together(job))


def _severity(value: Value | None) -> Severity:
    """An error, or a warning if the value is a script's default, which the image may override."""
    return "warning" if value and value.assumed else "error"


def _alone(job: InferredJob, gang: Gang, launch: Launch) -> Iterator[_Mistake]:
    pods, place = gang.pods.text, launch.command.place
    if pods_together(job) > 1 and (standalone := launch.option("--standalone")):
        message = f"with --standalone, none of the {pods} pods meets the others"
        yield "error", standalone.place, message, "leave it out"
    if launch.joins_others or launch.uses_index or launch.command.partial:
        return
    is_jax = _JAX.search(launch.role.script + launch.role.container["image"].text)
    message = f"each of the {pods} pods trains alone"
    if launch.launcher and pods_together(job) == 1:
        hint = "to train together, give the launcher the node count, the node's rank and an address"
        yield "warning", place, message, hint
    elif launch.is_direct and launch.role.gpus and job.has_batch and not is_jax:
        hint = "nothing gives it WORLD_SIZE or MASTER_ADDR; start it with torchrun"
        yield "warning", place, f"{message}, unless the program finds the others", hint


def _node_rank(gang: Gang, launch: Launch) -> Iterator[_Mistake]:
    if not launch.is_static:
        return
    role, rank = launch.role, launch.option("--node-rank")
    pods, copies = number(role.pods) or 0, number(role.copies) or 1
    own_rank = next((name for name in ("RANK", INDEX) if name in role.provided), None)
    cure = f"pass --node-rank ${own_rank}" if own_rank else "use --rdzv-backend c10d"
    if rank is None:
        if pods > 1 or role is not gang.roles[0]:
            yield "error", launch.command.place, "every pod takes torchrun's node rank 0", cure
    elif rank.known and pods > 1:
        yield _severity(rank), rank.place, f"all {pods} pods have the node rank {rank.text}", cure
    elif rank.text.strip("${}()") == INDEX:
        if INDEX not in role.provided and gang.workload.kind in ("Job", "JobSet"):
            message = f"{INDEX} is not set, since the Job has no indexes"
            yield "error", rank.place, message, "write completionMode: Indexed"
        elif copies > 1:
            message = f"{INDEX} starts again at 0 in each of the {copies} replicas"
            hint = f"write replicas: 1, with parallelism and completions of {pods}"
            yield "error", rank.place, message, hint


def _address(manifest: Manifest, gang: Gang, launch: Launch) -> Iterator[_Mistake]:
    address, workload, first = launch.address, gang.workload, gang.roles[0]
    if launch.is_static and launch.is_local and (launch.role is not first or len(gang.roles) == 1):
        place = address.place if address else launch.command.place
        hint = "pass the first pod's name as --master-addr"
        yield _severity(address), place, "each pod looks for the first node on itself", hint
        return
    found = _POD_ADDRESS.fullmatch(address.text) if address and not address.assumed else None
    backend, name = launch.option("--rdzv-backend"), literal(workload.name)
    is_elsewhere = backend is not None and "etcd" in backend.text
    if is_elsewhere or not (address and found and name and workload.is_whole):
        return
    if workload.kind == "JobSet":
        written = workload.spec["network"]["subdomain"]
        subdomain = literal(written) if written else name
        jobs = "|".join(re.escape(role.name) for role in workload.roles)
        hosts = rf"{re.escape(name)}-({jobs})-\d+-\d+"
        host = f"{name}-{first.name}-0-0"
    elif workload.kind == "Job" and INDEX in first.provided:
        written = first.pod["subdomain"]
        subdomain = literal(written) if written else ""
        hosts, host = rf"{re.escape(name)}-\d+", f"{name}-0"
    else:
        return
    # `name-0.namespace` may also be a Service of that name.
    if subdomain is None or manifest.service(found[1]) or re.search(r"[${<]", host):
        return
    if not subdomain:
        hint = f"a pod has such a name only with `subdomain: {found[2]}` and a headless Service"
        yield "error", address.place, f"no pod is named {quoted(address.text)}", hint
    elif not re.fullmatch(hosts, found[1]) or found[2] != subdomain:
        hint = f"the first pod is {host}.{subdomain}"
        yield "error", address.place, f"no pod is named {quoted(address.text)}", hint
    elif workload.kind == "Job":
        yield from _service(manifest, subdomain, written.place)


def _service(manifest: Manifest, name: str, place: Span) -> Iterator[_Mistake]:
    service = manifest.service(name)
    if service is None and not manifest.sibling_has_service(name):
        message = f"no file in this folder has the Service {quoted(name)}"
        hint = "without a headless Service of that name, the pods' names do not resolve"
        yield "warning", place, message, hint
    elif service and not service["spec"]["clusterIP"] and not service["spec"]["clusterIPs"]:
        message = f"the Service {quoted(name)} is not headless, so the pods' names do not resolve"
        yield "error", service["spec"].place, message, "write clusterIP: None"
