"""How a model is spread over GPUs and trained. Nothing else multiplies parallel sizes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from math import lcm, prod
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from matrix.core.precision import PRECISIONS
from matrix.text.numbers import divisors


class Effect(Enum):
    """What a larger size of an axis is sure to do. The search skips layouts on this promise."""

    CHANGES_WORK = auto()  # no promise: a GPU's work on each sample may grow or shrink
    ADDS_WORK = auto()  # a GPU is never busy for less time on each sample
    ADDS_WAITING = auto()  # a GPU does the same work on each sample, and waits for others too
    ADDS_MEMORY = auto()  # it changes only how long GPUs wait, and never saves memory


class Axis(NamedTuple):
    """One kind of parallelism. Spec keys, flags, JSON, job names and the search follow from it."""

    name: str
    description: str
    splits: Literal["heads", "layers", "tokens", "experts"]  # the model limits it through these
    effect: Effect
    divides_dp: bool  # its GPUs share one replica's samples
    within_node: bool = False  # it exchanges too much to leave a node, or its NVLink domain
    shown_at_one: bool = False  # names and messages leave the others out until they are used
    sizes: tuple[int, ...] = ()  # what to try, for an axis that takes no GPUs of its own

    def candidates(self, nodes: int, gpus_per_node: int, domain_gpus: int) -> Sequence[int]:
        """The sizes that `auto` tries. matrix.core.constraints has each axis's checks."""
        sizes = self.sizes or divisors(nodes * gpus_per_node)
        if not self.within_node:
            return sizes
        whole_nodes = [
            n for n in sizes if n % gpus_per_node == 0 and gpus_per_node < n <= domain_gpus
        ]
        return [*divisors(gpus_per_node), *whole_nodes]


AXES = (
    Axis(
        "tp",
        "Tensor-parallel size",
        "heads",
        Effect.CHANGES_WORK,
        divides_dp=True,
        within_node=True,
        shown_at_one=True,
    ),
    Axis(
        "pp", "Pipeline stages", "layers", Effect.ADDS_WAITING, divides_dp=True, shown_at_one=True
    ),
    Axis("cp", "Context-parallel size", "tokens", Effect.ADDS_WORK, divides_dp=True),
    Axis("ep", "Expert-parallel size", "experts", Effect.CHANGES_WORK, divides_dp=False),
    Axis(
        "vpp",
        "Virtual stages on each pipeline rank",
        "layers",
        Effect.ADDS_MEMORY,
        divides_dp=False,
        sizes=(1, 2, 3, 4, 5, 6, 8, 12, 16),
    ),
)
AXIS_NAMES = tuple(axis.name for axis in AXES)
# Numbers that refine a layout. They have no `auto`, but `recompute: auto` also chooses the layers.
REFINEMENTS = {
    "etp": "Tensor-parallel size inside the experts",
    "dp_replicate": "Copies of the sharded state",
    "recompute_layers": "Layers of each stage that recompute full covers",
}
SIZE_KEYS = (*AXIS_NAMES, *REFINEMENTS)
LAYOUT_KEYS = (*SIZE_KEYS, "sharding", "recompute")
REPLICA_AXES = tuple(axis.name for axis in AXES if axis.divides_dp)
_replica_factors = attrgetter(*REPLICA_AXES)

# These change how many bytes a gradient or a weight takes, within one precision.
STORAGE_KEYS = ("grad_precision", "fp8_params")

# Recompute and sharding run from the simplest value to the most intrusive.
CHOICES: dict[str, tuple[str, ...]] = {
    "precision": tuple(PRECISIONS),
    "optimizer": ("adam", "adamw", "lamb", "sgd", "sgd-momentum", "adafactor", "adam-8bit", "muon"),
    "attention": ("eager", "flash"),
    "recompute": ("none", "selective", "full"),
    "sharding": ("ddp", "zero1", "zero2", "zero3", "dataparallel"),
}


def axes_that(effect: Effect) -> tuple[str, ...]:
    return tuple(axis.name for axis in AXES if axis.effect == effect)


@dataclass(frozen=True, slots=True, kw_only=True)
class Layout:
    """The parallel sizes, with the sharding and the recompute that go with them."""

    recompute: str = "none"
    sharding: str = "ddp"
    tp: int = 1
    pp: int = 1
    cp: int = 1
    ep: int = 1
    vpp: int = 1
    etp: int | None = None  # None: as tp
    dp_replicate: int = 1
    recompute_layers: int | None = None  # None: all

    @staticmethod
    def of(keys: Mapping[str, object]) -> Layout:
        """Make a layout from the sizes among some settings, skipping any that is not a number."""
        sizes: dict[str, Any] = {k: keys[k] for k in SIZE_KEYS if isinstance(keys.get(k), int)}
        return Layout(**sizes)

    @property
    def sizes(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in AXIS_NAMES}

    @property
    def used_axes(self) -> dict[str, int]:
        """The sizes above 1. Empty for plain data parallelism."""
        return {name: size for name, size in self.sizes.items() if size > 1}

    @property
    def shown_sizes(self) -> dict[str, int]:
        sizes = self.sizes
        return {a.name: sizes[a.name] for a in AXES if a.shown_at_one or sizes[a.name] > 1}

    @property
    def replica_sizes(self) -> dict[str, int]:
        """The factors of `replica_gpus`."""
        return {name: size for name, size in self.shown_sizes.items() if name in REPLICA_AXES}

    @property
    def replica_gpus(self) -> int:
        """The GPUs that work on the same samples."""
        return prod(_replica_factors(self))

    @property
    def sequence_gpus(self) -> int:
        """The GPUs that share one sample's tokens, under sequence parallelism."""
        return self.tp * self.cp

    @property
    def stages(self) -> int:
        """The stages of the whole pipeline, virtual ones included."""
        return self.pp * self.vpp

    @property
    def expert_tp(self) -> int:
        return self.etp or self.tp

    @property
    def expert_gpus(self) -> int:
        """The GPUs that hold one copy of the experts. The experts have a grid of their own."""
        return self.expert_tp * self.ep * self.pp

    @property
    def fewest_gpus(self) -> int:
        """The fewest GPUs that it runs on. It also runs on every multiple, and on nothing else."""
        return lcm(self.replica_gpus, self.expert_gpus) * self.dp_replicate

    def divides(self, gpus: int) -> bool:
        """Whether whole replicas fill these GPUs."""
        return gpus % self.replica_gpus == 0

    def dp(self, gpus: int) -> int:
        return gpus // self.replica_gpus

    def expert_dp(self, gpus: int) -> int:
        return gpus // self.expert_gpus

    def shard_gpus(self, gpus: int) -> int:
        """The GPUs among which ZeRO divides a dense weight's state. cp's GPUs take part."""
        return self.dp(gpus) * self.cp // self.dp_replicate

    def expert_shard_gpus(self, gpus: int) -> int:
        return self.expert_dp(gpus) // self.dp_replicate

    @property
    def product_text(self) -> str:
        """Write the sizes that divide the GPUs to give dp: `tp 2 x pp 4`."""
        return " x ".join(f"{name} {size}" for name, size in self.replica_sizes.items())

    @property
    def label(self) -> str:
        """Write the sizes for a job's name: `tp2pp1`. Empty for plain data parallelism."""
        sizes = self.shown_sizes if self.used_axes else {}
        return "".join(f"{name}{size}" for name, size in sizes.items())

    @property
    def complexity(self) -> tuple[int, ...]:
        """A sort key that puts the simplest layout first."""
        return (
            self.replica_gpus,
            *reversed(self.sizes.values()),
            CHOICES["sharding"].index(self.sharding),
            CHOICES["recompute"].index(self.recompute),
        )

    def layout_keys(self) -> dict[str, Any]:
        """The layout's keys and values, as a spec, a pin or JSON states them."""
        return {key: getattr(self, key) for key in LAYOUT_KEYS}


@dataclass(frozen=True, slots=True, kw_only=True)
class Training(Layout):
    """A spec's `training`: a layout, with the number format and the kernels that it runs."""

    precision: str = "fp32"
    optimizer: str = "adamw"
    attention: str = "eager"
    overlap: bool = True  # communication runs beside compute
    grad_precision: str | None = None  # what gradients are summed in. None: as the trainer does
    fp8_params: bool | None = None  # the layers' weights are kept and gathered in fp8

    @property
    def is_sharded(self) -> bool:
        return self.sharding.startswith("zero")

    @property
    def has_fp8_weights(self) -> bool:
        """Whether `fp8_params` takes effect, which needs fp8 and a sharded optimizer."""
        return bool(self.fp8_params) and PRECISIONS[self.precision].is_fp8 and self.is_sharded
