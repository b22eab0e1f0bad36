"""The training jobs of a CI file, or of sibling scripts, with what is expected of each."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from matrix.catalog.trainers import Trainer, all_trainers
from matrix.check.infer.expected import expect_from_peers, expect_from_spec
from matrix.check.infer.guesses import mistaken_for_nanogpt, without_unfounded_meanings
from matrix.check.infer.invocation import CommandFinder, Invocation
from matrix.check.infer.job import InferredJob
from matrix.check.infer.names import NameReader
from matrix.check.infer.peers import add_labels, find_workloads, group_by, placement
from matrix.check.infer.programs import is_not_training
from matrix.check.infer.settings import JobReader, Options
from matrix.check.infer.setup import PartialSetup, partial_setup
from matrix.check.infer.trainers import match_trainers, names_its_trainer
from matrix.check.readers.description import Document
from matrix.core.batch import FACTORS, RATES
from matrix.core.job import Job
from matrix.text.wording import count, listing

_COPY = re.compile(r" \d+/\d+$")


@dataclass(eq=False)
class Matrix:
    """The training jobs that are compared with each other, and the files that hold them."""

    documents: Sequence[Document]
    options: Options
    jobs: Sequence[InferredJob]
    workloads: Sequence[Sequence[InferredJob]]  # the jobs that ought to agree
    assumed: Counter[tuple[str, str]]  # how many jobs, by the guess and how to replace it
    alone: Sequence[str]  # the jobs that are compared with no other
    commands: Sequence[Invocation]  # each job's main command, whether it trains or not
    not_training: Collection[Document] = ()  # those that run a test, inference or another tool
    missing: Sequence[Job] = ()  # the spec's jobs that no file has

    @property
    def name(self) -> str:
        """The file, or the folder of several."""
        first = self.documents[0].source.name
        return first if len(self.documents) == 1 else str(Path(first).parent)

    @cached_property
    def setups(self) -> dict[InferredJob, PartialSetup]:
        return {job: partial_setup(job) for job in self.jobs}

    @cached_property
    def by_definition(self) -> dict[str, list[InferredJob]]:
        return group_by(self.jobs, lambda job: job.description.definition)

    @cached_property
    def twins(self) -> set[InferredJob]:
        """The jobs that have the same workload, phase and size as another."""
        cells = (group_by(jobs, lambda job: (job.phase, placement(job))) for jobs in self.workloads)
        return {job for cell in cells for jobs in cell.values() if len(jobs) > 1 for job in jobs}

    def peers_have_setting(self, job: InferredJob, quantity: str) -> bool:
        """Whether at least half of the other jobs with this trainer write the setting."""
        written, others = self._written[job.trainer, quantity], self._written[job.trainer, ""] - 1
        return job.command.is_ci and written > 0 and 2 * written >= others

    def peers_have_variable(self, name: str) -> bool:
        """Whether at least half of the other jobs have a variable that one job lacks."""
        return 2 * self._variables[name] >= max(len(self.jobs) - 1, 1)

    @cached_property
    def _written(self) -> Counter[tuple[Trainer, str]]:
        # A launcher takes one node unless it is told otherwise, so its flag sets no custom.
        return Counter(
            (job.trainer, quantity)
            for job in self.jobs
            if job.has_batch
            for quantity in ("", *job.settings)
            if quantity != "nodes" or job.settings[quantity].key
        )

    @cached_property
    def _variables(self) -> Counter[str]:
        return Counter(name for job in self.jobs for name in job.description.variables)


def infer_matrix(documents: Sequence[Document], options: Options) -> Matrix:
    """Find the training jobs in these files, and work out what each ought to have."""
    preferred = options.spec.trainer if options.spec else None
    candidates = list(dict.fromkeys([*all_trainers(), *filter(None, (preferred, options.trainer))]))
    finder = CommandFinder(candidates)
    commands = [finder.find(document, job) for document in documents for job in document.jobs]
    others = set(filter(is_not_training, commands))
    commands = [command for command in commands if command not in others]
    jobs, assumed = _read_jobs(commands, candidates, options)
    add_labels(jobs)
    workloads = find_workloads(_without_copies([job for job in jobs if job.has_batch]))
    alone: list[str] = []
    if options.spec:
        expect_from_spec(
            [job for job in jobs if job.has_batch or job.command.is_ci], options.spec_jobs
        )
        lengths = {phase.name: phase.seq_len for phase in options.spec.phases}
        for job in jobs:
            wanted = job.spec_job
            job.spec_seq_len = wanted.seq_len if wanted else lengths.get(job.phase)
            solved_for = wanted.setup.model if wanted else options.spec.model
            if solved_for and solved_for.layers:  # unless its architecture is not modelled
                job.model = job.model or solved_for
    else:
        for workload in workloads:
            expect_from_peers(workload)
        if len(workloads) > 1:
            alone = [each[0].name for each in workloads if _is_alone(each)]
    not_training = {command.document for command in others}
    return Matrix(documents, options, jobs, workloads, assumed, alone, commands, not_training)


def _without_copies(jobs: Sequence[InferredJob]) -> list[InferredJob]:
    """Keep one of the copies that `parallel: N` makes, so that the job has one vote."""

    def original(job: InferredJob) -> object:
        is_copy = job.name != job.description.definition and _COPY.search(job.name)
        return (job.description.definition, job.split, job.lr) if is_copy else job

    return [first for first, *_ in group_by(jobs, original).values()]


def assumptions(matrices: Sequence[Matrix]) -> Iterator[str]:
    """Describe each guess once, however many of the files needed it."""
    for (what, cure), number in sum((each.assumed for each in matrices), Counter()).items():
        yield f"assumed {what} for {count(number, 'job')}; to be sure, {cure}"
    if alone := [name for each in matrices for name in each.alone]:
        jobs = f"{len(alone):,} jobs, such as {alone[0]}" if len(alone) > 1 else alone[0]
        yield f"found no similar job to compare with {jobs}"


def _is_alone(workload: Sequence[InferredJob]) -> bool:
    """Whether a job has no peers, and is not a point of a sweep, which is meant to have none."""
    return len(workload) == 1 and not workload[0].command.point


def stands_for_a_spec_job(job: InferredJob) -> bool:
    """Whether a spec should have this job. A config may serve many jobs, so it need not."""
    return job.document.format != "config" and (job.has_batch or job.command.is_ci)


def find_missing(matrices: Sequence[Matrix]) -> None:
    """Find the spec's jobs that are in none of the files, and give them to the first matrix."""
    present = {job.spec_job.name for each in matrices for job in each.jobs if job.spec_job}
    candidates = (each for each in matrices if any(map(stands_for_a_spec_job, each.jobs)))
    if first := next(candidates, None):
        first.missing = [job for job in first.options.spec_jobs if job.name not in present]


def _read_jobs(
    commands: Sequence[Invocation], candidates: Sequence[Trainer], options: Options
) -> tuple[list[InferredJob], Counter[tuple[str, str]]]:
    """The jobs that train, and what had to be assumed about them."""
    spec = options.spec
    given = (options.trainer, spec.trainer if spec else None)
    trainers = match_trainers(commands, candidates, *given)
    named = {node.text for command in trainers if (node := command.variables.get("NODE_TYPE"))}
    own = [group.node for group in spec.node_types] if spec else []
    names = NameReader(own, sorted(name for name in named if "$" not in name))
    reader = JobReader(options, names)

    def read_all() -> list[InferredJob]:
        reader.assumed.clear()
        return [
            reader.read(command, trainer, trainer in given or names_its_trainer(command))
            for command, (trainer, *_) in trainers.items()
        ]

    jobs = read_all()
    for correct in (mistaken_for_nanogpt, without_unfounded_meanings):
        if better := correct(jobs):
            trainers |= {job.command: (trainer,) for job, trainer in better.items()}
            jobs = read_all()
    guesses: Counter[tuple[str, str]] = Counter()
    tally = Counter(
        trainers[job.command] for job in jobs if job.has_batch and not job.trainer_is_known
    )
    for (trainer, *rivals), number in tally.items():
        others = [each.name for each in rivals if _meanings(each) != _meanings(trainer)]
        though = f", though {listing(others)} fits too," if others else ""
        guesses[f"trainer {trainer.name}{though}", "pass --trainer"] += number
    return jobs, guesses + reader.assumed


def _meanings(trainer: Trainer) -> set[tuple[str, str]]:
    """What each variable of the batch and the learning rate holds for this trainer."""
    return {(s.variable, s.holds) for s in trainer.settings if s.holds in (*FACTORS, *RATES)}
