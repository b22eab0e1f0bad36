"""The value that each of a trainer's settings has in a solved job."""

from collections.abc import Container
from itertools import groupby

from matrix.catalog.trainers import Setting
from matrix.core.batch import FACTORS, RATES, written_rate
from matrix.core.job import Job
from matrix.core.point import TRAINING_KEYS
from matrix.core.precision import number_format
from matrix.core.setup import Setup
from matrix.text.expanded import Expanded
from matrix.text.numbers import parse_decimal


def solved_value(job: Job, holds: str) -> str:
    """A solved quantity as text, such as "512" for `global_batch`. Empty if it is left open."""
    value: object
    if holds in FACTORS:
        value = job.split.quantity(holds)
    elif holds in RATES:
        value = job.lr and written_rate(holds, job.lr, job.dp)
    elif holds == "uneven_layout":
        value = uneven_layout(job.setup)
    elif holds == "steps" and not job.trainer.counts_on:
        value = job.last_step
    else:
        value = getattr(job.training if holds in TRAINING_KEYS else job, holds)
    return _text(value)


def uneven_layout(setup: Setup) -> str:
    """Uneven pipeline stages as Megatron writes them (E embedding, t layer, L loss), if any."""
    if setup.has_even_stages:
        return ""
    first, *middle, last = (f"t*{layers}" if layers else "" for layers in setup.stage_layers)
    runs = "".join(f"({stage}|)*{len(list(run))}" for stage, run in groupby(middle))
    return f"E{first}|{runs}{last}L"


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value or "")


def setting_values(job: Job, stated: Container[str] = ()) -> dict[Setting, str]:
    """What to type for each setting. `stated` names the training keys that the user gave."""
    values = {}
    for setting in job.trainer.settings:
        holds, value = setting.holds, solved_value(job, setting.holds)
        is_usual = holds in TRAINING_KEYS and value == _text(getattr(job.trainer.training, holds))
        if value and not (setting.optional and is_usual and holds not in stated):
            values[setting] = setting.values.get(value, value)
    return values


def same_value(given: str, solved: str) -> bool:
    """Whether two texts mean one value, as `0.0003` and `3e-4` do, or `bf16` and `mixed-bf16`."""
    try:
        return parse_decimal(given) == parse_decimal(solved)
    except ValueError:
        return given in (solved, number_format(solved))


def setting_word(job: Job, setting: Setting) -> str:
    """The setting's value, by way of its variable, so that an override in a pipeline applies."""
    if setting.variable in job.variables:
        return Expanded(f"${setting.variable}")
    return solved_value(job, setting.holds)
