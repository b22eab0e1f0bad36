"""Find out which job wrote a log, from the log's own job line or from a spec."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from matrix.catalog.hardware import NodeType, find_gpu
from matrix.catalog.models import all_models
from matrix.catalog.trainers import Trainer, find_trainer
from matrix.core.batch import RATES, effective_rate
from matrix.core.job import Job
from matrix.core.point import SWEEP_VARIABLE
from matrix.core.setup import Setup
from matrix.plan.measurements.evidence import Evidence
from matrix.plan.measurements.file import SUFFIX, load_evidence
from matrix.plan.measurements.key import (
    JOB_LINE_PREFIX,
    WORKLOAD_KEYS,
    SetupKey,
    fingerprint,
    key_of_job_line,
)
from matrix.plan.solver.solution import Solution
from matrix.plan.solver.solve import attempt
from matrix.plan.spec.load import load_spec
from matrix.plan.spec.types import Spec
from matrix.run.logs.log import Log, significant
from matrix.text.numbers import Rate, parse_count
from matrix.text.problem import InputError, Location, input_error
from matrix.text.wording import likely, quoted


@dataclass(frozen=True, slots=True)
class LoggedJob:
    """What is known of the job that wrote a log."""

    name: str
    key: SetupKey
    trainer: Trainer
    lr: float | None = None
    sweep: str = ""  # its point, apart from the learning rate and the batch, as a URL's query
    phase: str = ""
    last_step: int | None = None

    @classmethod
    def of(cls, job: Job) -> LoggedJob:
        lr = significant(float(job.lr.value)) if job.lr else None
        sweep = job.variables.get(SWEEP_VARIABLE, "")
        key = SetupKey.of(job.setup)
        return cls(job.name, key, job.trainer, lr, sweep, job.phase, job.last_step)

    @classmethod
    def of_line(cls, pairs: Mapping[str, str], trainer: Trainer) -> LoggedJob:
        """Read the pairs of a job line. Raises ValueError."""
        key = key_of_job_line(pairs, trainer)
        held = {s.holds: pairs[s.variable] for s in trainer.settings if pairs.get(s.variable)}
        lr = last_step = None
        with suppress(ValueError):  # the rest of the line is of use without these
            for name in held.keys() & RATES:
                lr = significant(float(effective_rate(name, Rate.parse(held[name]), key.dp).value))
            last_step = parse_count(held.get("steps", ""))
        name = pairs.get("job") or f"{key.nodes} x {key.node_type}"
        phase = held.get("phase", key.phase)
        return cls(name, key, trainer, lr, pairs.get("sweep", ""), phase, last_step)


def named_in_log(log: Log, spec: Spec | None) -> LoggedJob | None:
    """The job that the log's own line names. Raises InputError if that line is of no use."""
    if not log.job_lines:
        return None
    (line, pairs), *others = log.job_lines
    if others:
        message = f"a second job starts here, after the one on line {line}"
        hint = "give each job's log as a file of its own"
        raise input_error(message, Location(log.file, others[0][0]), hint=hint, rule="job")
    name = unquote(pairs["trainer"])
    try:
        trainer = spec.trainer if spec and spec.trainer.name == name else find_trainer(name)
        return LoggedJob.of_line(pairs, trainer)
    except (ValueError, InputError) as error:
        message = f"the {JOB_LINE_PREFIX} line cannot be read: {error}"
        hint = "was the log made with another spec? --job NAME overrules the line"
        raise input_error(message, Location(log.file, line), hint=hint, rule="job") from None


def catalog_setup(job: LoggedJob) -> Setup | None:
    """What the job ran, if its model and GPU are the catalog's. The links are not recovered."""
    key = job.key
    model = next((model for model in all_models() if fingerprint(model) == key.model), None)
    with suppress(InputError):
        node = NodeType(key.node_type, find_gpu(key.gpu), key.gpus_per_node)
        if model and key.seq_len:
            return key.to_setup(Setup(model, job.trainer, node, 1, key.training, key.seq_len, 1))
    return None


@dataclass(frozen=True)
class SpecJobs:
    """The jobs that a spec has, and those that it had before runs were recorded."""

    spec: Spec
    evidence: Evidence

    @classmethod
    def load(cls, name: str, *, measured: bool = True) -> SpecJobs:
        """Load a spec, which with `measured` must be a file. Raises InputError."""
        spec = load_spec(name)
        if measured and spec.path is None:
            message = (
                f"{quoted(name)} ships with jobmatrix, so no measurements can be kept beside it"
            )
            hint = f"make a copy with `jobmatrix init {name} -o {name}.yaml`, and name that"
            raise input_error(message, hint=hint, rule="usage")
        return cls(spec, load_evidence(spec.path))

    @cached_property
    def current(self) -> dict[str, Job]:
        return {job.name: job for job in self._solution}

    @cached_property
    def unmeasured(self) -> dict[str, Job]:
        """The jobs, and their estimates, had nothing been recorded."""
        if not self.evidence:
            return self.current
        return {job.name: job for job in attempt(self.spec, Evidence())}

    @cached_property
    def after_jobs(self) -> list[str]:
        """The names of the jobs that run on a phase's last checkpoint."""
        return [job.name for job in self._solution.after_jobs]

    @cached_property
    def _solution(self) -> Solution:
        return attempt(self.spec, self.evidence)

    def job(self, name: str) -> Job | None:
        return self.current.get(name) or self.unmeasured.get(name)

    def identify(self, log: Log, name: str | None) -> LoggedJob:
        """Find a log's job, from its job line or from the name that the user gave.

        Raises InputError.
        """
        try:
            named = named_in_log(log, self.spec)
        except InputError:
            if name is None or len(log.job_lines) > 1:
                raise
            named = None
        if named is None:
            if name is None:
                message = f"the log does not say which job it is: it has no {JOB_LINE_PREFIX} line"
                hint = "name the job with --job NAME"
                raise input_error(message, Location(log.file), hint=hint, rule="job")
            return self._find(name, log.checksum)
        if name and name != named.name and self._find(name, log.checksum).key != named.key:
            message = f"the log is of {quoted(named.name)}, not of {quoted(name)}"
            place = Location(log.file, log.job_lines[0][0])
            raise input_error(message, place, hint="leave out --job", rule="job")
        named = replace(named, name=name or named.name)
        if not (named.last_step and named.phase) and (job := self.job(named.name)):
            return replace(named, phase=job.phase, last_step=named.last_step or job.last_step)
        return named

    def setup(self, job: SetupKey) -> Setup | None:
        """What the job ran, if the spec has its model and GPU."""
        like = self._workloads.get(job.workload)
        return job.to_setup(like) if like and like.can_estimate else None

    def difference(self, job: SetupKey) -> str:
        """Say how a job differs from the nearest of the spec's. Empty if one is comparable."""
        differences = [
            [
                f"{key} was {was or 'unset'}, and is {now or 'unset'}"
                for key, was, now in zip(WORKLOAD_KEYS, job.workload, other, strict=True)
                if was != now
            ]
            for other in self._workloads
        ]
        nearest: list[str] = min(differences, key=len, default=[])
        return "; ".join(nearest)

    def successor(self, job: SetupKey) -> SetupKey | None:
        """How the spec now runs the same global batch on the same nodes, if it can."""
        place = job.workload, job.nodes, job.global_batch
        now = (SetupKey.of(each.setup) for each in self.current.values())
        return next((n for n in now if (n.workload, n.nodes, n.global_batch) == place), None)

    @cached_property
    def learning_rates(self) -> set[float]:
        return {significant(float(job.lr.value)) for job in self.current.values() if job.lr}

    def _find(self, name: str, checksum: str) -> LoggedJob:
        records = [record for record in self.evidence.records if record.job == name]
        # Some names stay when the micro batch shrinks; an old log must not shrink it again.
        known = next((record for record in records if checksum in record.checksums), None)
        if job := self.job(name):
            return replace(LoggedJob.of(job), key=known.key) if known else LoggedJob.of(job)
        if records:
            return LoggedJob(name, (known or records[-1]).key, self.spec.trainer)
        guess = likely(name, self.current)
        hint = f"did you mean {quoted(guess)}? " if guess else ""
        message = f"--job: {self.spec.name} has no job {quoted(name)}"
        raise input_error(message, hint=f"{hint}`jobmatrix plan` lists the jobs", rule="job")

    @cached_property
    def _workloads(self) -> dict[tuple[object, ...], Setup]:
        setups = (job.setup for job in (*self.unmeasured.values(), *self.current.values()))
        return {SetupKey.of(setup).workload: setup for setup in setups}


def only_measured_spec() -> str | None:
    """The spec in this directory, if exactly one has measurements."""
    specs = [
        spec
        for measurements in Path().glob(f"*{SUFFIX}")
        for suffix in (".yaml", ".yml", ".json")
        if (spec := Path(measurements.name.removesuffix(SUFFIX) + suffix)).is_file()
    ]
    return str(specs[0]) if len(specs) == 1 else None
