"""Read a spec's `node_types`."""

from dataclasses import replace

from matrix.catalog.hardware import Gpu, NodeType, find_gpu, find_node_type
from matrix.catalog.lookup import canonical_name, entries
from matrix.catalog.trainers import Trainer
from matrix.plan.spec.fields import Field
from matrix.plan.spec.types import NodeGroup
from matrix.plan.spec.values import read_distinct, read_scope, same_name
from matrix.text.limits import MAX_GPUS_PER_NODE, MAX_NODES
from matrix.text.wording import choose_from, listing, quoted

_LINKS = ("intra_node_gbs", "inter_node_gbit")


def node_type_names(root: Field) -> list[str]:
    return [_name(field) for field in root["node_types"].members.values()]


def read_node_types(root: Field, trainer: Trainer, backend: str) -> tuple[NodeGroup, ...]:
    groups = []
    seen: dict[str, str] = {}
    for field in root["node_types"].members.values():
        if (twin := seen.setdefault(same_name(_name(field)), field.key)) != field.key:
            field.error(f"{quoted(field.key)} is the same name as {quoted(twin)}", on_key=True)
        if group := _read_group(field, root, trainer, backend):
            groups.append(group)
    return tuple(groups)


def _name(field: Field) -> str:
    return canonical_name("node_types", field.key) or field.key


def _read_group(field: Field, root: Field, trainer: Trainer, backend: str) -> NodeGroup | None:
    def own_or(key: str, shared: Field) -> Field:
        return field[key] or shared[key]

    counts = read_distinct(field["nodes"], lambda item: item.count(MAX_NODES))
    training, variables, sweep = read_scope(field, trainer)
    max_time_min = own_or("max_time", root[backend]).minutes()
    node = _read_node(field)
    if not node:
        return None
    if field["nvlink_gpus"] and node.domain_gpus % node.gpus and node.gpus % node.domain_gpus:
        message = f"nvlink_gpus {node.domain_gpus:,} does not go with nodes of {node.gpus:,} GPUs"
        field["nvlink_gpus"].error(message, "a domain is whole nodes, or an equal part of one")
    return NodeGroup(
        node=node,
        counts=tuple(sorted(counts)),
        training=training,
        variables=variables,
        tags=field["tags"].texts(),
        partition=own_or("partition", root[backend]).spelling,
        account=own_or("account", root[backend]).spelling,
        max_time_min=max_time_min,
        price_per_gpu_hour=own_or("price_per_gpu_hour", root).data,
        where=field.where(),
        sweep=sweep,
    )


def _read_node(field: Field) -> NodeType | None:
    name = _name(field)
    gpu = _read_gpu(field["gpu"], name) if field["gpu"] else None
    gpus = field["gpus"].count(MAX_GPUS_PER_NODE)
    links = {key: field[key].data for key in _LINKS if field[key]}
    if domain := field["nvlink_gpus"].count(MAX_NODES):
        links["nvlink_gpus"] = domain
    base = field["base"].spelling or canonical_name("node_types", name)
    if base:
        node = field["base"].attempt(lambda: find_node_type(base))
        return node and replace(
            node, name=name, gpu=gpu or node.gpu, gpus=gpus or node.gpus, **links
        )
    if not (field["gpu"] and field["gpus"]):
        message = f"{quoted(name)} is not in the catalog, so it needs gpu and gpus"
        field.error(message, choose_from(name, entries("node_types")), on_key=True)
    if not (gpu and gpus):
        return None
    node = NodeType(name, gpu, gpus, **links)
    assumed = [f"{key} {getattr(node, key):g}" for key in _LINKS if key not in links]
    caveat = f"{listing(assumed, 'and')} assumed; give your own" if assumed else ""
    return replace(node, caveat=caveat)


def _read_gpu(field: Field, node_name: str) -> Gpu | None:
    if field.malformed:
        return None
    figures = {key: member.data for key, member in field.members.items() if key != "base"}
    if base := field.spelling or field["base"].spelling:
        return field.attempt(lambda: replace(find_gpu(base), **figures))
    if missing := [key for key in ("memory_mib", "bandwidth_gbs", "fp32_tflops") if not field[key]]:
        field.lacks(missing, "or start from a catalog GPU with base")
        return None
    return Gpu(**{"name": f"{node_name}-gpu", **figures})
