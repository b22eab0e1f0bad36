"""A training job as a file gives it. Unlike a solved Job, it may be incomplete or not add up."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cache, cached_property, lru_cache
from math import prod
from typing import Generic, NamedTuple, TypeVar

from matrix.catalog.hardware import Gpu, NodeType
from matrix.catalog.models import Model
from matrix.catalog.trainers import Trainer, find_trainer
from matrix.check.infer.choices import with_storage
from matrix.check.infer.invocation import Invocation
from matrix.check.infer.names import NodeLabel, ParsedName
from matrix.check.infer.vocabulary import CONFIG_FILES
from matrix.check.readers.description import SIDE_CONFIGS, Document, JobDescription, Value
from matrix.core.batch import FACTORS, Factoring, Split, effective_rate, factorise
from matrix.core.constraints import default_training
from matrix.core.job import Job
from matrix.core.layout import (
    AXIS_NAMES,
    LAYOUT_KEYS,
    REPLICA_AXES,
    SIZE_KEYS,
    Layout,
    Training,
)
from matrix.core.point import LENGTH_KEYS, Point
from matrix.core.setup import UNKNOWN_MODEL, Setup, unknown_node
from matrix.run.runner.secrets import is_credential
from matrix.text.numbers import Rate
from matrix.text.problem import Location, Severity

T = TypeVar("T")
_REPLICA_AXES = frozenset(REPLICA_AXES)
_COUNTED = (*SIZE_KEYS, *LENGTH_KEYS, "seq_len")
_PLAIN_SIZES = dict.fromkeys(AXIS_NAMES, 1)
_Quantities = tuple[tuple[str, int], ...]


class Label(NamedTuple):
    """What a job's name, its comment or the spec says about one of its quantities."""

    quantity: str
    value: int | Decimal
    origin: str  # "name", "comment" or "spec"
    agrees: bool  # with the job's settings
    prefix: str = ""


@dataclass(frozen=True, slots=True)
class Expected(Generic[T]):
    """What a job ought to have, by the spec or by its peers."""

    value: T
    reason: str  # completes "..., but": "7 of the 9 phase 1 jobs use 65,536"
    is_certain: bool = True  # otherwise another job may be the wrong one, so nothing is edited
    follows_dp: bool = False  # weak scaling: on more GPUs it would be larger
    difference: str = ""  # what else sets the job apart from those peers
    severity: Severity = "error"  # a warning when no job need be wrong

    @property
    def caveat(self) -> str:
        """The end of a hint, which lists the job's other differences."""
        return f"; it also differs in {self.difference}" if self.difference else ""


@dataclass(eq=False, kw_only=True)
class InferredJob:
    """A training job as a file gives it. What the file leaves open is None, or left out."""

    command: Invocation
    trainer: Trainer
    trainer_is_known: bool  # and not guessed from the names of its settings
    settings: dict[str, Value]  # by quantity: "micro_batch", "tp", "lr"
    counts: dict[str, int]  # the settings that are good numbers, and what stands in for others
    written_lr: Rate | None
    invalid: Mapping[str, str]  # why the trainer cannot use a setting
    conflicts: Mapping[str, tuple[Value, Value]]  # given twice: the value in force, and the other
    # By training key, each choice and its place. It may ask for two, such as bf16 and tf32.
    choices: Mapping[str, Mapping[str, Value | None]]
    phase: str
    node_type: str
    node: NodeType | None
    gpu: Gpu | None
    model: Model | None  # from the user, and so complete enough for an estimate
    parsed_name: ParsedName
    parsed_comment: ParsedName
    node_labels: list[NodeLabel]
    guess: str = ""  # a guess that its arithmetic rests on, which is then no ground for an error

    # Filled in once all jobs are read.
    labels: list[Label] = field(default_factory=list)
    spec_job: Job | None = None
    spec_seq_len: int | None = None
    expected_batch: Expected[int] | None = None
    expected_lr: Expected[Rate] | None = None
    expected_schedule: dict[str, Expected[int]] = field(default_factory=dict)  # seq_len and steps
    fitting_micro_batch: int | None = None  # the largest that is in use on such nodes
    avoided_micro_batch: int = 0  # the next, which its peers passed over as too large

    @property
    def description(self) -> JobDescription:
        return self.command.job

    @property
    def document(self) -> Document:
        return self.command.document

    @property
    def has_batch(self) -> bool:
        """Whether the job gives any part of its batch, and not only its size or its layout."""
        return not self.settings.keys().isdisjoint(FACTORS)

    @property
    def name(self) -> str:
        return self.command.job.name

    @property
    def location(self) -> Location:
        return self.command.job.place.location

    @property
    def is_generated(self) -> bool:
        return self.command.is_generated

    @property
    def missing_configs(self) -> Sequence[Value]:
        return self.command.main.missing_configs if self.command.main else ()

    @property
    def variables(self) -> dict[str, str]:
        """What the job receives, with `$NAME` for the value of a credential."""
        given = self.command.variables.items()
        return {name: f"${name}" if is_credential(name) else value.text for name, value in given}

    @property
    def point(self) -> Point:
        """Each swept key and its value: the spec's, or what a generated job says of itself."""
        if self.spec_job:
            return self.spec_job.point
        point: dict[str, str | int] = {
            key: int(text) if key in _COUNTED and text.isdecimal() and len(text) < 20 else text
            for key, text in self.command.point.items()
        }
        for number in self.parsed_name.numbers if self.is_generated else ():
            if number.prefix in ("gb", "pgb"):
                point["global_batch"] = int(number.values[0])
            elif number.prefix == "lr":
                point["lr"] = number.text
        return point

    @property
    def nodes(self) -> int | None:
        return self.counts.get("nodes")

    @property
    def gpus_per_node(self) -> int | None:
        return self.counts.get("gpus_per_node")

    @property
    def gpus(self) -> int | None:
        nodes, each = self.nodes, self.gpus_per_node
        return nodes * each if nodes and each else self.counts.get("gpus")

    @property
    def tp(self) -> int | None:
        return self.counts.get("tp")

    @property
    def pp(self) -> int | None:
        return self.counts.get("pp")

    @property
    def layout(self) -> Layout | None:
        """The parallel sizes, if those that divide dp are known."""
        sizes = tuple(map(self.counts.get, SIZE_KEYS))
        return _layout(sizes) if self.counts.keys() >= _REPLICA_AXES else None

    @property
    def stated_dp(self) -> int | None:
        """The data-parallel size, for a trainer that is told it or its two factors."""
        shards = self.counts.get("dp_shard")
        return self.counts.get("dp") or (shards and shards * self.counts.get("dp_replicate", 1))

    @cached_property
    def dp(self) -> int | None:
        layout, gpus, stated = self.layout, self.gpus, self.stated_dp
        if not gpus:
            return stated
        dp = layout.dp(gpus) if layout and layout.divides(gpus) else None
        return dp if stated in (None, dp) else None

    @cached_property
    def factoring(self) -> Factoring:
        quantities = tuple(item for item in self.counts.items() if item[0] in FACTORS)
        # A node's GPUs are a factor of NVCaffe's batch alone.
        gpus = self.gpus_per_node or (None if "node_batch" in self.counts else 1)
        return self.factorise(quantities, self.dp, gpus)

    def factorise(self, quantities: _Quantities, dp: int | None, gpus: int | None) -> Factoring:
        one_step = self._has_one_step and "gradient_steps" not in self.counts
        return _factorise(quantities, dp, gpus, 1 if one_step else None)

    @cached_property
    def _has_one_step(self) -> bool:
        """Whether the job is sure to take one gradient step, although it does not say so."""
        written, accepted = FACTORS.keys() & self.settings, _batch_quantities(self.trainer)
        command = self.command
        if not self.trainer.accumulates:
            return True
        if not self.is_seen_whole:
            return False
        if accepted >= {"global_batch", "micro_batch", "gradient_steps"}:
            # DeepSpeed fills in what is left out. An unknown program may have steps of its own.
            fills_in = self.trainer.config_flag or (self.trainer_is_known and not command.configs)
            return bool(fills_in) and written in ({"global_batch"}, {"micro_batch"})
        # A command may leave the global batch out, but a variable may just be missing.
        is_left_out = command.is_direct or command.configs
        is_sure = self.trainer_is_known or not self.settings.keys().isdisjoint(
            (*AXIS_NAMES, "layers")
        )
        lacks_global_batch = "global_batch" in accepted and written == {"micro_batch"}
        return bool(is_left_out and is_sure and lacks_global_batch)

    @property
    def has_unread_config(self) -> bool:
        """Whether its command names a config of the trainer's own that was not read."""
        command = self.command
        if command.is_ci or any(each.format not in SIDE_CONFIGS for each in command.configs):
            return False
        arguments = command.main.arguments if command.main else ()
        is_an_argument = any(path in arguments for path in self.missing_configs)
        return is_an_argument or (not command.configs and command.first(CONFIG_FILES) is not None)

    @property
    def is_seen_whole(self) -> bool:
        """Whether all of the job's settings are in files that were read."""
        command = self.command
        is_partial = command.main is not None and command.main.partial
        return command.is_ci or not (self.has_unread_config or is_partial)

    @cached_property
    def split(self) -> Split | None:
        return None if self.invalid.keys() & FACTORS.keys() else self.factoring.split

    @cached_property
    def global_batch(self) -> int | None:
        """The global batch, or None unless all of its factors are known and agree."""
        return self.split.quantity("global_batch") if self.split else None

    @property
    def intended_batch(self) -> int | None:
        return self.expected_batch.value if self.expected_batch else self.global_batch

    @property
    def lr_quantity(self) -> str:
        return "lr_per_replica" if "lr_per_replica" in self.settings else "lr"

    @cached_property
    def lr(self) -> Rate | None:
        """The learning rate that the optimizer really uses."""
        if self.written_lr is None or (self.lr_quantity != "lr" and self.dp is None):
            return None
        return effective_rate(self.lr_quantity, self.written_lr, self.dp or 1)

    @property
    def seq_len(self) -> int | None:
        return self.counts.get("seq_len") or self.spec_seq_len

    @property
    def phase_number(self) -> int | None:
        return _phase_number(self.phase)

    def value(self, quantity: str) -> int | Decimal | None:
        if quantity in FACTORS:
            return self.split.quantity(quantity) if self.split else None
        if quantity in ("lr", "written_lr"):
            rate = self.lr if quantity == "lr" else self.written_lr
            return rate.value if rate else None
        if quantity == "phase":
            return self.phase_number
        if quantity in ("gpus", "dp"):
            return self.gpus if quantity == "gpus" else self.dp
        return self.counts.get(quantity)

    def batch_expected_of(self, resized: InferredJob) -> int | None:
        """What would be expected of this job at another size."""
        if (expected := self.expected_batch) and expected.follows_dp and self.dp:
            return resized.dp and expected.value // self.dp * resized.dp
        return expected.value if expected else None

    def with_count(self, quantity: str, count: int) -> InferredJob:
        return replace(self, counts={**self.counts, quantity: count})

    def locate(self, *quantities: str) -> Location:
        """The place of the first of these settings that is written, or else of the job."""
        for quantity in quantities:
            chosen = next(iter(self.choices.get(quantity, {}).values()), None)
            if value := self.settings.get(quantity) or chosen:
                return value.location
        return self.location

    @cached_property
    def training(self) -> Training:
        """What the job states, on top of the spec's choices or else the trainer's defaults."""
        if self.spec_job and self.spec_job.trainer is self.trainer:
            base = self.spec_job.training
        else:
            base = _defaults(self.trainer, self.gpu) if self.gpu else self.trainer.training
        # Of two formats the narrower names the precision: the other is for what that leaves.
        chosen: dict[str, str | bool] = {
            key: min(asked, key=lambda choice: ("fp8" not in choice, choice == "tf32"))
            for key, asked in self.choices.items()
        }
        setting = self.trainer.setting("overlap")
        if setting and (overlap := self.command.get(setting.variable)):
            chosen["overlap"] = overlap.text == "true"
        sizes = {key: self.counts[key] for key in SIZE_KEYS if key in self.counts}
        if not self.trainer.setting("dp_replicate"):
            sizes.pop("dp_replicate", None)
        training = _changed(base, **(_PLAIN_SIZES | sizes), **chosen)
        return with_storage(training, self.command, self.trainer)

    def to_json(self) -> dict[str, object]:
        """This job as JSON, with the same keys as a solved job."""
        factors = self.factoring.factors
        batch = {
            name: self.counts.get(name) or prod(factors.get(f, 0) for f in FACTORS[name]) or None
            for name in ("global_batch", "per_gpu_batch", "micro_batch", "gradient_steps")
        }
        chosen = {key: getattr(self.training, key) for key in self.choices if key in LAYOUT_KEYS}
        return dict.fromkeys(_json_keys()) | {
            "name": self.name,
            "node_type": self.node_type or None,
            "nodes": self.nodes,
            "gpus_per_node": self.gpus_per_node,
            "phase": self.phase or None,
            **batch,
            "lr": self.lr and self.lr.text,
            **{key: self.counts.get(key) for key in SIZE_KEYS},
            "dp": self.dp,
            **chosen,
            "sweep": self.point,
            "last_step": self.counts.get("steps"),
            "variables": self.variables,
        }


# The jobs of a large matrix repeat a few setups.
_defaults = lru_cache(maxsize=256)(default_training)


@lru_cache(maxsize=256)
def _layout(sizes: tuple[int | None, ...]) -> Layout:
    return Layout.of(dict(zip(SIZE_KEYS, sizes, strict=True)))


@lru_cache(maxsize=256)
def _changed(training: Training, **changes: str | int) -> Training:
    return replace(training, **changes)  # type: ignore[arg-type]


@lru_cache(maxsize=256)
def _phase_number(phase: str) -> int | None:
    digits = phase.lower().removeprefix("phase").lstrip("-_ ")
    return int(digits) if digits.isascii() and digits.isdigit() and len(digits) < 10 else None


@lru_cache(maxsize=4096)
def _factorise(
    quantities: _Quantities, dp: int | None, gpus: int | None, steps: int | None
) -> Factoring:
    given = {"dp": dp, "gpus_per_node": gpus, "gradient_steps": steps}
    return factorise(dict(quantities), {name: size for name, size in given.items() if size})


@lru_cache(maxsize=256)
def _batch_quantities(trainer: Trainer) -> set[str]:
    return {setting.holds for setting in trainer.settings if setting.holds in FACTORS}


@cache
def _json_keys() -> list[str]:
    trainer = find_trainer("generic")
    setup = Setup(UNKNOWN_MODEL, trainer, unknown_node("", 1), 1, trainer.training, 0, 1)
    return list(Job("", setup, "", None).to_json())
