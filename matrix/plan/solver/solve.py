"""Solve every job of a spec."""

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import replace

from matrix.catalog.huggingface import UNKNOWN_ARCHITECTURE
from matrix.core.batch import written_rate
from matrix.core.estimates import Memory
from matrix.core.job import Job
from matrix.core.point import shortened
from matrix.core.setup import Setup, unknown_node
from matrix.plan.estimate.parameters import active_parameters, count_parameters
from matrix.plan.measurements.evidence import Evidence
from matrix.plan.measurements.file import load_evidence
from matrix.plan.solver.after import check_after
from matrix.plan.solver.choose import Choice
from matrix.plan.solver.clock import check_time, time_limit_min, with_restarts
from matrix.plan.solver.context import trainer_context
from matrix.plan.solver.recipe import check_recipe, complete_jobs
from matrix.plan.solver.request import LONGEST_NAME, Request
from matrix.plan.solver.search import Search
from matrix.plan.solver.solution import Solution, check_budget
from matrix.plan.solver.sweep import expand
from matrix.plan.solver.variables import (
    INIT_VARIABLE,
    check_variables,
    node_variables,
    own_variables,
)
from matrix.plan.solver.whole_run import Held, RunSolver, check_continues
from matrix.plan.spec.selection import select
from matrix.plan.spec.types import Spec
from matrix.text.numbers import about
from matrix.text.problem import Location, NoSolution, Problem, has_errors
from matrix.text.wording import listing, slug
from matrix.trainers import behaviour_of

_MOST_NAMED_IN_A_WARNING = 4
_MOST_SAMPLES_IN_A_BATCH = 131_072  # LAMB's largest, in arXiv:1904.00962
_USUAL_SEQ_LEN = 1024
_ORPHAN = Problem("skipped", "warning", "left out, since the phase before it is", key="name")
_NO_FIRST_STEP = Problem(
    "continues", "error", "the phase that it continues has no solution", key="continues"
)

JobProblem = tuple[Problem, Request, str | None]  # with the job's name, if it has one


def attempt(
    spec: Spec,
    evidence: Evidence | None = None,
    *,
    skip_infeasible: bool = False,
) -> Solution:
    """As `matrix.solve`, but errors come back as problems, beside the jobs that have a solution."""
    evidence = load_evidence(spec.path) if evidence is None else evidence
    choices = RunSolver(evidence).solve(expand(spec), recorded={})
    solution = _solve_jobs(spec, choices, evidence, skip_infeasible)
    problems = (*check_budget(solution), *_check_counts(spec))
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
    """A setup for a finished phase that could not run on the new nodes. Only its batch counts."""
    setup = request.space.setup
    node = unknown_node(request.group.name, setup.training.replica_gpus)
    return replace(setup, node=node, nodes=1, micro_batch=request.facts["global_batch"])


def group_problems(found: Iterable[JobProblem]) -> list[Problem]:
    """One for each cause, at its place in the spec, naming every job that it hits."""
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
        parent = request.parent if request.parent and request.parent.phase.selected else None
        problems, job = list(choice.problems), built.get(request)
        if job:
            before = solved.get(parent) if parent else None
            earlier = built.get(request.parent) if request.parent else None
            job = replace(job, needs=before.name) if before else job
            if request in schedule_faults:
                problems.append(schedule_faults[request])
            if request.phase.continues and request.parent and not (earlier or parent):
                problems.append(_NO_FIRST_STEP)
            if earlier and job.continues:
                problems += check_continues(job, earlier)
            problems += _check_job(spec, request, job, before)
        if not request.phase.selected:
            continue
        if has_errors(problems):
            job = None
        elif skip_infeasible and parent and parent not in solved:
            problems, job = [_ORPHAN], None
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
    """A job for each choice that has a setup, also in phases that are not selected."""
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


def job_name(
    spec: Spec, request: Request, setup: Setup, taken: Container[str], short_run: str = ""
) -> str:
    """`bert--DGX1_4x8x16x128`, or `bert--DGX1_n4p2`; then the layout and the sweep point.

    It depends only on the jobs of its own node type and count. A short run's label ends it.
    """
    is_first = request.phase.name == spec.phases[0].name
    phase = slug(request.phase.name)
    phase = f"p{phase}" if phase.isdigit() else phase
    if is_first and request.nodes == 1 and not short_run:
        size = ""
    elif request.trainer.naming == "nodes":
        joint = "" if request.phase.name.isdigit() else "_"
        size = f"n{request.nodes}" + ("" if is_first else joint + phase)
    else:
        factors = [setup.nodes, setup.node.gpus, setup.micro_batch]
        factors += [setup.gradient_steps] if setup.gradient_steps > 1 else []
        size = "x".join(map(str, factors))
    training, usual = setup.training, setup.trainer.training
    parts = [
        f"{slug(spec.name)}--{slug(request.group.name)}",
        size,
        training.label,
        training.sharding if training.sharding != usual.sharding else "",
        f"recompute-{training.recompute}" if training.recompute != usual.recompute else "",
    ]
    start, end = "_".join(filter(None, parts)), f"_{short_run}" if short_run else ""
    name = "_".join(filter(None, (start, request.suffix))) + end
    while (short := _within_limit(name, start, request)) in taken:
        name += f"_{phase}"
    return short


def _within_limit(name: str, start: str, request: Request) -> str:
    """A long sweep point gives way to its checksum. Other long names are the user's to shorten."""
    if len(name) <= LONGEST_NAME or not request.suffix:
        return name
    return start + shortened(name.removeprefix(start), LONGEST_NAME - len(start))


def build_job(
    spec: Spec,
    request: Request,
    setup: Setup,
    memory: Memory | None,
    evidence: Evidence,
    name: str,
    parent: Job | None = None,
) -> Job:
    phase, group, lr, steps = request.phase, request.group, request.lr, request.phase.steps
    if phase.tokens and phase.seq_len:
        steps = -(-phase.tokens // (setup.global_batch * phase.seq_len))
    if scaling := phase.lr_scaling:
        lr = lr.scaled(setup.global_batch, scaling.base_batch, root=scaling.rule == "sqrt")
    speed = evidence.speed(setup, steps, group.price_per_gpu_hour) if setup.can_estimate else None
    continues = phase.continues and parent is not None
    # Such a trainer counts on when its own script, or our flags for resuming, tell it to.
    counts_on = spec.trainer.counts_on and (spec.launch.script or spec.policy.restarts)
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
        first_step=(parent and (continues or counts_on) and parent.last_step) or 0,
        samples_before=parent.last_sample if parent and continues else 0,
        time_limit_min=time_limit_min(request, speed, spec.policy),
    )
    given = {**spec.variables, **group.variables, **phase.variables}
    context = trainer_context(replace(spec, launch=request.launch), replace(job, variables=given))
    job = replace(job, steps=behaviour_of(spec.trainer).steps_taken(context, phase.tokens))
    if spec.policy.restarts:
        job = with_restarts(job, spec.policy)
    return replace(job, variables=node_variables(spec, group) | own_variables(job, request))


def _check_job(spec: Spec, request: Request, job: Job, parent: Job | None) -> Iterator[Problem]:
    yield from check_time(request, job)
    yield from _check_auto(request, job, parent)
    yield from _check_base_batch(request, job)
    yield from check_recipe(spec, request, job)
    yield from check_after(request, job)
    yield from _check_init_from(request, job)
    yield from _check_model_is_known(request)
    yield from _check_tokens_per_parameter(request)
    if job.setup.model.heads and not job.seq_len:
        message = f"no seq_len is given, so the estimates assume {job.setup.seq_len:,}"
        yield Problem("seq-len", "note", message, key="name")
    setting = job.trainer.setting("lr_per_replica")
    if setting and job.lr and written_rate(setting.holds, job.lr, job.dp).rounded > job.lr.rounded:
        message = f"lr / dp has no finite decimal, so {setting.variable} holds its first 15 digits"
        yield Problem("rounded-rate", "note", message, key="lr")
    yield from check_variables(spec, request, job)


def _check_counts(spec: Spec) -> Iterator[Problem]:
    """Report several node counts that make no difference to any job."""
    specs = [variant.spec for variant in spec.variants.values()] or [spec]
    phases = (phase for each in specs for phase in each.phases)
    if all(phase.nodes or "phase_nodes" in phase.sweep for phase in phases):
        for group in spec.node_types:
            if len(group.counts) > 1:
                message = f"every phase has its own nodes, so all {group.name} runs are the same"
                hint = "give the node type one count, or delete nodes from a phase"
                yield Problem("nodes", "warning", message, group.where.get("nodes"), hint=hint)


def _check_init_from(request: Request, job: Job) -> Iterator[Problem]:
    """Report an `init_from` that nothing passes on. A user's script is taken to read it."""
    launch = request.launch
    texts = (*launch.words, *launch.setup, *job.variables.values())
    is_passed = launch.flags and behaviour_of(job.trainer).CAN_INIT_FROM
    is_named = any(INIT_VARIABLE in text for text in texts)
    if job.init_from and launch.command and not (is_passed or is_named):
        message = (
            f"init_from does not reach {job.trainer.name}, so it would start from random weights"
        )
        hint = f'pass "${INIT_VARIABLE}" in the command'
        yield Problem("init-from", "error", message, hint=hint, key="init_from")


def _check_base_batch(request: Request, job: Job) -> Iterator[Problem]:
    """Whether the base of `lr_scaling`, which counts samples, was meant in tokens."""
    if not (scaling := request.phase.lr_scaling):
        return
    base, samples = scaling.base_batch, job.global_batch
    is_nearer_tokens = (base / samples) ** 2 > (job.seq_len or _USUAL_SEQ_LEN)
    if is_nearer_tokens and (request.phase.in_tokens or base > _MOST_SAMPLES_IN_A_BATCH):
        message = (
            f"base_batch counts samples, so lr is scaled by {samples:,} / {base:,} to {job.lr}"
        )
        hint = "if it is in tokens, write base_batch_tokens"
        yield Problem("lr-scaling", "warning", message, hint=hint, key="lr_scaling")


def _check_model_is_known(request: Request) -> Iterator[Problem]:
    if not request.model and (name := request.facts.get("model")):
        message = f"the architecture of {name} is not modelled, so there are no estimates"
        hint = "nor is the layout checked against its shape, which the command must give itself"
        yield Problem(UNKNOWN_ARCHITECTURE, "warning", message, hint=hint, key="model")


def _check_tokens_per_parameter(request: Request) -> Iterator[Problem]:
    if request.phase.tokens_per_parameter and (model := request.model) and model.experts:
        active, total = active_parameters(model), count_parameters(model)
        message = (
            f"tokens_per_parameter counts the {about(active / 1e9, 3)}B active parameters "
            f"of {model.name}, not all {about(total / 1e9, 3)}B"
        )
        yield Problem("tokens-per-parameter", "note", message, key="tokens_per_parameter")


def _check_auto(request: Request, job: Job, parent: Job | None) -> Iterator[Problem]:
    """What else `auto` has decided, beyond speed and memory."""
    free = [key for key in request.auto if key in request.trainer.parallelism]
    if request.phase.weak and (keys := [key for key in free if key in job.training.replica_sizes]):
        message = "per_gpu_batch counts one replica, so auto decides the global batch too"
        hint = f"give {listing(keys, 'and')} as numbers, or use global_batch"
        yield Problem("weak-scaling", "warning", message, hint=hint, key="batch")
    # Where it is known what a trainer cannot resume across, the whole run is held to just that.
    if (
        parent
        and request.parent
        and not (job.continues and behaviour_of(job.trainer).fixed_on_resume)
    ):
        changed = [
            key
            for key in ("tp", "pp", "ep", "vpp", "sharding")  # cp divides no weights
            if key in (*request.auto, *request.parent.auto)
            and getattr(job.training, key) != getattr(parent.training, key)
        ]
        if changed:
            message = f"auto changes {listing(changed, 'and')} from the phase before"
            hint = "unless your trainer can reshard its checkpoint, give both phases one layout"
            yield Problem("reshard", "warning", message, hint=hint, key=changed[0])
