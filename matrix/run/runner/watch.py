"""Check that the running trainer uses the planned batch, world size and learning rate."""

from __future__ import annotations

import re
import threading
import time

from .backends.base import Allocation
from .job import Job
from .output import Output, compare
from .system import say

# A script may run something else first, and Megatron states a ramp-up after its batch.
_SETTLE_S = 20
_FIRST_COUNT_S = 3
_RANKS = "number of ranks"


class Watch:
    def __init__(self, job: Job, allocation: Allocation, output: Output) -> None:
        self.job, self.allocation, self.output = job, allocation, output
        self.confirmed: list[str] = []
        self._started = time.monotonic()
        self._next_count_at = self._started + _FIRST_COUNT_S
        self._counter: threading.Thread | None = None
        self._counted: list[str] = []

    def contradiction(self, *, has_ended: bool = False) -> str:
        """Read the new output, and say how it contradicts the plan. Empty until that is certain."""
        job, output = self.job, self.output
        output.read(job.last_step, to_the_end=has_ended)
        if job.plan.reads_only:
            return ""
        if not has_ended:
            self._count_ranks()
        elif self._counter:
            self._counter.join()

        is_settled = time.monotonic() - output.stated_at > _SETTLE_S
        if not (has_ended or is_settled or output.step is not None):
            return ""
        for name, value, planned, agrees in compare(job, output.stated):
            if not agrees:
                return f"the trainer's {name} is {value:.12g}, but the plan's is {planned:.12g}"
            if name not in self.confirmed:
                self.confirmed.append(name)
                say(f"jobmatrix: confirmed: the trainer's {name} is {planned:.12g}")
        return ""

    def _count_ranks(self) -> None:
        """Ask the nodes how many ranks a user's script has started, until that is confirmed."""
        job, output, now = self.job, self.output, time.monotonic()
        if not job.plan.script or job.plan.launcher == "single":
            return
        if self._counter and not self._counter.is_alive():
            self._counter = None
            self._take_count(self._counted.pop() if self._counted else "")
        is_known = "world size" in output.stated or output.stated.get(_RANKS) == job.gpus
        if not (is_known or self._counter or now < self._next_count_at):
            # Less and less often: each count is a job step, and a start may take an hour.
            pause_s = 5 if _RANKS in output.stated else max(3, (now - self._started) / 2)
            self._next_count_at = now + pause_s
            self._counter = threading.Thread(target=self._ask_the_nodes, daemon=True)
            self._counter.start()

    def _ask_the_nodes(self) -> None:
        lr = self.job.value("lr") or self.job.value("lr_per_replica")
        self._counted.append(self.allocation.on_each_node("world-size", self.allocation.mark, lr))

    def _take_count(self, answers: str) -> None:
        # A scheduler's tasks are ranks only under srun, and only if they are seen to train.
        kinds = ["launched"]
        if self.job.plan.launcher == "srun":
            kinds += ["trainer", "task"] if self.output.step is not None else ["trainer"]
        sizes = [int(size) for size, kind in re.findall(r"(\d+) (\w+)", answers) if kind in kinds]
        if sizes:
            self.output.state(_RANKS, min(sizes))

    def say_what_is_unconfirmed(self) -> None:
        names = {name.replace(_RANKS, "world size") for name in self.confirmed}
        if not self.job.plan.script:
            names.add("world size")  # the runner started the ranks itself
        unseen = [name for name in ("world size", "global batch") if name not in names]
        if unseen and not self.job.plan.reads_only:
            say(f"jobmatrix: note: the trainer did not show its {' or '.join(unseen)}")
