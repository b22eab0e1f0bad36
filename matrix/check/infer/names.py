"""What a job's name, comment, tags and templates say about it: `4x8x16`, `tp2pp4`, `DGX1`."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from matrix.catalog.hardware import NodeType, find_node_type
from matrix.catalog.lookup import entries, fold
from matrix.check.infer.invocation import Invocation
from matrix.check.infer.vocabulary import NODE_TYPE_VARIABLES
from matrix.check.readers.description import Template
from matrix.core.layout import AXIS_NAMES
from matrix.core.point import label
from matrix.text.source import Span
from matrix.text.wording import slug

_BATCH = ("global_batch", "micro_batch", "per_gpu_batch")
_GPUS = ("gpus", "gpus_per_node")
_BARE = ("nodes", "gpus", "global_batch", "phase", "micro_batch", "seq_len")
# What a prefix may mean. The plain ones mean it anywhere; the loose ones only by a file's habit.
_PLAIN: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("n", "node", "nodes", "nnodes"), ("nodes",)),
    **dict.fromkeys(("ph", "phase"), ("phase",)),
    **dict.fromkeys(("gpu", "gpus"), _GPUS),
    **{prefix: (prefix,) for prefix in (*AXIS_NAMES, "dp")},
    "gbs": ("global_batch",),
    "pgb": ("per_gpu_batch",),
    "mbs": ("micro_batch",),
    "lr": ("lr", "written_lr"),
}
_LOOSE: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("b", "bs", "bsz", "batch", "gb", "mb"), _BATCH),
    **dict.fromkeys(("ga", "gas", "acc", "accum"), ("gradient_steps",)),
    **dict.fromkeys(("seed", "run", "trial", "rep", "job", "zero", "z"), ()),
    "p": ("phase",),
    "g": _GPUS,
}
# The factors of `4x8x16x128`. Their prefixes are x0 to x3.
_SHAPE = (("nodes",), ("gpus_per_node",), ("micro_batch", "per_gpu_batch"), ("gradient_steps",))
_MOST_GPUS_IN_A_NAME = 72  # an NVL72 rack; 224x224 is an image
_COUNT = r"\d{1,12}"
_RATE = r"\d{1,12}(?:\.\d{1,30})?(?:e-?\d{1,2})?"
_PREFIXES = "|".join(sorted({*_PLAIN, *_LOOSE} - {"lr"}, key=len, reverse=True))
_WORD_FIRST = rf"(lr)[-_=]?({_RATE})|({_PREFIXES})[-_= ]?({_COUNT}k?)"
_WORD_LAST = rf"({_COUNT})[-_ ]?(nodes?|gpus?)|({_COUNT})([ng])"
_RUNS = re.sub(r"\((?!\?)", "(?:", f"(?:{_WORD_FIRST})+|(?:{_WORD_LAST})+")  # capturing nothing
_PART = re.compile(
    rf"(?<![a-z0-9])({_COUNT}(?:x{_COUNT}){{1,5}}|{_RUNS}|{_COUNT}(?!\.\d))(?![a-z0-9])", re.ASCII
)
_FIRST, _LAST = re.compile(_WORD_FIRST), re.compile(_WORD_LAST)
_WORD = re.compile(r"[^\W_]+")
_TOKEN = re.compile(r"[A-Za-z0-9]+")
_PHASE = re.compile(r"p\d")
_CUT_SHORT = re.compile(r"-[0-9a-f]{8}$")  # a checksum stands for the rest of a long name
_FILLER = frozenset(("x", "on", "of", "with", "and"))
_PLAIN_FILES = ("config", "model_config", "run", "train", "launch", "job", "submit")
_LONGEST_NAME = 300
_MOST_TEMPLATES = 50


class NameNumber(NamedTuple):
    """A number in a name, before the rest of the file has settled what it means."""

    prefix: str  # jobs that share a prefix mean the same by it; a bare number's starts with #
    meanings: tuple[str, ...]
    values: tuple[int | Decimal, ...]  # `64k` has two
    is_plain: bool
    text: str = ""

    @property
    def is_bare(self) -> bool:
        return self.prefix.startswith("#")


class ParsedName(NamedTuple):
    words: tuple[str, ...] = ()  # what is left without the numbers and the node type
    numbers: tuple[NameNumber, ...] = ()
    is_padded: bool = False  # `01x08x56`, as MLPerf names runs that are tuned one by one

    def says(self, quantity: str) -> int | None:
        for number in self.numbers:
            if number.meanings == (quantity,) and (number.is_plain or quantity == "phase"):
                return int(number.values[0])
        return None


class NodeLabel(NamedTuple):
    """A place that names one node type, or several."""

    node_types: tuple[str, ...]
    origin: str  # as a message calls the place: "the tag", "*DGX1_VARS"
    place: Span

    def allows(self, name: str) -> bool:
        """Whether this label fits a node type. People write `DGX1` for `DGX1-32GB` too."""
        return name in self.node_types or any(
            fold(name).startswith(fold(own)) or fold(own).startswith(fold(name))
            for own in self.node_types
        )


def most_named(labels: Sequence[NodeLabel]) -> str:
    """The node type that most places name; on a tie, the first."""
    names = {name: None for each in labels for name in each.node_types}
    if len(names) < 2:
        return "".join(names)
    return max(names, key=lambda name: sum(each.allows(name) for each in labels))


def parse_name(text: str) -> ParsedName:
    pieces = _PART.split(text.lower())  # the words before a part, the part, and so on
    words = tuple(_WORD.findall(" ".join(pieces[::2])))
    numbers: list[NameNumber] = []
    is_padded = False
    for part in pieces[1::2]:
        if part.isdigit():
            prefix = f"#{len(numbers)} {' '.join(words)}"
            numbers.append(NameNumber(prefix, _BARE, (int(part),), False))
        else:
            numbers += _parse_part(part)
            is_padded |= part[0] == "0" and "x" in part
    # `tp1tp2` speaks of two runs, or of a change between them.
    values = {n.prefix: n.values for n in numbers}
    twice = {n.prefix for n in numbers if n.prefix in AXIS_NAMES and values[n.prefix] != n.values}
    return ParsedName(words, tuple(n for n in numbers if n.prefix not in twice), is_padded)


@lru_cache(maxsize=1024)
def _parse_part(part: str) -> list[NameNumber]:
    """Read the numbers in one part of a name: `4x8x16`, `4n8g` or `tp2pp4`."""
    if "x" in part:  # no prefix has one
        return _parse_shape(part)
    if part[0].isdigit():
        return [_prefixed(word, number, False) for number, word in _pairs(_LAST, part)]
    pairs = _pairs(_FIRST, part)
    numbers = [_prefixed(word, number, len(pairs) > 1) for word, number in pairs]
    # `train_node1.sh` is the script for the first of several nodes.
    return [n._replace(is_plain=False) if n.prefix in ("node", "gpu") else n for n in numbers]


def _pairs(pattern: re.Pattern[str], text: str) -> list[tuple[str, str]]:
    """The two groups of each match, whichever of the pattern's two alternatives it took."""
    return [each[:2] if each[0] else each[2:] for each in pattern.findall(text)]


def _parse_shape(text: str) -> list[NameNumber]:
    factors = [int(factor) for factor in text.split("x")]
    if factors[1] > _MOST_GPUS_IN_A_NAME:
        return []
    known = _SHAPE if len(factors) <= len(_SHAPE) else _SHAPE[:2]
    numbers = [
        NameNumber(f"x{index}", meanings, (factor,), len(factors) > 2)
        for index, (meanings, factor) in enumerate(zip(known, factors, strict=False))
    ]
    if len(factors) == 3:  # a last factor of 1 is dropped
        numbers.append(NameNumber("x3", _SHAPE[3], (1,), False))
    return numbers


def _prefixed(prefix: str, number: str, in_a_run: bool) -> NameNumber:
    values: tuple[int | Decimal, ...]
    if prefix == "lr":
        values = (Decimal(number),)
    elif number.endswith("k"):
        values = (int(number[:-1]) * 1024, int(number[:-1]) * 1000)
    else:
        values = (int(number),)
    meanings = _PLAIN.get(prefix) or _LOOSE[prefix]
    is_index = values == (0,) and meanings != ("phase",)  # `n0` is a first node, not a size
    is_plain = (prefix in _PLAIN or (prefix == "p" and in_a_run)) and not is_index
    return NameNumber(prefix, meanings, values, is_plain, number)


class NameReader:
    """Reads jobs' names, knowing the node types of the catalog, a spec and a file's variables."""

    def __init__(self, own: Iterable[NodeType], named: Iterable[str]) -> None:
        self._own = {node.name: node for node in own}
        self._spellings = {fold(name): name for name in named}
        for name, entry in entries("node_types").items():
            self._spellings |= {fold(each): name for each in (name, *entry.get("aliases", ()))}
        self._spellings |= {fold(name): name for name in self._own}
        self._prefixes = {s[:end] for s in self._spellings for end in range(min(len(s), 64) + 1)}
        self._inherited: dict[int, list[NodeLabel]] = {}
        self._node_types = lru_cache(maxsize=None)(lambda text: self._split(text)[0])
        self._comment = lru_cache(maxsize=None)(self._parse_comment)

    def node(self, name: str) -> NodeType | None:
        if name in self._own:
            return self._own[name]
        return find_node_type(name) if name in entries("node_types") else None

    def read(self, command: Invocation) -> tuple[ParsedName, ParsedName, list[NodeLabel]]:
        """The name, the comment above it, and each place that names a node type, the best first."""
        job, labels = command.job, self._node_labels(command)
        if parts := generated_parts(command):
            name = parse_name(parts[1])._replace(words=tuple(_WORD.findall(parts[0].lower())))
        else:
            node_types, rest = self._split(short_name(command))
            name = parse_name(rest) if command.is_ci else _parse_file_name(rest, command)
            if node_types:
                labels.append(NodeLabel(node_types, "the name", job.place))
        node_types, comment = self._comment(job.comment)
        # Prose may speak of other jobs, so only a comment that is a bare label counts.
        if not _FILLER.union(name.words).issuperset(comment.words):
            return name, ParsedName(), labels
        if node_types:
            labels.append(NodeLabel(node_types, "the comment", job.place))
        return name, comment, labels

    def _parse_comment(self, line: str) -> tuple[tuple[str, ...], ParsedName]:
        node_types, rest = self._split(line)
        if node_types:  # `#4 DGX1` counts nodes
            rest = re.sub(r"^#\s*(\d+)[ x]*/", r"\1 nodes ", rest)
        return node_types, parse_name(rest)

    def _node_labels(self, command: Invocation) -> list[NodeLabel]:
        job, labels = command.job, []
        if value := command.first(NODE_TYPE_VARIABLES):
            exact = self._spellings.get(fold(value.text))
            if names := (exact,) if exact else self._node_types(value.text):
                labels.append(NodeLabel(names, value.name, value.place))
        if labels and command.is_generated:
            return labels
        labels += self._template_labels(job.templates, 0)
        tags = job.tags[:_MOST_TEMPLATES]
        if tagged := [(name, tag) for tag in tags for name in self._node_types(tag.text)]:
            names = tuple(name for name, _ in tagged)
            labels.append(NodeLabel(names, "the tag", tagged[0][1].place))
        return labels

    def _template_labels(self, templates: Sequence[Template], depth: int) -> Iterator[NodeLabel]:
        for template in templates[:_MOST_TEMPLATES]:
            if names := self._node_types(template.name):
                origin = f"*{template.name}" if template.is_alias else template.name
                yield NodeLabel(names, origin, template.place)
            elif template.parents and depth < _MOST_TEMPLATES:
                key = id(template.parents)  # all who name one template share its list
                if key not in self._inherited:
                    above = list(self._template_labels(template.parents, depth + 1))
                    self._inherited[key] = above[:_MOST_TEMPLATES]
                yield from self._inherited[key]

    def _split(self, text: str) -> tuple[tuple[str, ...], str]:
        """The node types that a text names, and the rest of the text."""
        text = text[:_LONGEST_NAME]
        tokens = list(_TOKEN.finditer(text))
        names, rest, kept_to = [], "", 0
        for index, first in enumerate(tokens):
            if first.start() < kept_to or first[0].lower() not in self._prefixes:
                continue
            joined, longest = "", None
            for last in tokens[index:]:
                if (joined := joined + last[0].lower()) not in self._prefixes:
                    break
                # `p3` is an instance type, but in a name it is more often a phase.
                if joined in self._spellings and not _PHASE.fullmatch(joined):
                    longest = self._spellings[joined], last.end()
            if longest:
                names.append(longest[0])
                rest, kept_to = f"{rest}{text[kept_to : first.start()]}/", longest[1]
        return tuple(names), rest + text[kept_to:]


def _parse_file_name(text: str, command: Invocation) -> ParsedName:
    """Read a file's name, which is trusted less than a CI job's.

    The `N8` of `config_ESC_N8` is a server's model. Slurm's `--job-name` may add a batch or a
    learning rate, but it is often stale, so it is not trusted either.
    """
    name = parse_name(text)
    is_bare_n = re.search(r"(?i)\dn", text) is None  # `4n8g` is plain enough
    numbers = [
        number._replace(is_plain=False) if number.prefix == "n" and is_bare_n else number
        for number in name.numbers
    ]
    options = command.scheduler.flags if command.scheduler else {}
    if job_name := options.get("--job-name") or options.get("-J"):
        lacking = {"gbs", "lr"}.difference(number.prefix for number in numbers)
        more = parse_name(job_name.text[:_LONGEST_NAME]).numbers
        numbers += [each._replace(is_plain=False) for each in more if each.prefix in lacking]
    return name._replace(numbers=tuple(numbers))


def short_name(command: Invocation) -> str:
    """The name to read sizes from: a CI job's, a file's, or its folder's if the file's is plain."""
    if command.job.definition != command.document.source.name:
        return command.job.definition
    path = Path(command.document.source.name)
    return Path(os.path.abspath(path)).parent.name if path.stem in _PLAIN_FILES else path.stem  # noqa: PTH100


def generated_parts(command: Invocation) -> tuple[str, str] | None:
    """The spec's name, and the part that `render` worked out.

    The node type, the phase and a sweep's labels are the user's own words, whatever they look like.
    """
    variables = command.variables
    if not command.is_generated or "NODE_TYPE" not in variables:
        return None
    phase = variables["PHASE"].text if "PHASE" in variables else None
    whole, phase_part = _generated_patterns(variables["NODE_TYPE"].text, phase)
    if not (found := whole.fullmatch(short_name(command)[:_LONGEST_NAME])):
        return None
    rest = (found[2] or "").partition("_from-")[0]
    pieces = (phase_part.sub("", rest) if phase_part else rest).split("_")[::-1]
    for key, text in command.point.items():
        value = int(text) if key == "tokens" and text.isdecimal() and len(text) < 20 else text
        if (own := label(key, value)) in pieces:
            pieces.remove(own)
    return found[1], "_".join(piece for piece in pieces[::-1] if not _CUT_SHORT.search(piece))


@lru_cache(maxsize=256)
def _generated_patterns(
    node_type: str, phase: str | None
) -> tuple[re.Pattern[str], re.Pattern[str] | None]:
    whole = re.compile(rf"(.*?)--{re.escape(slug(node_type))}(_.*)?")
    return whole, None if phase is None else re.compile(rf"_{re.escape(slug(phase))}(?=_|$)")
