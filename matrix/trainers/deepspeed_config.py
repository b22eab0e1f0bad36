"""DeepSpeed's JSON config, which the job writes from its own variables when it starts."""

import copy
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from matrix.catalog.trainers import Setting
from matrix.core.batch import RATES
from matrix.core.job import Job
from matrix.core.precision import number_format
from matrix.text.expanded import Expanded, expanding
from matrix.text.problem import Problem

# DeepSpeed has the first three, and looks any other name up in torch.optim.
_OPTIMIZERS = {
    "adam": "Adam",
    "adamw": "AdamW",
    "lamb": "Lamb",
    "sgd": "SGD",
    "sgd-momentum": "SGD",
    "adafactor": "Adafactor",
    "adam-8bit": "Adam",
}
_SCHEDULERS = {"constant": "WarmupLR", "linear": "WarmupDecayLR", "cosine": "WarmupCosineLR"}
_ZERO_STAGES = {"zero1": 1, "zero2": 2, "zero3": 3}
# These schedulers set the learning rate from a key of their own, whatever the optimizer's is.
_PEAK_LR_KEYS = {
    "WarmupLR": "scheduler.params.warmup_max_lr",
    "WarmupDecayLR": "scheduler.params.warmup_max_lr",
    "OneCycle": "scheduler.params.cycle_max_lr",
    "LRRangeTest": "scheduler.params.lr_range_test_min_lr",
}
# Other keys that would change dp, the batch or the precision, each with the value that does not.
_NEUTRAL = {
    "sequence_parallel_size": 1,
    "tensor_parallel.tp.tp_size": 1,
    "data_efficiency.data_sampling.dynamic_batching.enabled": False,
    "torch_autocast.enabled": False,
}
# These would change the precision and the batch, and DeepSpeed 0.20 refuses them even when off.
_REMOVED_BLOCKS = ("amp", "elasticity")
_PRECISION_SECTIONS = {"fp16": "fp16", "bf16": "bf16", "bfloat16": "bf16"}
_JSON_NUMBER = re.compile(r"(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?", re.ASCII)
# Stands for a value until the user's text around it is escaped. A spec holds no lone surrogate.
_SLOT = re.compile(r'"\\ud800(\d+)"')


def config_text(job: Job, user_keys: Mapping[str, Any]) -> Expanded:
    """The config's JSON, whose values may be variables. A solved value beats the user's."""
    config = copy.deepcopy({k: v for k, v in user_keys.items() if k not in _REMOVED_BLOCKS})
    values = _solved_keys(job, user_keys)
    defaults = {
        "optimizer.type": json.dumps(_OPTIMIZERS[job.training.optimizer]),
        # Without this it prints no line of progress, from which the speed is read.
        "steps_per_print": "10",
    }
    values |= {key: text for key, text in defaults.items() if _find_key(config, key) is None}
    if job.is_trial:
        values["steps_per_print"] = "1"
    for index, key in enumerate(values):
        _set_key(config, key, f"\ud800{index}")
    slots, text = list(values.values()), expanding(json.dumps(config, indent=2))
    return Expanded(_SLOT.sub(lambda found: slots[int(found[1])], text))


def check_config(jobs: Sequence[Job], user_keys: Mapping[str, Any]) -> Iterator[Problem]:
    """Report the user's keys that have no effect."""
    trainer = jobs[0].trainer
    if not user_keys:
        return
    if not trainer.config_flag:
        message = f"{trainer.name} reads no DeepSpeed config, so deepspeed_config is not used"
        yield Problem("launch", "warning", message, hint="use trainer deepspeed")
        return
    for block in (block for block in _REMOVED_BLOCKS if block in user_keys):
        message = f"deepspeed_config has {block}, which is left out: DeepSpeed 0.20 refuses it"
        yield Problem("launch", "warning", message, hint="delete it")
    held = {setting.key: setting.holds for setting in trainer.settings}
    for key in dict.fromkeys(key for job in jobs for key in _solved_keys(job, user_keys)):
        if (value := _find_key(user_keys, key)) not in (None, "auto"):
            message = (
                f"deepspeed_config sets {key} to {json.dumps(value)}, "
                "but each job's own value replaces it"
            )
            hint = f"delete it, and set {held[key]} in the spec" if key in held else "delete it"
            yield Problem("launch", "warning", message, hint=hint)


def _solved_keys(job: Job, user_keys: Mapping[str, Any]) -> dict[str, str]:
    """The value of each dotted key that the job settles: JSON, or a variable that holds it."""
    values = {}
    for setting in job.trainer.settings:
        if not setting.key:
            continue
        is_overruled = _find_key(user_keys, setting.key) not in (None, setting.default)
        if not setting.default or setting.variable in job.variables or is_overruled:
            values[setting.key] = _value(job, setting)
    for section, half in _PRECISION_SECTIONS.items():
        key, is_enabled = f"{section}.enabled", number_format(job.training.precision) == half
        if (is_enabled and section == half) or _find_key(user_keys, key):
            values[key] = json.dumps(is_enabled)
    scheduler = _find_key(user_keys, "scheduler.type")
    if job.schedule:
        scheduler = _SCHEDULERS[job.schedule.given.decay]
        values["scheduler.type"] = json.dumps(scheduler)
        values["scheduler.params.warmup_type"] = '"linear"'
        given = (s for s in job.trainer.schedule_settings if s.variable in job.variables)
        values |= {setting.key: f"${setting.variable}" for setting in given if setting.key}
    if (peak_key := _PEAK_LR_KEYS.get(str(scheduler))) and (lr := job.trainer.setting("lr")):
        values[peak_key] = _value(job, lr)
    for key, neutral in _NEUTRAL.items():
        if _find_key(user_keys, key) not in (None, neutral):
            values[key] = json.dumps(neutral)
    return values


def _value(job: Job, setting: Setting) -> str:
    holds, variable = setting.holds, setting.variable
    if holds == "sharding":
        return str(_ZERO_STAGES.get(job.training.sharding, 0))
    if holds == "global_batch" and job.tp > 1:
        # Unless the script passes an mpu, DeepSpeed checks it against every GPU, not against dp.
        return "null"
    if variable not in job.variables:
        return json.dumps(getattr(job.training, holds, None))
    text = job.variables[variable]
    if _JSON_NUMBER.fullmatch(text):
        return f"${variable}"
    # JSON has no `.001`.
    return json.dumps(float(text)) if holds in RATES else f'"${variable}"'


def _find_key(config: Any, key: str) -> Any:
    for part in key.split("."):
        config = config.get(part) if isinstance(config, dict) else None
    return config


def _set_key(config: dict[str, Any], key: str, value: str) -> None:
    *parents, last = key.split(".")
    for part in parents:
        if not isinstance(config.get(part), dict):
            config[part] = {}
        config = config[part]
    config[last] = value
