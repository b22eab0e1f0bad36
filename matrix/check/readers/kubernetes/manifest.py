"""Read a file of Kubernetes objects: one job for each set of pods that train together."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from matrix.check.readers.description import Command, Document, Gap, JobDescription, Value
from matrix.check.readers.fields import Field, root_field
from matrix.check.readers.gitlab.values import node_of
from matrix.check.readers.kubernetes.containers import ContainerReader
from matrix.check.readers.kubernetes.gangs import Gang, find_gangs
from matrix.check.readers.kubernetes.templates import parse_template
from matrix.check.readers.kubernetes.workloads import KIND_NAMES, Workload, number, read_workload
from matrix.check.readers.project import Project
from matrix.text import yaml
from matrix.text.problem import InputError
from matrix.text.source import Source, Span

TEMPLATE_NAME = re.compile(r".*\.ya?ml[.-](?:j2|jinja2?|tpl|tmpl|template)", re.IGNORECASE)
_KIND = re.compile(r"""\bkind["']?[ \t]*:[ \t]*["']?(\w+)""")
_TOP_KEYS = [re.compile(rf"^{key}[ \t]*:", re.MULTILINE) for key in ("apiVersion", "kind")]
_GPU_LABELS = ("nvidia.com/gpu.product", "cloud.google.com/gke-accelerator")
_MOST_SIBLINGS = 200


@dataclass(eq=False, kw_only=True)
class Manifest(Document):
    """A file of Kubernetes objects, with what the rules about pods need."""

    project: Project
    objects: Sequence[Field] = ()
    gangs: Mapping[JobDescription, Gang] = field(default_factory=dict)

    def definition_at(self, source: Source, line: int) -> str | None:
        start = source.line_starts[min(line, len(source.line_starts)) - 1]
        inside = (job for job in self.jobs if job.body.contains(Span(source, start, start)))
        return next((job.definition for job in inside), None)

    def is_private(self, job: JobDescription, span: Span) -> bool:
        """Never: roles repeat each other's values, so one edit would set the pods at odds."""
        return False

    def service(self, name: str) -> Field | None:
        services = (each for each in self.objects if each["kind"].text == "Service")
        return next((each for each in services if each["metadata"]["name"].text == name), None)

    def sibling_has_service(self, name: str) -> bool:
        """Whether another file of the same folder seems to hold this Service."""
        paths = sorted(Path(self.source.name).parent.glob("*.y*ml"))[:_MOST_SIBLINGS]
        # A project of its own, or the siblings would count as parts of this file.
        siblings = filter(None, map(Project(self.source, {}, self.project.root).find, paths))
        texts = (each.text for each in siblings if each is not self.source)
        return any(name in text and "Service" in _KIND.findall(text) for text in texts)


def read(source: Source, project: Project) -> Document | None:
    if not _is_manifest(source, project):
        is_template = TEMPLATE_NAME.fullmatch(source.name)
        other = Document(format="other", kind="a template", sources=[source], jobs=[])
        return other if is_template else None
    manifest = Manifest(format="kubernetes", sources=[source], jobs=[], project=project)
    # Most manifests run no job, and one that is a template may not even parse.
    if KIND_NAMES.isdisjoint(_KIND.findall(source.text)):
        return manifest
    objects: list[Field] = []
    workloads: list[Workload] = []
    for root, is_whole in parse_template(source, project):
        top = root_field(root)
        for each in top["items"].items if top["kind"].text == "List" else [top]:
            objects.append(each)
            workloads += filter(None, [read_workload(each, is_whole)])
    reader = ContainerReader(project, objects)
    gangs = {job: gang for each in workloads for job, gang in _describe(each, reader).items()}
    _name_jobs(source, gangs)
    return replace(manifest, jobs=list(gangs), objects=objects, gangs=gangs)


def _is_manifest(source: Source, project: Project) -> bool:
    if all(key.search(source.text) for key in _TOP_KEYS):
        return True
    if "apiVersion" in source.text:  # JSON, or YAML that was pasted with its indentation
        with suppress(InputError):
            for root in project.parse_yaml(source):
                keys = root.items[::2] if isinstance(root, yaml.Mapping) else []
                if {"apiVersion", "kind"} <= {k.text for k in keys if isinstance(k, yaml.Scalar)}:
                    return True
    return False


def _describe(workload: Workload, reader: ContainerReader) -> dict[JobDescription, Gang]:
    readings = {role: reader.read(workload, role) for role in workload.roles}
    jobs = {}
    for gang in find_gangs(workload):
        role = gang.roles[0]
        variables, reading = readings[role]
        unread = list(reading.unread)
        if not role.commands:
            unread.append(_no_command(gang))
        commands = [
            replace(command, allocations=[gang.allocation(command), *command.allocations])
            for command in role.commands
        ]
        unseen = Command(program="", place=role.container.key)
        selector = role.pod["nodeSelector"]
        labels = [selector[name] for name in _GPU_LABELS if selector[name]]
        assert workload.root.value is not None
        job = JobDescription(
            name="",
            definition="",
            place=workload.name.place if workload.name else workload.root["kind"].place,
            body=node_of(workload.root.value),
            variables=variables,
            commands=commands,
            allocations=[] if commands else [gang.allocation(unseen)],
            script=[role.script],
            tags=[Value(label.name, label.text, label.place) for label in labels],
            unread=unread,
            computed_from=reading.computed_from,
            partial=bool(unread) or not workload.is_whole,
            declares_training=workload.kind in ("PyTorchJob", "TrainJob"),
        )
        jobs[job] = gang
    return jobs


def _no_command(gang: Gang) -> Gap:
    role = gang.roles[0]
    message = "the command that trains is not in this file"
    hint = "the image decides what runs"
    if (gpus := number(role.gpus)) and gpus > 1:
        hint += f", and on how many of a pod's {gpus} GPUs; if on all, pass --gpus-per-node {gpus}"
    return Gap(message, role.container.key, hint)


def _name_jobs(source: Source, gangs: Mapping[JobDescription, Gang]) -> None:
    """Name each job by the file's path, and if the file has several, by its own name too."""
    seen: Counter[str] = Counter()
    for job, gang in gangs.items():
        job.name = job.definition = source.name
        if len(gangs) > 1:
            own = gang.workload.name.text or gang.workload.kind
            if len(gang.roles) < len(gang.workload.roles):
                own += f"-{gang.roles[0].name}"
            seen[own] += 1
            job.definition = own if seen[own] == 1 else f"{own} #{seen[own]}"
            job.name = f"{source.name}: {job.definition}"
