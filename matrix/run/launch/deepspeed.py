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
from matrix.run.runner.plan import literal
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
_OPTIMIZER_KEY = "optimizer.type"
_ZERO_STAGES = {"zero1": 1, "zero2": 2, "zero3": 3}
# These schedulers set the rate from a key of their own, whatever the optimizer's is.
_PEAK_RATE_KEYS = {
    "WarmupLR": "scheduler.params.warmup_max_lr",
    "WarmupDecayLR": "scheduler.params.warmup_max_lr",
    "OneCycle": "scheduler.params.cycle_max_lr",
    "LRRangeTest": "scheduler.params.lr_range_test_min_lr",
}
# Other keys that would change dp, the batch or the precision, each with the value that does not.
_NEUTRAL = {
    "sequence_parallel_size": 1,
    "tensor_parallel.tp.tp_size": 1,
    "elasticity.enabled": False,
    "data_efficiency.data_sampling.dynamic_batching.enabled": False,
    "amp.enabled": False,
    "torch_autocast.enabled": False,
}
_PRECISION_SECTIONS = {"fp16": "fp16", "bf16": "bf16", "bfloat16": "bf16"}
_JSON_NUMBER = re.compile(r"(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?", re.ASCII)
# Stands for a value until the user's text around it is escaped. A spec holds no lone surrogate.
_SLOT = re.compile(r'"\\ud800(\d+)"')


def config_text(job: Job, own_keys: Mapping[str, Any]) -> str:
    """The config as a launch plan's text, which expands. A solved value beats the user's."""
    config = copy.deepcopy(dict(own_keys))
    values = {key: column[0] for key, column in _solved_keys([job], own_keys).items()}
    if _find_key(config, _OPTIMIZER_KEY) is None:
        values[_OPTIMIZER_KEY] = json.dumps(_OPTIMIZERS[job.training.optimizer])
    for index, key in enumerate(values):
        _set_key(config, key, f"\ud800{index}")
    slots = list(values.values())
    return _SLOT.sub(lambda found: slots[int(found[1])], literal(json.dumps(config, indent=2)))


def check_config(jobs: Sequence[Job], own_keys: Mapping[str, Any]) -> Iterator[Problem]:
    """The user's keys that have no effect."""
    trainer = jobs[0].trainer
    if own_keys and not trainer.config_flag:
        message = f"{trainer.name} reads no DeepSpeed config, so deepspeed_config is not used"
        yield Problem("launch", "warning", message, hint="use trainer deepspeed")
        return
    held = {setting.key: setting.holds for setting in trainer.settings}
    for key in _solved_keys(jobs, own_keys):
        if (value := _find_key(own_keys, key)) not in (None, "auto"):
            message = (
                f"deepspeed_config sets {key} to {json.dumps(value)}, "
                "but each job's own value replaces it"
            )
            hint = f"delete it, and set {held[key]} in the spec" if key in held else "delete it"
            yield Problem("launch", "warning", message, hint=hint)


def _solved_keys(jobs: Sequence[Job], own_keys: Mapping[str, Any]) -> dict[str, list[str]]:
    """For each dotted key, every job's value: JSON, or a variable that holds it."""
    trainer = jobs[0].trainer
    columns = {
        setting.key: [_value(job, setting) for job in jobs]
        for setting in trainer.settings
        if setting.key
        and (
            not setting.default
            or any(setting.variable in job.variables for job in jobs)
            or _find_key(own_keys, setting.key) not in (None, setting.default)
        )
    }
    for section, half in _PRECISION_SECTIONS.items():
        key = f"{section}.enabled"
        enabled = [number_format(job.training.precision) == half for job in jobs]
        if (any(enabled) and section == half) or _find_key(own_keys, key):
            columns[key] = [json.dumps(flag) for flag in enabled]
    peak_key = _PEAK_RATE_KEYS.get(str(_find_key(own_keys, "scheduler.type")))
    if peak_key and (rate := trainer.setting("lr")):
        columns[peak_key] = [_value(job, rate) for job in jobs]
    for key, neutral in _NEUTRAL.items():
        if _find_key(own_keys, key) not in (None, neutral):
            columns[key] = [json.dumps(neutral)] * len(jobs)
    return columns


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
