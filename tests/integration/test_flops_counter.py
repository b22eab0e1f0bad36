"""Model FLOPs against PyTorch's own counter, on a real forward and backward pass."""

import os
from importlib import import_module
from pathlib import Path

import pytest

from matrix.catalog.models import find_model, resolve_model
from matrix.plan.estimate.flops import sample_flops

load = import_module if os.environ.get("CI") else pytest.importorskip
torch, transformers = load("torch"), load("transformers")
nn = torch.nn

TOLERANCE = 0.005


def counted_flops(build):
    """`build` returns a loss. Its tensors are fake, so a 70B model takes no memory."""
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.utils.flop_counter import FlopCounterMode

    with FakeTensorMode(allow_non_fake_inputs=True), FlopCounterMode(display=False) as counter:
        build().backward()
    return counter.get_total_flops()


def hugging_face_loss(model, length):
    settings = {
        "vocab_size": model.vocab,
        "hidden_size": model.hidden,
        "num_hidden_layers": model.layers,
        "num_attention_heads": model.heads,
        "pad_token_id": 0,
    }
    settings |= {
        "bert": {"intermediate_size": model.ffn},
        "gpt2": {"n_inner": model.ffn},
        "xlnet": {"d_inner": model.ffn, "d_model": model.hidden, "n_head": model.heads},
        "llama": {
            "intermediate_size": model.ffn,
            "num_key_value_heads": model.kv_heads,
            "head_dim": model.head_dim,
        },
    }[model.family]
    tokens = torch.zeros(1, length, dtype=torch.long)
    inputs = {"input_ids": tokens, "labels": tokens}
    if model.head == "classifier":
        auto, inputs["labels"] = transformers.AutoModelForSequenceClassification, tokens[:, 0]
    elif model.family == "bert":
        auto = transformers.AutoModelForMaskedLM
    else:
        auto = transformers.AutoModelForCausalLM
    if model.family == "xlnet" and model.head == "lm":
        inputs["mems"] = torch.zeros(model.layers, model.mem_len, 1, model.hidden)
        inputs["perm_mask"] = torch.zeros(1, length, length)
        inputs["target_mapping"] = torch.zeros(1, length // 6, length)
        inputs["labels"] = tokens[:, : length // 6]
    config = transformers.AutoConfig.for_model(model.family, **settings)
    # The counter takes the CPU's flash attention for no work at all.
    return auto.from_config(config, attn_implementation="eager").train()(**inputs).loss


@pytest.mark.parametrize(
    ("shape", "length"),
    [
        ({"base": "bert-base"}, 512),
        ({"base": "bert-large", "layers": 2}, 128),
        ({"base": "bert-base", "layers": 2, "head": "classifier"}, 128),
        ({"base": "gpt2"}, 1024),
        ({"base": "llama2-7b", "layers": 2}, 4096),
        ({"base": "llama3-70b", "layers": 2}, 8192),
        ({"base": "llama3-8b", "layers": 2, "head_dim": 256}, 2048),
        ({"base": "xlnet-large", "layers": 3}, 512),
        ({"base": "xlnet-base", "layers": 2, "head": "classifier"}, 128),
    ],
    ids=str,
)
def test_transformers(shape, length):
    model = resolve_model(shape, Path())
    counted = counted_flops(lambda: hugging_face_loss(model, length))
    assert sample_flops(model, length) == pytest.approx(counted, rel=TOLERANCE)


MLA = {"q_lora_rank": 48, "kv_lora_rank": 32, "qk_nope_head_dim": 16, "qk_rope_head_dim": 8}
DEEPSEEK = {"n_routed_experts": 8, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1}


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("mixtral", {"num_local_experts": 8, "num_key_value_heads": 2}),
        ("deepseek_v3", DEEPSEEK | MLA | {"v_head_dim": 16, "moe_intermediate_size": 32}),
    ],
)
def test_mixtures_of_experts(model_type, settings, tmp_path):
    """Routing depends on values, so these small models run on real tensors."""
    from torch.utils.flop_counter import FlopCounterMode

    shape = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 3, "vocab_size": 500}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 4, "num_experts_per_tok": 2}
    config = transformers.AutoConfig.for_model(model_type, **shape | heads | settings)
    config.save_pretrained(tmp_path)
    network = transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation="eager", experts_implementation="eager"
    )
    tokens = torch.arange(128)[None]
    with FlopCounterMode(display=False) as counter:
        network.train()(input_ids=tokens, labels=tokens).loss.backward()
    flops = sample_flops(resolve_model("config.json", tmp_path), 128)
    assert flops == pytest.approx(counter.get_total_flops(), rel=TOLERANCE)


def test_resnet():
    def loss():
        config = transformers.ResNetConfig(num_labels=1000)  # ResNet-50 v1.5 by default
        network = transformers.ResNetForImageClassification(config).eval()
        return network(torch.zeros(1, 3, 224, 224)).logits.sum()

    flops = sample_flops(find_model("resnet-50"), 224)
    assert flops == pytest.approx(counted_flops(loss), rel=TOLERANCE)


def test_googlenet():
    """Built from table 1 of arXiv:1409.4842, with both side classifiers."""

    def conv(image, channels, kernel, stride=1):
        return nn.Conv2d(image.shape[1], channels, kernel, stride, kernel // 2)(image)

    def pool(image, stride=2):
        return nn.MaxPool2d(3, stride, 1)(image)

    def inception(image, one, to_three, three, to_five, five, pooled):
        branches = [
            conv(image, one, 1),
            conv(conv(image, to_three, 1), three, 3),
            conv(conv(image, to_five, 1), five, 5),
            conv(pool(image, 1), pooled, 1),
        ]
        return torch.cat(branches, 1)

    def side_loss(image):
        features = conv(nn.AvgPool2d(5, 3)(image), 128, 1).flatten(1)
        return nn.Linear(1024, 1000)(nn.Linear(2048, 1024)(features)).sum()

    def loss():
        image = pool(conv(torch.zeros(1, 3, 224, 224), 64, 7, 2))
        image = pool(conv(conv(image, 64, 1), 192, 3))
        image = inception(image, 64, 96, 128, 16, 32, 32)
        image = pool(inception(image, 128, 128, 192, 32, 96, 64))
        first = inception(image, 192, 96, 208, 16, 48, 64)
        image = inception(first, 160, 112, 224, 24, 64, 64)
        image = inception(image, 128, 128, 256, 24, 64, 64)
        second = inception(image, 112, 144, 288, 32, 64, 64)
        image = pool(inception(second, 256, 160, 320, 32, 128, 128))
        image = inception(image, 256, 160, 320, 32, 128, 128)
        image = inception(image, 384, 192, 384, 48, 128, 128)
        main = nn.Linear(1024, 1000)(image.mean((2, 3))).sum()
        return main + side_loss(first) + side_loss(second)

    flops = sample_flops(find_model("googlenet"), 224)
    assert flops == pytest.approx(counted_flops(loss), rel=TOLERANCE)
