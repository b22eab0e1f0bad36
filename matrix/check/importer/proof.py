"""Prove an imported spec: render it, read the result back, and compare it with the jobs."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from string import Template
from typing import NamedTuple

from matrix.api import render
from matrix.check.importer.jobs import ImportedJob, JobValues, read_values
from matrix.check.importer.words import shell_text
from matrix.check.infer.matrix import infer_matrix
from matrix.check.infer.peers import group_by
from matrix.check.infer.rates import show_rate
from matrix.check.infer.settings import Options
from matrix.check.readers.formats import read_document
from matrix.check.readers.shell.tracing import Word, expand_words
from matrix.plan.solver.solve import attempt
from matrix.plan.spec.load import parse_spec
from matrix.text.expanded import Expanded
from matrix.text.numbers import Rate
from matrix.text.problem import JobmatrixError, Problem
from matrix.text.source import Source
from matrix.text.wording import count, listing, quoted, slug, some
from matrix.trainers.settings import same_value

# A job is paired with its rendered twin by all its values, or else by fewer and fewer.
_PAIRING_KEYS: tuple[Callable[[JobValues], object], ...] = (
    lambda values: values._replace(node_type=slug(values.node_type)),
    lambda values: values.grid_cell,
    lambda values: values.size,
)


class Rendered(NamedTuple):
    name: str
    values: JobValues
    variables: Mapping[str, str]
    solved: Collection[str]  # the values of its trainer's settings
    command: str  # as the spec has it


class Proof(NamedTuple):
    same: int  # the jobs that come back exactly as they were written
    problems: list[Problem]


def prove(text: str, jobs: Sequence[ImportedJob], words: Mapping[str, list[Word] | None]) -> Proof:
    """Compare a spec's jobs with those it was made from.

    `words` has each job's argument list, or None if a warning has said that it is not whole.
    """
    rendered, problems = _render(text)
    pairs = _pair(jobs, rendered)
    same = 0
    for job in jobs:
        twin = pairs.get(job.name)
        found = list(_compare_values(job, twin))
        if twin and (written := words.get(job.name)):
            found += _compare_words(job, written, twin, has_other_values=bool(found))
        same += not found and words.get(job.name, []) is not None
        problems += found if rendered else ()  # if nothing renders, its errors say why
    paired = {twin.name for twin in pairs.values()}
    if extra := [each.name for each in rendered if each.name not in paired]:
        message = f"the spec renders {count(len(extra), 'job')} that the file lacks: {some(extra)}"
        problems.append(Problem("import-differs", "warning", message))
    if renamed := [f"{old} to {new.name}" for old, new in pairs.items() if old != new.name]:
        message = f"rendering renames {count(len(renamed), 'job')}, such as {renamed[0]}"
        problems.append(Problem("import-differs", "note", message))
    return Proof(same, problems)


def _render(text: str) -> tuple[list[Rendered], list[Problem]]:
    try:
        solution = attempt(parse_spec(Source("<spec>", text)))
        problems = [problem for problem in solution.problems if problem.severity == "error"]
        if not solution.jobs:
            return [], problems
        output = Source("<rendered>", render(solution))
    except JobmatrixError as error:
        return [], [problem for problem in error.problems if problem.severity == "error"]
    command = solution.spec.launch.command
    variables = {job.name: _received(job.variables) for job in solution}
    settings = [setting.variable for setting in solution.spec.trainer.settings]
    del solution  # a large one would double the memory that reading its output takes
    rendered = []
    for job in infer_matrix([read_document(output)], Options()).jobs:
        own = variables[job.name]
        solved = [own[name] for name in settings if name in own]
        line = command if isinstance(command, str) else ""
        rendered.append(Rendered(job.name, read_values(job), own, solved, line))
    return rendered, problems


def _received(variables: Mapping[str, str]) -> Mapping[str, str]:
    """A job's variables, with those that refer to others filled in."""
    expanded = {
        name: Template(text).safe_substitute(variables)
        for name, text in variables.items()
        if isinstance(text, Expanded)
    }
    return {**variables, **expanded} if expanded else variables


def _pair(jobs: Sequence[ImportedJob], rendered: Sequence[Rendered]) -> dict[str, Rendered]:
    free = {each.name: each for each in rendered}
    pairs: dict[str, Rendered] = {}
    for key in _PAIRING_KEYS:
        waiting = group_by(reversed(free.values()), lambda twin: key(twin.values))  # noqa: B023
        for job in jobs:
            if job.name not in pairs and (found := waiting.get(key(job.intended))):
                # Jobs with the same numbers may differ in their variables.
                alike = (
                    each for each in found[::-1] if job.variables.items() <= each.variables.items()
                )
                pairs[job.name] = twin = next(alike, found[-1])
                found.remove(twin)
                del free[twin.name]
    return pairs


def _compare_values(job: ImportedJob, twin: Rendered | None) -> Iterator[Problem]:
    if twin is None:
        reason = "which repeats another or fits no grid"
        if not job.divides:
            batch = job.intended.global_batch
            reason = f"as global batch {batch:,} does not divide among {job.dp:,}"
        message = f"the spec has no job for this one, {reason}"
        yield Problem("import-differs", "warning", message, job.location, job.name)
        return
    new = twin.values.by_key()
    if job.written.steps is None:
        new["steps"] = None  # the spec worked them out from a flag such as --train-samples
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


def _compare_words(
    job: ImportedJob, written: Sequence[Word], twin: Rendered, has_other_values: bool
) -> Iterator[Problem]:
    """Compare whole argument lists. A number may be spelled anew, or be one that was reported."""
    old = [shell_text(word) for word in written]
    new = [shell_text(word) for word in expand_words(twin.command, twin.variables)]

    def is_the_same(one: str, other: str) -> bool:
        (flag, _, value), (new_flag, _, new_value) = one.rpartition("="), other.rpartition("=")
        is_solved = new_value in twin.solved
        return flag == new_flag and is_solved and (has_other_values or same_value(value, new_value))

    changes = []
    matcher = SequenceMatcher(a=old, b=new, autojunk=False)
    for kind, start, end, new_start, new_end in matcher.get_opcodes():
        before, after = old[start:end], new[new_start:new_end]
        if kind == "equal" or (len(before) == len(after) and all(map(is_the_same, before, after))):
            continue
        lost, gained = quoted(" ".join(before)), quoted(" ".join(after))
        if before and after:
            changes.append(f"has {gained} for {lost}")
        else:
            changes.append(f"loses {lost}" if before else f"gains {gained}")
    if changes:
        message = f"in the spec, this command {some(changes)}"
        hint = "a spec has one command for all its jobs; import this one by itself"
        yield Problem("import-differs", "warning", message, job.location, job.name, hint)


def _shown(value: object) -> str:
    if isinstance(value, Rate):
        return show_rate(value)
    return f"{value:,}" if isinstance(value, int) else str(value or "(none)")
