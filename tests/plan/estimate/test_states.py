import pytest

from matrix.plan.estimate.parameters import Share
from matrix.plan.estimate.states import model_states
from tests.plan.estimate.helpers import setup_of


def bytes_per_parameter(trainer, **training):
    states = model_states(setup_of("gpt2", "a100", 8, trainer, **training), Share(1, 0, 0))
    return states.weights + states.gradients + states.optimizer + states.update


# The table in the guide to Megatron's distributed optimizer.
@pytest.mark.parametrize(
    ("precision", "whole", "distributed"),
    [("mixed-fp16", 20, 4 + 16 / 8), ("mixed-bf16", 18, 6 + 12 / 8), ("fp32", 16, 8 + 8 / 8)],
)
def test_megatrons_published_bytes_per_parameter(precision, whole, distributed):
    assert bytes_per_parameter("megatron", precision=precision) == whole
    assert bytes_per_parameter("megatron", precision=precision, sharding="zero1") == distributed


@pytest.mark.parametrize(
    ("trainer", "training", "expected"),
    [
        ("hf", {"optimizer": "adamw"}, 20),
        ("nanogpt", {"optimizer": "adamw"}, 16),
        ("hf", {"optimizer": "adam-8bit"}, 10),
        ("hf", {"optimizer": "adafactor"}, 8),
        ("generic", {"optimizer": "sgd-momentum"}, 12),
        ("torchtitan", {"precision": "pure-bf16"}, 8 / 8),
        ("torchtitan", {"sharding": "zero3"}, 16 / 8),
        ("torchtitan", {"sharding": "zero2"}, 2 + 16 / 8),
        ("deepspeed", {"sharding": "zero2"}, 2 + 18 / 8),
    ],
)
def test_bytes_per_parameter(trainer, training, expected):
    assert bytes_per_parameter(trainer, **training) == expected


def test_a_lone_gpu_has_no_buffers():
    share = Share(100, 10, 5)
    assert model_states(setup_of("gpt2", gpus=2), share).buffers == 400
    assert model_states(setup_of("gpt2", gpus=1), share).buffers == 0
    sharded = setup_of("gpt2", gpus=2, sharding="zero3")
    assert model_states(sharded, share).buffers == 4 * (5 + 2 * 10) + 4 * 10
