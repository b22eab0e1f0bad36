"""Read a model's shape from a Hugging Face config.json, by data/architectures.yaml."""

import json
import os
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from matrix.catalog.lookup import entries
from matrix.catalog.shape import MLA_KEYS, Model, build_model, check_count
from matrix.text.limits import MAX_CONFIG_BYTES, MAX_MAGNITUDE
from matrix.text.problem import InputError, Location, input_error
from matrix.text.source import read_source
from matrix.text.wording import listing, quoted

Config = dict[str, Any]

UNKNOWN_ARCHITECTURE = "unknown-architecture"
_SWITCHES = ("tied", "dropout", "attention_dropout", "qkv_bias", "linear_bias", "parallel_residual")
_EXPERT_COUNTS = ("num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts")
# The config of a model that also sees images holds its text model, which is what pretraining makes.
_TEXT_MODELS = {"gemma3": "gemma3_text", "llama4": "llama4_text"}
# These only say how a release's weights are stored. Other methods freeze the weights.
_STORAGE_FORMATS = ("fp8", "mxfp4")
_CLASSIFIERS = ("Classification", "Answering", "MultipleChoice", "NextSentence")
_DETAIL_KEYS = {
    **dict.fromkeys(("rms_norm_eps", "layer_norm_eps", "layer_norm_epsilon"), "norm_epsilon"),
    **dict.fromkeys(("rotary_pct", "partial_rotary_factor"), "rotary_share"),
    "factor": "rope_factor",
    "original_max_position_embeddings": "rope_original_length",
    "truncate": "rope_rounds_range",
    "swiglu_limit": "gate_limit",
    "norm_topk_prob": "normalises_top_k",
    "routed_scaling_factor": "router_scale",
    "n_group": "expert_groups",
    "topk_group": "top_groups",
    **dict.fromkeys(("router_aux_loss_coef", "aux_loss_alpha"), "balance_loss"),
}
_USUAL_DROPOUT = 0.1
_LONGEST_USUAL = 8192  # long contexts come after pretraining


class _Architecture(NamedTuple):
    keys: dict[str, list[str]]
    fixed: dict[str, Any]
    defaults: Config
    details: dict[str, Any]


def model_types() -> list[str]:
    return [name for name in entries("architectures") if not name.startswith(".")]


@cache
def _architecture(model_type: str) -> _Architecture:
    entry = entries("architectures")[model_type]
    family = _Architecture({}, {"family": model_type}, {}, {})
    base = _architecture(entry["like"]) if "like" in entry else family
    keys = {field: [k] if isinstance(k, str) else k for field, k in entry.get("keys", {}).items()}
    return _Architecture(
        base.keys | keys,
        base.fixed | entry.get("fixed", {}),
        base.defaults | entry.get("defaults", {}),
        base.details | entry.get("details", {}),
    )


def read_config(path: Path) -> Config:
    if path.suffix != ".json" and not os.path.lexists(path):
        hint = "a model is not fetched by its Hub name: download its config.json, and name that"
        raise input_error("no such file", Location(str(path)), hint=hint)
    source = read_source(path, MAX_CONFIG_BYTES)
    try:
        config = json.loads(source.text)
    except json.JSONDecodeError as error:
        message = f"this is not JSON: {error.msg.lower()}"
        raise input_error(message, source.locate(error.lineno, error.colno)) from None
    except (RecursionError, ValueError):
        message = "the JSON is nested too deeply, or holds too long a number"
        raise input_error(message, Location(str(path)), rule="limit") from None
    if not isinstance(config, dict) or not isinstance(config.get("model_type"), str):
        message = "this is not a Hugging Face config: it has no model_type"
        raise input_error(message, Location(str(path)))
    text_model = config.get("text_config")
    if config["model_type"] in _TEXT_MODELS and isinstance(text_model, dict):
        return {**text_model, "model_type": _TEXT_MODELS[config["model_type"]]}
    return config


def read_shape(path: Path) -> dict[str, Any]:
    """The fields of a Model that the config states. Raises InputError for other architectures."""
    config, place = read_config(path), Location(str(path))
    fields = _shape_in(config, place) | usual_use(config) | {"source": str(path)}
    build_model(str(path), fields, place)
    return fields


def _shape_in(config: Config, place: Location | None) -> dict[str, Any]:
    _refuse_unmodelled(config, place)
    architecture = _architecture(config["model_type"])
    fields: dict[str, Any] = {}
    for field, keys in architecture.keys.items():
        key = next((key for key in keys if key in config), keys[0])
        value = config.get(key, architecture.defaults.get(keys[0]))
        if value is None:
            if field in ("layers", "hidden", "heads", "top_k"):
                raise input_error(f"the config lacks {key}", place)
        elif field == "activation":
            fields[field] = str(value)
        elif field in _SWITCHES:
            fields[field] = bool(value)
        else:
            fields[field] = check_count(field, value, place, key)

    fields |= architecture.fixed
    if "kv_rank" in architecture.keys:
        fields["mla"] = {key: fields.pop(key, 0) for key in MLA_KEYS}
    config = architecture.defaults | config
    if fields.get("experts"):
        fields |= _experts(config, architecture.defaults, fields, place)
    if window := fields.pop("window", 0):
        windowed = _window_layers(config, architecture.defaults, fields["layers"], place)
        fields |= {"window": window, "window_layers": windowed} if windowed else {}
    rope = config.get("rope_parameters")
    base = (rope if isinstance(rope, dict) else {}).get("rope_theta", config.get("rope_theta"))
    if isinstance(base, int | float) and 1 <= base <= MAX_MAGNITUDE:
        fields["rope_base"] = int(base)
    return fields | {"details": architecture.details | _details(config, place)}


def _details(config: Config, place: Location | None) -> dict[str, Any]:
    rope = config.get("rope_parameters") or config.get("rope_scaling")
    rope = rope if isinstance(rope, dict) else {}
    details: dict[str, Any] = {}
    for key, value in (config | rope).items():
        if key not in _DETAIL_KEYS or value is None:
            continue
        if not (isinstance(value, int | float) and 0 <= value <= MAX_MAGNITUDE):
            raise input_error(f"{key} must be a number from 0 up, not {quoted(value)}", place)
        details[_DETAIL_KEYS[key]] = value
    if kind := rope.get("rope_type", rope.get("type")):
        details["rope_scaling"] = "" if kind == "default" else str(kind)
    # A config of 0 leaves the loss to the training script, and does not mean that there was none.
    return {name: value for name, value in details.items() if value or name != "balance_loss"}


def _experts(
    config: Config, known: Config, fields: dict[str, Any], place: Location | None
) -> dict[str, Any]:
    """The shared experts and the dense layers. Keys that the architecture lacks have no effect."""
    layers = range(fields["layers"])
    step = _number(config, known, "decoder_sparse_step", place)
    step = step or _number(config, known, "interleave_moe_layer_step", place) or 1
    sparse = set(_listed(config, "moe_layers", place) or layers[step - 1 :: step])
    sparse -= {*layers[: _number(config, known, "first_k_dense_replace", place)]}
    sparse -= {*_listed(config, "mlp_only_layers", place)}
    dense = tuple(layer for layer in layers if layer not in sparse)

    found: dict[str, Any] = {"dense_layers": len(dense)}
    if dense != tuple(range(len(dense))):
        found["dense_at"] = dense
    if shared := _number(config, known, "n_shared_experts", place):
        found["shared_expert_ffn"] = shared * fields.get("expert_ffn", 0)
    return found


def _window_layers(config: Config, known: Config, layers: int, place: Location | None) -> int:
    if not config.get("use_sliding_window", True):
        return 0
    if kinds := _listed(config, "layer_types", place):
        return sum(kind != "full_attention" for kind in kinds)
    if full_every := _number(config, known, "sliding_window_pattern", place):
        return layers - layers // full_every
    return max(layers - _number(config, known, "max_window_layers", place), 0)


def _number(config: Config, known: Config, key: str, place: Location | None) -> int:
    return check_count(key, config[key], place) if key in known and config[key] else 0


def _listed(config: Config, key: str, place: Location | None) -> list[int | str]:
    items = config.get(key) or []
    if not isinstance(items, list) or not all(isinstance(item, int | str) for item in items):
        raise input_error(f"{key} must be a list of layers, not {quoted(items)}", place)
    return items


def usual_use(config: Config) -> dict[str, Any]:
    """The length and the head that any architecture's config suggests."""
    fields: dict[str, Any] = {}
    length = config.get("n_positions", config.get("max_position_embeddings"))
    if type(length) is int and length > 0:
        fields["seq_len"] = min(length, _LONGEST_USUAL)
    if any(task in str(config.get("architectures")) for task in _CLASSIFIERS):
        fields["head"] = "classifier"
    return fields


def config_of(model: Model) -> Config:
    """The config of the first architecture that can have this shape. Raises InputError."""
    for model_type in model_types():
        config = _written(model, model_type)
        with suppress(InputError):
            found = build_model(model.name, _shape_in(config, None))
            if replace(found, head=model.head, seq_len=model.seq_len, source=model.source) == model:
                return config
    message = f"no architecture in transformers has the shape of {model.name}"
    raise input_error(message, hint="leave out --trace", rule="trace")


def _written(model: Model, model_type: str) -> Config:
    architecture = _architecture(model_type)
    values = asdict(model) | (asdict(model.mla) if model.mla else {})
    values |= {"window": model.window or None, "q_rank": values.get("q_rank") or None}
    config = {
        keys[0]: _USUAL_DROPOUT * values[field] if "dropout" in field else values.get(field)
        for field, keys in architecture.keys.items()
    }
    dense = [layer for layer in range(model.layers) if not model.has_experts(layer)]
    derived = {
        "first_k_dense_replace": model.dense_layers,
        "n_shared_experts": model.shared_expert_ffn // (model.expert_ffn or 1),
        "use_sliding_window": bool(model.window),
    }
    config |= {key: value for key, value in derived.items() if key in architecture.defaults}
    if "decoder_sparse_step" in architecture.defaults:
        config["mlp_only_layers"] = dense
    if "resid_pdrop" in config:
        config["embd_pdrop"] = config["resid_pdrop"]
    if model.traits.relative_attention:
        config["d_head"] = model.head_dim
    elif not model.positions:
        config["rope_theta"] = float(model.rope_base)
    if model.mla:  # transformers gives head_dim another meaning there
        config.pop("head_dim", None)
    if model.linear_bias:
        config["attention_bias"] = True
    return {"model_type": model_type, **config}


def _refuse_unmodelled(config: Config, place: Location | None) -> None:
    model_type, known = config["model_type"], model_types()
    quantization = config.get("quantization_config")
    method = quantization.get("quant_method") if isinstance(quantization, dict) else None
    has_experts = any(config.get(key) not in (None, 0, 1) for key in _EXPERT_COUNTS)
    if model_type not in known:
        what = f"the architecture {quoted(model_type)}"
    elif has_experts and "experts" not in _architecture(model_type).keys:
        what = f"{quoted(model_type)} as a mixture of experts"
    elif config.get("add_cross_attention"):
        what = f"{quoted(model_type)} with add_cross_attention"
    elif quantization and method not in _STORAGE_FORMATS:
        what = f"{quoted(model_type)} with quantization_config"
    else:
        return
    hint = f"the formulas know {listing(sorted(known), 'and')}; `fit --trace` counts other models"
    raise input_error(f"{what} is not modelled", place, hint=hint, rule=UNKNOWN_ARCHITECTURE)
