"""`jobmatrix plan`: the solved jobs with their estimates, a deadline, nearby batches and pins."""

from dataclasses import replace
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import typer

from matrix.cli import plan_plot, plan_report
from matrix.cli import selection as flags
from matrix.cli.files import write_file
from matrix.cli.formats import csv_text
from matrix.cli.options import parse_flag, usage_error
from matrix.cli.output import emit, emit_json, report, say
from matrix.cli.plan_report import run_words
from matrix.core.job import Job
from matrix.core.layout import AXIS_NAMES
from matrix.core.point import BATCH_AND_RATE
from matrix.plan.measurements.evidence import Evidence
from matrix.plan.solver.choose import suggest_batches
from matrix.plan.solver.deadline import runs_for_deadline
from matrix.plan.solver.pins import new_pins, pinned_spec
from matrix.plan.solver.solution import Solution, Spend, scaling_efficiencies, spend, spend_by_run
from matrix.plan.solver.space import SearchSpace
from matrix.plan.solver.sweep import expand
from matrix.run.launch.command import first_command
from matrix.run.targets import gitlab
from matrix.text.numbers import HOUR, as_words, parse_minutes
from matrix.text.problem import Problem, has_errors
from matrix.text.wording import closest, count, listing, quoted

_CSV_JOB = (
    *("name", "node_type", "nodes", "gpus_per_node", "phase", "global_batch", "per_gpu_batch"),
    *("micro_batch", "gradient_steps", "lr", *AXIS_NAMES, "dp", "sharding", "recompute"),
)
_CSV_PARTS = {
    "memory": ("verdict", "total_gib", "capacity_gib", "max_micro_batch"),
    "speed": (
        *("step_s", "tokens_per_s", "samples_per_s", "mfu", "scaling_efficiency"),
        *("hours", "gpu_hours", "cost", "error"),
    ),
}


class Format(str, Enum):
    table = "table"
    json = "json"
    csv = "csv"
    markdown = "markdown"


def plan(
    spec: flags.SpecArgument,
    format: Annotated[Format, typer.Option(help="How to show it.")] = Format.table,
    plot: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Draw time, GPU-hours, learning rate and batch, as PNG or SVG."
        ),
    ] = None,
    deadline: Annotated[
        str | None, typer.Option(metavar="TIME", help="Name the cheapest run within, say, 24h.")
    ] = None,
    explain: Annotated[
        str | None, typer.Option(metavar="JOB", help="Show one job's arithmetic and runners-up.")
    ] = None,
    suggest_batch: Annotated[
        bool,
        typer.Option("--suggest-batch", help="List nearby batches that work on every node count."),
    ] = False,
    pin: Annotated[
        bool, typer.Option("--pin", help="Write the solver's choices into the spec.")
    ] = False,
    nodes: flags.Nodes = None,
    node_type: flags.NodeTypes = None,
    phase: flags.Phases = None,
    global_batch: flags.Batches = None,
    lr: flags.Rates = None,
    only: flags.Only = None,
    skip_infeasible: flags.SkipInfeasible = False,
    candidates: flags.Candidates = None,
) -> None:
    """Show each job's layout, memory, hours and cost.

    Example: jobmatrix plan qwen3-30b-a3b --deadline 30d
    """
    whole_runs = {"--pin": pin, "--deadline": deadline, "--plot": plot}
    tabular = {f"--format {format.value}": format in (Format.csv, Format.markdown)}
    for flag, is_given, others in (
        ("--candidates", candidates, whole_runs),
        ("--explain", explain, tabular),
        ("--suggest-batch", suggest_batch, {**whole_runs, "--explain": explain, **tabular}),
    ):
        if is_given and (other := next(filter(others.get, others), None)):
            raise usage_error(f"{other} cannot be combined with {flag}")
    deadline_min = None if deadline is None else parse_flag("--deadline", deadline, parse_minutes)
    chosen = flags.Selection(
        spec, nodes, node_type, phase, global_batch, lr, only, skip_infeasible, candidates
    )
    loaded, evidence = chosen.load()
    solution = chosen.solve(loaded, evidence, gitlab.check_if_used)
    if suggest_batch:
        _suggest(solution, evidence, format)
        return
    if plot and not has_errors(solution.problems):
        write_file(plot, plan_plot.draw(solution, plot))
        say(f"wrote {plot}")
    if pin and not has_errors(solution.problems):
        _pin(solution)

    extra: dict[str, Any] = {}  # for JSON
    closing: list[str] = []
    if deadline_min is not None:
        found = runs_for_deadline(solution.jobs, deadline_min / HOUR)
        if run := found.cheapest:
            closing.append(_deadline_advice(run, found.cheapest_safe, deadline_min))
            extra["deadline"] = {"run": run.last.run, **run.to_json()}
        else:
            missed = _deadline_missed(found.fastest, deadline_min)
            solution = replace(solution, problems=(*solution.problems, missed))
            extra["deadline"] = None
    if explain and solution.jobs:
        extra["explanation"] = plan_report.explain(_find_job(solution, explain), solution, evidence)

    if format is Format.json:
        emit_json(_as_json(solution) | extra)
    elif format is Format.csv:
        emit(_as_csv(solution))
        for remark in closing:
            say(remark)
    elif explain:
        emit("".join(f"{line}\n" for line in (*extra.get("explanation", ()), *closing)))
    else:
        write = plan_report.as_markdown if format is Format.markdown else plan_report.as_text
        emit(write(plan_report.sections(solution), [*plan_report.remarks(solution), *closing]))
    if format is not Format.json:
        report(solution.problems)
    if has_errors(solution.problems):
        raise typer.Exit(1)


def _as_json(solution: Solution) -> dict[str, Any]:
    jobs: list[dict[str, Any]] = [
        {**job.to_json(), "command": first_command(solution, job)} for job in solution
    ]
    efficiencies, total = scaling_efficiencies(solution.jobs), spend(solution.jobs)
    for job in jobs:
        if job["speed"]:
            job["speed"]["scaling_efficiency"] = round(efficiencies[job["name"]], 4)
    return {
        "jobs": jobs,
        "after": [job.to_json() for job in solution.after_jobs],
        "problems": [problem.to_json() for problem in solution.problems],
        "runs": [
            {"name": run.last.run, "jobs": [job.name for job in run.jobs], **run.to_json()}
            for run in spend_by_run(solution.jobs)
        ],
        "total": total and total.to_json(),
    }


def _as_csv(solution: Solution) -> str:
    parts = [(part, key) for part, keys in _CSV_PARTS.items() for key in (*keys, "basis")]
    axes = [key for key in plan_report.swept_keys(solution) if key not in BATCH_AND_RATE]
    titles = [f"{part}_basis" if key == "basis" else key for part, key in parts]
    rows: list[list[Any]] = [[*_CSV_JOB, *titles, *(f"sweep_{key}" for key in axes)]]
    for job in _as_json(solution)["jobs"]:
        values = [*map(job.get, _CSV_JOB), *((job[part] or {}).get(key) for part, key in parts)]
        rows.append([*values, *map(job["sweep"].get, axes)])
    return csv_text(rows)


def _find_job(solution: Solution, name: str) -> Job:
    """Find a job by its whole name, or by a part that is in only one job's name."""
    jobs = {job.name: job for job in solution}
    matches = [name] if name in jobs else [whole for whole in jobs if name in whole]
    if len(matches) > 1:
        hint = f"choose one, such as {listing(matches[:3])}"
        raise usage_error(f"{quoted(name)} is part of {len(matches)} jobs' names", hint)
    if not matches:
        guess = closest(name, jobs)
        hint = f"did you mean {guess}?" if guess else "`jobmatrix plan` lists the names"
        raise usage_error(f"no job is called {quoted(name)}", hint)
    return jobs[matches[0]]


def _deadline_advice(cheapest: Spend, safe: Spend | None, deadline_min: int) -> str:
    advice = f"The cheapest run within {as_words(deadline_min)} is {run_words(cheapest)}."
    if safe is not cheapest:
        advice += " The slow end of its range misses the deadline"
        advice += f"; {run_words(safe)}, is safe." if safe else "."
    return advice


def _deadline_missed(fastest: Spend | None, deadline_min: int) -> Problem:
    if fastest:
        message = f"no run ends within {as_words(deadline_min)}"
        hint = f"the fastest is {run_words(fastest)}; try more with --nodes"
    else:
        message = (
            "--deadline needs a run that has every phase, fits, and has an estimate of its hours"
        )
        hint = "give the spec a model, and every phase steps or tokens"
    return Problem("deadline", "error", message, hint=hint)


def _suggest(solution: Solution, evidence: Evidence, format: Format) -> None:
    groups: dict[tuple[str, int], list[SearchSpace]] = {}
    for request in expand(solution.spec):
        if request.phase.selected and not request.phase.weak:
            groups.setdefault((request.phase.name, request.batch), []).append(request.space)
    found: dict[tuple[str, int], list[dict[str, Any]]] = {group: [] for group in groups}
    for (phase, asked), spaces in groups.items():
        length = spaces[0].setup.seq_len if spaces[0].in_tokens else None
        for batch, micro_batch in suggest_batches(spaces, evidence).items():
            row = {"phase": phase, "asked": asked, "global_batch": batch}
            tokens = {"global_batch_tokens": length and length * batch}
            found[phase, asked].append(row | tokens | {"smallest_micro_batch": micro_batch})
    if format is Format.json:
        suggestions = [row for rows in found.values() for row in rows]
        emit_json(_as_json(solution) | {"suggestions": suggestions})
    else:
        tables = [plan_report.suggestion_text(*group, rows) for group, rows in found.items()]
        emit("\n".join(tables) or "Under weak scaling every node count divides.\n")
    if not all(found.values()):
        raise typer.Exit(1)


def _pin(solution: Solution) -> None:
    spec = solution.spec
    if spec.path is None:
        hint = f"make it your own first: jobmatrix init {spec.name} -o {spec.name}.yaml"
        raise usage_error("--pin writes to a spec file, not a workload", hint)
    if pins := new_pins(solution):
        write_file(spec.path, pinned_spec(spec.path, pins))
    say(f"added {count(len(pins), 'pin')} to {spec.path}" if pins else "nothing is left to pin")
