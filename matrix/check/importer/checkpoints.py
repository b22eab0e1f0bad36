"""Give each run a checkpoint directory of its own, where the imported jobs shared one."""

import re
from collections.abc import Sequence
from dataclasses import replace

from matrix.check.importer.words import after, flag_of, merged, plain_text, reference
from matrix.check.infer.vocabulary import plain_name
from matrix.check.readers.shell.tracing import Part, Trace, Word

_SAVE_FLAGS = ("save", "output_dir", "out_dir", "save_dir", "checkpoint_dir")
_OWN = reference("CHECKPOINT_DIR")


def saved_in(words: Sequence[Word]) -> Word | None:
    """The directory in which a command saves its checkpoints."""
    for word, following in reversed(list(zip(words, [*words[1:], ()], strict=True))):
        if (flag := flag_of(word)) and plain_name(flag) in _SAVE_FLAGS:
            return after(word, len(flag) + 1) or following or None
    return None


def with_own_checkpoints(trace: Trace) -> Trace:
    """The launch with `$CHECKPOINT_DIR` wherever a word names the directory that it saves in."""
    if (directory := saved_in(trace.words)) is None:
        return trace

    def moved(word: Word) -> Word:
        flag = flag_of(word)
        if merged(word) == merged(directory):
            return (_OWN,)
        if flag and merged(after(word, len(flag) + 1)) == merged(directory):
            return Part(f"{flag}="), _OWN
        return word

    return replace(trace, words=list(map(moved, trace.words)))


def checkpoint_root(directory: Word) -> str | None:
    """The old directory, if it can hold the new ones: a full path that no script works out."""
    text = plain_text(directory) or ""
    return text if re.fullmatch(r"/[^$]*", text) else None
