from dataclasses import replace

from matrix.catalog.hardware import all_gpus, find_gpu, find_node_type, node_of
from matrix.catalog.models import all_models, find_model
from matrix.catalog.trainers import all_trainers, find_trainer
from matrix.core.constraints import default_training
from matrix.core.layout import CHOICES, Training
from matrix.core.setup import Setup


def setup_of(model, gpu="a100", gpus=1, trainer="generic", micro_batch=1, steps=1, **training):
    model, gpu, trainer = find_model(model), find_gpu(gpu), find_trainer(trainer)
    seq_len = training.pop("seq_len", model.seq_len)
    settings = replace(default_training(trainer, gpu), **training)
    return Setup(model, trainer, node_of(gpu, gpus), 1, settings, seq_len, micro_batch, steps)


def random_setup(rng):
    """One that its trainer offers."""
    model, gpu, trainer = (rng.choice(f()) for f in (all_models, all_gpus, all_trainers))
    training = {key: rng.choice(trainer.choices(key)) for key in CHOICES}
    if not gpu.peak_tflops(training["precision"]):
        training["precision"] = "fp32"
    return setup_of(
        model.name,
        gpu.name,
        rng.choice([1, 2, 8]),
        trainer.name,
        micro_batch=trainer.micro_batch_multiple * rng.choice([1, 2, 6, 32, 200]),
        steps=rng.choice([1, 4]) if trainer.accumulates else 1,
        **training,
    )


def job(model="llama2-7b", node="DGXA100", nodes=4, trainer="generic", **changes):
    """`changes` are fields of the Setup or of its Training."""
    model = find_model(model)
    node = find_node_type(node) if isinstance(node, str) else node
    sizes = {"seq_len": model.seq_len, "micro_batch": 1, "gradient_steps": 8}
    sizes = {key: changes.pop(key, default) for key, default in sizes.items()}
    training = replace(Training(precision="mixed-bf16", attention="flash"), **changes)
    return Setup(model, find_trainer(trainer), node, nodes, training, **sizes)
