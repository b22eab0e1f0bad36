"""A rate that is scaled with the batch: its base, and the file that holds it."""

import random

import pytest

from matrix import render
from matrix.text.problem import InputError
from tests.matrices import check
from tests.specs import messages, solved

IN_TOKENS = {"global_batch": None, "global_batch_tokens": "512Ki", "seq_len": 2048}


def scaled(phase, **base):
    return solved({**phase, "lr_scaling": {"rule": "linear", **base}})


def test_the_base_may_be_given_in_tokens():
    solution = scaled(IN_TOKENS, base_batch_tokens="256Ki")
    assert [job.lr.text for job in solution] == ["2e-3"]
    assert solution.problems == ()


@pytest.mark.parametrize("phase", [IN_TOKENS, {"seq_len": 2048}, {}])
def test_a_base_that_looks_like_tokens_gets_a_warning(phase):
    [warning] = messages(scaled(phase, base_batch="512Ki"), "warning")
    assert "counts samples" in warning
    assert "base_batch_tokens" in warning


def test_a_large_base_in_samples_does_not():
    assert scaled({"global_batch": 32, "seq_len": 512}, base_batch=8192).problems == ()


@pytest.mark.parametrize(
    ("phase", "base", "expected"),
    [
        ({}, {"base_batch_tokens": 4096}, "base_batch_tokens needs seq_len"),
        (IN_TOKENS, {"base_batch_tokens": 3000}, "not a whole number of samples"),
        (IN_TOKENS, {"base_batch": 1, "base_batch_tokens": 2048}, "contradicts"),
        (IN_TOKENS, {}, "needs base_batch"),
    ],
)
def test_a_base_that_cannot_be_used(phase, base, expected):
    with pytest.raises(InputError, match=expected):
        scaled(phase, **base)


def test_a_name_may_keep_the_rate_before_scaling():
    swept = {"global_batch": 256, "lr": ["2e-4", "5e-4"], "max_micro_batch": 4}
    first = {**swept, "name": "1", "lr_scaling": {"rule": "linear", "base_batch": 64}}
    solution = solved(phases=[first, {**swept, "name": "2", "lr": ["2e-5", "5e-5"]}])
    assert (solution.jobs[0].name, solution.jobs[0].lr.text) == ("demo--DGX1_lr2e-4", "8e-4")
    assert check(render(solution)).problems == ()


@pytest.mark.parametrize("base", [72, 288, 1152, 1000])
def test_rates_that_were_rounded_still_follow_their_rule(base):
    scaling = {"rule": "sqrt", "base_batch": base}
    phase = {"global_batch": None, "per_gpu_batch": 16, "lr": "0.1", "lr_scaling": scaling}
    assert check(render(solved(phase, {"nodes": [1, 3]}))).problems == ()


@pytest.mark.parametrize("seed", range(12))
def test_what_render_writes_validates(seed):
    pick = random.Random(seed).choice
    phases = [
        {
            "name": name,
            **pick([{"per_gpu_batch": 12}, {"global_batch": 840}, {"global_batch": [840, 1680]}]),
            "lr": pick(["0.1", "7e-4", ["1e-4", "3e-4"]]),
            "max_micro_batch": 4,
        }
        for name in "12"
    ]
    for phase in phases[: pick([1, 2])]:
        phase["lr_scaling"] = {"rule": pick(["linear", "sqrt"]), "base_batch": pick([256, 1152])}
    trainer = pick(["generic", "nvidia-bert-tf", "megatron"])
    solution = solved(
        node={"nodes": pick([[1], [1, 3], [3, 5, 7]])}, trainer=trainer, phases=phases
    )
    assert solution.jobs
    assert check(render(solution)).problems == ()
