"""The base class of a trainer's behaviour, and the context that it is given for a job."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, ClassVar

from matrix.catalog.trainers import Trainer
from matrix.core.job import Job
from matrix.core.schedule import JobSchedule
from matrix.text.expanded import Expanded
from matrix.text.problem import Problem
from matrix.trainers.options import Option, option_name, whole_number
from matrix.trainers.step_schedule import Fault, missing_settings, step_faults, step_values

Words = tuple[str, ...]  # an Expanded word refers to variables of the job
# Flags that belong together, by a name under which a spec's own trainer can replace them.
Groups = dict[str, Words]

CHECKPOINT_DIR = Expanded("$CHECKPOINT_DIR")
SAVED_STEP = Expanded("$JOBMATRIX_SAVED_STEP")  # the step of the checkpoint that an attempt finds
INIT_FROM = Expanded("$JOBMATRIX_INIT_FROM")
RESUME_GROUP = "saved"  # it is passed only to an attempt that finds a checkpoint

_SAVE_STEPS = 1000  # between checkpoints, for a job that does not restart


@dataclass(frozen=True, slots=True)
class Context:
    """A job, with the flags that its user gave and its place in its run."""

    job: Job
    user_flags: Mapping[str, Option]  # by `option_name`
    is_continued: bool = False  # a later phase continues from its checkpoint
    longest_seq_len: int = 0  # of any phase in the spec
    words: Words = ()  # the user's command, split but not expanded
    passes_flags: bool = True  # otherwise the trainer gets only the job's variables
    deepspeed_config: Mapping[str, Any] = field(default_factory=dict)  # the user's own keys
    after_words: Words = ()  # the commands of the jobs that run on its last checkpoint

    def user_flag(self, flag: str) -> Option | None:
        return self.user_flags.get(option_name(flag))

    def user_gave(self, *flags: str) -> bool:
        """Whether the user's command has any of these flags."""
        return any(self.user_flag(flag) for flag in flags)

    def mentions(self, text: str) -> bool:
        """Whether a word of the user's command holds this text, such as a variable's name."""
        return any(text in word for word in self.words)

    @property
    def saves(self) -> bool:
        """Whether jobmatrix tells the trainer where to save and from where to resume."""
        job = self.job
        is_read_later = self.is_continued or self.after_words
        return bool(job.restarts or job.save_steps or job.continues or is_read_later)

    @property
    def save_steps(self) -> int:
        return self.job.save_steps or _SAVE_STEPS


def when(condition: object, *words: object) -> Words:
    """These words if the condition holds, and otherwise none."""
    return tuple(w if isinstance(w, str) else str(w) for w in words) if condition else ()


class Behaviour:
    """A trainer that takes its settings as flags, and nothing more. Each module subclasses it."""

    PROGRESS: ClassVar[str] = ""
    FIXED_ON_RESUME: ClassVar[Mapping[str, str]] = MappingProxyType({})
    DATA_FLAGS: ClassVar[Words] = ()  # the user's flags that name the training data
    SCHEDULE_FLAGS: ClassVar[Words] = ()  # those with which a user gives a schedule
    DEFAULT_SCHEDULE: ClassVar[str] = ""  # what it follows without any, in words
    DECAYS_TO_ZERO: ClassVar[bool] = False  # that default does, whatever its config says
    SAVE_INTERVAL_FLAG: ClassVar[str] = ""
    SAVE_INTERVAL_IS_FIXED: ClassVar[bool] = False  # on resume it takes the checkpoint's
    CAN_DELETE_CHECKPOINTS: ClassVar[bool] = False  # it can be told how many to keep
    CAN_INIT_FROM: ClassVar[bool] = False  # it has flags for a phase's init_from
    # Training keys, or single choices, that reach it by this module's flags and by no setting.
    TOLD_BY_FLAGS: ClassVar[frozenset[str]] = frozenset()
    # Flags with which it takes a checkpoint's weights, and not its step count.
    LOADS_AS_STEP_0: ClassVar[tuple[str, ...]] = ()

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer

    @property
    def progress(self) -> str:
        """A shell command that prints the last complete step saved under $CHECKPOINT_DIR."""
        given = self.trainer.custom.progress
        return self.PROGRESS if given is None else given

    @property
    def fixed_on_resume(self) -> Mapping[str, str]:
        """What a continuing phase must not change, each with what would happen."""
        given = self.trainer.custom.fixed_on_resume
        return self.FIXED_ON_RESUME if given is None else given

    def solved_flags(self, context: Context) -> Groups:
        """Flags that follow from the solved job. They override the user's."""
        return {}

    def model_flags(self, context: Context) -> Groups:
        """Flags that build the spec's model. The user's must agree with them."""
        return {}

    def default_flags(self, context: Context) -> Groups:
        """Flags that are passed unless the user gives them."""
        return {}

    def withheld_flags(self, context: Context) -> Collection[str]:
        """The flags of those settings that this job must not be given."""
        return ()

    def foreign_model_flags(self, context: Context) -> Iterator[str]:
        """The user's flags that build something which the spec's model does not have."""
        return iter(())

    def unbuilt_traits(self, context: Context) -> dict[str, str]:
        """The parts of the spec's model that no flag builds, each by name and in words."""
        return {}

    def schedule_values(self, context: Context, schedule: JobSchedule) -> dict[str, str]:
        """The value of each of the trainer's `schedule_settings` that this job needs."""
        return step_values(schedule)

    def schedule_faults(self, context: Context, schedule: JobSchedule) -> Iterator[Fault]:
        """Why the trainer cannot follow this schedule, if it cannot."""
        yield from missing_settings(context.job, schedule)
        yield from step_faults(schedule)

    def user_gave_schedule(self, context: Context) -> bool:
        return context.user_gave(*self.SCHEDULE_FLAGS)

    def save_interval(self, context: Context) -> int | None:
        """The steps between its checkpoints, where they are known."""
        if given := context.user_flag(self.SAVE_INTERVAL_FLAG):
            return whole_number(given) or None
        is_told = context.saves and context.passes_flags and self.SAVE_INTERVAL_FLAG
        return context.save_steps if is_told else None

    def most_checkpoints(self, context: Context) -> int | None:
        """How many checkpoints of a phase it keeps. None if it keeps all."""
        is_told = self.CAN_DELETE_CHECKPOINTS and context.passes_flags
        return context.job.keep_checkpoints if is_told else None

    def new_flags(self, context: Context) -> Words:
        """Generated flags that change the training, and that runs from before the record lacked."""
        return ()

    def checkpoint_folder(self, step: int) -> str:
        """The checkpoint of this step, relative to $CHECKPOINT_DIR. Empty if it is not known."""
        return ""

    def protected_checkpoint(self, context: Context) -> str:
        """The last checkpoint of the phase before, if this job would delete it as an old one.

        Each of these trainers spares a symbolic link, so the runner puts one in its place.
        """
        job = context.job
        is_at_risk = job.continues and self.most_checkpoints(context)
        return self.checkpoint_folder(job.first_step) if is_at_risk else ""

    def steps_taken(self, context: Context, tokens: int | None) -> int | None:
        """The steps that the job really takes, where the user's flags can settle them."""
        return context.job.steps

    def check_job(
        self, context: Context, steps: int | None, tokens: int | None
    ) -> Iterator[Problem]:
        """Report what the trainer would not do as asked. The spec gave these steps or tokens."""
        return iter(())
