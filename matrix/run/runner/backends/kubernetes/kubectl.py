"""Call kubectl, in the user's own context."""

from __future__ import annotations

import json
import os
import re
import subprocess
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...system import Refused
from ..base import NoAnswer

Object = dict[str, Any]  # of the Kubernetes API

_UNREACHABLE = re.compile(
    "Unable to connect|connection to the server|connection refused|[Tt]imeout|timed out"
    "|ServiceUnavailable|TooManyRequests|etcdserver"
)
_STUCK_AFTER_S = 120


def kubectl(*arguments: str, text: str = "") -> str:
    """Run kubectl, with `text` as its input, and return what it prints.

    Raises NoAnswer if the cluster cannot be reached, and Refused for any other failure.
    """
    try:
        answer = subprocess.run(
            ["kubectl", *arguments], input=text.encode(), capture_output=True, check=False
        )
    except FileNotFoundError:
        raise Refused(
            "kubectl is not on your PATH; install it, "
            "or run on this machine with `jobmatrix submit SPEC --on local`"
        ) from None
    if answer.returncode:
        message = answer.stderr.decode("utf-8", "replace").strip()
        if _UNREACHABLE.search(message):
            raise NoAnswer(message.rpartition("\n")[2])
        raise Refused(f"kubectl {arguments[0]}: {message}")
    return answer.stdout.decode("utf-8", "replace")


def read_objects(printed: str) -> list[Object]:
    """Parse kubectl's JSON output, which is a List or one object after another."""
    objects: list[Object] = []
    for text in filter(str.strip, re.split(r"(?m)^(?=\{)", printed)):
        data = json.loads(text)
        objects += data["items"] if data["kind"] == "List" else [data]
    return objects


class Cluster(NamedTuple):
    """One namespace of one cluster."""

    context: str  # empty inside a pod, where kubectl needs none
    namespace: str

    @classmethod
    def current(cls, namespace: str = "") -> Cluster:
        """Return kubectl's current context, with this namespace or else the context's own."""
        config = json.loads(kubectl("config", "view", "--output=json"))
        name = config.get("current-context", "")
        for entry in config.get("contexts") or ():
            if entry["name"] == name:
                return cls(name, namespace or entry["context"].get("namespace", "default"))
        if "KUBERNETES_SERVICE_HOST" not in os.environ:
            raise Refused("kubectl has no current context; run `kubectl config use-context NAME`")
        return cls("", namespace)

    def run(self, *arguments: str, text: str = "") -> str:
        where = [f"--{option}={value}" for option, value in self._asdict().items() if value]
        # With this flag, kubectl inside a pod would ignore the pod's own service account.
        timeout = ["--request-timeout=60s"] if self.context else []
        return kubectl(*arguments, *where, *timeout, text=text)

    def get(self, kinds: str, selector: str = "", *options: str) -> list[Object]:
        return read_objects(self.run("get", kinds, f"--selector={selector}", "-o=json", *options))

    def access_modes(self) -> dict[str, list[str]] | None:
        """Return each claim's access modes by its name, or None if the user may not list claims."""
        try:
            claims = self.get("persistentvolumeclaims")
        except Refused:
            return None
        return {each["metadata"]["name"]: each["spec"].get("accessModes", []) for each in claims}

    def pod_refusals(self) -> dict[str, str]:
        """Return why the API server has refused a Job's pod, by the Job's name."""
        events = self.get("events", "", "--field-selector=reason=FailedCreate")
        return {event["involvedObject"]["name"]: event["message"] for event in events}

    def create(self, objects: Sequence[Object], *options: str) -> list[Object]:
        text = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        return read_objects(self.run("create", "--filename=-", "-o=json", *options, text=text))

    def delete(self, kind: str, *names: str) -> None:
        """Delete the objects and what they own. It does not wait for their pods to end."""
        if names:
            self.run("delete", kind, *names, "--ignore-not-found", "--wait=false")


def why_pending(pods: Sequence[Object]) -> str:
    """Say what keeps one of these pods from starting, in the scheduler's or kubelet's words."""
    for status in (pod["status"] for pod in pods if pod["status"].get("phase") == "Pending"):
        states = [each["state"].get("waiting") for each in status.get("containerStatuses", ())]
        unmet = [each for each in status.get("conditions", ()) if each["status"] == "False"]
        for cause in filter(None, [*states, *unmet]):
            return ": ".join(filter(None, [cause.get("reason"), cause.get("message")]))
    return ""


def why_stuck(pods: Sequence[Object]) -> str:
    """Name a pod that has outlived its grace period. Kubernetes replaces none until it has gone."""
    long_ago = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - _STUCK_AFTER_S))
    for pod in pods:
        if pod["metadata"].get("deletionTimestamp", long_ago) < long_ago:
            name, node = pod["metadata"]["name"], pod["spec"].get("nodeName")
            cure = f"if that node is down, run `kubectl delete pod {name} --force`"
            return f"a pod on {node} was deleted but is still there; {cure}"
    return ""
