"""The training jobs of a file, reduced to what a spec can say about them."""

import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from matrix.catalog.hardware import Gpu
from matrix.catalog.lookup import canonical_name
from matrix.catalog.trainers import Trainer, find_trainer
from matrix.check.infer.job import Expected, InferredJob
from matrix.check.infer.matrix import Matrix
from matrix.check.infer.names import short_name
from matrix.check.infer.peers import group_by
from matrix.check.infer.rates import LrScaling, find_scaling
from matrix.check.infer.vocabulary import NODE_TYPE_VARIABLES
from matrix.check.readers.description import Value
from matrix.check.readers.secrets import Secrets, find_secrets
from matrix.core.batch import FACTORS, RATES
from matrix.core.layout import LAYOUT_KEYS, Training
from matrix.run.runner.secrets import is_credential
from matrix.text.numbers import Rate
from matrix.text.problem import Location, Problem, Severity, input_error
from matrix.text.wording import choose_from, count, quoted, slug, some

T = TypeVar("T")

TRAINING_KEYS = ("precision", "overlap", *LAYOUT_KEYS)
_DERIVED = frozenset((*NODE_TYPE_VARIABLES, "GPU_TYPE", "GPUS_PER_NODE"))
_VARIABLE_USE = re.compile(r"\$\$|\$(\w+)|\$\{(\w+)\}|%(\w+)%", re.ASCII)


class JobValues(NamedTuple):
    """What decides how a job trains. An import is proved by comparing these."""

    phase: str
    node_type: str
    nodes: int
    gpus_per_node: int
    global_batch: int | None
    lr: Rate | None
    micro_batch: int | None
    training: Training  # only its TRAINING_KEYS are filled in
    seq_len: int | None
    steps: int | None

    @property
    def size(self) -> tuple[str, str, int]:
        """Its phase and its nodes, with the node type as a rendered file spells it."""
        return self.phase, slug(self.node_type), self.nodes

    @property
    def grid_cell(self) -> tuple[object, ...]:
        """The values that identify a job: a spec has at most one job with all of them."""
        return *self.size, self.gpus_per_node, self.global_batch, self.lr

    def by_key(self) -> dict[str, object]:
        values = self._asdict()
        del values["training"]
        return values | {key: getattr(self.training, key) for key in TRAINING_KEYS}


@dataclass(frozen=True, slots=True)
class ImportedJob:
    name: str
    location: Location
    written: JobValues
    intended: JobValues  # with each outlier corrected
    stated: frozenset[str]  # the training keys that the job itself gives
    gpu: Gpu | None
    variables: Mapping[str, str]  # those that the spec does not work out, not yet expanded
    tags: tuple[str, ...]

    @property
    def dp(self) -> int:
        return self.intended.training.dp(self.intended.nodes * self.intended.gpus_per_node)

    @property
    def divides(self) -> bool:
        return bool(self.dp) and (self.intended.global_batch or 0) % self.dp == 0

    @property
    def per_gpu_batch(self) -> int:
        return (self.intended.global_batch or 0) // max(self.dp, 1)


def _workloads(matrix: Matrix) -> dict[str, list[InferredJob]]:
    """The jobs whose size is known, by the name of their workload."""
    by_name: dict[str, list[InferredJob]] = {}
    for jobs in matrix.workloads:
        stem = _workload_name(matrix, jobs[0])
        is_another = stem in by_name and not jobs[0].is_generated  # or a point of the same sweep
        name = f"{stem}-{len(by_name) + 1}" if is_another else stem
        by_name.setdefault(name, []).extend(
            job for job in jobs if job.dp and job.nodes and job.gpus_per_node
        )
    return by_name


def choose_workload(matrix: Matrix, wanted: str | None) -> tuple[str, list[InferredJob]]:
    """Choose the workload asked for, or else the largest, and its jobs of the commonest trainer."""
    by_name = _workloads(matrix)
    if wanted is not None and wanted not in by_name:
        names = sorted(by_name, key=lambda name: wanted not in name)
        message = f"there is no workload {quoted(wanted)}"
        raise input_error(message, hint=choose_from(wanted, names[:20]), rule="usage")
    name = wanted or max(by_name, key=lambda name: len(by_name[name]), default="")
    jobs = by_name.get(name, [])
    trainer = commonest(job.trainer for job in jobs) if jobs else None
    return name, [job for job in jobs if job.trainer is trainer]


def spec_trainer(job: InferredJob) -> Trainer:
    """The trainer that the spec names. A config's trainer may be none of the catalog's."""
    is_listed = job.is_generated or canonical_name("trainers", job.trainer.name)
    return job.trainer if is_listed else find_trainer("generic")


def _workload_name(matrix: Matrix, job: InferredJob) -> str:
    stem, dashes, _ = short_name(job.command).partition("--")
    words = "-".join(job.parsed_name.words) or re.sub(r"\..*", "", Path(matrix.name).name)
    return slug(stem if dashes and stem else words or "matrix")


def read_values(job: InferredJob) -> JobValues:
    training = Training(**{key: getattr(job.training, key) for key in TRAINING_KEYS})
    if training.ep == training.tp == training.etp == 1:
        training = replace(training, etp=None)  # some trainers' default, which says nothing here
    return JobValues(
        phase=job.phase or "1",
        node_type=job.node_type or _node_type_name(job),
        nodes=job.nodes or 0,
        gpus_per_node=job.gpus_per_node or 0,
        global_batch=job.global_batch,
        lr=job.lr,
        micro_batch=job.split.micro_batch if job.split else None,
        training=training,
        seq_len=job.counts.get("seq_len"),
        steps=job.counts.get("steps"),
    )


def _node_type_name(job: InferredJob) -> str:
    """Make up a name for a node type: `8xa100`, or `gpu8` if the GPU is not known."""
    if job.gpu:
        return f"{job.gpus_per_node}x{job.gpu.name.partition('-')[0]}"
    return f"gpu{job.gpus_per_node}"


def read_jobs(jobs: Sequence[InferredJob]) -> tuple[list[ImportedJob], dict[str, LrScaling]]:
    """The jobs, and for each phase the rule that gives all its learning rates, if one does."""
    imported: list[ImportedJob] = []
    scalings = {}
    for phase, group in group_by(jobs, lambda job: job.phase or "1").items():
        batches = {job: _corrected(job.global_batch, job.expected_batch) for job in group}
        sound = {
            job: batch
            for job, batch in batches.items()
            if batch and job.lr and _corrected(job.lr, job.expected_lr) == job.lr
        }
        scaling = find_scaling(sound)
        if scaling and all(scaling.is_followed_by(job, batch) for job, batch in sound.items()):
            scalings[phase] = scaling
        spellings: dict[Rate | None, Rate | None] = {}  # one for each value
        for each in (_imported(job, scalings.get(phase)) for job in group):
            lr = spellings.setdefault(each.intended.lr, each.intended.lr)
            imported.append(replace(each, intended=each.intended._replace(lr=lr)))
    return _resized_by_name(jobs, imported), scalings


def given_variables(job: InferredJob) -> Mapping[str, Value]:
    """The variables that a job has before its script starts. A workflow's step adds its own."""
    is_own_format = job.document.format in ("gitlab", "shell", "config")
    return job.description.variables if is_own_format else job.command.variables


def _corrected(written: T | None, expected: Expected[T] | None) -> T | None:
    """The other jobs' value in place of an outlier, unless the job may be meant to differ."""
    return expected.value if expected and expected.severity == "error" else written


def _imported(job: InferredJob, scaling: LrScaling | None) -> ImportedJob:
    written, batch = read_values(job), _corrected(job.global_batch, job.expected_batch)
    lr = _corrected(job.lr, job.expected_lr)
    if scaling and batch:
        lr = scaling.at(batch)
        if job.lr and scaling.is_followed_by(job, batch):  # a correct rounding is no change
            written = written._replace(lr=lr)
    seq_len, steps = (
        job.expected_schedule[key].value if key in job.expected_schedule else job.counts.get(key)
        for key in ("seq_len", "steps")
    )
    micro_batch = written.micro_batch if batch == job.global_batch else None
    intended = written._replace(
        global_batch=batch, lr=lr, micro_batch=micro_batch, seq_len=seq_len, steps=steps
    )
    variables = kept_variables(job)
    tags, stated = tuple(tag.text for tag in job.description.tags), frozenset(job.choices)
    return ImportedJob(job.name, job.location, written, intended, stated, job.gpu, variables, tags)


def kept_variables(job: InferredJob) -> dict[str, str]:
    """The job's variables that the spec does not work out, as text that GitLab expands."""
    chosen = [value for asked in job.choices.values() for value in asked.values() if value]
    solved = {value.name for value in (*job.settings.values(), *chosen)}
    kept = {s.variable for s in spec_trainer(job).settings if not s.optional}
    given = given_variables(job)  # a launch's own exports come with its command
    if not job.command.is_ci:
        given = {n: v for n, v in given.items() if v.known and "$" not in v.text}
    solved |= kept
    variables = {
        name: _portable(name, given, kept)
        for name in given
        if name not in solved and name not in _DERIVED and not name.startswith("JOBMATRIX_")
        if not is_credential(name)
    }
    if job.command.is_direct:
        return variables
    for quantity, value in job.settings.items():
        # A script that cannot be seen may read a setting under the name that it has now.
        setting = spec_trainer(job).setting(quantity)
        if setting and value.name in given and setting.variable not in ("", value.name):
            variables[value.name] = f"${setting.variable}"
    return variables


def with_variables(job: ImportedJob, more: Mapping[str, str], secrets: Secrets) -> ImportedJob:
    """The job with its launch's variables too, and with `$NAME` for a credential in any value."""
    variables = {name: secrets.hide(text) for name, text in {**job.variables, **more}.items()}
    return replace(job, variables=variables)


def _portable(name: str, variables: Mapping[str, Value], kept: Container[str]) -> str:
    """Text that GitLab expands to this variable's value in a job that has only those `kept`."""

    def fill(found: re.Match[str]) -> str:
        used = found[found.lastindex or 0]
        if used == name or used in kept or used not in variables or is_credential(used):
            return found[0]
        text = variables[used].text
        escaped = text.replace("$", "$$")
        return escaped if escaped == variables[used].formula else text

    return _VARIABLE_USE.sub(fill, variables[name].formula or variables[name].text)


def _resized_by_name(jobs: Sequence[InferredJob], imported: list[ImportedJob]) -> list[ImportedJob]:
    """Take the node count from a job's name, if its own spoils the batch or repeats another job."""
    by_name = {job.name: job for job in jobs}
    cells = group_by(imported, lambda each: each.intended.grid_cell)
    resized = []
    for each in imported:
        labels = by_name[each.name].labels
        said = [int(c.value) for c in labels if c.quantity == "nodes" and c.origin == "name"]
        is_off = (
            len(cells[each.intended.grid_cell]) > 1
            or each.intended.global_batch != each.written.global_batch
        )
        if said and said[0] not in (0, each.intended.nodes) and is_off:
            each = replace(each, intended=each.intended._replace(nodes=said[0], micro_batch=None))
        resized.append(each)
    return resized


def left_out(
    what: str, place: Location | None, hint: str = "", severity: Severity = "warning"
) -> Problem:
    return Problem("import-left-out", severity, f"not carried over: {what}", place, hint=hint)


def file_leftovers(matrix: Matrix, jobs: Sequence[InferredJob]) -> Iterator[Problem]:
    """Report what the files hold beside these jobs' settings and commands, as a spec drops it."""
    document, taken = matrix.documents[0], {job.name for job in jobs}
    whole, training = Location(matrix.name), {job.name for job in matrix.jobs}
    if others := [each.job.name for each in matrix.commands if each.job.name not in training]:
        what = f"{count(len(others), 'job')} not for training: {some(others)}"
        yield left_out(what, whole, severity="note")
    alike = {
        job.name for some_jobs in matrix.workloads if jobs[0] in some_jobs for job in some_jobs
    }
    for job in matrix.jobs:
        if job.name in alike and job.name not in taken:
            hint = "its trainer differs, or its size, batch or learning rate is not known"
            yield left_out(f"the job {job.name}", job.location, hint)
    if others := [job.name for job in matrix.jobs if job.name not in taken | alike]:
        what = f"{count(len(others), 'job')} of another workload: {some(others)}"
        hint = f"--workload chooses among {some([*_workloads(matrix)])}"
        yield left_out(what, whole, hint, "note")
    if names := sorted(document.missing_templates):
        yield left_out(f"what is in the undefined anchors {some(names)}", whole, severity="note")
    yield from (left_out(gap.message, gap.place.location) for gap in document.unread)
    for job in jobs:
        yield from _credentials_left_out(job)
        for quantity, value in job.settings.items():
            if quantity in (*FACTORS, *RATES) and value in job.description.flags.values():
                hint = "it stays in its variable, whatever the spec says; pass it in the command"
                yield left_out(f"{value.name} as a solved value", value.location, hint)
    if document.format not in ("gitlab", "shell", "config"):
        what = "all but this job's command and variables, such as its image, volumes and actions"
        yield left_out(what, jobs[0].location, "add them to the spec")
    keywords = dict.fromkeys(document.keywords, whole)
    for job in reversed(jobs):
        keywords |= dict.fromkeys(job.description.keywords, job.location)
    for keyword, place in sorted(keywords.items()):
        is_in_launch = keyword in ("image", "before_script") and jobs[0].command.is_direct
        if place is whole or not is_in_launch:
            # `render` writes a generated job's keywords again.
            severity: Severity = "note" if jobs[0].is_generated else "warning"
            yield left_out(f"the keyword {keyword}", place, "see the spec's `gitlab`", severity)


def _credentials_left_out(job: InferredJob) -> Iterator[Problem]:
    for name, value in given_variables(job).items():
        if is_credential(name) and "$" not in value.text:
            hint = "it is a credential; set it among the project's masked variables"
            yield left_out(f"the value of {name}", value.location, hint)
        elif found := find_secrets(value.text):
            hint = f"set {found[0].name} among the project's masked variables"
            yield left_out(f"the credential in {name}", value.location, hint)
        elif is_credential(name) and value.text.strip("${}") != name:
            hint = "a spec holds no credential; set it where the jobs are submitted"
            yield left_out(f"the variable {name}", value.location, hint)


def commonest(values: Iterable[T]) -> T:
    return Counter(values).most_common(1)[0][0]
