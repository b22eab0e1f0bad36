"""What is wrong and where, and the exceptions that carry it to the command line."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True, slots=True)
class Location:
    """A place in a file. Lines and columns count from 1."""

    file: str
    line: int | None = None
    column: int | None = None
    width: int = 1
    excerpt: str = ""  # the whole line, to show under a message


class Edit(NamedTuple):
    """Text to put in place of the characters from `start` to `end` of a file."""

    file: str
    start: int
    end: int
    text: str
    same_for_all: bool = False  # right for every job that shares these characters
    proven: bool = True  # False if only other jobs speak for it, so that it needs --unsafe-fixes


@dataclass(frozen=True, slots=True)
class Problem:
    rule: str
    severity: Severity
    message: str
    location: Location | None = None
    job: str | None = None
    hint: str = ""  # the arithmetic, and the nearest thing that works
    key: str = ""  # the setting at fault, so that each caller can point at its own file
    edits: tuple[Edit, ...] = field(default=(), repr=False)  # the fix, if there is only one
    # The rest lets `validate` give one message for one mistake: see rules/topics.py.
    topics: frozenset[str] = field(default=frozenset(), repr=False, compare=False)
    symptom: bool = field(default=False, repr=False, compare=False)  # other errors explain it
    once: bool = field(default=False, repr=False, compare=False)  # one message for all jobs

    @property
    def full_message(self) -> str:
        return f"{self.message}; {self.hint}" if self.hint else self.message

    def to_json(self) -> dict[str, object]:
        place = self.location
        return {
            "rule": self.rule,
            "severity": self.severity,
            "message": self.full_message,
            "file": place and place.file,
            "line": place and place.line,
            "column": place and place.column,
            "job": self.job,
        }


def has_errors(problems: Iterable[Problem]) -> bool:
    return any(problem.severity == "error" for problem in problems)


class JobmatrixError(Exception):
    """A failure that is the user's to fix, with every problem behind it."""

    exit_status = 1

    def __init__(self, *problems: Problem) -> None:
        super().__init__("\n".join(problem.full_message for problem in problems))
        self.problems = problems


class NoSolution(JobmatrixError):
    """The spec is well formed, but some job cannot run as asked."""


class InputError(JobmatrixError):
    """Wrong usage, or input that cannot be read."""

    exit_status = 2


def input_error(
    message: str, location: Location | None = None, *, hint: str = "", rule: str = "input"
) -> InputError:
    return InputError(Problem(rule, "error", message, location, hint=hint))
