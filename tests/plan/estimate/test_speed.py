"""Each term moves the way that its physics says. The layout search ranks by them."""

import random
from dataclasses import replace
from math import isfinite

import pytest

from matrix.catalog.hardware import all_gpus, find_gpu, find_node_type, node_of
from matrix.catalog.models import all_models
from matrix.catalog.trainers import all_trainers
from matrix.core.layout import CHOICES
from matrix.plan.estimate.fitted import range_words
from matrix.plan.estimate.speed import estimate_speed, speed_at, step_parts, step_seconds
from tests.plan.estimate.helpers import job

SLOW_NETWORK = replace(find_node_type("DGXA100"), inter_node_gbit=50)
PCIE = replace(find_node_type("DGXA100"), intra_node_gbs=32)


def part(name, **changes):
    return step_parts(job(**changes)).get(name, 0)


@pytest.mark.slow
def test_any_job_has_positive_parts_that_add_up_and_stays_under_the_peak():
    draw = random.Random(0).choice
    models, gpus, trainers = all_models(), all_gpus(), all_trainers()
    for _ in range(500):
        model = draw(models)
        setup = job(
            model.name,
            node_of(draw(gpus), 8),
            nodes=draw([2, 16, 4096]),
            trainer=draw(trainers).name,
            micro_batch=draw([1, 4, 512]),
            gradient_steps=draw([1, 64]),
            tp=draw([1, 2, 4]) if model.heads else 1,
            pp=draw([1, 4]) if model.heads else 1,
            **{key: draw(choices) for key, choices in CHOICES.items()},
        )
        parts = step_parts(setup)
        assert all(seconds > 0 and isfinite(seconds) for seconds in parts.values())
        assert sum(parts.values()) == pytest.approx(step_seconds(setup))
        assert estimate_speed(setup).mfu < 1


def test_one_gpu_waits_for_nobody():
    alone = replace(find_node_type("DGXA100"), gpus=1)
    waits = {"tp traffic", "pp traffic", "dp traffic", "pipeline bubble", "stragglers"}
    assert not waits & set(step_parts(job(node=alone, nodes=1, sharding="zero3")))


def test_a_larger_micro_batch_is_faster_for_the_same_global_batch():
    times = [step_seconds(job("gpt2", micro_batch=m, gradient_steps=64 // m)) for m in (1, 4, 64)]
    assert times[0] > 1.2 * times[1] > 1.2 * times[2]


def test_but_in_a_pipeline_it_grows_the_bubble():
    times = [step_seconds(job(pp=8, micro_batch=m, gradient_steps=16 // m)) for m in (1, 16)]
    assert times[0] < times[1] / 2


def test_a_plain_pipeline_idles_for_its_other_stages():
    parts = step_parts(job(trainer="deepspeed", pp=4, gradient_steps=12))
    layers = ("matrix products", "attention", "elementwise", "kernel launches", "pp traffic")
    # The last rank has 5/8 of the head's time, and each of the other three 1/8.
    other_rank_s = sum(parts[name] for name in layers) + parts["head and loss"] / 5
    assert parts["pipeline bubble"] == pytest.approx(3 / 12 * other_rank_s)


def test_the_fullest_of_uneven_stages_sets_the_pace():
    assert part("matrix products", nodes=3, pp=3) == pytest.approx(
        11 / 32 * part("matrix products")
    )


@pytest.mark.parametrize("trainer", ["megatron", "torchtitan"])
def test_more_recompute_is_slower(trainer):
    none, selective, full = (
        step_seconds(job(trainer=trainer, recompute=choice)) for choice in CHOICES["recompute"]
    )
    assert none < selective < full
    assert 1.25 < full / none < 1.34


def test_eager_attention_grows_with_the_square_of_the_length():
    short, long = (part("attention", attention="eager", seq_len=n) for n in (2048, 4096))
    assert long == pytest.approx(4 * short)
    assert long > 3 * part("attention", attention="flash", seq_len=4096)


def test_accumulation_spreads_ddp_traffic_but_not_sharded_traffic():
    def traffic(sharding, steps):
        return part("dp traffic", sharding=sharding, gradient_steps=steps)

    assert traffic("ddp", 8) == traffic("ddp", 1)
    assert traffic("zero3", 8) == pytest.approx(8 * traffic("zero3", 1))
    assert traffic("zero1", 8) < traffic("zero2", 8) < traffic("zero3", 8)


def test_compute_hides_only_as_much_traffic_as_it_lasts():
    exposed = [part("dp traffic", node=SLOW_NETWORK, micro_batch=m) for m in (1, 8, 64, 128)]
    assert exposed[0] > exposed[1] > exposed[2] == exposed[3] > 0


def test_the_network_matters_only_between_nodes():
    assert step_seconds(job(node=SLOW_NETWORK, nodes=1)) == step_seconds(job(nodes=1))
    assert part("dp traffic", node=SLOW_NETWORK, nodes=2) > 10 * part("dp traffic", nodes=2)


def test_tp_costs_throughput_and_far_more_on_slow_links():
    rates = [estimate_speed(job(tp=tp, gradient_steps=8 * tp)).samples_per_s for tp in (1, 2, 8)]
    assert rates == sorted(rates, reverse=True)
    assert part("tp traffic", node=PCIE, tp=8) > 5 * part("tp traffic", tp=8)


def test_zero_divides_the_optimizer_step():
    assert part("optimizer", sharding="zero1") == pytest.approx(part("optimizer") / 32)


def test_dataparallel_is_slower_than_ddp():
    ddp, one_process = (job("gpt2", nodes=1, sharding=s) for s in ("ddp", "dataparallel"))
    assert step_seconds(one_process) > step_seconds(ddp)


def test_more_nodes_pay_less_and_less():
    def gpu_hours(nodes):
        setup = job("bert-large", nodes=nodes, micro_batch=16, gradient_steps=256 // nodes)
        return estimate_speed(setup, steps=1000).gpu_hours

    costs = [gpu_hours(nodes) for nodes in (1, 4, 16, 64, 256)]
    assert costs == sorted(costs)
    assert costs[-1] > 1.1 * costs[0]


def test_every_figure_follows_from_the_step_time():
    setup = job("gpt2", nodes=1, micro_batch=12, gradient_steps=5)
    speed = speed_at(setup, 0.576, 600_000, 2.5, error=0.01, basis="measured")
    assert speed.samples_per_s == pytest.approx(480 / 0.576)
    assert speed.tokens_per_s == pytest.approx(480 * 1024 / 0.576)
    assert speed.mfu == pytest.approx(480 * 0.875e12 / 0.576 / (8 * 312e12), rel=1e-3)
    assert (speed.hours, speed.gpu_hours, speed.cost) == pytest.approx((96, 768, 1920))
    assert (speed.error, speed.basis) == (0.01, "measured")


def test_what_cannot_be_known_is_none():
    assert estimate_speed(job(), price_per_gpu_hour=2).cost is None
    assert estimate_speed(job()).hours is None
    assert estimate_speed(job(), steps=10).cost is None
    assert estimate_speed(job("resnet-50")).tokens_per_s is None


def test_free_gpus_cost_nothing():
    assert estimate_speed(job(), steps=10, price_per_gpu_hour=0).cost == 0


@pytest.mark.parametrize(
    "untested",
    [job("googlenet"), job("xlnet-large"), job(node=node_of(find_gpu("mi300x"), 8))],
    ids=["convnet", "family", "gpu"],
)
def test_the_range_is_wider_without_evidence(untested):
    assert estimate_speed(untested).error == 2 * estimate_speed(job()).error > 0


def moe(**changes):
    return job("qwen3-30b-a3b", **{"node": "DGXH100", "seq_len": 4096, "ep": 8, **changes})


def test_each_kind_of_job_has_its_own_range():
    dense, fp8 = job(node="DGXH100"), job(node="DGXH100", precision="fp8")
    errors = [estimate_speed(s).error for s in (dense, fp8, moe(), moe(node="MI355X-Platform"))]
    assert errors[0] <= errors[1] < errors[2] < errors[3]
    assert range_words(dense) == f"{errors[0]:.0%} for dense models"
    assert range_words(moe(node="MI355X-Platform")).endswith(
        "for mixtures of experts (MI355X has few published runs)"
    )


def test_virtual_stages_shrink_the_bubble_and_add_traffic():
    plain, interleaved = (step_parts(job(pp=4, vpp=vpp, gradient_steps=16)) for vpp in (1, 4))
    assert interleaved["pipeline bubble"] == pytest.approx(plain["pipeline bubble"] / 4, rel=0.05)
    assert interleaved["pp traffic"] > plain["pp traffic"]


def test_but_they_hide_nothing_behind_a_single_micro_batch():
    plain, interleaved = (part("pipeline bubble", pp=4, vpp=n, gradient_steps=1) for n in (1, 4))
    assert interleaved >= plain


@pytest.mark.parametrize("sharding", ["ddp", "zero1", "zero3"])
def test_without_overlap_all_traffic_is_exposed(sharding):
    def traffic(overlap, micro_batch):
        return part("dp traffic", sharding=sharding, overlap=overlap, micro_batch=micro_batch)

    assert traffic(False, 1) == traffic(False, 8) > traffic(True, 8)


def test_only_a_tuned_megatron_hides_tp_traffic():
    launched = job(trainer="megatron", tp=8)
    tuned = replace(launched, trainer=replace(launched.trainer, runtime="megatron-tuned"))
    exposed = part("tp traffic", trainer="megatron", tp=8, overlap=False)
    assert step_parts(tuned)["tp traffic"] < step_parts(launched)["tp traffic"] == exposed


def test_sequence_parallelism_follows_the_trainer():
    setup = job(trainer="megatron", tp=8)
    without = replace(setup, trainer=replace(setup.trainer, sequence_parallel=False))
    assert step_parts(setup)["elementwise"] < step_parts(without)["elementwise"] / 2


def test_cp_divides_a_sample_and_hides_its_ring_behind_attention():
    whole, split = (step_parts(job(seq_len=65536, cp=cp)) for cp in (1, 8))
    assert split["attention"] == pytest.approx(whole["attention"] / 8, rel=0.05)
    assert "cp traffic" not in whole
    assert split["cp traffic"] < 0.05 * split["attention"]


def test_experts_cost_what_a_token_uses():
    setup = moe(micro_batch=8)
    doubled = replace(setup, model=replace(setup.model, top_k=2 * setup.model.top_k))
    more = replace(setup, model=replace(setup.model, experts=2 * setup.model.experts))
    experts_s = step_parts(setup)["experts"]
    assert step_parts(doubled)["experts"] == pytest.approx(2 * experts_s, rel=0.01)
    assert step_parts(more)["experts"] == pytest.approx(experts_s, rel=0.01)


def test_ep_is_cheap_within_an_nvlink_domain_even_across_nodes():
    def traffic(node, ep):
        return step_parts(moe(node=node, nodes=16, ep=ep)).get("ep traffic", 0)

    assert traffic("DGXB200", 1) == 0
    assert traffic("DGXB200", 64) > 5 * traffic("DGXB200", 8)
    assert traffic("DGXB200", 64) > 4 * traffic("GB200-NVL72", 64)


def test_fp8_speeds_up_only_the_layers_products():
    bf16, fp8 = (step_parts(job(node="DGXH100", precision=p)) for p in ("mixed-bf16", "fp8"))
    assert 0.5 < fp8["matrix products"] / bf16["matrix products"] < 0.6
    assert (fp8["attention"], fp8["head and loss"]) == (bf16["attention"], bf16["head and loss"])
    assert fp8["elementwise"] > bf16["elementwise"]


def test_recomputing_half_the_layers_costs_half():
    half = part("recompute", recompute="full", recompute_layers=16)
    assert half == pytest.approx(part("recompute", recompute="full") / 2)


def test_a_sliding_window_bounds_attention():
    def attention_s(seq_len):
        setup = job(seq_len=seq_len)
        model = replace(setup.model, window=1024, window_layers=setup.model.layers)
        return step_parts(replace(setup, model=model))["attention"]

    assert attention_s(131072) == pytest.approx(2 * attention_s(65536), rel=0.01)


def test_muon_pays_for_orthogonalising_its_updates():
    assert part("optimizer", optimizer="muon") > 5 * part("optimizer", optimizer="adamw")
