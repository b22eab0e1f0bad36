"""Apply fixes by splicing text, so that every other byte survives."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from matrix.check.infer.matrix import Matrix
from matrix.check.infer.peers import group_by
from matrix.text.problem import Edit, Problem
from matrix.text.source import Source, Span


@dataclass(frozen=True, slots=True)
class Change:
    """A file with its fixes made. Nothing has been written."""

    old: Source
    new: Source


def sources_of(matrices: Iterable[Matrix]) -> dict[str, Source]:
    """By name, every file that an edit may lie in."""
    documents = (document for matrix in matrices for document in matrix.documents)
    return {source.name: source for document in documents for source in document.sources}


def safe_to_fix(matrix: Matrix, problems: Sequence[Problem]) -> list[Problem]:
    """Those whose edits change their own job and no other, and do not touch the same text."""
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


def apply_edits(problems: Sequence[Problem], sources: Mapping[str, Source]) -> list[Change]:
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
