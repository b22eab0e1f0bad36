"""Read one job: its size, batch, learning rate and layout, and the GPU that it trains on."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from matrix.catalog.hardware import Gpu, NodeType, find_gpu
from matrix.catalog.lookup import canonical_name
from matrix.catalog.models import Model
from matrix.catalog.trainers import Trainer
from matrix.check.infer import vocabulary as names
from matrix.check.infer.choices import read_choices
from matrix.check.infer.invocation import Invocation
from matrix.check.infer.job import InferredJob
from matrix.check.infer.names import NameReader, ParsedName, most_named
from matrix.check.infer.size import granted_gpus, stated_gpus_per_node, stated_total
from matrix.check.readers.description import Value
from matrix.core.batch import FACTORS, RATES, parse_schedule
from matrix.core.job import Job
from matrix.core.layout import AXIS_NAMES, SIZE_KEYS
from matrix.text.limits import MAX_COUNT, MAX_GPUS_PER_NODE, MAX_NODES
from matrix.text.numbers import Rate, parse_count
from matrix.text.problem import Problem
from matrix.text.wording import quoted
from matrix.trainers import megatron
from matrix.trainers.megatron_schedule import SCHEDULE

if TYPE_CHECKING:  # the spec's modules load jsonschema, which only --spec needs
    from matrix.plan.spec.types import Spec

_MOST = {"nodes": MAX_NODES, "gpus_per_node": MAX_GPUS_PER_NODE}
_VITAL = frozenset(("nodes", "gpus_per_node", "seq_len", "phase", *AXIS_NAMES, *FACTORS, *RATES))
_READ = _VITAL | {"steps", *SIZE_KEYS}
_TRAINERS_OWN = {*FACTORS, *RATES, "batch"}  # not taken by a common name
_UNSET = dict.fromkeys(("global_batch", "dp_shard", "dp", "seq_len"), ("none", "null", "-1"))
_WHOLE_BATCHES = ("global_batch", "per_gpu_batch")  # with a micro batch, they give the steps
_NUMBER_LIKE = re.compile(r"[-+\d.,_e ]+", re.IGNORECASE)
_BLANK = re.compile(r"(?<![\w<])<[A-Za-z][\w-]*(?: [\w-]+){1,6}>")  # `<path to the data>`
_GPU_OPTIONS = ("--gres", "--gpus", "--gpus-per-node", "--constraint", "-C", "--partition", "-p")
# Slurm hands out the halves of these modules, and calls each by the module's name.
_HALVES = {"mi250": "mi250x-gcd", "mi250x": "mi250x-gcd"}


@dataclass(frozen=True, slots=True)
class Options:
    """What the user settles, so that it need not be inferred."""

    trainer: Trainer | None = None
    node: NodeType | None = None
    gpus_per_node: int | None = None
    gpus: int | None = None  # in all, for a file that does not say
    model: Model | None = None
    spec: Spec | None = None
    spec_jobs: tuple[Job, ...] = ()
    script_problems: Sequence[Problem] = ()  # what the spec's launch.script does to its jobs


@lru_cache(maxsize=4096)
def parse_setting(quantity: str, text: str) -> int | Rate | str:
    """The number, or the reason why the trainer cannot use the text."""
    try:
        if not text.strip():
            return "has no value"
        if text[0] in "\u2018\u201c":
            return "is in curly quotes; use straight ones"
        if quantity in RATES:
            return Rate.parse(text)
        count = parse_count(text, most=_MOST.get(quantity, MAX_COUNT))
    except ValueError as error:
        return str(error)
    if re.fullmatch(r"\s*\+?[0-9]+(_[0-9]+)*\s*", text):
        return count
    return f"{quoted(text)} is not a number to a trainer; write {count}"


def _count(value: Value | None) -> int | None:
    parsed = parse_setting("", value.text) if value else None
    return parsed if isinstance(parsed, int) else None


class JobReader:
    """Turns training commands into InferredJobs, and counts what it had to assume."""

    def __init__(self, options: Options, name_reader: NameReader) -> None:
        self._options, self._names = options, name_reader
        self.assumed: Counter[tuple[str, str]] = Counter()  # each guess, and how to replace it

    def read(self, command: Invocation, trainer: Trainer, is_known: bool) -> InferredJob:
        name, comment, node_labels = self._names.read(command)
        settings, conflicts = _find_settings(command, trainer)
        if trainer.name == "generic" and not (is_known or command.is_ci):
            _doubt_fractions(settings)
        counts, rate, invalid = _parse_settings(settings)
        given = self._options.node
        node_type = given.name if given else most_named(node_labels)
        node = given or self._names.node(node_type)
        named_phase = str(name.says("phase") or comment.says("phase") or "")
        job = InferredJob(
            command=command,
            trainer=trainer,
            trainer_is_known=is_known,
            settings=settings,
            counts=counts,
            written_lr=rate,
            invalid=invalid,
            conflicts=conflicts,
            choices=read_choices(command, trainer),
            phase=settings["phase"].text if "phase" in settings else named_phase,
            node_type=node_type,
            node=node,
            gpu=_find_gpu(command, node, name),
            model=self._options.model,
            parsed_name=name,
            parsed_comment=comment,
            node_labels=node_labels,
        )
        _add_defaults(job)
        _add_stated_size(job)
        self._add_unstated_size(job)
        _lower_micro_batch(job)
        lacks_rate = job.has_batch and settings.keys().isdisjoint(RATES)
        if lacks_rate and command.is_ci and not command.config:
            self.assumed["a learning rate that is set elsewhere", "write it in the job"] += 1
        return job

    def _add_unstated_size(self, job: InferredJob) -> None:
        """Fill in the nodes and GPUs that the file leaves open, from the options or the name."""
        counts, command = job.counts, job.command
        states_size = "nodes" in job.settings or "gpus" in counts
        if not (command.is_ci or states_size) and _runs_on_one_node(command):
            counts.setdefault("nodes", 1)
        named_nodes = job.parsed_name.says("nodes") if command.is_ci else None
        total = counts.get("gpus") or (None if job.stated_dp else self._options.gpus)
        if "gpus_per_node" not in counts and not _is_written(job, "gpus_per_node"):
            counts |= self._unstated_gpus(job, total)
        if "nodes" in counts or _is_written(job, "nodes"):
            return
        size = counts.get("gpus_per_node")
        if total and not (named_nodes and "gpus" not in counts):
            if size and total % size == 0:
                counts |= {"nodes": total // size, "gpus": total}
            elif "gpus" in counts or not _is_written(job, "gpus_per_node"):
                counts["gpus"] = total
                if (size and total < size) or not (size or "gpus" in job.settings):
                    counts |= {"nodes": 1, "gpus_per_node": total}
        elif command.is_ci and "nodes" not in job.settings:
            counts["nodes"] = named_nodes or 1
            what = "the node count in the name" if named_nodes else "1 node"
            self.assumed[what, "set NNODES"] += 1

    def _unstated_gpus(self, job: InferredJob, total: int | None) -> dict[str, int]:
        options, node, nodes = self._options, job.node, job.nodes
        if stated := options.gpus_per_node or (options.node and options.node.gpus):
            return {"gpus_per_node": stated}
        in_name = next((n.values[0] for n in job.parsed_name.numbers if n.prefix == "x1"), 0)
        if node and (job.command.is_ci or job.command.is_generated):
            what = f"{node.name} nodes of {node.gpus} GPUs"
            if not options.spec:
                self.assumed[what, "pass --node-type"] += 1
            return {"gpus_per_node": node.gpus}
        if 0 < in_name <= 16 and (job.command.is_ci or "DGXNNODES" in job.command.variables):
            self.assumed[f"{in_name} GPUs per node, as in the name", "pass --gpus-per-node"] += 1
            return {"gpus_per_node": int(in_name)}
        return {"gpus_per_node": total // nodes} if total and nodes and total % nodes == 0 else {}


def _lower_micro_batch(job: InferredJob) -> None:
    """Forget a micro batch that is only a ceiling, if the batch does not divide by it."""
    if not any(config.micro_batch_is_a_ceiling for config in job.command.configs):
        return
    batch, micro_batch = job.counts.get("global_batch"), job.counts.get("micro_batch")
    if batch and micro_batch and job.dp and batch % (micro_batch * job.dp):
        del job.counts["micro_batch"]


def _is_written(job: InferredJob, quantity: str) -> bool:
    return quantity in job.settings and job.settings[quantity].known


def _runs_on_one_node(command: Invocation) -> bool:
    """Whether the launcher takes one node when it is given no count, as torchrun does."""
    return command.launcher is not None and command.launcher.launcher == "torchrun"


def _add_stated_size(job: InferredJob) -> None:
    """Fill in the GPUs that the launcher, the scheduler or a variable gives."""
    counts, command = job.counts, job.command
    if command.is_ci and not job.nodes and "nodes" not in job.settings:
        nodes = None if command.first(("WORLD_SIZE",)) else job.parsed_name.says("nodes") or 1
    else:
        nodes = job.nodes or (1 if _runs_on_one_node(command) else None)
    is_open = "gpus_per_node" not in job.settings and "gpus_per_node" not in counts
    if is_open and (each := stated_gpus_per_node(command, job.nodes)):
        job.settings["gpus_per_node"] = each.value
        if each.number <= (granted_gpus(command, job.nodes) or each).number:
            counts["gpus_per_node"] = each.number  # otherwise nothing says which is meant
    if not (job.nodes and job.gpus_per_node) and (total := stated_total(command, nodes)):
        is_only_one_node = total.value.name in names.GPUS_IN_ALL[1:] and job.gpus_per_node
        if not is_only_one_node:
            job.settings["gpus"], counts["gpus"] = total.value, total.number
    if job.nodes and "gpus" in counts and counts["gpus"] % job.nodes == 0:
        counts.setdefault("gpus_per_node", counts["gpus"] // job.nodes)
    for quantity in ("nodes", "gpus_per_node", "gpus"):
        if (value := job.settings.get(quantity)) and value.assumed:
            job.guess = f"{value.name} is {value.text} only by default"
    is_started_unseen = command.is_direct and not (command.is_ci or command.allocations)
    value = job.settings.get("gpus_per_node") if is_started_unseen else None
    if value and value.name in names.GPUS_PER_NODE and value.name not in command.config:
        job.guess = f"no launcher is seen to use {value.name}"
    if nodes == 1 and not (command.is_ci or command.scheduler):
        job.guess = _why_one_node_is_an_example(job) or job.guess


def _why_one_node_is_an_example(job: InferredJob) -> str:
    """Say why whoever runs a file that gives one node may well choose another size."""
    if job.document.format == "config" and "nodes" in job.settings:
        return "the command that starts this config may give another size"
    blank = _BLANK.search(job.document.source.text)
    return (
        f"the script has blanks such as {blank[0]}, so its size may be an example" if blank else ""
    )


def _find_settings(
    command: Invocation, trainer: Trainer
) -> tuple[dict[str, Value], dict[str, tuple[Value, Value]]]:
    """The value in force for each quantity, and those that are given twice and differently."""
    found: dict[str, list[Value]] = {}
    for setting in trainer.settings:
        if setting.holds in _READ and (values := command.values_of(setting)):
            found.setdefault(setting.holds, []).extend(values)
    for config in command.configs:
        for quantity, value in config.settings.items():
            # DeepSpeed's config stands beside the flags. Others have them as overrides.
            if config.format == "deepspeed":
                found.setdefault(quantity, []).append(value)
            elif config.format == "accelerate":  # its sizes are among the allocations
                if not (command.main and quantity in ("nodes", "gpus")):
                    found.setdefault(quantity, [value])
            else:
                found[quantity] = [value]
    # Accelerate's own steps overrule a plain script's, and the Trainer refuses others than its own.
    launched = command.launcher.flags if command.launcher else {}
    steps = launched.get("--gradient-accumulation-steps")
    if steps and steps.text != "auto" and "micro_batch" in found:
        found.setdefault("gradient_steps", []).append(steps._replace(editable=False))
    for quantity in command.common.keys() - found.keys() - _TRAINERS_OWN:
        # A short variable may mean something else, as CP does a checkpoint's path.
        named = command.by_common_name(quantity)
        if named and (not command.common[quantity].isupper() or _count(named)):
            found[quantity] = [named]
    if "global_batch" not in found and (schedule := command.flags.get(SCHEDULE)):
        found["global_batch"] = [_last_batch(schedule)]
    method = command.flags.get("--recompute-method")
    if command.is_direct and not command.is_generated and not (method and method.text == "block"):
        found.pop("recompute_layers", None)  # by any other method, it counts those of a group
    if nodes := _node_counts(command, found.get("nodes", [])):
        found["nodes"] = nodes
    settings: dict[str, Value] = {}
    conflicts: dict[str, tuple[Value, Value]] = {}
    for quantity, values in found.items():
        values = [v for v in values if v.text.lower() not in _UNSET.get(quantity, ("none", "null"))]
        if not (known := [value for value in values if _is_known(command, value)]):
            settings |= {quantity: values[0]._replace(known=False)} if values else {}
            continue
        settings[quantity] = used = known[0]
        earlier = [used.replaces] if used.replaces and used in command.flags.values() else []
        for other in (*known[1:], *earlier):
            differs = parse_setting(quantity, other.text) != parse_setting(quantity, used.text)
            if other.text and other.known and differs:
                conflicts.setdefault(quantity, (used, other))
    return settings, conflicts


def _last_batch(schedule: Value) -> Value:
    """The last batch of a schedule, which counts as the global batch."""
    try:
        return schedule._replace(text=str(parse_schedule(schedule.text, 1)[-1][1]), editable=False)
    except ValueError:  # the rule batch-schedule says why
        return schedule._replace(known=False)


def _is_known(command: Invocation, value: Value) -> bool:
    """Whether a value is settled. In a script or a config, a word is a blank to be filled in."""
    is_a_blank = not command.is_ci and value.text and not _NUMBER_LIKE.fullmatch(value.text)
    return value.known and value.text != "auto" and not is_a_blank


def _node_counts(command: Invocation, written: list[Value]) -> list[Value]:
    """The values that give the node count, the one in force first."""
    asked = [value for value in command.node_counts if value.known][:1] or command.node_counts
    value = written[0] if written else command.first(names.NODE_VARIABLES)
    if (value := value or command.lightning("num_nodes")) is None:
        return asked
    if asked and value not in asked and not command.is_generated:
        is_a_variable = value.name in command.variables
        if not (is_a_variable and command.is_ci) or command.reads(value.name):
            return asked if asked[0].known else [value]
    return [value, *command.node_counts]


def _doubt_fractions(settings: dict[str, Value]) -> None:
    """Mark fractional batches as unknown. Some programs take them, as MaxText does."""
    for quantity in settings.keys() & FACTORS.keys():
        if "." in settings[quantity].text:
            settings[quantity] = settings[quantity]._replace(known=False)


def _parse_settings(
    settings: dict[str, Value],
) -> tuple[dict[str, int], Rate | None, dict[str, str]]:
    """Parse the settings into counts, the learning rate, and the reason why any other is bad."""
    counts, rate, invalid = {}, None, {}
    for quantity, value in settings.items():
        if value.known and (quantity != "phase" or not value.text.strip()):
            parsed = parse_setting(quantity, value.text)
            if isinstance(parsed, Rate):
                rate = parsed
            elif isinstance(parsed, int):
                counts[quantity] = parsed
            elif quantity in _VITAL:  # elsewhere 0 or -1 often means "not used"
                invalid[quantity] = parsed
    return counts, rate, invalid


def _add_defaults(job: InferredJob) -> None:
    """Fill in the trainer's defaults for what the job leaves out, and work out vpp."""
    command, trainer, counts = job.command, job.trainer, job.counts
    defaults = {s.holds: s.default for s in trainer.settings if s.default}
    for config in command.configs:
        defaults |= config.defaults
    if command.configs and "micro_batch" in job.settings and job.settings.keys() & _WHOLE_BATCHES:
        defaults.pop("gradient_steps", None)
    # What a launcher alone starts may have any layout, and so may a config that was not read.
    if not (job.has_batch or job.settings.keys() & AXIS_NAMES) or job.has_unread_config:
        return
    for axis in AXIS_NAMES:
        is_named = axis in trainer.parallelism and command.is_ci and not command.is_generated
        defaults[axis] = (is_named and job.parsed_name.says(axis)) or 1
    for quantity, default in defaults.items():
        # nanoGPT's 40 gradient steps, say, are no more than a guess if the trainer is one.
        is_a_guess = default > 1 and quantity in FACTORS and not job.trainer_is_known
        if quantity not in job.settings and not is_a_guess:
            counts[quantity] = default
    stage, layers = counts.get("layers_per_stage"), counts.get("layers")
    if stage and "vpp" not in job.settings:
        rank_layers, rest = divmod(layers or 0, counts.get("pp", 1))
        if rank_layers and not rest and rank_layers % stage == 0:
            counts["vpp"] = rank_layers // stage
        else:
            del counts["vpp"]
    elif (
        "vpp" not in job.settings
        and counts.get("pp") != 1
        and command.has_switch(megatron.STAGE_LIST_NAMES)
    ):
        del counts["vpp"]


def _find_gpu(command: Invocation, node: NodeType | None, name: ParsedName) -> Gpu | None:
    """Find the GPU in GPU_TYPE, the node type, or a word such as `v100` in a tag or the name."""
    stated = command.get("GPU_TYPE")
    if node and (not stated or stated.text == node.gpu.name):
        return node.gpu
    options = command.scheduler.flags if command.scheduler else {}
    asked = (options[name] for name in _GPU_OPTIONS if name in options)
    tags = tuple(tag.text[:100] for tag in (*command.job.tags[:20], *asked))
    if stated and canonical_name("gpus", stated.text):
        return find_gpu(stated.text)
    return _gpu_among((stated.text,)) if stated else _gpu_among(tags, name.words)


@lru_cache(maxsize=1024)
def _gpu_among(texts: tuple[str, ...], more: tuple[str, ...] = ()) -> Gpu | None:
    words = [word for text in texts for word in re.split(r"[\W_]+", text)]
    names = (_HALVES.get(text.lower(), text) for text in (*texts, *words, *more))
    found = (canonical_name("gpus", name) for name in names)
    return next((find_gpu(name) for name in found if name), None)
