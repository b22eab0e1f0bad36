"""What the estimates return."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Verdict = Literal["fits", "tight", "oom"]


@dataclass(frozen=True, slots=True)
class Memory:
    """The fullest GPU at its peak."""

    verdict: Verdict
    total_gib: float  # what nvidia-smi would show
    reserved_gib: float
    allocated_gib: float
    capacity_gib: float
    max_micro_batch: int  # the largest that fits with the margin; 0 when none does
    parts: Mapping[str, float]  # in GiB; they add up to total_gib
    basis: Literal["estimated", "traced", "measured"] = "estimated"
    margin: float = 0.0  # the share of the GPU that `fits` leaves free
    error: float = 0.0  # relative: three estimates in four of such jobs are within this

    @property
    def may_fit(self) -> bool:
        """Whether the job fits if the estimate is as much too high as its error allows."""
        if self.basis != "estimated":
            return self.verdict != "oom"
        return self.total_gib <= (1 + self.error) * self.capacity_gib

    def to_json(self) -> dict[str, object]:
        return {
            "verdict": self.verdict,
            "total_gib": round(self.total_gib, 2),
            "reserved_gib": round(self.reserved_gib, 2),
            "allocated_gib": round(self.allocated_gib, 2),
            "capacity_gib": round(self.capacity_gib, 2),
            "max_micro_batch": self.max_micro_batch,
            "parts": {name: round(gib, 3) for name, gib in self.parts.items()},
            "basis": self.basis,
            "margin": round(self.margin, 3),
            "error": 0 if self.basis == "measured" else round(self.error, 3),
        }


@dataclass(frozen=True, slots=True)
class Speed:
    """A job's step time, and the throughput, hours and cost that follow from it."""

    step_s: float
    samples_per_s: float
    tokens_per_s: float | None  # None for an image model
    mfu: float
    hours: float | None  # None without a number of steps
    gpu_hours: float | None
    cost: float | None  # None without a price
    error: float  # relative: the true time likely lies within x / (1 + error) to x * (1 + error)
    basis: Literal["estimated", "calibrated", "measured"] = "estimated"

    def to_json(self) -> dict[str, object]:
        figures = ("step_s", "tokens_per_s", "samples_per_s", "mfu", "hours", "gpu_hours", "cost")
        return {
            **{name: _significant(getattr(self, name)) for name in (*figures, "error")},
            "basis": self.basis,
        }


def _significant(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.6g}")
