"""The run record: what a checkpoint directory holds, and every attempt that wrote to it."""

from __future__ import annotations

import os
from dataclasses import MISSING, asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from .system import Refused, create_json, damaged, read_json, write_json

VERSION = 1
RECORD_NAME = ".jobmatrix-run.json"


@dataclass
class Change:
    """A setting that differs from the one that the earlier steps were trained with."""

    key: str
    old: str | None
    new: str | None
    from_step: int = 0  # the new value holds for the steps after this one


@dataclass
class Phase:
    name: str
    trains: dict[str, str]
    first_step: int
    last_step: int  # 0 when unknown
    began: bool = False
    inherited_step: int = 0  # what earlier phases had saved when it began
    saved_step: int = 0
    finished: bool = False
    from_logs: bool = False  # it ran before there were records, so `trains` has gaps
    changes: list[Change] = field(default_factory=list)


@dataclass
class Attempt:
    job: str
    phase: str
    backend: str
    job_id: str
    number: int
    node_type: str
    nodes: int
    layout: dict[str, str]
    started: int  # seconds since 1970; 0 for one that is known only from its log
    start_step: int
    commit: str = ""
    uncommitted: str = ""  # a digest of the changes to tracked files, if there are any
    log: str = ""
    ended: int = 0
    end_step: int = 0
    outcome: str = ""  # exit-N, time-limit, preempted, cancelled, lost...; empty while it runs
    log_start: int = 0  # the byte of the log at which its trainer's output starts
    saved_at: int = 0  # when its last checkpoint was noticed; 0 if it saved none
    longest_gap_s: int = 0  # between two steps in its output


@dataclass
class RunRecord:
    run_id: str
    submission: str
    size: str = ""  # the node type and count that it was first submitted on
    point: str = ""  # its place in the spec's sweep
    parent: str = ""  # the name of the directory that it starts as a copy of
    adopted: bool = False  # its directory had checkpoints before it had a record
    phases: list[Phase] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    version: int = VERSION

    @property
    def has_supervised_attempts(self) -> bool:
        return any(attempt.started for attempt in self.attempts)

    def phase(self, name: str) -> Phase | None:
        return next((phase for phase in self.phases if phase.name == name), None)


_LISTS = {"phases": Phase, "attempts": Attempt, "changes": Change}  # what each list holds


def new_run_id() -> str:
    return os.urandom(8).hex()


def metadata_folder(directory: Path) -> Path:
    """The folder for a run's claims, and for its record until the trainer has saved.

    It lies outside the checkpoint directory where possible, since some trainers refuse to start in
    a directory that holds anything but checkpoints.
    """
    directory = directory.resolve()
    inside = directory / ".jobmatrix"
    # The directory may be a mount of its own, or a user's only one in a project's folder.
    parent_is_read_only = directory.parent.exists() and not os.access(directory.parent, os.W_OK)
    if inside.is_dir() or parent_is_read_only or os.path.ismount(directory):
        return inside
    return directory.parent / ".jobmatrix" / "runs" / directory.name


def has_content(directory: Path) -> bool:
    """Whether anything but the runner has written there."""
    try:
        with os.scandir(directory) as entries:
            return any(not entry.name.startswith(".jobmatrix") for entry in entries)
    except FileNotFoundError:
        return False


def load_record(directory: Path) -> RunRecord | None:
    inside = directory / RECORD_NAME
    # The last look finds a record that moved inside between the first two.
    for path in (inside, metadata_folder(directory) / RECORD_NAME, inside):
        if (data := read_json(path)) is not None:
            return _record(data, path)
    return None


def _record(data: object, path: Path) -> RunRecord:
    version = data.get("version") if isinstance(data, dict) else None
    if isinstance(version, int) and version > VERSION:
        raise Refused(f"{path} was written by a newer jobmatrix; upgrade, and render again")
    try:
        record: RunRecord = _read_entry(RunRecord, data, "the record")
    except ValueError as error:
        raise damaged(path, error) from None
    return record


def _read_entry(kind: Any, data: object, name: str) -> Any:
    """Build one of the record's dataclasses. Raises ValueError, naming the value at fault."""
    if not isinstance(data, dict):
        raise ValueError(f"{name} is not an object")
    known = {each.name: each for each in fields(kind)}
    if unknown := data.keys() - known.keys():
        raise ValueError(f"{name} has the unknown key {min(unknown)!a}")
    values = {}
    for key, each in known.items():
        if key not in data:
            if each.default is MISSING and each.default_factory is MISSING:
                raise ValueError(f"{name} lacks {key}")
        elif key in _LISTS and isinstance(data[key], list):
            entries = enumerate(data[key])
            values[key] = [_read_entry(_LISTS[key], entry, f"{key}[{n}]") for n, entry in entries]
        elif _is_of_type(data[key], str(each.type)):
            values[key] = data[key]
        else:
            raise ValueError(f"{key} of {name} cannot be {data[key]!a:.40}")
    return kind(**values)


def _is_of_type(value: object, annotation: str) -> bool:
    if isinstance(value, int) and abs(value) >= 2**63:  # too large for a step, a time or an offset
        return False
    if isinstance(value, dict):
        return annotation == "dict[str, str]" and all(isinstance(v, str) for v in value.values())
    return ("None" if value is None else type(value).__name__) in annotation.split(" | ")


def save_record(directory: Path, record: RunRecord) -> None:
    """Write the record. It moves in with the checkpoints as soon as there are any."""
    inside, outside = directory / RECORD_NAME, metadata_folder(directory) / RECORD_NAME
    if inside.exists() or has_content(directory):
        write_json(inside, asdict(record))
        outside.unlink(missing_ok=True)
    else:
        write_json(outside, asdict(record))


def create_record(directory: Path, record: RunRecord) -> bool:
    """Write a directory's first record. False if it has one already."""
    home = directory if has_content(directory) else metadata_folder(directory)
    return load_record(directory) is None and create_json(home / RECORD_NAME, asdict(record))


def recorded_runs(submission: Path) -> dict[Path, RunRecord]:
    """The runs whose directories lie in a submission's."""
    names = {path.parent.name for path in submission.glob(f"*/{RECORD_NAME}")}
    names |= {path.parent.name for path in submission.glob(f".jobmatrix/runs/*/{RECORD_NAME}")}
    directories = [submission / name for name in sorted(names) if not name.endswith(".part")]
    return {path: record for path in directories if (record := load_record(path))}
