"""The typed spec. Each `where` maps a key to its place in the file, for the solver's messages."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from matrix.catalog.hardware import NodeType
from matrix.catalog.models import Model
from matrix.catalog.trainers import Trainer
from matrix.core.point import LENGTH_KEYS, variable_key
from matrix.core.schedule import Schedule
from matrix.text.numbers import DAY, Rate
from matrix.text.problem import Location

AUTO = "auto"
BATCH_KEYS = ("global_batch", "global_batch_tokens", "per_gpu_batch")

Where = Mapping[str, Location]
TrainingKeys = Mapping[str, str | int]  # only those that the spec states; a value may be AUTO
Sweep = Mapping[str, Sequence[Any]]  # the keys that are given as lists; see matrix.core.point


class NodeGroup(NamedTuple):
    """A node type, and the counts of it to run on."""

    node: NodeType
    counts: tuple[int, ...]
    training: TrainingKeys
    variables: Mapping[str, str]
    tags: tuple[str, ...]
    partition: str | None
    account: str | None
    max_time_min: int | None
    price_per_gpu_hour: float | None
    where: Where
    sweep: Sweep = MappingProxyType({})

    @property
    def name(self) -> str:
        return self.node.name


class Scaling(NamedTuple):
    rule: str
    base_batch: int  # in samples
    in_tokens: bool = False  # it was typed in tokens


class After(NamedTuple):
    """A job that runs on a phase's last checkpoint, such as an evaluation."""

    name: str
    command: str | tuple[str, ...]  # a shell line, or words to pass on as they are
    words: tuple[str, ...]  # the command, split but not expanded
    gpus: int


@dataclass(frozen=True, slots=True)
class Phase:
    name: str
    batches: tuple[int, ...]  # in samples of seq_len
    weak: bool  # the batches are per GPU, not global
    in_tokens: bool  # they were typed in tokens, so advice must be too
    rates: tuple[Rate, ...]
    lr_scaling: Scaling | None
    seq_len: int | None  # the first, if it is swept
    steps: int | None
    tokens: int | None
    micro_batch: Mapping[str, int]  # by node type
    max_micro_batch: Mapping[str, int]
    time_limit_min: int | None
    training: TrainingKeys
    variables: Mapping[str, str]
    where: Where
    selected: bool = True  # the others still shape the names and the sweep
    continues: bool = False  # with the optimizer state and step count of the phase before
    nodes: int | None = None  # None: the run's
    args: str | None = None  # a shell line, to follow the spec's command
    init_from: str | None = None
    schedule: Schedule | None = None  # its own, or else the spec's
    has_own_schedule: bool = False
    after: tuple[After, ...] = ()
    tokens_per_parameter: Rate | None = None  # an exact decimal, as a rate is
    sweep: Sweep = field(default_factory=dict)


class Match(NamedTuple):
    """Picks jobs by some of: phase, node_type, nodes, and the keys of a sweep point."""

    values: Mapping[str, frozenset[object]]


class Pin(NamedTuple):
    match: Match
    training: TrainingKeys
    micro_batch: int | None
    time_limit_min: int | None
    where: Where


@dataclass(frozen=True, slots=True)
class Launch:
    script: str | None = "run.sub"
    command: str | tuple[str, ...] | None = None  # a shell line, or words to pass on as they are
    words: tuple[str, ...] = ()  # the command, split but not expanded
    place: Location | None = None  # of the command
    flags: bool = True  # whether the trainer's flags are added to it
    launcher: str | None = None
    setup: tuple[str, ...] = ()
    image: str | None = None
    mounts: tuple[str, ...] = ()
    deepspeed_config: Mapping[str, Any] = field(default_factory=dict)
    progress: str | None = None  # a shell command that prints the last saved step
    keep_checkpoints: int | None = None
    snapshot: bool = False  # jobs run from a copy of the repository's tracked files


@dataclass(frozen=True, slots=True)
class Policy:
    """The keys that every back end's section has, with one meaning."""

    checkpoint_root: str = "~/jobmatrix"
    restarts: int | str = 0  # or AUTO
    save_time_min: int | None = None
    hang_timeout_min: int | None = None  # None: the runner's default; 0: off
    other_restarts: str = ""  # another back end's section that sets restarts, if this one does not
    needs_time_limit: bool = False  # if the spec gives none, it comes from the estimate


@dataclass(frozen=True, slots=True)
class Slurm:
    options: tuple[str, ...] = ()
    gpu_request: str = "gpus-per-node"


@dataclass(frozen=True, slots=True)
class Local:
    counts_gpus: bool = True


@dataclass(frozen=True, slots=True)
class Kubernetes:
    image: str = ""
    namespace: str = ""  # empty: that of the user's context
    workdir: str = ""
    volumes: Mapping[str, str] = field(default_factory=dict)  # each claim's mount path
    kind: str = "job"  # or "jobset"
    queue: str = ""
    asks_for_gpus: bool = True
    node_selectors: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # by node type
    pod: Mapping[str, Any] = field(default_factory=dict)  # merged into the pod template


@dataclass(frozen=True, slots=True)
class GitHub:
    runs_on: tuple[str, ...] = ("self-hosted",)
    environment: str = ""
    secrets: tuple[str, ...] = ()  # those that the jobs get as variables


@dataclass(frozen=True, slots=True)
class GitLab:
    stage: str | None = None
    tags: tuple[str, ...] = ()
    rules: tuple[Mapping[str, Any], ...] = ()
    before_script: tuple[str, ...] = ()
    after_script: tuple[str, ...] = ()
    manual: bool = True
    queue_time_min: int = DAY
    timeout_min: int | None = None
    report: bool = False


@dataclass(frozen=True, slots=True)
class Spec:
    name: str
    path: Path | None  # None for a workload
    model: Model | None  # the first, if it is swept
    trainer: Trainer
    training: TrainingKeys
    node_types: tuple[NodeGroup, ...]
    phases: tuple[Phase, ...]
    exclude: tuple[Match, ...]
    pinned: tuple[Pin, ...]
    variables: Mapping[str, str]
    budget: int | None
    launch: Launch
    backend: str  # the one that the jobs are solved for
    policy: Policy  # from that back end's section
    slurm: Slurm
    local: Local
    kubernetes: Kubernetes
    gitlab: GitLab
    github: GitHub
    where: Where
    sweep: Sweep = field(default_factory=dict)
    variants: Mapping[str, "Variant"] = field(default_factory=dict)
    only: Mapping[str, frozenset[object]] = field(default_factory=dict)  # selects some points


class Variant(NamedTuple):
    spec: Spec  # with the variant's model, training, variables, node types and phases
    first_phase: int  # the position of the first that it changes; it shares those before


def stated(scope: Spec | NodeGroup | Phase) -> Sweep:
    """Each key of a sweep point that this part of a spec gives, with its one or several values."""
    single: dict[str, Any] = dict(scope.training)
    single |= {variable_key(name): text for name, text in scope.variables.items()}
    lists = scope.sweep
    if isinstance(scope, Spec):
        single["model"] = scope.model
    elif isinstance(scope, Phase):
        single |= {key: getattr(scope, key) for key in ("seq_len", *LENGTH_KEYS)}
        single |= {"phase_nodes": scope.nodes, "init_from": scope.init_from, "args": scope.args}
        if scope.schedule:
            single |= {f"schedule.{key}": value for key, value in asdict(scope.schedule).items()}
        lists = {**lists, "global_batch": scope.batches, "lr": scope.rates}
    return {**{key: (value,) for key, value in single.items() if value is not None}, **lists}


def plain(value: object) -> object:
    """A value as names, `exclude` and `pinned` speak of it."""
    if isinstance(value, bool):
        return str(value).lower()
    return value.name if isinstance(value, Model) else value
