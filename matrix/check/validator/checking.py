"""Run every rule on one file, so that one mistake gives one message."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

from matrix.check.infer.matrix import Matrix
from matrix.check.infer.peers import group_by
from matrix.check.readers.description import Document
from matrix.check.readers.ignore_comments import IGNORE
from matrix.check.rules import FILE_RULES, JOB_RULES, NAMES, names_of
from matrix.text.problem import Problem
from matrix.text.source import Source
from matrix.text.wording import count, quoted

# What GitLab or a trainer would refuse is always told: each is a mistake of its own.
_ALWAYS_TOLD = frozenset((*names_of(*FILE_RULES), "invalid-value"))
# In another kind of YAML file, such as a spec, every key would be reported for no gain.
_FOR_OTHER_FILES = ("undefined-alias", "no-training-job")


def check_matrix(matrix: Matrix, ignored: Collection[str] = ()) -> list[Problem]:
    """Run the rules on a matrix, and return its problems in the order of the files."""
    comments = {document: _IgnoreComments(document) for document in matrix.documents}
    homes: dict[str | None, Document] = {d.source.name: d for d in matrix.documents}
    homes |= {command.job.name: command.document for command in matrix.commands}

    def is_ignored(problem: Problem) -> bool:
        home = homes.get(problem.job) or (problem.location and homes.get(problem.location.file))
        own = comments.get(home or matrix.documents[0])
        return own is None or own.cover(problem)  # a file that was passed over has no problems

    found = [problem for problem in _run_rules(matrix, ignored) if not is_ignored(problem)]
    causes = _without_effects(matrix, sorted(found, key=lambda problem: problem.symptom))
    sources = (source.name for document in matrix.documents for source in document.sources)
    order = {name: index for index, name in enumerate(dict.fromkeys(sources))}

    def position(problem: Problem) -> tuple[int, int, int]:
        if (place := problem.location) is None:
            return 0, 0, 0
        return order.get(place.file, len(order)), place.line or 0, place.column or 0

    unknown_rules = (problem for each in comments.values() for problem in each.problems)
    return sorted([*_merged(causes), *unknown_rules], key=position)


def _run_rules(matrix: Matrix, ignored: Collection[str]) -> Iterator[Problem]:
    is_other = matrix.documents[0].format in ("spec", "other")
    wanted = set(_FOR_OTHER_FILES if is_other else NAMES).difference(ignored)
    for module in (*FILE_RULES, *JOB_RULES):
        if wanted.isdisjoint(names_of(module)):
            continue
        found = [*module.check(matrix)] if module.INPUT == "jobs" else []
        for document in matrix.documents:
            if module.INPUT in ("any", document.format):
                found += module.check(document, matrix)
        yield from (problem for problem in found if problem.rule in wanted)


def _without_effects(matrix: Matrix, found: list[Problem]) -> list[Problem]:
    """Drop each problem that an earlier error in the same job explains."""
    explained: dict[str | None, frozenset[str]] = defaultdict(frozenset)
    definitions = {job.name: job.description.definition for job in matrix.jobs}
    guessed = {job.name for job in matrix.jobs if job.guess}
    causes = []
    for problem in found:
        known = explained[problem.job] | explained[definitions.get(problem.job or "", problem.job)]
        if problem.rule in _ALWAYS_TOLD or not (problem.topics and problem.topics <= known):
            causes.append(problem)
            # A warning that only a guess keeps from being an error explains as much.
            if problem.severity == "error" or (problem.job in guessed and not problem.symptom):
                explained[problem.job] |= problem.topics
    return causes


def _merged(found: list[Problem]) -> Iterator[Problem]:
    """Report a mistake that several jobs share once, and count the other jobs."""
    groups = group_by(found, lambda p: (p.rule, p.location, p.message) if p.once else id(p))
    for first, *others in groups.values():
        also = f" (also in {count(len(others), 'other job')})"
        yield replace(first, message=first.message + also) if others else first


class _IgnoreComments:
    """The `# jobmatrix: ignore RULE, RULE` comments of a file, each in a job or just above it."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._definitions = {job.name: job.definition for job in document.jobs}
        self._ignored: dict[str | None, set[str]] = defaultdict(set)  # None: the whole file
        self.problems: list[Problem] = []
        for source in document.sources:
            if "jobmatrix:" in source.text:
                self._read(source)

    def cover(self, problem: Problem) -> bool:
        """Whether a comment silences a problem, by being in its job or its template."""
        if not self._ignored:
            return False
        owners = [None, self._definitions.get(problem.job or "", problem.job)]
        if (place := problem.location) and place.line:
            sources = (source for source in self._document.sources if source.name == place.file)
            owners += [self._document.definition_at(source, place.line) for source in sources]
        return any(problem.rule in self._ignored.get(owner, ()) for owner in owners)

    def _read(self, source: Source) -> None:
        below = len(source.lines)  # the first line from here on that is not an outer comment
        for number in range(len(source.lines), 0, -1):
            line = source.lines[number - 1]
            below = below if line.startswith("#") else number
            if not (found := IGNORE.search(line)):
                continue
            owner = self._document.definition_at(source, below)
            for name in (name.strip() for name in (found[1] or "").split(",")):
                if name in NAMES:
                    self._ignored[owner].add(name)
                    continue
                message = f"there is no rule {quoted(name)}" if name else "this names no rule"
                hint = self._document.suggester.hint(name, NAMES) or "docs/rules.md lists them"
                place = source.locate(number, found.start() + 1, len(found[0]))
                self.problems.append(
                    Problem("unknown-rule", "warning", message, place, owner, hint)
                )
