"""Set the jobs of a report side by side: how they scale, and whether their losses agree."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from statistics import fmean, median_low

from matrix.core.layout import LAYOUT_KEYS
from matrix.core.point import decode_point
from matrix.plan.measurements.evidence import Run
from matrix.run.logs.jobs import LoggedJob, SpecJobs
from matrix.run.logs.results import JobResult
from matrix.text.problem import Location, Problem
from matrix.text.wording import count

# Assumed. With the same samples in the same order, two layouts differ by rounding only; this
# leaves room for another order.
LOSS_TOLERANCE = 0.02
# A later phase's name holds the values that earlier ones swept. `from-n4` is only a node count.
_INHERITED_LABEL = re.compile(r"_from-(?!n\d+(?:_|$))[^_]+")

Series = list[tuple[JobResult, LoggedJob]]


def compare(results: Sequence[JobResult], jobs: SpecJobs | None) -> None:
    """Give each result its scaling efficiency, and what its run trained before it."""
    for series in scaling_series(results):
        per_gpu = [(result.samples_per_s or 0) / job.key.gpus for result, job in series]
        for (result, _), speed in zip(series, per_gpu, strict=True):
            result.scaling_efficiency = speed / per_gpu[0]
    for result in results:
        if jobs and jobs.job(result.name):
            result.earlier_phases = tuple(_earlier_in_spec(result.name, jobs))
        elif result.job and result.runs:
            result.earlier_phases = _earlier_in_logs(result, result.job, results)


def _earlier_in_spec(name: str, jobs: SpecJobs) -> Iterator[Hashable]:
    job = jobs.job(name)
    while job and job.needs and (job := jobs.job(job.needs)):
        yield _what_trains(LoggedJob.of(job))


def _earlier_in_logs(
    result: JobResult, job: LoggedJob, results: Sequence[JobResult]
) -> Hashable | None:
    """Describe a run's earlier phases by the logs that share its checkpoints. None if unknown."""
    log = result.runs[0].log
    started_s = log.attempts[0].started_s or float("inf")
    earlier = frozenset(
        _what_trains(other.job)
        for other in results
        if other.job and other.runs and other.job.phase != job.phase
        if log.checkpoint_dir and other.runs[0].log.checkpoint_dir == log.checkpoint_dir
        if (other.runs[0].log.attempts[0].started_s or 0) < started_s
    )
    if log.attempts[0].start_step and not earlier:
        return None
    labels = _INHERITED_LABEL.findall(result.name)
    return (*labels, earlier) if earlier else tuple(labels)


def _groups(
    results: Iterable[JobResult], same: Callable[[LoggedJob], Hashable]
) -> Iterable[Series]:
    groups = defaultdict(list)
    for result in results:
        if result.job:
            groups[same(result.job)].append((result, result.job))
    return groups.values()


def scaling_series(results: Iterable[JobResult]) -> Iterable[Series]:
    """Group the healthy, timed jobs that do the same work on several numbers of GPUs.

    Each series is of one node type, and starts with the fewest GPUs.
    """
    timed = [r for r in results if r.step_s and Run(status=r.status).is_sound]
    timed.sort(key=lambda result: result.job.key.gpus if result.job else 0)
    for group in _groups(timed, lambda job: (job.key.workload, job.phase, job.sweep)):
        # Under weak scaling the batch and learning rate grow with the nodes. Else they are swept.
        is_weak = len({job.key.gpus for _, job in group}) == len(group)
        for series in [group] if is_weak else _groups((r for r, _ in group), _sweep_point):
            if len({job.key.gpus for _, job in series}) > 1:
                yield series


def _sweep_point(job: LoggedJob) -> Hashable:
    return job.key.global_batch, job.lr, *_INHERITED_LABEL.findall(job.name)


def _what_trains(job: LoggedJob) -> Hashable:
    """Describe a job without its hardware and its layout, which should not change its loss.

    The precision and the attention kernel often follow from the GPU, so they count only if swept.
    """
    key = job.key
    swept = tuple(
        p for p in decode_point(job.sweep).items() if p[0] not in (*LAYOUT_KEYS, "overlap")
    )
    what = key.model, job.phase, key.seq_len, key.trainer, key.training.optimizer
    return *what, key.global_batch, job.lr, job.last_step, swept


def check_losses(results: Sequence[JobResult], tolerance: float) -> Iterator[Problem]:
    """Report each job whose loss is far from the same job's on other hardware or layouts."""
    groups = defaultdict(list)
    for result in results:
        is_comparable = result.status == "completed" and result.earlier_phases is not None
        if result.job and result.loss and is_comparable:
            groups[_what_trains(result.job), result.earlier_phases].append(result)
    for peers in groups.values():
        if len(peers) > 1:
            yield from _check_peers(peers, tolerance)


def _check_peers(peers: list[JobResult], tolerance: float) -> Iterator[Problem]:
    """Compare each loss with the median job's. Of two jobs, the lower loss is believed."""
    losses = _mean_final_losses(peers)
    median_loss = median_low(losses)
    median_job = peers[losses.index(median_loss)]
    for loss, result in zip(losses, peers, strict=True):
        result.loss_deviation = deviation = loss / median_loss - 1
        if abs(deviation) > tolerance:
            message = (
                f"the loss of {result.name} is {abs(deviation):.1%}"
                f" {'above' if deviation > 0 else 'below'} that of {median_job.name}, the median"
                f" of {count(len(peers), 'job')} that should agree;"
                f" {tolerance * 100:g}% is allowed"
            )
            hint = (
                f"{loss:.5g} against {median_loss:.5g}, over the last tenth of the steps;"
                " check its data, seed and gradient averaging, or raise --loss-tolerance"
            )
            place = Location(result.runs[-1].log.file)
            yield Problem("loss", "error", message, place, result.name, hint)


def _mean_final_losses(peers: list[JobResult]) -> list[float]:
    """Average each loss over the steps of the last tenth that all logged, or else take its last."""
    curves = [result.loss_curve for result in peers]
    steps = set.intersection(*(set(curve) for curve in curves))
    steps = {step for step in steps if step >= 0.9 * max(curves[0])}
    if not steps:
        return [result.loss or 0 for result in peers]
    return [fmean(curve[step] for step in steps) for curve in curves]
