"""Decide when a running trial must be cancelled: it has hung, or it trains past its steps."""

from dataclasses import dataclass

from matrix.run.logs.tail import Tail

# A trial has hung once it has stood still for this many times as long as a trial should take.
_HANG_FACTOR = 3
LEAST_STANDSTILL_S = 60


@dataclass
class TrialWatch:
    """Follows one trial from the moment when it is first seen running. Times are in seconds."""

    started_at: float
    saw_the_start: bool = True  # False if it was running before this call of `tune`
    step: int = 0
    _log_bytes: int = 0
    _working_s: float = 0  # from the start to its last sign of progress
    _standstill_s: float = 0

    def observe(self, now: float, log_bytes: int, tail: Tail) -> None:
        """Any output counts as progress until the first step, and from then on only steps do."""
        # A count up to a total, with no loss, may be a progress bar that prepares the data.
        is_training = tail.loss is not None or tail.last_step is None
        step = (tail.step or 0) if is_training else 0
        if step > self.step or (not self.step and log_bytes > self._log_bytes):
            self._working_s = now - self.started_at
        self.step, self._log_bytes = max(step, self.step), log_bytes
        self._standstill_s = now - self.started_at - self._working_s

    def has_hung(self, longest_trial_s: float, hang_timeout_min: int | None) -> bool:
        """Compare its standstill with its own time so far, and with the longest finished trial.

        The spec's `hang_timeout` can only add patience here, and 0 turns the check off.
        """
        # The time to the first step does not show how long the trainer takes between two reports.
        own_s = self._working_s if self.saw_the_start and self.step > 1 else 0
        usual_s = max(own_s, longest_trial_s)
        if not usual_s or hang_timeout_min == 0:
            return False
        patience_s = max(_HANG_FACTOR * usual_s, LEAST_STANDSTILL_S, 60 * (hang_timeout_min or 0))
        return self._standstill_s > patience_s
