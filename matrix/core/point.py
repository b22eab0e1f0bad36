"""A point of a sweep: the value that one job has for each swept key, and how it is written."""

import re
import zlib
from collections.abc import Mapping
from dataclasses import fields
from urllib.parse import parse_qsl, urlencode

from matrix.core.layout import Training
from matrix.text.numbers import exact_tokens
from matrix.text.wording import slug

Point = Mapping[str, str | int]

SWEEP_VARIABLE = "JOBMATRIX_SWEEP"
TRAINING_KEYS = tuple(field.name for field in fields(Training))
LENGTH_KEYS = ("steps", "tokens", "tokens_per_parameter")
# A job's own settings tell these two, so SWEEP_VARIABLE leaves them out.
BATCH_AND_RATE = ("global_batch", "lr")
# A phase's own `nodes` is "phase_nodes" here, since "nodes" is the node count of its run.
PHASE_KEYS = ("phase_nodes", "init_from", "args")
SCHEDULE_KEYS = tuple(
    f"schedule.{name}" for name in ("warmup_steps", "warmup_tokens", "decay", "min_lr")
)
# In the order of a job's name. Any other key of a point is a variable, and comes last.
SPEC_KEYS = (
    *("variant", "model", *TRAINING_KEYS, "seq_len", *LENGTH_KEYS, *BATCH_AND_RATE),
    *SCHEDULE_KEYS,
    *PHASE_KEYS,
)

_RESERVED = frozenset((*SPEC_KEYS, "phase", "node_type", "nodes", "training", "variables"))
_PREFIXES = {
    **dict.fromkeys(("variant", "model", "precision", "optimizer", "attention", "sharding"), ""),
    **dict(zip(SCHEDULE_KEYS, ("warmup", "warmup", "", "minlr"), strict=True)),
    "phase_nodes": "n",
    "init_from": "init",
    "seq_len": "seq",
    "tokens_per_parameter": "tpp",
}
_LONGEST_LABEL = 32


def variable_key(name: str) -> str:
    """A variable's key in a point: its name, unless a spec key has the same."""
    return f"variables.{name}" if name in _RESERVED else name


def variable_name(key: str) -> str | None:
    return None if key in _RESERVED else key.removeprefix("variables.")


def changes_cost(key: str) -> bool:
    """Whether a swept key can change a job's layout or hours, as a learning rate cannot."""
    return not variable_name(key) and key not in ("lr", "args", "init_from", *SCHEDULE_KEYS)


def point_variable(key: str) -> str:
    """The variable that passes a swept key to a job, if its trainer has no setting for it."""
    return f"JOBMATRIX_{key.upper()}"


def label(key: str, value: object) -> str:
    """Write a swept value for a job's name: `gpt2`, `seq2048`, `seed1`.

    A label has no `_`, and does not depend on the other values of its list.
    """
    in_tokens = key in ("tokens", "schedule.warmup_tokens")
    text = exact_tokens(value) if in_tokens and value and isinstance(value, int) else str(value)
    prefix = _PREFIXES.get(key, (variable_name(key) or key).lower().replace("_", "-"))
    joint = "-" if prefix and not (prefix[-1].isalpha() and text[:1].isdigit()) else ""
    if not re.fullmatch(rf"[A-Za-z0-9.-]{{1,{_LONGEST_LABEL}}}", text):
        # The end of a path or a sentence tells the most, and a checksum tells the rest.
        end = (text.rpartition(" ")[2] if key == "args" else text)[-_LONGEST_LABEL // 2 :]
        text = f"{slug(end).replace('_', '-')}-{_checksum(text)}"
    return prefix + joint + text


def shortened(text: str, most: int) -> str:
    """Cut a long text to `most` characters, ending in a checksum of the whole."""
    if len(text) <= most:
        return text
    checksum = _checksum(text)
    return f"{text[: max(most - len(checksum) - 1, 0)]}-{checksum}"


def encode_point(point: Point) -> str:
    """Write a point as one shell word, for SWEEP_VARIABLE."""
    pairs = {key: value for key, value in point.items() if key not in BATCH_AND_RATE}
    return urlencode(pairs, safe="/")


def decode_point(text: str) -> dict[str, str]:
    return dict(parse_qsl(text, keep_blank_values=True))


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='surrogatepass')):08x}"
