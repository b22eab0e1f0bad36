"""What recorded runs imply for a job: whether it fits, its memory and its step time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import exp, inf, log, log2

from matrix.core.estimates import Memory, Speed
from matrix.core.layout import LAYOUT_KEYS, Training
from matrix.core.setup import Setup
from matrix.plan.estimate.memory import MARGIN, estimate_memory
from matrix.plan.estimate.speed import estimate_speed, speed_at, step_seconds
from matrix.plan.measurements.key import SetupKey

SPEED_FIGURES = ("step_s", "spread")
MEMORY_FIGURES = ("allocated_gib", "reserved_gib", "total_gib")
FIGURES = (*SPEED_FIGURES, *MEMORY_FIGURES)

# Of the GPU's memory. A measured peak needs less margin than an estimate: only its samples vary.
TIGHT_ABOVE = 0.95
# For each doubling between two jobs. It holds three in four pairs of published runs, as an
# estimate's own error holds three runs in four; a test checks it.
_ERROR_PER_DOUBLING = 0.03
# Assumed: a change of layout brings in costs that the run never showed, like this many doublings.
_LAYOUT_DISTANCE = 3


@dataclass(frozen=True, slots=True, kw_only=True)
class Run:
    """One recorded log. Any of its figures may be unknown."""

    date: str | None = None
    status: str | None = None  # completed, failed, diverged or unfinished
    cause: str | None = None  # the kind of its first failure
    step_s: float | None = None
    loss: float | None = None
    steps: int | None = None
    lr: float | None = None
    sweep: str | None = None
    log: str | None = None  # a checksum, by which a log that is recorded again is known

    @property
    def is_sound(self) -> bool:
        """Whether its figures are those of a working job."""
        return self.status not in ("failed", "diverged")


@dataclass(frozen=True, slots=True, kw_only=True)
class Record:
    """An entry of the measurements file: a setup's runs, and the figures of the last sound one."""

    job: str  # its name at the time
    key: SetupKey
    out_of_memory: bool = False
    step_s: float | None = None
    spread: float | None = None  # half of the steps lay within this fraction of step_s
    allocated_gib: float | None = None
    reserved_gib: float | None = None
    total_gib: float | None = None
    runs: tuple[Run, ...] = ()  # oldest first

    @property
    def figures(self) -> dict[str, float]:
        return {name: value for name in FIGURES if (value := getattr(self, name))}

    @property
    def checksums(self) -> set[str | None]:
        return {run.log for run in self.runs}


@dataclass(frozen=True)
class Evidence:
    records: tuple[Record, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.records)

    def ran_out(self, setup: Setup) -> Record | None:
        """Find a recorded failure that shows that this job would run out of memory too."""
        return self._failure(SetupKey.of(setup), setup) if self.records else None

    def ran(self, setup: Setup) -> bool:
        """Whether a run shows that this job fits, whatever an estimate says."""
        return bool(self.records) and self._is_known_to_fit(SetupKey.of(setup))

    def doubts(self, setup: Setup) -> bool:
        """Whether this job may run out: another layout did, and this one needs nearly as much."""
        job = SetupKey.of(setup)
        failures = (record.key for record in self._same_workload(job) if record.out_of_memory)
        is_close = any(key.layout != job.layout and _frees_little(setup, key) for key in failures)
        return is_close and not self._is_known_to_fit(job)

    def memory(self, setup: Setup, estimate: Memory) -> Memory:
        """Correct an estimate of memory with what recorded runs have shown."""
        if not self.records:
            return estimate
        job = SetupKey.of(setup)
        memory = self._corrected(job, setup, estimate)
        # The largest micro batch that neither the estimate nor a run speaks against.
        largest = memory.max_micro_batch
        for size in sorted({record.key.micro_batch for record in self._same_workload(job)}):
            resized = replace(job, micro_batch=size)
            if self._failure(resized, setup):
                largest = min(largest, size - 1)
                break
            if self._is_known_to_fit(resized):
                largest = max(largest, size)
        largest -= largest % setup.trainer.micro_batch_multiple
        return replace(memory, max_micro_batch=largest)

    def speed(self, setup: Setup, steps: int | None, price_per_gpu_hour: float | None) -> Speed:
        """Give a job's speed: measured if it ran, calibrated if a similar one did, or estimated."""
        estimate = estimate_speed(setup, steps, price_per_gpu_hour)
        if not self.records:
            return estimate
        job = SetupKey.of(setup)
        timed = self._timed(job)
        if (own := timed.get(job)) and own.step_s:
            return speed_at(setup, own.step_s, steps, price_per_gpu_hour, error=own.spread or 0.0)
        if not timed:
            return estimate
        step_s, error = _calibrated(job, setup, estimate, timed)
        return speed_at(setup, step_s, steps, price_per_gpu_hour, error=error, basis="calibrated")

    def step_seconds(self, setup: Setup) -> float | None:
        """Find the measured step time of this very setup."""
        job = SetupKey.of(setup)
        record = self._timed(job).get(job)
        return record.step_s if record else None

    def on_same_nodes(self, setup: Setup) -> list[Record]:
        """List the records of this job on these very nodes, in any layout and at any batch."""
        job = SetupKey.of(setup)
        records = self._same_workload(job)
        return [r for r in records if (r.key.nodes, r.key.links) == (job.nodes, job.links)]

    def measured_gib(self, setup: Setup) -> float | None:
        """Find the peak of this very setup's fullest GPU, as nvidia-smi would have shown it."""
        job = SetupKey.of(setup)
        for record in reversed(self._same_workload(job)):
            if record.key != job or record.out_of_memory:
                continue
            if not setup.can_estimate:
                return record.total_gib or record.reserved_gib or record.allocated_gib
            memory = _measured_memory(estimate_memory(setup), record)
            return memory.total_gib if memory else None
        return None

    def has_memory_to_spare(self, setup: Setup) -> bool:
        """Whether a setup that has run neither ran out, nor was measured to fill its GPU."""
        most_gib = TIGHT_ABOVE * setup.node.gpu.memory_mib / 1024 if setup.knows_gpu else inf
        return not self.ran_out(setup) and (self.measured_gib(setup) or 0) <= most_gib

    def history(self, job: SetupKey) -> list[Run]:
        """List the runs of this very setup that did not run out of memory, oldest first."""
        records = (r for r in self._same_workload(job) if r.key == job and not r.out_of_memory)
        return [run for record in records for run in record.runs]

    def _timed(self, job: SetupKey) -> dict[SetupKey, Record]:
        """Find the latest record with a step time of each comparable job."""
        records = self._same_workload(job)
        return {r.key: r for r in records if r.step_s and r.key.links == job.links}

    def _failure(self, job: SetupKey, setup: Setup | None = None) -> Record | None:
        """Find the smallest run that ran out of memory and needed no more than this job.

        With a `setup` to estimate, a sharded run on fewer nodes may count too.
        """
        ran_out = (record for record in self._same_workload(job) if record.out_of_memory)
        failures = [record for record in ran_out if _would_fail_like(job, record.key, setup)]
        # What happened on this many nodes outranks an inference from another number.
        if failures and any(record.key.nodes == job.nodes for record in self._successes(job)):
            failures = [record for record in failures if record.key.nodes == job.nodes]
        return min(failures, key=lambda record: record.key.micro_batch, default=None)

    def _is_known_to_fit(self, job: SetupKey) -> bool:
        """Whether recorded runs show that the job fits in memory.

        One that needed at least as much must have worked, and none that needed less have run out.
        """
        return bool(self._successes(job)) and not self._failure(job)

    def _successes(self, job: SetupKey) -> list[Record]:
        return [r for r in self._same_workload(job) if r.figures and _would_fit_like(job, r.key)]

    def _corrected(self, job: SetupKey, setup: Setup, estimate: Memory) -> Memory:
        """Replace the estimate's verdict and figures by those that the records imply."""
        if self._failure(job, setup):
            return _out_of_memory(estimate)
        if not self._is_known_to_fit(job):
            return estimate
        # Its own run first. A sibling whose GPUs hold just the same is the next best estimate.
        for record in sorted(self._successes(job), key=lambda record: record.key != job):
            if _would_fit_like(record.key, job) and (memory := _measured_memory(estimate, record)):
                return memory if record.key == job else replace(memory, basis=estimate.basis)
        return replace(estimate, verdict="tight") if estimate.verdict == "oom" else estimate

    def _same_workload(self, job: SetupKey) -> Sequence[Record]:
        return self._by_workload.get(job.workload, ())

    @cached_property
    def _by_workload(self) -> dict[tuple[object, ...], list[Record]]:
        groups: dict[tuple[object, ...], list[Record]] = {}
        for record in self.records:
            groups.setdefault(record.key.workload, []).append(record)
        return groups


def _would_fail_like(job: SetupKey, failed: SetupKey, setup: Setup | None) -> bool:
    """Whether a job would run out of memory as `failed` did, whatever its gradient steps."""
    if _needs_as_much(job, failed):
        return True
    if not (setup and setup.can_estimate and job.nodes > failed.nodes):
        return False
    # More nodes mean smaller shards, which help only if they free more than the estimate's margin.
    fails_on_same_nodes = _needs_as_much(replace(job, nodes=failed.nodes), failed)
    on_more_nodes = replace(failed, nodes=job.nodes).to_setup(setup)
    return fails_on_same_nodes and _frees_little(on_more_nodes, failed)


def _frees_little(setup: Setup, failed: SetupKey) -> bool:
    """Whether a setup is estimated to need hardly less memory than a run that ran out."""
    before, after = estimate_memory(failed.to_setup(setup)), estimate_memory(setup)
    return before.total_gib - after.total_gib < MARGIN * before.capacity_gib


def _would_fit_like(job: SetupKey, fitted: SetupKey) -> bool:
    """Whether a job would fit as `fitted` did."""
    return _needs_as_much(fitted, job) and _live_micro_batches(fitted) >= _live_micro_batches(job)


def _needs_as_much(job: SetupKey, other: SetupKey) -> bool:
    """Whether each GPU of `job` holds at least what one of `other` does."""
    keys = (key for key in LAYOUT_KEYS if key not in ("recompute", "recompute_layers"))
    if any(job.value(key) != other.value(key) for key in keys):
        return False
    # Shards shrink as replicas are added. Without them only a lone replica differs, which needs no
    # buffers to exchange gradients.
    if job.training.is_sharded:
        replicas_as_costly = job.dp <= other.dp
    else:
        replicas_as_costly = job.dp > 1 or other.dp == 1
    return (
        job.micro_batch >= other.micro_batch
        and _recomputes_no_more(job.training, other.training)
        and replicas_as_costly
    )


def _recomputes_no_more(layout: Training, other: Training) -> bool:
    """Whether a layout recomputes no more than another.

    Selective recompute cannot be compared with full recompute of only some layers.
    """
    if layout.recompute == other.recompute:
        return (layout.recompute_layers or inf) <= (other.recompute_layers or inf)
    recomputes_all = other.recompute == "full" and not other.recompute_layers
    return layout.recompute == "none" or recomputes_all


def _live_micro_batches(job: SetupKey) -> int:
    """Count the micro batches whose gradients or activations are in memory at once."""
    rounds = 2 if job.training.vpp > 1 else 1  # interleaving starts a second before the first ends
    return min(job.gradient_steps, max(rounds * job.training.pp, 2))


def _out_of_memory(estimate: Memory) -> Memory:
    """Raise an estimate to the whole GPU at least, and call the difference `unexplained`."""
    missed_gib = estimate.capacity_gib - estimate.total_gib
    if missed_gib > 0:
        parts = {**estimate.parts, "unexplained": missed_gib}
        estimate = replace(estimate, total_gib=estimate.capacity_gib, parts=parts)
    return replace(estimate, verdict="oom", basis="measured")


def _measured_memory(estimate: Memory, record: Record) -> Memory | None:
    """Build a Memory from a run's figures. The estimate supplies those that its log lacks."""
    context_gib = estimate.total_gib - estimate.reserved_gib
    cache_factor = estimate.reserved_gib / estimate.allocated_gib
    capacity_gib = estimate.capacity_gib
    if record.reserved_gib:
        reserved_gib = record.reserved_gib
    elif record.total_gib:
        reserved_gib = max(record.total_gib - context_gib, record.allocated_gib or 0)
    elif record.allocated_gib:
        room_gib = max(capacity_gib - context_gib, record.allocated_gib)
        reserved_gib = min(record.allocated_gib * cache_factor, room_gib)
    else:
        return None
    total_gib = record.total_gib or max(min(reserved_gib + context_gib, capacity_gib), reserved_gib)
    # An estimate that proved low promises too large a micro batch by as much.
    largest = int(estimate.max_micro_batch * min(estimate.total_gib / total_gib, 1))
    return replace(
        estimate,
        max_micro_batch=largest,
        verdict="tight" if total_gib > TIGHT_ABOVE * capacity_gib else "fits",
        total_gib=total_gib,
        reserved_gib=reserved_gib,
        allocated_gib=record.allocated_gib or reserved_gib / cache_factor,
        parts={name: gib * total_gib / estimate.total_gib for name, gib in estimate.parts.items()},
        basis="measured",
    )


def _calibrated(
    job: SetupKey, setup: Setup, estimate: Speed, timed: Mapping[SetupKey, Record]
) -> tuple[float, float]:
    """Scale the estimate by how it missed the nearest runs. Returns the step time and its error."""
    distances = {other: _distance(job, other) for other in timed}
    # The nearest run and, when the job lies between two node counts, the nearest beyond it.
    first, *rest = sorted(distances, key=distances.__getitem__)
    beyond = [other for other in rest if _lies_between(job.nodes, first.nodes, other.nodes)]
    nearest = [first, *beyond[:1]]
    # Each run's measured over predicted time, averaged geometrically by inverse distance.
    log_ratio = sum(
        log((timed[other].step_s or 0) / step_seconds(other.to_setup(setup))) / distances[other]
        for other in nearest
    ) / sum(1 / distances[other] for other in nearest)
    error = (timed[first].spread or 0.0) + min(calibration_error(job, first), estimate.error)
    return estimate.step_s * exp(log_ratio), error


def _lies_between(value: int, one: int, other: int) -> bool:
    return min(one, other) < value < max(one, other)


def calibration_error(job: SetupKey, measured: SetupKey) -> float:
    """Estimate the relative error of a job's step time, when it is scaled from a measured one."""
    return _ERROR_PER_DOUBLING * max(_distance(job, measured), 1)


def _distance(job: SetupKey, other: SetupKey) -> float:
    """Measure how far apart two jobs are, in doublings. It is above 0 for any two that differ."""
    sizes = ("nodes", "micro_batch", "global_batch")
    doublings = sum(abs(log2(job.value(key) / other.value(key))) for key in sizes)
    changes = sum(job.value(key) != other.value(key) for key in LAYOUT_KEYS)
    return doublings + _LAYOUT_DISTANCE * changes
