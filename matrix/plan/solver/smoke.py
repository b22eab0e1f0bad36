"""Make a smoke test: each distinct run for a few steps, through all of its phases.

A phase runs as two jobs. The first saves half-way and ends, and the second resumes from there.
That forces a save and a resume however fast the trainer is, with the flags of a real restart.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from matrix.core.job import Job
from matrix.plan.measurements.evidence import Evidence
from matrix.plan.solver.recipe import complete_jobs, complete_trial
from matrix.plan.solver.request import Request
from matrix.plan.solver.short_runs import ShortRun, short_request, without_checkpoint_dir
from matrix.plan.solver.solution import Solution, run_jobs
from matrix.plan.solver.solve import build_job
from matrix.plan.spec.types import Spec
from matrix.trainers import behaviour_of

_MOST_STEPS = 10  # before the save, and again after it
_FEWEST_STEPS = 3  # more than the warm-up


class SmokeTest(NamedTuple):
    job: Job  # the real one
    first: Job
    resumed: Job | None  # None if there is no telling when the trainer has saved


def smoke_tests(solution: Solution, evidence: Evidence) -> tuple[Solution, list[SmokeTest]]:
    """A solution with the smoke test's jobs in place of the real ones, and which tests which."""
    # Runs that differ only in a learning rate or a variable start, fit and save alike.
    distinct: dict[object, tuple[Job, ...]] = {}
    for run in run_jobs(solution.jobs):
        key = tuple((job.phase, job.setup, solution.launch(job).words) for job in run)
        distinct.setdefault(key, run)
    resumes = all(_can_resume(solution, run) for run in distinct.values())
    policy = replace(
        solution.spec.policy, restarts=int(resumes), save_time_min=None, needs_time_limit=True
    )
    spec = replace(solution.spec, policy=policy)

    tests: list[SmokeTest] = []
    requests: dict[str, Request] = {}
    for number, run in enumerate(distinct.values(), start=1):
        # Runs that branch from one phase each test it, under names of their own.
        is_shared = any(test.job is run[0] for test in tests)
        builder = _RunBuilder(solution, spec, evidence, f"smoke{number if is_shared else ''}", run)
        for job in run:
            tests.append(builder.add(job, resumes=resumes))
        requests |= builder.requests
    jobs = tuple(job for test in tests for job in (test.first, test.resumed) if job)
    return Solution(spec, jobs, (), requests, are_trials=True), tests


def _can_resume(solution: Solution, run: Sequence[Job]) -> bool:
    """Whether the run can be made to save, and its saved step be read."""
    launch, trainer = solution.spec.launch, run[0].trainer
    if solution.spec.policy.restarts:
        return True
    is_one_count = trainer.counts_on or all(job.continues for job in run[1:])
    is_told = launch.command and launch.flags and behaviour_of(trainer).progress
    return is_one_count and bool(launch.progress or is_told)


class _RunBuilder:
    """Builds the short jobs of one run, phase after phase."""

    def __init__(
        self, solution: Solution, spec: Spec, evidence: Evidence, label: str, run: Sequence[Job]
    ) -> None:
        self._solution, self._spec, self._evidence, self._label = solution, spec, evidence, label
        self._sweep = "_".join(filter(None, (run[-1].sweep, label)))
        self._earlier: dict[Request, Job] = {}  # the job that ends each earlier phase
        self._last_name: str | None = None
        self.requests: dict[str, Request] = {}

    def add(self, job: Job, *, resumes: bool) -> SmokeTest:
        steps = min(max((job.steps or 2 * _MOST_STEPS) // 2, _FEWEST_STEPS), _MOST_STEPS)
        name = f"{job.name}_{self._label}"
        first = self._build(job, name, steps, save_steps=steps)
        resumed = self._build(job, f"{name}_resumed", 2 * steps, steps) if resumes else None
        last = resumed or first
        self._earlier[self.requests[last.name]] = last
        return SmokeTest(job, first, resumed)

    def _build(self, real: Job, name: str, steps: int, save_steps: int) -> Job:
        spec, evidence = self._spec, self._evidence
        parent = next(reversed(self._earlier), None)
        before = self._earlier[parent] if parent else None
        run = ShortRun(real, real.setup, self._label, steps)
        request = short_request(spec, self._solution.requests[real.name], run, evidence)
        request = replace(request, sweep=self._sweep, parent=parent)
        job = build_job(spec, request, real.setup, real.memory, evidence, name, before)

        # One short warm-up spans the phases that continue each other.
        fitted = complete_trial(spec, request, job).schedule
        schedule = fitted.given if fitted else None
        phase = replace(request.phase, schedule=schedule, has_own_schedule=False)
        request = replace(request, phase=phase)
        variables = without_checkpoint_dir(job.variables)
        if job.restarts:
            # It has the flags of a job that restarts, but a failure is what the test is after.
            variables["JOBMATRIX_RESTARTS"] = "0"
            job = replace(job, save_steps=save_steps)
        job = replace(job, is_trial=True, needs=self._last_name, variables=variables)
        jobs = {**self._earlier, request: job}
        self.requests[name], self._last_name = request, name
        return complete_jobs(spec, list(jobs), jobs)[0][request]
