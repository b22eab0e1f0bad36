"""Turn a CI file or a folder of scripts into a spec, and prove it by rendering it again."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from matrix.check.importer.draft import (
    PLACEHOLDER_GPU,
    Data,
    as_comments,
    draft_spec,
    lost_variables,
    write_spec,
)
from matrix.check.importer.jobs import (
    ImportedJob,
    choose_workload,
    file_leftovers,
    left_out,
    read_jobs,
    spec_trainer,
    with_variables,
)
from matrix.check.importer.launch import Attempt, import_launch
from matrix.check.importer.model import import_model
from matrix.check.importer.proof import Proof, prove
from matrix.check.importer.sweeps import join_points, split_points
from matrix.check.importer.variants import as_variants
from matrix.check.infer.job import InferredJob
from matrix.check.infer.matrix import Matrix, assumptions
from matrix.check.infer.peers import group_by
from matrix.check.infer.rates import LrScaling
from matrix.check.infer.settings import Options
from matrix.check.readers.secrets import Secrets
from matrix.check.readers.shell.tracing import Word
from matrix.check.rules import FILE_RULES, names_of
from matrix.check.validator.checking import check_matrix
from matrix.check.validator.files import File, Inputs, no_job_in
from matrix.plan.spec.types import Launch
from matrix.text.problem import InputError, JobmatrixError, Location, Problem, input_error
from matrix.text.source import Source
from matrix.text.wording import count, some
from matrix.text.yaml import collector_paused


@dataclass(frozen=True, slots=True)
class ImportResult:
    text: str
    jobs: int  # the training jobs that it was made from
    same: int  # those that it renders exactly as they were written
    problems: tuple[Problem, ...]
    assumptions: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class _Draft:
    """A spec to be proved. It holds no parsed file, whose memory the proof needs for its own."""

    spec: Data
    jobs: list[ImportedJob]
    words: dict[str, list[Word] | None]
    problems: list[Problem]
    assumptions: tuple[str, ...]
    secrets: Secrets


def import_matrix(
    files: File | list[File], options: Options, workload: str | None = None
) -> ImportResult:
    """Make a spec of the files' jobs. Raises JobmatrixError if a spec could hold none of them."""
    files = files if isinstance(files, list) else [files]
    origin = f"Imported by jobmatrix from {Path(os.path.realpath(name_of(files))).name}."
    with collector_paused():
        draft, proof = _proven_draft(lambda attempt: _draft(files, options, workload, attempt))
    problems = _each_once([*_by_line(draft.problems), *proof.problems])
    if any(problem.severity != "note" for problem in problems):
        origin += " Its warnings listed what differs."  # a new line would shift the errors
    hidden = tuple(map(draft.secrets.hide_in, problems))
    return ImportResult(
        _text(draft, origin), len(draft.jobs), proof.same, hidden, draft.assumptions
    )


def _text(draft: _Draft, first_line: str) -> str:
    advice = _still_to_add(draft.spec, draft.jobs)
    return as_comments([first_line, *advice]) + write_spec(draft.spec)


def _proven_draft(draft_with: Callable[[Attempt], _Draft]) -> tuple[_Draft, Proof]:
    """The draft with the most in it that still renders, and that changes none of the words."""

    def tried(attempt: Attempt) -> tuple[_Draft, Proof]:
        draft = draft_with(attempt)
        return draft, prove(_text(draft, ""), draft.jobs, draft.words)

    draft, proof = tried(attempt := Attempt())
    if any("$CHECKPOINT_DIR" in problem.hint for problem in _errors(proof)):
        draft, proof = tried(attempt := attempt._replace(moves_checkpoints=True))
    if "schedule" in draft.spec and proof.same < len(draft.jobs):
        # Its flags then stay in the command as they were, so nothing is lost.
        draft, proof = tried(attempt := attempt._replace(has_schedule=False))
    if "model" in draft.spec and (errors := _errors(proof)):
        plain, without = tried(attempt._replace(has_model=False))
        if not _errors(without):
            hint = f"with it, {errors[0].message}"
            plain.problems.append(left_out("the model's shape", None, hint, "note"))
            return plain, without
    return draft, proof


def _errors(proof: Proof) -> list[Problem]:
    return [problem for problem in proof.problems if problem.severity == "error"]


def _by_line(problems: Sequence[Problem]) -> Iterator[Problem]:
    """Put each file's problems together, from its first line to its last."""
    for of_a_file in group_by(problems, lambda p: p.location and p.location.file).values():
        yield from sorted(of_a_file, key=lambda p: (p.location and p.location.line) or 0)


def _each_once(problems: Sequence[Problem]) -> list[Problem]:
    """Merge the reports of a line that several scripts have alike into the first script's."""

    def identity(problem: Problem) -> object:
        place = problem.location
        if problem.rule != "import-left-out" or place is None:
            return id(problem)
        return problem.message, problem.hint, place.excerpt.strip()

    merged = []
    for first, *others in group_by(problems, identity).values():
        files = {each.location.file for each in (first, *others) if each.location}
        also = f" (likewise in {count(len(files) - 1, 'other file')})" if len(files) > 1 else ""
        merged.append(replace(first, message=first.message + also))
    return merged


def _still_to_add(spec: Data, jobs: list[ImportedJob]) -> Iterator[str]:
    """Advice for the head of the spec, which outlives the notes on the terminal."""
    if not any("model" in part for part in (spec, *spec.get("variants", {}).values())):
        yield "Add `model:` to get memory and time estimates; `jobmatrix list` names them."
    if isinstance(spec.get("model"), dict) and "vocab" not in spec["model"]:
        yield "Add `vocab:` to the model; the flags do not give it, and the estimates need it."
    if "launch" not in spec:
        yield f"Add `launch:` with a command or script; until then jobs submit {Launch().script}."
    if unknown := {job.intended.node_type: None for job in jobs if job.divides and not job.gpu}:
        yield f"Correct `gpu:` of {some([*unknown])}, where {PLACEHOLDER_GPU} is a stand-in."


def _read(files: list[File], options: Options) -> Matrix:
    """Read the files. Of a directory, take the CI file or folder of scripts with the most jobs."""
    inputs = Inputs(files)
    matrices = inputs.read(options, {})
    failures = [each for file in files for each in inputs.failures.get(name_of([file]), ())]
    if failures or not matrices:
        failures = failures or [no_job_in(name_of(files))]
        secrets = Secrets(each.location.excerpt for each in failures if each.location)
        raise InputError(*map(secrets.hide_in, failures))
    if len(files) > 1 and len(matrices) > 1:
        message = "several paths must be scripts or configs of one folder"
        raise input_error(message, hint="import each folder or CI file by itself", rule="usage")
    return max(matrices, key=lambda each: sum(job.has_batch for job in each.jobs))


def name_of(files: Sequence[File]) -> str:
    """The name of one file, or of the folder that holds several."""
    first = files[0]
    name = first.name if isinstance(first, Source) else str(Path(first))
    return name if len(files) == 1 else str(Path(name).parent)


def _draft(files: list[File], options: Options, workload: str | None, attempt: Attempt) -> _Draft:
    read = _read(files, options)
    secrets = Secrets(source.text for each in read.documents for source in each.sources)
    found = list(map(secrets.hide_in, check_matrix(read)))
    name, written = choose_workload(read, workload)
    points = {point: _importable(jobs) for point, jobs in split_points(written).items()}
    by_name = {job.name: job for jobs, _, _ in points.values() for job in jobs}
    runnable = {job.name for _, jobs, _ in points.values() for job in jobs}
    place = Location(name_of(files))
    if not runnable:
        message = "no job has a size, a batch and a learning rate that a spec can hold"
        reasons = [p for p in found if p.severity == "error" or p.rule == "unchecked"]
        if read.jobs:
            reasons.append(Problem("import", "error", message, place))
        raise JobmatrixError(*reasons)
    written = [job for job in written if job.name in by_name]
    kept = [job for job in written if job.name in runnable]
    first = files[0]
    folder = None if isinstance(first, Source) or not Path(first).is_dir() else Path(first)
    launch = import_launch(kept, read.jobs, folder, secrets, attempt)
    # A slip in the YAML is read as GitLab reads it, so the spec inherits its effect.
    traps = {*names_of(*FILE_RULES), "node-type", "conflicting-setting", "allocation"}
    problems = [
        replace(p, severity="warning") for p in found if p.rule in traps and p.severity == "error"
    ]
    trainer, drafts = spec_trainer(written[0]), {}
    for point, (_, jobs, scalings) in points.items():
        jobs = [with_variables(job, launch.variables.get(job.name, {}), secrets) for job in jobs]
        by_name |= {job.name: job for job in jobs}
        if not jobs:
            continue
        grid = draft_spec(name, trainer, jobs, scalings)
        variants = None if point else as_variants(grid, trainer, jobs, scalings)
        names = {job.name for job in jobs}
        drafts[point] = variants or grid, [job for job in written if job.name in names]
        problems += _hardware_left_out(grid, jobs)
        if not variants:
            problems += [*_variables_left_out(grid, jobs), *_uneven_phases(grid, place)]
    spec = join_points(drafts) | launch.keys
    if attempt.has_model and (model := import_model(kept)):
        spec = {key: spec[key] for key in ("version", "name")} | {"model": model} | spec
    problems += [*file_leftovers(read, written), *launch.problems]
    assumed = tuple(assumptions([read]))
    problems = list(dict.fromkeys(problems))
    return _Draft(spec, list(by_name.values()), launch.words, problems, assumed, secrets)


def _importable(
    written: Sequence[InferredJob],
) -> tuple[list[ImportedJob], list[ImportedJob], dict[str, LrScaling]]:
    """The jobs with a batch and a learning rate, those of them that can run, and their scaling."""
    jobs, scalings = read_jobs(written)
    with_lr = {job.intended.phase for job in jobs if job.intended.lr and job.intended.global_batch}
    jobs = [job for job in jobs if job.intended.phase in with_lr and job.intended.global_batch]
    # A phase's only learning rate may be that of a job which no spec can hold.
    with_lr = {job.intended.phase for job in jobs if job.divides and job.intended.lr}
    return jobs, [job for job in jobs if job.divides and job.intended.phase in with_lr], scalings


def _variables_left_out(spec: Data, jobs: Sequence[ImportedJob]) -> Iterator[Problem]:
    for name, job in lost_variables(spec, jobs).items():
        hint = "it follows neither the node type nor the phase"
        yield left_out(f"the variable {name}", job.location, hint)


def _hardware_left_out(spec: Data, jobs: Sequence[ImportedJob]) -> Iterator[Problem]:
    node_types = spec["node_types"]
    for job in jobs:
        if list(job.tags) != node_types[job.intended.node_type].get("tags", []):
            yield left_out("this job's tags", job.location, "others of its node type have others")
    for name in dict.fromkeys(job.intended.node_type for job in jobs if not job.gpu):
        message = f"the files never name the GPU of {name}, so {PLACEHOLDER_GPU} stands in for it"
        yield Problem("import-left-out", "note", message, hint="correct `gpu:` in the spec")


def _uneven_phases(spec: Data, place: Location) -> Iterator[Problem]:
    """Warn of each list of batches or learning rates that is no full sweep: one may be a slip."""
    gaps = spec.get("exclude", ())
    for phase in spec["phases"]:
        for key in ("global_batch", "lr"):
            if any(gap["phase"] == phase["name"] and key in gap for gap in gaps):
                written = key if key in phase else "per_gpu_batch"
                values = some([str(value) for value in phase[written]])
                message = (
                    f"phase {phase['name']} has {written} {values}, but not each on every size"
                )
                hint = "check that each is meant"
                yield Problem("import-uneven", "warning", message, place, hint=hint)
