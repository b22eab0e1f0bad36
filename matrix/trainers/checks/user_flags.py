"""Word a problem with one of the flags that a user gives the trainer."""

from matrix.text.problem import Problem, Severity
from matrix.trainers.options import Option


def about_option(
    option: Option, severity: Severity, fault: str, hint: str, subject: str = "the trainer gets"
) -> Problem:
    """A problem at the option. It replaces any milder one that the same option causes."""
    severity = "warning" if "$" in option.value else severity  # it is known only when the job runs
    message = f"{subject} {option}, {fault}"
    key = f"{option.flag} {option.location}"
    return Problem("launch", severity, message, option.location, hint=hint, key=key)
