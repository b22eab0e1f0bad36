"""Shell text that knows where each piece of it was written, and how sure that piece is."""

from __future__ import annotations

from typing import NamedTuple

from matrix.check.readers.description import Value
from matrix.text.source import Span

# How far a piece of text is in doubt. Up to MAYBE its characters are real; after that they only
# show what was written, such as `$RANK`.
KNOWN = 0
ASSUMED = 1  # a default, which whoever starts the script may override
MAYBE = 2  # it is there on some ways through the script, and not on others
UNKNOWN = 3  # one word, which is not empty
UNSET = 4  # a variable that nothing here sets
OUTPUT = 5  # anything at all, such as what a program prints


class Piece(NamedTuple):
    text: str
    place: Span
    doubt: int = KNOWN
    exact: bool = False  # the file holds just this text at that place
    variable: Value | None = None  # the one whose whole value it is
    swept: bool = False  # a loop gives it

    def cut(self, start: int, end: int) -> Piece:
        if self.doubt > MAYBE or (start == 0 and end >= len(self.text)):
            return self
        text, place = self.text[start:end], self.place
        if self.exact:
            place = Span(place.source, place.start + start, place.start + start + len(text))
        return Piece(text, place, self.doubt, self.exact, None, self.swept)


Text = tuple[Piece, ...]


def shown(text: Text) -> str:
    return text[0].text if len(text) == 1 else "".join([piece.text for piece in text])


def doubt_of(text: Text) -> int:
    return text[0].doubt if len(text) == 1 else max([piece.doubt for piece in text], default=KNOWN)


def known(text: Text) -> str | None:
    return shown(text) if doubt_of(text) <= ASSUMED else None


def doubted(text: Text, doubt: int) -> Text:
    return tuple(piece if piece.doubt >= doubt else piece._replace(doubt=doubt) for piece in text)


def is_empty(text: Text) -> bool | None:
    if any(piece.text and piece.doubt in (KNOWN, ASSUMED, UNKNOWN) for piece in text):
        return False
    return True if doubt_of(text) <= ASSUMED else None


def cut(text: Text, start: int, end: int | None = None) -> Text:
    """A slice of the text. It always has a piece, so that even empty text has a place."""
    pieces, at = [], 0
    for piece in text:
        after = at + len(piece.text)
        if after > start and (end is None or at < end):
            pieces.append(piece.cut(max(start - at, 0), (after if end is None else end) - at))
        at = after
    return tuple(pieces) or (Piece("", text[-1].place),)


def join(texts: list[Text] | tuple[Text, ...], separator: Piece) -> Text:
    return tuple(piece for text in texts for piece in (separator, *text))[1:]


def computed(result: object, place: Span, *inputs: Text) -> Text:
    """A result, which is no surer than what it was worked out from."""
    pieces = [piece for text in inputs for piece in text]
    doubt = max((piece.doubt for piece in pieces), default=KNOWN)
    return (Piece(str(result), place, doubt, swept=any(piece.swept for piece in pieces)),)


def value_of(text: Text, name: str, key: Span | None = None, joined: bool = False) -> Value:
    """Turn text into a Value. A flag that is given a whole variable becomes that variable."""
    first, doubt, whole = text[0], doubt_of(text), shown(text)
    if len(text) == 1 and (variable := first.variable) and key is None:
        if doubt == KNOWN and variable.swept == first.swept:
            return variable
        name, key = variable.name, variable.key
    if any(piece.doubt == MAYBE for piece in text):
        whole = f"${name}" if key else "$(...)"
    return Value(
        name,
        whole,
        next((piece.place for piece in text if piece.doubt > ASSUMED), first.place),
        key,
        known=doubt <= ASSUMED,
        editable=len(text) == 1 and first.exact and doubt == KNOWN and bool(whole),
        swept=any(piece.swept for piece in text),
        joined=joined,
        assumed=doubt == ASSUMED,
    )


def either(one: Text, other: Text) -> Text:
    """The text after a branch that may have gone either way. What was there before is kept."""
    if one == other or (shown(one) == shown(other) and doubt_of(one) >= doubt_of(other)):
        return one
    start, end = common_ends(one, other)
    first, second = one[start : len(one) - end], other[start : len(other) - end]
    if first and second:
        place = first[0].place
        if not any(map(_may_hold_flags, (*first, *second))):
            doubt = UNKNOWN if is_empty(first) is is_empty(second) is False else UNSET
            variable = first[0].variable or second[0].variable
            name = f"${variable.name}" if variable else "$(...)"
            return (
                *one[:start],
                Piece(name, place, doubt, False, variable),
                *one[len(one) - end :],
            )
        first += (Piece(" ", place),)
    return (*one[:start], *doubted(first + second, MAYBE), *one[len(one) - end :])


def _may_hold_flags(piece: Piece) -> bool:
    return piece.doubt == OUTPUT or piece.text[:1] == "-" or "=" in piece.text or " " in piece.text


def common_ends(one: tuple[object, ...], other: tuple[object, ...]) -> tuple[int, int]:
    """How many items two sequences share at their start, and then at their end."""
    shorter = min(len(one), len(other))
    start = next((n for n in range(shorter) if one[n] != other[n]), shorter)
    rest = shorter - start
    return start, next((n for n in range(rest) if one[-1 - n] != other[-1 - n]), rest)
