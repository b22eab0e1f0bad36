"""A plan in words and tables: all its jobs, or how one job's figures come about."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from matrix.cli.formats import markdown_table, markdown_text
from matrix.cli.output import Column, paragraph, table
from matrix.core.estimates import Memory, Speed
from matrix.core.job import Job
from matrix.core.layout import Training
from matrix.core.point import changes_cost
from matrix.core.setup import Setup
from matrix.plan.estimate.fitted import range_words
from matrix.plan.estimate.memory import estimate_memory
from matrix.plan.estimate.speed import step_parts
from matrix.plan.measurements.evidence import Evidence
from matrix.plan.solver.after import AfterJob
from matrix.plan.solver.ranking import TIE_REASONS, cost, preference, smallest
from matrix.plan.solver.request import Request
from matrix.plan.solver.search import Search
from matrix.plan.solver.solution import Solution, Spend, scaling_efficiencies, spend, spend_by_run
from matrix.plan.solver.whole_run import held_values
from matrix.text.numbers import about, as_words, compact, disk_size, likely_range
from matrix.text.problem import has_errors
from matrix.text.wording import count, listing
from matrix.trainers.settings import setting_values

Section = tuple[str, list[Column]]  # a title and a table

_RUNNERS_UP = 5
# The letter after a figure that says what it rests on.
_MARKS = {"estimated": "", "calibrated": "c", "measured": "m", "traced": "t"}
# The values that every job has, by their attribute of Job, with their titles.
_PHASE_FACTS = {"global_batch": "global batch", "lr": "lr", "seq_len": "length", "steps": "steps"}


def as_text(sections: Iterable[Section], remarks: Iterable[str]) -> str:
    lines = []
    for title, columns in sections:
        lines += [*paragraph(title), *table(columns), ""]
    for remark in remarks:
        lines += paragraph(remark)
    return "".join(f"{line}\n" for line in lines)


def as_markdown(sections: Iterable[Section], remarks: Iterable[str]) -> str:
    blocks = []
    for title, columns in sections:
        blocks += [f"**{markdown_text(title)}**", markdown_table(columns)]
    return "\n\n".join((*blocks, *map(markdown_text, remarks))) + "\n"


def sections(solution: Solution) -> Iterator[Section]:
    """Yield a plan's tables: one for each phase, and then the totals by run and by swept value."""
    for phase in solution.spec.phases:
        if jobs := [job for job in solution if job.phase == phase.name]:
            yield _phase_section(phase.name, jobs)
    if after_jobs := solution.after_jobs:
        yield "After a phase, on its last checkpoint", _after_columns(after_jobs)
    whole_runs = spend_by_run(solution.jobs)
    # A run that lacks a phase with no solution would look shorter than it is.
    if any(len(run.jobs) > 1 for run in whole_runs) and not has_errors(solution.problems):
        names = Column("run", [_run_label(run) for run in whole_runs], right=False)
        yield "Runs, through all their phases", [names, *_spend_columns(whole_runs)]
    for key in swept_keys(solution):
        has_cost = key != "global_batch" and changes_cost(key)
        if has_cost and (columns := _totals_by(key, solution.jobs)):
            yield f"Totals by {key}", columns


def _phase_section(name: str, jobs: Sequence[Job]) -> Section:
    """Make one phase's table. A value that all its jobs share goes in the title."""

    def speeds(cell: Callable[[Speed], str]) -> list[str]:
        return [cell(job.speed) if job.speed else "" for job in jobs]

    swept = [key for key in swept_keys(jobs) if key not in (*_PHASE_FACTS, "phase_nodes")]
    facts = {key: [_cell(job.point.get(key)) for job in jobs] for key in swept}
    for key, title in _PHASE_FACTS.items():
        facts[title] = [_cell(getattr(job, key)) for job in jobs]
    shared = {title: cells[0] for title, cells in facts.items() if len(set(cells)) == 1}
    unit = "tokens/s" if jobs[0].speed and jobs[0].speed.tokens_per_s else "samples/s"
    differing = [
        Column(title, cells, spare=7 if title == "steps" else 0)
        for title, cells in facts.items()
        if title not in shared
    ]
    columns = [
        Column("job", [job.name for job in jobs], right=False),
        Column("nodes", [f"{job.nodes:,}" for job in jobs], spare=6),
        *differing,
        Column("layout", [layout_words(job.training) for job in jobs], right=False, spare=8),
        Column("micro x steps", [f"{job.micro_batch} x {job.gradient_steps}" for job in jobs]),
        Column("GiB", [_memory_cell(job.memory) for job in jobs]),
        Column("step s", speeds(lambda s: compact(s.step_s)), spare=4),
        Column(unit, speeds(lambda s: compact(s.tokens_per_s or s.samples_per_s)), spare=5),
        Column("MFU", speeds(lambda s: f"{s.mfu:.0%}{_MARKS[s.basis]}")),
        Column("scaling", _scaling_cells(jobs), spare=3),
        Column("attempts", [_attempts_cell(job) for job in jobs]),
        *_spend_columns([job.speed for job in jobs]),
    ]
    summary = ", ".join(f"{title} {value}" for title, value in shared.items() if value)
    return f"Phase {name}: {summary}".rstrip(": "), columns


def _scaling_cells(jobs: Sequence[Job]) -> list[str]:
    """Each job's speed per GPU against the fewest nodes. Empty if there is one node count."""
    if len({job.nodes for job in jobs}) == 1:
        return [""] * len(jobs)
    efficiencies = scaling_efficiencies(jobs)
    return [f"{efficiencies[job.name]:.0%}" if job.speed else "" for job in jobs]


def _attempts_cell(job: Job) -> str:
    return f"{job.attempts or '?'} of {1 + job.restarts}" if job.restarts else ""


def _after_columns(jobs: Sequence[AfterJob]) -> list[Column]:
    return [
        Column("job", [job.name for job in jobs], right=False),
        Column("phase", [job.follows.phase for job in jobs], right=False),
        Column("step", [_cell(job.follows.last_step) for job in jobs]),
        Column("GPUs", [_cell(job.entry.gpus) for job in jobs]),
    ]


def _spend_columns(amounts: Sequence[Spend | Speed | None]) -> list[Column]:
    def ranges(figure: str) -> list[str]:
        return [likely_range(getattr(each, figure), each.error) if each else "" for each in amounts]

    return [
        Column("hours", ranges("hours")),
        Column("GPU-hours", ranges("gpu_hours"), spare=1),
        Column("cost", ranges("cost"), spare=2),
    ]


def swept_keys(jobs: Iterable[Job]) -> list[str]:
    """List the keys that these jobs sweep, in the order in which they first appear."""
    return list(dict.fromkeys(key for job in jobs for key in job.point))


def _cell(value: object) -> str:
    return f"{value:,}" if isinstance(value, int) else str(value or "")


def _totals_by(key: str, jobs: Sequence[Job]) -> list[Column]:
    """Tabulate the GPU-hours of each value of a swept key. Empty without estimates."""
    groups: dict[str, list[Job]] = {}
    for job in jobs:
        groups.setdefault(_cell(job.point.get(key, "(shared)")), []).append(job)
    totals = [total for some in groups.values() if (total := spend(some))]
    # Where every value costs the same, the one total says it all.
    if len(totals) < len(groups) or len({round(total.gpu_hours, 6) for total in totals}) < 2:
        return []
    sizes = Column("jobs", [f"{len(total.jobs):,}" for total in totals])
    _hours, gpu_hours, money = _spend_columns(totals)  # the jobs may run side by side
    return [Column(key, list(groups), right=False), sizes, gpu_hours, money]


def _run_label(run: Spend) -> str:
    nodes = " then ".join(f"{n:,}" for n, _ in groupby(job.nodes for job in run.jobs))
    return f"{nodes} x {run.last.node_type} {run.last.sweep}".rstrip()


def run_words(run: Spend) -> str:
    """Describe a run, as in `16 x DGX2: 1.9-3.2 hours, 480-830 GPU-hours`."""
    return f"{_run_label(run)}: {likely_range(run.hours, run.error)} hours, {_spend_words(run)}"


def _spend_words(amount: Spend) -> str:
    cost = "" if amount.cost is None else f", costing {likely_range(amount.cost, amount.error)}"
    return f"{likely_range(amount.gpu_hours, amount.error)} GPU-hours{cost}"


def remarks(solution: Solution) -> Iterator[str]:
    """Yield the sentences under the tables: the total, and how far to trust it."""
    if not solution.jobs:
        return
    total, budget = spend(solution.jobs), solution.spec.budget
    amounts = f", {_spend_words(total)}" if total else ""
    against = f", against a budget of {budget:,} GPU-hours" if budget else ""
    jobs = count(len(solution), "training job" if solution.after_jobs else "job")
    yield f"Total: {jobs}{amounts}{against}."
    if total and any(job.entry.gpus for job in solution.after_jobs):
        yield "The total leaves out the jobs after a phase, whose time is unknown."
    yield from _checkpoint_space(solution)
    if not any(request.model for request in solution.requests.values()):
        known = "a model of a known architecture" if solution.spec.model else "a model"
        yield f"Name {known} in the spec to see memory, time and cost."
        return
    if not total:
        yield "Give every phase steps or tokens to see the total."
    bases = {figure.basis for job in solution for figure in (job.memory, job.speed) if figure}
    marks = "" if bases == {"estimated"} else ", unless marked m (measured) or c (calibrated)"
    yield f"Memory and speed are estimates{marks}. {_ranges(solution.jobs)}".rstrip()
    if any(job.attempts for job in solution):
        yield _attempts_legend(next(job for job in solution if job.attempts))
    for node in dict.fromkeys(job.node for job in solution if job.node):
        yield from (f"{part.name}: {part.caveat}." for part in (node, node.gpu) if part.caveat)


def _attempts_legend(job: Job) -> str:
    """Explain the column of attempts by one job's cell."""
    cell = _attempts_cell(job)
    if not cell:
        return "The hours include the time to start a job."
    return (
        f'Under attempts, "{cell}" means that a job should need {job.attempts:,}, and may use '
        f"{1 + job.restarts:,}. The hours include each restart."
    )


def _checkpoint_space(solution: Solution) -> Iterator[str]:
    """Say how large a checkpoint is, and how much the run that keeps the most leaves on disk."""
    runs: dict[str, list[Job]] = {}
    for job in solution:
        if job.checkpoint_gib and job.checkpoints_kept:
            runs.setdefault(job.run, []).append(job)
    if not runs:
        return

    def total_gib(jobs: Sequence[Job]) -> float:
        return sum((job.checkpoint_gib or 0) * (job.checkpoints_kept or 0) for job in jobs)

    largest = max(runs.values(), key=total_gib)
    kept = sum(job.checkpoints_kept or 0 for job in largest)
    each, total = disk_size(total_gib(largest) / kept), disk_size(total_gib(largest))
    advice = "" if largest[0].keep_checkpoints else " Limit that with launch.keep_checkpoints."
    yield f"A checkpoint takes {each}. A run keeps up to {kept:,}, which take {total}.{advice}"


def _ranges(jobs: Sequence[Job]) -> str:
    """Say how far to trust the figures that are estimated without any recorded run."""
    sizes = {job.memory.error for job in jobs if job.memory and job.memory.basis == "estimated"}
    timed = (job.setup for job in jobs if job.speed and job.speed.basis == "estimated")
    ranges = {
        "memory": listing(f"{error:.0%}" for error in sorted(sizes)),
        "time": listing(dict.fromkeys(map(range_words, timed))),
    }
    known = ", and ".join(f"{what} within {words}" for what, words in ranges.items() if words)
    return f"Three times in four, expect {known}." if known else ""


def suggestion_text(phase: str, asked: int, rows: Sequence[Mapping[str, Any]]) -> str:
    """Tabulate the batches that --suggest-batch found for one phase."""
    changes = [row["global_batch"] / asked - 1 for row in rows]
    columns = [
        Column("global batch", [_cell(row["global_batch"]) for row in rows]),
        Column("in tokens", [_cell(row["global_batch_tokens"]) for row in rows]),
        Column("change", [f"{change:+.1%}" if change else "as asked" for change in changes]),
        Column("smallest micro batch", [_cell(row["smallest_micro_batch"]) for row in rows]),
    ]
    title = f"Phase {phase}: global batches near {asked:,} that work on every node count"
    none = "There are none. `jobmatrix plan` says what else stands in the way."
    return "".join(f"{line}\n" for line in (*paragraph(title), *(table(columns) or [none])))


def explain(job: Job, solution: Solution, evidence: Evidence) -> list[str]:
    """Show how one job's figures come about, and which layouts lost to its own."""
    request, found = solution.requests[job.name], solution.searches[job.name]
    lines = [job.name, ""]
    for label, text in _arithmetic(job, request):
        lines += paragraph(f"{label:<14}{text}", indent=" " * 14)
    if held := held_values(found.space):
        values = listing((f"{key} {value}" for key, value in held.items()), "and")
        text = f"{values} in every phase, so that each can load the checkpoint before it"
        lines += paragraph(f"{'whole run':<14}{text}", indent=" " * 14)
    if job.setup.can_estimate and len(setups := found.shortlist(1 + _RUNNERS_UP)) > 1:
        lines += ["", "The best that fit, by estimate:", *table(_runners_up(setups, evidence))]
    if reasons := list(_why_ruled_out(found)):
        lines += ["", "Layouts that might have been faster, but were ruled out:"]
        lines += [line for reason in reasons for line in paragraph(f"  {reason}", indent="    ")]
    return lines


def _arithmetic(job: Job, request: Request) -> Iterator[tuple[str, str]]:
    """Yield the labelled lines that derive a job's batch, memory and step time."""
    gpus = f"{count(job.nodes, 'node')} x {count(job.gpus_per_node, 'GPU')}"
    yield "dp", f"{gpus} / ({job.training.product_text}) = {job.dp:,}"
    yield from _layout_arithmetic(job.setup)
    split = f"micro batch {job.micro_batch:,} x {count(job.gradient_steps, 'gradient step')}"
    yield "global batch", f"{split} x dp {job.dp:,} = {job.global_batch:,}"
    yield "micro batch", _why_this_micro_batch(request, job)
    if scaling := request.phase.lr_scaling:
        ratio = f"({job.global_batch:,} / {scaling.base_batch:,})"
        factor = f"sqrt{ratio}" if scaling.rule == "sqrt" else ratio
        yield "lr", f"{request.lr} x {factor} = {job.lr}"
    settings = setting_values(job, request.training)
    yield "variables", " ".join(f"{each.variable}={value}" for each, value in settings.items())
    if memory := job.memory:
        whole = f"{memory.total_gib:.1f} of {memory.capacity_gib:.1f} GiB, {memory.verdict}"
        spread = "" if memory.basis == "measured" else f" to within {memory.error:.0%}"
        yield "memory", f"{whole}, {memory.basis}{spread}: {_terms(memory.parts)}"
    if job.speed:
        parts = step_parts(job.setup)
        scale = job.speed.step_s / sum(parts.values())
        terms = _terms({name: seconds * scale for name, seconds in parts.items()})
        spread = f" to within {range_words(job.setup)}" if job.speed.basis == "estimated" else ""
        whole = f"{likely_range(job.speed.step_s, job.speed.error)} s, {job.speed.basis}{spread}"
        yield "step", f"{whole}: {terms}"
    if job.attempts and job.time_limit_min:
        attempts = f"{job.attempts:,}, each of up to {as_words(job.time_limit_min)},"
        saving = f"a checkpoint every {job.save_steps:,} steps"
        yield "attempts", f"{attempts} to reach step {job.last_step:,}, with {saving}"


def _layout_arithmetic(setup: Setup) -> Iterator[tuple[str, str]]:
    """Yield the lines for the experts' grid and the pipeline's stages, where they need one."""
    layout, gpus = setup.training, count(setup.gpus, "GPU")
    if layout.ep > 1:
        grid = f"etp {layout.expert_tp} x ep {layout.ep} x pp {layout.pp}"
        yield "expert dp", f"{gpus} / ({grid}) = {layout.expert_dp(setup.gpus):,}"
    if setup.knows_model and (layout.vpp > 1 or not setup.has_even_stages):
        alike = groupby(setup.stage_layers)
        sizes = listing((f"{len(list(same))} of {count(n, 'layer')}" for n, same in alike), "and")
        yield "stages", f"pp {layout.pp} x vpp {layout.vpp} = {layout.stages}: {sizes}"


def _why_this_micro_batch(request: Request, job: Job) -> str:
    if request.micro_batch:
        return "as the spec gives it"
    if job.speed and job.speed.basis == "measured":
        return "as in the fastest recorded run"
    if request.max_micro_batch:
        return f"the largest usable divisor of the per-GPU batch, up to {request.max_micro_batch:,}"
    if job.memory:
        free = f"{job.memory.margin:.0%} of the GPU free"
        return f"the fastest divisor of the per-GPU batch that leaves {free}"
    return "the largest usable divisor of the per-GPU batch, as nothing bounds it"


def _terms(parts: Mapping[str, float]) -> str:
    """List the parts of a total, largest first, without those under half a percent."""
    total = sum(parts.values())
    largest = sorted(parts.items(), key=lambda part: -part[1])
    return ", ".join(f"{name} {about(size)}" for name, size in largest if size >= total / 200)


def _runners_up(setups: Sequence[Setup], evidence: Evidence) -> list[Column]:
    """Tabulate the chosen setup, which is the first, and the next best."""
    slower = [f"{cost(setup) / cost(setups[0]) - 1:+.1%}" for setup in setups[1:]]
    why = [_why_not_chosen(setup, setups[0], evidence) for setup in setups[1:]]
    return [
        Column("  layout", [f"  {layout_words(s.training) or 'ddp'}" for s in setups], right=False),
        Column("micro x steps", [f"{s.micro_batch} x {s.gradient_steps}" for s in setups]),
        Column("GiB", [_memory_cell(evidence.memory(s, estimate_memory(s))) for s in setups]),
        Column("slower", ["", *slower]),
        Column("why", ["chosen", *why], right=False, spare=1),
    ]


def _why_not_chosen(setup: Setup, chosen: Setup, evidence: Evidence) -> str:
    if chosen_s := evidence.step_seconds(chosen):
        if not (step_s := evidence.step_seconds(setup)):
            return "not measured"
        if step_s < chosen_s:
            return "measured faster, but with too little memory free"
        return f"measured {step_s / chosen_s - 1:+.1%}"
    if cost(setup) <= cost(chosen):
        parts = zip(TIE_REASONS, preference(setup), preference(chosen), strict=True)
        lost = next((reason for reason, its, ours in parts if its != ours), TIE_REASONS[-1])
        return f"too close to tell; {lost}"
    ours = step_parts(chosen)
    extra = {name: seconds - ours.get(name, 0) for name, seconds in step_parts(setup).items()}
    return f"more time in {max(extra, key=extra.__getitem__)}"


def _why_ruled_out(found: Search) -> Iterator[str]:
    """Count the layouts that the search ruled out, a line for each reason."""
    if found.too_big and found.has_fit:
        setup = smallest(found.too_big)
        gib = estimate_memory(setup).total_gib
        nearest = f"{layout_words(setup.training) or 'ddp'}, takes {gib:.1f} GiB"
        yield f"{len(found.too_big):,} for leaving too little memory free; the leanest, {nearest}"
    if found.ran_out:
        yield f"{len(found.ran_out):,} for a recorded run that ran out of memory"
    if found.indivisible:
        fault = "differs from the other phases', or " if "dp" in held_values(found.space) else ""
        fault += "does not give the exact global batch"
        yield f"{len(found.indivisible):,} for a dp that {fault}"
    for key in dict.fromkeys(fault.key for fault in found.invalid):
        faults = [fault for fault in found.invalid if fault.key == key]
        yield f"{len(faults):,} for breaking a rule on {key}; for example, {faults[0].message}"


def _memory_cell(memory: Memory | None) -> str:
    if not memory:
        return ""
    verdict = {"fits": "", "tight": "tight ", "oom": "OOM "}[memory.verdict]
    return f"{verdict}{memory.total_gib:.0f}/{memory.capacity_gib:.0f}{_MARKS[memory.basis]}"


def layout_words(training: Training) -> str:
    """Write a layout as `tp8 pp4 zero1 full`. Empty for plain data parallelism."""
    layers = training.recompute_layers
    recompute = f"recompute{layers}" if layers else training.recompute
    words = (
        *(f"{axis}{size}" for axis, size in training.used_axes.items()),
        training.sharding if training.sharding != "ddp" else "",
        recompute if recompute != "none" else "",
    )
    return " ".join(filter(None, words))
