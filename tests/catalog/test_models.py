from pathlib import Path

import pytest

from matrix.catalog.models import find_model, resolve_model
from matrix.text.problem import InputError


def resolve(value):
    return resolve_model(value, Path())


def test_a_name_is_found_however_it_is_typed():
    assert resolve("Llama-2 7B") == find_model("llama2-7b")


def test_a_shape_takes_its_familys_usual_values():
    model = resolve({"family": "llama", "layers": 32, "hidden": 4096, "heads": 32})
    assert (model.ffn, model.kv_heads, model.head_dim, model.tied) == (11008, 32, 128, False)


def test_a_changed_model_says_so_and_derived_sizes_follow():
    model = resolve({"base": "gpt2", "hidden": 1536, "heads": 16})
    assert model.name == "gpt2 (hidden 1536, heads 16)"
    assert (model.ffn, model.kv_heads, model.head_dim) == (6144, 16, 96)


def test_a_change_that_changes_nothing_keeps_the_name():
    assert resolve({"base": "gpt2", "layers": 12}) == find_model("gpt2")


def test_only_xlnets_pretraining_keeps_a_memory():
    assert find_model("xlnet-large").mem_len == 384
    assert resolve({"base": "xlnet-large", "head": "classifier"}).mem_len == 0
    assert resolve({"base": "xlnet-large", "head": "classifier", "mem_len": 64}).mem_len == 64


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("gpt2-medum", 'did you mean "gpt2-medium"'),
        ("missing/config.json", "no such file"),
        ({"family": "mamba", "layers": 1, "hidden": 8, "heads": 1}, '"mamba" is not modelled'),
        ({"family": "bert", "layers": 2}, "needs hidden and heads"),
        ({"base": "gpt2", "heads": 7}, "7 heads do not divide"),
        ({"base": "llama2-7b", "kv_heads": 5}, "5 kv_heads do not divide 32"),
        ({"base": "gpt2", "mem_len": 8}, "no mem_len"),
        ({"base": "gpt2", "layers": 10**18}, "from 1 to 10,000"),
        ({"base": "gpt2", "layers": True}, "whole number"),
        ({"base": "gpt2", "tied": "no"}, "true or false"),
        ({"base": "gpt2", "layer": 3}, 'did you mean "layers"'),
        ({"base": "resnet-50", "layers": 51}, "layer table"),
        ({"base": "resnet-50", "dropout": False}, "layer table"),
    ],
)
def test_a_bad_model_is_refused_with_the_reason(value, message):
    with pytest.raises(InputError, match=message):
        resolve(value)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ({"base": "llama3-8b", "experts": 8}, "experts need top_k"),
        ({"base": "llama3-8b", "top_k": 2}, "top_k needs experts"),
        ({"base": "mixtral-8x7b", "top_k": 9}, "more than 8 experts"),
        ({"base": "deepseek-v3", "layers": 3}, "leaves no experts in 3 layers"),
        ({"base": "gpt2", "experts": 8, "top_k": 2}, "a gpt2 model has no experts"),
        ({"base": "llama3-8b", "mla": {"kv_rank": 512}}, "mla needs exactly q_rank"),
    ],
)
def test_experts_and_mla_that_cannot_exist(shape, message, tmp_path):
    with pytest.raises(InputError, match=message):
        resolve_model(shape, tmp_path)
