"""Build a job's Kubernetes manifest from the spec, and report what would make its pods fail."""

import json
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from matrix.plan.solver.solution import Solution
from matrix.plan.spec.types import Spec
from matrix.run.launch.plans import JobLaunch
from matrix.run.runner.backends.kubernetes.manifests import (
    CONTAINER,
    EXPORTS_VARIABLE,
    Settings,
    job_manifest,
    merged,
    object_name,
)
from matrix.run.runner.job import Job
from matrix.run.runner.plan_text import plan_text
from matrix.run.runner.scripts import supervisor_call
from matrix.run.runner.secrets import is_credential, without_secrets
from matrix.run.targets.own_shell import find_file
from matrix.run.targets.shell import exports, shell_word
from matrix.text.expanded import Expanded
from matrix.text.problem import Problem, Severity
from matrix.text.wording import listing, slug

_GPU_RESOURCES = {"AMD": "amd.com/gpu"}
_DEFAULT_GPU_RESOURCE = "nvidia.com/gpu"
_SLURM_COMMAND = re.compile(r"(?m)^\s*(exec\s+)?(srun|scontrol)\s")
# Outside a comment, and with no default.
_SLURM_VARIABLE = re.compile(r"(?m)^[^#\n]*?\$\{?(SLURM_\w+)\b(?!:?[-=+])")
_TEMPORARY_VOLUMES = {"emptyDir", "ephemeral", "configMap", "secret", "projected", "downwardAPI"}


def settings_of(spec: Spec) -> Settings:
    """Collect what all of a spec's manifests have in common."""
    section = spec.kubernetes
    resources = {
        slug(group.name): _GPU_RESOURCES.get(group.node.gpu.vendor, _DEFAULT_GPU_RESOURCE)
        for group in spec.node_types
    }
    return Settings(
        namespace=section.namespace,
        kind=section.kind,
        queue=section.queue,
        pod=_pod_template(spec),
        gpu_resources=resources if section.asks_for_gpus else {},
        node_selectors={slug(name): labels for name, labels in section.node_selectors.items()},
    )


def _pod_template(spec: Spec) -> dict[str, Any]:
    """Return the pod template with the image and volumes, and `kubernetes.pod` merged into it."""
    section = spec.kubernetes
    # Data loaders and NCCL need far more than the 64 MB that /dev/shm would have.
    volumes: list[dict[str, Any]] = [{"name": "shm", "emptyDir": {"medium": "Memory"}}]
    mounts = [{"name": "shm", "mountPath": "/dev/shm"}]
    for claim, path in section.volumes.items():
        suits_a_volume = "." not in claim and len(claim) < 64 and claim != "shm"
        name = claim if suits_a_volume else object_name(claim)
        volumes.append({"name": name, "persistentVolumeClaim": {"claimName": claim}})
        mounts.append({"name": name, "mountPath": path})
    container: dict[str, Any] = {"name": CONTAINER, "image": section.image}
    if section.workdir:
        container["workingDir"] = section.workdir
    ours = {"spec": {"containers": [{**container, "volumeMounts": mounts}], "volumes": volumes}}
    pod: dict[str, Any] = merged(ours, dict(section.pod))
    return pod


def manifest(spec: Spec, launch: JobLaunch) -> dict[str, Any]:
    """Return one job's Job or JobSet.

    A variable that refers to others is exported by the script, and is not in `env`. So it is
    expanded inside the pod, where it can refer to a secret.
    """
    expanded = _expanded(launch.variables)
    env = {name: text for name, text in launch.variables.items() if name not in expanded}
    script = exports(expanded) + supervisor_call(plan_text(launch.plan))
    return job_manifest(settings_of(spec), Job(launch.name, launch.plan, env), env, script)


def pipeline_options(spec: Spec, jobs: Sequence[JobLaunch]) -> list[str]:
    """Return the shell words from which the runner builds a manifest for each pipeline job."""
    names = dict.fromkeys(name for job in jobs for name in job.variables)
    return [shell_word(json.dumps(settings_of(spec)._asdict())), shell_word(" ".join(names))]


def pipeline_variables(launch: JobLaunch) -> dict[str, str]:
    """Pack the job's `expand: true` variables into one, so that only the pod expands them."""
    lines = exports(_expanded(launch.variables))
    return {EXPORTS_VARIABLE: lines} if lines else {}


def _expanded(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: text for name, text in variables.items() if isinstance(text, Expanded)}


def check(solution: Solution) -> Iterator[Problem]:
    """Report what in the spec would make its jobs fail on Kubernetes, or expose a secret."""
    spec = solution.spec

    def problem(severity: Severity, key: str, message: str, hint: str) -> Problem:
        place = spec.where.get(key) or spec.where.get("kubernetes") or spec.where.get("name")
        return Problem("kubernetes", severity, message, place, hint=hint)

    if not spec.kubernetes.image:
        hint = "add kubernetes: {image: IMAGE, volumes: {CLAIM: /shared}, checkpoint_root: /shared}"
        yield problem("error", "image", "Kubernetes needs kubernetes.image", hint)
        return
    for found in (*_check_storage(solution), *_check_secrets(solution), *_check_launch(solution)):
        yield problem(*found)
    gpus = {job.node_type: job.variables["GPU_TYPE"] for job in solution}
    without_selector = [name for name in gpus if name not in spec.kubernetes.node_selectors]
    if without_selector and len({group.node.gpu.name for group in spec.node_types}) > 1:
        message = (
            f"the jobs of {listing(without_selector, 'and')} may land on nodes with other GPUs"
        )
        hint = f"add kubernetes.node_selectors: {{{without_selector[0]}: {{LABEL: VALUE}}}}"
        yield problem("warning", "node_selectors", message, hint)


Finding = tuple[Severity, str, str, str]  # the severity, the spec's key, a message and a hint


def _check_storage(solution: Solution) -> Iterator[Finding]:
    """Report a checkpoint directory that is not on a writable volume which outlives the pod."""
    spec = solution.spec
    pod = _pod_template(spec)["spec"]
    temporary = {v.get("name") for v in _mappings(pod["volumes"]) if _TEMPORARY_VOLUMES & set(v)}
    keeps_files = {}  # by the path of each mount
    for mount in _mappings(_mappings(pod["containers"])[0]["volumeMounts"]):
        is_lasting = mount.get("name") not in temporary and not mount.get("readOnly")
        keeps_files[PurePosixPath(str(mount.get("mountPath")))] = is_lasting
    lasting = [str(path) for path, is_lasting in keeps_files.items() if is_lasting]
    hint = "mount a ReadWriteMany claim with kubernetes.volumes: {CLAIM: /shared}"
    if lasting:
        hint = f"give a full path under {listing(lasting)}, with no ~ or variable in it"

    directories = {job.variables.get("CHECKPOINT_DIR", "") for job in solution}
    paths = [("checkpoint_root", "kubernetes.checkpoint_root", spec.policy.checkpoint_root)]
    # Where a variable leads is not known until the job runs.
    paths += [("variables", "CHECKPOINT_DIR", p) for p in sorted(directories) if p and "$" not in p]
    for key, name, text in paths:
        path = PurePosixPath(posixpath.normpath(text))
        mount_path = next((each for each in (path, *path.parents) if each in keeps_files), None)
        if "$" in text or not (mount_path and keeps_files[mount_path]):
            message = f"{name} is {text}, which is not on a volume that keeps the checkpoints"
            yield "error", key, message, hint
            return


def _mappings(entries: object) -> list[dict[str, Any]]:
    """Return the mappings in a list. Anything else is left for the API server to refuse."""
    return [e for e in entries if isinstance(e, dict)] if isinstance(entries, list) else []


def _check_secrets(solution: Solution) -> Iterator[Finding]:
    """Report secrets that would be written into a manifest, and those that no pod is given."""
    spec = solution.spec
    container = _mappings(_pod_template(spec)["spec"]["containers"])[0]
    env = _mappings(container.get("env"))
    variables = {name: text for job in solution for name, text in job.variables.items()}
    written = {**{str(e.get("name")): str(e.get("value", "")) for e in env}, **variables}
    hint = "keep it in a Secret, and add kubernetes.pod: "
    hint += "{containers: [{envFrom: [{secretRef: {name: SECRET}}]}]}"
    for name, text in written.items():
        if isinstance(text, Expanded) and text.names:
            known = ({*written} - {name}) | {entry.get("name") for entry in env}
            unset = [each for each in text.names if is_credential(each) and each not in known]
            if unset and not container.get("envFrom"):
                yield "warning", "variables", f"no pod is given {unset[0]}, so it is empty", hint
        elif text and (_is_secret(name, text) or without_secrets(text) != text):
            yield "error", "variables", f"{name} would put a secret into a manifest", hint
    commands = [solution.launch(job).words for job in solution]
    commands += [job.entry.words for job in solution.after_jobs]
    for text in dict.fromkeys([*map(" ".join, commands), *spec.launch.setup]):
        if without_secrets(text) != text:
            message = f"this would put a secret into a manifest: {without_secrets(text)}"
            yield "error", "launch", message, f"write $NAME in place of the secret, {hint}"


def _is_secret(name: str, text: str) -> bool:
    """Whether a variable holds a credential itself, and not a file's path or a $(REFERENCE)."""
    return is_credential(name) and not text.startswith(("/", "$("))


def _check_launch(solution: Solution) -> Iterator[Finding]:
    """Report sidecars, and `launch` settings that need Slurm or a checkout."""
    spec = solution.spec
    if spec.launch.mounts or spec.launch.image not in (None, spec.kubernetes.image):
        message = "launch.container is for Slurm, and has no effect on Kubernetes"
        yield "note", "launch", message, "pods use kubernetes.image and kubernetes.volumes"
    for sidecar in _mappings(_pod_template(spec)["spec"]["containers"])[1:]:
        message = f"unless the container {sidecar.get('name')} ends, its pod keeps the GPUs"
        yield "warning", "pod", message, "move it to initContainers, with restartPolicy: Always"
    if spec.launch.snapshot:
        message = "launch.snapshot copies a checkout, and a pod has none"
        yield "error", "launch", message, "delete it, and tag an image for each version of the code"
    if script := spec.launch.script:
        _, text = find_file(spec, script) or (None, None)
        cure = "start torchrun in the script, or give launch.command"
        if text is None:
            message = f"every pod runs {script}, which must be in the image or on a volume"
            yield "warning", "launch", message, f"a pod has no srun, so {cure}"
        elif _SLURM_COMMAND.search(text):
            yield "error", "launch", f"every pod runs {script}, and a pod has no Slurm", cure
        elif found := _SLURM_VARIABLE.search(text):
            message = f"{script} reads {found[1]}, which no pod has"
            yield "warning", "launch", message, "use NNODES, NODE_RANK and MASTER_ADDR"
