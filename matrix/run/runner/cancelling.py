"""Cancel jobs, and let each trainer that can do so save first."""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from .backends.registry import BACKENDS
from .record import load_record
from .submission import Receipt, Submission
from .submit import cancel, states_of, with_retries
from .system import tell

_TO_NOTICE_S = 60  # NFS may hide a new file from another machine for this long
_TO_END_S = 90


def cancel_jobs(
    submission: Submission, receipts: Sequence[Receipt], *, lets_save: bool = True
) -> list[Receipt]:
    """Cancel those of the jobs that have not ended, wait until they have, and return them."""
    states = with_retries(lambda: states_of(submission, receipts))
    live = [each for each in receipts if each.job_id and not states[each.job_id].has_ended]
    running = [each for each in live if states[each.job_id].word == "RUNNING"]
    saving = [each for each in running if lets_save and _can_save(each)]

    # The others go first, or one of them could start when a job that saves also finishes.
    with_retries(lambda: cancel(submission, [each for each in live if each not in saving]))
    for name, backend in BACKENDS.items():
        if own := [each for each in live if each.backend == name]:
            with_retries(partial(backend.ask_to_cancel, submission, own))
    for receipt in saving:
        tell(f"{receipt.name} may save first, for up to {receipt.save_s} s; --now does not wait")
    if saving:
        save_s = max(each.save_s for each in saving)
        _wait(submission, saving, save_s + _TO_NOTICE_S, while_in="RUNNING")
        with_retries(lambda: cancel(submission, saving))
    _wait(submission, live, _TO_END_S)
    return live


def _can_save(receipt: Receipt) -> bool:
    """Whether its trainer is running, and can be told to save by a request in the submission."""
    if not receipt.save_s:
        return False
    record = load_record(Path(receipt.directory))
    last = record.attempts[-1] if record and record.attempts else None
    return bool(last and last.job_id == receipt.job_id and not last.outcome)


def _wait(
    submission: Submission, receipts: Sequence[Receipt], most_s: float, while_in: str = ""
) -> None:
    """Wait until the jobs have ended or left the state `while_in`, for at most `most_s`."""
    deadline = time.monotonic() + most_s
    while receipts and time.monotonic() < deadline:
        states = with_retries(lambda: states_of(submission, receipts)).values()
        if while_in:
            is_waiting = any(each.word == while_in for each in states)
        else:
            is_waiting = any(not each.has_ended for each in states)
        if not is_waiting:
            return
        time.sleep(BACKENDS[receipts[0].backend].quick_poll_s)
