"""The file through which a trainer that takes no flags gets its settings."""

from collections.abc import Mapping
from typing import NamedTuple

from matrix.text.expanded import Expanded, expanding
from matrix.text.resources import TEMPLATES
from matrix.trainers.behaviour import Context, Words, when
from matrix.trainers.deepspeed_config import config_text
from matrix.trainers.torchtitan import recipe_values


class ConfigFile(NamedTuple):
    """A file that the runner writes into $JOBMATRIX_FILES, and how the trainer finds it."""

    name: str
    text: Expanded
    environment: Mapping[str, Expanded]
    flags: Words = ()


def config_file(context: Context) -> ConfigFile | None:
    trainer = context.job.trainer
    if trainer.config_flag:
        return _deepspeed_config(context)
    return _torchtitan_recipe(context) if trainer.recipe and context.passes_flags else None


def _deepspeed_config(context: Context) -> ConfigFile:
    job, name = context.job, "deepspeed.json"
    return ConfigFile(
        name,
        config_text(job, context.deepspeed_config),
        environment={"DEEPSPEED_CONFIG": Expanded(f"$JOBMATRIX_FILES/{name}")},
        flags=when(context.passes_flags, job.trainer.config_flag, Expanded("$DEEPSPEED_CONFIG")),
    )


def _torchtitan_recipe(context: Context) -> ConfigFile:
    name = "jobmatrix_recipe.py"
    pairs = (f"{key}={expanding(value)}" for key, value in recipe_values(context).items() if value)
    environment = {
        "JOBMATRIX_SOLVED": Expanded(" ".join(pairs)),
        "PYTHONPATH": Expanded("$JOBMATRIX_FILES:$PYTHONPATH"),
    }
    text = (TEMPLATES / name).read_text(encoding="utf-8").rstrip()
    return ConfigFile(name, expanding(text), environment)
