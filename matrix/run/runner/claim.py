"""Give a checkpoint directory one writer at a time, without relying on flock.

A job claims a directory by creating the file with the next number, which only one job can do.
It may try only when the job behind the highest number is no longer alive.
"""

from __future__ import annotations

import os
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from .backends.registry import is_alive
from .record import metadata_folder
from .system import Refused, create_json, read_json, write_json

HEARTBEAT_S = 15
_SILENT_S = 120  # a holder that no back end here can vouch for is dead after this long
_PATIENCE_S = _SILENT_S + 2 * HEARTBEAT_S


@dataclass(frozen=True)
class Holder:
    """The job that has claimed a directory."""

    job: str
    backend: str
    cluster: str
    job_id: str
    released: bool = False


@dataclass(frozen=True)
class Claim:
    path: Path
    holder: Holder

    def is_held(self) -> bool | None:
        """Whether its holder may still write. None if only time can tell."""
        holder = self.holder
        if holder.released:
            return False
        alive = is_alive(holder.backend, holder.cluster, holder.job_id)
        if alive is None and time.time() - self.path.stat().st_mtime > _SILENT_S:
            return False
        return alive

    def renew(self) -> bool:
        """Show that the holder is alive. False if another job has taken over since."""
        with suppress(OSError):  # a file system's hiccup must not end the training
            os.utime(self.path)
        return not self.path.with_name(f"{int(self.path.stem) + 1}.json").exists()

    def release(self) -> None:
        write_json(self.path, asdict(replace(self.holder, released=True)))


def latest_claim(directory: Path) -> Claim | None:
    paths = (metadata_folder(directory) / "claims").glob("[0-9]*.json")
    path = max(paths, key=lambda each: int(each.stem), default=None)
    return Claim(path, Holder(**read_json(path))) if path else None


def in_use(directory: Path, job_id: str, name: str) -> Refused:
    return Refused(
        f"{directory} is in use by job {job_id} ({name}), and only one job may write there; "
        "wait for that job, or cancel it"
    )


def take_claim(directory: Path, me: Holder) -> Claim:
    """Claim the directory for this job. Raises Refused if a live job has it."""
    deadline = time.monotonic() + _PATIENCE_S
    while True:
        latest = latest_claim(directory)
        if latest and replace(latest.holder, released=False) != me:
            is_held = latest.is_held()
            if is_held or (is_held is None and time.monotonic() > deadline):
                raise in_use(directory, latest.holder.job_id, latest.holder.job)
            if is_held is None:
                time.sleep(1)
                continue
        number = int(latest.path.stem) + 1 if latest else 1
        path = metadata_folder(directory) / "claims" / f"{number}.json"
        if create_json(path, asdict(me)):
            return Claim(path, me)
