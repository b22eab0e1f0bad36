"""Launch checks of torchtitan's commands."""

import re
from collections.abc import Iterator

from matrix.text.problem import Problem
from matrix.text.wording import listing
from matrix.trainers.behaviour import Context

_FLAVOR = re.compile(r"""^\s*flavor\s*=\s*["'](.+?)["']""", re.MULTILINE)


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


def model_in_config(text: str) -> str | None:
    """The name by which a TOML config of torchtitan 0.2 picks its model's size."""
    found = _FLAVOR.search(text)
    return found[1] if found else None
