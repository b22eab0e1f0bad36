"""`jobmatrix tune`: measure a spec's layouts in short trials, and pin the fastest."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from matrix.api import launchable
from matrix.cli import selection as flags
from matrix.cli import tune_report
from matrix.cli.files import locked, write_file
from matrix.cli.log_files import add_records
from matrix.cli.options import usage_error
from matrix.cli.output import emit, emit_json, report, say
from matrix.cli.submissions import runner_errors
from matrix.cli.submit import Format, runner_jobs
from matrix.plan.measurements.evidence import Evidence
from matrix.plan.measurements.key import SetupKey
from matrix.plan.solver.pins import new_pins, pinned_spec
from matrix.plan.solver.short_runs import short_runs
from matrix.plan.solver.solution import Solution
from matrix.plan.spec.load import parse_spec
from matrix.plan.tuning.cost import check_budget, trials_cost
from matrix.plan.tuning.jobs import FEWEST_STEPS, explain_limits, job_groups
from matrix.plan.tuning.progress import Progress
from matrix.run.runner.backends.registry import BACKENDS
from matrix.run.runner.system import sigterm_as_ctrl_c
from matrix.run.tuning.queue import TrialQueue
from matrix.run.tuning.tuner import Tuner
from matrix.text.problem import JobmatrixError, Location, Problem, has_errors
from matrix.text.source import decode_source
from matrix.text.wording import count, some


def tune(
    spec: flags.SpecArgument,
    on: Annotated[
        flags.Backend | None, typer.Option(help="Where the trials run. Default: as the spec says.")
    ] = None,
    trials: Annotated[
        int,
        typer.Option(metavar="N", min=1, help="The most trials for a job, recorded ones included."),
    ] = 8,
    steps: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=FEWEST_STEPS,
            help="A trial's steps. Default: 30, or as few as 10 if a step is long.",
        ),
    ] = None,
    parallel: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="The most trials to queue at a time.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what the trials would cost, and stop.")
    ] = False,
    format: Annotated[Format, typer.Option(help="How to print the results.")] = Format.text,
    nodes: flags.Nodes = None,
    node_type: flags.NodeTypes = None,
    phase: flags.Phases = None,
    global_batch: flags.Batches = None,
    only: flags.Only = None,
    skip_infeasible: flags.SkipInfeasible = False,
) -> None:
    """Find each job's fastest layout by short trials, and pin it in the spec.

    Every trial is recorded beside the spec. After Ctrl-C, the same command goes on.

    Example: jobmatrix tune pretrain.yaml --nodes 16 --dry-run
    """
    chosen = flags.Selection(
        spec, nodes, node_type, phase, global_batch, None, only, skip_infeasible, None
    )
    loaded, evidence = chosen.load(on.value if on else None)
    if not (loaded.path or dry_run):
        hint = f"make it your own first: jobmatrix init {spec} -o {spec}.yaml"
        raise usage_error("tune writes to a spec file, not a workload", hint)
    solution = chosen.solve(loaded, evidence, lambda _: ())
    all_groups = job_groups(solution)
    groups = [group for group in all_groups if len(group.candidates) > 1]

    # One trial for each group shows what they will cost, and whether they can be launched at all.
    wanted = [group.trial(group.candidates[0], 1, steps) for group in groups]
    samples = short_runs(solution, wanted, evidence)
    if groups or has_errors(samples.problems):
        samples = launchable(samples)
    notes = [*samples.problems, *explain_limits(all_groups)]
    report(notes)
    costs = [
        trials_cost(Progress(group, evidence, trials), sample)
        for group, sample in zip(groups, samples, strict=True)
    ]
    as_json = format is Format.json
    _show(tune_report.cost_lines(costs), as_messages=as_json)

    results: list[Progress] = []
    problems = check_budget(loaded, costs)
    if groups and loaded.path and not (dry_run or problems):
        path, backend = loaded.path, BACKENDS[loaded.backend]
        pinned_spec(path, new_pins(solution))  # a spec that cannot take pins fails before any trial
        is_timed_apart = backend.keeps_apart(runner_jobs(samples)[0])
        busy = "another `jobmatrix tune` is at work on this spec"
        with runner_errors(), locked(path, wait_s=0, busy=busy), _interruptible():
            tuner = Tuner(
                solution=solution,
                groups=groups,
                evidence=evidence,
                queue=TrialQueue(backend, path),
                most_trials=trials,
                steps=steps,
                most_at_once=parallel or (None if is_timed_apart else 1),
                prepare=lambda trial: runner_jobs(launchable(trial))[0],
                record=lambda records: add_records(path, records).records,
                say=say,
            )
            say("")
            results = tuner.run()
            if not as_json:
                _show(tune_report.result_lines(results))
            problems = [*tuner.problems(), *_pin(path, results, solution, chosen, tuner.evidence)]
    if as_json:
        emit_json(
            {
                "costs": [cost.to_json() for cost in costs],
                "results": [tune_report.result_json(progress) for progress in results],
                "problems": [problem.to_json() for problem in (*notes, *problems)],
            }
        )
    if problems:
        raise JobmatrixError(*problems)


def _show(lines: Sequence[str], *, as_messages: bool = False) -> None:
    for line in lines:
        if as_messages:
            say(line)
        else:
            emit(f"{line}\n")


@contextmanager
def _interruptible() -> Iterator[None]:
    """Take SIGTERM as Ctrl-C, and say after either how to go on."""
    with sigterm_as_ctrl_c():
        try:
            yield
        except KeyboardInterrupt:
            say("Cancelled the running trials. The others are recorded: the same command goes on.")
            raise


def _pin(
    path: Path,
    results: Sequence[Progress],
    solution: Solution,
    chosen: flags.Selection,
    evidence: Evidence,
) -> list[Problem]:
    """Pin the winners in the spec. If its jobs would then not get them, return errors instead."""
    # The time limit stays open, so that it follows the measurements and the phase's length.
    winners = [
        replace(job, setup=progress.winner.setup, time_limit_min=None)
        for progress in results
        if progress.winner
        for job in progress.group.jobs
    ]
    if not winners:
        return []
    pins = new_pins(replace(solution, jobs=tuple(winners)))
    data = pinned_spec(path, pins)
    pinned = parse_spec(decode_source(str(path), data), path, solution.spec.backend)
    after = chosen.solve(chosen.narrow(pinned), evidence, lambda _: ())
    # Keys, since the setups of two readings of a spec differ in the identity of their trainer.
    solved = {(job.phase, job.run, SetupKey.of(job.setup)) for job in after}
    if lost := [j.name for j in winners if (j.phase, j.run, SetupKey.of(j.setup)) not in solved]:
        message = f"nothing was pinned, since {some(lost)} would not get the winner"
        hint = "if the spec has changed meanwhile, run tune again; the trials are recorded"
        errors = [problem for problem in after.problems if problem.severity == "error"]
        return [Problem("tune", "error", message, Location(str(path)), hint=hint), *errors]
    write_file(path, data)
    say(f"added {count(len(pins), 'pin')} to {path}")
    return []
