import json
from dataclasses import replace

import pytest

from matrix.catalog.huggingface import config_of
from matrix.catalog.models import all_models, resolve_model
from matrix.plan.estimate.parameters import count_parameters
from matrix.text.problem import InputError

SMALL_LLAMA = {
    "model_type": "llama",
    "num_hidden_layers": 16,
    "hidden_size": 2048,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "intermediate_size": 8192,
    "vocab_size": 128256,
    "tie_word_embeddings": True,
    "max_position_embeddings": 131072,
}


@pytest.fixture
def read(write, tmp_path):
    def read_config(config, name="model/config.json"):
        write("model/config.json", config if isinstance(config, str) else json.dumps(config))
        return resolve_model(name, tmp_path)

    return read_config


@pytest.mark.parametrize("name", ["model/config.json", "model"])
def test_a_config_or_its_directory_gives_the_real_model(read, name):
    model = read(SMALL_LLAMA, name)
    assert count_parameters(model) == 1_235_814_400  # Llama 3.2 1B
    assert model.seq_len == 8192


@pytest.mark.parametrize(
    "model",
    [m for m in all_models() if m.heads],
    ids=lambda m: m.name,
)
def test_a_written_config_reads_back(read, model):
    found = read(config_of(model))
    assert replace(found, name=model.name, source=model.source, seq_len=model.seq_len) == model


@pytest.mark.parametrize(
    ("model_type", "ffn"), [("bert", 3072), ("llama", 11008), ("xlnet", 4096), ("gpt2", 4 * 512)]
)
def test_a_config_without_a_feed_forward_width_gets_the_default_of_transformers(
    read, model_type, ffn
):
    sizes = {"num_hidden_layers": 2, "hidden_size": 512, "num_attention_heads": 8}
    assert read({"model_type": model_type, **sizes}).ffn == ffn


@pytest.mark.parametrize(
    ("keys", "dense"),
    [
        ({"model_type": "deepseek_v3"}, [0, 1, 2]),
        ({"model_type": "qwen3_moe", "mlp_only_layers": [5]}, [5]),
        ({"model_type": "qwen2_moe", "decoder_sparse_step": 2}, list(range(0, 16, 2))),
        ({"model_type": "llama4_text", "moe_layers": list(range(1, 15))}, [0, 15]),
        ({"model_type": "mixtral", "first_k_dense_replace": 3}, []),
    ],
)
def test_which_layers_are_dense(read, keys, dense):
    model = read({**SMALL_LLAMA, **keys})
    assert [layer for layer in range(16) if not model.has_experts(layer)] == dense
    assert model.dense_layers == len(dense)


def test_a_model_that_also_sees_images_is_read_as_its_text_model(read):
    text = {"hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34}
    model = read({"model_type": "gemma3", "text_config": {**text, "sliding_window": 1024}})
    assert count_parameters(model) == 3_880_263_168  # Gemma 3 4B
    assert (model.window, model.window_layers) == (1024, 29)


def test_how_a_release_stores_its_weights_changes_nothing(read):
    stored = {**SMALL_LLAMA, "quantization_config": {"quant_method": "fp8"}}
    assert read(stored) == read(SMALL_LLAMA)


@pytest.mark.parametrize(
    "task",
    ["SequenceClassification", "QuestionAnswering", "MultipleChoice", "NextSentencePrediction"],
)
def test_the_architecture_names_the_head(read, task):
    config = {**SMALL_LLAMA, "architectures": [f"LlamaFor{task}"]}
    assert read(config).head == "classifier"


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({**SMALL_LLAMA, "num_experts": 8}, "mixture of experts"),
        ({"model_type": "t5"}, '"t5" is not modelled'),
        ({**SMALL_LLAMA, "add_cross_attention": True}, "with add_cross_attention is not"),
        ({**SMALL_LLAMA, "quantization_config": {"quant_method": "gptq"}}, "quantization_config"),
        ({**SMALL_LLAMA, "model_type": "mixtral", "num_experts_per_tok": 9}, "more than 8 experts"),
        ({**SMALL_LLAMA, "model_type": "deepseek_v2"}, "lacks num_experts_per_tok"),
        ({**SMALL_LLAMA, "model_type": "qwen3_moe", "mlp_only_layers": 3}, "list of layers"),
        ({**SMALL_LLAMA, "model_type": "deepseek_v3", "n_shared_experts": "1"}, "n_shared_experts"),
        ({"model_type": "gpt2"}, "lacks n_layer"),
        ({**SMALL_LLAMA, "hidden_size": "2048"}, "hidden_size must be a whole number"),
        ({**SMALL_LLAMA, "num_attention_heads": 0}, "from 1 to"),
        ({"model_type": ["llama"]}, "no model_type"),
        ("[]", "no model_type"),
        ("{", "not JSON"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_what_is_not_modelled_is_refused_by_name(read, config, message):
    with pytest.raises(InputError, match=message) as raised:
        read(config)
    assert raised.value.problems[0].location.file.endswith("config.json")
