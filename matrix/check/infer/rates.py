"""How a phase's learning rates follow its batches: constant, linearly, or by the square root."""

from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from matrix.check.infer.job import InferredJob
from matrix.check.infer.peers import is_clear_majority
from matrix.text.numbers import Rate

# The rate goes with this power of the batch (arXiv:1706.02677 and arXiv:1904.00962).
_EXPONENTS = {"constant": 0.0, "linear": 1.0, "sqrt": 0.5}
_SCALING_RULES = ("linear", "sqrt")
_COARSEST_ROUNDING = 0.03  # 1.17 may be written 1.2, but 1.25 not 1.2
_FLOAT_ERROR = 1e-12


class LrScaling(NamedTuple):
    rule: str
    rate: Rate  # at the base batch
    base_batch: int
    followers: int = 0  # how many jobs keep to it

    @property
    def scales(self) -> bool:
        return self.rule != "constant"

    def at(self, batch: int) -> Rate:
        if not self.scales:
            return self.rate
        return self.rate.scaled(batch, self.base_batch, root=self.rule == "sqrt")

    def is_followed_by(self, job: InferredJob, batch: int) -> bool:
        return has_rate(job, self.at(batch), may_be_rounded=self.scales)


def show_rate(rate: Rate) -> str:
    """Write a learning rate in one notation, so that two in a message are easy to compare."""
    return f"{float(rate.value):.6g}"


def has_rate(job: InferredJob, rate: Rate, may_be_rounded: bool = False) -> bool:
    if job.lr == rate:
        return True
    low, high = _possible_rates(job, may_be_rounded or rate.rounded)
    # A fitted rate may lie on the very edge of the range.
    return low * (1 - _FLOAT_ERROR) <= float(rate.value) <= high * (1 + _FLOAT_ERROR)


def is_scaled_from(job: InferredJob, batch: int | None, rate: Rate | None) -> bool:
    """Whether the job has another batch, and a learning rate that was scaled to go with it."""
    own = job.global_batch
    if not (batch and rate and job.lr and own) or job.lr == rate or own == batch:
        return False
    return any(LrScaling(rule, rate, batch).is_followed_by(job, own) for rule in _SCALING_RULES)


def find_scaling(batches: dict[InferredJob, int]) -> LrScaling | None:
    """The simplest rule that the most jobs follow, if they are a clear majority."""
    if len(batches) < 2:
        return None
    best = _fit("constant", batches)
    for rule in _SCALING_RULES if len(set(batches.values())) > 1 else ():
        if best is None or best.followers < len(batches):
            found = _fit(rule, batches)
            best = found if found and (best is None or found.followers > best.followers) else best
    return best


def _possible_rates(job: InferredJob, may_be_rounded: bool) -> tuple[float, float]:
    """The range of learning rates that the job's own may stand for, if it was rounded."""
    assert job.written_lr
    assert job.lr
    slack, written = _FLOAT_ERROR, job.written_lr.value
    if may_be_rounded or job.lr_quantity != "lr":
        half_unit = 0.5 * 10.0 ** int(written.as_tuple().exponent)
        slack += min(half_unit / float(written), _COARSEST_ROUNDING)
    return float(job.lr.value) * (1 - slack), float(job.lr.value) * (1 + slack)


def _fit(rule: str, batches: dict[InferredJob, int]) -> LrScaling | None:
    """Find the base learning rate with which the most jobs follow this rule, if a majority do."""
    plainest = min(batches, key=lambda job: len(job.lr.text) if job.lr else 0)
    base_batch, power = batches[plainest], _EXPONENTS[rule]
    ranges = {}
    for job, batch in batches.items():
        scale = (base_batch / batch) ** power if power else 1.0
        low, high = _possible_rates(job, may_be_rounded=bool(power))
        ranges[job] = low * scale, high * scale
    low, high, covering = _most_covered(list(ranges.values()))
    followers = {job: None for job, (start, end) in ranges.items() if start <= low <= high <= end}
    runner_up = _most_covered([each for job, each in ranges.items() if job not in followers])[2]
    if not is_clear_majority(covering, runner_up, len(batches)):
        return None
    if power and len({batches[job] for job in followers}) < 2:
        return None
    middle = (low + high) / 2
    shortest = (_in_notation(Decimal(f"{middle:.{digits}e}")) for digits in range(17))
    rate = next(rate for rate in shortest if low <= float(rate.value) <= high)
    written = (job.lr for job in followers if not power or batches[job] == base_batch)
    spelled = next((each for each in written if each == rate), None)
    return LrScaling(rule, spelled or rate, base_batch, covering)


def _in_notation(value: Decimal) -> Rate:
    return Rate(value, format(value, "e" if value.adjusted() < -2 else "f"))


def _most_covered(ranges: Sequence[tuple[float, float]]) -> tuple[float, float, int]:
    """Find the interval that lies in the most ranges: its two ends, and how many ranges."""
    edges = sorted([(low, -1) for low, _ in ranges] + [(high, 1) for _, high in ranges])
    best, covering = (0.0, 0.0, 0), 0
    for index, (at, step) in enumerate(edges):
        covering -= step
        if covering > best[2]:
            best = at, edges[index + 1][0], covering
    return best
