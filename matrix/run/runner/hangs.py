"""Decide when a trainer that has been stepping has hung. No I/O."""

from __future__ import annotations

from dataclasses import dataclass

LEAST_TIMEOUT_S = 30 * 60
GAPS = 5  # the default timeout is this many times the longest gap between steps

# A longer time between two looks means that the job was suspended, and not that it hung.
_LONGEST_TICK_S = 10


@dataclass
class HangClock:
    """Measures how long a trainer has shown no step and no checkpoint."""

    timeout_s: float | None  # the user's; 0 is off, and None is the default
    longest_gap_s: float = 0  # starts as that of the phase's earlier attempts
    silent_s: float = 0
    _gap_s: float = 0
    _step: int | None = None
    _reports: int = 0

    def tick(self, seconds: float, step: int | None) -> None:
        """Let time pass. `step` is the last that the trainer has printed."""
        self._gap_s += min(seconds, _LONGEST_TICK_S)
        self.silent_s += min(seconds, _LONGEST_TICK_S)
        if step != self._step:
            # The time to the first step counts too, as it holds a whole logging interval.
            self.longest_gap_s = max(self.longest_gap_s, self._gap_s)
            self._step, self._reports = step, self._reports + 1
            self._gap_s = self.silent_s = 0

    def saved(self, ago_s: float = 0) -> None:
        """Note that the trainer wrote to a checkpoint."""
        self.silent_s = min(self.silent_s, max(ago_s, 0))

    def is_overdue(self, last_step: int) -> bool:
        """Whether the trainer has been silent for long enough to count as hung."""
        if self.timeout_s is not None:
            return bool(self.timeout_s and self._reports) and self.silent_s >= self.timeout_s
        # One report says nothing about the gaps, and after the last a script may do anything.
        if self._reports < 2 or 0 < last_step <= (self._step or 0):
            return False
        return self.silent_s >= max(LEAST_TIMEOUT_S, GAPS * self.longest_gap_s)
