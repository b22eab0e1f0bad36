"""Write data as YAML that every parser reads alike."""

import json
import re
from collections.abc import Iterator, Mapping

# What JSON leaves bare, but YAML forbids or takes for a line end.
_UNSAFE_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")
_PLAIN_KEY = re.compile(r"[A-Za-z_][\w./-]*", re.ASCII)
_NOT_TEXT = frozenset(("y", "n", "yes", "no", "on", "off", "true", "false", "null"))
_WIDEST_ROW = 72


def yaml_value(value: object) -> str:
    """Write a value on one line. Text is always quoted, so that every parser reads it alike."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{yaml_key(k)}: {yaml_value(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(yaml_value, value)) + "]"
    if isinstance(value, str) and value.isalnum():
        return f'"{value}"'
    text = json.dumps(value, ensure_ascii=False)
    return _UNSAFE_IN_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def yaml_key(key: str) -> str:
    """Write a key, with quotes only if a parser could take it for anything but text."""
    return key if _PLAIN_KEY.fullmatch(key) and key.lower() not in _NOT_TEXT else yaml_value(key)


def yaml_block(data: Mapping[str, object]) -> str:
    """Write a document with one entry on each line. A longer script becomes a `|` block."""
    return "".join(f"{line}\n" if line.strip() else "\n" for line in _block_lines(data))


def _block_lines(data: Mapping[str, object] | list[object]) -> Iterator[str]:
    is_list = isinstance(data, list)
    entries = (
        [("-", value) for value in data]
        if isinstance(data, list)
        else [(f"{yaml_key(key)}:", value) for key, value in data.items()]
    )
    for lead, value in entries:
        if isinstance(value, str) and _suits_a_block(value):
            yield f"{lead} |"
            yield from (f"  {line}" for line in value.removesuffix("\n").split("\n"))
        elif not isinstance(value, Mapping | list) or _suits_a_row(value):
            yield f"{lead} {yaml_value(value)}"
        else:
            first, *rest = _block_lines(value)
            yield from [f"- {first}"] if is_list else [lead, f"  {first}"]
            yield from (f"  {line}" for line in rest)


def _suits_a_block(text: str) -> bool:
    """Whether `|` gives exactly this text back."""
    lines = text.removesuffix("\n").split("\n")
    is_plain = all(line.isprintable() and line == line.rstrip() for line in lines)
    return text.endswith("\n") and is_plain and bool(lines[0][:1].strip() and lines[-1])


def _suits_a_row(data: Mapping[str, object] | list[object]) -> bool:
    """Whether a mapping or list is flat and short enough for one line."""
    values = data if isinstance(data, list) else data.values()
    is_flat = not any(isinstance(v, Mapping | list) or "\n" in str(v) for v in values)
    return is_flat and len(yaml_value(data)) <= _WIDEST_ROW
