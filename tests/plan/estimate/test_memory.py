import random
from dataclasses import replace

import pytest

from matrix.plan.estimate.memory import estimate_memory, fits
from tests.plan.estimate.helpers import random_setup, setup_of


def test_the_verdict_the_parts_and_the_largest_batch_agree():
    rng = random.Random(5)
    for _ in range(500):
        setup = random_setup(rng)
        memory = estimate_memory(setup)
        share = memory.total_gib / memory.capacity_gib
        assert memory.verdict == (
            "oom" if share > 1 else "tight" if share > 1 - memory.margin else "fits"
        )
        assert fits(setup) == (memory.verdict == "fits")
        assert min(memory.parts.values()) >= 0
        assert sum(memory.parts.values()) == pytest.approx(memory.total_gib)
        assert 0 < memory.allocated_gib <= memory.reserved_gib < memory.total_gib

        multiple = setup.trainer.micro_batch_multiple
        largest = memory.max_micro_batch
        assert largest % multiple == 0
        assert not largest or fits(replace(setup, micro_batch=largest))
        assert not fits(replace(setup, micro_batch=largest + multiple))


# Peak bytes of whole training steps, traced with fp32, eager attention and foreach AdamW.
@pytest.mark.parametrize(
    ("model", "seq_len", "traced_gib"),
    [
        ("bert-base", 512, (2.04, 2.80, 3.59)),
        ("bert-large", 128, (6.24, 6.24, 6.24)),
        ("bert-large", 512, (6.24, 7.35, 9.15)),
        ("gpt2", 1024, (4.24, 7.09, 9.94)),
        ("gpt2-medium", 1024, (10.60, 17.23, 23.86)),
        ("xlnet-large", 512, (8.82, 13.75, 18.53)),
    ],
)
def test_allocated_memory_matches_traced_steps(model, seq_len, traced_gib):
    setups = [setup_of(model, seq_len=seq_len, micro_batch=size) for size in (1, 2, 3)]
    estimated = [estimate_memory(setup).allocated_gib for setup in setups]
    assert estimated == pytest.approx(traced_gib, rel=0.05)


def on_a_titan_v(model):
    return estimate_memory(setup_of(model, "titan-v", trainer="hf", micro_batch=2))


@pytest.mark.parametrize(("model", "used"), [("bert-base", 4), ("bert-large", 8.5), ("gpt2", 8)])
def test_what_ran_on_a_titan_v(model, used):
    assert on_a_titan_v(model).verdict == "fits"
    assert on_a_titan_v(model).total_gib == pytest.approx(used, rel=0.1)


@pytest.mark.parametrize("model", ["gpt2-medium", "gpt2-large", "gpt2-xl"])
def test_what_ran_out_on_a_titan_v(model):
    assert on_a_titan_v(model).verdict == "oom"


@pytest.mark.parametrize("gpus", [1, 4])
@pytest.mark.parametrize(("micro_batch", "verdict"), [(128, "fits"), (192, "oom")])
def test_googlenet_in_caffe_on_an_mi25(gpus, micro_batch, verdict):
    setup = setup_of("googlenet", "mi25", gpus, "caffe", micro_batch)
    assert estimate_memory(setup).verdict == verdict


def parts(*arguments, **settings):
    return estimate_memory(setup_of(*arguments, **settings)).parts


def test_gradients_sit_beside_the_activations_only_with_accumulation():
    once, twice = (parts("gpt2", micro_batch=8, steps=steps) for steps in (1, 2))
    assert once["gradients"] == 0
    assert twice["gradients"] == twice["weights"]


def test_a_small_batch_peaks_in_the_optimizers_step():
    peak = parts("bert-large", seq_len=128)
    assert peak["activations"] == 0
    assert peak["temporaries"] == peak["gradients"] == peak["weights"]


def test_the_first_stage_of_a_full_pipeline_holds_a_whole_models_activations():
    def activations(pp, steps):
        return parts("llama2-7b", "a100", 4, "megatron", 4, steps, pp=pp)["activations"]

    assert activations(4, 4) == activations(4, 64) == pytest.approx(activations(1, 4), rel=0.01)
    assert activations(4, 2) == activations(4, 4) / 2


def test_the_last_stage_is_fullest_when_logits_outweigh_activations():
    assert parts("gpt2", "a100", 2, "megatron", 16, 2, pp=2, recompute="full")["logits"] > 0


def test_dataparallel_gathers_every_gpus_logits_on_the_first():
    ddp, gathered = (
        parts("gpt2", "a100", 8, "hf", 4, sharding=sharding) for sharding in ("ddp", "dataparallel")
    )
    assert gathered["logits"] - ddp["logits"] == pytest.approx(8 * 4 * 1024 * 50257 * 4 / 2**30)


@pytest.mark.parametrize("trainer", ["generic", "torchtitan"])
def test_each_recompute_saves_more_than_the_last(trainer):
    totals = [
        sum(parts("llama2-7b", "a100", 8, trainer, 4, recompute=recompute).values())
        for recompute in ("none", "selective", "full")
    ]
    assert totals[0] > totals[1] > totals[2]
