"""Make repairs, and keep those after which validating again shows no new problem.

A repair splices text, so that every other byte of the file survives.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from matrix.check.infer.matrix import Matrix
from matrix.check.infer.peers import group_by
from matrix.check.validator.files import real_path
from matrix.text.problem import Edit, Problem
from matrix.text.source import Source, Span

T = TypeVar("T")
_MOST_ROUNDS = 8  # a repair can uncover the next, as a misspelt name hides a wrong value
_MOST_ATTEMPTS = 4  # each leaves out the jobs that the one before made worse


@dataclass(frozen=True, slots=True)
class Change:
    """A file with its fixes made. Nothing has been written."""

    old: Source
    new: Source


@dataclass(frozen=True, slots=True)
class Findings(Generic[T]):
    """What one validation found."""

    report: T
    problems: Sequence[Problem]
    repairable: Sequence[Problem]
    sources: Mapping[str, Source]  # by name, every file that an edit may lie in


@dataclass(slots=True)
class Repairs(Generic[T]):
    after: Findings[T]  # of the repaired files
    fixed: list[Problem] = field(default_factory=list)
    changes: dict[str, Change] = field(default_factory=dict)  # by real path


# Validates the files, with some texts in the place of those on disk, by real path.
Validation = Callable[[Mapping[str, Source]], Findings[T]]


def is_proven(problem: Problem) -> bool:
    """Whether its repair rests on the job itself or on a spec, and not only on other jobs."""
    return all(edit.proven for edit in problem.edits)


def repair(before: Findings[T], validate: Validation[T], unsafe: bool) -> Repairs[T]:
    """Repair every job that comes out with no new problem. `unsafe` adds the unproven repairs."""
    left_alone: set[str | None] = set()

    def is_wanted(problem: Problem) -> bool:
        return (unsafe or is_proven(problem)) and problem.job not in left_alone

    for _ in range(_MOST_ATTEMPTS):
        repairs = _repair_in_rounds(before, validate, is_wanted)
        allowed = _tally(before.problems) - _tally(repairs.fixed)
        worse = {job for job, _ in _tally(repairs.after.problems) - allowed}
        if not worse:
            return repairs
        edited = {problem.job for problem in repairs.fixed}
        # A new problem in a job that was not edited may come from any of the repairs.
        left_alone |= (worse & edited) or edited
    return Repairs(before)


def _repair_in_rounds(
    before: Findings[T], validate: Validation[T], is_wanted: Callable[[Problem], bool]
) -> Repairs[T]:
    repairs = Repairs(before)
    for _ in range(_MOST_ROUNDS):
        if not (wanted := list(filter(is_wanted, repairs.after.repairable))):
            break
        repairs.fixed += wanted
        for change in _apply_edits(wanted, repairs.after.sources):
            path = real_path(change.old)
            repairs.changes[path] = Change(repairs.changes.get(path, change).old, change.new)
        repairs.after = validate({path: change.new for path, change in repairs.changes.items()})
    return repairs


def _tally(problems: Iterable[Problem]) -> Counter[tuple[str | None, str]]:
    return Counter(
        (problem.job, problem.rule) for problem in problems if problem.severity != "note"
    )


def sources_of(matrices: Iterable[Matrix]) -> dict[str, Source]:
    """By name, every file that an edit may lie in."""
    documents = (document for matrix in matrices for document in matrix.documents)
    return {source.name: source for document in documents for source in document.sources}


def repairable(matrix: Matrix, problems: Sequence[Problem]) -> list[Problem]:
    """The problems whose edits change their own job and no other, and do not overlap."""
    jobs = {job.name: job for job in matrix.jobs}

    def is_private(edit: Edit, name: str | None) -> bool:
        if (job := jobs.get(name or "")) is None:
            return False
        spans = (Span(s, edit.start, edit.end) for s in job.document.sources if s.name == edit.file)
        return any(job.document.is_private(job.description, span) for span in spans)

    touched: set[tuple[str, int]] = set()
    safe = []
    for problem in problems:
        spots = {(edit.file, edit.start) for edit in problem.edits}
        is_apart = len(spots) == len(problem.edits) > 0 and touched.isdisjoint(spots)
        if is_apart and all(e.same_for_all or is_private(e, problem.job) for e in problem.edits):
            touched |= spots
            safe.append(problem)
    return safe


def _apply_edits(problems: Sequence[Problem], sources: Mapping[str, Source]) -> list[Change]:
    edits = [edit for problem in problems for edit in problem.edits]
    by_file = group_by(edits, lambda edit: sources[edit.file])
    return [Change(old, replace(old, text=_splice(old.text, own))) for old, own in by_file.items()]


def _splice(text: str, edits: list[Edit]) -> str:
    pieces: list[str] = []
    done = 0
    for edit in sorted(edits, key=lambda edit: edit.start):
        pieces += (text[done : edit.start], edit.text)
        done = edit.end
    return "".join((*pieces, text[done:]))
