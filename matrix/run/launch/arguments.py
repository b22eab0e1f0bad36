"""What a trainer is told beside the user's command: flags, variables and a config file."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from matrix.core.job import Job
from matrix.plan.solver.context import trainer_context
from matrix.plan.spec.types import Spec
from matrix.text.expanded import expanding
from matrix.trainers.behaviour import RESUME_GROUP
from matrix.trainers.config_file import config_file
from matrix.trainers.flags import TrainerFlags


@dataclass(frozen=True)
class Arguments:
    """The trainer's flags, variables and config file, as the LaunchPlan fields of these names."""

    flags: tuple[str, ...] = ()
    resume_flags: tuple[str, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    file_name: str = ""
    file: str = ""


def plan_word(word: str) -> str:
    """A word as a launch plan writes it, where a bare `$` refers to a variable."""
    return str(expanding(word))


def arguments(spec: Spec, job: Job) -> Arguments:
    """Work out what the job's trainer gets in addition to the user's command."""
    launch, context = spec.launch, trainer_context(spec, job)
    flags: list[str] = []
    resume_flags: list[str] = []
    for name, words in TrainerFlags(context).added().items() if launch.flags else ():
        (resume_flags if RESUME_GROUP in name.split() else flags).extend(map(plan_word, words))

    if not (file := config_file(context)):
        return Arguments(tuple(flags), tuple(resume_flags))
    flags += map(plan_word, file.flags)
    environment = {name: plan_word(text) for name, text in file.environment.items()}
    return Arguments(
        tuple(flags), tuple(resume_flags), environment, file.name, plan_word(file.text)
    )
