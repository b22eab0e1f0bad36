"""Check hand-written files."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

from matrix.catalog.hardware import NodeType, find_node_type
from matrix.catalog.lookup import fold
from matrix.catalog.models import resolve_model
from matrix.catalog.trainers import find_trainer
from matrix.check.infer.job import InferredJob
from matrix.check.infer.matrix import Matrix, assumptions
from matrix.check.infer.peers import group_by
from matrix.check.infer.settings import Options
from matrix.check.infer.setup import as_solved
from matrix.check.readers.secrets import Secrets
from matrix.check.rules import NAMES
from matrix.check.rules.topics import BATCH
from matrix.check.validator.checking import check_matrix
from matrix.check.validator.files import NOT_TRAINING, File, Inputs, no_job_in
from matrix.check.validator.fixing import (
    Change,
    Findings,
    is_proven,
    repair,
    repairable,
    sources_of,
)
from matrix.core.job import Job
from matrix.text.problem import Problem, input_error
from matrix.text.source import Source
from matrix.text.wording import choose_from, quoted
from matrix.text.yaml import collector_paused

if TYPE_CHECKING:
    from matrix.plan.spec.types import Spec


@dataclass(frozen=True, slots=True)
class Report:
    """What `validate` found: the jobs, their problems, and what it assumed or could not check."""

    jobs: tuple[Job | InferredJob, ...]  # the training jobs; a Job where the batch adds up
    problems: tuple[Problem, ...]
    assumptions: tuple[str, ...] = ()
    files: tuple[str, ...] = ()  # the file of each job
    unreadable: tuple[Problem, ...] = ()  # the first of `problems`: why files could not be read
    fixed: tuple[Problem, ...] = ()  # with `fix`; jobs and problems are then those that remain
    changes: tuple[Change, ...] = ()
    fixable: int = 0  # without `fix`: how many of the problems it would fix
    unproven: tuple[Problem, ...] = ()  # the problems that only `unsafe_fixes` would fix
    withheld: tuple[Problem, ...] = ()  # with `fix`: those whose repair led to a new problem
    # For "batch" and "rate", the number of jobs in which it could not be worked out. Where there
    # are any, also the "configs" that were not found, and "files" and "parts" that were not read.
    unchecked: Mapping[str, int] = field(default_factory=dict)
    passed_over: Mapping[str, int] = field(default_factory=dict)  # files with no job, by their kind
    skipped: tuple[str, ...] = ()  # the files of a directory that could not be read
    secrets: Secrets = field(default_factory=Secrets, repr=False, compare=False)

    def to_json(self) -> dict[str, object]:
        jobs = [
            job.to_json()
            | {"variables": {name: self.secrets.hide(text) for name, text in job.variables.items()}}
            | {"file": file}
            for job, file in zip_longest(self.jobs, self.files)
        ]
        return {
            "jobs": jobs,
            "problems": [problem.to_json() for problem in self.problems],
            "assumptions": list(self.assumptions),
            "unchecked": dict(self.unchecked),
        }


def validate(
    files: File | Iterable[File],
    *,
    spec: Spec | str | os.PathLike[str] | None = None,
    trainer: str | None = None,
    node_type: str | None = None,
    gpus_per_node: int | None = None,
    gpus: int | None = None,
    model: str | None = None,
    ignore: Iterable[str] = (),
    fix: bool = False,
    unsafe_fixes: bool = False,
    changed: bool = False,
) -> Report:
    """Check CI files, scripts, configs and directories. An unreadable file is one of the problems.

    With `fix`, the report carries the fixed texts and what is still wrong with them; nothing is
    written. `unsafe_fixes` adds the repairs that rest only on what other jobs do.
    With `changed`, files that hold no training job are passed over, and scripts are
    compared with their siblings. Raises InputError for an unknown name or a bad spec.
    """
    ignored = _rule_names(ignore)
    options = resolve_options(spec, trainer, node_type, gpus_per_node, gpus, model)
    inputs = Inputs([files] if isinstance(files, str | os.PathLike | Source) else files, changed)

    def check(edited: Mapping[str, Source]) -> Findings[Report]:
        matrices = inputs.read(options, edited)
        report, fixable = _report(matrices, inputs, ignored)
        return Findings(report, report.problems, fixable, sources_of(matrices))

    with collector_paused():
        found = check({})
        if not fix:
            return _without_secrets(found.report, found.sources)
        repairs = repair(found, check, unsafe_fixes)
    fixed, changes = tuple(repairs.fixed), tuple(repairs.changes.values())
    wanted = (p for p in repairs.after.repairable if unsafe_fixes or is_proven(p))
    report = replace(repairs.after.report, fixed=fixed, changes=changes, withheld=tuple(wanted))
    report = replace(report, fixable=0, unproven=() if unsafe_fixes else report.unproven)
    return _without_secrets(report, found.sources)


def _without_secrets(report: Report, sources: Mapping[str, Source]) -> Report:
    # Of a file that could not be read, only the line in its message is at hand.
    lines = [problem.location.excerpt for problem in report.unreadable if problem.location]
    secrets = Secrets([*(source.text for source in sources.values()), *lines])
    problems = {
        name: tuple(map(secrets.hide_in, getattr(report, name)))
        for name in ("problems", "unreadable", "fixed", "unproven", "withheld")
    }
    return replace(report, **problems, secrets=secrets)  # type: ignore[arg-type]


def resolve_options(
    spec: Spec | str | os.PathLike[str] | None = None,
    trainer: str | None = None,
    node_type: str | None = None,
    gpus_per_node: int | None = None,
    gpus: int | None = None,
    model: str | None = None,
) -> Options:
    """Look up what the options name. Raises InputError or, for a spec, NoSolution."""
    loaded, jobs, problems = (None, (), ()) if spec is None else _solve(spec)
    own = loaded.trainer if loaded and trainer == loaded.trainer.name else None
    return Options(
        trainer=own or (find_trainer(trainer) if trainer else None),
        node=_find_node(node_type, loaded) if node_type else None,
        gpus_per_node=gpus_per_node,
        gpus=gpus,
        model=resolve_model(model, Path()) if model else None,
        spec=loaded,
        spec_jobs=jobs,
        script_problems=problems,
    )


def _solve(spec: Spec | str | os.PathLike[str]) -> tuple[Spec, tuple[Job, ...], Sequence[Problem]]:
    """The spec, its jobs, and how its launch.script would change them."""
    # These load jsonschema, which only --spec needs.
    from matrix.api import check_script, solve
    from matrix.plan.spec.load import load_spec

    loaded = load_spec(spec) if isinstance(spec, str | os.PathLike) else spec
    solution = solve(loaded)
    return loaded, solution.jobs, check_script(solution)


def _find_node(name: str, spec: Spec | None) -> NodeType:
    groups = spec.node_types if spec else ()
    own = next((group.node for group in groups if fold(group.name) == fold(name)), None)
    return own or find_node_type(name)


def _rule_names(names: Iterable[str]) -> frozenset[str]:
    given = frozenset([names] if isinstance(names, str) else names)
    for name in sorted(given.difference(NAMES)):
        message = f"there is no rule {quoted(name)}"
        raise input_error(message, hint=choose_from(name, sorted(NAMES)), rule="usage")
    return given


def _report(
    matrices: list[Matrix], inputs: Inputs, ignored: Collection[str]
) -> tuple[Report, list[Problem]]:
    """The report, and the problems in it that can be fixed."""
    failures = tuple(dict.fromkeys(each for some in inputs.failures.values() for each in some))
    problems: list[Problem] = []
    fixable: dict[tuple[str, int], Problem] = {}
    explained = []  # the matrices whose guesses are told; for a hook, only those with a problem
    for matrix in matrices:
        ignored_here = {*ignored, *inputs.ignored_rules(matrix)}
        found = inputs.wanted(matrix, check_matrix(matrix, ignored_here))
        problems += found
        if found or not inputs.is_hook:
            explained.append(matrix)
        for problem in repairable(matrix, found):  # two files may include the same third
            fixable.setdefault((problem.edits[0].file, problem.edits[0].start), problem)
    jobs = [job for matrix in matrices for job in matrix.jobs if inputs.is_given(job.document)]
    if not (jobs or inputs.passed_over[NOT_TRAINING]):
        problems += [
            no_job_in(directory)
            for directory in inputs.directories
            if "no-training-job" not in {*ignored, *inputs.ignored_in(directory)}
        ]
    setups = {job: setup for matrix in matrices for job, setup in matrix.setups.items()}
    report = Report(
        jobs=tuple(as_solved(job, setups[job]) or job for job in jobs),
        problems=(*failures, *dict.fromkeys(problems)),
        assumptions=tuple(_assumptions(explained, inputs)),
        files=tuple(job.document.source.name for job in jobs),
        unreadable=failures,
        fixable=sum(map(is_proven, fixable.values())),
        unproven=tuple(problem for problem in fixable.values() if not is_proven(problem)),
        unchecked=_unchecked(jobs, problems) | _unread(matrices, jobs, inputs),
        passed_over=dict(inputs.passed_over),
        skipped=tuple(inputs.unreadable),
    )
    return report, list(fixable.values())


def _assumptions(matrices: list[Matrix], inputs: Inputs) -> Iterator[str]:
    """Say what was guessed, and which jobs were not compared, once for each path given."""
    for name, group in group_by(matrices, inputs.given_as).items():
        yield from (f"{name}: {line}" for line in assumptions(group))
        if any(m.jobs and not m.options.spec and inputs.has_unread_siblings(m) for m in group):
            yield f"{name}: not compared with the folder's other scripts; name the folder for that"


def _unchecked(jobs: list[InferredJob], problems: list[Problem]) -> dict[str, int]:
    """Count the jobs whose batch or learning rate is unknown. A wrong batch has been checked."""
    wrong = {p.job for p in problems if p.severity == "error" and p.topics & BATCH}
    return {
        "batch": sum(not job.split and job.name not in wrong for job in jobs),
        "rate": sum(not job.lr and job.lr_quantity not in job.invalid for job in jobs),
    }


def _unread(matrices: list[Matrix], jobs: list[InferredJob], inputs: Inputs) -> dict[str, int]:
    """Count the configs, files and parts of files that could not be read."""
    documents = [each for matrix in matrices for each in matrix.documents if inputs.is_given(each)]
    gaps = [gap for document in documents for gap in document.unread]
    gaps += [gap for job in jobs for gap in job.description.unread]
    counts = {
        "configs": len({path.text for job in jobs for path in job.missing_configs}),
        "files": len(inputs.unreadable),
        "parts": len({(gap.place.source.name, gap.place.start) for gap in gaps}),
    }
    return {what: number for what, number in counts.items() if number}
