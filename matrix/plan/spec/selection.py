"""Narrow or override a spec, as the command line's flags do."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from matrix.catalog.lookup import canonical_name
from matrix.plan.spec.sweeps import find_key, find_value, known_values
from matrix.plan.spec.types import NodeGroup, Phase, Spec, Where, plain
from matrix.plan.spec.values import find_name
from matrix.text.numbers import Rate
from matrix.text.problem import input_error
from matrix.text.wording import choose_from, listing, quoted


def select(
    spec: Spec,
    *,
    nodes: Sequence[int] = (),
    node_types: Sequence[str] = (),
    phases: Sequence[str] = (),
    global_batches: Sequence[int] = (),
    rates: Sequence[Rate] = (),
    only: Mapping[str, Sequence[object]] | None = None,
) -> Spec:
    """Narrow a spec to some of its jobs, or replace some of its values.

    `node_types`, `phases` and `only` select; the others replace what the spec says. `nodes` does
    not change a phase that has a node count of its own.
    `only` maps a swept key to the values to keep, as in {"model": ["gpt2"], "SEED": [1, 2]}.
    """
    kept_types = _names(node_types, [group.name for group in spec.node_types], "node type")
    kept_phases = _names(phases, [phase.name for phase in spec.phases], "phase")

    def groups(part: Spec) -> Iterator[NodeGroup]:
        for group in part.node_types:
            if group.name in kept_types and nodes:
                counts = tuple(sorted(set(nodes)))
                yield group._replace(counts=counts, where=_without(group.where, "nodes"))
            elif group.name in kept_types:
                yield group

    def override(phase: Phase) -> Phase:
        if phase.name not in kept_phases:
            return replace(phase, selected=False)
        if global_batches:
            batches = tuple(dict.fromkeys(global_batches))
            where = _without(phase.where, "batch")
            phase = replace(phase, batches=batches, weak=False, in_tokens=False, where=where)
        return replace(phase, rates=tuple(dict.fromkeys(rates)) or phase.rates)

    def narrowed(part: Spec) -> Spec:
        return replace(
            part, node_types=tuple(groups(part)), phases=tuple(map(override, part.phases))
        )

    variants = {name: v._replace(spec=narrowed(v.spec)) for name, v in spec.variants.items()}
    spec = replace(narrowed(spec), variants=variants)
    return replace(spec, only={**spec.only, **_values(only, spec)}) if only else spec


def _values(only: Mapping[str, Sequence[object]], spec: Spec) -> dict[str, frozenset[object]]:
    known = known_values(spec)

    def find(key: str, text: str) -> list[object]:
        """The values that the text lists between commas, unless it is one value with a comma."""
        try:
            return [find_value(key, text, known)]
        except ValueError:
            return [find_value(key, part.strip(), known) for part in text.split(",")]

    only = {find_key(name, known): values for name, values in only.items()}
    try:
        return {
            key: frozenset(value for each in values for value in find(key, str(plain(each))))
            for key, values in only.items()
        }
    except ValueError as error:
        raise input_error(error.args[0], hint=error.args[1], rule="usage") from None


def _names(asked: Sequence[str], known: list[str], kind: str) -> list[str]:
    found = []
    for name in asked:
        if (match := find_name(name, known)) is None:
            message = f"the spec has no {kind} {quoted(name)}"
            hint = choose_from(name, known)
            if kind == "node type" and canonical_name("node_types", name):
                hint = f"add it to the spec's node_types, or choose from {listing(known)}"
            raise input_error(message, hint=hint, rule="usage")
        found.append(match)
    return found or known


def _without(where: Where, key: str) -> Where:
    """Forget a key's place, so that no message points at a value that a flag has replaced."""
    return {name: place for name, place in where.items() if name != key}
