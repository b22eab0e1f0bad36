"""A spec's `model`, where the command's flags give its shape."""

from collections.abc import Sequence
from pathlib import Path

from matrix.catalog.models import all_models, resolve_model
from matrix.check.importer.draft import Data
from matrix.check.infer.job import InferredJob
from matrix.check.infer.vocabulary import plain_name
from matrix.text.problem import InputError

# Megatron's flags and nanoGPT's, by their plain names.
_SIZES = {
    "layers": ("num_layers", "n_layer"),
    "hidden": ("hidden_size", "n_embd"),
    "heads": ("num_attention_heads", "n_head"),
    "kv_heads": ("num_query_groups", "num_key_value_heads"),
    "head_dim": ("kv_channels",),
    "ffn": ("ffn_hidden_size",),
    "vocab": ("vocab_size", "padded_vocab_size", "pad_vocab_size_to"),
    "experts": ("num_experts",),
    "top_k": ("moe_router_topk",),
    "expert_ffn": ("moe_ffn_hidden_size",),
    "shared_expert_ffn": ("moe_shared_expert_intermediate_size",),
}
# With one of these, the sizes above do not describe the model.
_OTHER_SHAPES = (
    *("multi_latent_attention", "moe_layer_freq", "hybrid_layer_pattern", "hybrid_attention_ratio"),
    *("hybrid_override_pattern", "encoder_num_layers", "decoder_num_layers", "encoder_seq_length"),
)
_MEGATRON_TOP_K = 2
_COMPARED = ("family", "tied", *_SIZES)


def import_model(jobs: Sequence[InferredJob]) -> str | Data | None:
    """The shape that all jobs give, or the name of the catalog's model that has exactly it."""
    shape = _shape(jobs[0])
    if shape is None or any(_shape(job) != shape for job in jobs):
        return None
    try:
        model = resolve_model(shape, Path())
    except InputError:
        return None
    if "vocab" not in shape:
        return shape
    for known in all_models():
        if all(getattr(known, key) == getattr(model, key) for key in _COMPARED):
            return known.name
    return shape


def _shape(job: InferredJob) -> Data | None:
    flags = {plain_name(flag): value for flag, value in job.command.flags.items()}
    given = {key: flags[name] for key, names in _SIZES.items() for name in names if name in flags}
    is_counted = all(value.known and value.text.isdecimal() for value in given.values())
    if not (is_counted and given.keys() >= {"layers", "hidden", "heads"}):
        return None
    if any(name in flags for name in _OTHER_SHAPES):
        return None
    sizes = {key: int(value.text[:12]) for key, value in given.items()}
    if "num_query_groups" in flags and "group_query_attention" not in flags:
        del sizes["kv_heads"]  # Megatron ignores the one without the other
    if "experts" in sizes:
        sizes.setdefault("top_k", _MEGATRON_TOP_K)
    program = Path(job.command.program).name
    family = "llama" if "swiglu" in flags else "bert" if "bert" in program else "gpt2"
    is_tied = "untie_embeddings_and_output_weights" not in flags
    is_usual = is_tied != (family == "llama")
    return {"family": family, **sizes} | ({} if is_usual else {"tied": is_tied})
