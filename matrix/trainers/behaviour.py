"""What a trainer's module can say, and what it is told about a job."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import ClassVar

from matrix.catalog.trainers import Trainer
from matrix.core.job import Job
from matrix.text.expanded import Expanded
from matrix.text.problem import Problem
from matrix.trainers.options import Option, option_name

Words = tuple[str, ...]  # an Expanded word refers to variables of the job
# Flags that belong together, by a name under which a spec's own trainer can replace them.
Groups = dict[str, Words]

CHECKPOINT_DIR = Expanded("$CHECKPOINT_DIR")
SAVED_STEP = Expanded("$JOBMATRIX_SAVED_STEP")  # the step of the checkpoint that an attempt finds
RESUME_GROUP = "saved"  # it is passed only to an attempt that finds a checkpoint

_SAVE_STEPS = 1000  # between checkpoints, for a job that does not restart


@dataclass(frozen=True, slots=True)
class Context:
    """A job, with the flags that its user gave and its place in its run."""

    job: Job
    user_flags: Mapping[str, Option]  # by `option_name`
    is_continued: bool = False  # a later phase continues from its checkpoint
    longest_seq_len: int = 0  # of any phase in the spec

    def user_flag(self, flag: str) -> Option | None:
        return self.user_flags.get(option_name(flag))

    def user_gave(self, *flags: str) -> bool:
        """Whether the user's command has any of these flags."""
        return any(self.user_flag(flag) for flag in flags)

    @property
    def saves(self) -> bool:
        """Whether jobmatrix tells the trainer where to save and from where to resume."""
        return bool(self.job.restarts or self.job.continues or self.is_continued)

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

    def steps_taken(self, context: Context, tokens: int | None) -> int | None:
        """The steps that the job really takes, where the user's flags can settle them."""
        return context.job.steps

    def check_job(
        self, context: Context, steps: int | None, tokens: int | None
    ) -> Iterator[Problem]:
        """Report what the trainer would not do as asked. The spec gave these steps or tokens."""
        return iter(())
