from dataclasses import replace

from matrix.catalog.hardware import find_node_type
from matrix.catalog.models import find_model
from matrix.catalog.trainers import find_trainer
from matrix.core.layout import LAYOUT_KEYS, Training
from matrix.core.setup import Setup
from matrix.plan.measurements.evidence import Record, Run
from matrix.plan.measurements.key import SetupKey


def setup(**changes):
    """BERT-large on four nodes of 8 GPUs."""
    training = Training(precision="mixed-fp16", optimizer="lamb")
    model, node = find_model("bert-large"), find_node_type("DGX1")
    training = replace(training, **{k: changes.pop(k) for k in LAYOUT_KEYS if k in changes})
    return replace(
        Setup(model, find_trainer("generic"), node, 4, training, 128, 16, 128), **changes
    )


def key(**changes):
    layout = {name: changes.pop(name) for name in LAYOUT_KEYS if name in changes}
    return replace(SetupKey.of(setup(**layout)), **changes)


def failed(**changes):
    return Record(job="failed", key=key(**changes), out_of_memory=True)


def ran(step_s=1.0, **changes):
    return Record(job="ran", key=key(**changes), step_s=step_s, runs=(Run(step_s=step_s),))
