"""Read the values of command-line flags as people type them."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, TypeVar

import typer

from matrix.catalog.lookup import fold
from matrix.text.limits import MAX_COUNT, MAX_FILE_BYTES
from matrix.text.numbers import parse_count
from matrix.text.problem import InputError, input_error
from matrix.text.source import Source, decode_source
from matrix.text.wording import choose_from, quoted

T = TypeVar("T")

STDIN = "<stdin>"

# The flags that `validate` and `import` share.
Trainer = Annotated[
    str | None, typer.Option(metavar="NAME", help="The trainer, instead of inferring it.")
]
NodeType = Annotated[
    str | None, typer.Option(metavar="NAME", help="The node type of every job, such as DGX1.")
]
GpusPerNode = Annotated[
    str | None, typer.Option(metavar="N", help="GPUs per node, where a job does not set them.")
]
Strict = Annotated[bool, typer.Option("--strict", help="Exit 1 on warnings too.")]


def usage_error(message: str, hint: str = "") -> InputError:
    return input_error(message, hint=hint, rule="usage")


def parse_flag(flag: str, text: str, parse: Callable[[str], T]) -> T:
    """Apply a parser that raises ValueError, naming the flag on failure."""
    try:
        return parse(text)
    except ValueError as error:
        raise usage_error(f"{flag}: {error}") from None


def optional_count(
    flag: str, text: str | None, most: int = MAX_COUNT, *, least: int = 1, si: bool = False
) -> int | None:
    """Read a flag's count, if it was given. `si` allows decimal suffixes, as in `7B`."""
    if text is None:
        return None
    return parse_flag(flag, text, partial(parse_count, most=most, least=least, si=si))


def parse_choice(flag: str, text: str, choices: Sequence[str]) -> str:
    """Find the choice that `text` spells, whatever its case and hyphens."""
    for choice in choices:
        if fold(choice) == fold(text):
            return choice
    message = f"{flag}: unknown value {quoted(text)}"
    raise usage_error(message, choose_from(text, choices))


def split_list(flag: str, text: str) -> list[str]:
    items = [item.strip() for item in text.split(",") if item.strip()]
    if not items:
        raise usage_error(f"{flag} is empty", "give a comma-separated list")
    return items


def refuse_spec_as_model(model: str | None, hint: str) -> None:
    """Refuse a spec where a command takes a model, which would be read as a config.json."""
    if model and model.endswith((".yaml", ".yml")):
        raise usage_error(f"{model} looks like a spec, but this command takes a model", hint)


def read_stdin() -> Source:
    try:
        return decode_source(STDIN, sys.stdin.buffer.read(MAX_FILE_BYTES + 1))
    except (OSError, AttributeError):  # Python sets sys.stdin to None when it is closed
        raise input_error("cannot read standard input") from None
