"""`jobmatrix submit`: solve a spec, and hand its jobs to the runner."""

import os
import shlex
import sys
from contextlib import redirect_stdout
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from matrix.api import launchable
from matrix.cli import selection as flags
from matrix.cli.options import usage_error
from matrix.cli.output import emit, emit_json, report
from matrix.cli.smoke import follow_smoke, solve_smoke
from matrix.cli.submissions import runner_errors
from matrix.cli.watching import follow_with_bars
from matrix.plan.solver.smoke import SmokeTest
from matrix.plan.solver.solution import Solution
from matrix.run.launch.moving import solve_remainder
from matrix.run.runner import commands
from matrix.run.runner.backends.registry import BACKENDS
from matrix.run.runner.directories import resumed_destination, smoke_destination
from matrix.run.runner.follow import follow
from matrix.run.runner.job import Job
from matrix.run.runner.resume import LayoutRefused
from matrix.run.runner.scripts import read_job
from matrix.run.runner.submit import Submitter, accepts_changes
from matrix.run.targets.backends import HANDOVERS, Launched
from matrix.text.problem import NoSolution

On = Annotated[
    flags.Backend | None,
    typer.Option(
        help="Where the jobs run. Default: slurm, or kubernetes if the spec has that section and "
        "no slurm. A resume stays where it ran."
    ),
]


class Format(str, Enum):
    text = "text"
    json = "json"


def submit(
    spec: flags.SpecArgument,
    on: On = None,
    wait: Annotated[
        bool,
        typer.Option(
            "--wait", help="Follow the jobs, and exit 0 only if all finish. Ctrl-C cancels them."
        ),
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print what would be submitted, and stop.")
    ] = False,
    smoke: Annotated[
        bool,
        typer.Option(
            "--smoke",
            help="Run each distinct job for a few steps, apart from any real run, and say whether "
            "it starts, fits, saves, resumes and has the planned batch.",
        ),
    ] = False,
    resume: Annotated[
        str,
        typer.Option(
            metavar="SUBMISSION",
            show_default=False,
            help="Continue this earlier submission from its checkpoints. "
            "With --nodes, continue it on another node count.",
        ),
    ] = "",
    accept_changes: Annotated[
        bool,
        typer.Option(
            "--accept-changes",
            help="Resume although a training setting was edited.",
        ),
    ] = False,
    format: Annotated[Format, typer.Option(help="How to print the jobs' ids.")] = Format.text,
    nodes: flags.Nodes = None,
    node_type: flags.NodeTypes = None,
    phase: flags.Phases = None,
    global_batch: flags.Batches = None,
    lr: flags.Rates = None,
    only: flags.Only = None,
    skip_infeasible: flags.SkipInfeasible = False,
    candidates: flags.Candidates = None,
) -> None:
    """Solve a spec and run its jobs, on a cluster or on this machine.

    Example: jobmatrix submit pretrain.yaml --nodes 8 --wait
    """
    chosen = flags.Selection(
        spec, nodes, node_type, phase, global_batch, lr, only, skip_infeasible, candidates
    )
    if smoke and (resume or candidates):
        raise usage_error("--smoke makes new short jobs, so it takes no --resume or --candidates")
    with runner_errors():
        loaded, evidence = chosen.load(on.value if on else commands.last_backend(resume))
        tests: list[SmokeTest] = []

        def prepared(solution: Solution) -> Submitter:
            if smoke:
                solution, tests[:] = solve_smoke(solution, evidence)
            else:
                solution = launchable(solution)
            jobs = runner_jobs(solution)
            submitter = commands.submitter_for(BACKENDS[loaded.backend])(
                BACKENDS[loaded.backend],
                smoke_destination(jobs[0]) if smoke else commands.destination_for(jobs[0], resume),
                jobs,
                accept=accept_changes or accepts_changes(os.environ),
                writes=not dry_run,
            )
            submitter.prepare()
            report(solution.problems)
            return submitter

        try:
            submitter = prepared(chosen.solve(loaded, evidence, lambda _: ()))
        except (LayoutRefused, NoSolution):
            # The best layout on the new nodes need not be one that can load the checkpoint.
            folder = commands.reachable(Path(resume).absolute())
            moved = resume and solve_remainder(loaded, evidence, resumed_destination(folder))
            if not moved:
                raise
            submitter = prepared(moved)
        if dry_run:
            _show(submitter, format)
            return

        as_json = format is Format.json
        if smoke:
            submitted = commands.submit_matrix(submitter, quietly=True)
            raise typer.Exit(follow_smoke(submitted, tests, as_json=as_json))
        command = ["jobmatrix", "submit", spec, *chosen.flags(loaded)]
        submitted = commands.submit_matrix(submitter, command, quietly=as_json)
        if as_json:
            ids = [{"name": each.name, "id": each.job_id} for each in submitted.receipts]
            emit_json({"submission": str(submitted.submission.original), "jobs": ids})
        if wait:
            # With a selection, `report` would look for other jobs than these.
            report_arguments = "" if chosen.flags(loaded) else f" --spec {shlex.quote(spec)}"
            with redirect_stdout(sys.stderr if as_json else sys.stdout):
                follower = follow_with_bars if sys.stdout.isatty() else follow
                raise typer.Exit(commands.wait_for(submitted, report_arguments, follower))


def runner_jobs(solution: Solution) -> list[Job]:
    """Turn solved jobs into the runner's, through the same scripts that `render` writes."""
    matrix, handover = Launched.of(solution), HANDOVERS[solution.spec.backend]
    return [
        read_job(
            job.name,
            f"#!/bin/bash\n{handover.script(matrix, job)}",
            job.needs or "",
            handover.options(matrix, job),
        )
        for job in matrix.jobs
    ]


def _show(submitter: Submitter, format: Format) -> None:
    orders = submitter.planned()
    if format is Format.json:
        jobs = [{"name": each.job.name, "id": None, "script": each.job.script} for each in orders]
        emit_json({"submission": str(submitter.submission.original), "jobs": jobs})
    else:
        emit("\n".join(f"{submitter.backend.describe(o)}\n{o.job.script}" for o in orders))
