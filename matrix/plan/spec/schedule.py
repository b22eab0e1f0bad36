"""Read a `schedule`, at the top of a spec or in a phase."""

import re
from decimal import Decimal

from matrix.core.schedule import Schedule
from matrix.plan.spec.fields import Field
from matrix.text.limits import MAX_TOKENS
from matrix.text.numbers import Rate

_ZERO = re.compile(r"0+(\.0*)?")


def read_schedule(field: Field) -> Schedule | None:
    if not field:
        return None
    steps, tokens = field["warmup_steps"], field["warmup_tokens"]
    if steps and tokens:
        tokens.error("warmup_tokens contradicts warmup_steps", "keep one of them", on_key=True)
    return Schedule(
        decay=field["decay"].spelling or Schedule().decay,
        min_lr=field["min_lr"].parse(_parse_min_lr) or Decimal(0),
        warmup_steps=_count_or_zero(steps),
        warmup_tokens=_count_or_zero(tokens),
    )


def _parse_min_lr(text: str) -> Decimal:
    if text.startswith("-"):
        raise ValueError(f"{text} is below 0")
    return Decimal(0) if _ZERO.fullmatch(text) else Rate.parse(text).value


def _count_or_zero(field: Field) -> int:
    return 0 if field.spelling == "0" else field.count(MAX_TOKENS, si=True) or 0
