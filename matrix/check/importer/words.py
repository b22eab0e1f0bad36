"""Write a command's words as shell text, and make one text of several that differ in a value."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby

from matrix.check.readers.shell.tracing import Part, Word
from matrix.text.wording import shared_start

_PLAIN = re.compile(r"[\w@%+=:,./-]*", re.ASCII)
_BARE_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*)\}?", re.ASCII)
_FLAG = re.compile(r"--?[A-Za-z][\w.-]*(?==|$)|\+*[A-Za-z_][\w.]*(?==)", re.ASCII)
_SEPARATORS = '/= \t"'


def reference(name: str) -> Part:
    return Part(f"${{{name}}}", "quoted")


def plain_text(word: Word) -> str | None:
    """The word's text, if the shell has nothing to fill in."""
    return "".join(part.text for part in word) if all(p.kind == "text" for p in word) else None


def flag_of(word: Word) -> str | None:
    """`--lr` for that word or for `--lr=1`, and `optim.lr` for `optim.lr=1`."""
    found = _FLAG.match("".join(part.text for part in word))
    return found[0] if found else None


def after(word: Word, length: int) -> Word:
    """The word without its first characters."""
    parts = []
    for part in word:
        if length < len(part.text):
            parts.append(part._replace(text=part.text[length:]))
        length = max(length - len(part.text), 0)
    return tuple(parts)


def merged(word: Word) -> Word:
    """The word with neighbouring texts joined, and with no places."""
    parts: list[Part] = []
    for kind, run in groupby((part for part in word if part.text), lambda part: part.kind):
        texts = [part.text for part in run]
        parts += [Part(text, kind) for text in (["".join(texts)] if kind == "text" else texts)]
    return tuple(parts)


def shell_text(word: Word) -> str:
    """Shell code that gives exactly this word."""
    if (text := plain_text(word)) is not None:
        return shlex.quote(text)
    written = []
    for is_quotable, run in groupby(merged(word), lambda part: part.kind in ("text", "quoted")):
        parts = list(run)
        if not is_quotable:
            written += [_unquoted(part) for part in parts]
        elif (text := plain_text(tuple(parts))) is not None:
            written.append(shlex.quote(text))
        else:
            written.append(_in_double_quotes(parts))
    whole = "".join(written)
    # `$DATA/web` reads better than `${DATA}/web`.
    return (
        whole if "'" in whole or "\\" in whole else re.sub(r"\$\{(\w+)\}(?![\w\[])", r"$\1", whole)
    )


def _unquoted(part: Part) -> str:
    if part.kind == "pattern":
        return re.sub(r"([^\w@%+=:,./*?~{}\[\]-])", r"\\\1", part.text)
    return _braced(part.text)


def _in_double_quotes(parts: Sequence[Part]) -> str:
    texts = [
        re.sub(r'([$`"\\])', r"\\\1", part.text) if part.kind == "text" else _braced(part.text)
        for part in parts
    ]
    flag = re.match(r"-[\w.-]*=|", texts[0])  # `--lr="$LR"`
    prefix = flag[0] if flag else ""
    return f'{prefix}"{"".join(texts).removeprefix(prefix)}"'


def _braced(code: str) -> str:
    """`${NAME}` for `$NAME`, so that a letter may follow it."""
    found = _BARE_VARIABLE.fullmatch(code)
    return f"${{{found[1]}}}" if found else code


class Differences:
    """Gives what differs among some jobs to variables. Each list has one entry for each job.

    `numbers` has the texts of each job's solved values, by their variables.
    """

    def __init__(self, numbers: Sequence[Mapping[str, str]], taken: Iterable[str]) -> None:
        self._numbers, self._taken = numbers, set(taken)
        self._names: dict[tuple[str, ...], str] = {}

    def variables_of(self, index: int) -> dict[str, str]:
        """The new variables, with their values in one job."""
        return {name: values[index] for values, name in self._names.items()}

    def by_solved_values(self, texts: Sequence[str]) -> Word | None:
        """`run_${NUM_NODES}n` for `run_2n` and `run_4n`, if the jobs have 2 and 4 nodes."""
        pieces = [re.split(r"(\d+(?:\.\d+)?(?:e-?\d+)?)", text) for text in texts]
        if len({len(each) for each in pieces}) > 1:
            return None
        parts = []
        for column in zip(*pieces, strict=True):
            if len(set(column)) == 1:
                parts.append(Part(column[0]))
            elif name := self._solved_variable(column):
                parts.append(reference(name))
            else:
                return None
        return merged(tuple(parts))

    def _solved_variable(self, texts: Sequence[str]) -> str | None:
        for name in self._numbers[0]:
            if list(texts) == [numbers.get(name) for numbers in self._numbers]:
                return name
        return None

    def one_text(self, texts: Sequence[str], name: str, in_code: bool = False) -> Word | None:
        """One text that gives each job its own. `in_code`: it stands in a line of shell code."""
        if word := self.by_solved_values(texts):
            return word
        start = texts[0][: shared_start(texts)]
        start = start[: max(map(start.rfind, _SEPARATORS)) + 1]
        rests = [text[len(start) :] for text in texts]
        end = rests[0][::-1][: shared_start(rest[::-1] for rest in rests)]
        end = end[: max(map(end.rfind, _SEPARATORS)) + 1][::-1]
        values = [rest.removesuffix(end) for rest in rests]
        if in_code and not all(value and _PLAIN.fullmatch(value) for value in values):
            return None
        return merged((Part(start), reference(self._variable(name, values)), Part(end)))

    def some_words(self, words: Sequence[Sequence[Word]]) -> Word | None:
        """An unquoted variable that gives each job its own words, or none."""
        texts = [[plain_text(word) for word in own] for own in words]
        if not all(text and _PLAIN.fullmatch(text) for own in texts for text in own):
            return None
        name = self._variable("JOB_ARGS", [" ".join(filter(None, own)) for own in texts])
        return (Part(f"${name}", "unquoted"),)

    def _variable(self, wanted: str, values: Sequence[str]) -> str:
        if (key := tuple(values)) not in self._names:
            name = stem = re.sub(r"\W+", "_", wanted, flags=re.ASCII).strip("_").upper()
            number = 1
            while name in self._taken:
                number += 1
                name = f"{stem}_{number}"
            self._taken.add(name)
            self._names[key] = name
        return self._names[key]
