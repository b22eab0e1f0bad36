"""Notice the checkpoints that a trainer saves while it runs."""

from __future__ import annotations

import os
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_LEAST_PAUSE_S, _MOST_PAUSE_S = 2, 60
# What the runner and experiment trackers go on writing while a trainer hangs.
_NO_CHECKPOINT = re.compile(r"\.jobmatrix.*|wandb|mlruns|events\.out\..*|.*\.(log|out|err)")


class SavePoller:
    """Runs the progress command now and then, in a thread, since it may take minutes."""

    def __init__(self, read_step: Callable[[], int], step: int) -> None:
        self.step = step
        self._read_step = read_step
        self._started = time.monotonic()
        self._next_at = self._started + _LEAST_PAUSE_S

    def poll(self) -> int:
        """Start a new reading if one is due, and return the last saved step known so far."""
        if time.monotonic() >= self._next_at:
            self._next_at = float("inf")
            threading.Thread(target=self._read, daemon=True).start()
        return self.step

    def _read(self) -> None:
        with suppress(OSError):
            self.step = max(self.step, self._read_step())
        now = time.monotonic()
        self._next_at = now + min(max((now - self._started) / 10, _LEAST_PAUSE_S), _MOST_PAUSE_S)


def last_written(directory: Path) -> float:
    """When a file that may belong to a checkpoint was last written there. 0 if none was."""
    newest = 0.0
    for folder, subfolders, files in os.walk(directory):
        subfolders[:] = [name for name in subfolders if not _NO_CHECKPOINT.fullmatch(name)]
        for name in files:
            if not _NO_CHECKPOINT.fullmatch(name):
                with suppress(OSError):  # the trainer has deleted it since
                    newest = max(newest, Path(folder, name).stat().st_mtime)
    return newest
