"""What sets a job apart from its peers, besides the settings that were read."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from matrix.catalog.lookup import fold
from matrix.check.infer.job import InferredJob
from matrix.check.infer.vocabulary import NODE_TYPE_VARIABLES
from matrix.check.readers.description import Value
from matrix.core.batch import FACTORS, RATES
from matrix.core.layout import LAYOUT_KEYS
from matrix.text.numbers import parse_minutes
from matrix.text.wording import some

# What the arithmetic accounts for. Another length or precision may be another recipe.
_ACCOUNTED = frozenset(
    (*FACTORS, *RATES, *LAYOUT_KEYS, "nodes", "gpus_per_node", "gpus", "dp", "dp_shard", "phase")
)
_NOT_ABOUT_TRAINING = ("needs", "dependencies", "timeout", "resource_group", "extends")
_FROM_THE_NODE = (*NODE_TYPE_VARIABLES, "GPU_TYPE")
_OUTPUT = re.compile(r"output|save|log|run.?name|exp.?name|job.?name|tensorboard|wandb", re.I)
_NUMBER = re.compile(r"\d+(?:\.\d*)?(?:e[-+]?\d+)?", re.IGNORECASE)
_COMMENT = re.compile(r"^\s*#(?!SBATCH).*$", re.MULTILINE)
_SET_NAME = re.compile(r"(?<![\w${.-])(?:-[A-Za-z](?=\d)|[\w.-]+)")
_SCRIPT = "its script"
_TIME_LIMIT = "its time limit"
_MOST_COMPARED = 50
_TRIAL_SHARE = 0.1  # with less than this share of its peers' GPU time, a job may be a smoke test

# What a job says besides its size, batch, rate and layout, by what a message calls it.
_Extras = dict[str, str]


class Peers:
    """The jobs of a phase that are taken to be right."""

    def __init__(self, jobs: Sequence[InferredJob]) -> None:
        self._extras = {frozenset(each.items()): each for each in map(_extras_of, jobs)}
        self._least_gpu_minutes = min(map(_gpu_minutes, jobs), default=0)

    def difference(self, job: InferredJob) -> str:
        """List what sets the job apart from its most similar peer. Empty if nothing does."""
        names = self._differing(job)
        return some([name for name in names if name != _SCRIPT] or names)

    def may_be_another_run(self, job: InferredJob) -> bool:
        """Whether the job differs from its peers enough to be another experiment."""
        names = self._differing(job)
        return any(name != _SCRIPT and not _is_incidental(job, name) for name in names)

    def _differing(self, job: InferredJob) -> list[str]:
        own = _extras_of(job)
        is_short = 0 < _gpu_minutes(job) < _TRIAL_SHARE * self._least_gpu_minutes
        limit = [_TIME_LIMIT] if is_short else []
        if frozenset(own.items()) in self._extras:
            return limit
        others = list(self._extras.values())[:_MOST_COMPARED]
        differences = (
            [name for name in own | other if own.get(name) != other.get(name)] for other in others
        )
        return [*limit, *min(differences, key=len)]


def _gpu_minutes(job: InferredJob) -> int:
    """The GPU time that the job's time limit allows, or 0 if that is not known."""
    flags = job.command.scheduler.flags if job.command.scheduler else {}
    given = flags.get("--time") or flags.get("-t")
    limit = given.text if given else job.description.keywords.get("timeout", "")
    if minutes := re.fullmatch(r"(\d+)(?::\d\d)?", limit):  # as Slurm reads `30` and `30:00`
        limit = f"{minutes[1]}m"
    try:
        return parse_minutes(limit) * (job.gpus or 0)
    except ValueError:
        return 0


def _is_incidental(job: InferredJob, name: str) -> bool:
    """Whether a value only says where the output goes, or is worked out from other values."""
    value = job.command.get(name)
    return bool(_OUTPUT.search(name) or (value and "$((" in value.place.written))


def _holds_the_command(job: InferredJob, name: str, value: Value) -> bool:
    """Whether a variable only carries flags to the trainer, which are compared one by one."""
    command = job.command
    if command.is_ci or name not in command.variables:
        return False
    words = [word.partition("=")[0] for word in value.text.split()]
    flags = [word for word in words if word.startswith("--")]
    return command.program in words or (bool(flags) and all(f in command.flags for f in flags))


def _extras_of(job: InferredJob) -> _Extras:
    command, description = job.command, job.description
    read = [value for quantity, value in job.settings.items() if quantity in _ACCOUNTED]
    read += [value.replaces for value in read if value.replaces]
    read += [v for key in LAYOUT_KEYS for v in job.choices.get(key, {}).values() if v]
    read += [v for each in command.allocations for v in each if isinstance(v, Value)]
    extras = {
        name: _text(job, name, value, read)
        for name, value in _values(job)
        if not any(value.place is each.place or value.name == each.name for each in read)
        and not (name in _FROM_THE_NODE or name.startswith("JOBMATRIX_"))
        and not _holds_the_command(job, name, value)
    }
    node = fold(job.node_type) or "\0"
    others = {
        _SCRIPT: _script_of(tuple(description.script), frozenset(value.name for value in read)),
        "its stage": description.stage or "",
        "its tags": " ".join(tag.text for tag in description.tags if node not in fold(tag.text)),
        "its program": command.program,
        "its arguments": " ".join(v.text for v in command.main.arguments) if command.main else "",
    }
    if description.partial:  # what a template brings is not known, but its name is
        others["its templates"] = " ".join(template.name for template in description.templates)
    keywords = description.keywords.items()
    others |= {f"`{key}`": text for key, text in keywords if key not in _NOT_ABOUT_TRAINING}
    return extras | others


@lru_cache(maxsize=64)
def _script_of(script: tuple[str, ...], names: frozenset[str]) -> str:
    """A script to compare, without the numbers on lines that set `names` or name the output.

    The other flags and variables of such a line are compared one by one.
    """
    words = []
    for line in _COMMENT.sub("", "\n".join(script)).splitlines():
        is_accounted = line.startswith("#SBATCH") or not names.isdisjoint(_SET_NAME.findall(line))
        words += (_NUMBER.sub("0", line) if is_accounted or _OUTPUT.search(line) else line).split()
    return " ".join(words)


def _values(job: InferredJob) -> Iterator[tuple[str, Value]]:
    command = job.command
    yield from (*command.variables.items(), *command.flags.items(), *command.config.items())
    for index, other in enumerate(job.description.commands):
        if other is not command.main and not command.is_generated:
            yield from ((f"{name} of command {index + 1}", v) for name, v in other.flags.items())
    for value in job.description.conditional:
        yield f"{value.name} under `rules`", value


def _text(job: InferredJob, name: str, value: Value, read: Sequence[Value]) -> str:
    """The value, less what only repeats the job's own size and batch."""
    place = value.place
    inner = [each.place for each in read if place.contains(each.place)]
    if inner and name in job.command.variables:  # a variable that holds flags
        text = place.written
        for span in sorted({(each.start, each.end) for each in inner}, reverse=True):
            text = text[: span[0] - place.start] + text[span[1] - place.start :]
        return text
    if job.command.is_ci and not job.description.body.contains(place) and "$" in place.written:
        return f"{place.written} {_NUMBER.sub('0', value.text)}"  # a template works it out
    if _OUTPUT.search(name) and not value.text.isdigit():
        own = {str(number) for number in (*job.counts.values(), job.gpus)}
        return re.sub(r"\d+", lambda found: "" if found[0] in own else found[0], value.text)
    return value.formula or value.text
