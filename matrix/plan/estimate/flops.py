"""The FLOPs of one sample: matrix products only, counted as PyTorch's own counter does.

Attention counts in full even where a causal kernel skips half of it, as MFU is usually reported.
A sliding window counts as that many keys, and of the experts only those that a token goes to.
"""

from functools import lru_cache
from typing import NamedTuple

from matrix.catalog.convnets import convnet_layers
from matrix.catalog.models import Model
from matrix.plan.estimate.parameters import (
    attention_weights,
    count_parameters,
    transformer_parameters,
)

# The backward pass repeats each product twice: for its input's gradient, and for its weight's.
PASSES = 3
_XLNET_PREDICTS_ONE_IN = 6  # arXiv:1906.08237, K = 6


class Forward(NamedTuple):
    """FLOPs of one sample's forward pass, over all layers."""

    weights: float  # products with the layers' weights
    attention: float = 0  # scores, and their product with the values
    head: float = 0
    unneeded: float = 0  # products of the backward pass that no gradient depends on

    @property
    def training(self) -> float:
        return PASSES * (self.weights + self.attention + self.head) - self.unneeded


class Work(NamedTuple):
    """One layer's forward pass, for one token and before any GPU shares it. No routed experts."""

    flops: float  # of its products with weights
    parameters: float
    inner_width: float  # the wide sides of those products together, which tp divides
    flash_flops: float = 0  # of attention, where masked scores are skipped
    eager_flops: float = 0
    scores: float = 0


def sample_flops(model: Model, seq_len: int) -> float:
    """Model FLOPs: one forward and one backward pass, with nothing recomputed."""
    return forward_flops(model, seq_len).training


def rule_of_thumb_flops(model: Model, seq_len: int, parameters: int) -> float:
    """Count as PaLM and nanoGPT do: 6N + 12 x layers x hidden x length for each token."""
    return 2 * PASSES * parameters * seq_len + PASSES * forward_flops(model, seq_len).attention


def recomputed_flops(model: Model, seq_len: int, recompute: str) -> float:
    """What the backward pass repeats. Selective recompute is Megatron's: attention alone."""
    forward = forward_flops(model, seq_len)
    repeated = {"selective": forward.attention, "full": forward.weights + forward.attention}
    return repeated.get(recompute, 0)


def predicted_positions(model: Model, seq_len: int) -> int:
    """The positions of a sample that get logits over the vocabulary."""
    if model.head != "lm":
        return 0
    return max(seq_len // _XLNET_PREDICTS_ONE_IN, 1) if model.traits.two_streams else seq_len


@lru_cache(maxsize=256)
def forward_flops(model: Model, seq_len: int) -> Forward:
    if not model.heads:
        table = convnet_layers(model, seq_len)
        products = [2 * layer.multiply_adds for layer in table if layer.multiply_adds]
        return Forward(sum(products), unneeded=products[0])  # an image needs no gradient

    hidden, layers, sparse = model.hidden, model.layers, model.expert_layers
    query_width, key_width = model.heads * model.head_dim, model.kv_heads * model.head_dim
    predicted = predicted_positions(model, seq_len)

    # From here on, for one layer of the average kind.
    expert_width = model.top_k * model.expert_ffn + model.shared_expert_ffn
    width = ((layers - sparse) * model.ffn + sparse * expert_width) / layers
    router = hidden * model.experts * sparse / layers
    feed_forward = (3 if model.traits.gated else 2) * hidden * width + router
    per_token = 2 * (attention_weights(model) + feed_forward)
    per_key = 4 * hidden * key_width
    weights = seq_len * per_token + model.mem_len * per_key

    keys = seq_len + model.mem_len
    seen_keys = keys - max(keys - model.window, 0) * model.window_layers / layers
    attention = 2 * seq_len * seen_keys * model.heads * (model.head_dim + model.value_dim)
    unneeded = 0.0

    if model.traits.relative_attention:
        offsets = keys + seq_len  # relative positions: fixed, so they need no gradient
        weights += 2 * offsets * hidden * query_width
        attention += 2 * seq_len * offsets * query_width
        unneeded = layers * 2 * offsets * hidden * query_width
        if predicted:
            # A second stream attends for the predicted positions, and the loss reads only that.
            per_query = per_token - per_key
            unneeded += (PASSES - 1) * (seq_len * per_query + attention)
            weights += predicted * (per_query + 4 * seq_len * query_width)
            attention *= 2

    transform = hidden if model.traits.head_transform else 0
    head = 2 * predicted * hidden * (model.vocab + transform)
    return Forward(layers * weights, layers * attention, head, unneeded)


@lru_cache(maxsize=256)
def layer_work(model: Model, seq_len: int, has_experts: bool) -> Work:
    forward, layers = forward_flops(model, seq_len), model.layers
    flops = forward.weights / layers / seq_len
    if not model.heads:
        table = convnet_layers(model, seq_len)
        visits = 2 * sum(row.outputs for row in table if row.kind != "fork")  # a write and a read
        return Work(flops, count_parameters(model) / layers, visits / layers / seq_len)

    parts = transformer_parameters(model)
    parameters = parts.attention + (parts.shared if has_experts else parts.dense_ffn)
    head_width = model.head_dim + model.value_dim
    ffn = model.shared_expert_ffn if has_experts else model.ffn
    matrices = 3 if model.traits.gated else 2
    inner_width = (model.heads + model.kv_heads) * head_width + matrices * ffn

    # Layers with a window are spread evenly among the others, so each counts as the average.
    seen = min(model.window or seq_len, seq_len) / seq_len  # the share of the keys in a window
    windowed = model.window_layers / layers
    unmasked = in_window = 1 - windowed + windowed * seen
    if model.traits.causal:
        unmasked = (1 - windowed) / 2 + windowed * (seen - seen**2 / 2)
    eager_flops = forward.attention / layers / seq_len / in_window
    return Work(
        flops=2 * parameters if model.experts else flops,
        parameters=parameters,
        inner_width=inner_width,
        flash_flops=unmasked * eager_flops,
        eager_flops=eager_flops,
        scores=eager_flops / (2 * head_width),
    )
