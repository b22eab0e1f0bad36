"""Freeze what the solver chose, by writing it into the spec's text under `pinned`."""

import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from matrix.core.job import Job
from matrix.core.point import changes_cost
from matrix.plan.solver.request import Request
from matrix.plan.solver.solution import Solution
from matrix.plan.spec.load import parse_spec
from matrix.text import yaml
from matrix.text.numbers import as_words
from matrix.text.problem import input_error
from matrix.text.source import Source, decode_source, read_source

_HEADING = "# Chosen by jobmatrix and frozen. Delete an entry to have it chosen again."


def new_pins(solution: Solution) -> list[dict[str, object]]:
    """Make an entry of `pinned` for each job in which the solver chose something.

    Jobs that differ only in their learning rate, schedule, args or variables share one entry.
    """
    pins = {}
    for job in solution:
        request = solution.requests[job.name]
        if chosen := _chosen(job, request):
            selector = _selector(request)
            pins[repr(selector)] = selector | chosen
    return list(pins.values())


def _selector(request: Request) -> dict[str, object]:
    """List the keys of a pin that say which jobs it is for."""
    selector = {key: request.facts[key] for key in ("phase", "node_type", "nodes", "global_batch")}
    point = {
        key: str(request.facts[key])
        for key in request.point
        if key != "global_batch" and changes_cost(key)
    }
    if request.phase.nodes:  # so that the pin lapses when that count is edited
        point["phase_nodes"] = str(request.phase.nodes)
    return selector | {"sweep": point} if point else selector


def _chosen(job: Job, request: Request) -> dict[str, object]:
    """List the values that the spec left to the solver."""
    chosen = {key: getattr(job.training, key) for key in request.auto}
    if request.space.chooses_recompute_layers and job.training.recompute_layers:
        chosen["recompute_layers"] = job.training.recompute_layers
    if not request.micro_batch:
        chosen["micro_batch"] = job.micro_batch
    if job.time_limit_min and not request.time_limit_min:
        chosen["time_limit"] = as_words(job.time_limit_min)
    return chosen


def pinned_spec(path: Path, pins: Sequence[Mapping[str, object]]) -> bytes:
    """Return the spec file's bytes with these pins added. Raises InputError if they won't load."""
    source = read_source(path)
    data = source.encode(add_pins(source, pins))
    parse_spec(decode_source(source.name, data), path)
    return data


def add_pins(source: Source, pins: Sequence[Mapping[str, object]]) -> str:
    """Add these entries to a spec's text under `pinned`, and change nothing else."""
    root = yaml.parse_documents(source)[0]
    assert isinstance(root, yaml.Mapping)  # the spec has loaded
    text = source.text
    pairs = (pair for pair in root.pairs if getattr(pair[0], "text", "") == "pinned")
    key, pinned = next(pairs, (None, None))
    entries = [_one_line(pin) for pin in pins]
    if text[root.start] != "{":
        indent = " " * (root.items[0].column - 1)
        lines = [f"{indent}  - {entry}" for entry in entries]
        if not (key and pinned):
            # A block scalar may keep the blank lines after it.
            gap = [] if getattr(_last_value(root), "style", "") in ("|", ">") else [""]
            return _insert(text, root.end, [*gap, indent + _HEADING, f"{indent}pinned:", *lines])
        if text[pinned.start : pinned.end] in ("", "[]"):
            text = text[: pinned.start].rstrip(" ") + text[pinned.end :]
            return _insert(text, _next_line(text, key.end), lines)
    if isinstance(pinned, yaml.Sequence) and text[pinned.start] == "-":
        lines = [f"{' ' * (pinned.column - 1)}- {entry}" for entry in entries]
        return _insert(text, _next_line(text, _last_value(pinned).end), lines)
    hint = "write it in block style, with one key or one `-` entry a line"
    raise input_error(
        "a pin cannot be added to this", (pinned or root).location, hint=hint, rule="usage"
    )


def _next_line(text: str, offset: int) -> int:
    line_end = re.compile(r"\r\n?|\n").search(text, offset)
    return line_end.end() if line_end else len(text)


def _last_value(node: yaml.Node) -> yaml.Node:
    """Find the last value inside a block.

    The block's own end is of no use: it lies at the next key, past the comment above that key.
    """
    while isinstance(node, yaml.Sequence | yaml.Mapping):
        if node.source.text[node.start] in "[{" or not node.items:
            break
        node = node.items[-1]
    return node


def _insert(text: str, offset: int, lines: Sequence[str]) -> str:
    newline = "\r\n" if "\r\n" in text else "\n"
    before = text[:offset] if text[:offset].endswith(("\n", "\r")) else text[:offset] + newline
    return before + "".join(line + newline for line in lines) + text[offset:]


def _one_line(pin: Mapping[str, object]) -> str:
    from ruamel.yaml import YAML  # slow to import, and only pinning needs it

    writer, line = YAML(typ="safe", pure=True), io.StringIO()
    writer.default_flow_style, writer.width = True, 2**20
    writer.representer.sort_base_mapping_type_on_output = False
    writer.dump(dict(pin), line)
    return line.getvalue().strip()
