"""Read `variants`, and the entries that pick some points of a sweep: `exclude` and `pinned`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

from matrix.catalog.lookup import canonical_name, fold
from matrix.core.point import LENGTH_KEYS, SCHEDULE_KEYS, variable_key, variable_name
from matrix.plan.spec.cluster import BACKENDS
from matrix.plan.spec.fields import Field
from matrix.plan.spec.node_types import node_type_names
from matrix.plan.spec.types import BATCH_KEYS, Match, Pin, Spec, plain, stated
from matrix.plan.spec.values import read_reference, read_training, same_name
from matrix.text.limits import MAX_SPEC_BYTES, MAX_TOKENS
from matrix.text.numbers import Rate, parse_count, parse_decimal
from matrix.text.problem import input_error
from matrix.text.wording import choose_from, quoted

KnownValues = Mapping[str, Sequence[Any]]  # by key, whatever some job has

# What a variant may change, and what reading that depends on.
_FOR_VARIANTS = (
    *("model", "training", "variables", "node_types", "phases", "schedule"),
    *("name", "budget", "price_per_gpu_hour", "launch", *BACKENDS),
)
_MERGED = ("training", "variables", "schedule", "launch")
_WARMUP_KEYS = ("warmup_steps", "warmup_tokens")
_PLACE_KEYS = ("phase", "node_type", "nodes", "global_batch", "lr")
_MOST_CHOICES = 20


def written_out_variants(root: Field) -> Iterator[tuple[str, Field, int]]:
    """Each variant's name, its jobs as a spec of their own, and the first phase that it changes."""
    variants = {name: field for name, field in root["variants"].members.items() if field.members}
    base = _mapping(root, {key: root[key] for key in _FOR_VARIANTS if root[key]})
    if len(root["variants"].members) * len(str(base.data)) > MAX_SPEC_BYTES:
        message = f"written out, the variants are over the limit of {MAX_SPEC_BYTES >> 20} MiB"
        hint = "sweep with lists where you can, or split the spec"
        raise input_error(message, root["variants"].key_location, hint=hint, rule="limit")
    names = _phase_names(root)
    firsts = {name: _first_phase(field, names) for name, field in variants.items()}
    seen: dict[str, str] = {}
    for name, variant in root["variants"].members.items():
        if (twin := seen.setdefault(same_name(name), name)) != name:
            variant.error(f"{quoted(name)} is the same name as {quoted(twin)}", on_key=True)
        whole = _overlay(base, variant, ("model", *_MERGED))
        parts = {"node_types": _node_types(root, variant), "phases": _phases(root, variant, names)}
        # One that changes nothing is the baseline, and parts from the others where they do.
        first = firsts.get(name, min(firsts.values(), default=0))
        yield name, _mapping(root, {**whole.members, **parts}), first


def _phase_names(root: Field) -> list[str]:
    return [phase["name"].spelling or "" for phase in root["phases"].elements]


def _first_phase(variant: Field, names: list[str]) -> int:
    """The position of the first phase that a variant changes."""
    if variant.members.keys() != {"phases"}:
        return 0
    changed = _by_reference(variant["phases"], names, "phase")
    return min((names.index(name) for name in changed if name in names), default=0)


def _node_types(root: Field, variant: Field) -> Field:
    """The node types on which a variant runs: those to which it or the spec gives node counts."""
    declared = root["node_types"].members
    changed = _by_reference(variant["node_types"], list(declared), "node type")
    used = {}
    for name, node in declared.items():
        node = _overlay(node, variant, ("nodes",))
        node = _overlay(node, changed[name]) if name in changed else node
        if node["nodes"]:
            used[name] = node
    if declared and not used:
        variant.lacks(["nodes"], "give the node counts here, or under the spec's node_types")
    return _mapping(root["node_types"], used or declared)


def _phases(root: Field, variant: Field, names: list[str]) -> Field:
    changed = _by_reference(variant["phases"], names, "phase")
    phases = []
    for name, phase in zip(names, root["phases"].elements, strict=True):
        if (changes := changed.get(name)) is not None:
            if changes["name"]:
                changes["name"].error("a variant cannot rename a phase", "delete it", on_key=True)
            phase = _overlay(phase, changes)
        phases.append(replace(phase, key=f"phase {name} of variant {variant.key}"))
    return replace(root["phases"], elements=phases, data=[phase.data for phase in phases])


def _by_reference(field: Field, known: list[str], kind: str) -> dict[str, Field]:
    return {read_reference(part, name, known, kind): part for name, part in field.members.items()}


def _overlay(base: Field, changes: Field, keys: Sequence[str] | None = None) -> Field:
    """Lay a variant's changes over a mapping of the spec.

    Mappings such as `training` are merged. A batch, a length or a warm-up replaces one that is
    given in another unit.
    """
    given = {key: changes[key] for key in keys or changes.members if key in changes.members}
    rivals = [key for kind in (BATCH_KEYS, LENGTH_KEYS) if given.keys() & kind for key in kind]
    members = {key: member for key, member in base.members.items() if key not in rivals}
    for key, member in given.items():
        members[key] = _merged(base[key], member) if key in _MERGED and member.members else member
    return _mapping(base, members)


def _merged(base: Field, changes: Field) -> Field:
    replaces_warmup = changes.key == "schedule" and changes.members.keys() & _WARMUP_KEYS
    kept = {k: v for k, v in base.members.items() if not (replaces_warmup and k in _WARMUP_KEYS)}
    return _mapping(changes, kept | changes.members)


def _mapping(field: Field, members: dict[str, Field]) -> Field:
    data = {key: member.data for key, member in members.items()}
    return replace(field, members=members, data=data)


def known_values(spec: Spec) -> KnownValues:
    """Every value that some job of the spec has, by its key in a sweep point."""
    known: dict[str, dict[Any, None]] = {"variant": dict.fromkeys(spec.variants)}
    for each in [variant.spec for variant in spec.variants.values()] or [spec]:
        for given in (stated(each), *map(stated, each.node_types), *map(stated, each.phases)):
            for key, values in given.items():
                known.setdefault(key, {}).update(dict.fromkeys(map(plain, values)))
    return {key: list(values) for key, values in known.items() if values}


def find_key(name: str, known: KnownValues) -> str:
    """The key of a sweep point that a name means: `decay` may be short for `schedule.decay`."""
    keys = (name, f"schedule.{name}", f"variables.{name}")
    return next((key for key in keys if key in known), name)


def find_value(key: str, text: str, known: KnownValues) -> Any:
    """The value of the spec that `text` means. Raises ValueError with a message and a hint."""
    if key not in known:
        choices = sorted(known, key=lambda name: len(known[name]) == 1)[:_MOST_CHOICES]
        raise ValueError(f"the spec has no key {quoted(key)}", choose_from(key, choices))
    values = known[key]
    for value in values:
        if _means(key, text, value):
            return value
    choices = [str(value) for value in values[:_MOST_CHOICES]]
    raise ValueError(f"the spec has no {key} {quoted(text)}", choose_from(text, choices))


def _means(key: str, text: str, value: object) -> bool:
    """Whether typed text is a way to write this value."""
    try:
        if isinstance(value, Rate):
            return Rate.parse(text) == value
        if isinstance(value, Decimal) or value == 0:
            return parse_decimal(text) == value
        if isinstance(value, int):
            is_length = key in (*LENGTH_KEYS, *SCHEDULE_KEYS)
            return parse_count(text, most=MAX_TOKENS, si=is_length) == value
    except ValueError:
        return False
    if variable_name(key) or key in ("args", "init_from"):
        return text == value
    return fold(str(value)) == fold((key == "model" and canonical_name("models", text)) or text)


def read_exclusion(field: Field, root: Field, known: KnownValues | None) -> Match:
    variables = field["variables"].members
    axes = {
        **{
            find_key(key, known or {}): member
            for key, member in field.members.items()
            if key not in (*_PLACE_KEYS, "training", "variables")
        },
        **field["training"].members,
        **{variable_key(name): member for name, member in variables.items()},
    }

    def read(key: str, item: Field) -> Any:
        if known and key not in known:
            valid = [*_PLACE_KEYS, *(name for name in known if name not in _PLACE_KEYS)]
            hint = choose_from(key, valid[:_MOST_CHOICES])
            return axes[key].error(f"unknown key {quoted(key)}", hint, on_key=True)
        try:
            return known and find_value(key, item.spelling or "", known)
        except ValueError as error:
            return item.error(*error.args)

    values = {
        key: frozenset(read(key, item) for item in member.each()) for key, member in axes.items()
    }
    return Match(_read_place(field, root) | values)


def read_pin(field: Field, root: Field, known: KnownValues | None) -> Pin:
    def read(key: str, text: str) -> Any:
        try:
            return find_value(key, text, known or {})
        except ValueError:
            return text  # the spec has dropped that point, so the pin applies to no job

    point = {
        key: frozenset(read(key, text) for text in member.texts())
        for key, member in field["sweep"].members.items()
    }
    return Pin(
        match=Match(point | _read_place(field, root)),
        training=read_training(field),
        micro_batch=field["micro_batch"].count(),
        time_limit_min=field["time_limit"].minutes(),
        where=field.where(),
    )


def _read_place(field: Field, root: Field) -> dict[str, frozenset[object]]:
    """Read the keys of an `exclude` or `pinned` entry that every job has, swept or not."""

    def reference(names: list[str], kind: str) -> Callable[[Field], object]:
        return lambda item: read_reference(item, item.spelling or "", names, kind)

    readers: dict[str, Callable[[Field], object]] = {
        "phase": reference(_phase_names(root), "phase"),
        "node_type": reference(node_type_names(root), "node type"),
        "nodes": Field.count,
        "global_batch": Field.count,
        "lr": lambda item: item.parse(Rate.parse),
    }
    return {
        key: frozenset(map(read, field[key].each())) for key, read in readers.items() if field[key]
    }
