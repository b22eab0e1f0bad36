"""Make short jobs that stand in for solved ones, such as the trials of other layouts.

A short run stands alone. It waits for no phase, loads no phase's checkpoint, never restarts, and
saves in a directory of its own, so that it can neither touch the real run nor be taken for it.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from matrix.core.job import Job
from matrix.core.setup import Setup
from matrix.plan.measurements.evidence import Evidence
from matrix.plan.solver.choose import memory_of
from matrix.plan.solver.clock import time_limit_min
from matrix.plan.solver.names import job_name
from matrix.plan.solver.recipe import check_recipe, complete_trial
from matrix.plan.solver.request import Request
from matrix.plan.solver.search import Search
from matrix.plan.solver.solution import Solution, check_budget
from matrix.plan.solver.solve import JobProblem, build_job, group_problems
from matrix.plan.solver.variables import check_variables
from matrix.plan.spec.types import Spec
from matrix.text.expanded import Expanded
from matrix.text.numbers import HOUR
from matrix.text.problem import Problem
from matrix.text.wording import slug

_RULES_OF_WHOLE_RUNS = ("time-limit", "reshard", "schedule", "data")
_NAMES_CHECKPOINT_DIR = re.compile(r"(\$\{?)CHECKPOINT_DIR\b")


class ShortRun(NamedTuple):
    job: Job  # the solved job that it stands in for
    setup: Setup  # that job's own, or another with the same global batch
    label: str  # such as `trial2`; it ends the names of the job and of its directory
    steps: int


def short_runs(solution: Solution, wanted: Iterable[ShortRun], evidence: Evidence) -> Solution:
    """Make a solution that has these short runs in place of its jobs."""
    policy = replace(solution.spec.policy, restarts=0, needs_time_limit=True)
    spec = replace(solution.spec, policy=policy)
    jobs: list[Job] = []
    requests: dict[str, Request] = {}
    searches: dict[str, Search] = {}
    found: list[JobProblem] = []
    for run in wanted:
        request = short_request(spec, solution.requests[run.job.name], run, evidence)
        name = job_name(spec, request, run.setup, taken=requests, short_run=run.label)
        requests[name], searches[name] = request, solution.searches[run.job.name]
        job = build_job(spec, request, run.setup, memory_of(run.setup, evidence), evidence, name)
        job = replace(job, variables=without_checkpoint_dir(job.variables))
        jobs.append(job := complete_trial(spec, request, job))
        if run.setup != run.job.setup:
            found += [(error, request, name) for error in _setup_errors(spec, request, job)]
    problems = [*filter(_bears_on_short_runs, solution.problems), *group_problems(found)]
    short = Solution(spec, tuple(jobs), (), requests, searches, are_trials=True)
    return replace(short, problems=(*problems, *check_budget(short)))


def _bears_on_short_runs(problem: Problem) -> bool:
    """Whether a problem of the real jobs is still worth reporting for their short runs.

    An error is, since its job is missing from the solution. The budget is checked anew.
    """
    if problem.severity == "error":
        return problem.rule != "budget"
    return problem.rule not in _RULES_OF_WHOLE_RUNS


def short_request(spec: Spec, whole: Request, run: ShortRun, evidence: Evidence) -> Request:
    """Cut a job's request down to a short run's steps, directory and time limit."""
    request = replace(
        whole,
        phase=replace(whole.phase, steps=run.steps, tokens=None, after=()),
        time_limit_min=None,
        sweep="_".join(filter(None, (slug(whole.phase.name), whole.suffix, run.label))),
        parent=None,
    )
    limit_min: int | None = HOUR
    if run.setup.can_estimate:
        limit_min = time_limit_min(request, evidence.speed(run.setup, run.steps, None), spec.policy)
    limits = filter(None, (limit_min, whole.time_limit_min, whole.group.max_time_min))
    return replace(request, time_limit_min=min(limits))


def without_checkpoint_dir(variables: Mapping[str, str]) -> dict[str, str]:
    """Drop the user's CHECKPOINT_DIR, which is the real run's, and redirect those made from it."""
    if "CHECKPOINT_DIR" not in variables:
        return dict(variables)
    kept = {name: text for name, text in variables.items() if name != "CHECKPOINT_DIR"}
    return kept | {
        name: Expanded(_NAMES_CHECKPOINT_DIR.sub(r"\1JOBMATRIX_RUN_DIR", text))
        for name, text in kept.items()
        if isinstance(text, Expanded)
    }


def _setup_errors(spec: Spec, request: Request, job: Job) -> Iterator[Problem]:
    """Report what rules out a trial's setup, where the solved job's own has passed."""
    for problem in (*check_recipe(spec, request, job), *check_variables(spec, request, job)):
        if problem.severity == "error" and problem.rule not in _RULES_OF_WHOLE_RUNS:
            yield problem
