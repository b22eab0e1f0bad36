"""Read and write numbers: counts, learning rates, sizes and lengths of time."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Context, Decimal, Inexact
from functools import lru_cache
from math import isqrt

from matrix.text.limits import MAX_COUNT, MAX_NUMBER_CHARACTERS, MAX_RATE_EXPONENT
from matrix.text.wording import quoted

_DECIMAL = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,4})?", re.ASCII)
_GROUPED = re.compile(r"[1-9]\d{0,2}([,_ \u00a0\u202f]\d{3})+", re.ASCII)
_SUFFIXED = re.compile(r"(\d+\.?\d*) ?([kmgbt])(i?)", re.ASCII | re.IGNORECASE)
# What the letter in `64k`, `7B` or `2T` multiplies by, as it is written. `G` is read as `B`.
SUFFIXES = {"": 1, "k": 10**3, "M": 10**6, "B": 10**9, "T": 10**12}
_SUFFIX_POWERS = {suffix.lower(): power for power, suffix in enumerate(SUFFIXES)} | {"g": 3}
_EXACT = Context(prec=200, traps=[Inexact])
# A rate with no finite decimal keeps as many digits as a trainer's double is sure to hold.
_AS_A_DOUBLE = Context(prec=15)


def parse_decimal(text: str) -> Decimal:
    """Read a plain or scientific number. Raises ValueError with the reason."""
    text = text.strip()
    if len(text) > MAX_NUMBER_CHARACTERS:
        raise ValueError(f"{quoted(text)} is over the limit of {MAX_NUMBER_CHARACTERS} characters")
    if _GROUPED.fullmatch(text):
        return Decimal(re.sub(r"\D", "", text))
    if not _DECIMAL.fullmatch(text):
        cure = "; write decimals with a point" if re.fullmatch(r"\d+,\d[\deE+-]*", text) else ""
        raise ValueError(f"{quoted(text)} is not a number{cure}")
    return Decimal(text)


def suffix_value(suffix: str, base: int = 1000) -> int:
    """What a suffix of either case multiplies by: 1,000 for `k`, and 1 for no suffix."""
    return int(base ** _SUFFIX_POWERS[suffix.lower()])


def parse_count(text: str, *, most: int = MAX_COUNT, least: int = 1, si: bool = False) -> int:
    """Read a whole number as people type it: `65536`, `65,536`, `2e12`, `64Ki`.

    `64k` is 65,536 to some and 64,000 to others, so it is refused unless `si` settles it.
    Raises ValueError with the reason.
    """
    text = text.strip()
    if suffixed := _SUFFIXED.fullmatch(text):
        number, suffix = parse_decimal(suffixed[1]), suffixed[2]
        decimal = _EXACT.multiply(number, suffix_value(suffix))
        binary = _EXACT.multiply(number, suffix_value(suffix, base=1024))
        if not (si or suffixed[3]):
            raise ValueError(
                f"{quoted(text)} may mean {int(binary)} or {int(decimal)}; write it in full"
            )
        value = binary if suffixed[3] else decimal
    else:
        value = parse_decimal(text)
    if value > most:
        raise ValueError(f"{quoted(text)} is over the limit of {most:,}")
    if value < least:
        raise ValueError(f"{quoted(text)} must be at least {least}")
    if value != value.to_integral_value():
        raise ValueError(f"{quoted(text)} is not a whole number")
    if re.fullmatch(r"\d{1,3}\.000", text):
        raise ValueError(f"{quoted(text)} may mean {int(value)} or {int(value) * 1000}")
    return int(value)


def may_be_several(text: str) -> bool:
    """Whether digits and commas could be a list of counts, as `256,512` could and `65,536` not."""
    if not re.fullmatch(r"[0-9]{1,3}(,[1-9][0-9]{2})+", text):
        return False
    parts = [int(part) for part in text.split(",")]
    are_round = all(part % 8 == 0 for part in parts) or all(p.bit_count() == 1 for p in parts)
    return are_round and int(text.replace(",", "")).bit_count() > 1


@dataclass(frozen=True, slots=True)
class Rate:
    """A learning rate. Rates are equal by value, and each keeps its spelling."""

    value: Decimal
    text: str = field(compare=False)
    rounded: bool = field(default=False, compare=False)  # the true value has no finite decimal

    @classmethod
    def parse(cls, text: str) -> Rate:
        """Read a learning rate, which must be above 0. Raises ValueError with the reason."""
        value = parse_decimal(text)
        if not _DECIMAL.fullmatch(text.strip()):
            raise ValueError(f"{quoted(text)} is not a number; write decimals with a point")
        if value <= 0:
            raise ValueError(f"{quoted(text)} must be above 0")
        if abs(value.adjusted()) > MAX_RATE_EXPONENT:
            raise ValueError(f"{quoted(text)} is past the limit of 1e+/-{MAX_RATE_EXPONENT}")
        return cls(value, text.strip())

    def scaled(self, times: int = 1, over: int = 1, *, root: bool = False) -> Rate:
        """Multiply by `times / over`, or by its square root, and keep the notation."""
        if times == over:
            return self
        try:
            value, rounded = self._scale(_EXACT, times, over, root), self.rounded
        except Inexact:
            value, rounded = self._scale(Context(prec=60), times, over, root), True
        if rounded or len(_EXACT.normalize(value).as_tuple().digits) > 30:
            value, rounded = _AS_A_DOUBLE.plus(value), True
        value = _EXACT.normalize(value)
        plain = "e" not in self.text.lower() and value.adjusted() >= -6
        return Rate(value, format(value, "f" if plain or not value.adjusted() else "e"), rounded)

    def _scale(self, context: Context, times: int, over: int, root: bool) -> Decimal:
        factor = context.sqrt(times * over) if root else Decimal(times)
        return context.divide(context.multiply(self.value, factor), over)

    def __str__(self) -> str:
        return self.text


def about(value: float, digits: int = 2) -> str:
    """Write an estimate with no more digits than it deserves: `1,200`, `58`, `0.94`."""
    return format(Decimal(f"{value:.{digits - 1}e}"), ",f")


def amount(value: float, digits: int = 4) -> str:
    """Write a measurement, keeping all of its whole part: `12,345`, `1.234`, `0.05321`."""
    return f"{value:,.0f}" if value >= 10 ** (digits - 1) else f"{value:.{digits}g}"


def compact(value: float, digits: int = 2) -> str:
    """Write a rounded number with a suffix: `58`, `1.2k`, `3.4M`."""
    rounded = float(f"{value:.{digits - 1}e}")
    if not rounded:
        return "0"
    suffix = next((each for each in reversed(SUFFIXES) if rounded >= SUFFIXES[each]), "")
    return about(rounded / SUFFIXES[suffix], digits) + suffix


def likely_range(value: float | None, error: float) -> str:
    """Write the range in which an estimate with this relative error likely lies: `48-71`."""
    if value is None:
        return ""
    low, high = compact(value / (1 + error)), compact(value * (1 + error))
    return low if low == high else f"{low}-{high}"


def exact_tokens(tokens: int) -> str:
    """Write a number of tokens with the largest suffix that loses nothing: `2T`, `1500M`."""
    suffix = next((each for each in "TBM" if tokens % SUFFIXES[each] == 0), "")
    return f"{tokens // SUFFIXES[suffix]}{suffix}"


def as_size(gib: float) -> str:
    """Write an amount of memory in the unit that suits it: `14.50 GiB`, `128 MiB`."""
    if 0 < gib < 1 / 1024:
        return f"{amount(gib * 2**20)} KiB"
    return f"{gib:,.2f} GiB" if gib >= 1 else f"{amount(gib * 1024)} MiB"


def disk_size(gib: float) -> str:
    """Write an estimate of space on disk: `107 GiB`, `4.54 PiB`."""
    for unit, size in (("PiB", 2**20), ("TiB", 2**10), ("GiB", 1)):
        if gib >= size:
            return f"{about(gib / size, 3)} {unit}"
    return f"{about(gib * 1024, 3)} MiB"


def neighbours(ascending: Sequence[int], value: int) -> list[int]:
    """The numbers of a sorted list that lie just below and just above a value, if any do."""
    below = [n for n in ascending if n < value]
    above = [n for n in ascending if n > value]
    return below[-1:] + above[:1]


def multiples_around(value: int, unit: int) -> list[int]:
    """The positive multiples of `unit` on either side of a value."""
    below = value - value % unit
    return [n for n in (below, below + unit) if n]


@lru_cache(maxsize=4096)
def divisors(number: int) -> tuple[int, ...]:
    """All divisors, ascending."""
    found = [1]  # the divisors made of the prime factors that have been taken out so far
    factor, last = 2, isqrt(number)
    while number > 1:
        if factor > last:  # what is left is a prime
            factor = number
        if number % factor == 0:
            multiples = found
            while number % factor == 0:
                number //= factor
                multiples = [divisor * factor for divisor in multiples]
                found = found + multiples
            last = isqrt(number)
        factor += 1 if factor == 2 else 2
    return tuple(sorted(found))


HOUR = 60
DAY = 24 * HOUR
WEEK = 7 * DAY

_UNITS = {"w": WEEK, "d": DAY, "h": HOUR, "m": 1}
_TERM = re.compile(
    r"(\d{1,6}(?:\.\d{1,6})?) *(w(?:eeks?)?|d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?) *"
)
_SLURM = re.compile(r"(?:(\d{1,6})-)?(\d{1,6}):(\d\d):(\d\d)")


def parse_minutes(text: str) -> int:
    """Read `90m`, `1d 12h` or Slurm's `1-12:00:00`. Raises ValueError with the reason."""
    written = text.strip().lower()
    minutes = Decimal(0)
    if clock := _SLURM.fullmatch(written):
        days, hours, whole, seconds = (int(part or 0) for part in clock.groups())
        minutes = days * DAY + hours * HOUR + whole + Decimal(seconds) / 60
    elif not _TERM.sub("", written):
        for number, unit in _TERM.findall(written):
            minutes += Decimal(number) * _UNITS[unit[0]]
    if not minutes:
        raise ValueError(f"{quoted(text)} is not a length of time, such as 90m, 4h or 1-12:00:00")
    return math.ceil(minutes)


def as_words(minutes: int) -> str:
    """Write a length of time as a spec and GitLab read it: `1d 12h`."""
    parts = ((minutes // DAY, "d"), (minutes % DAY // HOUR, "h"), (minutes % HOUR, "m"))
    return " ".join(f"{number}{unit}" for number, unit in parts if number)


def as_slurm(minutes: int) -> str:
    """Write a length of time as Slurm reads it: `1-12:00:00`."""
    return f"{minutes // DAY}-{minutes % DAY // HOUR:02}:{minutes % HOUR:02}:00"
