"""Solve, render and validate CI matrices of pretraining jobs.

>>> import matrix
>>> solution = matrix.solve(matrix.load_spec("bert"))
>>> solution[1].name, solution[1].global_batch
('bert--DGX1_4x8x16x128', 65536)
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from matrix.api import render as render
    from matrix.api import solve as solve
    from matrix.check.validator.validate import Report as Report
    from matrix.check.validator.validate import validate as validate
    from matrix.core.estimates import Memory as Memory
    from matrix.core.estimates import Speed as Speed
    from matrix.core.job import Job as Job
    from matrix.plan.solver.solution import Solution as Solution
    from matrix.plan.spec.load import load_spec as load_spec
    from matrix.plan.spec.selection import select as select
    from matrix.plan.spec.types import Spec as Spec
    from matrix.text.numbers import Rate as Rate
    from matrix.text.problem import InputError as InputError
    from matrix.text.problem import JobmatrixError as JobmatrixError
    from matrix.text.problem import Location as Location
    from matrix.text.problem import NoSolution as NoSolution
    from matrix.text.problem import Problem as Problem

# Imported on first use: every command passes through this module, and needs few of them.
_HOMES = {
    "InputError": "text.problem",
    "Job": "core.job",
    "JobmatrixError": "text.problem",
    "Location": "text.problem",
    "Memory": "core.estimates",
    "NoSolution": "text.problem",
    "Problem": "text.problem",
    "Rate": "text.numbers",
    "Report": "check.validator.validate",
    "Solution": "plan.solver.solution",
    "Spec": "plan.spec.types",
    "Speed": "core.estimates",
    "load_spec": "plan.spec.load",
    "render": "api",
    "select": "plan.spec.selection",
    "solve": "api",
    "validate": "check.validator.validate",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'matrix' has no attribute {name!r}")
    return getattr(import_module(f"matrix.{_HOMES[name]}"), name)
