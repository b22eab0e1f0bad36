"""The measurements file beside a spec. People edit and merge it, so each fault gets its place."""

import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from matrix.core.layout import CHOICES, LAYOUT_KEYS, SIZE_KEYS
from matrix.plan.measurements.evidence import MEMORY_FIGURES, SPEED_FIGURES, Evidence, Record, Run
from matrix.plan.measurements.key import TRAINED, SetupKey
from matrix.plan.spec.fields import Field, read_fields
from matrix.plan.spec.schema import check_schema, load_schema
from matrix.text.limits import MAX_YAML_VALUES
from matrix.text.problem import InputError, Location, input_error
from matrix.text.source import Source, decode_source, read_source
from matrix.text.wording import quoted
from matrix.text.yaml import parse_documents

SUFFIX = ".measurements.yaml"
VERSION = 2
_READABLE = ("1", "2")  # see _migrated
# An entry shows its key as one line for each of these.
GROUPS = {
    "trained": TRAINED,
    "hardware": ("node_type", "nodes", "gpus_per_node", "gpu", "memory_mib", "links"),
    "split": ("micro_batch", "gradient_steps", *LAYOUT_KEYS),
}

_TEXTS = ("date", "sweep", "log")  # of a run; they may look like numbers
_RULE = "measurements"
_CURE = "fix or delete the entry, or restore the file from git"
_EMPTY = f"""\
# What this spec's jobs measured. `jobmatrix diagnose --record` writes it; render and plan read it.
# Commit it. To forget a run, such as one that ran out of memory on a shared GPU, delete its entry.
version: {VERSION}
measurements:
"""


def measurements_path(spec_path: Path) -> Path:
    return spec_path.with_name(spec_path.stem + SUFFIX)


def read_measurements(spec_path: Path) -> Source:
    """Read the text of the file beside a spec, which may not exist yet. Raises InputError."""
    path = measurements_path(spec_path)
    return read_source(path) if os.path.lexists(path) else Source(str(path), "")


def load_evidence(spec_path: Path | None) -> Evidence:
    """Load what is recorded beside a spec. Raises InputError."""
    return Evidence(read_records(read_measurements(spec_path))) if spec_path else Evidence()


@cache
def schema() -> dict[str, Any]:
    """Load the shipped schema, and narrow it to today's axes and choices."""
    whole = load_schema("measurements")
    definitions = whole["$defs"]
    for group, keys in GROUPS.items():
        part = definitions["entry"]["properties"][group]
        part["additionalProperties"] = False
        for key in keys:
            known = part["properties"].setdefault(key, {"description": key})
            known |= {"enum": list(CHOICES[key])} if key in CHOICES else {}
            known |= definitions["count"] if key in SIZE_KEYS else {}
    return whole


def read_records(source: Source) -> tuple[Record, ...]:
    """Read a measurements file of any version. Raises InputError."""
    documents = parse_documents(source)
    if not documents:
        return ()
    if len(documents) > 1:
        place = documents[1].location
        raise input_error("a second YAML document starts here", place, hint=_CURE, rule=_RULE)
    root = read_fields(documents[0], "the file", MAX_YAML_VALUES)
    # A later version may hold anything, so its number is the only thing to complain of.
    if (version := root["version"]) and version.spelling not in _READABLE:
        message = f"this jobmatrix reads versions 1 and {VERSION}, not {quoted(version.spelling)}"
        raise input_error(message, version.location, hint="upgrade jobmatrix", rule=_RULE)
    check_schema(root, schema())
    records = [_record(entry) for entry in root["measurements"].elements if not entry.malformed]
    if problems := root.problems_in_order():
        raise InputError(*(replace(p, rule=_RULE, hint=p.hint or _CURE) for p in problems))
    return tuple(filter(None, records))


def _record(entry: Field) -> Record | None:
    values = {key: field for group in GROUPS for key, field in entry[group].members.items()}
    try:
        key = SetupKey.parse({name: f.spelling or "" for name, f in values.items()})
    except ValueError as error:
        entry.error(f"this entry cannot be used: {error}")
        return None
    out_of_memory, runs = bool(entry["out_of_memory"].data), entry["runs"].elements
    has_figures = bool(entry["measured"])
    if (out_of_memory and has_figures) or not (out_of_memory or has_figures or runs):
        entry.error("an entry has either measured figures or out_of_memory: true, or only runs")
    record = Record(
        job=entry["job"].spelling or "",
        key=key,
        out_of_memory=out_of_memory,
        runs=tuple(Run(**run.data | {key: run[key].spelling for key in _TEXTS}) for run in runs),
        **{name: float(figure.data) for name, figure in entry["measured"].members.items()},
    )
    return _migrated(record, entry["logs"].texts())


def _migrated(record: Record, checksums: Sequence[str]) -> Record:
    """Give an entry of version 1 the runs that version 2 has.

    Version 1 kept a checksum for each log, and the step time of the last. A file of version 2 may
    still hold such entries, since only those that change are written again.
    """
    older = [Run(log=checksum) for checksum in checksums if checksum not in record.checksums]
    if record.step_s and not record.runs:
        older[-1:] = [Run(step_s=record.step_s, log=checksums[-1] if checksums else None)]
    return replace(record, runs=(*older, *record.runs))


@dataclass(frozen=True, slots=True)
class Update:
    """A measurements file after some runs were added to it."""

    data: bytes | None  # None if it held them all already
    records: tuple[Record, ...]
    runs: list[tuple[Record, bool]]  # each run, and whether it was new


def add_runs(source: Source, runs: Sequence[Record]) -> Update:
    """Work out the file's new content. Raises InputError."""
    before = records = read_records(source)
    added = []
    for run in runs:
        extended = with_run(records, run)
        added.append((run, extended != records))
        records = extended
    if records == before:
        return Update(None, records, added)
    data = source.encode(updated_text(source, before, records))
    read_records(decode_source(source.name, data))  # never write what cannot be read back
    return Update(data, records, added)


def with_run(records: Sequence[Record], run: Record) -> tuple[Record, ...]:
    """Add a run to the records. Each keeps its place, and a known log changes nothing."""
    # A merge of two branches may leave an entry twice. The later one is the one that counts.
    for index, old in reversed(list(enumerate(records))):
        if (old.key, old.out_of_memory) == (run.key, run.out_of_memory):
            return (*records[:index], _updated(old, run), *records[index + 1 :])
    return (*records, run)


def _updated(old: Record, run: Record) -> Record:
    """Merge a run into its entry. The old speed or memory stays if the run shows none."""
    if run.checksums <= old.checksums:
        return old
    kept = {
        name: getattr(old, name)
        for figures in (SPEED_FIGURES, MEMORY_FIGURES)
        if not any(getattr(run, name) for name in figures)
        for name in figures
    }
    return replace(run, runs=(*old.runs, *run.runs), **kept)


def updated_text(source: Source, before: Sequence[Record], after: Sequence[Record]) -> str:
    """Rewrite a file that holds `before`, so that it holds `after`.

    `after` has the same entries in their order, then new ones. Comments, and the entries that did
    not change, stay as people left them.
    """
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    try:
        document = yaml.load(source.text.replace("\r\n", "\n")) or yaml.load(_EMPTY)
    except YAMLError as error:
        message = f"cannot update the file: {getattr(error, 'problem', None) or error}"
        raise input_error(message, Location(source.name), rule=_RULE) from None
    entries = document["measurements"] = document["measurements"] or []
    document["version"] = VERSION
    for entry, old, new in zip(entries, before, after, strict=False):
        if new != old:
            _write_migrated_runs(entry, old)
            _write_into(entry, new)
    entries.extend(_entry(record) for record in after[len(before) :])
    output = io.StringIO()
    yaml.dump(document, output)
    return output.getvalue().replace("\n", "\r\n" if "\r\n" in source.text else "\n")


def _write_migrated_runs(entry: dict[str, Any], record: Record) -> None:
    """Put the runs that `_migrated` made before the entry's own, in place of its checksums."""
    runs = entry["runs"] = entry.get("runs") or []
    for position, run in enumerate(record.runs[: len(record.runs) - len(runs)]):
        runs.insert(position, _one_line(asdict(run)))
    entry.pop("logs", None)


def _entry(record: Record) -> dict[str, Any]:
    values = record.key.values()
    groups = {
        group: _one_line({key: values[key] for key in keys if key in values})
        for group, keys in GROUPS.items()
    }
    return _write_into({"job": record.job, **groups}, record)


def _write_into(entry: dict[str, Any], record: Record) -> dict[str, Any]:
    """Bring a YAML entry up to its record, without touching the runs that it has."""
    entry["job"] = record.job
    if record.out_of_memory:
        entry["out_of_memory"] = True
    elif record.figures:
        entry["measured"] = _one_line(record.figures)
    if record.runs:
        runs = entry["runs"] = entry.get("runs") or []
        runs += [_one_line(asdict(run)) for run in record.runs[len(runs) :]]
    return entry


def _one_line(values: Mapping[str, Any]) -> Any:
    """Make a YAML mapping that is written on one line, without the values that are None."""
    from ruamel.yaml.comments import CommentedMap
    from ruamel.yaml.scalarstring import DoubleQuotedScalarString

    line = CommentedMap((key, value) for key, value in values.items() if value is not None)
    # Quoted, as a checksum may look like a number to one YAML reader and not to another.
    for key in line.keys() & _TEXTS:
        line[key] = DoubleQuotedScalarString(line[key])
    line.fa.set_flow_style()
    return line
