"""Make the Invocations of a solved job, from the spec's command and the user's own shell."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from matrix.catalog.trainers import Trainer
from matrix.check.infer.invocation import CommandFinder, Invocation
from matrix.check.infer.known_job import KnownJob
from matrix.check.infer.vocabulary import TRAINER_VARIABLE
from matrix.check.readers.description import ENVIRONMENT, Command, Document, JobDescription, Value
from matrix.check.readers.shell.launchers import read_flags
from matrix.check.readers.shell.text import KNOWN, UNKNOWN, Piece
from matrix.core.job import Job
from matrix.plan.solver.context import job_flags
from matrix.plan.spec.types import Spec
from matrix.run.targets import own_shell
from matrix.text.problem import Problem, has_errors
from matrix.text.source import Source, Span
from matrix.trainers.options import expand_word, option_name


class FollowedJob(NamedTuple):
    """One job, followed from its command or script to its trainer."""

    spec: Spec  # with this job's command
    job: Job
    # Those of the commands that may be the trainer. A script can have several, or none.
    invocations: Sequence[Invocation]
    has_shell: bool = False  # the user's own shell was read to find them
    commands: Sequence[Command] = ()  # everything that the shell runs
    used: Collection[str] = ()  # the variables that the shell reads
    is_read_whole: bool = True

    @property
    def known(self) -> KnownJob:
        job = self.job
        interleaved_pp = job.pp if job.vpp > 1 else 1
        return KnownJob(job.global_batch, job.micro_batch, job.dp, interleaved_pp, job.last_step)


def launch_of(spec: Spec, job: Job, sbatch_options: Sequence[str]) -> FollowedJob:
    """Follow a job to its trainer. Raises InputError if its shell is past the reader's limits."""
    if not own_shell.has_shell(spec):
        commands = [_plain_command(spec, job)] if spec.launch.command else []
        return FollowedJob(spec, job, [_invocation(job, command, []) for command in commands])
    source, folder = own_shell.shell_of(spec, job)
    is_in_pods = runs_in_each_pod(spec)
    started = replace(job, variables=_pod_variables(job)) if is_in_pods else job
    found = own_shell.follow(source, folder, started, sbatch_options)
    for command in found.commands if is_in_pods else ():
        scheduler, *others = command.allocations
        command.allocations = [scheduler._replace(launcher="kubernetes"), *others]
    programs = [command for command in found.commands if command.program.endswith(".py")]
    trainers = own_shell.training_commands(job, found.commands) or (programs or found.commands)[-1:]
    sources = list(dict.fromkeys([source, *(command.place.source for command in found.commands)]))
    invocations = [_invocation(started, command, sources) for command in trainers]
    return FollowedJob(spec, job, invocations, True, found.commands, found.used, not found.unread)


def runs_in_each_pod(spec: Spec) -> bool:
    """Whether its script runs once on each node, and not only on the first as under Slurm."""
    return spec.backend == "kubernetes" and bool(spec.launch.script)


def _pod_variables(job: Job) -> dict[str, str]:
    """The job's variables, and the sizes that the runner gives a script in a pod."""
    sizes = dict.fromkeys(("NNODES", "PET_NNODES"), str(job.nodes))
    return {**sizes, "PET_NPROC_PER_NODE": str(job.gpus_per_node), **job.variables}


def flag_of(invocation: Invocation, flag: str) -> Value | None:
    """Look up a flag, whether it is spelled with dashes or with underscores."""
    name = option_name(flag)
    return next((v for each, v in invocation.flags.items() if option_name(each) == name), None)


def unless_one_is_right(by_invocation: Iterable[list[Problem]]) -> Iterator[Problem]:
    """Turn errors into warnings if another of a script's commands may be the job's trainer."""
    lists = list(by_invocation)
    is_certain = all(map(has_errors, lists))
    for problems in lists:
        yield from (problem if is_certain else as_doubt(problem) for problem in problems)


def as_doubt(problem: Problem) -> Problem:
    return replace(problem, severity="warning") if problem.severity == "error" else problem


def _plain_command(spec: Spec, job: Job) -> Command:
    """The spec's command with the generated flags. It has no shell, whose reader loads slowly."""
    added = job_flags(spec, job).added().values() if spec.launch.flags else ()
    program, *words = [*spec.launch.words, *(word for group in added for word in group)]
    place = Span(Source(own_shell.FROM_SPEC, ""), 0, 0)
    variables = {**job.variables, "CHECKPOINT_DIR": own_shell.CHECKPOINT_DIR}
    texts = [text for word in words for text in expand_word(word, variables)]
    unknown = ["$" in text.replace(own_shell.CHECKPOINT_DIR, "") for text in texts]
    pieces = [
        (Piece(text, place, UNKNOWN if is_unknown else KNOWN),)
        for text, is_unknown in zip(texts, unknown, strict=True)
    ]
    flags, arguments, _ = read_flags(pieces)
    may_hold_flags = any(not argument.known for argument in arguments)
    return Command(program=program, place=place, flags=flags, partial=may_hold_flags)


def _invocation(job: Job, command: Command, sources: Sequence[Source]) -> Invocation:
    """Describe the command as a reader describes a launch in a hand-written script."""
    place, environment = command.place, Span(Source(ENVIRONMENT, ""), 0, 0)
    variables = {
        name: Value(name, text, environment, known="$" not in text)
        for name, text in job.variables.items()
        if name != TRAINER_VARIABLE  # which would mark a job whose script is not to be read
    }
    description = JobDescription(
        name=job.name,
        definition=job.name,
        place=place,
        body=place,
        commands=[command],
        variables=variables,
    )
    document = Document(format="shell", sources=sources or [place.source], jobs=[description])
    return _finder(job.trainer).find(document, description)


@cache
def _finder(trainer: Trainer) -> CommandFinder:
    return CommandFinder([trainer])
