"""Group a spec's jobs by the trials that they can share, and make those trials."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from matrix.core.job import Job
from matrix.core.setup import Setup
from matrix.plan.estimate.speed import step_seconds
from matrix.plan.measurements.evidence import Evidence
from matrix.plan.solver.recipe import first_of_run
from matrix.plan.solver.request import Request
from matrix.plan.solver.short_runs import ShortRun, short_runs
from matrix.plan.solver.solution import Solution
from matrix.plan.solver.solve import JobProblem, group_problems
from matrix.plan.solver.space import SearchSpace
from matrix.plan.solver.sweep import expand
from matrix.plan.solver.whole_run import held_values, space_within_run
from matrix.plan.spec.types import Spec
from matrix.plan.tuning.candidates import candidates
from matrix.plan.tuning.policy import first_trials
from matrix.text.problem import Problem
from matrix.text.wording import count, listing, some

MOST_STEPS = 30  # enough for a steady median, once the first five are dropped as warm-up
FEWEST_STEPS = 10  # those five, and five to time
_ENOUGH_S = 600  # a longer step averages over more work, so fewer of them are needed


@dataclass(frozen=True)
class JobGroup:
    """Jobs that have the same choice of layouts, as when they differ only in a seed."""

    space: SearchSpace
    jobs: tuple[Job, ...]
    price_per_gpu_hour: float | None

    @property
    def name(self) -> str:
        return self.jobs[0].name

    @cached_property
    def candidates(self) -> list[Setup]:
        return candidates(self.space) or [self.jobs[0].setup]

    @cached_property
    def trial_steps(self) -> int:
        setup = self.candidates[0]
        steps = round(_ENOUGH_S / step_seconds(setup)) if setup.can_estimate else MOST_STEPS
        return max(FEWEST_STEPS, min(steps, MOST_STEPS))

    @property
    def open_keys(self) -> list[str]:
        """The keys of the layout that the trials may vary."""
        layers = ["recompute_layers"] if self.space.chooses_recompute_layers else []
        return [*self.space.auto, *layers]

    def describe(self, setup: Setup) -> str:
        """Name a candidate by what the trials vary, as in `tp 2, pp 4, micro batch 1`."""
        values = {key: getattr(setup.training, key) for key in self.open_keys}
        values["micro batch"] = setup.micro_batch
        return ", ".join(f"{key} {value}" for key, value in values.items() if value)

    def cost_of(self, gpu_hours: float) -> float | None:
        return None if self.price_per_gpu_hour is None else gpu_hours * self.price_per_gpu_hour

    def trial(self, setup: Setup, number: int, steps: int | None = None) -> ShortRun:
        return ShortRun(self.jobs[0], setup, f"trial{number}", steps or self.trial_steps)


def job_groups(solution: Solution) -> list[JobGroup]:
    """Group the jobs, each with the layouts that would leave its run's phases able to continue."""
    tied = _tied_to_their_run(solution.spec)
    groups: dict[SearchSpace, list[Job]] = {}
    for job in solution:
        request = solution.requests[job.name]
        is_tied = (request.phase.name, request.run) in tied
        space = space_within_run(request, job) if is_tied else request.space
        groups.setdefault(space, []).append(job)
    return [
        JobGroup(space, tuple(jobs), solution.requests[jobs[0].name].group.price_per_gpu_hour)
        for space, jobs in groups.items()
    ]


def _tied_to_their_run(spec: Spec) -> set[tuple[str, str]]:
    """Find the jobs, by phase and run, that must keep what their trainer cannot change on resuming.

    A run whose phases are all equal and all selected is free, since they get the same winner.
    """
    runs: dict[Request, list[Request]] = {}
    for request in expand(spec):
        runs.setdefault(first_of_run(request), []).append(request)
    return {
        (request.phase.name, request.run)
        for first, run in runs.items()
        if not all(other.phase.selected and other.space == first.space for other in run)
        for request in run
    }


def explain_limits(groups: Sequence[JobGroup]) -> Iterator[Problem]:
    """Note the jobs whose trials are held back by their other phases, or have nothing to vary."""
    held: dict[str, list[str]] = {}  # the jobs' names, by the values that they keep
    settled: list[str] = []
    for group in groups:
        names = [job.name for job in group.jobs]
        if values := [f"{key} {value}" for key, value in held_values(group.space).items()]:
            held.setdefault(listing(values, "and"), []).extend(names)
        if len(group.candidates) == 1:
            settled += names
    for kept, names in held.items():
        message = f"the trials of {some(names)} keep {kept}, which the run's phases must share"
        yield Problem("tune", "note", message)
    if settled:
        message = f"nothing to tune in {some(settled)}: only one layout and micro batch is possible"
        hint = "set keys of the layout to auto, leave micro_batch open, or delete the job's pin"
        yield Problem("tune", "note", message, hint=hint)


def candidate_trials(solution: Solution, evidence: Evidence, most: int) -> Solution:
    """Replace the jobs by the trials that `tune` would start with, up to `most` for a group."""
    wanted: list[ShortRun] = []
    found: list[JobProblem] = []
    for group in job_groups(solution):
        setups = first_trials(group.candidates, most)
        wanted += [group.trial(setup, number) for number, setup in enumerate(setups, start=1)]
        if len(setups) < most:
            found.append((_too_few(group.space, len(setups)), solution.requests[group.name], None))
    trials = short_runs(solution, wanted, evidence)
    problems = (*trials.problems, *group_problems(found), *_check_trials_end(solution.spec))
    return replace(trials, problems=problems)


def _too_few(space: SearchSpace, found: int) -> Problem:
    is_fixed = space.is_bounded and not space.auto
    message = f"only {count(found, 'candidate')} to try"
    hint = "the spec or a pin fixes the layout and the micro batch" if is_fixed else ""
    return Problem("trial", "note", message, hint=hint, key="name")


def _check_trials_end(spec: Spec) -> Iterator[Problem]:
    trainer = spec.trainer
    by_flag = spec.launch.command and spec.launch.flags and "steps" in trainer.fact_flags
    if not (trainer.setting("steps") or by_flag):
        message = f"{trainer.name} has no setting for steps, so only its time limit ends a trial"
        yield Problem("trial", "warning", message, hint="its log is still worth recording")
