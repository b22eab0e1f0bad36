"""From a CI file or a folder of scripts to a spec, proved by rendering it and reading that back."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from matrix.api import render
from matrix.catalog.lookup import canonical_name
from matrix.catalog.trainers import Trainer, find_trainer
from matrix.check.importer.draft import PLACEHOLDER_GPU, Data, as_comments, draft_spec, write_spec
from matrix.check.importer.jobs import (
    ImportedJob,
    JobValues,
    choose_workload,
    file_leftovers,
    read_jobs,
    read_values,
)
from matrix.check.importer.launch import import_launch
from matrix.check.importer.sweeps import RunPoint, join_points, split_points
from matrix.check.infer.job import InferredJob
from matrix.check.infer.matrix import Matrix, assumptions, infer_matrix
from matrix.check.infer.peers import group_by
from matrix.check.infer.rates import show_rate
from matrix.check.infer.settings import Options
from matrix.check.readers.formats import read_document
from matrix.check.readers.secrets import Secrets
from matrix.check.rules import FILE_RULES, names_of
from matrix.check.validator.checking import check_matrix
from matrix.check.validator.files import File, Inputs, no_job_in
from matrix.plan.solver.solve import attempt
from matrix.plan.spec.load import parse_spec
from matrix.plan.spec.types import Launch
from matrix.text.numbers import Rate
from matrix.text.problem import InputError, JobmatrixError, Location, Problem, Severity
from matrix.text.source import Source
from matrix.text.wording import count, listing, slug, some
from matrix.text.yaml import collector_paused

_Rendered = tuple[str, JobValues]
# A job is paired with its rendered twin by all its values, or else by fewer and fewer.
_PAIRING_KEYS: tuple[Callable[[JobValues], object], ...] = (
    lambda values: values._replace(node_type=slug(values.node_type)),
    lambda values: values.grid_cell,
    lambda values: values.size,
)


@dataclass(frozen=True, slots=True)
class ImportResult:
    text: str
    jobs: int  # the training jobs that it was made from
    same: int  # those that it renders exactly as they were written
    problems: tuple[Problem, ...]
    assumptions: tuple[str, ...]


def import_matrix(file: File, options: Options, workload: str | None = None) -> ImportResult:
    """Raises JobmatrixError when the file has no job from which a spec could be made."""
    with collector_paused():
        spec, jobs, problems, assumed, secrets = _draft(file, options, workload)
        origin = f"Imported by jobmatrix from {Path(os.path.realpath(name_of(file))).name}."
        advice = list(_still_to_add(spec, jobs))
        body = secrets.hide(write_spec(spec))
        same, differences = _prove(as_comments([origin, *advice]) + body, jobs)
    problems += differences
    if any(problem.severity != "note" for problem in problems):
        origin += " It differs; `jobmatrix import` lists how."  # a new line would shift the errors
    text = as_comments([origin, *advice]) + body
    return ImportResult(text, len(jobs), same, tuple(map(secrets.hide_in, problems)), assumed)


def _still_to_add(spec: Data, jobs: list[ImportedJob]) -> Iterator[str]:
    """Kept in the spec, since it outlives the notes on the terminal."""
    if not any("model" in part for part in (spec, *spec.get("variants", {}).values())):
        yield "Add `model:` to get memory and time estimates; `jobmatrix list` names them."
    if "launch" not in spec:
        yield f"Add `launch:` with a command or script; until then jobs submit {Launch().script}."
    if unknown := {job.intended.node_type: None for job in jobs if job.divides and not job.gpu}:
        yield f"Correct `gpu:` of {some([*unknown])}, where {PLACEHOLDER_GPU} is a stand-in."


def _read(file: File, options: Options) -> Matrix:
    """Of a directory's CI files and folders of scripts, the one with the most jobs."""
    inputs = Inputs([file])
    matrices = inputs.read(options, {})
    if not matrices:
        failures = inputs.failures.get(name_of(file), [no_job_in(name_of(file))])
        secrets = Secrets(each.location.excerpt for each in failures if each.location)
        raise InputError(*map(secrets.hide_in, failures))
    return max(matrices, key=lambda each: sum(job.has_batch for job in each.jobs))


def name_of(file: File) -> str:
    return file.name if isinstance(file, Source) else str(Path(file))


def _spec_trainer(job: InferredJob) -> Trainer:
    """A config's trainer may be none of the catalog's."""
    is_listed = job.is_generated or canonical_name("trainers", job.trainer.name)
    return job.trainer if is_listed else find_trainer("generic")


def _draft(
    file: File, options: Options, workload: str | None
) -> tuple[Data, list[ImportedJob], list[Problem], tuple[str, ...], Secrets]:
    """Nothing that it returns keeps the file's tree alive while the proof builds another."""
    read = _read(file, options)
    secrets = Secrets(source.text for each in read.documents for source in each.sources)
    found = list(map(secrets.hide_in, check_matrix(read)))
    name, written = choose_workload(read, workload)
    by_name: dict[str, ImportedJob] = {}  # the points of a sweep may share a job
    drafts: dict[RunPoint, tuple[Data, Sequence[InferredJob]]] = {}
    uneven: dict[str, None] = {}
    left_out: dict[str, None] = {}
    for point, some_written in split_points(written).items():
        jobs, scalings = read_jobs(some_written)
        rated = {j.intended.phase for j in jobs if j.intended.lr and j.intended.global_batch}
        jobs = [job for job in jobs if job.intended.phase in rated and job.intended.global_batch]
        by_name |= {job.name: job for job in jobs}
        # The only rate of a phase may be that of a job which no spec can hold.
        rated = {job.intended.phase for job in jobs if job.divides and job.intended.lr}
        if runnable := [job for job in jobs if job.divides and job.intended.phase in rated]:
            draft = draft_spec(name, _spec_trainer(written[0]), runnable, scalings)
            drafts[point] = draft, [job for job in some_written if job.name in by_name]
            uneven |= dict.fromkeys(_uneven_phases(draft))
            left_out |= dict.fromkeys(_spec_leftovers(draft, runnable))
    place = Location(name_of(file))
    if not drafts:
        message = "no job has a size, a batch and a rate that a spec can hold"
        reasons = [p for p in found if p.severity == "error" or p.rule == "unchecked"]
        raise JobmatrixError(
            *reasons, *[Problem("import", "error", message, place)] * bool(read.jobs)
        )
    written = [job for job in written if job.name in by_name]
    spec = join_points(drafts)
    launch, unlaunched = import_launch(written)
    spec |= launch
    # A slip in the YAML is read as GitLab reads it, so the spec inherits its effect.
    traps = {*names_of(*FILE_RULES), "node-type", "conflicting-setting", "allocation"}
    problems = [
        replace(p, severity="warning") for p in found if p.rule in traps and p.severity == "error"
    ]
    hint = "check that each is meant"
    problems += [Problem("import-uneven", "warning", m, place, hint=hint) for m in uneven]
    notes: dict[str, Severity] = dict.fromkeys([*file_leftovers(read, written), *left_out], "note")
    problems += [
        Problem("import-left-out", severity, f"not carried over: {what}", place)
        for what, severity in (notes | unlaunched).items()
    ]
    return spec, list(by_name.values()), problems, tuple(assumptions([read])), secrets


def _spec_leftovers(spec: Data, jobs: Sequence[ImportedJob]) -> Iterator[str]:
    phases = {phase["name"]: phase for phase in spec["phases"]}
    lost: dict[str, None] = {}
    for job in jobs:
        scopes = (spec, spec["node_types"][job.intended.node_type], phases[job.intended.phase])
        given = {name for scope in scopes for name in scope.get("variables", ())}
        lost |= dict.fromkeys(name for name in job.variables if name not in given)
    if lost:
        yield f"the variables {some([*lost])}, which follow neither the node type nor the phase"
    if any(
        list(job.tags) != spec["node_types"][job.intended.node_type].get("tags", []) for job in jobs
    ):
        yield "tags that differ among the jobs of one node type"
    for name in dict.fromkeys(job.intended.node_type for job in jobs if not job.gpu):
        yield f"the GPU of {name}, which the file never names: {PLACEHOLDER_GPU} stands in for it"


def _uneven_phases(spec: Data) -> Iterator[str]:
    """Values with no clear majority become a list, which may hold a mistake."""
    gaps = spec.get("exclude", ())
    for phase in spec["phases"]:
        for key in ("global_batch", "lr"):
            if any(gap["phase"] == phase["name"] and key in gap for gap in gaps):
                values = phase.get(key) or phase["per_gpu_batch"]
                yield (
                    f"phase {phase['name']} has {key} {some([str(v) for v in values])}, "
                    "in no full sweep and with no clear majority"
                )


def _prove(text: str, jobs: Sequence[ImportedJob]) -> tuple[int, list[Problem]]:
    """How many jobs come back exactly as they were written, and how the others differ."""
    rendered, problems = _render(text)
    free = dict(rendered)
    pairs: dict[str, _Rendered] = {}
    for key in _PAIRING_KEYS:
        waiting = group_by(reversed(free.items()), lambda twin: key(twin[1]))  # noqa: B023
        for job in jobs:
            if job.name not in pairs and (found := waiting.get(key(job.intended))):
                pairs[job.name] = found.pop()
                del free[pairs[job.name][0]]
    differences = [problem for job in jobs for problem in _compare(job, pairs.get(job.name))]
    problems += differences
    if free:
        message = f"the spec renders {count(len(free), 'job')} that the file lacks: {some([*free])}"
        problems.append(Problem("import-differs", "warning", message))
    if renamed := [f"{old} to {new}" for old, (new, _) in pairs.items() if old != new]:
        message = f"rendering renames {count(len(renamed), 'job')}, such as {renamed[0]}"
        problems.append(Problem("import-differs", "note", message))
    return len(jobs) - len(differences), problems


def _render(text: str) -> tuple[list[_Rendered], list[Problem]]:
    solution = attempt(parse_spec(Source("<spec>", text)))
    problems = [problem for problem in solution.problems if problem.severity == "error"]
    if not solution.jobs:
        return [], problems
    output = Source("<rendered>", render(solution))
    del solution
    read = infer_matrix([read_document(output)], Options())
    return [(job.name, read_values(job)) for job in read.jobs], problems


def _compare(job: ImportedJob, rendered: _Rendered | None) -> Iterator[Problem]:
    if rendered is None:
        reason = "which repeats another or fits no grid"
        if not job.divides:
            batch = job.intended.global_batch
            reason = f"as global batch {batch:,} does not divide among {job.dp:,}"
        message = f"the spec has no job for this one, {reason}"
        yield Problem("import-differs", "warning", message, job.location, job.name)
        return
    new = rendered[1].by_key()
    changes = [
        f"{key.replace('_', ' ')} {_shown(old)} becomes {_shown(new[key])}"
        for key, old in job.written.by_key().items()
        if old != new[key] and key != "node_type"
    ]
    if changes:
        outlier = job.written != job.intended
        hint = "it is an outlier, so the spec follows the other jobs" if outlier else ""
        message = f"not carried over as written: {listing(changes, 'and')}"
        yield Problem("import-differs", "warning", message, job.location, job.name, hint)


def _shown(value: object) -> str:
    if isinstance(value, Rate):
        return show_rate(value)
    return f"{value:,}" if isinstance(value, int) else str(value or "(none)")
