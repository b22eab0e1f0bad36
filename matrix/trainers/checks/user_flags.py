"""Helpers for the checks of a user's flags against a solved job."""

from matrix.text.problem import Problem, Severity
from matrix.trainers.options import Option


def whole_number(option: Option) -> int:
    """The option's value as a whole number, or 0 if it is not one."""
    return int(option.value) if option.value.isdecimal() and len(option.value) < 20 else 0


def about_option(option: Option, severity: Severity, fault: str, hint: str) -> Problem:
    """A problem at the option. It replaces any milder one that the same option causes."""
    severity = "warning" if "$" in option.value else severity  # it is known only when the job runs
    message = f"the trainer gets {option}, {fault}"
    key = f"{option.flag} {option.location}"
    return Problem("launch", severity, message, option.location, hint=hint, key=key)
