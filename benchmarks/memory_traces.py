"""Compare the formulas with traces of real models: `python benchmarks/memory_traces.py`.

It needs the trace extra, and no GPU.
"""

from dataclasses import dataclass, replace
from pathlib import Path

from matrix.catalog.hardware import find_node_type
from matrix.catalog.huggingface import config_of
from matrix.catalog.models import resolve_model
from matrix.catalog.trainers import find_trainer
from matrix.core.layout import Training
from matrix.core.setup import Setup
from matrix.plan.estimate.activations import Activations
from matrix.plan.estimate.memory import step_moments
from matrix.plan.estimate.traced import trace

LITE = {  # DeepSeek-V2-Lite
    "hidden": 2048,
    "heads": 16,
    "ffn": 10944,
    "experts": 64,
    "top_k": 6,
    "expert_ffn": 1408,
    "shared_expert_ffn": 2816,
    "mla": {"q_rank": 0, "kv_rank": 512, "nope_dim": 128, "rope_dim": 64, "v_dim": 128},
}
# Layers repeat, so a few of them test as much as all, and trace faster.
SHAPES = {
    "bert": (
        {"base": "bert-base", "layers": 4},
        {"base": "bert-large", "layers": 3, "head": "classifier"},
    ),
    "gpt2": (
        {"base": "gpt2", "layers": 4},
        {"base": "gpt2-xl", "layers": 3, "ffn": 4096, "dropout": False},
    ),
    "llama": (
        {"base": "llama3-8b", "layers": 3},
        {"family": "llama", "layers": 4, "hidden": 1024, "heads": 8, "head_dim": 64, "tied": True},
    ),
    "experts": (
        {"base": "qwen3-30b-a3b", "layers": 3},
        {"base": "mixtral-8x7b", "layers": 3},
    ),
    "mla": (
        {"base": "deepseek-v3", "layers": 4, "dense_layers": 1},
        {"base": "deepseek-v3", "layers": 3, "dense_layers": 1, **LITE},
    ),
    "xlnet": (
        {"base": "xlnet-large", "layers": 6},
        {"base": "xlnet-base", "layers": 4, "head": "classifier"},
    ),
}
# Training, length, micro batch. XLNet has no flash attention or recompute, nor runs in pure bf16.
EVERY_FAMILY = (
    (Training(precision="fp32"), 128, 1),
    (Training(precision="fp32"), 384, 3),
    (Training(precision="amp-bf16"), 512, 8),
)
THE_OTHERS = (
    (Training(precision="pure-bf16"), 256, 2),
    (Training(precision="amp-bf16", attention="flash"), 512, 4),
    (Training(precision="pure-bf16", attention="flash", recompute="full"), 512, 16),
)


@dataclass(frozen=True)
class Case:
    setup: Setup

    def __str__(self) -> str:
        setup, training = self.setup, self.setup.training
        settings = f"{training.precision} {training.attention} {training.recompute}"
        return f"{setup.model.name} {settings} {setup.micro_batch}x{setup.seq_len}"

    def error(self) -> float:
        """Of the bytes that the forward pass leaves for the backward, relative to the trace."""
        setup = self.setup
        loss = step_moments(setup)[0]
        log_softmax = Activations(setup).logits() / 3  # the other two copies are its gradients
        sample = loss.per_sample["activations"] + loss.per_sample["scores"] + log_softmax
        formula = loss.fixed["temporaries"] + setup.micro_batch * sample
        return formula / trace(config_of(setup.model), setup, setup.micro_batch).saved - 1


def cases(family: str) -> list[Case]:
    trainer, node = find_trainer("hf"), replace(find_node_type("DGXA100"), gpus=1)
    return [
        Case(Setup(resolve_model(shape, Path()), trainer, node, 1, how, length, batch))
        for shape in SHAPES[family]
        for how, length, batch in EVERY_FAMILY + (THE_OTHERS if family != "xlnet" else ())
    ]


def main() -> None:
    print("| Family | Traces | Worst error |\n|---|--:|--:|")
    for family in SHAPES:
        errors = [case.error() for case in cases(family)]
        print(f"| {family} | {len(errors)} | {max(map(abs, errors)):.1%} |")


if __name__ == "__main__":
    main()
