"""Find a job's processes on this node, by a variable that they all inherit. Linux only."""

from __future__ import annotations

import os
import re
import signal
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

TRAINER_MARK = "JOBMATRIX_JOB"  # set for all that the trainer's command or script starts
NO_LISTENER = "no-listener"

_STATUS = re.compile(r"PPid:\s*(\d+).*SigCgt:\s*([0-9a-f]+)", re.DOTALL)
_STARTS_RANKS = re.compile(rb"torchrun|torch\.distributed|accelerate\0|deepspeed\0--|spawn_main")


class Process(NamedTuple):
    pid: int
    parent: int
    command: bytes
    variables: dict[str, str]
    handled_signals: int  # a bit for each


def marked_processes(name: str, value: str) -> Iterator[Process]:
    """Find the processes that have this variable, also inside containers."""
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it has ended, or is another user's
            entries = os.fsdecode((folder / "environ").read_bytes()).split("\0")
            if f"{name}={value}" not in entries:
                continue
            if status := _STATUS.search((folder / "status").read_text(errors="replace")):
                variables = dict(entry.split("=", 1) for entry in entries if "=" in entry)
                command = (folder / "cmdline").read_bytes()
                yield Process(
                    int(folder.name), int(status[1]), command, variables, int(status[2], 16)
                )


def kill_marked(name: str, value: str, number: int) -> None:
    for process in marked_processes(name, value):
        if process.pid != os.getpid():
            with suppress(ProcessLookupError):
                os.kill(process.pid, number)


def _innermost(mark: str) -> list[Process]:
    """The processes below the last launcher: torchrun's ranks, or else a scheduler's tasks."""
    everything = list(marked_processes(TRAINER_MARK, mark))
    ranks = [p for p in everything if any(name.endswith("LOCAL_RANK") for name in p.variables)]
    return ranks or [p for p in everything if "SLURM_STEP_ID" in p.variables] or everything


def signal_ranks(mark: str, name: str) -> str:
    """Tell this node's ranks to save. Returns NO_LISTENER if none has a handler.

    A launcher must not get the signal, since torchrun kills its ranks soon after one. Nor must a
    process without a handler, or a rank's own children, such as its data loaders.
    """
    number = signal.Signals[f"SIG{name}"]
    processes = {process.pid: process for process in _innermost(mark)}
    listening = {p.pid for p in processes.values() if p.handled_signals >> (number - 1) & 1}
    for pid in listening:
        process = processes[pid]
        parent = processes.get(process.parent)
        is_forked = parent is not None and parent.command == process.command
        if process.parent not in listening and not is_forked:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
    return "told" if listening else NO_LISTENER


def world_size(mark: str, trainer_word: str) -> str:
    """Report the world size that this node's ranks were given, and what kind of ranks they are.

    The answer is "N launched" for ranks of torchrun or its kin, "N trainer" for a scheduler's tasks
    whose command has `trainer_word`, "N task" for other tasks, and empty if none is running.
    """
    processes = _innermost(mark)
    for process in processes:
        given = process.variables
        if "TORCHELASTIC_RUN_ID" in given or "CROSS_RANK" in given:  # the latter is DeepSpeed's
            return f"{given.get('WORLD_SIZE', '')} launched"
    if any(_STARTS_RANKS.search(process.command) for process in processes):
        return ""
    for process in processes:
        given = process.variables
        size = given.get("OMPI_COMM_WORLD_SIZE") or given.get("SLURM_STEP_NUM_TASKS")
        if size and b"python" in process.command.partition(b"\0")[0]:
            is_trainer = trainer_word and os.fsencode(trainer_word) in process.command
            return f"{size} {'trainer' if is_trainer else 'task'}"
    return ""
