"""Read the `kubernetes` section: the image, the volumes, and the user's additions to each pod."""

import re
from typing import Any

from matrix.plan.spec.fields import Field
from matrix.plan.spec.node_types import node_type_names
from matrix.plan.spec.types import Kubernetes
from matrix.plan.spec.values import read_reference
from matrix.text.wording import quoted

_NAMESPACE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_OBJECT_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")
# Kubernetes takes only text in and under these keys, so `3e-4` or `true` there stays as typed.
_HOLDS_TEXT = ("value", "values", "labels", "annotations", "nodeSelector")
_SET_IN_THE_POD = ("restartPolicy", "subdomain", "hostname")
_SET_IN_THE_CONTAINER = {
    "command": "use launch.command",
    "args": "use launch.command",
    "image": "use kubernetes.image",
}


def read_kubernetes(root: Field) -> Kubernetes:
    field = root["kubernetes"]
    if field.malformed:
        return Kubernetes()
    _check_name(field["namespace"], field["namespace"].spelling, _NAMESPACE)
    _check_name(field["queue"], field["queue"].spelling, _OBJECT_NAME)
    for claim, path in field["volumes"].members.items():
        if claim.startswith("/"):
            hint = f"write the claim's name first, as in {{CLAIM: {claim}}}"
            path.error(f"{quoted(claim)} is a path, where a claim's name belongs", hint)
        else:
            _check_name(path, claim, _OBJECT_NAME)
    for path in (field["workdir"], *field["volumes"].members.values()):
        if path.spelling is not None and not path.spelling.startswith("/"):
            path.error(f"{quoted(path.spelling)} is not a full path in the pod", "start it with /")
    known = node_type_names(root)
    return Kubernetes(
        image=field["image"].spelling or "",
        namespace=field["namespace"].spelling or "",
        workdir=field["workdir"].spelling or "",
        volumes={claim: path.spelling or "" for claim, path in field["volumes"].members.items()},
        kind=field["kind"].spelling or Kubernetes().kind,
        queue=field["queue"].spelling or "",
        asks_for_gpus=field["gpu_request"].spelling != "none",
        node_selectors={
            read_reference(labels, name, known, "node type"): _data(labels, is_text=True)
            for name, labels in field["node_selectors"].members.items()
        },
        pod=_read_pod(field["pod"]),
    )


def _check_name(field: Field, name: str | None, pattern: re.Pattern[str]) -> None:
    if name is not None and not pattern.fullmatch(name):
        hint = "use lower-case letters, digits and -"
        field.error(f"{quoted(name)} is not a valid name in Kubernetes", hint)


def _read_pod(field: Field) -> dict[str, Any]:
    """A pod template. The keys of its `spec` may also stand at the top."""
    keys = {key: member for key, member in field.members.items() if key not in ("metadata", "spec")}
    keys |= field["spec"].members
    for key in _SET_IN_THE_POD:
        if key in keys:
            keys[key].error(f"jobmatrix sets each pod's {key}", "delete it", on_key=True)
    spec = {key: _data(member) for key, member in keys.items() if member}
    containers = keys["containers"].elements if "containers" in keys else []
    for index, container in enumerate(containers):
        # One with an image of its own runs beside the trainer's.
        is_sidecar = container["image"] and container["name"].spelling not in (None, "trainer")
        if container.members and not is_sidecar:
            spec["containers"][index]["name"] = "trainer"
            for key, hint in _SET_IN_THE_CONTAINER.items():
                if container[key]:
                    container[key].error(f"jobmatrix sets the trainer's {key}", hint, on_key=True)
    return {"metadata": _data(field["metadata"]) or {}, "spec": spec}


def _data(field: Field, *, is_text: bool = False) -> Any:
    is_text = is_text or field.key in _HOLDS_TEXT
    if isinstance(field.data, dict):
        return {key: _data(each, is_text=is_text) for key, each in field.members.items() if each}
    if isinstance(field.data, list):
        return [_data(each, is_text=is_text) for each in field.elements]
    return field.spelling if is_text else field.data
