"""`jobmatrix tune`: measure a spec's layouts in short trials, and pin the fastest."""

import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated

import typer

from matrix.api import launchable
from matrix.cli import selection as flags
from matrix.cli import tune_report
from matrix.cli.files import locked, write_file
from matrix.cli.options import usage_error
from matrix.cli.output import emit, emit_json, report, say
from matrix.cli.submissions import runner_errors
from matrix.cli.submit import Format, On, runner_jobs
from matrix.cli.tune_loop import Tuner
from matrix.cli.tune_queue import TrialQueue
from matrix.plan.measurements.evidence import Evidence
from matrix.plan.solver.pins import new_pins, pinned_spec
from matrix.plan.solver.short_runs import short_runs
from matrix.plan.solver.solution import Solution
from matrix.plan.spec.load import parse_spec
from matrix.plan.tuning.jobs import FEWEST_STEPS, JobGroup, job_groups
from matrix.plan.tuning.progress import Progress
from matrix.run.runner.backends.registry import BACKENDS
from matrix.text.problem import JobmatrixError, Location, Problem, has_errors
from matrix.text.source import decode_source
from matrix.text.wording import count, some


def tune(
    spec: flags.SpecArgument,
    on: On = None,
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
    everything = job_groups(solution)
    groups = [group for group in everything if len(group.candidates) > 1]

    # One trial for each group shows what they will cost, and whether they can be launched at all.
    wanted = [group.trial(group.candidates[0], 1, steps) for group in groups]
    samples = short_runs(solution, wanted, evidence)
    if groups or has_errors(samples.problems):
        samples = launchable(samples)
    notes = [*samples.problems, *_nothing_to_tune([g for g in everything if g not in groups])]
    report(notes)
    costs = [
        tune_report.Cost.of(Progress(group, evidence, trials), sample, solution)
        for group, sample in zip(groups, samples, strict=True)
    ]
    as_json = format is Format.json
    if costs:
        _show([*tune_report.cost_lines(costs), *([] if dry_run else [""])], aside=as_json)

    results: list[Progress] = []
    problems: list[Problem] = []
    if groups and loaded.path and not dry_run:
        busy = "another `jobmatrix tune` is at work on this spec"
        with runner_errors(), locked(loaded.path, wait_s=0, busy=busy), _interruptible():
            backend = BACKENDS[loaded.backend]
            at_once = parallel or (None if backend.keeps_apart(runner_jobs(samples)[0]) else 1)
            queue = TrialQueue(backend, loaded.path)
            tuner = Tuner(
                solution, groups, evidence, queue, most_trials=trials, steps=steps, at_once=at_once
            )
            results = tuner.run()
            if not as_json:
                for progress in results:
                    _show(["", *tune_report.result_lines(progress, solution)])
                _show([*tune_report.total_lines(results, solution), ""])
            problems = [*tuner.problems(), *_pin(results, solution, chosen, tuner.evidence)]
    if as_json:
        emit_json(
            {
                "costs": [cost.to_json() for cost in costs],
                "results": [tune_report.result_json(each, solution) for each in results],
                "problems": [problem.to_json() for problem in (*notes, *problems)],
            }
        )
    if problems:
        raise JobmatrixError(*problems)


def _show(lines: Sequence[str], *, aside: bool = False) -> None:
    """Print lines as a result, or `aside` as messages."""
    for line in lines:
        say(line) if aside else emit(f"{line}\n")


def _nothing_to_tune(groups: Sequence[JobGroup]) -> Iterator[Problem]:
    if names := [job.name for group in groups for job in group.jobs]:
        message = f"nothing to tune in {some(names)}: only one layout and micro batch is possible"
        hint = "set keys of the layout to auto, leave micro_batch open, or delete the job's pin"
        yield Problem("tune", "note", message, hint=hint)


@contextmanager
def _interruptible() -> Iterator[None]:
    """Take SIGTERM as Ctrl-C, and say after either how to go on."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        say("Cancelled the running trials. The others are recorded: the same command goes on.")
        raise
    finally:
        signal.signal(signal.SIGTERM, before)


def _pin(
    results: Sequence[Progress], solution: Solution, chosen: flags.Selection, evidence: Evidence
) -> list[Problem]:
    """Write the winners into the spec, unless it would then not give them. Returns why not."""
    path = solution.spec.path
    assert path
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
    solved = {(job.phase, job.run): job.setup for job in after}
    if lost := [job.name for job in winners if solved.get((job.phase, job.run)) != job.setup]:
        message = f"nothing was pinned, since {some(lost)} would not get the winner"
        hint = "if the spec has changed meanwhile, run tune again; the trials are recorded"
        errors = [problem for problem in after.problems if problem.severity == "error"]
        return [Problem("tune", "error", message, Location(str(path)), hint=hint), *errors]
    write_file(path, data)
    say(f"added {count(len(pins), 'pin')} to {path}")
    return []
