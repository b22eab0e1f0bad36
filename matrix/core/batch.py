"""The batch arithmetic: from a split to the values of a trainer's settings, and back."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from matrix.text.numbers import Rate, suffix_value

# Each batch quantity is a product of these fields of a Split.
FACTORS: dict[str, tuple[str, ...]] = {
    "micro_batch": ("micro_batch",),
    "gradient_steps": ("gradient_steps",),
    "per_gpu_batch": ("micro_batch", "gradient_steps"),
    "global_batch": ("micro_batch", "gradient_steps", "dp"),
    "node_batch": ("micro_batch", "gpus_per_node"),
    "total_gradient_steps": ("gradient_steps", "dp"),
}
RATES = ("lr", "lr_per_replica")

Schedule = Sequence[tuple[int, int]]  # each global batch, after the sample from which it holds

_AMOUNT = r"(\d+\.?\d*(?:E\d{1,2})?)([KMBT]?)"
_ENTRY = re.compile(f"{_AMOUNT}:{_AMOUNT}")


@dataclass(frozen=True, slots=True)
class Split:
    """A global batch, divided among replicas and gradient steps."""

    micro_batch: int
    gradient_steps: int
    dp: int
    gpus_per_node: int

    def quantity(self, name: str) -> int:
        product = 1
        for factor in FACTORS[name]:
            product *= getattr(self, factor)
        return product


class Factoring(NamedTuple):
    """As much of a Split as a job's settings determine."""

    factors: dict[str, int]  # those that the settings determine
    broken: str | None = None  # the quantity that is not a product of them

    @property
    def split(self) -> Split | None:
        return Split(**self.factors) if len(self.factors) == 4 and not self.broken else None


def factorise(quantities: Mapping[str, int], given: Mapping[str, int]) -> Factoring:
    """Work out the factors of a Split from a job's batch settings.

    `given` holds the factors that are known already, among dp, gpus_per_node and gradient_steps.
    """
    factors = dict(given)
    waiting = sorted(quantities, key=lambda name: len(FACTORS[name]))
    while solvable := [q for q in waiting if sum(f not in factors for f in FACTORS[q]) < 2]:
        name = solvable[0]
        waiting.remove(name)
        unknown = [factor for factor in FACTORS[name] if factor not in factors]
        rest, remainder = divmod(quantities[name], prod(factors.get(f, 1) for f in FACTORS[name]))
        if remainder or (rest != 1 and not unknown):
            return Factoring(factors, name)
        factors |= dict.fromkeys(unknown, rest)
    return Factoring(factors)


def written_rate(quantity: str, lr: Rate, dp: int) -> Rate:
    """What to write in a rate setting so that the optimizer uses `lr`."""
    return lr.scaled(over=dp) if quantity == "lr_per_replica" else lr


def effective_rate(quantity: str, written: Rate, dp: int) -> Rate:
    """The rate that the optimizer uses, given what its setting says."""
    return written.scaled(times=dp) if quantity == "lr_per_replica" else written


def parse_schedule(text: str, seq_len: int) -> Schedule:
    """Read a batch schedule, `0:768 250B:1536`, in tokens. Raises ValueError with the reason."""
    schedule = []
    for entry in text.replace(",", " ").split():
        if not (found := _ENTRY.fullmatch(entry.upper())) or len(entry) > 60:
            raise ValueError(f"{entry} is not TOKENS:BATCH, as 250B:1536 is")
        tokens, batch = (int(float(found[n]) * suffix_value(found[n + 1])) for n in (1, 3))
        schedule.append((tokens // seq_len, batch))
    starts, batches = {start for start, _ in schedule}, {batch for _, batch in schedule}
    if 0 not in starts or len(starts) < len(schedule) or 0 in batches:
        raise ValueError("it must start at 0 tokens, and give one batch above 0 for each threshold")
    return sorted(schedule)
