"""The library's `solve` and `render`: the solver, joined to the usual target."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from matrix.check.launch.solution import check_launch
from matrix.plan.measurements.evidence import Evidence
from matrix.plan.measurements.file import load_evidence
from matrix.plan.solver.solution import Solution
from matrix.plan.solver.solve import attempt
from matrix.plan.spec.types import Spec
from matrix.run.targets import gitlab
from matrix.run.targets.backends import HANDOVERS
from matrix.run.targets.generated import Options
from matrix.run.targets.own_shell import has_shell
from matrix.run.targets.shell import shell_word
from matrix.text.problem import NoSolution, Problem, has_errors


def solve(
    spec: Spec,
    evidence: Evidence | None = None,
    *,
    skip_infeasible: bool = False,
    candidates: int | None = None,
) -> Solution:
    """Solve every job. Raises NoSolution if one has none, or if the matrix is over its budget.

    `evidence` defaults to the measurements beside the spec. With `candidates`, each job gives way
    to short trials of that many of its best layouts.
    """
    evidence = load_evidence(spec.path) if evidence is None else evidence
    solution = attempt(spec, evidence, skip_infeasible=skip_infeasible)
    if candidates:
        from matrix.plan.tuning.jobs import candidate_trials  # most runs do without tuning

        solution = candidate_trials(solution, evidence, candidates)
    solution = replace(solution, problems=(*solution.problems, *gitlab.check_if_used(solution)))
    if has_errors(solution.problems):
        raise NoSolution(*solution.problems)
    return solution


def launchable(solution: Solution) -> Solution:
    """The solution with the problems of launching it. Raises NoSolution if any is an error."""
    if not has_errors(solution.problems):
        found = (*HANDOVERS[solution.spec.backend].check(solution), *check_launch(solution))
        solution = replace(solution, problems=(*solution.problems, *found))
    if has_errors(solution.problems):
        raise NoSolution(*solution.problems)
    return solution


def check_script(solution: Solution) -> list[Problem]:
    """What the spec's launch.script, if it is there, does against the solved jobs."""
    spec = solution.spec
    if not (spec.launch.script and has_shell(spec)):
        return []
    return [p for p in check_launch(solution) if p.severity != "note"]


def render(
    solution: Solution,
    *,
    style: str = "anchors",
    templates: Path | None = None,
    command: str | None = None,
    part: Sequence[str] = (),
) -> str:
    """A GitLab pipeline. `templates` holds overrides; `command` is what the header says to run.

    The words of `part` tell this file from others of the same spec that one pipeline may include.
    """
    if has_errors(problems := [*gitlab.check_jobs(solution), *check_launch(solution)]):
        raise NoSolution(*problems)
    spec = solution.spec
    usual = f"jobmatrix render {shell_word(spec.path.name if spec.path else spec.name)}"
    options = Options(command or usual, style=style, templates=templates, part=part)
    return gitlab.files(solution, options)[options.output]
