"""A validation report in the formats that CI systems read, and its fixes as a diff."""

import os
from collections import Counter, defaultdict
from dataclasses import replace
from difflib import unified_diff
from io import StringIO
from pathlib import Path

from matrix.check.readers.secrets import Secrets
from matrix.check.validator.fixing import Change
from matrix.check.validator.validate import Report
from matrix.cli.formats import junit_xml
from matrix.cli.output import printable
from matrix.text.problem import Problem
from matrix.text.source import repository_root

_CODE_QUALITY_SEVERITY = {"error": "major", "warning": "minor", "note": "info"}


def with_repair_notes(report: Report) -> list[Problem]:
    """The problems, with a reason in the hint wherever `--fix` holds a repair back."""
    notes = dict.fromkeys(report.unproven, "if this job is not meant to differ, use --unsafe-fixes")
    notes |= dict.fromkeys(report.withheld, "not repaired, as that led to another problem")
    return [
        replace(problem, hint=f"{problem.hint}; {notes[problem]}".removeprefix("; "))
        if problem in notes
        else problem
        for problem in report.problems
    ]


def code_quality(report: Report) -> list[dict[str, object]]:
    """GitLab's Code Quality report. A fingerprint has no line in it, so it outlives other edits."""
    from hashlib import sha256  # loads OpenSSL, which a plain report does without

    seen: Counter[str] = Counter()
    issues: list[dict[str, object]] = []
    for problem in report.problems:
        place = problem.location
        path = _from_repository(place.file) if place else ""
        identity = repr((path, problem.rule, problem.job))
        seen[identity] += 1
        issues.append(
            {
                "description": ": ".join(filter(None, (problem.job, problem.full_message))),
                "check_name": problem.rule,
                "fingerprint": sha256(f"{identity}{seen[identity]}".encode()).hexdigest(),
                "severity": _CODE_QUALITY_SEVERITY[problem.severity],
                "location": {"path": path, "lines": {"begin": (place and place.line) or 1}},
            }
        )
    return issues


def github_annotations(report: Report) -> str:
    """Workflow commands, which GitHub Actions shows beside the lines of a pull request."""
    lines = []
    for problem in report.problems:
        place = problem.location
        properties = {
            "file": place and _from_repository(place.file),
            "line": place and place.line,
            "col": place and place.column,
            "endColumn": place and place.column and place.column + place.width - 1,
            "title": f"jobmatrix: {problem.rule}",
        }
        listed = ",".join(
            f"{name}={_escaped(str(value)).replace(':', '%3A').replace(',', '%2C')}"
            for name, value in properties.items()
            if value
        )
        job = f"{problem.job}: " if problem.job and problem.job != (place and place.file) else ""
        level = "notice" if problem.severity == "note" else problem.severity
        lines.append(f"::{level} {listed}::{_escaped(job + problem.full_message)}\n")
    return "".join(lines)


def _escaped(text: str) -> str:
    """On one line, so that a file's text cannot start a workflow command of its own."""
    return printable(text).replace("%", "%25")


def _from_repository(file: str) -> str:
    path = Path(os.path.abspath(file))  # noqa: PTH100 - links stay as they are in the repository
    root = repository_root(path.parent) or Path.cwd()
    return Path(os.path.relpath(path, root)).as_posix()


def junit(report: Report, failing: tuple[str, ...]) -> str:
    """One test case a training job, and one for whatever else has a problem."""
    cases: dict[tuple[str, str], list[Problem]] = defaultdict(list)
    for file, job in zip(report.files, report.jobs, strict=True):
        cases[file, job.name] = []
    homes = {name: file for file, name in cases}
    for problem in report.problems:
        file = problem.location.file if problem.location else ""
        name = problem.job or file
        cases[file if (file, name) in cases else homes.get(name, file), name].append(problem)
    return junit_xml("jobmatrix validate", cases, failing)


def diff(change: Change, secrets: Secrets, escape: bool) -> str:
    """A unified diff that `patch` takes. `escape` makes it safe for a terminal instead."""
    old, new = (StringIO(each.text, newline="\n").readlines() for each in (change.old, change.new))
    names = (change.old.name, change.new.name)
    hunks = list(unified_diff(old, new, *names))
    # With stars in its context, the diff would no longer apply.
    if any(line.startswith(" ") and secrets.mask(line) != line for line in hunks):
        hunks = list(unified_diff(old, new, *names, n=0))
    lines = []
    for line in [*hunks[:2], *(line[0] + secrets.mask(line[1:]) for line in hunks[2:])]:
        lines.append(printable(line.rstrip("\r\n")) if escape else line.removesuffix("\n"))
        if not line.endswith("\n"):
            lines.append("\\ No newline at end of file")
    return "".join(f"{line}\n" for line in lines)
