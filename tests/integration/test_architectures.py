"""Every architecture that a config.json may name, against the model that transformers builds."""

import json
import os
from importlib import import_module

import pytest

from matrix.catalog.huggingface import config_of, model_types
from matrix.catalog.models import all_models, resolve_model
from matrix.plan.estimate.parameters import count_parameters

load = import_module if os.environ.get("CI") else pytest.importorskip
torch, transformers = load("torch"), load("transformers")

# Kimi K2 brings DeepSeek-V3's code along with it.
MODEL_TYPES = [name for name in model_types() if name != "kimi_k2"]
# Everything else is left to the defaults.
LEAST = {"num_hidden_layers": 7, "hidden_size": 2048, "num_attention_heads": 32}
NEEDED = {"deepseek_v2": {"num_experts_per_tok": 6}, "xlnet": {"d_head": 64}}
# Small, so that the norms and biases count.
SMALL = {
    "num_hidden_layers": 6,
    "hidden_size": 256,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "intermediate_size": 192,
    "vocab_size": 500,
}
VARIANTS = [
    ("llama", {"attention_bias": True, "head_dim": 48}),
    ("llama", {"attention_bias": True, "mlp_bias": True}),
    ("qwen2", {"tie_word_embeddings": True, "use_sliding_window": True, "max_window_layers": 2}),
    ("qwen3", {"head_dim": 64, "attention_bias": True}),
    ("mistral", {"sliding_window": None, "head_dim": 64}),
    ("gemma3_text", {"sliding_window_pattern": 3, "tie_word_embeddings": False}),
    ("olmo2", {}),
    ("phi3", {"sliding_window": 2047, "pad_token_id": 0}),
    ("gpt_neox", {"use_parallel_residual": False}),
    ("mixtral", {"num_local_experts": 4}),
    ("qwen2_moe", {"decoder_sparse_step": 2, "mlp_only_layers": [3], "qkv_bias": False}),
    ("qwen3_moe", {"num_local_experts": 16, "mlp_only_layers": [0, 5], "head_dim": 64}),
    ("olmoe", {"num_experts": 16}),
    ("deepseek_v2", {"num_experts_per_tok": 6, "q_lora_rank": None, "num_key_value_heads": 8}),
    ("deepseek_v3", {"n_shared_experts": 3, "moe_intermediate_size": 64, "num_key_value_heads": 8}),
    ("gpt_oss", {"num_local_experts": 8}),
    ("llama4_text", {"interleave_moe_layer_step": 2, "intermediate_size_mlp": 1024}),
]
CONFIGS = [
    *({"model_type": name, **LEAST, **NEEDED.get(name, {})} for name in MODEL_TYPES),
    *({"model_type": name, **SMALL, **keys} for name, keys in VARIANTS),
]


def real_model(settings):
    config = transformers.CONFIG_MAPPING[settings["model_type"]].from_dict(dict(settings))
    task = "MaskedLM" if config.model_type == "bert" else "CausalLM"
    with torch.device("meta"):
        return getattr(transformers, f"AutoModelFor{task}").from_config(config)


@pytest.mark.parametrize("settings", CONFIGS, ids=lambda settings: settings["model_type"])
def test_a_config_is_read_as_transformers_builds_it(settings, write, tmp_path):
    real = real_model(settings)
    # As a person writes it, and as transformers saves it, with every key.
    for text in (json.dumps(settings), real.config.to_json_string(use_diff=False)):
        write("config.json", text)
        model = resolve_model("config.json", tmp_path)
        assert count_parameters(model) == pytest.approx(real.num_parameters(), rel=1e-3)
        if kinds := getattr(real.config, "layer_types", None):
            assert model.window_layers == sum(kind != "full_attention" for kind in kinds)
        if model.experts:
            layers = real.model.layers
            routed = [any("experts" in n for n, _ in layer.named_parameters()) for layer in layers]
            assert [model.has_experts(index) for index in range(model.layers)] == routed


@pytest.mark.parametrize("model", [m for m in all_models() if m.heads], ids=lambda m: m.name)
def test_a_catalog_model_has_the_parameters_of_the_real_one(model):
    # Only gpt-oss's attention sinks and router biases go uncounted.
    uncounted = model.layers * (model.heads + model.experts) * model.linear_bias
    assert count_parameters(model) + uncounted == real_model(config_of(model)).num_parameters()
