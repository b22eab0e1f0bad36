"""The result of one short run of a candidate layout."""

from collections.abc import Iterable
from dataclasses import dataclass

from matrix.core.setup import Setup
from matrix.plan.measurements.evidence import TIGHT_ABOVE, Evidence, Record
from matrix.plan.measurements.key import SetupKey
from matrix.plan.solver.space import SearchSpace


@dataclass(frozen=True, slots=True)
class Trial:
    """A trial that has ended. One with no step time, that did not run out, has failed or hung."""

    setup: Setup
    step_s: float | None = None  # of a whole step, at the job's global batch
    total_gib: float | None = None  # the peak of its fullest GPU, if the log shows one
    out_of_memory: bool = False

    @property
    def has_failed(self) -> bool:
        return not (self.step_s or self.out_of_memory)

    @property
    def memory_share(self) -> float | None:
        """The share of the GPU that it filled, if that is known."""
        capacity_gib = self.setup.node.gpu.memory_mib / 1024
        return self.total_gib / capacity_gib if self.total_gib and capacity_gib else None

    @property
    def is_too_full(self) -> bool:
        """Whether a long run would be likely to run out, as its samples and its allocator vary."""
        return self.out_of_memory or (self.memory_share or 0) > TIGHT_ABOVE


def recorded_trials(space: SearchSpace, evidence: Evidence) -> list[Trial]:
    """Turn a job's recorded runs into trials, so that tuning goes on from what is known."""
    trials = []
    for record in evidence.on_same_nodes(space.setup):
        setup = record.key.to_setup(space.setup)
        if not space.allows(setup):
            continue
        if record.out_of_memory:
            trials.append(Trial(setup, out_of_memory=True))
        else:
            total_gib = evidence.measured_gib(setup)
            step_times = [run.step_s if run.is_sound else None for run in record.runs]
            step_times = step_times or [record.step_s]  # an entry may have figures and no runs
            trials += [Trial(setup, step_s, total_gib) for step_s in step_times]
    return trials


def as_evidence(trials: Iterable[Trial]) -> Evidence:
    """Turn trials into records, which know what one run implies for the memory of another."""
    records = []
    for trial in trials:
        key = SetupKey.of(trial.setup)
        if trial.is_too_full:
            records.append(Record(job="", key=key, out_of_memory=True))
        elif trial.step_s:
            records.append(Record(job="", key=key, step_s=trial.step_s))
    return Evidence(tuple(records))
