"""A model's shape. data/families.yaml has each family's traits and usual values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from math import ceil
from typing import Any, NamedTuple

from matrix.catalog.lookup import entries
from matrix.text.limits import MAX_DIMENSION, MAX_LAYERS
from matrix.text.problem import Location, input_error
from matrix.text.wording import quoted


class Traits(NamedTuple):
    """How a transformer is built. Estimates ask these, never the family's name."""

    causal: bool = False
    gated: bool = False  # the feed-forward layer has three matrices, as in SwiGLU
    rms_norm: bool = False
    post_norm: bool = False  # norms follow the residual sums, so none is needed before the head
    attention_bias: bool = False
    ffn_bias: bool = False
    fused_qkv: bool = False  # one product makes queries, keys and values
    fp32_softmax: bool = False  # eager attention upcasts its scores
    token_types: bool = False  # a table of segments joins the embedding, and a norm follows
    head_transform: bool = False  # a dense layer and a norm come before the logits
    relative_attention: bool = False  # keys reach over `mem_len`, and no flash kernel applies
    two_streams: bool = False  # pretraining adds queries for the positions that it predicts


EXPERT_KEYS = ("experts", "top_k", "expert_ffn", "shared_expert_ffn", "dense_layers")
MLA_KEYS = ("q_rank", "kv_rank", "nope_dim", "rope_dim", "v_dim")
MAY_BE_ZERO = ("mem_len", "shared_expert_ffn", "dense_layers", "q_rank", "window")


@dataclass(frozen=True, slots=True)
class Mla:
    """Multi-head latent attention: queries, and keys with values, pass through a narrow rank."""

    q_rank: int  # 0: queries are projected directly
    kv_rank: int
    nope_dim: int  # a head's queries and keys: the part without positions, and the rotary part
    rope_dim: int
    v_dim: int


@dataclass(frozen=True, slots=True)
class Details:
    """Settings that the launched model must have, but that barely affect memory or time."""

    norm_epsilon: float = 1e-5
    rotary_share: float = 1  # of a head's dimensions
    rope_scaling: str = ""  # by its Hugging Face name, such as yarn or llama3
    rope_factor: float = 1
    rope_original_length: int = 4096
    rope_rounds_range: bool = True  # YaRN rounds the dimensions between which it blends
    attention_sinks: bool = False  # each head learns a score for attending to nothing
    chunked_attention: bool = False
    gate_limit: float = 0  # above 0, the gate is gpt-oss's: a quick GELU, clamped here

    sigmoid_router: bool = False  # with a bias for each expert, which evens out their load
    normalises_top_k: bool = True  # the chosen experts' weights sum to 1
    router_scale: float = 1
    expert_groups: int = 1
    top_groups: int = 1  # the groups that a token may be sent to
    shared_expert_gate: bool = False
    balance_loss: float = 0.01  # its weight; the default is Switch's, arXiv:2101.03961
    balances_each_sequence: bool = False


@dataclass(frozen=True, slots=True)
class Model:
    """A model's shape. Stored measurements name it by the fields that differ from the defaults."""

    name: str
    family: str
    layers: int
    hidden: int
    heads: int  # 0 for an image model
    kv_heads: int
    ffn: int
    vocab: int  # for an image model, its classes
    head: str = "lm"
    mem_len: int = 0  # XLNet's cached positions
    seq_len: int = 512  # the usual training length, for when none is given
    head_dim: int = 0
    positions: int = 0  # rows of the learned position table, if there is one
    tied: bool = True  # the output layer shares the embedding's weights
    activation: str = "gelu"  # by its Hugging Face name
    dropout: bool = True
    attention_dropout: bool = True
    source: str = ""

    experts: int = 0  # routed ones, in each layer that has them
    top_k: int = 0
    expert_ffn: int = 0
    shared_expert_ffn: int = 0  # all shared experts together
    dense_layers: int = 0  # layers without experts, whose width is `ffn`
    dense_at: tuple[int, ...] = ()  # which they are, from 0, unless they are the first ones
    mla: Mla | None = None  # with it, head_dim is nope_dim + rope_dim

    window: int = 0  # positions that a query sees in a layer with a sliding window
    window_layers: int = 0
    qk_norm: str = ""  # queries and keys are normed: each "head", or the whole "layer"
    qkv_bias: bool = False  # these two add to the family's biases
    linear_bias: bool = False  # on every linear layer, the experts' too
    sandwich_norm: bool = False  # a norm after each block, besides the one before it
    parallel_residual: bool = False  # attention and feed-forward read the same input
    rope_base: int = 10_000  # it costs nothing, but the launched model must have it
    details: Details = field(default=Details(), compare=False)

    @property
    def traits(self) -> Traits:
        return _traits(self.family)

    @property
    def has_flash_attention(self) -> bool:
        return self.heads > 0 and not self.traits.relative_attention

    @property
    def has_linear_bias(self) -> bool:
        return self.linear_bias or self.traits.ffn_bias

    @property
    def value_dim(self) -> int:
        return self.mla.v_dim if self.mla else self.head_dim

    @property
    def expert_layers(self) -> int:
        return self.layers - self.dense_layers if self.experts else 0

    def has_experts(self, layer: int) -> bool:
        return self.experts > 0 and layer not in (self.dense_at or range(self.dense_layers))

    def __hash__(self) -> int:
        """Hash only the name, which is quick: models are the keys of several caches."""
        return hash(self.name)


@cache
def _traits(family: str) -> Traits:
    return Traits(**dict.fromkeys(entries("families").get(family, {}).get("traits", ()), True))


def build_model(name: str, given: Mapping[str, Any], place: Location | None = None) -> Model:
    """Complete a shape with its family's usual values. Raises InputError if it cannot exist."""
    fields = {**entries("families")[given["family"]]["usual"], **given}
    hidden, heads = fields["hidden"], fields["heads"]
    fields["details"] = Details(**fields.get("details", {}))
    if mla := fields.get("mla"):
        mla = fields["mla"] = Mla(**mla)
        fields |= {"head_dim": mla.nope_dim + mla.rope_dim, "kv_heads": heads}
    if heads and hidden % heads and "head_dim" not in fields:
        raise input_error(f"{heads:,} heads do not divide a hidden size of {hidden:,}", place)
    fields.setdefault("head_dim", heads and hidden // heads)
    fields.setdefault("kv_heads", heads)
    # A gated layer has three matrices, so Llama makes it 2/3 as wide, rounded up to 256.
    gated_ffn = ceil(8 * hidden / (3 * 256)) * 256
    fields.setdefault("ffn", gated_ffn if _traits(fields["family"]).gated else 4 * hidden)
    if fields.get("experts"):
        fields.setdefault("expert_ffn", fields["ffn"])
    if fields.get("linear_bias"):  # which includes this
        fields["qkv_bias"] = False
    if fields.get("window"):  # a model cut short keeps no more such layers than it has
        fields["window_layers"] = min(fields.get("window_layers", MAX_LAYERS), fields["layers"])
    model = Model(name, **fields)
    _check_experts(model, place)
    if heads and heads % model.kv_heads:
        raise input_error(f"{model.kv_heads:,} kv_heads do not divide {heads:,} heads", place)
    if model.mem_len and not model.traits.relative_attention:
        raise input_error(f"a {model.family} model has no mem_len", place, hint="only xlnet has")
    return model


def _check_experts(model: Model, place: Location | None) -> None:
    if (model.experts or model.mla) and not model.traits.gated:
        message = f"a {model.family} model has no {'experts' if model.experts else 'mla'}"
        raise input_error(message, place, hint="only the llama family has")
    if not model.experts:
        if stray := [key for key in EXPERT_KEYS if getattr(model, key)]:
            raise input_error(f"{stray[0]} needs experts", place, hint="say how many a layer has")
    elif not model.top_k:
        raise input_error("experts need top_k", place, hint="the experts that a token goes to")
    elif model.top_k > model.experts:
        raise input_error(f"top_k {model.top_k:,} is more than {model.experts:,} experts", place)
    elif model.dense_layers >= model.layers:
        message = f"dense_layers {model.dense_layers} leaves no experts in {model.layers} layers"
        raise input_error(message, place)


def check_count(name: str, value: object, place: Location | None = None, key: str = "") -> int:
    """Check that a size of the model is in range. `key` is its name in the user's file."""
    least = 0 if name in MAY_BE_ZERO else 1
    most = MAX_LAYERS if "layer" in name else MAX_DIMENSION
    if type(value) is not int or not least <= value <= most:
        expected = f"a whole number from {least} to {most:,}"
        raise input_error(f"{key or name} must be {expected}, not {quoted(value)}", place)
    return value
