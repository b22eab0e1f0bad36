from dataclasses import replace

import pytest

from matrix.plan.estimate.activations import Activations
from tests.plan.estimate.helpers import setup_of


def layer_bytes(setup):
    return Activations(setup).layer()


@pytest.mark.parametrize("tp", [1, 4])
@pytest.mark.parametrize("runtime", ["megatron", "megatron-sp"])
def test_a_megatron_layer_matches_the_published_formulas(runtime, tp):
    """arXiv:2205.05198, equations 2 and 4."""
    setup = setup_of("gpt2-medium", "a100", 4, "megatron", attention="eager", tp=tp)
    setup = replace(setup, trainer=replace(setup.trainer, runtime=runtime, sequence_parallel=False))
    layer, s, h, a = layer_bytes(setup), 1024, 1024, 16
    assert layer.saved == s * h * (10 + 24 / tp if runtime == "megatron" else 34 / tp)
    assert layer.scores == 5 * a * s * s / tp


def sharded(model, trainer="hf", precision="amp-bf16", sharding="zero3", **training):
    settings = {"precision": precision, "sharding": sharding, "seq_len": 256, **training}
    return setup_of(model, "a100", 8, trainer, **settings)


@pytest.mark.parametrize("model", ["gpt2", "bert-base"])
def test_sharding_does_not_shrink_what_autocast_saves(model):
    """FSDP gathers weights in half precision, but an autocast around it still upcasts."""
    assert layer_bytes(sharded(model)) == layer_bytes(sharded(model, sharding="ddp"))


@pytest.mark.parametrize(("model", "trainer"), [("llama2-7b", "hf"), ("gpt2", "torchtitan")])
def test_nothing_is_upcast_without_a_layer_norm_or_without_autocast(model, trainer):
    assert layer_bytes(sharded(model, trainer)) == layer_bytes(sharded(model, trainer, "pure-bf16"))
