"""The batch, learning rate and schedule that each job ought to have, by the spec or its peers."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from matrix.check.infer.differences import Peers
from matrix.check.infer.job import Expected, InferredJob, Label, T
from matrix.check.infer.peers import (
    find_phases,
    group_by,
    majority,
    may_differ_on_purpose,
    placement,
    swept_jobs,
)
from matrix.check.infer.rates import find_scaling, is_scaled_from, show_rate
from matrix.core.batch import FACTORS
from matrix.core.job import Job
from matrix.text.numbers import divisors
from matrix.text.problem import Severity

SCHEDULE = ("seq_len", "steps")
_SCALING_WORDS = {"linear": "linearly", "sqrt": "by the square root"}


def expect_from_spec(jobs: Sequence[InferredJob], spec_jobs: Sequence[Job]) -> None:
    """Set what is expected of each job, from the spec's job that it stands for."""
    for job, wanted in _pair(jobs, spec_jobs).items():
        job.spec_job = wanted
        job.fitting_micro_batch = wanted.micro_batch
        batch = wanted.global_batch
        job.expected_batch = Expected(batch, f"the spec asks for {batch:,}")
        if wanted.lr:
            job.expected_lr = Expected(wanted.lr, f"the spec asks for {show_rate(wanted.lr)}")
        for key, value in (("seq_len", wanted.seq_len), ("steps", wanted.last_step)):
            if value:
                job.expected_schedule[key] = Expected(value, f"the spec asks for {value:,}")
        said = {"nodes": wanted.nodes, "gpus_per_node": wanted.gpus_per_node}
        if wanted.phase.isascii() and wanted.phase.isdigit():
            said["phase"] = int(wanted.phase)
        for quantity, value in said.items():
            if (own := job.value(quantity)) is not None:
                job.labels.append(Label(quantity, value, "spec", own == value))


def _pair(jobs: Sequence[InferredJob], wanted: Sequence[Job]) -> dict[InferredJob, Job]:
    """Pair each job with one of the spec's: by name, or else by the most values in common."""
    free = {job.name: job for job in wanted}
    names = {job: Path(job.name).name.removesuffix(".sbatch") for job in jobs if job.is_generated}
    pairs = {job: free.pop(name) for job in jobs if (name := names.get(job, job.name)) in free}
    node_types, phases = {job.node_type for job in wanted}, {job.phase for job in wanted}
    only_type = min(node_types) if len(node_types) == 1 else ""

    def cell(job: InferredJob) -> tuple[object, ...]:
        """The job's node type, nodes and phase. Its name wins, since NNODES may be the mistake."""
        said = {b.quantity: int(b.value) for b in job.labels if b.origin == "name" and not b.agrees}
        phase = job.phase if job.phase in phases else str(job.phase_number or job.phase)
        phase = str(said.get("phase") or phase or wanted[0].phase)
        return job.node_type or only_type, said.get("nodes", job.nodes), phase

    for shared in (("global_batch", "lr"), ("global_batch",), ("lr",), ()):
        waiting: dict[tuple[object, ...], list[Job]] = {}
        for other in reversed(free.values()):
            key = (other.node_type, other.nodes, other.phase, *(getattr(other, k) for k in shared))
            waiting.setdefault(key, []).append(other)
        for job in (job for job in jobs if job not in pairs):
            if found := waiting.get((*cell(job), *(getattr(job, k) for k in shared))):
                pairs[job] = free.pop(found.pop().name)
    return pairs


def expect_from_peers(workload: Sequence[InferredJob]) -> None:
    """Set what is expected of each job, from what most jobs of its phase have."""
    for phase in find_phases(workload):
        _expect_batches(phase)
        rated = [job for job in phase if job.lr and not _is_tuned(job)]
        for jobs in group_by(rated, _swept_rate).values():
            _expect_rates(jobs)
        _expect_swept_rates(rated)
        for jobs in group_by(phase, lambda job: job.intended_batch).values():
            for key in SCHEDULE:
                # Scripts that differ in their length or their steps are taken for different runs.
                _expect_schedule([j for j in jobs if key in j.counts and j.command.is_ci], key)
        for jobs in group_by(phase, lambda job: job.node_type).values():
            _learn_micro_batches(jobs)
        _weigh_differences(phase)
        _excuse_other_experiments(phase)
    if not may_differ_on_purpose(workload):
        return
    for job in workload:
        job.expected_batch = job.expected_batch and replace(job.expected_batch, is_certain=False)
        job.expected_lr = job.expected_lr and replace(job.expected_lr, is_certain=False)


def _weigh_differences(phase: Sequence[InferredJob]) -> None:
    """Mark as doubtful each outlier that also differs from its peers in other ways."""
    outliers = {
        job: None for job in phase if job.expected_lr or job.global_batch != job.intended_batch
    }
    if not outliers:
        return
    peers = Peers([job for job in phase if job not in outliers] or phase)
    for job in outliers:
        if difference := peers.difference(job):
            may_be_meant = peers.may_be_another_run(job) and not _contradicts_its_name(job)
            severity: Severity = "warning" if may_be_meant else "error"
            job.expected_batch = _doubted(job.expected_batch, difference, severity)
            job.expected_lr = _doubted(job.expected_lr, difference, severity)


def _excuse_other_experiments(phase: Sequence[InferredJob]) -> None:
    """Make a script's odd learning rate a warning, unless the script is one size of a family.

    Separate scripts often try other learning rates, with nothing in their names to say so.
    """
    sizes = group_by(phase, placement)
    for job in phase:
        if not (expected := job.expected_lr) or job.command.is_ci:
            continue
        is_one_size = job.nodes and len(sizes[placement(job)]) == 1 and not expected.difference
        is_misnamed = any(not label.agrees for label in job.labels)
        if not (is_one_size or is_misnamed):
            job.expected_lr = replace(expected, severity="warning")


def _contradicts_its_name(job: InferredJob) -> bool:
    return any(not label.agrees and label.quantity in FACTORS for label in job.labels)


def _doubted(old: Expected[T] | None, difference: str, severity: Severity) -> Expected[T] | None:
    if old is None:
        return None
    severity = old.severity if severity == "error" else severity
    return replace(old, is_certain=False, difference=difference, severity=severity)


def has_own_batch(job: InferredJob) -> bool:
    """Whether the file itself says that this job's batch is meant to differ."""
    is_named = any(
        label.agrees
        and label.origin == "name"
        and (label.quantity == "global_batch" or label.prefix == "pgb")
        for label in job.labels
    )
    is_swept = any(value.swept and name in FACTORS for name, value in job.settings.items())
    return is_named or is_swept or _is_tuned(job)


def _is_tuned(job: InferredJob) -> bool:
    """Whether the job is one of MLPerf's, whose batch and learning rate are tuned for each size."""
    is_mlperf = job.parsed_name.is_padded or "DGXNNODES" in job.command.variables
    return is_mlperf and any(label.prefix == "x2" for label in job.labels)


def _majority_text(agreeing: int, jobs: Sequence[InferredJob], node_type: str = "") -> str:
    """Describe a majority, as in `7 of the 9 phase 1 jobs`."""
    phase = jobs[0].phase and f"phase {jobs[0].phase_number or jobs[0].phase}"
    return " ".join(filter(None, (f"{agreeing:,} of the {len(jobs):,}", node_type, phase, "jobs")))


class _BatchPattern(NamedTuple):
    """One way to explain a phase's batches: a constant global batch, or weak scaling."""

    expected: dict[InferredJob, Expected[int]]
    outliers: set[InferredJob]
    cost: int  # the numbers that it takes to state it, its exceptions among them


def _expect_batches(phase: Sequence[InferredJob]) -> None:
    voters = [job for job in phase if job.split and not has_own_batch(job)]
    strong = _batch_pattern(voters, "global_batch", by_node_type=False)
    if strong.expected and not strong.outliers:
        expected = strong.expected
    else:
        expected = _simplest_batches(voters, strong)
    for job, batch in expected.items():
        job.expected_batch = batch
    # A job whose batch does not add up has no vote, but is meant to have the others' batch.
    if expected and len({job.intended_batch for job in phase if job.split}) == 1:
        usual = next(expected[job] for job in phase if job in expected)
        for job in phase:
            job.expected_batch = job.expected_batch if job.split else usual


def _simplest_batches(
    voters: list[InferredJob], strong: _BatchPattern
) -> dict[InferredJob, Expected[int]]:
    weak = [_batch_pattern(voters, "per_gpu_batch", by_type) for by_type in (False, True)]
    if patterns := [pattern for pattern in (strong, *weak) if pattern.expected]:
        best = min(patterns, key=lambda pattern: pattern.cost)
    else:
        best = _batch_pattern(voters, "global_batch", by_node_type=True)
    expected = best.expected
    rivals = [pattern for pattern in patterns if pattern.cost == best.cost]
    swept = swept_jobs(voters, lambda job: job.global_batch)
    usual = majority((job.global_batch, job.lr) for job in expected if job not in best.outliers)
    for job in best.outliers:
        # Nobody scales a rate by accident, unless the trainer does it for them.
        rescaled = usual and job.lr_quantity == "lr" and is_scaled_from(job, *usual[0])
        misnamed = _contradicts_its_name(job)
        if (job in swept or rescaled) and not misnamed:
            del expected[job]
        elif not misnamed and _is_capped(job, expected):
            expected[job] = replace(expected[job], severity="warning")
        elif any(job not in rival.outliers for rival in rivals):
            expected[job] = replace(expected[job], is_certain=False)
            if not all(rival.outliers for rival in rivals):
                expected[job] = replace(expected[job], severity="warning")
    return expected


def _is_capped(job: InferredJob, expected: dict[InferredJob, Expected[int]]) -> bool:
    """Whether weak scaling stops at this job: it keeps the largest batch of the smaller jobs."""
    scaled = [other for other, batch in expected.items() if other.global_batch == batch.value]
    largest = max((other.global_batch or 0 for other in scaled), default=0)
    return expected[job].follows_dp and job.global_batch == largest < expected[job].value


def _batch_pattern(jobs: list[InferredJob], quantity: str, by_node_type: bool) -> _BatchPattern:
    expected: dict[InferredJob, Expected[int]] = {}
    outliers: set[InferredJob] = set()
    cost = 0
    groups = group_by(jobs, lambda job: job.node_type if by_node_type else "")
    for node_type, group in groups.items():
        sizes = [job.split.quantity(quantity) for job in group if job.split]
        if not (found := majority(sizes)):
            cost += len(set(sizes))
            continue
        size, agreeing = found
        constant = Expected(size, f"{_majority_text(agreeing, group, node_type)} use {size:,}")
        for job, own in zip(group, sizes, strict=True):
            expected[job] = constant
            if quantity == "per_gpu_batch" and job.dp:
                reason = f"{constant.reason} per GPU"
                expected[job] = Expected(size * job.dp, reason, follows_dp=True)
            if own != size:
                outliers.add(job)
        cost += 1 + len(group) - agreeing
    return _BatchPattern(expected, outliers, cost)


def _swept_rate(job: InferredJob) -> object:
    """A key that groups the jobs whose name or `parallel:matrix` gives the same learning rate."""
    named = [number.values for number in job.parsed_name.numbers if number.prefix == "lr"]
    return *named, job.settings[job.lr_quantity].swept and job.written_lr


def _expect_rates(jobs: Sequence[InferredJob]) -> None:
    """Set the expected learning rate of each job that breaks the majority's pattern."""
    batches = {job: job.intended_batch or 0 for job in jobs}
    sized = {job: batch for job, batch in batches.items() if batch}
    voters = sized if 2 * len(sized) > len(jobs) else dict.fromkeys(jobs, 0)
    if (scaling := find_scaling(voters)) is None:
        _expect_rates_by_batch(jobs, batches)
        return
    judged = voters if scaling.scales else jobs
    if not (outliers := [job for job in judged if not scaling.is_followed_by(job, batches[job])]):
        return
    swept = swept_jobs(jobs, lambda job: (job.lr, batches[job]))
    usual = {batches[job] for job in voters.keys() - outliers}
    share = _majority_text(scaling.followers, list(voters))
    how = _SCALING_WORDS.get(scaling.rule)
    for job in outliers:
        rescaled = len(usual) == 1 and is_scaled_from(job, min(usual), scaling.rate)
        if job not in swept and not (rescaled and batches[job] == job.global_batch):
            rate = scaling.at(batches[job])
            verb = f"scale it {how} with the batch, to" if how else "use"
            job.expected_lr = Expected(rate, f"{share} {verb} {show_rate(rate)}")


def _expect_swept_rates(jobs: Sequence[InferredJob]) -> None:
    """Find a size whose sweep has one learning rate in place of one that most sizes try."""
    swept = [job for job in jobs if job.settings[job.lr_quantity].swept]
    sizes = group_by(swept, lambda job: (placement(job), job.global_batch)).values()
    if not (found := majority(frozenset(job.lr for job in size) for size in sizes)):
        return
    usual, agreeing = found
    for size in sizes:
        extra = [job for job in size if job.lr not in usual]
        lacking = [rate for rate in usual.difference(job.lr for job in size) if rate]
        if len(lacking) == len({job.lr for job in extra}) == 1:
            reason = f"{agreeing} of the {len(sizes)} sizes sweep {show_rate(lacking[0])} instead"
            for job in extra:
                job.expected_lr = Expected(lacking[0], reason, is_certain=False)


def _expect_rates_by_batch(jobs: Sequence[InferredJob], batches: dict[InferredJob, int]) -> None:
    """Compare learning rates among the jobs of each batch, where no pattern covers them all."""
    for part in group_by(jobs, batches.__getitem__).values():
        if 2 < len(part) < len(jobs):
            _expect_rates(part)


def _expect_schedule(jobs: Sequence[InferredJob], key: str) -> None:
    found = majority(job.counts[key] for job in jobs)
    if found and found[1] < len(jobs):
        swept = swept_jobs(jobs, lambda job: job.counts[key])
        expected = Expected(found[0], f"{_majority_text(found[1], jobs)} use {found[0]:,}")
        for job in jobs:
            if job not in swept and not job.settings[key].swept:
                job.expected_schedule[key] = expected


def _learn_micro_batches(jobs: Sequence[InferredJob]) -> None:
    """Note the micro batches that the right jobs on one node type use, for a fix to keep to."""
    sound = [job.split for job in jobs if job.split and job.global_batch == job.intended_batch]
    if not sound:
        return
    largest = max(split.micro_batch for split in sound)
    batches = {split.quantity("per_gpu_batch") for split in sound} if len(sound) < len(jobs) else ()
    avoided = min((n for batch in batches for n in divisors(batch) if n > largest), default=0)
    for job in jobs:
        job.fitting_micro_batch, job.avoided_micro_batch = largest, avoided
