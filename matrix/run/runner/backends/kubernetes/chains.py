"""Turn jobs' manifests into the objects that are submitted.

A chain is a series of jobs that follow each other and need the same pods. One Job or JobSet runs
them in turn, so they queue only once. A chain that follows a job of another chain is held: it is
created suspended, and released when that job has completed.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..base import Order
from .gang import NODE_VARIABLE
from .kubectl import Object
from .manifests import (
    NAME_ANNOTATION,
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

IDS_ANNOTATION = "jobmatrix/jobs"  # the ids of the jobs that an object's pods run
AFTER_ANNOTATION = "jobmatrix/after"  # the id of the job that a held object waits for
QUEUE_ANNOTATION = "jobmatrix/queue"  # the Kueue queue that a held object joins once released

_GRACE_PERIOD = "terminationGracePeriodSeconds"


def ids_of(found: Object) -> list[str]:
    """Return the ids of the jobs that a Job, a JobSet or a pod runs."""
    return str(found["metadata"].get("annotations", {}).get(IDS_ANNOTATION, "")).split()


def chains_of(orders: Sequence[Order]) -> list[list[Order]]:
    """Group the orders into chains. Each order must come after the one that it waits for."""
    chains: list[list[Order]] = []
    by_last_id: dict[str, list[Order]] = {}
    for order in orders:
        chain = by_last_id.get(order.after)
        if chain and _pod_requirements(chain[0]) == _pod_requirements(order):
            del by_last_id[order.after]
            chain.append(order)
        else:
            chains.append(chain := [order])
        by_last_id[order.receipt.job_id] = chain
    return chains


def _pod_requirements(order: Order) -> object:
    """Return a value that is equal for two jobs if they can share their pods.

    It is the manifest without what may differ within a chain. The whole manifest is compared,
    because a user may have edited it.
    """
    manifest = manifest_of(order.job)
    job, container = indexed_job(manifest), trainer_container(manifest)
    job_variables = job_env(manifest)
    shared_env = [each for each in container["env"] if each["name"] not in job_variables]
    container.update(args=[], env=shared_env)
    job["template"]["spec"].update({_GRACE_PERIOD: 0, "subdomain": ""})
    manifest["metadata"].update(name="")
    manifest["metadata"].get("annotations", {}).pop(NAME_ANNOTATION, None)
    holder, key = _restart_limit(manifest)
    holder[key] = 0
    return manifest, order.job.plan.reads_only


def _restart_limit(manifest: Object) -> tuple[Object, str]:
    """Return the mapping and the key that say how often a pod may die."""
    if manifest["kind"] == "JobSet":
        return manifest["spec"].setdefault("failurePolicy", {}), "maxRestarts"
    return manifest["spec"], "backoffLimitPerIndex"


def chain_manifest(chain: Sequence[Order], directory: Path, env: Mapping[str, str]) -> Object:
    """Build one object whose pods run these jobs in turn. Its name is the first job's id."""
    manifests, ids = [manifest_of(o.job) for o in chain], [o.receipt.job_id for o in chain]
    manifest = copy.deepcopy(manifests[0])
    manifest["metadata"]["name"] = ids[0]
    pod, container = indexed_job(manifest)["template"], trainer_container(manifest)
    for metadata in (manifest["metadata"], pod.setdefault("metadata", {})):
        metadata.setdefault("labels", {})[SUBMISSION_LABEL] = submission_label(directory)
        metadata.setdefault("annotations", {})[IDS_ANNOTATION] = " ".join(ids)
    if "subdomain" in pod["spec"]:
        pod["spec"]["subdomain"] = ids[0]
    pod_specs = [indexed_job(each)["template"]["spec"] for each in manifests]
    pod["spec"][_GRACE_PERIOD] = max(spec.get(_GRACE_PERIOD, 0) for spec in pod_specs)
    holder, key = _restart_limit(manifest)
    holder[key] = sum(_restart_limit(each)[0].get(key, 0) for each in manifests)

    unset_first_jobs_variables = f"unset {' '.join(job_env(manifest))}\n"
    container["args"] += [
        escaped(unset_first_jobs_variables + whole_script(m)) for m in manifests[1:]
    ]
    runner_env = {**env, "JOBMATRIX_FIRST_POD": first_pod(manifest)}
    if has_gpus(manifest):
        runner_env["JOBMATRIX_HAS_GPUS"] = "1"
    container["env"][:0] = [
        *({"name": name, "value": escaped(text)} for name, text in runner_env.items()),
        {"name": NODE_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
    ]
    return manifest


def keep_off(manifest: Object, nodes: Sequence[str]) -> None:
    """Keep a manifest's pods off these nodes, by adding to each of its node affinity terms."""
    rule = indexed_job(manifest)["template"]["spec"]
    for key in ("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"):
        rule = rule.setdefault(key, {})
    others = [{"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in nodes]
    for term in rule.setdefault("nodeSelectorTerms", [{}]):
        term.setdefault("matchFields", []).extend(others)


def hold(manifest: Object, after: str) -> None:
    """Suspend a manifest until the job `after` has completed.

    Kueue would undo `suspend`, so the queue's label is taken off until then.
    """
    metadata = manifest["metadata"]
    queue = metadata["labels"].pop(QUEUE_LABEL, "")
    metadata["annotations"].update({AFTER_ANNOTATION: after, QUEUE_ANNOTATION: queue})
    manifest["spec"]["suspend"] = True


def release_patch(found: Object, bad_nodes: Sequence[str]) -> Object:
    """Return the merge patch that undoes `hold`, and keeps the pods off the bad nodes."""
    patch: Object = {"metadata": {"annotations": {AFTER_ANNOTATION: None}}, "spec": {}}
    if queue := found["metadata"]["annotations"].get(QUEUE_ANNOTATION):
        patch["metadata"]["labels"] = {QUEUE_LABEL: queue}
    else:
        patch["spec"]["suspend"] = False
    # Only a Job that has never started may change where its pods go.
    if bad_nodes and found["kind"] == "Job" and not found["status"].get("startTime"):
        keep_off(found, bad_nodes)
        affinity = indexed_job(found)["template"]["spec"]["affinity"]
        patch["spec"]["template"] = {"spec": {"affinity": affinity}}
    return patch
