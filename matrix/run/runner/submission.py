"""A submission's directory: its logs, its copy of the runner, and a receipt for each job."""

from __future__ import annotations

import os
import shutil
import time
import zlib
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from .system import FOLDER, read_json, runner_sources, write_json


@dataclass
class Receipt:
    """One job, as it was handed to a back end."""

    name: str
    backend: str
    run: str
    phase: str
    directory: str  # its run's checkpoints
    last_step: int = 0
    needs: str = ""
    save_s: int = 0  # how long its trainer may take to save when it is told to; 0 if it cannot be
    reads_only: bool = False
    origin: str = ""  # the pipeline and the file that submitted it
    label: str = ""  # its name in the back end, by which it is found until it has an id
    job_id: str = ""
    cluster: str = ""
    log: str = ""
    was_finished: bool = False  # so nothing was queued
    key: str = ""  # orders the receipts, and names this one's file


@dataclass(frozen=True)
class Submission:
    directory: Path

    @property
    def logs(self) -> Path:
        return self.directory / "logs"

    @property
    def metadata(self) -> Path:
        """The folder for the runner's own files."""
        return self.directory / ".jobmatrix"

    @property
    def original(self) -> Path:
        """The directory as its jobs see it. It differs if `directory` is only a local copy."""
        site = read_json(self.metadata / "site.json")
        return Path(site["directory"]) if site else self.directory

    def keep_runner(self) -> Path:
        """Copy the runner here, so that an upgrade never changes a run under way."""
        folder = self.metadata / f"runner-{zlib.crc32(repr(runner_sources()).encode()):08x}"
        if not folder.is_dir():
            draft = folder.with_name(f"{folder.name}.{os.urandom(4).hex()}.tmp")
            shutil.copytree(FOLDER, draft, ignore=shutil.ignore_patterns("*.pyc.*"))
            with suppress(OSError):  # another job of the pipeline was quicker
                draft.rename(folder)
        return folder

    def save(self, receipt: Receipt) -> None:
        receipt.key = receipt.key or f"{time.time_ns()}-{os.urandom(3).hex()}"
        write_json(self.metadata / "jobs" / f"{receipt.key}.json", asdict(receipt))

    def receipts(self) -> list[Receipt]:
        """Read the receipt of every job that was ever submitted here, oldest first."""
        return [Receipt(**read_json(path)) for path in sorted(self.metadata.glob("jobs/*.json"))]

    def note_verdict(self, job_id: str, state: str, reason: str = "") -> None:
        """Record how a job ended, since its scheduler will forget it."""
        write_json(
            self.metadata / "verdicts" / f"{job_id}.json", {"state": state, "reason": reason}
        )

    def verdict(self, job_id: str) -> tuple[str, str] | None:
        data = read_json(self.metadata / "verdicts" / f"{job_id}.json")
        return (data["state"], data["reason"]) if data else None

    def ask_to_cancel(self, job_id: str) -> None:
        """Have the job's supervisor tell the trainer to save, and then stop for good."""
        write_json(self.metadata / "cancelled" / f"{job_id}.json", {"time": int(time.time())})

    def was_asked_to_cancel(self, job_id: str) -> bool:
        return os.path.exists(self.metadata / "cancelled" / f"{job_id}.json")  # noqa: PTH110 - never raises

    def note_bad_node(self, node: str, why: str) -> None:
        write_json(self.metadata / "bad-nodes" / f"{node}.json", why)

    def bad_nodes(self) -> dict[str, str]:
        """The nodes that this submission's jobs stay off, and why."""
        return {
            path.stem: read_json(path) for path in sorted(self.metadata.glob("bad-nodes/*.json"))
        }


def new_submission_name() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}{os.urandom(1).hex()}"
