"""Count a model's parameters, as its reference implementation does, and one GPU's share."""

from functools import lru_cache
from typing import NamedTuple

from matrix.catalog.convnets import convnet_layers
from matrix.catalog.models import Model
from matrix.core.setup import Setup

_CLASSES = 2  # of a classifier head; its size hardly matters
_TOKEN_TYPES = 2


class Parameters(NamedTuple):
    """A transformer, part by part. The middle four are those of one layer."""

    embedding: int
    attention: int  # with the layer's norms
    dense_ffn: int
    shared: int  # beside the routed experts: their router, and the shared experts
    expert: int  # one of the routed ones
    head: int  # without the weights that it shares with the embedding


class Share(NamedTuple):
    """What one GPU holds, before data-parallel sharding."""

    total: float  # parameters, apart from the routed experts'
    layer: float  # of the largest repeated block, with its experts
    outer: float  # outside those blocks: embeddings and head
    experts: float = 0
    layers: int = 0
    expert_layers: int = 0  # those of them that have experts


@lru_cache(maxsize=256)
def count_parameters(model: Model) -> int:
    if not model.heads:
        return sum(layer.parameters for layer in convnet_layers(model, model.seq_len))
    parts, sparse = transformer_parameters(model), model.expert_layers
    return (
        parts.embedding
        + model.layers * parts.attention
        + (model.layers - sparse) * parts.dense_ffn
        + sparse * (parts.shared + model.experts * parts.expert)
        + parts.head
    )


def active_parameters(model: Model) -> int:
    """Count the parameters that one token uses, which leaves out the other experts."""
    if not model.experts:
        return count_parameters(model)
    idle_experts = model.expert_layers * (model.experts - model.top_k)
    return count_parameters(model) - idle_experts * transformer_parameters(model).expert


def attention_weights(model: Model) -> int:
    """The elements of one layer's projections, without biases."""
    hidden, heads, mla = model.hidden, model.heads, model.mla
    queries = heads * model.head_dim
    if not mla:
        return 2 * hidden * (queries + model.kv_heads * model.head_dim)
    to_queries = mla.q_rank * (hidden + queries) if mla.q_rank else hidden * queries
    to_latent = hidden * (mla.kv_rank + mla.rope_dim)
    from_latent = mla.kv_rank * heads * (mla.nope_dim + mla.v_dim)
    return to_queries + to_latent + from_latent + heads * mla.v_dim * hidden


@lru_cache(maxsize=256)
def transformer_parameters(model: Model) -> Parameters:
    hidden, vocab, traits = model.hidden, model.vocab, model.traits
    queries, keys = model.heads * model.head_dim, model.kv_heads * model.head_dim
    norm = hidden if traits.rms_norm else 2 * hidden
    dense = hidden * hidden + hidden

    def feed_forward(width: int) -> int:
        inner = (2 if traits.gated else 1) * width
        biases = inner + hidden if model.has_linear_bias and width else 0
        return hidden * (inner + width) + biases

    attention = attention_weights(model) + (4 if model.sandwich_norm else 2) * norm
    all_biases = traits.attention_bias or model.linear_bias
    if all_biases or model.qkv_bias:
        attention += queries + 2 * keys
    if all_biases:
        attention += hidden  # the output's bias
    attention += {"": 0, "head": 2 * model.head_dim, "layer": queries + keys}[model.qk_norm]
    if model.mla:
        attention += model.mla.q_rank + model.mla.kv_rank  # their norms
    if traits.relative_attention:
        attention += hidden * queries + 5 * queries  # relative positions, 3 biases, 2 segments
    shared = hidden * model.experts + feed_forward(model.shared_expert_ffn)

    embedding = (vocab + model.positions) * hidden
    if traits.token_types:
        embedding += _TOKEN_TYPES * hidden + norm
    if traits.two_streams:
        embedding += hidden  # what the second stream starts from

    head = 0 if traits.post_norm else norm
    if model.head == "classifier":  # an encoder pools first, and has biases
        head += _CLASSES * hidden + (0 if traits.causal else dense + _CLASSES)
    else:
        head += 0 if model.tied else vocab * hidden
        head += dense + norm if traits.head_transform else 0
        head += 0 if traits.causal else vocab  # an encoder's output has a bias
    dense_ffn, expert = feed_forward(model.ffn), feed_forward(model.expert_ffn)
    return Parameters(embedding, attention, dense_ffn, shared, expert, head)


def gpu_share(setup: Setup, rank: int) -> Share:
    """Count the parameters and layers that a GPU of this pipeline rank holds."""
    model, training = setup.model, setup.training
    if not model.heads:
        total = count_parameters(model)
        return Share(total, total / model.layers, outer=0, layers=model.layers)
    parts, tp, pp = transformer_parameters(model), training.tp, training.pp
    layers, sparse = rank_layers(model, setup.stage_layers, pp)[rank]

    is_first, is_last = rank == 0, rank == pp - 1
    outer = (parts.embedding if is_first else 0) + (parts.head if is_last else 0)
    if model.tied and model.head == "lm" and is_last and not is_first:
        outer += model.vocab * model.hidden  # a copy of its own, kept in step
    dense_layer = (parts.attention + parts.dense_ffn) / tp
    sparse_layer = (parts.attention + parts.shared) / tp
    experts = model.experts / training.ep * parts.expert / training.expert_tp
    return Share(
        total=outer / tp + (layers - sparse) * dense_layer + sparse * sparse_layer,
        layer=sparse_layer + experts if sparse else dense_layer,
        outer=outer / tp,
        experts=sparse * experts,
        layers=layers,
        expert_layers=sparse,
    )


@lru_cache(maxsize=1024)
def rank_layers(model: Model, stages: tuple[int, ...], pp: int) -> tuple[tuple[int, int], ...]:
    """Count each pipeline rank's layers, and how many of them have experts."""
    layers, sparse, start = [0] * pp, [0] * pp, 0
    for stage, count in enumerate(stages):
        layers[stage % pp] += count
        if model.experts:
            sparse[stage % pp] += sum(map(model.has_experts, range(start, start + count)))
        start += count
    return tuple(zip(layers, sparse, strict=True))
