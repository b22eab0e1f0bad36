"""Read a spec's `phases`."""

import re
from collections.abc import Sequence
from typing import Any

from matrix.catalog.trainers import Trainer
from matrix.core.point import LENGTH_KEYS
from matrix.plan.spec.command import is_args_sweep, read_args, read_command
from matrix.plan.spec.fields import Field
from matrix.plan.spec.schedule import read_schedule
from matrix.plan.spec.types import BATCH_KEYS, After, Phase, Scaling, Sweep, Where
from matrix.plan.spec.values import read_distinct, read_lists, read_reference, read_scope, same_name
from matrix.text.expanded import Expanded
from matrix.text.limits import MAX_NODES, MAX_TOKENS
from matrix.text.numbers import Rate, multiples_around
from matrix.text.wording import closest, listing, quoted

_NEED_SEQ_LEN = ("tokens", "tokens_per_parameter", "global_batch_tokens")
_MOST_TOKENS_PER_PARAMETER = 10**6


def read_phases(
    root: Field, trainer: Trainer, node_types: list[str], backend: str
) -> tuple[Phase, ...]:
    phases = []
    seen: set[str] = set()
    for field in root["phases"].elements:
        if not field.members:
            continue
        phase = _read_phase(field, root, trainer, node_types, backend)
        if field["name"] and same_name(phase.name) in seen:
            field["name"].error(f"another phase is already called {quoted(phase.name)}")
        seen.add(same_name(phase.name))
        phases.append(phase)
    if not root["variants"]:
        _check_continuing(root["phases"].elements)
    _check_init_from(root["phases"].elements)
    return tuple(phases)


def _check_continuing(fields: list[Field]) -> None:
    for position, field in enumerate(fields):
        if field["continues"].data is not True:
            continue
        if position == 0:
            field["continues"].error("the first phase has none to continue", "delete it")
        elif not all(map(has_length, fields[position - 1 : position + 1])):
            message = "continues needs steps or tokens, here and in the phase before"
            field["continues"].error(message, "the trainer is told their sum")


def _check_init_from(fields: list[Field]) -> None:
    for field in fields[1:]:
        if field["init_from"]:
            hint = "a later phase starts from the checkpoint of the one before it"
            field["init_from"].error("only the first phase can have init_from", hint, on_key=True)


def has_length(phase: Field) -> bool:
    return any(phase[key] for key in LENGTH_KEYS)


def _read_phase(
    field: Field, root: Field, trainer: Trainer, node_types: list[str], backend: str
) -> Phase:
    is_whole = not root["variants"]  # or else each variant may fill in what is missing
    _at_most_one(field, BATCH_KEYS)
    _at_most_one(field, LENGTH_KEYS)
    training, variables, sweep = read_scope(field, trainer)
    sizes, size_lists = read_lists(field, _read_sizes)
    seq_lens = size_lists.get("seq_len") or [sizes["seq_len"]]
    base_tokens = field["lr_scaling"]["base_batch_tokens"]
    for tokens in (*(field[key] for key in _NEED_SEQ_LEN), base_tokens):
        if tokens and not field["seq_len"] and is_whole:
            tokens.error(f"{tokens.key} needs seq_len", "it says how many tokens a sample holds")
    batch = next((field[key] for key in BATCH_KEYS if field[key]), field["global_batch"])
    is_misspelt = any(
        closest(key, BATCH_KEYS) for key in field.members if not batch and "micro" not in key
    )
    if is_whole and not (batch or is_misspelt):
        field.lacks(["global_batch"], "global_batch_tokens or per_gpu_batch may stand in for it")
    exact = _by_node_type(field["micro_batch"], node_types)
    ceilings = _by_node_type(field["max_micro_batch"], node_types)
    for name, size in exact.items():
        if size > ceilings.get(name, size):
            field["micro_batch"].error(f"micro_batch {size} is above max_micro_batch on {name}")
    if field["args"] and not root["launch"]["command"]:
        hint = "with launch.script, give the phase variables that your script reads"
        field["args"].error("args needs launch.command", hint, on_key=True)
    schedule, schedule_lists = read_schedule(field["schedule"] or root["schedule"])
    own, own_lists = _read_own_launch(field)
    return Phase(
        name=field["name"].spelling or "",
        batches=read_distinct(batch, lambda item: _samples(item, seq_lens)),
        weak=batch.key == "per_gpu_batch",
        in_tokens=batch.key == "global_batch_tokens",
        rates=read_distinct(field["lr"], lambda item: item.parse(Rate.parse)),
        lr_scaling=_read_scaling(field["lr_scaling"], seq_lens),
        seq_len=seq_lens[0],
        steps=sizes["steps"],
        tokens=sizes["tokens"],
        tokens_per_parameter=sizes["tokens_per_parameter"],
        micro_batch=exact,
        max_micro_batch=ceilings,
        time_limit_min=(field["time_limit"] or root[backend]["time_limit"]).minutes(),
        training=training,
        variables=variables,
        sweep={**sweep, **size_lists, **schedule_lists, **own_lists},
        where=_places(field, batch),
        continues=field["continues"].data is True,
        schedule=schedule,
        has_own_schedule=bool(field["schedule"]),
        nodes=own.get("phase_nodes"),
        args=own.get("args"),
        init_from=own.get("init_from"),
        after=_read_after(field["after"]),
    )


def _places(field: Field, batch: Field) -> Where:
    places = {**field.where(), "batch": batch.location}
    return {**places, "phase_nodes": places["nodes"]} if "nodes" in places else places


def _read_own_launch(field: Field) -> tuple[dict[str, Any], Sweep]:
    """The phase's `nodes`, `init_from` and `args`: the single values, and the lists."""
    values = {
        "phase_nodes": read_distinct(field["nodes"], lambda item: item.count(MAX_NODES)),
        "init_from": read_distinct(field["init_from"], _read_path),
        "args": read_args(field["args"]),
    }
    is_list = {
        "phase_nodes": bool(field["nodes"].elements),
        "init_from": bool(field["init_from"].elements),
        "args": is_args_sweep(field["args"]),
    }
    single = {key: some[0] for key, some in values.items() if some and not is_list[key]}
    return single, {key: some for key, some in values.items() if some and is_list[key]}


def _read_path(field: Field) -> str | None:
    """A path in which, as in checkpoint_root, variables and a leading `~` are expanded."""
    path = field.spelling and re.sub("^~(?=/|$)", "$HOME", field.spelling)
    return Expanded(path) if path and "$" in path else path


def _read_after(field: Field) -> tuple[After, ...]:
    entries: dict[str, After] = {}
    for entry in field.elements:
        name, command, gpus = entry["name"].spelling, entry["command"], entry["gpus"]
        if not (name and command):
            continue  # the schema has reported it
        if same_name(name) in entries:
            entry["name"].error(f"another job after this phase is already called {quoted(name)}")
        entries[same_name(name)] = After(
            name=name,
            command=command.spelling or command.texts(),
            words=read_command(command),
            gpus=0 if gpus.spelling == "0" else gpus.count() or 0,
        )
    return tuple(entries.values())


def _read_sizes(field: Field) -> dict[str, Any]:
    return {
        "seq_len": field["seq_len"].count(),
        "steps": field["steps"].count(si=True),
        "tokens": field["tokens"].count(MAX_TOKENS, si=True),
        "tokens_per_parameter": field["tokens_per_parameter"].parse(_parse_ratio),
    }


def _parse_ratio(text: str) -> Rate:
    ratio = Rate.parse(text)
    if ratio.value > _MOST_TOKENS_PER_PARAMETER:
        raise ValueError(f"{quoted(text)} is over the limit of {_MOST_TOKENS_PER_PARAMETER:,}")
    return ratio


def _read_scaling(field: Field, seq_lens: Sequence[int | None]) -> Scaling | None:
    _at_most_one(field, ("base_batch", "base_batch_tokens"))
    base = field["base_batch_tokens"] or field["base_batch"]
    if field.members and not base:
        field.lacks(["base_batch"], "it counts samples; base_batch_tokens may stand in for it")
    samples = _samples(base, seq_lens)
    return Scaling(field["rule"].data, samples, base.key != "base_batch") if samples else None


def _at_most_one(field: Field, keys: tuple[str, ...]) -> None:
    given = [key for key in field.members if key in keys]
    for key in given[1:]:
        field[key].error(f"{key} contradicts {given[0]}", "keep one of them", on_key=True)


def _samples(item: Field, seq_lens: Sequence[int | None]) -> int | None:
    """A batch in samples of the first length. One given in tokens must suit every length."""
    batch = item.count()
    if not item.key.endswith("_tokens") or not batch or not seq_lens[0]:
        return batch
    for seq_len in filter(None, seq_lens):
        if batch % seq_len:
            message = f"{batch:,} tokens is not a whole number of samples of {seq_len:,}"
            item.error(message, f"use {listing(multiples_around(batch, seq_len))}")
            return None
    return batch // seq_lens[0]


def _by_node_type(field: Field, node_types: list[str]) -> dict[str, int]:
    """Read a size that is one number for all node types, or a mapping with one for each."""
    if size := field.count():
        return dict.fromkeys(node_types, size)
    sizes = {
        read_reference(member, name, node_types, "node type"): member.count()
        for name, member in field.members.items()
    }
    return {name: size for name, size in sizes.items() if size}
