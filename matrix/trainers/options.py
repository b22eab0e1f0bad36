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
    """The options among these words, by `option_name`. Of two the last counts, as in argparse."""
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
    """Fill in a word's variables. One that holds flags, like $EXTRA_ARGS, gives several words."""
    text = Template(word).safe_substitute(variables) if "$" in word else word
    return text.split() if word.startswith("$") and text.startswith("--") else [text]


def option_name(flag: str) -> str:
    """A flag in one spelling, since most parsers take dashes for underscores."""
    return flag.lstrip("+").replace("_", "-")


def whole_number(option: Option) -> int:
    """An option's value as a whole number, or 0 if it is not one."""
    return int(option.value) if re.fullmatch("[0-9]{1,18}", option.value) else 0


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
