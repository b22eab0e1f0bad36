"""Make one result for each job from all of its logs, and report the jobs that went wrong."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from math import isclose
from pathlib import Path

from matrix.core.point import decode_point
from matrix.plan.estimate.speed import estimate_speed
from matrix.plan.measurements.evidence import Record, Run
from matrix.run.logs import recording
from matrix.run.logs.diagnosis import Diagnosis, last_step
from matrix.run.logs.jobs import LoggedJob, SpecJobs, catalog_setup
from matrix.run.logs.log import Finding, significant
from matrix.run.logs.pipeline import LOG_SUFFIX, job_in_file_name
from matrix.run.logs.status import LIVE
from matrix.text.problem import Location, Problem

_LR_ROUNDING = 1e-3  # a learning rate that is written for each replica may have been rounded


@dataclass(slots=True)
class JobResult:
    name: str
    status: str  # completed, failed, diverged, unfinished, missing, moved, or one of LIVE
    reason: str = ""
    job: LoggedJob | None = None
    runs: list[Diagnosis] = field(default_factory=list)  # its logs, the latest last
    step_s: float | None = None
    samples_per_s: float | None = None
    tokens_per_s: float | None = None
    mfu: float | None = None
    scaling_efficiency: float | None = None
    peak_memory_gib: float | None = None
    loss: float | None = None
    loss_deviation: float | None = None  # from the jobs that train the same
    steps: int | None = None
    last_step: int | None = None
    attempts: int | None = None
    gpu_hours: float | None = None
    gpu_hours_basis: str | None = None  # "clock", or "steps", which leaves out starting and saving
    estimated_step_s: float | None = None
    estimated_gpu_hours: float | None = None
    change: float | None = None  # of the step time, since the last recorded run
    drift: float | None = None  # since the best
    history: list[Run] = field(default_factory=list)
    earlier_phases: Hashable | None = None  # equal for runs that trained the same before this job

    @property
    def loss_curve(self) -> dict[int, float]:
        """The loss by step. Where two attempts ran a step, the later counts."""
        parts = [run.progress for run in self.runs if run.progress]
        points = {
            step: loss for part in parts for step, loss in (*part.curve.items(), *part.recent)
        }
        return dict(sorted(points.items()))

    def to_json(self) -> dict[str, object]:
        has_ended = self.runs and self.status not in LIVE
        job, cause = self.job, self.runs[-1].failures[:1] if has_ended else ()
        figures = {name: getattr(self, name) for name in _FIGURES}
        return {
            "name": self.name,
            "status": self.status,
            "cause": cause[0].kind if cause else None,
            "reason": self.reason or None,
            "node_type": job and job.key.node_type,
            "nodes": job and job.key.nodes,
            "gpus": job and job.key.gpus,
            "phase": (job and job.phase) or None,
            "global_batch": job and job.key.global_batch,
            "lr": job and job.lr,
            **{n: significant(v) if isinstance(v, float) else v for n, v in figures.items()},
            "sweep": decode_point(job.sweep if job else ""),
            "files": [run.log.file for run in self.runs],
            "history": [asdict(run) for run in self.history],
        }


_FIGURES = (
    *("step_s", "samples_per_s", "tokens_per_s", "mfu", "scaling_efficiency", "peak_memory_gib"),
    *("loss", "loss_deviation", "steps", "last_step", "attempts", "gpu_hours", "gpu_hours_basis"),
    *("estimated_step_s", "estimated_gpu_hours", "change", "drift"),
)


def job_results(runs: Sequence[Diagnosis], jobs: SpecJobs | None) -> list[JobResult]:
    """List the spec's jobs in its order, even those that left no log, and then any others."""
    named = {_name(run) for run in runs if _names_its_job(run)}
    by_job: dict[str, list[Diagnosis]] = defaultdict(list)
    # A copy of a log counts once.
    for run in {run.log.checksum + _name(run): run for run in runs}.values():
        if _names_its_job(run):
            by_job[_name(run)].append(_checked(run, jobs))
        else:
            by_job[job_in_file_name(run.log.file, named) or run.log.file].append(run)
    results = []
    if jobs:
        results = [
            _result(_latest_run(by_job.pop(name)), jobs) if name in by_job else _missing(name, jobs)
            for name in (*jobs.current, *jobs.after_jobs)
        ]
    others = sorted(by_job, key=_natural)
    return results + [_result(_latest_run(by_job[name]), jobs) for name in others]


def _names_its_job(run: Diagnosis) -> bool:
    return bool(run.job or run.log.job_lines or run.log.after_job)


def _checked(run: Diagnosis, jobs: SpecJobs | None) -> Diagnosis:
    """Fail a job whose job line cannot be read, or contradicts the spec."""
    problem = run.unidentified
    if problem and not _needs_its_spec(run, jobs):
        line = (problem.location and problem.location.line) or 1
        return _failed(run, Finding("job", line, "jobmatrix", message=problem.message))
    if run.job and run.log.job_lines and jobs and (solved := jobs.job(run.job.name)):
        return _against_spec(run, run.job, LoggedJob.of(solved))
    return run


def _needs_its_spec(run: Diagnosis, jobs: SpecJobs | None) -> bool:
    """Whether the job line is that of a user's own trainer, which only the spec describes."""
    is_unknown = run.unidentified and "unknown trainer" in run.unidentified.message
    return bool(is_unknown) and not jobs and len(run.log.job_lines) == 1


def _against_spec(run: Diagnosis, job: LoggedJob, solved: LoggedJob) -> Diagnosis:
    """Fail a job that received other variables than the spec solves, even if it obeyed them."""
    checks = (
        ("batch-mismatch", "a global batch", job.key.global_batch, solved.key.global_batch, 0),
        ("world-size", "a GPU count", job.key.gpus, solved.key.gpus, 0),
        ("rate-mismatch", "a learning rate", job.lr, solved.lr, _LR_ROUNDING),
    )
    for kind, what, given, expected, tolerance in checks:
        if given and expected and not isclose(given, expected, rel_tol=tolerance):
            message = f"it was given {what} of {given:,}, where the spec solves {expected:,}"
            advice = ("look for a variable that overrides the job's, or render the spec again",)
            line = run.log.job_lines[0][0]
            return _failed(run, Finding(kind, line, "jobmatrix", message=message, advice=advice))
    return run


def _failed(run: Diagnosis, cause: Finding) -> Diagnosis:
    failures, mismatches = (cause, *run.failures), (cause, *run.mismatches)
    return replace(
        run, status="failed", reason=cause.message, failures=failures, mismatches=mismatches
    )


def _name(run: Diagnosis) -> str:
    in_line = run.log.job_lines[0][1].get("job") if run.log.job_lines else run.log.after_job
    return run.name or in_line or LOG_SUFFIX.sub("", Path(run.log.file).name)


def _natural(text: str) -> list[str]:
    """Make a sort key by which `slurm-9` comes before `slurm-10`."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", text)]


def _latest_run(runs: list[Diagnosis]) -> list[Diagnosis]:
    """Select a job's last log, and the earlier ones that it continued, oldest first."""
    completed = [run for run in runs if run.status == "completed"]
    runs = [run for run in runs if not any(_adds_nothing(run, done) for done in completed)]
    runs.sort(key=lambda run: _natural(run.log.file))
    if all(run.log.attempts[0].started_s for run in runs):
        runs.sort(key=lambda run: run.log.attempts[0].started_s or 0)
    first = len(runs) - 1
    while first and runs[first - 1].status != "completed" and _same_run(runs[first - 1], runs[-1]):
        first -= 1
    *earlier, last = runs[first:]
    # Steps that were trained with the wrong settings are in the checkpoint that it resumed.
    wrong = next((run for run in earlier if run.mismatches and run.shows_training), None)
    if wrong and last.status == "completed" and last.log.attempts[0].start_step:
        message = f"it resumed the steps of {wrong.log.file}, where {wrong.mismatches[0].message}"
        last = _failed(last, replace(wrong.mismatches[0], line=1, message=message))
    return [*earlier, last]


def _adds_nothing(run: Diagnosis, completed: Diagnosis) -> bool:
    """Whether a log is only that of a finished job being queued again, with nothing to train."""
    return run.status == "unfinished" and not run.shows_training and _same_run(run, completed)


def _same_run(one: Diagnosis, other: Diagnosis) -> bool:
    """Whether two logs may be of one run. A job that never started has not printed its settings."""
    folders = {one.log.checkpoint_dir, other.log.checkpoint_dir} - {""}
    both_started = one.log.job_lines and other.log.job_lines
    return len(folders) < 2 and (one.job == other.job or not both_started)


def _missing(name: str, jobs: SpecJobs) -> JobResult:
    if name not in jobs.current:
        return JobResult(name, "missing", "it left no log")
    job = LoggedJob.of(jobs.current[name])
    result = JobResult(name, "missing", "it left no log", job, last_step=job.last_step)
    _add_estimate(result, job, jobs)
    return result


def _result(runs: list[Diagnosis], jobs: SpecJobs | None) -> JobResult:
    last = runs[-1]
    named = next((run for run in reversed(runs) if _names_its_job(run)), last)
    job = named.job
    result = JobResult(_name(named), last.status, last.reason, job, runs)
    # A copy of a log, such as a runner's trace of it, shows the same attempts again.
    result.attempts = len({a.started_s or id(a) for run in runs for a in run.log.attempts})
    peaks = [gib for run in runs if run.memory for gib in run.memory.figures.values()]
    result.peak_memory_gib = max(peaks, default=None)
    progress = next((run.progress for run in reversed(runs) if run.progress), None)
    result.last_step = last_step(job, progress)
    if progress:
        result.steps = progress.step
        result.loss = progress.final_loss
    timed = next((run for run in reversed(runs) if run.own_speed), None)
    figures = timed.own_speed.figures if timed and timed.own_speed else {}
    result.step_s = figures.get("step_s")
    result.samples_per_s = figures.get("samples_per_s")
    result.tokens_per_s = figures.get("tokens_per_s")
    if job:
        _add_job_figures(result, job, jobs)
    return result


def _add_job_figures(result: JobResult, job: LoggedJob, jobs: SpecJobs | None) -> None:
    setup = (jobs.setup(job.key) if jobs else None) or catalog_setup(job)
    if result.step_s:
        result.samples_per_s = job.key.global_batch / result.step_s
        if job.key.seq_len and (setup is None or setup.model.heads):
            result.tokens_per_s = result.samples_per_s * job.key.seq_len
    result.mfu = recording.mfu(setup, result.step_s)
    _add_gpu_hours(result, job.key.gpus)
    if not jobs:
        return
    _add_estimate(result, job, jobs)
    result.history = recording.history(job, jobs)
    # If this run is recorded already, what counts is the change that it made.
    checksums, own = [run.log for run in result.history], result.runs[-1].log.checksum
    earlier = result.history[: checksums.index(own)] if own in checksums else result.history
    if result.step_s and (times := recording.step_times(earlier)):
        result.change = recording.slowdown(result.step_s, times[-1])
        result.drift = recording.slowdown(result.step_s, min(times))


def _add_estimate(result: JobResult, job: LoggedJob, jobs: SpecJobs) -> None:
    """Add the estimate from before any run was recorded, so that no run is compared with itself."""
    setup = jobs.setup(job.key)
    planned = jobs.job(job.name)
    speed = setup and estimate_speed(setup, planned.steps if planned else result.last_step)
    if (unmeasured := jobs.unmeasured.get(job.name)) and unmeasured.setup == setup:
        speed = unmeasured.speed
    if speed:
        result.estimated_step_s, result.estimated_gpu_hours = speed.step_s, speed.gpu_hours


def _add_gpu_hours(result: JobResult, gpus: int) -> None:
    """Count each attempt by the clock if it logged its start and end, and else by its steps."""
    seconds: dict[object, float] = {}
    basis = "clock"
    for run in result.runs:
        step_s = (run.speed and run.speed.figures.get("step_s")) or 0
        for index, attempt in enumerate(run.log.attempts):
            if attempt.started_s and attempt.ended_s:
                seconds[attempt.started_s] = max(attempt.ended_s - attempt.started_s, 0)
            elif attempt.started_s or attempt.has_steps:
                steps = run.progress.steps_run[index] if run.progress else 0
                seconds.setdefault(attempt.started_s or id(attempt), steps * step_s)
                basis = "steps"
    if any(seconds.values()):
        result.gpu_hours, result.gpu_hours_basis = sum(seconds.values()) * gpus / 3600, basis


def check_results(results: Sequence[JobResult], jobs: SpecJobs | None) -> Iterator[Problem]:
    """Report each job that did not complete, and warn of what a completed one does not prove."""
    for result in results:
        run = result.runs[-1] if result.runs else None
        if result.status in (*LIVE, "moved"):
            continue
        if run is None or result.status != "completed":
            cause = run.failures[0] if run and run.failures else None
            place = Location(run.log.file, cause.line if cause else None) if run else None
            message = f"{result.name}: {result.status}: {result.reason}"
            hint = "; ".join(cause.advice) if cause else ""
            rule = cause.kind if cause else result.status
            yield Problem(rule, "error", message, place, result.name, hint)
        elif not any(each.shows_training or each.log.after_job for each in result.runs):
            message = f"{result.name} ended well, but its log does not show that it trained"
            hint = "have the trainer print `jobmatrix: step=N loss=X` after each step"
            yield Problem("no-steps", "warning", message, Location(run.log.file), result.name, hint)
        elif _needs_its_spec(run, jobs):
            message = f"the batch of {result.name} was not checked: its trainer is not a known one"
            place, hint = Location(run.log.file), "add --spec SPEC"
            yield Problem("job", "warning", message, place, result.name, hint)
        if (result.mfu or 0) > 1:
            message = f"{result.name}: an MFU of {result.mfu:.0%} cannot be true"
            hint = "check that the log is this job's, and that a step is a whole optimizer step"
            yield Problem("mfu", "warning", message, job=result.name, hint=hint)


def check_records(
    results: Sequence[JobResult], jobs: SpecJobs, most_slowdown: float | None, *, record: bool
) -> tuple[list[Record], list[Problem]]:
    """Select the runs to record, and apply --max-slowdown to each job's last log."""
    records: list[Record] = []
    problems: list[Problem] = []
    for result in results:
        for run in result.runs:
            # A job that did not complete has its error already.
            is_gated = run is result.runs[-1] and result.status == "completed"
            most = most_slowdown if is_gated else None
            kept, refused = recording.check_runs([run], jobs, most, record=record)
            # Nor may a slow run become the record by not finishing.
            is_slow = most_slowdown is not None and recording.is_slow(run, most_slowdown)
            if not is_slow:
                records += kept
            problems += refused
    return records, problems
