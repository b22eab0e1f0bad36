"""The flags that make Megatron-LM build a model of the catalog."""

from collections.abc import Iterator
from itertools import groupby

from matrix.catalog.models import Model
from matrix.trainers.behaviour import Context, Groups, Words, when

_MEGATRONS_EPSILON = 1e-5
# Each of these adds a part that only some models have.
_OPTIONAL_PARTS = (
    *("--swiglu", "--disable-bias-linear", "--add-qkv-bias", "--qk-layernorm"),
    *("--untie-embeddings-and-output-weights", "--num-experts", "--moe-ffn-hidden-size"),
    *("--moe-shared-expert-intermediate-size", "--moe-layer-freq", "--multi-latent-attention"),
    *("--q-lora-rank", "--window-size", "--window-attn-skip-freq", "--quick-geglu"),
)


def shape_flags(model: Model) -> Groups:
    """What the model's weights depend on."""
    sizes = ("--num-layers", model.layers, "--hidden-size", model.hidden)
    limit = model.details.gate_limit
    clamp = ("--glu-linear-offset", 1.0, "--activation-func-clamp-value", limit)
    return {
        "always": when(True, *sizes, "--ffn-hidden-size", model.ffn),
        **_attention(model),
        "swiglu": when(is_swiglu(model), "--swiglu"),
        "clamped gate": when(limit, "--quick-geglu", *clamp),
        "squared relu": when(
            model.activation == "relu2" and not model.traits.gated, "--squared-relu"
        ),
        "rms_norm": when(model.traits.rms_norm, "--normalization", "RMSNorm"),
        "!has_linear_bias": when(not model.has_linear_bias, "--disable-bias-linear"),
        "!tied": when(not model.tied, "--untie-embeddings-and-output-weights"),
        **(_experts(model) if model.experts else {}),
    }


def _attention(model: Model) -> Groups:
    groups = {
        "heads": ("--num-attention-heads", str(model.heads)),
        "!mla": when(not model.mla, "--kv-channels", model.head_dim),
        "qkv_bias": when(model.qkv_bias, "--add-qkv-bias"),
        "head_qk_norm": when(model.qk_norm == "head", "--qk-layernorm"),
        "sinks": when(model.details.attention_sinks, "--softmax-type", "learnable"),
    }
    if model.kv_heads < model.heads:
        groups["grouped_queries"] = (
            "--group-query-attention",
            *("--num-query-groups", str(model.kv_heads)),
        )
    if mla := model.mla:
        groups["mla"] = (
            *("--multi-latent-attention", "--qk-layernorm"),
            *("--kv-lora-rank", str(mla.kv_rank), "--v-head-dim", str(mla.v_dim)),
        )
        groups["nope_dim"] = (
            *("--qk-head-dim", str(mla.nope_dim)),
            *("--qk-pos-emb-head-dim", str(mla.rope_dim)),
        )
        groups["q_rank"] = when(mla.q_rank, "--q-lora-rank", mla.q_rank)
    if model.window:
        every = full_attention_every(model)
        groups["window"] = ("--window-size", window_size(model))
        groups["full_attention_every"] = when(every, "--window-attn-skip-freq", every)
    return groups


def _experts(model: Model) -> Groups:
    shared, pattern = model.shared_expert_ffn, expert_pattern(model)
    return {
        "experts": ("--num-experts", str(model.experts), "--moe-router-topk", str(model.top_k)),
        "expert_ffn": ("--moe-ffn-hidden-size", str(model.expert_ffn)),
        "shared_expert_ffn": when(shared, "--moe-shared-expert-intermediate-size", shared),
        "shared gate": when(
            shared and model.details.shared_expert_gate, "--moe-shared-expert-gate"
        ),
        "expert_pattern": when(pattern, "--moe-layer-freq", pattern),
    }


def default_flags(context: Context) -> Groups:
    """What a user may change without changing the model's weights."""
    job = context.job
    model = job.setup.model
    epsilon = model.details.norm_epsilon
    dispatch = ("--moe-grouped-gemm", "--moe-token-dispatcher-type", "alltoall")
    return {
        # Without an interval it fails while it counts the samples to evaluate on.
        "layers": ("--max-position-embeddings", str(positions(context)), "--eval-interval", "1000"),
        "assumed_seq_len": when(not job.seq_len, "--seq-length", job.setup.seq_len),
        "rotary": _rotary_flags(model) if is_rotary(model) else (),
        "epsilon": when(epsilon != _MEGATRONS_EPSILON, "--norm-epsilon", epsilon),
        "layers !dropout": when(not model.dropout, "--hidden-dropout", 0),
        "layers !attention_dropout": when(not model.attention_dropout, "--attention-dropout", 0),
        "layers eager": when(job.training.attention == "eager", "--attention-backend", "unfused"),
        "experts": when(model.experts, *dispatch),
        **(_router_flags(model) if model.experts else {}),
    }


def _rotary_flags(model: Model) -> Words:
    details = model.details
    # Latent attention has flags of its own for YaRN, and no other kind of scaling.
    is_yarn = details.rope_scaling == "yarn" and not model.mla
    words: list[object] = ["--position-embedding-type", "yarn" if is_yarn else "rope"]
    words += ["--rotary-base", model.rope_base]
    if details.rotary_share != 1:
        words += ["--rotary-percent", details.rotary_share]
    if details.rope_scaling == "llama3":
        words += ["--use-rope-scaling", "--rope-scaling-factor", details.rope_factor]
    elif is_yarn:
        words += ["--rotary-scaling-factor", details.rope_factor]
        words += ["--yarn-original-max-position-embeddings", details.rope_original_length]
        words += when(not details.rope_rounds_range, "--no-yarn-correction-range-round-to-int")
    elif details.rope_scaling == "yarn":
        words += ["--rotary-scaling-factor", details.rope_factor, "--mscale-all-dim", 1.0]
        words += ["--original-max-position-embeddings", details.rope_original_length]
    return tuple(map(str, words))


def _router_flags(model: Model) -> Groups:
    details = model.details
    groups, top_groups, scale = details.expert_groups, details.top_groups, details.router_scale
    # A model that was cut down may have too few experts for its architecture's groups.
    has_groups = groups > 1 and model.experts % groups == 0
    has_groups = has_groups and model.experts // groups * top_groups >= model.top_k
    # Megatron refuses a softmax over the one chosen expert, which would always give 1.
    is_over_all = not details.sigmoid_router and (model.top_k == 1 or not details.normalises_top_k)
    sigmoid = ("--moe-router-score-function", "sigmoid", "--moe-router-enable-expert-bias")
    grouping = ("--moe-router-num-groups", groups, "--moe-router-group-topk", top_groups)
    by_sequence = ("--moe-router-load-balancing-type", "seq_aux_loss")
    return {
        "one_expert": when(is_over_all, "--moe-router-pre-softmax"),
        "sigmoid": when(details.sigmoid_router, *sigmoid, "--moe-router-dtype", "fp32"),
        "groups": when(has_groups, *grouping),
        "scale": when(scale != 1, "--moe-router-topk-scaling-factor", scale),
        # By default it has no such loss, and the estimates assume that the experts share the load.
        "balance": ("--moe-aux-loss-coeff", str(details.balance_loss)),
        "by sequence": when(details.balances_each_sequence, *by_sequence),
    }


def foreign_flags(context: Context) -> Iterator[str]:
    """The user's flags that add an optional part, which the caller compares with the model's."""
    model = context.job.setup.model
    yield from (flag for flag in _OPTIONAL_PARTS if context.user_gave(flag))
    if (norm := context.user_flag("--normalization")) and norm.value == "RMSNorm":
        yield "--normalization"
    groups = context.user_flag("--num-query-groups")
    has_other_groups = not groups or groups.value != str(model.kv_heads)
    if context.user_gave("--group-query-attention") and has_other_groups:
        yield "--group-query-attention"


def unbuilt_traits(context: Context) -> dict[str, str]:
    if context.user_gave("--spec"):  # the user's own layers may have anything
        return {}
    model = context.job.setup.model
    details, traits = model.details, {}
    if details.chunked_attention:
        traits["chunked_attention"] = "its attention in chunks"
    if details.rope_scaling not in ("", "yarn", "llama3"):
        traits["rope_scaling"] = f"its {details.rope_scaling} scaling of positions"
    if not (model.traits.gated or model.activation.startswith(("gelu", "relu2"))):
        traits["activation"] = f"its activation {model.activation}"
    if model.sandwich_norm:
        traits["sandwich_norm"] = "its norms after each block"
    if model.parallel_residual:
        traits["parallel_residual"] = "its parallel residual"
    if model.qk_norm == "layer":
        traits["layer_qk_norm"] = "its norm over all heads' queries and keys"
    if model.traits.gated and not (is_swiglu(model) or details.gate_limit):
        traits["other_gate"] = "its gated activation"
    if model.traits.relative_attention:
        traits["relative_attention"] = "its relative attention"
    # Forks add such parts under flags that are named for them, as --use-parallel-residual.
    given = " ".join(context.user_flags).replace("-", "_")
    return {name: words for name, words in traits.items() if name not in given}


def is_swiglu(model: Model) -> bool:
    is_plain = model.traits.gated and not model.details.gate_limit
    return is_plain and model.activation in ("silu", "swish")


def is_rotary(model: Model) -> bool:
    return not model.positions and not model.traits.relative_attention


def positions(context: Context) -> int:
    """The value of --max-position-embeddings, which must be the same in all phases of a run."""
    job = context.job
    model = job.setup.model
    longest = context.longest_seq_len if job.continues or context.is_continued else 0
    return max(model.positions or max(model.seq_len, longest), job.setup.seq_len)


def expert_pattern(model: Model) -> str:
    """Which layers have experts, as `([0]*3+[1]*58)`. Empty if all do, or none."""
    if not (model.experts and model.dense_layers):
        return ""
    kinds = groupby(int(model.has_experts(layer)) for layer in range(model.layers))
    return "(" + "+".join(f"[{kind}]*{len(list(run))}" for kind, run in kinds) + ")"


def window_size(model: Model) -> str:
    """The positions that a query sees to its left and to its right."""
    return f"{model.window - 1},0"


def full_attention_every(model: Model) -> int:
    """Every this many layers, one has no sliding window. 0 if all have one."""
    full_layers = model.layers - model.window_layers
    return model.layers // full_layers if full_layers else 0
