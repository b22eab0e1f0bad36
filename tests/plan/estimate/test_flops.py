import pytest

from matrix.catalog.models import find_model
from matrix.plan.estimate.flops import recomputed_flops, rule_of_thumb_flops, sample_flops


@pytest.mark.parametrize(
    ("name", "length", "traced_tflop"),
    [
        ("bert-base", 512, 0.364),
        ("bert-large", 128, 0.262),
        ("bert-large", 512, 1.104),
        ("gpt2", 1024, 0.875),
        ("gpt2-medium", 1024, 2.481),
        ("xlnet-large", 512, 1.797),
    ],
)
def test_whole_models_match_what_pytorch_counted(name, length, traced_tflop):
    assert sample_flops(find_model(name), length) / 1e12 == pytest.approx(traced_tflop, rel=0.005)


def test_the_rule_of_thumb_is_nanogpts_formula():
    per_token = 6 * 120_000_000 + 12 * 12 * 768 * 1024
    assert rule_of_thumb_flops(find_model("gpt2"), 1024, 120_000_000) == 1024 * per_token


def test_full_recompute_repeats_the_layers_but_not_the_head():
    layer = 24 * 1024 * 768**2 + 4 * 1024**2 * 768
    gpt2 = find_model("gpt2")
    assert recomputed_flops(gpt2, 1024, "full") == 12 * layer
    assert recomputed_flops(gpt2, 1024, "selective") == 12 * 4 * 1024**2 * 768
    assert recomputed_flops(gpt2, 1024, "none") == 0


@pytest.mark.parametrize(("name", "active"), [("mixtral-8x7b", 12.9e9), ("deepseek-v3", 37e9)])
def test_only_a_tokens_own_experts_count(name, active):
    # At length 1 attention costs next to nothing, which leaves 6 FLOPs for each active parameter.
    assert sample_flops(find_model(name), 1) == pytest.approx(6 * active, rel=0.02)
