"""The options among the words of a `launch.command`."""

import re
from collections.abc import Iterable, Mapping
from itertools import pairwise
from string import Template
from typing import NamedTuple

from matrix.text.problem import Location

FLAG = re.compile(r"--|\+*[a-z_]+(\.\w+)*=")  # an option, or an override in Hydra's way


class Option(NamedTuple):
    flag: str  # as it is typed
    value: str  # with the job's variables filled in; empty for a bare flag
    location: Location | None = None  # in a script

    def __str__(self) -> str:
        joint = " " if self.flag.startswith("-") else "="
        return f"{self.flag}{joint}{self.value}".rstrip()


def read_options(words: Iterable[str], variables: Mapping[str, str]) -> dict[str, Option]:
    """By `option_name`. The last one counts, as it does for argparse."""
    expanded = [part for word in words for part in expand_word(word, variables)]
    options = {}
    for word, following in pairwise((*expanded, "--")):
        if FLAG.match(word):
            flag, equals, value = word.partition("=")
            if not equals and not following.startswith("--"):
                value = following
            options[option_name(flag)] = Option(flag, value)
    return options


def expand_word(word: str, variables: Mapping[str, str]) -> list[str]:
    """A variable that holds flags, as $EXTRA_ARGS does, gives several words."""
    text = Template(word).safe_substitute(variables) if "$" in word else word
    return text.split() if word.startswith("$") and text.startswith("--") else [text]


def option_name(flag: str) -> str:
    """Most parsers take dashes for underscores."""
    return flag.lstrip("+").replace("_", "-")


def whole_number(option: Option) -> int | None:
    """An option's value, if it is a plain count above 0."""
    return int(option.value) if re.fullmatch("[1-9][0-9]{0,17}", option.value) else None


def values_of(flag: str, words: Iterable[str], variables: Mapping[str, str]) -> list[str]:
    """All the words that follow a flag, as a blend of data sets has several."""
    values: list[str] = []
    is_inside = False
    for word in (part for given in words for part in expand_word(given, variables)):
        if FLAG.match(word):
            name, _, value = word.partition("=")
            if is_inside := option_name(name) == option_name(flag):
                values = [value] if value else []
        elif is_inside:
            values.append(word)
    return values
