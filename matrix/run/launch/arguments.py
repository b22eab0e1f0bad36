"""What a trainer is told beside the user's command: flags, variables and a config file."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from matrix.core.job import Job
from matrix.plan.solver.context import trainer_context
from matrix.plan.spec.types import Spec
from matrix.run.launch.deepspeed import config_text
from matrix.run.runner.plan import literal
from matrix.text.expanded import Expanded
from matrix.text.resources import TEMPLATES
from matrix.trainers.behaviour import RESUME_GROUP
from matrix.trainers.flags import TrainerFlags
from matrix.trainers.torchtitan import recipe_values


@dataclass(frozen=True)
class Arguments:
    """Each field is the LaunchPlan's of the same name, so its text expands."""

    flags: tuple[str, ...] = ()
    resume_flags: tuple[str, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    file_name: str = ""
    file: str = ""


def plan_word(word: str) -> str:
    """A word as a launch plan writes it, where a bare `$` refers to a variable."""
    return str(word) if isinstance(word, Expanded) else literal(word)


def arguments(spec: Spec, job: Job) -> Arguments:
    launch, trainer = spec.launch, job.trainer
    context = trainer_context(spec, job)
    flags: list[str] = []
    resume_flags: list[str] = []
    for name, words in TrainerFlags(context).added().items() if launch.flags else ():
        (resume_flags if RESUME_GROUP in name.split() else flags).extend(map(plan_word, words))

    environment, file_name, file = {}, "", ""
    if trainer.config_flag:
        file_name, file = "deepspeed.json", config_text(job, launch.deepspeed_config)
        environment["DEEPSPEED_CONFIG"] = f"$JOBMATRIX_FILES/{file_name}"
        flags += [trainer.config_flag, "$DEEPSPEED_CONFIG"] if launch.flags else []
    elif trainer.recipe and launch.flags:
        file_name = "jobmatrix_recipe.py"
        file = literal((TEMPLATES / file_name).read_text(encoding="utf-8").rstrip())
        pairs = (f"{k}={plan_word(v)}" for k, v in recipe_values(context).items() if v)
        environment["JOBMATRIX_SOLVED"] = " ".join(pairs)
        environment["PYTHONPATH"] = "$JOBMATRIX_FILES:$PYTHONPATH"
    return Arguments(tuple(flags), tuple(resume_flags), environment, file_name, file)
