"""`jobmatrix list`: the workloads, hardware, models and trainers that jobmatrix knows."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, Any

import typer

from matrix.catalog.hardware import all_gpus, all_node_types
from matrix.catalog.lookup import entries, find_workload, workload_names
from matrix.catalog.models import all_models
from matrix.catalog.trainers import Trainer, all_trainers
from matrix.cli.options import parse_choice
from matrix.cli.output import Column, emit, emit_json, paragraph, table
from matrix.plan.estimate.parameters import count_parameters
from matrix.trainers import behaviour_of

Rows = list[dict[str, Any]]

_ROWS: dict[str, Callable[[], Rows]] = {
    "workloads": lambda: [
        {"name": source.name, "description": source.lines[0].strip("# .")}
        for source in filter(None, map(find_workload, workload_names()))
    ],
    "gpus": lambda: [
        {**asdict(gpu), "aliases": entries("gpus")[gpu.name].get("aliases", [])}
        for gpu in all_gpus()
    ],
    "node-types": lambda: [{**asdict(node), "gpu": node.gpu.name} for node in all_node_types()],
    "models": lambda: [asdict(m) | {"parameters": count_parameters(m)} for m in all_models()],
    "trainers": lambda: [_trainer_json(trainer) for trainer in all_trainers()],
}
# For each kind: the key, its title, and how readily a narrow terminal drops it.
_COLUMNS = {
    "gpus": [
        ("aliases", "aliases", 1),
        ("memory_mib", "MiB", 0),
        ("bandwidth_gbs", "GB/s", 2),
        *((f"{name}_tflops", name, 0) for name in ("fp32", "tf32", "fp16", "bf16", "fp8")),
    ],
    "node-types": [
        ("gpus", "GPUs", 0),
        ("gpu", "GPU", 0),
        ("intra_node_gbs", "GB/s within", 0),
        ("inter_node_gbit", "Gb/s between", 0),
        ("nvlink_gpus", "domain", 0),
    ],
    "models": [
        ("family", "family", 2),
        *((key, key, 0) for key in ("parameters", "layers", "hidden", "heads", "kv_heads")),
        *((key, key, 1) for key in ("experts", "vocab")),
    ],
}
_LEGENDS = {
    "gpus": "MiB is usable memory and GB/s its speed. Each format shows its dense peak in TFLOPS.",
    "node-types": "GB/s within is one GPU's links, and Gb/s between is a node's whole network. "
    "The domain is how many GPUs NVLink joins, where that is more than one node's.",
    "trainers": "Each NAME=value is a variable of the job, and the quantity that it holds.",
}
_SYNONYMS = {"nodes": "node-types"} | {kind.removesuffix("s"): kind for kind in _ROWS}


def list_(
    kind: Annotated[
        str | None,
        typer.Argument(
            metavar="[KIND]", help="workloads, gpus, node-types, models or trainers. Default: all."
        ),
    ] = None,
    output_format: Annotated[
        str,
        typer.Option("--format", metavar="table|json", help="JSON has more fields, and sources."),
    ] = "table",
) -> None:
    """List the known workloads, GPUs, node types, models and trainers.

    A workload is an example spec, which commands take by name in place of a file.

    Example: jobmatrix list trainers
    """
    kinds = [parse_choice("KIND", _SYNONYMS.get(kind, kind), list(_ROWS))] if kind else list(_ROWS)
    rows = {name: _ROWS[name]() for name in kinds}
    if parse_choice("--format", output_format, ("table", "json")) == "json":
        emit_json({name.replace("-", "_"): found for name, found in rows.items()})
        return
    emit("\n".join(_as_text(name, found) for name, found in rows.items()))


def _as_text(kind: str, rows: Rows) -> str:
    lines = _table(kind, rows) if kind in _COLUMNS else _paragraphs(kind, rows)
    lines += paragraph(_LEGENDS.get(kind, ""))
    return "".join(f"{line}\n" for line in lines)


def _table(kind: str, rows: Rows) -> list[str]:
    columns = []
    for key, title, spare in [("name", kind, 0), *_COLUMNS[kind]]:
        is_number = not isinstance(rows[0][key], str | list)
        columns.append(Column(title, [_cell(row[key]) for row in rows], is_number, spare))
    return table(columns)


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(value)
    if isinstance(value, str):
        return value
    return f"{value:,.15g}" if value else ""


def _paragraphs(kind: str, rows: Rows) -> list[str]:
    """Describe each entry. A trainer also gets the variables that it needs, and its caveat."""
    lines = [kind]
    for row in rows:
        lines += paragraph(f"{row['name']}: {row['description']}", "    ")
        needed = [
            f"{setting['variable']}={setting['holds']}"
            for setting in row.get("settings", ())
            if not setting["optional"] and setting["holds"] not in ("nodes", "phase")
        ]
        note = f"Note: {row['caveat']}." if row.get("caveat") else ""
        for text in filter(None, (", ".join(needed), note)):
            lines += paragraph(f"    {text}", "    ")
    return lines


def _trainer_json(trainer: Trainer) -> dict[str, Any]:
    """Write a trainer as JSON, with the keys that a spec's own trainer uses."""
    fields, behaviour = asdict(trainer), behaviour_of(trainer)
    del fields["custom"]
    fields["switches"] = fields.pop("choice_flags")
    fields["progress"] = behaviour.progress
    fields["fixed_on_resume"] = dict(behaviour.fixed_on_resume)
    return fields
