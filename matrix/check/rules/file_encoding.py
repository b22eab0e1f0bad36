"""A script that is saved in a way that sbatch refuses, or that the shell misreads."""

import re
from collections.abc import Iterable, Iterator

from matrix.check.infer.matrix import Matrix
from matrix.check.readers.description import Document
from matrix.text.problem import Location, Problem
from matrix.text.source import Source, Span
from matrix.text.wording import listing

NAME = "file-encoding"
INPUT = "any"
# Outside comments and quotes, which is where a paste from a web page or an old editor does harm.
_MISREAD = re.compile(r"""#[^\r\n]*|"[^"]*"|'[^']*'|(\xa0)|(\r)(?!\n)""")


def check(document: Document, matrix: Matrix) -> Iterator[Problem]:
    if document.format == "shell":
        yield from _check_characters(document.source, [document.source.text])
        yield from _check_batch_script(document.source)
    elif "\xa0" in document.source.text:
        scripts = dict.fromkeys(code for job in document.jobs for code in job.script)
        yield from _check_characters(document.source, scripts)


def _check_characters(source: Source, scripts: Iterable[str]) -> Iterator[Problem]:
    """Warn of the first character of these scripts that looks like a space, but is none."""
    strays = (found for code in scripts for found in _MISREAD.finditer(code) if found.lastindex)
    if not (stray := next(strays, None)):
        return
    what, cure = ("a no-break space", "spaces") if stray[1] else ("a lone CR", "LF line ends")
    message = f"this is {what}, which the shell takes for a part of a word"
    # YAML indents and folds a script, so the character is found again by the word before it.
    word = re.split(r"[ \t\n]", stray.string[: stray.start()])[-1]
    start = stray.start() if stray.string is source.text else _offset(source, word, stray[0])
    place = Location(source.name) if start is None else Span(source, start, start + 1).location
    yield Problem(NAME, "warning", message, place, hint=f"use plain {cure}")


def _offset(source: Source, word: str, character: str) -> int | None:
    start = source.text.find(word + character)
    return None if start < 0 else start + len(word)


def _check_batch_script(source: Source) -> Iterator[Problem]:
    faults = {
        "Windows line ends (CRLF)": "\r\n" in source.text,
        "a byte order mark (BOM)": bool(source.mark),
        f"{source.encoding.upper()} text": not source.encoding.startswith("utf-8"),
    }
    found = [fault for fault, is_there in faults.items() if is_there]
    is_batch = source.name.endswith((".sbatch", ".slurm")) or re.search("(?m)^#SBATCH", source.text)
    if found and is_batch:
        message = f"Slurm's sbatch refuses a script with {listing(found, 'and')}"
        hint = "save it as plain UTF-8 with LF line ends, as dos2unix does"
        yield Problem(NAME, "warning", message, source.locate(1, 1), hint=hint)
