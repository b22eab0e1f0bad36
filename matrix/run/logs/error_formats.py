"""Read failures: those of catalog/data/failures.yaml, and the few that take more than a pattern."""

import re
from dataclasses import replace
from math import prod
from string import ascii_letters, digits

from matrix.catalog.lookup import entries
from matrix.run.logs.log import (
    COUNT,
    LINE_PREFIX,
    REST,
    Finding,
    Format,
    Log,
    Match,
    before,
    finder,
)

PYTORCH = "PyTorch"
TENSORFLOW = "TensorFlow"

# A console wraps a message anywhere, even inside a word, and the next line may have a prefix.
_GAP = rf" {{0,200}}(?:[\r\n](?:\s|{LINE_PREFIX}){{0,200}})?"
_SIZE = r"(\d{1,20}(?:\.\d{1,9})?\s{0,9}(?:[KMGTPE]i?B|bytes|B))"
_FIELDS = {"...": r"([\s\S]{0,120}?)", "rest": r"([^\r\n]{0,160})", "node": r"([\w.-]{1,64})"}
_FIELDS |= {"peer": r"([\w.:%-]{1,253})", "id": r"([\w./-]{1,253})"}
_WRAPPED_COUNT = r"(\d(?:\r?\n?\d){0,11})"
_FIELD = re.compile(r"\{(\w+|\.\.\.)\}")
_LINE_BREAK = re.compile(rf"[\r\n](?:\s|{LINE_PREFIX})*")
_ONLY_PREFIXES = re.compile(rf"(?: *(?:{LINE_PREFIX}))* ?")
_RANK = finder(rf"\[(?:rank: ?|rank|Rank ){COUNT}\]")
# As NCCL starts a line, or the system log.
_HOST = finder(r"(?:^|[\s:])([A-Za-z][\w.-]{0,63})(?::\d{1,9}:\d{1,9} \[\d{1,3}\]| kernel:) ")
# A traceback quotes source, and a runner may echo the generated script, which holds such words.
_IN_SOURCE = finder(r"""(\b(?:if|elif|raise|assert|echo|grep|print)\b|\w=)[^'"]*['"][^'"]*$""")
_RUNNERS_REMARK = finder(r"(jobmatrix: (?:note|confirmed):)")
# The driver only reports on itself: a process was cleaned up, or memory was corrected.
_HARMLESS_XIDS = (45, 63, 92)


def _wrapped(words: str) -> str:
    """A pattern for these words, however they were spaced or broken."""
    return _GAP.join(map(re.escape, "".join(words.split())))


def _on_one_line(text: str) -> str:
    return " ".join(_LINE_BREAK.sub(" ", text).split())


def _failure(log: Log, match: Match, kind: str, source: str, /, **figures: float | None) -> Finding:
    known = {name: value for name, value in figures.items() if value is not None}
    rank = known.pop("rank", _RANK(before(match)))
    node = _HOST(before(match))
    return Finding(
        kind, log.line, source, known, rank=None if rank is None else int(rank), node=node
    )


def _listed(kind: str, source: str, message: str) -> Format:
    """The format of a message in failures.yaml."""
    pieces = _FIELD.split(message)
    words, fields = pieces[::2], pieces[1::2]
    patterns = [_wrapped(words[0])]
    for name, following in zip(fields, words[1:], strict=True):
        # With no words after it, digits on the next line are not its own.
        figure = _SIZE if "_gib" in name else _WRAPPED_COUNT if following else COUNT
        patterns += _FIELDS.get(name, figure), _wrapped(following)

    def read(log: Log, match: Match) -> None:
        values = [
            (name, text if name in _FIELDS else "".join(text.split()))
            for name, text in zip(fields, match.groups(), strict=True)
        ]
        figures = {f: _gib(t) if "_gib" in f else int(t) for f, t in values if f not in _FIELDS}
        if figures.get("xid") in _HARMLESS_XIDS or (not figures and _is_only_quoted(match)):
            return
        if _RUNNERS_REMARK(before(match)):
            return
        failure = _failure(log, match, kind, source, **figures)
        failure.node = dict(values).get("node", failure.node)
        failure.peer = dict(values).get("peer")
        texts = [_on_one_line(text) for _, text in values]
        filled = "".join(word + text for word, text in zip(words, [*texts, ""], strict=True))
        failure.detail = " ".join(filled.split()).lstrip(":]. ")
        log.fail(failure)

    return Format(max(words, key=len), _GAP.join(filter(None, patterns)), read, spans_lines=True)


def _is_only_quoted(match: Match) -> bool:
    # cuDNN's search for a plan quotes an error in a warning, and goes on to the next plan.
    return bool(_IN_SOURCE(before(match))) or "Plan failed" in before(match)


def _gib(size: str | None) -> float | None:
    """A size as _SIZE matches it. These programs all count in powers of 1,024, `MB` included."""
    found = re.match(r"([\d.]+)\s*([KMGTPE]?)", size or "")
    return found and float(found[1]) * 1024.0 ** (" KMGTPE".index(found[2] or " ") - 3)


# PyTorch's allocator. From c10/cuda/CUDACachingAllocator.cpp, through the years.
# These are matched with all spaces taken out.

_REQUESTED = finder(rf"^(?:morethan)?{_SIZE}")
_CAPACITY = finder(rf"totalcapaci?tyof{_SIZE}")  # some releases spell it "capacty"
_PROCESS = finder(rf"thisprocesshas{_SIZE}")
# The words after each other figure, in the older wording and then in the newer.
_LABELS = {
    "totalcapacity": "capacity_gib",
    "alreadyallocated": "allocated_gib",
    "free": "free_gib",
    "allowed": "allowed_gib",
    "reservedintotal": "reserved_gib",
    "cached": "unallocated_gib",  # the oldest wording has this in place of reserved
    "isfree": "free_gib",
    "isallocatedby": "allocated_gib",
    "isreservedby": "unallocated_gib",
}
_LABELLED = re.compile(rf"(?<!\d)(?<!\d\.){_SIZE}({'|'.join(_LABELS)})", re.ASCII)
_ALLOCATOR_MESSAGE = 2000  # characters; it lists every process on the GPU


def _read_allocator(log: Log, match: Match) -> None:
    if "Plan failed" in before(match):
        return
    text = _LINE_BREAK.sub("", match[1]).replace(" ", "")
    text = text.partition("outofmemory")[0]  # another rank's message
    figures = {
        "requested_gib": _gib(_REQUESTED(text)),
        "capacity_gib": _gib(_CAPACITY(text)),
        "process_gib": _gib(_PROCESS(text)),
    }
    for size, label in _LABELLED.findall(text):  # the lines after it may have such words too
        if figures.get(_LABELS[label]) is None:
            figures[_LABELS[label]] = _gib(size)
    allocated_gib = figures.get("allocated_gib")
    unallocated_gib = figures.pop("unallocated_gib", None)
    if allocated_gib is not None and unallocated_gib is not None:
        figures["reserved_gib"] = allocated_gib + unallocated_gib
    log.fail(_failure(log, match, "oom", PYTORCH, **figures))


# TensorFlow's allocator. From bfc_allocator.cc, allocator.cc and op_kernel.cc.

_ALLOCATOR = finder(r"by allocator (\w{1,40})")
_ELEMENT_TYPE = finder(r"and type (\w{1,20})")
_ELEMENT_BYTES = {"half": 2, "bfloat16": 2, "float": 4, "double": 8, "int32": 4, "int64": 8}
_ELEMENT_BYTES |= {"bool": 1, "int8": 1, "uint8": 1, "complex64": 8}
_STATUS_SIZE = finder(rf"^ {_SIZE}")
# As an exception or one of its root errors. Autotuning quotes the status too, and carries on.
_RAISED = finder(r"(ExhaustedError: |(?:Error:|\(\d\)) (?:RESOURCE_EXHAUSTED|Resource exhausted))")
_STATISTICS = {"Limit": "capacity_gib", "InUse": "allocated_gib"}


def _kind(allocator: str) -> str:
    on_host = "cpu" in allocator.lower() or "host" in allocator.lower()
    return "host-oom" if on_host else "oom"


def _read_bfc_allocator(log: Log, match: Match) -> None:
    # The same words warn of a scratch buffer that the caller can do without.
    if "not a failure" not in _on_one_line(match[3]):
        log.fail(_failure(log, match, _kind(match[1]), TENSORFLOW, requested_gib=_gib(match[2])))


def _read_statistic(log: Log, match: Match) -> None:
    """Read a row of the table that TensorFlow's allocator prints below its error."""
    if (oom := log.attempt.failures.get("oom")) and oom.source == TENSORFLOW:
        oom.figures.setdefault(_STATISTICS[match[1]], int(match[2]) / 2**30)


def _read_tensor(log: Log, match: Match) -> None:
    shape, text = re.findall(r"\d+", match[1]), _on_one_line(match[2])
    element_bytes = _ELEMENT_BYTES.get(_ELEMENT_TYPE(text) or "")
    gib = element_bytes and element_bytes * prod(map(int, shape)) / 2**30
    kind = _kind(_ALLOCATOR(text) or "")
    oom = log.fail(_failure(log, match, kind, TENSORFLOW, requested_gib=gib))
    oom.detail = oom.detail or f"a tensor of shape [{', '.join(shape)}]"


def _read_status(log: Log, match: Match) -> None:
    """Read an out-of-memory error of a TensorFlow kernel or of XLA.

    Neither names the allocator, whose own error comes first and is believed.
    """
    if "host-oom" not in log.attempt.failures and _RAISED(status := before(match)):
        kind = "host-oom" if "device:CPU" in status else "oom"
        log.fail(_failure(log, match, kind, TENSORFLOW, requested_gib=_gib(_STATUS_SIZE(match[1]))))


# Python's tracebacks, and torchrun's summary of them.

_NOT_A_CAUSE = ("ChildFailedError", "SignalException", "CalledProcessError")
_EXCEPTION = re.compile(r"[A-Za-z_][\w.]{0,200}(?:: |:?$)")
_LOADS_CHECKPOINT = re.compile(r"\d*, in \w*(?:load|restore)_(?:from_)?checkpoint\b")
_SHELL_KILL = re.compile(r"^$|: line \d{1,6}: {1,9}\d{1,9} $")
_USAGE_ERRORS = (
    "error: unrecognized arguments: ",  # argparse
    "error: argument -",
    "error: the following arguments are required: ",
    "error: ambiguous option: ",
    "Unrecognized options: ",  # tyro, which torchtitan uses
    "can't open file '",  # Python, when the script is not there
)
_NEARBY = 600  # characters


def _read_memory_error(log: Log, match: Match) -> None:
    """Read a MemoryError that ends a traceback, but not one in quoted source code."""
    text = before(match)
    if text.endswith(("_Array", ": ")) or _ONLY_PREFIXES.fullmatch(text):
        log.fail(_failure(log, match, "host-oom", "Python"))


def _read_traceback(log: Log, match: Match) -> None:
    # Python prints such a traceback while it cleans up, and carries on.
    preceding = match.string[max(match.start() - _NEARBY, 0) : match.start()]
    is_ignored = "Exception ignored" in "".join(preceding.split("\n")[-2:])
    log.notes.update(ignored_traceback=is_ignored, loading_checkpoint=False)
    if not is_ignored:
        log.attempt.traceback = _failure(log, match, "crash", "Python")
        log.attempt.traceback.detail = "a traceback that is cut short"


def _read_frame(log: Log, match: Match) -> None:
    """Follow a traceback to the exception below its last frame, whatever that is called."""
    traceback = log.attempt.traceback
    if not traceback or log.notes.get("ignored_traceback"):
        return
    traceback.line = log.line
    if _LOADS_CHECKPOINT.match(match[1]):
        log.notes["loading_checkpoint"] = True
    # A frame is indented by two spaces. Whatever precedes those starts the other lines too.
    margin = max(len(before(match)) - 2, 0)
    for offset, line in enumerate(match[1].split("\n")[1:]):
        text = line[margin:].rstrip()
        if _EXCEPTION.match(text):
            traceback.line, traceback.detail = log.line + offset + 1, text[:200]
        if not text.startswith("   "):  # only the frame's source code is indented further
            return


def _read_exception(log: Log, match: Match) -> None:
    text = before(match)
    prefixes = text.rstrip(f"{ascii_letters}{digits}_.")
    name = text[len(prefixes) :] + match[1]
    if not _ONLY_PREFIXES.fullmatch(prefixes) or log.notes.get("ignored_traceback"):
        return
    exception = _failure(log, match, "crash", "Python")
    exception.detail = (name + match[2]).strip()
    if log.attempt.traceback:
        log.attempt.traceback = replace(exception)
    if log.notes.get("loading_checkpoint"):
        exception.kind, exception.source = "resume", "the trainer"
    if not (log.attempt.exception or name.endswith(_NOT_A_CAUSE)):
        log.attempt.exception = exception


def _read_usage_error(log: Log, match: Match) -> None:
    """Read a trainer's refusal of its command line, which comes without a traceback."""
    if not (log.attempt.exception or _is_only_quoted(match)):
        log.attempt.exception = _failure(log, match, "crash", "the trainer")
        log.attempt.exception.detail = match[0].removeprefix("error: ").strip()


def _read_shell_kill(log: Log, match: Match) -> None:
    """Read the line with which a shell reports a command that died of SIGKILL."""
    if _SHELL_KILL.search(before(match)):
        log.fail(_failure(log, match, "killed", "the shell"))


def _read_root_cause(log: Log, match: Match) -> None:
    log.attempt.first_to_fail = log.attempt.first_to_fail or (match[1], int(match[2]))


_NEXT = r"(?=([\s\S]{0,150}))"
ERROR_FORMATS = (
    Format(
        "out of memory. Tried to allocate",
        _wrapped("out of memory. Tried to allocate")
        + rf"(?=([\s\S]{{0,{_ALLOCATOR_MESSAGE}}})){REST}",
        _read_allocator,
        spans_lines=True,
    ),
    Format(
        ") ran out of memory trying",
        rf"Allocator \((\w{{1,40}}){_wrapped(') ran out of memory trying to allocate')}"
        rf"{_GAP}{_SIZE}{_NEXT}",
        _read_bfc_allocator,
        spans_lines=True,
    ),
    Format(
        "OOM when allocating tensor",
        rf"{_wrapped('OOM when allocating tensor')}{_GAP}(?:with|of){_GAP}shape{_GAP}"
        rf"\[([\d,\s]{{0,100}})\]{_NEXT}",
        _read_tensor,
        spans_lines=True,
    ),
    *(
        Format(words, _wrapped(words) + REST, _read_status, spans_lines=True)
        for words in ("failed to allocate memory", "Out of memory while trying to allocate")
    ),
    Format("Limit:", r"(Limit):(?<!\wLimit:) {1,40}(\d{1,20})", _read_statistic),
    Format("InUse:", r"(InUse):(?<!\wInUse:) {1,40}(\d{1,20})", _read_statistic),
    Format("MemoryError", r"MemoryError(?=[:\r\n]| *$| +\n)", _read_memory_error),
    *(
        Format(words, re.escape(words) + r"[^\r\n]{0,200}", _read_usage_error)
        for words in _USAGE_ERRORS
    ),
    Format("Killed", r"Killed(?= {2}|[\r\n]|$)", _read_shell_kill),
    Format(
        "Traceback (most recent call last)",
        r"Traceback \(most recent call last\)",
        _read_traceback,
        spans_lines=True,
    ),
    Format(
        '", line',
        rf'File "[^"\r\n]{{1,300}}", line \d(?=([\s\S]{{0,{_NEARBY}}}))',
        _read_frame,
        spans_lines=True,
    ),
    Format(
        "Traceback (most recent call last)",
        r"(E(?:rror|xception))(: [^\r\n]{0,200}|(?=[\r\n])|$)",
        _read_exception,
        spans_lines=True,
    ),
    Format(
        "Root Cause (first observed failure)",
        rf"Root Cause [\s\S]{{0,400}}? host +: ([\w.-]{{1,64}})[\s\S]{{0,80}}? rank +: {COUNT}",
        _read_root_cause,
        spans_lines=True,
    ),
    *(
        _listed(kind, source, message)
        for kind, sources in entries("failures").items()
        for source, messages in sources.items()
        for message in messages
    ),
)
