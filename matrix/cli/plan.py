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
_CSV_ESTIMATES = {
    "memory": ("verdict", "total_gib", "capacity_gib", "max_micro_batch"),
    "speed": (
        *("step_s", "tokens_per_s", "samples_per_s", "mfu", "scaling_efficiency"),
        *("hours", "gpu_hours", "cost", "error"),
    ),
}
# Each of these flags replaces the plan with something else, to which the listed ones do not apply.
_CONFLICTS = {
    "--candidates": ("--pin", "--deadline", "--plot"),
    "--explain": ("--format csv", "--format markdown"),
    "--suggest-batch": (
        *("--pin", "--deadline", "--plot", "--explain"),
        *("--format csv", "--format markdown"),
    ),
}


class Format(str, Enum):
    table = "table"
    json = "json"
    csv = "csv"
    markdown = "markdown"


def plan(
    spec: flags.SpecArgument,
    format: Annotated[Format, typer.Option(help="How to print the plan.")] = Format.table,
    on: Annotated[
        flags.Backend | None,
        typer.Option(help="The back end whose restarts and time limits apply."),
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Draw the time, GPU-hours, learning rate and batch, in a .png or .svg file.",
        ),
    ] = None,
    deadline: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="Name the cheapest run that ends within this time, such as 30d."
        ),
    ] = None,
    explain: Annotated[
        str | None,
        typer.Option(
            metavar="JOB",
            help="Show how one job's layout and estimates come about. "
            "Give its name, a part of its name, or its phase.",
        ),
    ] = None,
    suggest_batch: Annotated[
        bool,
        typer.Option(
            "--suggest-batch", help="List global batches near yours that work on every node count."
        ),
    ] = False,
    pin: Annotated[
        bool,
        typer.Option(
            "--pin",
            help="Write the chosen layouts, micro batches and time limits into the spec, "
            "so that an upgrade cannot change them.",
        ),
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
    given = {
        "--candidates": candidates,
        "--deadline": deadline,
        "--explain": explain,
        f"--format {format.value}": True,
        "--pin": pin,
        "--plot": plot,
        "--suggest-batch": suggest_batch,
    }
    _refuse_conflicts({flag for flag, value in given.items() if value})
    deadline_min = None if deadline is None else parse_flag("--deadline", deadline, parse_minutes)
    chosen = flags.Selection(
        spec, nodes, node_type, phase, global_batch, lr, only, skip_infeasible, candidates
    )
    loaded, evidence = chosen.load(on.value if on else None)
    solution = chosen.solve(loaded, evidence, gitlab.check_if_used)
    if suggest_batch:
        _suggest(solution, evidence, format)
        return
    if plot and not has_errors(solution.problems):
        write_file(plot, plan_plot.draw(solution, plot))
        say(f"wrote {plot}")
    if pin and not has_errors(solution.problems):
        _pin(solution)

    extra: dict[str, Any] = {}  # further keys of the JSON
    closing: list[str] = []  # sentences that end the other formats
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


def _refuse_conflicts(given: set[str]) -> None:
    for flag, others in _CONFLICTS.items():
        for other in others:
            if flag in given and other in given:
                raise usage_error(f"{other} cannot be combined with {flag}")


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
    """Flatten the jobs of the JSON into a row each."""
    estimates = [(part, key) for part, keys in _CSV_ESTIMATES.items() for key in (*keys, "basis")]
    swept = [key for key in plan_report.swept_keys(solution) if key not in BATCH_AND_RATE]
    titles = [f"{part}_basis" if key == "basis" else key for part, key in estimates]
    rows: list[list[Any]] = [[*_CSV_JOB, *titles, *(f"sweep_{key}" for key in swept)]]
    for job in _as_json(solution)["jobs"]:
        row = [job.get(key) for key in _CSV_JOB]
        row += [job[part].get(key) if job[part] else None for part, key in estimates]
        row += [job["sweep"].get(key) for key in swept]
        rows.append(row)
    return csv_text(rows)


def _find_job(solution: Solution, name: str) -> Job:
    """Find the one job that has this name, or else this phase, or else this part of a name."""
    jobs = {job.name: job for job in solution}
    if name in jobs:
        return jobs[name]
    in_phase = [job.name for job in solution if job.phase == name]
    matches = in_phase or [whole for whole in jobs if name in whole]
    if len(matches) == 1:
        return jobs[matches[0]]
    if matches:
        hint = f"choose one, such as {listing(matches[:3])}"
        raise usage_error(f"{quoted(name)} matches {len(matches)} jobs", hint)
    if any(name in job.name for job in solution.after_jobs):
        message = f"{quoted(name)} runs after a phase, so it has no layout or estimate to explain"
        raise usage_error(message, "name a training job")
    guess = closest(name, jobs)
    hint = f"did you mean {guess}?" if guess else "`jobmatrix plan` lists the names"
    raise usage_error(f"no job is called {quoted(name)}", hint)


def _deadline_advice(cheapest: Spend, safe: Spend | None, deadline_min: int) -> str:
    """Name the cheapest run, and a safer one if its slow end would miss the deadline."""
    advice = f"The cheapest run within {as_words(deadline_min)} is {run_words(cheapest)}."
    if safe is not cheapest:
        advice += " The slow end of its range misses the deadline."
        advice += f" The cheapest that is safe is {run_words(safe)}." if safe else ""
    return advice


def _deadline_missed(fastest: Spend | None, deadline_min: int) -> Problem:
    """Report that no run meets the deadline, or that none can be timed."""
    if fastest:
        message = f"no run ends within {as_words(deadline_min)}"
        hint = f"the fastest is {run_words(fastest)}; try more nodes with --nodes"
    else:
        message = (
            "--deadline needs a run that has every phase, fits, and has an estimate of its hours"
        )
        hint = "give the spec a model, and every phase steps or tokens"
    return Problem("deadline", "error", message, hint=hint)


def _suggest(solution: Solution, evidence: Evidence, format: Format) -> None:
    """Print the batches near each phase's that work on every node count. Exit with 1 if none."""
    groups: dict[tuple[str, int], list[SearchSpace]] = {}
    for request in expand(solution.spec):
        if request.phase.selected and not request.phase.weak:
            groups.setdefault((request.phase.name, request.batch), []).append(request.space)
    found: dict[tuple[str, int], list[dict[str, Any]]] = {group: [] for group in groups}
    for (phase, asked), spaces in groups.items():
        length = spaces[0].setup.seq_len if spaces[0].in_tokens else None
        for batch, micro_batch in suggest_batches(spaces, evidence).items():
            row = {
                "phase": phase,
                "asked": asked,
                "global_batch": batch,
                "global_batch_tokens": length * batch if length else None,
                "smallest_micro_batch": micro_batch,
            }
            found[phase, asked].append(row)
    if format is Format.json:
        suggestions = [row for rows in found.values() for row in rows]
        emit_json(_as_json(solution) | {"suggestions": suggestions})
    else:
        tables = [plan_report.suggestion_text(*group, rows) for group, rows in found.items()]
        emit("\n".join(tables) or "A per_gpu_batch works on every node count.\n")
    if not all(found.values()):
        raise typer.Exit(1)


def _pin(solution: Solution) -> None:
    """Append the solver's choices to the spec's file."""
    spec = solution.spec
    if spec.path is None:
        hint = f"make it your own first: jobmatrix init {spec.name} -o {spec.name}.yaml"
        raise usage_error("--pin writes to a spec file, not a workload", hint)
    if pins := new_pins(solution):
        write_file(spec.path, pinned_spec(spec.path, pins))
    say(f"added {count(len(pins), 'pin')} to {spec.path}" if pins else "nothing is left to pin")
