"""Phrases that many messages share."""

import difflib
import re
import unicodedata
import zlib
from collections.abc import Collection, Iterable, Sequence
from itertools import takewhile

_LONGEST_QUOTE = 60
_LONGEST_SLUG = 48
_MOST_LISTED = 8
_MOST_COMPARISONS = 20_000


def count(number: int, noun: str, plural: str | None = None) -> str:
    """Write a number with its noun: `1 node`, `1,024 nodes`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listing(items: Iterable[object], conjunction: str = "or") -> str:
    """Join items as a sentence does: `1, 2 or 4`."""
    words = [f"{item:,}" if isinstance(item, int) else str(item) for item in items]
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}"


def some(names: Sequence[str]) -> str:
    """Join names as `a, b and c`. Of many, list the first few and count the rest."""
    rest = len(names) - _MOST_LISTED
    return listing([*names[:_MOST_LISTED], f"{rest:,} more"] if rest > 1 else names, "and")


def quoted(text: object) -> str:
    """A user's value, in quotes and cut to a readable length."""
    shown = str(text)
    return f'"{shown[:_LONGEST_QUOTE]}..."' if len(shown) > _LONGEST_QUOTE else f'"{shown}"'


def closest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` is most likely a slip for."""
    by_folded = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word[:200].lower(), by_folded, n=1)
    return by_folded[matches[0]] if matches else None


class Suggester:
    """Gives the "did you mean" hints for one file.

    It stops after a fixed number of comparisons, since comparing each job with all is quadratic.
    """

    def __init__(self) -> None:
        self._comparisons = 0

    def hint(self, word: str, choices: Collection[str]) -> str:
        self._comparisons += len(choices)
        guess = self._comparisons <= _MOST_COMPARISONS and closest(word, choices)
        return f"did you mean {quoted(guess)}?" if guess else ""


def likely(word: str, choices: Iterable[str]) -> str | None:
    """The choice to suggest: the closest, or else one that contains the word or starts it."""
    valid, typed = list(choices), word.lower()
    holders = [choice for choice in valid if len(typed) > 2 and typed in choice.lower()]
    stems = [choice for choice in valid if typed.startswith(f"{choice.lower()}_")]
    return closest(word, valid) or next(iter(holders + stems), None)


def choose_from(word: str, choices: Iterable[str]) -> str:
    """A hint for an unknown word: the likely slip, then all that is valid."""
    valid = list(choices)
    guess = likely(word, valid)
    return (f"did you mean {quoted(guess)}? " if guess else "") + f"Choose from {listing(valid)}"


def slug(text: str) -> str:
    """A user's name, made safe for a job's name, a path and a shell word."""
    if not text.isascii():
        letters = unicodedata.normalize("NFKD", text)
        text = "".join(letter for letter in letters if not unicodedata.combining(letter))
    safe = re.sub(r"[^A-Za-z0-9_.-]+", "-", text).strip("-.")[:_LONGEST_SLUG]
    return safe or f"{zlib.crc32(text.encode(errors='replace')):08x}"


def shared_start(sequences: Iterable[Sequence[object]]) -> int:
    """Count the characters or words with which all the sequences begin."""
    columns = zip(*sequences, strict=False)
    return sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, columns))
