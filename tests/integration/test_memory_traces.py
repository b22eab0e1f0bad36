"""The memory formulas against PyTorch's own tensors."""

import json
import os
from importlib import import_module

import pytest

from benchmarks.memory_traces import SHAPES, Case, cases
from tests.plan.estimate.test_activations import sharded

load = import_module if os.environ.get("CI") else pytest.importorskip
torch, transformers = load("torch"), load("transformers")

SMALL = {
    "num_hidden_layers": 2,
    "hidden_size": 256,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "intermediate_size": 512,
    "vocab_size": 1000,
}


@pytest.fixture
def traced(jobmatrix, write):
    def trace_config(config, *flags):
        path = write("config.json", json.dumps({**SMALL, **config}))
        return jobmatrix("fit", path, "--gpu", "a100", "--seq-len", 128, "--trace", *flags)

    return trace_config


@pytest.mark.parametrize("case", [case for family in SHAPES for case in cases(family)], ids=str)
def test_activations_are_within_5_percent_of_a_trace(case):
    assert abs(case.error()) < 0.05


@pytest.mark.parametrize("model", ["gpt2", "bert-base"])
def test_sharded_autocast_matches_a_trace(model):
    assert abs(Case(sharded(model, micro_batch=2)).error()) < 0.05


def test_live_bytes_follows_storages_and_not_views():
    from matrix.plan.estimate.tracer import LiveBytes

    with LiveBytes() as live:
        half = torch.ones(1000)[:500]
        doubled = half * 2
        assert live.now == 4000 + 2000
        del half
        assert (live.now, live.peak) == (doubled.nbytes, 6000)


@pytest.mark.parametrize(
    "flags", ["", "--gradient-steps 2 --precision amp-bf16", "--gpus 8 --sharding zero3"]
)
def test_a_traced_verdict_agrees_with_the_formulas(jobmatrix, flags):
    line = f"fit gpt2 --layers 3 --gpu a100 --micro-batch 4 --trainer hf --format json {flags}"
    formula, trace = (jobmatrix(*line.split(), *more).json for more in ([], ["--trace"]))
    assert trace["basis"] == "traced"
    assert trace["parameters"] == formula["parameters"]
    assert trace["total_gib"] == pytest.approx(formula["total_gib"], rel=0.02)
    assert trace["max_micro_batch"] == pytest.approx(formula["max_micro_batch"], abs=1)


@pytest.mark.parametrize("model_type", ["roberta", "qwen2", "gemma2", "gpt_neox", "mixtral"])
def test_other_architectures_can_be_traced(traced, model_type):
    result = traced({"model_type": model_type}, "--micro-batch", 64, "--format", "json")
    assert result.status == 0, result.err
    assert result.json["parts"]["activations"] > 0.1


def test_a_trace_gives_remedies(traced):
    result = traced({"model_type": "qwen2"}, "--micro-batch", 2**16)
    assert result.status == 1
    assert "gradient steps" in result.out.partition("What would fit")[2]


@pytest.mark.parametrize(("model_type", "status"), [("homemade", 2), ("llama", 0)])
def test_a_configs_own_code_is_never_run(traced, write, tmp_path, model_type, status):
    write("homemade.py", f"open({str(tmp_path / 'ran')!r}, 'w')")
    auto_map = {"AutoConfig": "homemade.Config", "AutoModelForCausalLM": "homemade.Model"}
    config = {"model_type": model_type, "auto_map": auto_map, "_name_or_path": str(tmp_path)}
    assert traced(config).status == status
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "vit"}, "neither a causal nor a masked"),
        ({"model_type": "llama", "hidden_size": "wide"}, "cannot trace"),
        ({"model_type": "llama", "num_hidden_layers": 10**9}, "limit of 512"),
    ],
)
def test_what_cannot_be_traced_is_refused(traced, config, message):
    result = traced(config)
    assert result.status == 2
    assert message in result.err
