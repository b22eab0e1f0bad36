"""Find a model: in the catalog, in a Hugging Face config, or from its shape."""

import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from matrix.catalog.huggingface import read_shape
from matrix.catalog.lookup import canonical_name, entries, find_entry
from matrix.catalog.shape import EXPERT_KEYS, MLA_KEYS, Model, build_model, check_count
from matrix.text.problem import input_error
from matrix.text.wording import choose_from, listing, quoted

__all__ = ["Model", "all_models", "config_path", "find_model", "resolve_model"]

COUNT_KEYS = (
    *("layers", "hidden", "heads", "kv_heads", "head_dim", "ffn", "vocab", "mem_len", "window"),
    *EXPERT_KEYS,
)
SWITCH_KEYS = ("tied", "dropout")
CHOICE_KEYS = {"family": ("llama", "gpt2", "bert", "xlnet"), "head": ("lm", "classifier")}
_REQUIRED = ("family", "layers", "hidden", "heads")


@cache
def find_model(name: str) -> Model:
    return build_model(*find_entry("models", "model", name))


def all_models() -> list[Model]:
    return [find_model(name) for name in entries("models")]


def resolve_model(value: str | Mapping[str, Any], directory: Path) -> Model:
    """The model that a spec's `model` key describes. Paths start from `directory`."""
    changes = {"base": value} if isinstance(value, str) else dict(value)
    base = changes.pop("base", None)
    for key, given in changes.items():
        _check(key, given)
    if "dropout" in changes:
        changes["attention_dropout"] = changes["dropout"]
    if base is None:
        if missing := [key for key in _REQUIRED if key not in changes]:
            message = f"the model needs {listing(missing, 'and')}"
            raise input_error(message, hint="or name a catalog model as its base")
        return build_model("{family}-{layers}x{hidden}".format_map(changes), changes)
    if path := config_path(str(base), directory):
        return _changed(str(base), read_shape(path), changes)
    return _changed(*find_entry("models", "model", str(base)), changes)


def config_path(name: str, directory: Path) -> Path | None:
    """The config file that `name` stands for, unless it is meant as a catalog name."""
    if canonical_name("models", name):
        return None
    path = directory / name
    if os.path.isdir(path):  # noqa: PTH112 - unlike Path's, it takes any text
        return path / "config.json"
    return path if "/" in name or name.endswith(".json") or os.path.exists(path) else None  # noqa: PTH110


def _changed(name: str, fields: dict[str, Any], changes: dict[str, Any]) -> Model:
    base = build_model(name, fields)
    differences = [
        f"{key} {'/'.join(str(value[k]) for k in MLA_KEYS) if key == 'mla' else value}".lower()
        for key, value in changes.items()
        if value != (fields.get(key) if key == "mla" else getattr(base, key))
        and key != "attention_dropout"
    ]
    if not differences:
        return base
    if not base.heads and any(changes[key] != getattr(base, key) for key in {*changes} - {"vocab"}):
        message = f"{name} is built from its layer table"
        raise input_error(message, hint="only vocab, its number of classes, can change")
    if changes.keys() & {"layers", "dense_layers"}:  # a config's own list of them no longer holds
        fields.pop("dense_at", None)
    if changes.get("head") == "classifier" or changes.get("family", "xlnet") != "xlnet":
        fields.pop("mem_len", None)  # only XLNet's pretraining keeps a memory
    return build_model(f"{name} ({', '.join(differences)})", {**fields, **changes})


def _check(key: str, value: object) -> None:
    if key in CHOICE_KEYS:
        if value not in CHOICE_KEYS[key]:
            message = f"the model {key} {quoted(value)} is not modelled"
            raise input_error(message, hint=choose_from(str(value), CHOICE_KEYS[key]))
    elif key in SWITCH_KEYS:
        if not isinstance(value, bool):
            raise input_error(f"{key} must be true or false, not {quoted(value)}")
    elif key in COUNT_KEYS:
        check_count(key, value)
    elif key == "mla":
        if not isinstance(value, Mapping) or set(value) != set(MLA_KEYS):
            raise input_error(f"mla needs exactly {listing(MLA_KEYS, 'and')}")
        for name, size in value.items():
            check_count(name, size)
    else:
        known = ["base", *CHOICE_KEYS, *COUNT_KEYS, *SWITCH_KEYS, "mla"]
        raise input_error(f"unknown model key {quoted(key)}", hint=choose_from(str(key), known))
