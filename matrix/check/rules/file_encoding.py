"""A script that is saved in a way that sbatch refuses, or that the shell misreads."""

import re
from collections.abc import Iterator

from matrix.check.infer.matrix import Matrix
from matrix.check.readers.description import Document
from matrix.text.problem import Problem
from matrix.text.source import Span
from matrix.text.wording import listing

NAME = "file-encoding"
INPUT = "shell"
# Outside comments and quotes, which is where a paste from a web page or an old editor does harm.
_MISREAD = re.compile(r"""#[^\r\n]*|"[^"]*"|'[^']*'|(\xa0)|(\r)(?!\n)""")


def check(document: Document, matrix: Matrix) -> Iterator[Problem]:
    source = document.source
    for stray in [found for found in _MISREAD.finditer(source.text) if found.lastindex][:1]:
        what, cure = ("a no-break space", "spaces") if stray[1] else ("a lone CR", "LF line ends")
        message = f"this is {what}, which the shell takes for a part of a word"
        place = Span(source, *stray.span()).location
        yield Problem(NAME, "warning", message, place, hint=f"use plain {cure}")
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
