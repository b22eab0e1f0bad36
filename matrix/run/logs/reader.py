"""Read a log of any size, however it was saved, and run every format over it once."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from heapq import merge
from itertools import repeat
from string import hexdigits

from matrix.run.logs.error_formats import ERROR_FORMATS
from matrix.run.logs.log import LINE_PREFIX, Format, Log
from matrix.run.logs.step_formats import STEP_FORMATS
from matrix.text.limits import MAX_LOG_MESSAGE
from matrix.text.problem import Location, input_error
from matrix.text.source import detect_encoding

BLOCK_BYTES = 2**20

_LONGEST_LINE = 2**16
_GZIP = b"\x1f\x8b"
_OTHER_ARCHIVES = {
    b"BZh91AY": "bzip2",
    b"\xfd7zXZ": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"PK\x03\x04": "zip",
}
_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")
# What a web page, a chat or a console's box leaves in pasted text.
_PASTED = dict.fromkeys("\t\xa0\u2002\u2003\u2007\u2009\u202f\u3000│", " ")
_PASTED |= dict.fromkeys("\0\u200b\ufeff", "") | dict.fromkeys("\u2018\u2019", "'")
_PREFIXES = re.compile(rf"\n(?: *(?:{LINE_PREFIX}))+")
# A line's shape is what is left when all its digits are 0, hexadecimal ones included.
_SHAPE = bytes.maketrans(hexdigits.encode(), b"0" * len(hexdigits))


def _letters(text: str) -> bytes:
    """Remove case, spaces and digits, so that a phrase is the same however it was wrapped."""
    return text.encode().lower().translate(None, b" \n0123456789")


def _by_phrase(formats: Iterable[Format]) -> dict[bytes, list[Format]]:
    grouped: dict[bytes, list[Format]] = {}
    for each in formats:
        grouped.setdefault(_letters(each.phrase), []).append(each)
    return grouped


_FORMATS = _by_phrase((*ERROR_FORMATS, *STEP_FORMATS))
_STEP_FORMATS = _by_phrase(STEP_FORMATS)
# One search for a word that many phrases share saves the search for each.
_SHARED_WORDS = b"memory divisible multiple error timeout timed dueto nan jobmatrix fail".split()
_WORDS_OF = {phrase: [word for word in _SHARED_WORDS if word in phrase] for phrase in _FORMATS}


def read_log(
    name: str, file: io.BufferedReader, progress: Callable[[int], None] | None = None
) -> Log:
    """Read a whole log, telling `progress` each block's size. Raises InputError and OSError."""
    log = Log(name)
    for block, ahead in _blocks(log, file):
        _scan(log, block, ahead, _FORMATS)
        if progress:
            progress(len(block))
    return log


def read_steps(name: str, text: str) -> Log:
    """Read only the steps and settings in a piece of a log, and no failures."""
    log = Log(name)
    _scan(log, text, "", _STEP_FORMATS)
    return log


def _scan(log: Log, block: str, ahead: str, formats: Mapping[bytes, list[Format]]) -> None:
    """Read the messages that start in `block`. They may go on in `ahead`.

    Most lines differ from some other only in their digits. So the phrases are looked for in each
    shape of line once, and adding a format costs next to nothing.
    """
    lines = block.split("\n")
    shapes = block.encode().translate(_SHAPE).split(b"\n")
    examples = dict(zip(shapes, lines, strict=True))
    present = _formats_in("\n".join(examples.values()) + ahead, formats)
    if not any(each.spans_lines for each in present):
        words = {each.phrase for each in present}
        known = {shape for word in words for shape, line in examples.items() if word in line}
        if len(known) < len(examples) - 1:  # the last line is empty
            pairs = zip(shapes, lines, strict=True)
            block = "\n".join([line if shape in known else "" for shape, line in pairs])
    block = _plain(block)
    text = block + _plain(ahead)
    found = [zip(re.finditer(f.pattern, text, re.ASCII), repeat(f.read)) for f in present]
    counted = 0
    for match, read in merge(*found, key=lambda pair: pair[0].start()):
        if (start := match.start()) >= len(block):
            break
        log.line += block.count("\n", counted, start)
        counted = start
        read(log, match)
    log.line += block.count("\n", counted)


def _formats_in(text: str, formats: Mapping[bytes, list[Format]]) -> list[Format]:
    """Select the formats whose phrase is in the text."""
    if "\r" in text:  # a progress bar is one long line, drawn again and again
        shapes = text.encode().translate(_SHAPE).split(b"\r")
        text = "\n".join(dict(zip(shapes, text.split("\r"), strict=True)).values())
    letters = _letters(_PREFIXES.sub("", _plain(text)))
    absent = {word for word in _SHARED_WORDS if word not in letters}
    return [
        each
        for phrase, with_phrase in formats.items()
        if absent.isdisjoint(_WORDS_OF[phrase]) and phrase in letters
        for each in with_phrase
    ]


def _plain(text: str) -> str:
    for odd, plain in _PASTED.items():
        text = text.replace(odd, plain)
    return _COLOUR.sub("", text) if "\x1b" in text else text


def _blocks(log: Log, file: io.BufferedReader) -> Iterator[tuple[str, str]]:
    """Yield each block of text with the start of the next. Only a huge line is split."""
    decoder, checksum, ahead = None, 0, ""
    for data in _chunks(log, file):
        # A log that was truncated while its job wrote on starts with zero bytes.
        start = data.lstrip(b"\0") if data.startswith(bytes(4)) else data
        decoder = decoder or codecs.getincrementaldecoder(detect_encoding(start))("replace")
        checksum = zlib.crc32(data, checksum)
        text = ahead + decoder.decode(data)
        limit = max(len(text) - MAX_LOG_MESSAGE, 0)
        end = max(text.rfind("\n", 0, limit), text.rfind("\r", 0, limit)) + 1
        end = end if limit - end < _LONGEST_LINE else limit
        block, ahead = text[:end], text[end:]
        yield block, ahead
    yield ahead, ""
    log.checksum = f"{checksum:08x}"


def _chunks(log: Log, file: io.BufferedReader) -> Iterator[bytes]:
    start = file.peek(8)
    for mark, name in _OTHER_ARCHIVES.items():
        if start.startswith(mark):
            hint = "unpack it, or pipe it to `jobmatrix diagnose -`; only gzip is read as it is"
            raise input_error(f"this is a {name} archive", Location(log.file), hint=hint)
    reader = gzip.GzipFile(fileobj=file) if start.startswith(_GZIP) else file
    chunk = bytearray()
    try:
        # Small reads, so that all of a damaged archive is kept up to the damage.
        while data := reader.read1(BLOCK_BYTES - len(chunk)):
            chunk += data
            if len(chunk) == BLOCK_BYTES:
                yield bytes(chunk)
                chunk.clear()
    except (EOFError, zlib.error, gzip.BadGzipFile):
        log.cut_short = True
    yield bytes(chunk)
