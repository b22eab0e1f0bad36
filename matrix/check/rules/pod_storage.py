"""A pod with too little shared memory, or whose checkpoints are deleted with it."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from matrix.check.infer.job import InferredJob
from matrix.check.infer.matrix import Matrix
from matrix.check.infer.vocabulary import plain_name
from matrix.check.readers.fields import Field
from matrix.check.readers.kubernetes.gangs import Gang
from matrix.check.readers.kubernetes.manifest import Manifest
from matrix.check.readers.kubernetes.workloads import Role, literal
from matrix.check.rules.pods import training_gangs
from matrix.text.problem import Problem
from matrix.text.wording import quoted

NAME = "pod-storage"
INPUT = "kubernetes"

_SAVES_TO = re.compile(r"save|(save|output|out|checkpoint|ckpt)_(dir|path|folder)|dump_folder")
_UPLOADS = re.compile(r"\b(cp|mv|rsync|rclone|s5cmd|sync|upload|push.to.hub)\b")


def check(manifest: Manifest, matrix: Matrix) -> Iterator[Problem]:
    for job, gang in training_gangs(manifest, matrix):
        if gang.workload.is_whole:
            yield from _shared_memory(job, gang)
            yield from _checkpoints(job, gang.roles[0])


def _volume_at(role: Role, path: str) -> Field | None:
    """The innermost volume that holds this path."""
    mounts = {
        PurePosixPath(mount["mountPath"].text): mount["name"].text
        for mount in role.container["volumeMounts"].items
    }
    folders = (PurePosixPath(path), *PurePosixPath(path).parents)
    name = next((mounts[folder] for folder in folders if folder in mounts), None)
    return next((each for each in role.pod["volumes"].items if each["name"].text == name), None)


def _shared_memory(job: InferredJob, gang: Gang) -> Iterator[Problem]:
    """Warn of a pod of several ranks with the default /dev/shm, which NCCL uses between them."""
    if (job.gpus_per_node or 0) < 2:
        return
    for role in gang.workers:
        paths = [literal(mount["mountPath"]) for mount in role.container["volumeMounts"].items]
        may_have_it = None in paths or role.pod["hostIPC"].text not in ("", "false")
        if role.gpus and not (may_have_it or _volume_at(role, "/dev/shm")):
            message = "/dev/shm has its default 64 MB, too little for NCCL and data loaders"
            hint = "mount an emptyDir with `medium: Memory` there"
            yield Problem(NAME, "warning", message, role.container.key.location, job.name, hint)
            return


def _checkpoints(job: InferredJob, role: Role) -> Iterator[Problem]:
    if len(role.pod["containers"].items) > 1 or _UPLOADS.search(role.script):
        return  # something may copy them away
    for name, value in {**job.command.config, **job.command.flags}.items():
        if not _SAVES_TO.fullmatch(plain_name(name)):
            continue
        path = PurePosixPath(role.container["workingDir"].text, value.text)
        volume = _volume_at(role, str(path))
        if volume and "emptyDir" in volume.entries and not value.text.startswith(("$", "{")):
            message = f"{name} is {quoted(value.text)}, on an emptyDir that is deleted with the pod"
            hint = "save to a persistentVolumeClaim"
            yield Problem(NAME, "warning", message, value.location, job.name, hint)
