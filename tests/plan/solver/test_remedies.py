import random

import pytest

from matrix.core.constraints import check_nodes, check_parallelism, check_precision
from matrix.core.layout import CHOICES
from matrix.plan.estimate.memory import estimate_memory
from matrix.plan.solver.fit import explain_shortage, find_remedies
from tests.plan.estimate.helpers import random_setup, setup_of


def remedies(*arguments, **settings):
    return {remedy.kind: remedy for remedy in find_remedies(setup_of(*arguments, **settings))}


def test_a_job_that_fits_needs_none():
    setup = setup_of("gpt2")
    assert find_remedies(setup) == explain_shortage(setup, estimate_memory(setup)) == []


def test_they_come_least_intrusive_first():
    found = remedies("gpt2-medium", "a100-40gb", 8, micro_batch=5)
    assert list(found) == [
        *("micro_batch", "precision", "attention", "recompute", "tp", "pp", "seq_len", "gpu")
    ]
    assert found["attention"].text == "precision amp-bf16 and attention flash"
    assert found["micro_batch"].text == "micro batch 1 with 5 gradient steps"


@pytest.mark.slow
def test_every_remedy_fits_and_is_within_the_trainers_and_the_cards_reach():
    rng, checked = random.Random(5), 0
    for _ in range(150):
        asked = random_setup(rng)
        if asked.training.precision not in asked.trainer.choices("precision"):
            continue  # the trainer and the GPU have none in common
        for remedy in find_remedies(asked):
            setup, trainer, checked = remedy.setup, asked.trainer, checked + 1
            training, node = setup.training, setup.node
            assert remedy.text
            assert estimate_memory(setup).verdict == "fits"
            assert all(getattr(training, key) in trainer.choices(key) for key in CHOICES)
            assert training.attention == asked.training.attention or node.gpu.has_flash_attention
            assert not any(check_precision(node.gpu, training.precision))
            assert set(check_parallelism(setup)) <= set(check_parallelism(asked))
            assert not any(check_nodes(trainer, setup.nodes))
            assert setup.micro_batch % trainer.micro_batch_multiple == 0
            assert trainer.accumulates or setup.gradient_steps == 1
            assert (setup.global_batch != asked.global_batch) == ("global batch" in remedy.text)
    assert checked > 100


def test_an_old_card_gets_neither_half_precision_nor_flash_attention():
    found = remedies("bert-large", "titan-x", micro_batch=8)
    assert {remedy.setup.training.precision for remedy in found.values()} == {"fp32"}
    assert {remedy.setup.training.attention for remedy in found.values()} == {"eager"}


def test_changes_are_combined_when_none_is_enough_alone():
    training = remedies("llama2-7b", "a100", 8, "hf", 4)["combination"].setup.training
    assert (training.recompute, training.sharding) == ("full", "zero2")


def test_more_gpus_are_offered_only_with_a_way_to_share_the_model():
    setup = remedies("llama2-70b", "a100", trainer="hf")["gpus"].setup
    assert setup.gpus > 1
    assert setup.training.sharding == "zero3"


def test_xlnet_is_never_told_to_use_one_sample_a_gpu():
    setup = setup_of("xlnet-large", "rtx-2080-ti", 4, "xlnet", 2)
    memory, found = estimate_memory(setup), find_remedies(setup)
    assert (memory.verdict, memory.max_micro_batch) == ("oom", 0)
    assert [remedy.kind for remedy in found] == ["gpu", "model"]
    assert {remedy.setup.micro_batch for remedy in found} == {2}
    no_batch, no_length, no_pool = explain_shortage(setup, memory)
    assert "No batch size can fit" in no_batch
    assert "bi_data" in no_batch
    assert "at 64 the estimate is still" in no_length
    assert "do not pool" in no_pool


def test_a_shorter_sequence_is_not_ruled_out_where_it_is_a_remedy():
    setup = setup_of("gpt2-medium", "titan-v")
    assert "seq_len" in {remedy.kind for remedy in find_remedies(setup)}
    no_batch, _ = explain_shortage(setup, estimate_memory(setup))
    assert "No batch size can fit" in no_batch
