"""Compare a run with the recorded ones, and decide what of it to record."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from time import time

from matrix.core.setup import Setup
from matrix.plan.estimate.speed import speed_at
from matrix.plan.measurements.evidence import FIGURES, Evidence, Record, Run
from matrix.plan.measurements.file import Update
from matrix.plan.spec.types import Spec
from matrix.run.logs.diagnosis import Diagnosis
from matrix.run.logs.jobs import LoggedJob, SpecJobs
from matrix.run.logs.log import plausible, significant
from matrix.run.logs.oom import NOTABLE_SHARE, other_gpu
from matrix.text.numbers import amount, as_size, parse_decimal
from matrix.text.problem import Problem
from matrix.text.wording import count, listing, quoted


def parse_percentage(text: str) -> float:
    """Read a percentage as a fraction: `10%` is 0.1. Raises ValueError with the reason."""
    percent = parse_decimal(text.strip().removesuffix("%"))
    if percent < 0:
        raise ValueError(f"{quoted(text)} is below 0")
    if 0 < percent < 1 and "%" not in text:
        raise ValueError(f"{quoted(text)} may mean {percent}% or {percent.scaleb(2):f}%")
    return float(percent) / 100


def history(job: LoggedJob, jobs: SpecJobs) -> list[Run]:
    """The recorded runs of this setup and sweep point, oldest first.

    A learning rate that the spec no longer has was changed, not swept, so its runs still count.
    """
    return [
        run
        for run in jobs.evidence.history(job.key)
        if (run.sweep or "") == job.sweep
        and (run.lr == job.lr or run.lr not in jobs.learning_rates)
    ]


def step_times(runs: Sequence[Run]) -> list[float]:
    return [run.step_s for run in runs if run.step_s and run.is_sound]


def slowdown(step_s: float, recorded_s: float) -> float:
    # To the precision of the file, so that no log is slower than itself.
    return round(step_s / recorded_s - 1, 5) + 0.0  # adding 0.0 turns -0.0 into 0.0


def compared_with_records(run: Diagnosis, jobs: SpecJobs) -> Diagnosis:
    """Add to the speed how it compares with the job's last record, and with its best."""
    times = step_times(history(run.job, jobs)) if run.job else []
    if not (run.speed and run.step_s and times):
        return run
    change, drift = slowdown(run.step_s, times[-1]), slowdown(run.step_s, min(times))
    words = f"{abs(change):.1%} {'slower' if change > 0 else 'faster'} than"
    advice = [f"{words if round(change, 3) else 'level with'} its record of {amount(times[-1])} s"]
    if drift > max(change, 0.001):
        advice.append(f"{drift:.1%} slower than the best of {len(times)}, {amount(min(times))} s")
    figures = {
        **run.speed.figures,
        "recorded_step_s": times[-1],
        "slowdown": change,
        "drift": drift,
    }
    return replace(
        run, speed=replace(run.speed, figures=figures, advice=(*run.speed.advice, *advice))
    )


def mfu(setup: Setup | None, step_s: float | None) -> float | None:
    if not (setup and step_s):
        return None
    return speed_at(setup, step_s, None, None, error=0, basis="measured").mfu


def impossibility(run: Diagnosis, setup: Setup | None) -> str:
    """What the log shows that cannot be true of its job, if anything."""
    if not run.job:
        return ""
    key = run.job.key
    if run.out_of_memory and (other := other_gpu(run.out_of_memory, key)):
        return f"it ran on another GPU: {other}"
    peak_gib = max(run.memory.figures.values()) if run.memory else 0
    if peak_gib > (1 + NOTABLE_SHARE) * (capacity_gib := key.memory_mib / 1024):
        peak, capacity = as_size(peak_gib), as_size(capacity_gib)
        return f"its peak of {peak} is more than {key.gpu} has, {capacity}"
    if run.step_s and (share := mfu(setup, run.step_s) or 0) > 1:
        return f"{amount(run.step_s)} s a step would be an MFU of {share:,.0%} on its GPUs"
    return ""


def check_runs(
    runs: Sequence[Diagnosis], jobs: SpecJobs, most_slowdown: float | None, *, record: bool
) -> tuple[list[Record], list[Problem]]:
    """Select the runs to record, and say what is wrong with the others."""
    records: list[Record] = []
    problems: list[Problem] = []
    for run in runs:
        if run.job is None or not (record or most_slowdown is not None):
            continue
        if why := impossibility(run, jobs.setup(run.job.key)):
            message = f"not {'recorded' if record else 'compared'}: {why}"
            hint = "check that the log is this job's, and that a step is a whole optimizer step"
            problems.append(run.problem("record", message, hint=hint))
            continue
        if most_slowdown is not None:
            problems += filter(None, [_check_slowdown(run, most_slowdown)])
            if is_slow(run, most_slowdown):
                continue
        outcome = _to_record(run, run.job, jobs) if record else None
        if isinstance(outcome, Record):
            records.append(outcome)
        elif outcome:
            problems.append(outcome)
    return records, problems


def is_slow(run: Diagnosis, most: float) -> bool:
    """Whether a run exceeds --max-slowdown. Such a run is not recorded, or a retry would pass."""
    is_sound = Run(status=run.status).is_sound
    return is_sound and bool(run.speed and run.speed.figures.get("slowdown", 0) > most)


def _check_slowdown(run: Diagnosis, most: float) -> Problem | None:
    """Apply --max-slowdown. A run that failed, or that shows no step time, does not pass."""
    if run.failures or (run.status != "completed" and "cancelled" in run.log.attempt.failures):
        line = run.failures[0].line if run.failures else None
        return run.problem("slowdown", f"{run.name}: {run.status}: {run.reason}", line)
    if not (run.speed and run.step_s):
        return run.problem("slowdown", f"{run.name} shows no step time at its batch")
    figures, line, allowed = run.speed.figures, run.speed.line, f"{most * 100:g}% is allowed"
    if "slowdown" not in figures:
        problem = run.problem("slowdown", f"{run.name} has no record to compare with yet", line)
        return replace(problem, severity="note")
    if figures["slowdown"] > most:
        message = f"{run.name} is {figures['slowdown']:.1%} slower than its record; {allowed}"
        hint = (
            f"{amount(run.step_s)} s a step against {amount(figures['recorded_step_s'])} s;"
            " to accept it, use --record without --max-slowdown"
        )
        return run.problem("slowdown", message, line, hint)
    if figures["drift"] > most:
        message = f"{run.name} has drifted to {figures['drift']:.1%} slower than its best run"
        hint = "each run passed against the one before; `jobmatrix report --format json` lists them"
        return replace(run.problem("drift", message, line, hint), severity="warning")
    return None


def _to_record(run: Diagnosis, job: LoggedJob, jobs: SpecJobs) -> Record | Problem:
    """Make the run's record, or say why it has none."""
    figures, progress, hint = _figures(run), run.progress, ""
    if run.mismatches:
        reason = "it did not run the job that was solved"
    elif not (figures or run.failures or run.status == "completed"):
        reason = "it shows no step time at the job's batch, no peak memory and no outcome"
    elif hint := jobs.difference(job.key):
        reason = f"{jobs.spec.name} no longer has a job like {job.name}"
    else:
        started = datetime.fromtimestamp(run.log.attempts[0].started_s or time(), timezone.utc)
        loss = progress.final_loss if progress else None
        past = Run(
            date=f"{started:%Y-%m-%dT%H:%M:%SZ}",
            status=run.status,
            cause=run.failures[0].kind if run.failures else None,
            step_s=figures.get("step_s"),
            loss=loss and significant(loss),
            steps=progress.step if progress else None,
            lr=job.lr,
            sweep=job.sweep or None,
            log=run.log.checksum,
        )
        return Record(
            job=job.name,
            key=job.key,
            out_of_memory=bool(run.out_of_memory),
            runs=(past,),
            **(figures if past.is_sound else {}),
        )
    return replace(run.problem("record", f"not recorded: {reason}", hint=hint), severity="warning")


def _figures(run: Diagnosis) -> dict[str, float]:
    figures = plausible(
        {
            name: significant(value) if name == "step_s" else round(value, 3)
            for finding in filter(None, (run.own_speed, run.memory))
            for name, value in finding.figures.items()
            if name in FIGURES
        }
    )
    return {n: v for n, v in figures.items() if n != "spread" or "step_s" in figures}


def describe_update(update: Update, spec: Spec, path: Path) -> Iterator[str]:
    """Say what was recorded, and what a job that ran out of memory gets from now on."""
    jobs = SpecJobs(spec, Evidence(update.records))
    for record, is_new in update.runs:
        done = "recorded" if is_new else "already recorded"
        yield f"{done} in {path}: {record.job}, {_describe_record(record)}"
        if record.out_of_memory:
            yield f"      = {_after_out_of_memory(record, jobs)}"


def _describe_record(record: Record) -> str:
    if record.out_of_memory:
        return f"out of memory at micro batch {record.key.micro_batch:,}"
    if not record.figures:
        return f"{record.runs[-1].status}, in its history only"
    return f"{record.step_s:.4g} s a step" if record.step_s else "its peak memory"


def _after_out_of_memory(record: Record, jobs: SpecJobs) -> str:
    """Say how the spec solves a job now that it is recorded as out of memory."""
    new = jobs.successor(record.key)
    if new is None:
        return "the spec now gives no such job; if it is still wanted, `jobmatrix plan` says why"
    steps = count(new.gradient_steps, "gradient step")
    layout = [f"{key} {now}" for key, now in new.layout.items() if now != record.key.layout[key]]
    changes = listing([f"micro batch {new.micro_batch:,}", steps, *layout], "and")
    instead = "instead, let the solver change the layout: " if layout else ""
    return f"{instead}render the spec again, and the job gets {changes}"
