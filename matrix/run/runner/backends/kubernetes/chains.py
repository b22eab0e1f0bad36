"""Turn jobs' manifests into the objects that are submitted.

A chain is jobs that follow each other and need the same pods. One object runs them in turn, so they
queue only once. A chain that follows a job of another is held, that is suspended, until then.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..base import Order
from .gang import NODE_VARIABLE
from .kubectl import Object
from .manifests import (
    NAME_NOTE,
    QUEUE_LABEL,
    SUBMISSION_LABEL,
    escaped,
    first_pod,
    has_gpus,
    indexed_job,
    job_env,
    manifest_of,
    submission_label,
    trainer_container,
    whole_script,
)

IDS_NOTE = "jobmatrix/jobs"  # annotations: the ids of the jobs that an object's pods run,
AFTER_NOTE = "jobmatrix/after"  # the job that it is held for,
QUEUE_NOTE = "jobmatrix/queue"  # and the queue that it then joins

_GRACE = "terminationGracePeriodSeconds"


def ids_of(found: Object) -> list[str]:
    """The jobs that a Job, a JobSet or a pod runs."""
    return str(found["metadata"].get("annotations", {}).get(IDS_NOTE, "")).split()


def chains_of(orders: Sequence[Order]) -> list[list[Order]]:
    chains: list[list[Order]] = []
    by_last_id: dict[str, list[Order]] = {}
    for order in orders:
        chain = by_last_id.get(order.after)
        if chain and _shape(chain[0]) == _shape(order):
            del by_last_id[order.after]
            chain.append(order)
        else:
            chains.append(chain := [order])
        by_last_id[order.receipt.job_id] = chain
    return chains


def _shape(order: Order) -> object:
    """All that jobs must have in common to share pods. A user may have edited one's manifest."""
    manifest = manifest_of(order.job)
    own, job, container = job_env(manifest), indexed_job(manifest), trainer_container(manifest)
    container.update(args=[], env=[each for each in container["env"] if each["name"] not in own])
    job["template"]["spec"].update({_GRACE: 0, "subdomain": ""})
    manifest["metadata"].update(name="")
    manifest["metadata"].get("annotations", {}).pop(NAME_NOTE, None)
    holder, key = _restart_limit(manifest)
    holder[key] = 0
    return manifest, order.job.plan.reads_only


def _restart_limit(manifest: Object) -> tuple[Object, str]:
    """The mapping and the key that say how often a pod may die."""
    if manifest["kind"] == "JobSet":
        return manifest["spec"].setdefault("failurePolicy", {}), "maxRestarts"
    return manifest["spec"], "backoffLimitPerIndex"


def chain_manifest(chain: Sequence[Order], directory: Path, env: Mapping[str, str]) -> Object:
    """One object whose pods run these jobs in turn. It takes the first job's id as its name."""
    manifests, ids = [manifest_of(o.job) for o in chain], [o.receipt.job_id for o in chain]
    manifest = copy.deepcopy(manifests[0])
    manifest["metadata"]["name"] = ids[0]
    pod, container = indexed_job(manifest)["template"], trainer_container(manifest)
    for metadata in (manifest["metadata"], pod.setdefault("metadata", {})):
        metadata.setdefault("labels", {})[SUBMISSION_LABEL] = submission_label(directory)
        metadata.setdefault("annotations", {})[IDS_NOTE] = " ".join(ids)
    if "subdomain" in pod["spec"]:
        pod["spec"]["subdomain"] = ids[0]
    pod_specs = [indexed_job(each)["template"]["spec"] for each in manifests]
    pod["spec"][_GRACE] = max(spec.get(_GRACE, 0) for spec in pod_specs)
    holder, key = _restart_limit(manifest)
    holder[key] = sum(_restart_limit(each)[0].get(key, 0) for each in manifests)

    forget_the_first = f"unset {' '.join(job_env(manifest))}\n"
    container["args"] += [escaped(forget_the_first + whole_script(m)) for m in manifests[1:]]
    own = {**env, "JOBMATRIX_FIRST_POD": first_pod(manifest)}
    if has_gpus(manifest):
        own["JOBMATRIX_HAS_GPUS"] = "1"
    container["env"][:0] = [
        *({"name": name, "value": escaped(text)} for name, text in own.items()),
        {"name": NODE_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
    ]
    return manifest


def keep_off(manifest: Object, nodes: Sequence[str]) -> None:
    """Keep its pods off these nodes, whichever of the user's own conditions a node meets."""
    rule = indexed_job(manifest)["template"]["spec"]
    for key in ("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"):
        rule = rule.setdefault(key, {})
    others = [{"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in nodes]
    for term in rule.setdefault("nodeSelectorTerms", [{}]):
        term.setdefault("matchFields", []).extend(others)


def hold(manifest: Object, after: str) -> None:
    """Keep it from starting. Kueue would undo `suspend`, so it joins its queue only later."""
    metadata = manifest["metadata"]
    queue = metadata["labels"].pop(QUEUE_LABEL, "")
    metadata["annotations"].update({AFTER_NOTE: after, QUEUE_NOTE: queue})
    manifest["spec"]["suspend"] = True


def release_patch(found: Object, bad_nodes: Sequence[str]) -> Object:
    """The merge patch that undoes `hold`."""
    patch: Object = {"metadata": {"annotations": {AFTER_NOTE: None}}, "spec": {}}
    if queue := found["metadata"]["annotations"].get(QUEUE_NOTE):
        patch["metadata"]["labels"] = {QUEUE_LABEL: queue}
    else:
        patch["spec"]["suspend"] = False
    # Only a Job that has never started may change where its pods go.
    if bad_nodes and found["kind"] == "Job" and not found["status"].get("startTime"):
        keep_off(found, bad_nodes)
        affinity = indexed_job(found)["template"]["spec"]["affinity"]
        patch["spec"]["template"] = {"spec": {"affinity": affinity}}
    return patch
