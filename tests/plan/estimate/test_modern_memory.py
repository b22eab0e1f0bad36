"""Experts, MLA, cp, virtual and uneven stages, partial recompute and fp8."""

from dataclasses import replace

import pytest

from matrix.catalog.hardware import find_gpu, node_of
from matrix.catalog.models import all_models
from matrix.plan.estimate.activations import Activations
from matrix.plan.estimate.memory import estimate_memory, memory_at_peak, rank_moments
from matrix.plan.estimate.parameters import active_parameters, count_parameters, gpu_share
from matrix.plan.estimate.states import model_states
from tests.plan.estimate.helpers import job

EXPERT_MODELS = [model.name for model in all_models() if model.experts]


def megatron(model="llama3-8b", nodes=8, **changes):
    return job(model, "DGXH100", nodes, "megatron", **{"sharding": "zero1", **changes})


def on_rank(setup, rank):
    """What its first moment with all activations alive holds, in GiB."""
    moment = next(rank_moments(Activations(setup), rank))
    return memory_at_peak(setup, [moment]).parts


@pytest.mark.parametrize(
    ("model", "billions"), [("mixtral-8x7b", 12.9), ("qwen3-30b-a3b", 3.3), ("deepseek-v3", 37)]
)
def test_active_parameters_are_the_published_ones(model, billions):
    assert active_parameters(megatron(model).model) == pytest.approx(billions * 1e9, rel=0.02)


@pytest.mark.parametrize("model", EXPERT_MODELS)
def test_the_ranks_shares_add_up_to_the_model(model):
    setup = megatron(model, tp=2, pp=4, vpp=2, ep=8, etp=1)
    shares = [gpu_share(setup, rank) for rank in range(4)]
    assert sum(2 * s.total + 8 * s.experts for s in shares) == count_parameters(setup.model)


@pytest.mark.parametrize("ep", [1, 8, 64])
def test_ep_divides_the_experts_weights_but_not_their_sharded_optimizer(ep):
    setup = megatron("qwen3-30b-a3b", ep=ep)
    share = gpu_share(setup, 0)
    assert share.experts == 48 * 128 / ep * 3 * 2048 * 768
    assert model_states(setup, share).optimizer == 12 * count_parameters(setup.model) / 64


def test_cp_is_a_shorter_sample_with_the_same_shards():
    short, long = megatron(seq_len=8192), megatron(seq_len=65536, cp=8)
    for part in ("activations", "logits", "optimizer"):
        assert on_rank(long, 0)[part] == on_rank(short, 0)[part]


def test_replicas_of_the_shards_each_hold_all_the_state():
    one, four = (on_rank(megatron(dp_replicate=n), 0)["optimizer"] for n in (1, 4))
    assert four == 4 * one


@pytest.mark.parametrize("vpp", [2, 4, 8])
def test_interleaving_adds_the_published_share_of_activations(vpp):
    """arXiv:2205.05198, section 4.2.3."""
    plain, interleaved = (on_rank(megatron(pp=4, vpp=n), 0)["activations"] for n in (1, vpp))
    assert interleaved / plain == pytest.approx(1 + (4 - 1) / (4 * vpp))


@pytest.mark.parametrize("model", ["llama3-405b", "deepseek-v3", "qwen3-235b-a22b"])
@pytest.mark.parametrize(("pp", "vpp"), [(4, 1), (8, 1), (16, 1), (8, 2), (4, 3)])
@pytest.mark.parametrize("recompute", ["none", "full"])
def test_the_estimate_is_that_of_the_fullest_of_all_ranks(model, pp, vpp, recompute):
    setup = megatron(model, 64, pp=pp, vpp=vpp, recompute=recompute, gradient_steps=48)
    moments = [found for rank in range(pp) for found in rank_moments(Activations(setup), rank)]
    assert estimate_memory(setup) == memory_at_peak(setup, moments)


def test_partial_recompute_lies_in_proportion_between_none_and_full():
    none, full = (on_rank(megatron(pp=2, recompute=r), 0)["activations"] for r in ("none", "full"))
    half = on_rank(megatron(pp=2, vpp=1, recompute="full", recompute_layers=8), 0)
    assert half["activations"] == pytest.approx((none + full) / 2)


def test_sequence_parallelism_follows_the_trainer():
    launched = megatron(tp=8)
    without = replace(launched, trainer=replace(launched.trainer, sequence_parallel=False))
    assert Activations(launched).layer().saved == Activations(megatron()).layer().saved / 8
    assert Activations(without).layer().saved > 2 * Activations(launched).layer().saved


def test_fp8_in_megatron_saves_activations_but_copies_the_weights():
    bf16, fp8 = (on_rank(megatron(precision=name), 0) for name in ("mixed-bf16", "fp8"))
    assert fp8["activations"] < bf16["activations"]
    assert bf16["weights"] < fp8["weights"] < 2 * bf16["weights"]


def test_fp8_params_keeps_no_second_copy_of_the_weights():
    bf16, fp8 = megatron(), megatron(precision="fp8", fp8_params=True)
    assert on_rank(fp8, 0)["weights"] == on_rank(bf16, 0)["weights"]


def test_gradients_in_bf16_take_half_the_memory():
    usual, fp32, bf16 = (
        on_rank(megatron(grad_precision=name), 0)["gradients"] for name in (None, "fp32", "bf16")
    )
    assert usual == fp32 == 2 * bf16


def test_nvidias_recipe_for_llama3_8b_fits_eight_h100s():
    """NVIDIA/Megatron-LM, examples/llama/train_llama3_8b_h100_fp8.sh."""
    recipe = {"precision": "fp8", "grad_precision": "bf16", "fp8_params": True, "cp": 2}
    assert estimate_memory(megatron(nodes=1, gradient_steps=32, **recipe)).verdict == "fits"


def test_fp8_changes_nothing_in_torchtitan():
    amp, fp8 = (
        estimate_memory(job("llama3-8b", "DGXH100", 1, "torchtitan", sharding="zero3", precision=p))
        for p in ("amp-bf16", "fp8")
    )
    assert fp8 == amp


def test_muon_keeps_one_moment_for_the_layers_and_two_for_the_rest():
    adam, muon = (megatron(optimizer=name, sharding="ddp") for name in ("adam", "muon"))
    share = gpu_share(adam, 0)
    saved = model_states(adam, share).optimizer - model_states(muon, share).optimizer
    assert saved == pytest.approx(4 * (share.total - share.outer))


def test_pytorchs_pipelines_keep_whole_gradients_and_a_buffer_for_each_micro_batch():
    few, many = (
        job("llama3-8b", "DGXH100", 4, "torchtitan", sharding="zero3", pp=2, gradient_steps=steps)
        for steps in (4, 64)
    )
    share = gpu_share(few, 0)
    assert model_states(few, share).gradients == 2 * share.total
    assert estimate_memory(many).total_gib > estimate_memory(few).total_gib


def test_the_margin_and_the_range_grow_with_what_is_less_known():
    amd = replace(megatron("mixtral-8x7b", ep=8), node=node_of(find_gpu("mi355x"), 8))
    setups = megatron(), megatron(tp=2), megatron("mixtral-8x7b", ep=8), amd
    dense, split, experts, untested = map(estimate_memory, setups)
    assert dense.margin < split.margin < experts.margin
    assert dense.error < split.error < experts.error < untested.error


@pytest.mark.parametrize(
    ("nodes", "seq_len", "cp", "steps"),
    [(1024, 8192, 1, 32), (2048, 8192, 1, 16), (2048, 131072, 16, 16)],
)
def test_llama3_405b_is_within_an_h100_in_its_published_layouts(nodes, seq_len, cp, steps):
    """arXiv:2407.21783, table 4. It leaves less than the margin unless a layer is recomputed."""
    layout = {"tp": 8, "pp": 16, "cp": cp, "sharding": "zero2"}
    sizes = {"seq_len": seq_len, "gradient_steps": steps}
    assert estimate_memory(megatron("llama3-405b", nodes, **layout, **sizes)).verdict == "tight"
    partly = megatron("llama3-405b", nodes, **layout, **sizes, recompute="full", recompute_layers=1)
    assert estimate_memory(partly).verdict == "fits"
