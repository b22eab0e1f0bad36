"""Solve every job of a spec."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from matrix.core.estimates import Memory
from matrix.core.job import Job
from matrix.core.setup import Setup, unknown_node
from matrix.plan.measurements.evidence import Evidence
from matrix.plan.measurements.file import load_evidence
from matrix.plan.solver.choose import Choice
from matrix.plan.solver.clock import time_limit_min, with_restarts
from matrix.plan.solver.context import trainer_context
from matrix.plan.solver.job_checks import check_job, check_node_counts, check_restarts_apply
from matrix.plan.solver.names import job_name
from matrix.plan.solver.recipe import complete_jobs
from matrix.plan.solver.request import Request
from matrix.plan.solver.search import Search
from matrix.plan.solver.solution import Solution, check_budget
from matrix.plan.solver.sweep import expand
from matrix.plan.solver.variables import job_variables, node_variables
from matrix.plan.solver.whole_run import Held, RunSolver, check_continues
from matrix.plan.spec.selection import select
from matrix.plan.spec.types import Spec
from matrix.text.problem import Location, NoSolution, Problem, has_errors
from matrix.trainers import behaviour_of

_MOST_NAMED_IN_A_WARNING = 4
_PARENT_SKIPPED = Problem(
    "skipped", "warning", "left out, since the phase before it is", key="name"
)
_PARENT_UNSOLVED = Problem(
    "continues", "error", "the phase that it continues has no solution", key="continues"
)

JobProblem = tuple[Problem, Request, str | None]  # with the job's name, if it has one


def attempt(
    spec: Spec,
    evidence: Evidence | None = None,
    *,
    skip_infeasible: bool = False,
) -> Solution:
    """Solve every job of a spec. Errors are returned as problems, beside the jobs that solve."""
    evidence = load_evidence(spec.path) if evidence is None else evidence
    choices = RunSolver(evidence).solve(expand(spec), recorded={})
    solution = _solve_jobs(spec, choices, evidence, skip_infeasible)
    problems = (*check_budget(solution), *check_node_counts(spec), *check_restarts_apply(spec))
    return replace(solution, problems=solution.problems + problems)


def solve_moved(
    spec: Spec, held: Held, phase: str | None = None, evidence: Evidence | None = None
) -> Solution:
    """Solve the rest of a run that has a checkpoint already, on the nodes that the spec now gives.

    `phase` is the first that has not finished, and by default the spec's first. It, and the phases
    that continue it, keep the `held` values: the `fixed_values` of the job that wrote the
    checkpoint. Raises NoSolution, naming node counts that work, if they cannot.
    """
    evidence = load_evidence(spec.path) if evidence is None else evidence
    names = [each.name for each in spec.phases]
    remaining = names[names.index(phase) if phase else 0 :]
    spec = select(spec, phases=remaining)
    requests = expand(spec)
    recorded = {request: held for request in requests if request.phase.name == remaining[0]}
    choices = RunSolver(evidence).solve(requests, recorded)
    for request, choice in choices.items():
        if request.phase.name not in remaining and not choice.setup:
            choices[request] = choice._replace(setup=_stand_in(request), memory=None)
    solution = _solve_jobs(spec, choices, evidence, skip_infeasible=False)
    if has_errors(solution.problems):
        raise NoSolution(*solution.problems)
    return solution


def _stand_in(request: Request) -> Setup:
    """Make up a setup for a finished phase that the new nodes could not run, to keep its batch."""
    setup = request.space.setup
    node = unknown_node(request.group.name, setup.training.replica_gpus)
    return replace(setup, node=node, nodes=1, micro_batch=request.facts["global_batch"])


def group_problems(found: Iterable[JobProblem]) -> list[Problem]:
    """Merge the jobs' problems into one for each cause, which names every job that it affects."""
    causes: dict[tuple[Problem, Location | None], list[tuple[str, str | None]]] = {}
    for problem, request, name in found:
        cause = problem, request.where.get(problem.key)
        causes.setdefault(cause, []).append((name or request.label, name))
    problems = []
    for (problem, place), jobs in causes.items():
        (label, name), others = jobs[0], [label for label, _ in jobs[1:]]
        if problem.severity != "error" and len(others) > _MOST_NAMED_IN_A_WARNING:
            label, others = f"{label} and {len(others):,} more jobs", []
        also = f"Also: {'; '.join(others)}" if others else ""
        message, hint = f"{label}: {problem.message}", ". ".join(filter(None, (problem.hint, also)))
        problems.append(replace(problem, message=message, hint=hint, location=place, job=name))
    return problems


def _solve_jobs(
    spec: Spec, choices: Mapping[Request, Choice], evidence: Evidence, skip_infeasible: bool
) -> Solution:
    """Build and check a job for each choice. The selected ones with no error are the solution."""
    found: list[JobProblem] = []
    solved: dict[Request, Job] = {}
    built, searches = _build_jobs(spec, choices, evidence)
    built, schedule_faults = complete_jobs(spec, list(choices), built)
    for request, choice in choices.items():
        # The phase before may be built without being selected. Then this job waits for nothing.
        selected_parent = (
            request.parent if request.parent and request.parent.phase.selected else None
        )
        problems, job = list(choice.problems), built.get(request)
        if job:
            needed = solved.get(selected_parent) if selected_parent else None
            earlier = built.get(request.parent) if request.parent else None
            job = replace(job, needs=needed.name) if needed else job
            if request in schedule_faults:
                problems.append(schedule_faults[request])
            if request.phase.continues and request.parent and not (earlier or selected_parent):
                problems.append(_PARENT_UNSOLVED)
            if earlier and job.continues:
                problems += check_continues(job, earlier)
            problems += check_job(spec, request, job, needed)
        if not request.phase.selected:
            continue
        if has_errors(problems):
            job = None
        elif skip_infeasible and selected_parent and selected_parent not in solved:
            problems, job = [_PARENT_SKIPPED], None
        if job:
            solved[request] = job
        found += [(problem, request, job.name if job else None) for problem in problems]
    problems = group_problems(found)
    if skip_infeasible and solved:
        problems = [_as_skipped(problem) for problem in problems]
    if not solved and not has_errors(problems):
        message = "the spec leaves no job to run"
        problems.append(Problem("no-jobs", "error", message, spec.where.get("exclude")))
    requests = {job.name: request for request, job in solved.items()}
    return Solution(spec, tuple(solved.values()), tuple(problems), requests, searches)


def _build_jobs(
    spec: Spec, choices: Mapping[Request, Choice], evidence: Evidence
) -> tuple[dict[Request, Job], dict[str, Search]]:
    """Build a job for each choice that has a setup, also in phases that are not selected."""
    jobs: dict[Request, Job] = {}
    searches: dict[str, Search] = {}
    for request, choice in choices.items():
        if setup := choice.setup:
            name = job_name(spec, request, setup, taken=searches)
            searches[name] = choice.search
            earlier = jobs.get(request.parent) if request.parent else None
            jobs[request] = build_job(spec, request, setup, choice.memory, evidence, name, earlier)
    return jobs, searches


def _as_skipped(problem: Problem) -> Problem:
    if problem.severity != "error":
        return problem
    return replace(problem, severity="warning", message=f"skipped {problem.message}")


def build_job(
    spec: Spec,
    request: Request,
    setup: Setup,
    memory: Memory | None,
    evidence: Evidence,
    name: str,
    parent: Job | None = None,
) -> Job:
    """Give a setup its learning rate, steps, estimates, restarts and variables."""
    phase, group, lr, steps = request.phase, request.group, request.lr, request.phase.steps
    if phase.tokens and phase.seq_len:
        steps = -(-phase.tokens // (setup.global_batch * phase.seq_len))
    if scaling := phase.lr_scaling:
        lr = lr.scaled(setup.global_batch, scaling.base_batch, root=scaling.rule == "sqrt")
    speed = evidence.speed(setup, steps, group.price_per_gpu_hour) if setup.can_estimate else None
    continues = phase.continues and parent is not None
    # Some trainers keep counting a later phase's steps from the checkpoint, if they load it.
    counts_on = spec.trainer.counts_on and (spec.launch.script or spec.policy.restarts)
    first_step = (parent.last_step or 0) if parent and (continues or counts_on) else 0
    job = Job(
        name=name,
        setup=setup,
        phase=phase.name,
        lr=lr,
        states_seq_len=bool(phase.seq_len),
        steps=steps,
        memory=memory,
        speed=speed,
        run=request.run,
        run_nodes=request.run_nodes,
        sweep=request.sweep,
        point={k: v if isinstance(v, int) else str(v) for k, v in request.point.items()},
        continues=continues,
        init_from=phase.init_from,
        first_step=first_step,
        samples_before=parent.last_sample if parent and continues else 0,
        time_limit_min=time_limit_min(request, speed, spec.policy),
    )
    given = {**spec.variables, **group.variables, **phase.variables}
    context = trainer_context(replace(spec, launch=request.launch), replace(job, variables=given))
    job = replace(job, steps=behaviour_of(spec.trainer).steps_taken(context, phase.tokens))
    if spec.policy.restarts:
        job = with_restarts(job, spec.policy)
    return replace(job, variables=node_variables(spec, group) | job_variables(job, request))
