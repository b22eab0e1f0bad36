"""Stored measurements name their model by these fingerprints, so they can never change."""

import json

import pytest

from matrix.catalog.models import find_model, resolve_model
from matrix.plan.measurements.key import fingerprint

SIZES = {
    "num_hidden_layers": 16,
    "hidden_size": 2048,
    "num_attention_heads": 32,
    "intermediate_size": 8192,
}

# As release 0.1.0 computed them.
CATALOG = {
    "bert-base": "bert-12x768-38fc672c",
    "bert-large": "bert-24x1024-9ecd90fb",
    "gpt2": "gpt2-12x768-ee919648",
    "gpt2-medium": "gpt2-24x1024-289ddd5d",
    "gpt2-large": "gpt2-36x1280-650f6524",
    "gpt2-xl": "gpt2-48x1600-7e850b15",
    "xlnet-base": "xlnet-12x768-c0653a6d",
    "xlnet-large": "xlnet-24x1024-3664b33b",
    "llama2-7b": "llama-32x4096-be4c91e2",
    "llama2-13b": "llama-40x5120-caa56058",
    "llama2-70b": "llama-80x8192-792b9c1f",
    "llama3-8b": "llama-32x4096-a0188e7d",
    "llama3-70b": "llama-80x8192-f5e89a50",
    "googlenet": "googlenet-22-ae95c1bf",
    "resnet-50": "resnet-50-5058722d",
    "resnet-152": "resnet-152-2435a498",
}
SHAPES = [
    ({"family": "llama", "layers": 16, "hidden": 2048, "heads": 16}, "llama-16x2048-dde7b3d0"),
    (
        {"family": "llama", "layers": 4, "hidden": 1024, "heads": 8, "head_dim": 64, "tied": True},
        "llama-4x1024-02c276db",
    ),
    (
        {"family": "gpt2", "layers": 96, "hidden": 12288, "heads": 96, "vocab": 51200},
        "gpt2-96x12288-3230c9e4",
    ),
    (
        {"family": "bert", "layers": 6, "hidden": 512, "heads": 8, "dropout": False},
        "bert-6x512-16a52fc9",
    ),
    (
        {"family": "xlnet", "layers": 6, "hidden": 512, "heads": 8, "mem_len": 96},
        "xlnet-6x512-44faaa61",
    ),
    ({"base": "xlnet-large", "head": "classifier"}, "xlnet-24x1024-5557ee9b"),
    ({"base": "llama3-8b", "layers": 4}, "llama-4x4096-d4ee1569"),
    ({"base": "gpt2", "family": "llama"}, "llama-12x768-afbdacb6"),
    ({"base": "resnet-50", "vocab": 10}, "resnet-50-a6eaf941"),
]
CONFIGS = [
    ({"model_type": "llama", **SIZES}, "llama-16x2048-9e950a72"),
    (
        {
            "model_type": "llama",
            **SIZES,
            "num_key_value_heads": 8,
            "head_dim": 128,
            "vocab_size": 128256,
            "tie_word_embeddings": True,
            "attention_dropout": 0.1,
            "sliding_window": 4096,
        },
        "llama-16x2048-384cc21e",
    ),
    (
        {
            "model_type": "bert",
            **SIZES,
            "max_position_embeddings": 128,
            "architectures": ["BertForSequenceClassification"],
        },
        "bert-16x2048-4c5aec70",
    ),
    (
        {
            "model_type": "gpt2",
            "n_layer": 12,
            "n_embd": 768,
            "n_head": 12,
            "n_inner": None,
            "resid_pdrop": 0,
        },
        "gpt2-12x768-398fda03",
    ),
    (
        {
            "model_type": "xlnet",
            "n_layer": 12,
            "d_model": 768,
            "n_head": 12,
            "d_inner": 3072,
            "mem_len": None,
        },
        "xlnet-12x768-f85a2368",
    ),
]


@pytest.mark.parametrize(("name", "stored"), CATALOG.items())
def test_a_catalog_model_keeps_its_fingerprint(name, stored):
    assert fingerprint(find_model(name)) == stored


@pytest.mark.parametrize(("shape", "stored"), SHAPES)
def test_a_shape_keeps_its_fingerprint(shape, stored, tmp_path):
    assert fingerprint(resolve_model(shape, tmp_path)) == stored


@pytest.mark.parametrize(("config", "stored"), CONFIGS)
def test_a_config_keeps_its_fingerprint(config, stored, write, tmp_path):
    write("config.json", json.dumps(config))
    assert fingerprint(resolve_model("config.json", tmp_path)) == stored
