"""Read a spec's `trainer`."""

from dataclasses import replace

from matrix.catalog.trainers import Setting, Trainer, build_trainer, find_trainer
from matrix.core.batch import RATES
from matrix.plan.spec.fields import Field
from matrix.text.wording import listing

_BATCHES = ("micro_batch", "per_gpu_batch", "global_batch", "node_batch")
# The generated job itself reads these two.
_ALWAYS = (Setting("nodes", "NNODES"), Setting("phase", "PHASE"))


def read_trainer(field: Field) -> Trainer:
    """Read the trainer. A faulty one gets no settings, so that the rest is still checked."""
    if isinstance(field.data, dict):
        trainer = field.attempt(lambda: _own_trainer(field))
    else:
        trainer = field.attempt(lambda: find_trainer(field.spelling or "generic"))
    return trainer or Trainer("unknown", ())


def _own_trainer(field: Field) -> Trainer:
    given = {key: value for key, value in field.data.items() if key != "saves_last_step"}
    trainer = build_trainer({"name": "custom", **given})
    missing = tuple(setting for setting in _ALWAYS if not trainer.setting(setting.holds))
    trainer = replace(trainer, settings=missing + trainer.settings)
    for kinds in (_BATCHES, RATES):
        if not any(trainer.setting(holds) for holds in kinds):
            field.lacks([f"a setting that holds {listing(kinds)}"], "add it under settings")
    holder: dict[str, str] = {}
    for setting in trainer.settings:
        if (other := holder.setdefault(setting.variable, setting.holds)) != setting.holds:
            message = f"{setting.variable} cannot hold both {other} and {setting.holds}"
            field["settings"][setting.holds].error(message, f"drop one with `{other}: null`")
    return trainer
