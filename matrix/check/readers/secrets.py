"""Find the credentials that are typed into files, and keep them out of what is printed."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import NamedTuple

from matrix.run.runner.secrets import is_credential
from matrix.text.problem import Problem
from matrix.text.wording import shared_start

_NAME = re.compile(r"(?<![\w.-])-{0,2}[A-Za-z_][\w.-]{0,100}")
_QUOTED = r"""\\?"(?P<double>[^"\\]*(?:\\[^"][^"\\]*)*)|'(?P<single>[^']*)"""
_SHELL_WORD = rf"""(?:{_QUOTED}|(?P<bare>[^\s"';]+))"""
_YAML_VALUE = rf"""(?:{_QUOTED}|(?P<bare>[^\s,}}]+(?: [^\s,}}#]+)*))"""
# What follows a name, up to the end of its value. The first that matches counts.
_VALUE_FORMS = tuple(
    map(
        re.compile,
        (
            r":[-=](?P<bare>[^}\n]+)\}",  # ${TOKEN:-default}
            rf"""["']?[:,]?\s*\{{?\s*(?:description:.*\s*)?"?value"?: *{_YAML_VALUE}""",
            r": *[|>][-+]?\r?\n(?P<bare>(?P<indent> +).*(?:\n(?P=indent).*)*)",  # a YAML block
            rf"""\\?["']?: *(?:&\S+ +)?(?=[^\s{{]){_YAML_VALUE}""",
            rf"(?:=| = ){_SHELL_WORD}",
        ),
    )
)
_FLAG_VALUE = re.compile(rf"(?:[ \t]|\\\r?\n)+(?!-){_SHELL_WORD}")
_ONLY_A_VARIABLE = re.compile(r"\$\{?(\w+)\}?")
_NOT_SECRET = re.compile(r"\s*(true|false|none|null|\\|)\s*", re.IGNORECASE)
# A word that asks to be replaced. A template often gives the same one to its paths too.
_PLACEHOLDER = re.compile(
    r"<[\w -]+>|(change|replace|fill)[_ -]?(me|this|in)|your[_ -][a-z_ -]+"
    r"|todo|tbd|fixme|placeholder|x{3,}|\.{3}",
    re.IGNORECASE,
)
# Credentials that are known by their place or their form, and have no name.
_UNNAMED = re.compile(
    r"://[^/\s@:]*:([^/\s@$]+)@|\b(?:wandb login|Bearer) +(\w[\w.-]{15,})"
    r"|\b((?:hf_|ghp_|glpat-)[\w-]{20,})"
)
_SHORTEST_UNIQUE = 4  # a shorter value, such as `1`, stands in many places by chance
_SHORTEST_PREFIX = 8  # messages cut long values short, so a value's start is hidden too
_is_credential = lru_cache(maxsize=4096)(is_credential)


class Secret(NamedTuple):
    name: str  # the variable that holds it, or could
    start: int
    end: int


def find_secrets(text: str) -> list[Secret]:
    """The values that a text gives to variables, flags and keys that are named like credentials."""
    names = {name for name in set(_NAME.findall(text)) if _is_credential(name)}
    values = list(_values_of(names, text))
    # After `HF_TOKEN=$MINE`, MINE holds a credential too.
    aliases = (_ONLY_A_VARIABLE.fullmatch(text, each.start, each.end) for each in values)
    values += _values_of({alias[1] for alias in aliases if alias} - names, text)
    secrets = [each for each in values if _is_typed_in(text, each)]
    secrets += (
        Secret("SECRET", *each.span(each.lastindex or 0)) for each in _UNNAMED.finditer(text)
    )
    return secrets


def _values_of(names: set[str], text: str) -> Iterator[Secret]:
    if not names:
        return
    for name in _NAME.finditer(text):
        if name[0] not in names:
            continue
        forms = (*_VALUE_FORMS, _FLAG_VALUE) if name[0].startswith("-") else _VALUE_FORMS
        if found := next(filter(None, (form.match(text, name.end()) for form in forms)), None):
            group = next(key for key, value in found.groupdict().items() if value is not None)
            yield Secret(re.sub(r"\W", "_", name[0].lstrip("-")).upper(), *found.span(group))


def _is_typed_in(text: str, secret: Secret) -> bool:
    """Whether the value stands in the text, and is neither a switch nor such as `$(cat token)`."""
    value, is_literal = text[secret.start : secret.end], text[secret.start - 1] == "'"
    return not _NOT_SECRET.fullmatch(value) and (is_literal or not value.startswith(("$", "`")))


class Secrets:
    """The credentials in some texts. Nothing is searched until something is to be printed."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._texts = tuple(texts)

    @cached_property
    def _names(self) -> dict[str, str]:
        """The name of each value, the longest value first. One of several lines counts by line."""
        names: dict[str, str] = {}
        for text in self._texts:
            for name, start, end in find_secrets(text):
                for line in filter(None, map(str.strip, text[start:end].splitlines())):
                    names.setdefault(line, name)
        return dict(sorted(names.items(), key=lambda item: -len(item[0])))

    def hide(self, text: str) -> str:
        """The text with `$NAME` in the place of each credential."""
        for name, start, end in reversed(self.places(text)):
            text = f"{text[:start]}${name}{text[end:]}"
        return text

    def mask(self, line: str) -> str:
        """A line of a file with stars in the place of each credential, so that no column moves."""
        for _, start, end in (*find_secrets(line), *self.places(line)):
            line = line[:start] + "*" * (end - start) + line[end:]
        return line

    def hide_in(self, problem: Problem) -> Problem:
        place = problem.location
        if place and place.excerpt:
            place = replace(place, excerpt=self.mask(place.excerpt))
        message, hint = self.hide(problem.message), self.hide(problem.hint)
        return replace(problem, message=message, hint=hint, location=place)

    def places(self, text: str) -> list[Secret]:
        """Where the values stand in a text, in order and without overlap."""
        places: list[Secret] = []
        for value, name in self._names.items():
            head = value[:_SHORTEST_PREFIX]
            is_common = len(value) < _SHORTEST_UNIQUE or _PLACEHOLDER.fullmatch(value)
            if head not in text or (is_common and name not in text):
                continue
            pattern = re.escape(head) if head != value else rf"(?<!\w){re.escape(head)}(?!\w)"
            for found in re.finditer(pattern, text):
                start = found.start()
                end = start + shared_start([value, text[start:]])
                is_whole_or_cut = end - start == len(value) or text.startswith("...", end)
                if is_whole_or_cut and all(end <= s.start or s.end <= start for s in places):
                    places.append(Secret(name, start, end))
        return sorted(places, key=lambda place: place.start)
