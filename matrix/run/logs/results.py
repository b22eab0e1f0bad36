"""How a matrix went: one result for each job, from all of its logs, and the jobs side by side."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from math import isclose
from pathlib import Path
from statistics import fmean, median_low

from matrix.core.layout import LAYOUT_KEYS
from matrix.core.point import decode_point
from matrix.plan.estimate.speed import estimate_speed
from matrix.plan.measurements.evidence import Record, Run
from matrix.run.logs import recording
from matrix.run.logs.diagnosis import Diagnosis, diagnose, last_step
from matrix.run.logs.jobs import LoggedJob, SpecJobs, catalog_setup, named_in_log
from matrix.run.logs.log import Finding, Log, significant
from matrix.text.problem import InputError, Location, Problem
from matrix.text.wording import count

# Assumed. With the same samples in the same order, two layouts differ by rounding only; this
# leaves room for another order.
LOSS_TOLERANCE = 0.02
_LOG_NAME = re.compile(r"\.(log|out)(\.gz)?$")


@dataclass(slots=True)
class JobResult:
    name: str
    status: str  # completed, failed, diverged, unfinished or missing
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

    @property
    def loss_curve(self) -> dict[int, float]:
        """Where two attempts ran a step, the later counts."""
        parts = [run.progress for run in self.runs if run.progress]
        points = {
            step: loss for part in parts for step, loss in (*part.curve.items(), *part.recent)
        }
        return dict(sorted(points.items()))

    def to_json(self) -> dict[str, object]:
        job, cause = self.job, self.runs[-1].failures[:1] if self.runs else ()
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


Series = list[tuple[JobResult, LoggedJob]]

_FIGURES = (
    *("step_s", "samples_per_s", "tokens_per_s", "mfu", "scaling_efficiency", "peak_memory_gib"),
    *("loss", "loss_deviation", "steps", "last_step", "attempts", "gpu_hours", "gpu_hours_basis"),
    *("estimated_step_s", "estimated_gpu_hours", "change", "drift"),
)


def find_logs(folder: Path) -> list[Path]:
    """The logs in a folder and below it, apart from hidden ones."""
    return [
        path
        for path in sorted(folder.rglob("*"))
        if _LOG_NAME.search(path.name)
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and path.is_file()
    ]


def diagnose_for_report(log: Log, jobs: SpecJobs | None) -> Diagnosis:
    """A log is of the job that it names, or else of the spec's job that its file is named after."""
    try:
        if jobs and (log.job_lines or (name := _job_in_file_name(log.file, jobs))):
            job = jobs.identify(log, None if log.job_lines else name)
            return recording.compared(_against_spec(diagnose(log, job), job, jobs), jobs)
        return diagnose(log, named_in_log(log, None))
    except InputError as error:
        run, (problem, *_) = diagnose(log), error.problems
        # Without the spec, its own trainer's line cannot be read; that is no fault of the job's.
        if not jobs and len(log.job_lines) == 1 and "unknown trainer" in problem.message:
            return run
        line = (problem.location and problem.location.line) or 1
        return _failed(run, Finding("job", line, "jobmatrix", message=problem.message))


def _job_in_file_name(file: str, jobs: SpecJobs) -> str | None:
    parts = Path(file).name.split(".")
    names = (".".join(parts[:end]) for end in range(len(parts), 0, -1))
    return next(filter(jobs.job, names), None)


def _against_spec(run: Diagnosis, job: LoggedJob, jobs: SpecJobs) -> Diagnosis:
    """A job may have received other variables than the spec solved, and run those faithfully."""
    if not (run.log.job_lines and (found := jobs.job(job.name))):
        return run
    solved = LoggedJob.of(found)
    pairs = (
        ("batch-mismatch", "a global batch", job.key.global_batch, solved.key.global_batch),
        ("world-size", "a GPU count", job.key.gpus, solved.key.gpus),
        ("rate-mismatch", "a rate", job.lr, solved.lr),
    )
    for kind, what, given, expected in pairs:
        # A rate that is written for each replica may have been rounded.
        if given and expected and not isclose(given, expected, rel_tol=1e-3 * (what == "a rate")):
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


def job_results(runs: Iterable[Diagnosis], jobs: SpecJobs | None) -> list[JobResult]:
    """In the spec's order, with its jobs that left no log; then the others."""
    by_job: dict[str, list[Diagnosis]] = defaultdict(list)
    for run in {run.log.checksum + _name(run): run for run in runs}.values():
        by_job[_name(run) if run.job or run.log.job_lines else run.log.file].append(run)
    results = []
    if jobs:
        results = [
            _result(_stitched(by_job.pop(name)), jobs) if name in by_job else _missing(name, jobs)
            for name in jobs.current
        ]
    results += [_result(_stitched(by_job[name]), jobs) for name in sorted(by_job, key=_natural)]
    _add_scaling(results)
    return results


def _name(run: Diagnosis) -> str:
    in_line = run.log.job_lines[0][1].get("job") if run.log.job_lines else None
    return run.name or in_line or _LOG_NAME.sub("", Path(run.log.file).name)


def _natural(text: str) -> list[str]:
    """`slurm-9` comes before `slurm-10`."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", text)]


def _stitched(runs: list[Diagnosis]) -> list[Diagnosis]:
    """The logs of a job's latest run: the last, and the retries of the same job that led to it."""
    runs = sorted(runs, key=lambda run: _natural(run.log.file))
    if all(run.log.attempts[0].started_s for run in runs):
        runs.sort(key=lambda run: run.log.attempts[0].started_s or 0)
    first = len(runs) - 1
    while first and runs[first - 1].status != "completed" and runs[first - 1].job == runs[-1].job:
        first -= 1
    return runs[first:]


def _missing(name: str, jobs: SpecJobs) -> JobResult:
    job = LoggedJob.of(jobs.current[name])
    result = JobResult(name, "missing", "it left no log", job, last_step=job.last_step)
    _add_estimate(result, job, jobs)
    return result


def _result(runs: list[Diagnosis], jobs: SpecJobs | None) -> JobResult:
    last, job = runs[-1], runs[-1].job
    result = JobResult(_name(last), last.status, last.reason, job, runs)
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
    """As `plan` gave it before any run was recorded, so that a run is not set beside itself."""
    setup = jobs.setup(job.key)
    planned = jobs.job(job.name)
    speed = setup and estimate_speed(setup, planned.steps if planned else result.last_step)
    if (unmeasured := jobs.unmeasured.get(job.name)) and unmeasured.setup == setup:
        speed = unmeasured.speed
    if speed:
        result.estimated_step_s, result.estimated_gpu_hours = speed.step_s, speed.gpu_hours


def _add_gpu_hours(result: JobResult, gpus: int) -> None:
    """By the clock for each attempt that logged its start and end, and else by its steps."""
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


def _groups(
    results: Iterable[JobResult], same: Callable[[LoggedJob], Hashable]
) -> Iterable[Series]:
    groups = defaultdict(list)
    for result in results:
        if result.job:
            groups[same(result.job)].append((result, result.job))
    return groups.values()


def scaling_series(results: Iterable[JobResult]) -> Iterable[Series]:
    """Sound, timed jobs that do the same work on one node type, on the fewest GPUs first."""
    timed = [r for r in results if r.step_s and Run(status=r.status).is_sound]
    timed.sort(key=lambda result: result.job.key.gpus if result.job else 0)
    for group in _groups(timed, lambda job: (job.key.workload, job.phase, job.sweep)):
        # Under weak scaling the batch and the rate grow with the nodes. Else they are a sweep's.
        is_weak = len({job.key.gpus for _, job in group}) == len(group)
        yield from [group] if is_weak else _groups((r for r, _ in group), _batch_and_rate)


def _batch_and_rate(job: LoggedJob) -> Hashable:
    return job.key.global_batch, job.lr


def _add_scaling(results: Sequence[JobResult]) -> None:
    for series in scaling_series(results):
        per_gpu = [(result.samples_per_s or 0) / job.key.gpus for result, job in series]
        for (result, _), rate in zip(series, per_gpu, strict=True):
            result.scaling_efficiency = rate / per_gpu[0]


def _trains(job: LoggedJob) -> Hashable:
    """All that is left of a job without its hardware and its layout.

    The precision and the attention kernel often follow from the GPU, so they count only if swept.
    """
    key = job.key
    swept = tuple(
        p for p in decode_point(job.sweep).items() if p[0] not in (*LAYOUT_KEYS, "overlap")
    )
    what = key.model, job.phase, key.seq_len, key.trainer, key.training.optimizer
    return *what, key.global_batch, job.lr, job.last_step, swept


def check_results(results: Sequence[JobResult], loss_tolerance: float) -> Iterator[Problem]:
    """Each job that did not complete, and each whose loss departs from its peers'."""
    for result in results:
        if result.status != "completed":
            run = result.runs[-1] if result.runs else None
            cause = run.failures[0] if run and run.failures else None
            place = Location(run.log.file, cause.line if cause else None) if run else None
            message = f"{result.name}: {result.status}: {result.reason}"
            hint = "; ".join(cause.advice) if cause else ""
            rule = cause.kind if cause else result.status
            yield Problem(rule, "error", message, place, result.name, hint)
    completed = [result for result in results if result.status == "completed" and result.loss]
    for group in _groups(completed, _trains):
        if len(group) > 1:
            yield from _check_losses([result for result, _ in group], loss_tolerance)
    for result in (result for result in results if (result.mfu or 0) > 1):
        message = f"{result.name}: an MFU of {result.mfu:.0%} cannot be true"
        hint = "check that the log is this job's, and that a step is a whole optimizer step"
        yield Problem("mfu", "warning", message, job=result.name, hint=hint)


def check_records(
    results: Sequence[JobResult], jobs: SpecJobs, most_slowdown: float | None, *, record: bool
) -> tuple[list[Record], list[Problem]]:
    """The runs to record, and what the gate says. Only a job's last log has to pass it."""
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
            records += [] if is_slow else kept
            problems += refused
    return records, problems


def _check_losses(peers: list[JobResult], tolerance: float) -> Iterator[Problem]:
    """Against the median job, at the same steps. Of two, the lower loss is believed."""
    losses = _mean_final_losses(peers)
    usual_loss = median_low(losses)
    usual = peers[losses.index(usual_loss)]
    for loss, result in zip(losses, peers, strict=True):
        result.loss_deviation = deviation = loss / usual_loss - 1
        if abs(deviation) > tolerance:
            message = (
                f"the loss of {result.name} is {abs(deviation):.1%}"
                f" {'above' if deviation > 0 else 'below'} that of {usual.name}, the median of"
                f" {count(len(peers), 'job')} that train the same; {tolerance * 100:g}% is allowed"
            )
            hint = (
                f"{loss:.5g} against {usual_loss:.5g}, over the last tenth of the steps; check its"
                " data, seed and gradient averaging, or raise --loss-tolerance"
            )
            place = Location(result.runs[-1].log.file)
            yield Problem("loss", "error", message, place, result.name, hint)


def _mean_final_losses(peers: list[JobResult]) -> list[float]:
    """Over the steps of the last tenth that all of them logged, or else each one's last."""
    curves = [result.loss_curve for result in peers]
    steps = set.intersection(*(set(curve) for curve in curves))
    steps = {step for step in steps if step >= 0.9 * max(curves[0])}
    if not steps:
        return [result.loss or 0 for result in peers]
    return [fmean(curve[step] for step in steps) for curve in curves]
