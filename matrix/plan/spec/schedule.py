"""Read a `schedule`, at the top of a spec or in a phase."""

import re
from decimal import Decimal
from typing import Any

from matrix.core.schedule import Schedule
from matrix.plan.spec.fields import Field
from matrix.plan.spec.types import Sweep
from matrix.plan.spec.values import read_lists
from matrix.text.limits import MAX_TOKENS
from matrix.text.numbers import Rate

_ZERO = re.compile(r"0+(\.0*)?")


def read_schedule(field: Field) -> tuple[Schedule | None, Sweep]:
    """The schedule with its single values, and its lists by their key in a sweep point."""
    if not field:
        return None, {}
    steps, tokens = field["warmup_steps"], field["warmup_tokens"]
    if steps and tokens:
        tokens.error("warmup_tokens contradicts warmup_steps", "keep one of them", on_key=True)
    single, lists = read_lists(field, _read_values)
    return Schedule(**single), {f"schedule.{key}": values for key, values in lists.items()}


def _read_values(field: Field) -> dict[str, Any]:
    values = {
        "decay": field["decay"].spelling,
        "min_lr": field["min_lr"].parse(_parse_min_lr),
        "warmup_steps": _count_or_zero(field["warmup_steps"]),
        "warmup_tokens": _count_or_zero(field["warmup_tokens"]),
    }
    return {key: value for key, value in values.items() if value is not None}


def _parse_min_lr(text: str) -> Decimal:
    if text.startswith("-"):
        raise ValueError(f"{text} is below 0")
    return Decimal(0) if _ZERO.fullmatch(text) else Rate.parse(text).value


def _count_or_zero(field: Field) -> int | None:
    return 0 if field.spelling == "0" else field.count(MAX_TOKENS, si=True)
