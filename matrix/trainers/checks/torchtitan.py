"""Launch checks of torchtitan's commands."""

import re
from collections.abc import Iterator

from matrix.text.problem import Problem
from matrix.text.wording import listing
from matrix.trainers.behaviour import Context

_FLAVOR = re.compile(r"""^\s*flavor\s*=\s*["'](.+?)["']""", re.MULTILINE)
_TOTAL_STEPS = re.compile(r"^\s*total_steps\s*=\s*(\d[\d_]*)", re.MULTILINE)
DECAY_LENGTH_FLAG = "--lr_scheduler.total_steps"


def check_stage_size_is_known(context: Context) -> Iterator[Problem]:
    job = context.job
    if job.vpp > 2 and not job.setup.model.layers:
        message = f"{job.trainer.name} is told vpp {job.vpp} as layers a stage, so it needs a model"
        yield Problem("launch", "error", message, hint="add model to the spec")


def check_recipe_is_named(context: Context) -> Iterator[Problem]:
    if missing := [flag for flag in ("--module", "--config") if not context.user_gave(flag)]:
        message = f"{context.job.trainer.name} needs a recipe, but has no {listing(missing)}"
        hint = "add, for example, --module torchtitan_recipes.models.llama3 --config llama3_8b"
        yield Problem("launch", "error", message, hint=hint)


def check_decay_length(context: Context, path: str, text: str) -> Iterator[Problem]:
    """Report a TOML config's own length of the decay, which 0.2.0 has no flag to clear."""
    job, found = context.job, _TOTAL_STEPS.search(text)
    if found and job.last_step and (steps := int(found[1].replace("_", ""))) != job.last_step:
        message = (
            f"{path} ends the learning rate's decay at step {steps:,}, "
            f"but the job ends at step {job.last_step:,}"
        )
        hint = f"delete its total_steps; or, if you mean it, add {DECAY_LENGTH_FLAG} {steps}"
        yield Problem("launch", "error", message, hint=hint)


def model_in_config(text: str) -> str | None:
    """The name by which a TOML config of torchtitan 0.2 picks its model's size."""
    found = _FLAVOR.search(text)
    return found[1] if found else None
