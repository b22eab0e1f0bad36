"""A solved matrix, and what its jobs spend: by run, or against a budget."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from matrix.core.job import Job
from matrix.plan.solver.after import AfterJob
from matrix.plan.solver.request import Request
from matrix.plan.solver.search import Search
from matrix.plan.spec.types import Launch, Spec
from matrix.text.numbers import about
from matrix.text.problem import Problem


@dataclass(frozen=True)
class Solution:
    """A spec's solved training jobs, and its problems. Indexing and iterating give the jobs."""

    spec: Spec
    jobs: tuple[Job, ...]
    problems: tuple[Problem, ...]
    requests: Mapping[str, Request] = field(repr=False)  # by the job's name
    searches: Mapping[str, Search] = field(default_factory=dict, repr=False)  # the same
    are_trials: bool = False  # short jobs that stand alone, in place of the spec's

    def __iter__(self) -> Iterator[Job]:
        return iter(self.jobs)

    def __len__(self) -> int:
        return len(self.jobs)

    def __getitem__(self, index: int) -> Job:
        return self.jobs[index]

    def launch(self, job: Job) -> Launch:
        """The spec's `launch` as this job runs it, with its phase's args in the command."""
        return self.requests[job.name].launch

    def spec_of(self, job: Job) -> Spec:
        """The spec, with this job's launch."""
        return replace(self.spec, launch=self.launch(job))

    @property
    def after_jobs(self) -> list[AfterJob]:
        """The jobs that run on a phase's last checkpoint, in the order of the jobs they follow."""
        return [
            AfterJob(entry, job) for job in self for entry in self.requests[job.name].phase.after
        ]

    @property
    def gpu_hours(self) -> float | None:
        """The estimated GPU-hours of all jobs, or None if any job has no estimate."""
        total = spend(self.jobs)
        return total.gpu_hours if total else None


@dataclass(frozen=True, slots=True)
class Spend:
    """What some jobs are estimated to take, together."""

    jobs: tuple[Job, ...]
    hours: float  # one job after another
    gpu_hours: float
    cost: float | None  # None unless every job has a price
    error: float  # relative. Jobs err together, so their errors add up rather than cancel

    @property
    def last(self) -> Job:
        return self.jobs[-1]

    def to_json(self) -> dict[str, object]:
        return {
            "hours": round(self.hours, 4),
            "gpu_hours": round(self.gpu_hours, 2),
            "cost": self.cost and round(self.cost, 2),
            "error": round(self.error, 3),
        }


def spend(jobs: Sequence[Job]) -> Spend | None:
    """Add up the jobs' hours and cost. None if any job has no estimate of its hours."""
    hours = gpu_hours = spread = 0.0
    costs = []
    for job in jobs:
        if not (job.speed and job.speed.hours and job.speed.gpu_hours):
            return None
        hours += job.speed.hours
        gpu_hours += job.speed.gpu_hours
        spread += job.speed.gpu_hours * job.speed.error
        if job.speed.cost is not None:
            costs.append(job.speed.cost)
    cost = sum(costs) if len(costs) == len(jobs) else None
    return Spend(tuple(jobs), hours, gpu_hours, cost, spread / gpu_hours) if jobs else None


def run_jobs(jobs: Sequence[Job]) -> list[tuple[Job, ...]]:
    """List the jobs of each run, from its first phase to its last."""
    chains: dict[str | None, tuple[Job, ...]] = {}
    for job in jobs:
        chains[job.name] = (*chains.get(job.needs, ()), job)
    needed = {job.needs for job in jobs}
    return [chain for name, chain in chains.items() if name not in needed]


def spend_by_run(jobs: Sequence[Job]) -> list[Spend]:
    """Add up each run's hours and cost. A run is left out if any of its jobs has no estimate."""
    return [total for run in run_jobs(jobs) if (total := spend(run))]


def complete_runs(jobs: Sequence[Job]) -> list[Spend]:
    """Add up the hours and cost of each run that has a job in every phase."""
    phases = {job.phase for job in jobs}
    return [run for run in spend_by_run(jobs) if len(run.jobs) == len(phases)]


def scaling_efficiencies(jobs: Sequence[Job]) -> dict[str, float]:
    """Compare each job's speed per GPU with that of the same job on the fewest nodes."""
    baselines: dict[tuple[str, str, str], float] = {}
    efficiencies = {}
    for job in sorted(jobs, key=lambda job: job.nodes):
        if job.speed:
            per_gpu = job.speed.samples_per_s / job.gpus
            baseline = baselines.setdefault((job.node_type, job.phase, job.sweep), per_gpu)
            efficiencies[job.name] = per_gpu / baseline
    return efficiencies


def check_budget(solution: Solution) -> list[Problem]:
    """Report a matrix whose estimated GPU-hours are over the spec's budget."""
    budget, total = solution.spec.budget, solution.gpu_hours
    if not budget or not total or total <= budget:
        return []
    largest = max(solution.jobs, key=lambda job: (job.speed and job.speed.gpu_hours) or 0)
    message = (
        f"the matrix takes an estimated {about(total, 3)} GPU-hours, over its budget of {budget:,}"
    )
    hint = f"raise budget, or exclude some jobs; the most expensive is {largest.name}"
    return [Problem("budget", "error", message, solution.spec.where.get("budget"), hint=hint)]
