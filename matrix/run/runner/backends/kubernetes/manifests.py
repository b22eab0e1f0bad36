"""Build a job's Job or JobSet and its Service, and read the job back from them."""

from __future__ import annotations

import copy
import json
import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ...job import Job
from ...scripts import read_job
from ...system import Refused
from .kubectl import Object, kubectl, read_objects

CONTAINER = "trainer"
GIVE_UP_STATUS = 42  # a pod exits with this once its job has stopped for good
# In a pipeline, the `export` lines of the variables that a job's pods work out for themselves.
EXPORTS_VARIABLE = "JOBMATRIX_POD_EXPORTS"

MANAGED = {"app.kubernetes.io/managed-by": "jobmatrix"}
SUBMISSION_LABEL = "jobmatrix/submission"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
NAME_ANNOTATION = "jobmatrix/name"  # the job's full name

# With a hash, a submission's suffix and what JobSet adds, a pod's name still fits in 63 characters.
_LONGEST_STEM = 34
_TIME_TO_EXIT_S = 30
_KEEP_ENDED_JOB_S = 24 * 3600  # after that, the volume still has its logs and its verdict
_START = 'exec python3 "${JOBMATRIX_RUNNER:?submit this job with submit.sh}" kubernetes-pod "$@"'
# In a container's `env`, the job's variables follow this entry, and the user's own precede it.
_FIRST_VARIABLE = {"name": "JOBMATRIX_BACKEND", "value": "kubernetes"}


class Settings(NamedTuple):
    """What all of a spec's manifests share. It is plain data, so that a pipeline can hold it."""

    namespace: str
    kind: str  # "job" or "jobset"
    queue: str
    pod: Object  # the pod template, without what differs between jobs
    gpu_resources: Mapping[str, str]  # by node type
    node_selectors: Mapping[str, Mapping[str, str]]  # by node type


def object_name(name: str) -> str:
    """Shorten a name to one that Kubernetes accepts. A hash keeps similar names distinct."""
    stem = re.sub("[^a-z0-9]+", "-", name.lower()).strip("-")
    stem = stem if stem[:1].isalpha() else f"j{stem}"
    return f"{stem[:_LONGEST_STEM].rstrip('-')}-{_digest(name)[:6]}"


def new_job_id(name: str) -> str:
    return f"{object_name(name)}-{os.urandom(3).hex()}"


def submission_label(directory: Path) -> str:
    return f"s{_digest(str(directory))[:16]}"


def _digest(text: str) -> str:
    import hashlib

    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()


def escaped(text: str) -> str:
    """Double each `$`, since the kubelet would expand `$(NAME)` in a command or a variable."""
    return text.replace("$", "$$")


def merged(ours: Any, theirs: Any) -> Any:
    """Merge two parts of a manifest. Where they disagree, `theirs` wins.

    Mappings merge by key, and lists by each entry's mount path or name.
    """
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return {**ours, **{key: merged(ours.get(key), value) for key, value in theirs.items()}}
    if not (isinstance(ours, list) and isinstance(theirs, list)):
        return copy.deepcopy(theirs)
    entries = {_identity(entry): entry for entry in ours}
    for entry in theirs:
        entries[_identity(entry)] = merged(entries.get(_identity(entry)), entry)
    return list(entries.values())


def _identity(entry: Any) -> str:
    """Return what two list entries must share to be merged: a mount path, a name, or everything."""
    name = isinstance(entry, dict) and (entry.get("mountPath") or entry.get("name"))
    return json.dumps(name or entry, sort_keys=True)


def job_manifest(settings: Settings, job: Job, env: Mapping[str, str], script: str) -> Object:
    """Build the Job or JobSet that runs `script` with the variables in `env`."""
    pod = _pod_template(settings, job, env, script)
    name = object_name(job.name)
    metadata: Object = {
        "name": name,
        "labels": dict(MANAGED),
        "annotations": {NAME_ANNOTATION: job.name},
    }
    if settings.namespace:
        metadata["namespace"] = settings.namespace
    if settings.queue:
        metadata["labels"][QUEUE_LABEL] = settings.queue

    # The pods restart the trainer themselves. These limits are for pods that die.
    gives_up = {"containerName": CONTAINER, "operator": "In", "values": [GIVE_UP_STATUS]}
    rules: list[Object] = [{"action": "FailJob", "onExitCodes": gives_up}]
    size = {"completionMode": "Indexed", "completions": job.nodes, "parallelism": job.nodes}
    if settings.kind == "jobset":
        inner = {**size, "backoffLimit": 0, "podFailurePolicy": {"rules": rules}, "template": pod}
        stop = {"name": "stopped", "action": "FailJobSet"}
        spec = {
            "ttlSecondsAfterFinished": _KEEP_ENDED_JOB_S,
            "failurePolicy": {
                "maxRestarts": job.restarts,
                "restartStrategy": "BlockingRecreate",
                "rules": [{**stop, "onJobFailureReasons": ["PodFailurePolicy"]}],
            },
            "network": {"enableDNSHostnames": True, "publishNotReadyAddresses": True},
            "replicatedJobs": [{"name": "n", "replicas": 1, "template": {"spec": inner}}],
        }
        kind = {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet"}
        return {**kind, "metadata": metadata, "spec": spec}

    if job.restarts:
        evicted = [{"type": "DisruptionTarget", "status": "True"}]
        rules.append({"action": "Ignore", "onPodConditions": evicted})
    pod["spec"]["subdomain"] = name
    spec = {
        **size,
        "backoffLimitPerIndex": job.restarts,  # backoffLimit would count each of a gang's pods
        "maxFailedIndexes": 0,
        "podFailurePolicy": {"rules": rules},
        "ttlSecondsAfterFinished": _KEEP_ENDED_JOB_S,
        "template": pod,
    }
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def _pod_template(settings: Settings, job: Job, env: Mapping[str, str], script: str) -> Object:
    """Add one job's GPUs, variables and script to the pod template that all jobs share."""
    node_type = job.variables.get("NODE_TYPE", "")
    container: Object = {"name": CONTAINER}
    spec: Object = {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": job.save_s + _TIME_TO_EXIT_S,
        "containers": [container],
    }
    if (resource := settings.gpu_resources.get(node_type)) and job.gpus_per_node:
        container["resources"] = {"limits": {resource: job.gpus_per_node}}
        spec["tolerations"] = [{"key": resource, "operator": "Exists", "effect": "NoSchedule"}]
    if (selector := settings.node_selectors.get(node_type)) and job.gpus_per_node:
        spec["nodeSelector"] = dict(selector)
    pod: Object = merged({"metadata": {"labels": dict(MANAGED)}, "spec": spec}, settings.pod)

    container = pod["spec"]["containers"][0]
    user_entries = [entry for entry in container.pop("env", ()) if entry.get("name") not in env]
    job_entries = [{"name": name, "value": escaped(value)} for name, value in env.items()]
    container["env"] = [*user_entries, dict(_FIRST_VARIABLE), *job_entries]
    container["command"] = ["bash", "-c", escaped(_START), "jobmatrix"]
    container["args"] = [escaped(script)]
    return pod


def services(manifest: Object) -> list[Object]:
    """Build the headless Service that gives a Job's pods host names. A JobSet makes its own."""
    if manifest["kind"] != "Job":
        return []
    own = manifest["metadata"]
    metadata = {key: own[key] for key in ("name", "namespace") if key in own}
    metadata["labels"] = {key: text for key, text in own["labels"].items() if key != QUEUE_LABEL}
    if "uid" in own:  # so that it goes when the Job does
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": own["name"], "uid": own["uid"]}
        metadata["ownerReferences"] = [owner]
    spec = {
        "clusterIP": "None",
        "publishNotReadyAddresses": True,
        "selector": {"batch.kubernetes.io/job-name": own["name"]},
    }
    return [{"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}]


def indexed_job(manifest: Object) -> Object:
    """Return the spec of the Indexed Job, also from inside a JobSet."""
    spec: Object = manifest["spec"]
    return spec["replicatedJobs"][0]["template"]["spec"] if manifest["kind"] == "JobSet" else spec


def trainer_container(manifest: Object) -> Object:
    container: Object = indexed_job(manifest)["template"]["spec"]["containers"][0]
    return container


def has_gpus(manifest: Object) -> bool:
    limits = trainer_container(manifest).get("resources", {}).get("limits", ())
    return any(name.endswith("/gpu") for name in limits)


def claims(manifest: Object) -> list[str]:
    volumes = indexed_job(manifest)["template"]["spec"].get("volumes", ())
    return [
        v["persistentVolumeClaim"]["claimName"] for v in volumes if "persistentVolumeClaim" in v
    ]


def first_pod(manifest: Object) -> str:
    """Return the host name by which the other pods reach pod 0."""
    name = manifest["metadata"]["name"]
    return f"{name}-n-0-0.{name}" if manifest["kind"] == "JobSet" else f"{name}-0.{name}"


def job_env(manifest: Object) -> dict[str, str]:
    """Return the job's variables from the manifest's `env`, without those of `kubernetes.pod`."""
    env = trainer_container(manifest)["env"]
    own = env[env.index(_FIRST_VARIABLE) + 1 :]
    return {entry["name"]: entry.get("value", "").replace("$$", "$") for entry in own}


def whole_script(manifest: Object) -> str:
    """Return the job's script, with an `export` for each variable that `env` sets."""
    exports = [f"export {name}={_one_line(text)}\n" for name, text in job_env(manifest).items()]
    return "".join([*exports, trainer_container(manifest)["args"][0].replace("$$", "$")])


def _one_line(text: str) -> str:
    """Quote text for the shell, with each line break written as an escape."""
    return shlex.quote(text).replace("\n", "'$'\\n''")


def manifest_of(job: Job) -> Object:
    """Return a fresh copy of a job's manifest, which is kept as JSON in its only option."""
    manifest: Object = json.loads(job.options[0])
    return manifest


def rendered_jobs(folder: Path, needs: Mapping[str, str]) -> list[Job]:
    """Read the jobs of a rendered directory. The runner cannot read YAML, so kubectl does."""
    text = "\n---\n".join((folder / f"{name}.yaml").read_text("utf-8") for name in needs)
    labels = [f"{key}={value}" for key, value in MANAGED.items()]
    printed = kubectl("label", "--local", "--overwrite", "-o=json", "-f=-", *labels, text=text)
    manifests = [each for each in read_objects(printed) if each["kind"] != "Service"]
    try:
        return [
            read_job(name, whole_script(manifest), needs[name], [json.dumps(manifest)])
            for name, manifest in zip(needs, manifests)
        ]
    except (LookupError, ValueError):
        raise Refused(f"a manifest in {folder} is damaged; render the directory again") from None


def pipeline_job(job: Job) -> Job:
    """Give a pipeline's job its manifest, from the options that all the pipeline's jobs share.

    The options are the Settings, and the names of the jobs' variables. A CI job's other variables
    may be secrets, so none of them goes into the manifest, and nor does a value made from one.
    """
    settings, names = job.options
    exports = job.variables.get(EXPORTS_VARIABLE, "")
    in_the_pod = re.findall(r"(?m)^export (\w+)=", exports)
    given = (name for name in names.split() if name in job.variables and name not in in_the_pod)
    env = {name: job.variables[name] for name in given}
    manifest = job_manifest(Settings(**json.loads(settings)), job, env, exports + job.script)
    return replace(job, script=whole_script(manifest), options=(json.dumps(manifest),))
