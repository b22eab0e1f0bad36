"""Run one of the runner's tasks in a helper: a short-lived pod that mounts the volume.

The runner and its request travel in the pod's arguments, and the answers come back in its log. So
this needs only the rights to submit a Job and to read its log, and no `kubectl exec`.
"""

from __future__ import annotations

import base64
import json
import os
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ...system import Refused, runner_sources, say, tell
from ..base import NoAnswer
from .kubectl import Cluster, Object, why_pending
from .manifests import MANAGED, SUBMISSION_LABEL, indexed_job, job_env, merged, submission_label

_ANSWER_PREFIX = "jobmatrix-answer "
_START_WITHIN_S = 1800  # the node may have to pull the trainer's image
_POD_WITHIN_S = 60
_ARGUMENT_BYTES = 100_000  # Linux takes 128 KiB in one
_WILL_NEVER_START = ("ErrImage", "ImagePull", "InvalidImage", "CreateContainer", "not found")
# The helper's command. It unpacks the runner and the request from its arguments, and runs them.
_UNPACK = """\
import base64, json, os, sys, tempfile, zlib
files = json.loads(zlib.decompress(base64.b64decode("".join(sys.argv[1:]))))
folder = tempfile.mkdtemp(dir="/dev/shm")
for name, text in files.items():
    os.makedirs(os.path.dirname(folder + name), exist_ok=True)
    with open(folder + name, "wb") as file:
        file.write(text.encode("utf-8"))
arguments = [folder + "/runner", "kubernetes-helper", folder + "/request"]
os.execv(sys.executable, [sys.executable, "-B"] + arguments)
"""
# What only a training pod needs, and what controllers have added to it.
_TRAINING_ONLY_KEYS = (
    *("affinity", "topologySpreadConstraints", "schedulingGates"),
    *("resourceClaims", "resources", "subdomain"),
)
_TRAINING_ONLY_METADATA = (
    *("k8s.v1.cni.cncf.io/", "networking.gke.io/", "jobmatrix/", "kueue.x-k8s.io/", "scheduling."),
    *("batch.kubernetes.io/", "controller-uid", "job-name"),
)
_RESOURCES = {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"cpu": 1, "memory": "1Gi"}}


class Site(NamedTuple):
    """Where a submission is in a cluster, and the template of a helper pod that can reach it."""

    directory: str  # on the volume
    context: str
    namespace: str
    kind: str  # "Job" or "JobSet"
    pod: Object

    @classmethod
    def of(cls, directory: Path, manifest: Object) -> Site:
        """Make the site from a job's manifest.

        The helper gets the job's image, volumes and user, but no GPUs.
        """
        cluster = Cluster.current(manifest["metadata"].get("namespace", ""))
        template = indexed_job(manifest)["template"]
        spec = {
            key: value for key, value in template["spec"].items() if key not in _TRAINING_ONLY_KEYS
        }
        trainer, job_variables = spec["containers"][0], job_env(manifest)
        kept = ("name", "image", "imagePullPolicy", "workingDir", "volumeMounts", "envFrom")
        container = {key: trainer[key] for key in (*kept, "securityContext") if key in trainer}
        container["env"] = [each for each in trainer["env"] if each["name"] not in job_variables]
        spec.update(containers=[{**container, "resources": _RESOURCES}], initContainers=[])
        spec.update(terminationGracePeriodSeconds=1)
        # Perhaps only the job's own nodes can mount the volume, or run the image.
        if nodes := template["spec"].get("affinity", {}).get("nodeAffinity"):
            spec["affinity"] = {"nodeAffinity": nodes}
        metadata = {
            kind: {
                key: text
                for key, text in template.get("metadata", {}).get(kind, {}).items()
                if not key.startswith(_TRAINING_ONLY_METADATA)
            }
            for kind in ("labels", "annotations")
        }
        pod = {"metadata": metadata, "spec": spec}
        return cls(str(directory), *cluster, manifest["kind"], pod)

    @property
    def cluster(self) -> Cluster:
        return Cluster(self.context, self.namespace)

    @property
    def selector(self) -> str:
        return f"{SUBMISSION_LABEL}={submission_label(Path(self.directory))}"


def _packed(data: object) -> str:
    return base64.b64encode(zlib.compress(json.dumps(data).encode())).decode()


def answer(data: object) -> int:
    """Send data back from inside the helper. Returns how many bytes of the pod's log that took."""
    say(line := _ANSWER_PREFIX + _packed(data))
    return len(line)


class Helper:
    """A helper pod, which is created at once. `task` is a key of `_TASKS` in submitter.py."""

    def __init__(self, site: Site, task: str, **arguments: object) -> None:
        self.cluster = site.cluster
        self.name = f"jobmatrix-{task}-{os.urandom(4).hex()}"
        self._pod, self._lines_read, self._has_ended = "", 0, False
        files = {f"/runner/{name}": text for name, text in runner_sources().items()}
        files["/request"] = json.dumps([task, {"directory": site.directory, **arguments}])
        payload = _packed(files)
        parts = [
            payload[at : at + _ARGUMENT_BYTES] for at in range(0, len(payload), _ARGUMENT_BYTES)
        ]
        container = {**site.pod["spec"]["containers"][0], "args": parts}
        container["command"] = ["python3", "-c", _UNPACK]
        labels = {**MANAGED, SUBMISSION_LABEL: submission_label(Path(site.directory))}
        template = {
            "metadata": merged(site.pod["metadata"], {"labels": labels}),
            "spec": {**site.pod["spec"], "containers": [container]},
        }
        # A Job, unlike a bare pod, is cleaned up even if this process is killed.
        spec = {
            "backoffLimit": 0,
            "activeDeadlineSeconds": 2 * _START_WITHIN_S,
            "ttlSecondsAfterFinished": 120,
            "template": template,
        }
        metadata = {"name": self.name, "labels": labels}
        job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}
        self.cluster.create([job])

    def wait_until_started(self, within_s: float = _START_WITHIN_S) -> None:
        """Wait for the pod, and say why if that takes long. Raises Refused if it cannot start."""
        started, last_told = time.monotonic(), ""
        while not self._pod:
            pods, waited_s = self._pods(), time.monotonic() - started
            why = why_pending(pods)
            if pods and pods[0]["status"].get("phase") != "Pending":
                self._pod = pods[0]["metadata"]["name"]
            elif not pods and waited_s > _POD_WITHIN_S:
                why = self.cluster.pod_refusals().get(self.name, "its Job has not started")
                raise Refused(f"the helper pod that reads the volume was not created: {why}")
            elif waited_s > within_s or any(words in why for words in _WILL_NEVER_START):
                raise Refused(f"the helper pod that reads the volume does not start: {why}")
            else:
                if waited_s > 10 and why != last_told:
                    tell(f"waiting for the helper pod that reads the volume: {why}")
                    last_told = why
                time.sleep(0.2 + waited_s / 20)

    def _pods(self) -> list[Object]:
        return self.cluster.get("pods", f"batch.kubernetes.io/job-name={self.name}")

    def new_answers(self) -> list[Any]:
        """Return the answers since the last call, and print the pod's other output."""
        lines = self.cluster.run("logs", self._pod).split("\n")[self._lines_read : -1]
        self._lines_read += len(lines)
        for line in lines:
            if not line.startswith(_ANSWER_PREFIX):
                tell(line)
        packed = [line[len(_ANSWER_PREFIX) :] for line in lines if line.startswith(_ANSWER_PREFIX)]
        return [json.loads(zlib.decompress(base64.b64decode(text))) for text in packed]

    def answers(self) -> Iterator[list[Any]]:
        """Poll the pod until it has ended, and yield the new answers, if any, each time."""
        while not self._has_ended:
            new = self.new_answers()
            if not new:
                self._has_ended = all(p["status"].get("phase") != "Running" for p in self._pods())
                time.sleep(0.2)
                new = self.new_answers() if self._has_ended else []
            yield new

    def delete(self) -> None:
        with suppress(NoAnswer, Refused):  # it also ends by itself
            self.cluster.delete("job", self.name)


def ask(site: Site, task: str, within_s: float = _START_WITHIN_S, **arguments: object) -> Any:
    """Have a helper do one task, and return its answer."""
    helper = Helper(site, task, **arguments)
    try:
        helper.wait_until_started(within_s)
        for new in helper.answers():
            if new:
                return new[0]
        raise Refused(
            "the helper pod that reads the volume ended without an answer; "
            "kubernetes.image must have python3, version 3.9 or newer, and bash"
        )
    finally:
        helper.delete()
