"""List a submission's jobs, each once, however often it was resumed or moved."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from .adopt import old_logs, old_receipts
from .record import recorded_runs
from .submission import Receipt, Submission


class Entry(NamedTuple):
    """One job, with a receipt for each time that it was submitted."""

    receipts: list[Receipt]  # oldest first

    @property
    def receipt(self) -> Receipt:
        """The latest receipt that a back end accepted, or else the latest of all."""
        return next((each for each in reversed(self.receipts) if each.job_id), self.receipts[-1])

    @property
    def logs(self) -> list[str]:
        return list(dict.fromkeys(each.log for each in self.receipts if each.log))

    def matches(self, pattern: str) -> bool:
        """Whether a pattern matches the job's id, its name, or a name from before a move."""
        return pattern == self.receipt.job_id or any(
            each.name == pattern or fnmatchcase(each.name, pattern) for each in self.receipts
        )


def roster(submission: Submission) -> list[Entry]:
    """List the jobs, in the order in which they were first submitted."""
    entries: dict[tuple[str, str], Entry] = {}
    for receipt in submission.receipts() or _rebuilt_receipts(submission):
        by_name = receipt.directory, f"job {receipt.name}"
        by_phase = receipt.directory, f"phase {receipt.phase}"
        is_a_phase = receipt.phase and not receipt.reads_only and by_name not in entries
        # The two halves of a smoke test share a phase.
        if by_phase in entries and entries[by_phase].receipt.name == receipt.needs:
            is_a_phase = False
        entries.setdefault(by_phase if is_a_phase else by_name, Entry([])).receipts.append(receipt)
    return list(entries.values())


def _rebuilt_receipts(submission: Submission) -> list[Receipt]:
    """Make receipts for jobs that have none: those from plain sbatch, or an earlier release."""
    receipts = {
        attempt.job_id: Receipt(
            attempt.job,
            attempt.backend,
            directory.name,
            attempt.phase,
            str(directory),
            job_id=attempt.job_id,
            log=attempt.log,
        )
        for directory, record in recorded_runs(submission.directory).items()
        for attempt in record.attempts
    }
    return list(receipts.values() or old_receipts(submission, old_logs([submission.logs])))


def with_dependents(chosen: Sequence[Entry], entries: Sequence[Entry]) -> list[Entry]:
    """The chosen jobs, and all that wait for them."""
    names = {entry.receipt.name for entry in chosen}
    while waiting := {e.receipt.name for e in entries if e.receipt.needs in names} - names:
        names |= waiting
    return [entry for entry in entries if entry.receipt.name in names]
