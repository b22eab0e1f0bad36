"""The one type between the solver, the validator and everything after them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from matrix.catalog.hardware import NodeType
from matrix.catalog.trainers import Trainer
from matrix.core.batch import Split
from matrix.core.estimates import Memory, Speed
from matrix.core.layout import REFINEMENTS, STORAGE_KEYS, Training
from matrix.core.point import Point
from matrix.core.schedule import JobSchedule
from matrix.core.setup import Setup
from matrix.text.numbers import Rate


@dataclass(frozen=True, slots=True)
class Job:
    """A training job whose batch is known, solved from a spec or read from a CI file."""

    name: str
    setup: Setup
    phase: str  # empty when unknown
    lr: Rate | None  # the learning rate that the optimizer really uses
    variables: Mapping[str, str] = field(default_factory=dict)  # as the job receives them
    states_seq_len: bool = False  # otherwise the setup has the model's usual length, or 0
    steps: int | None = None
    memory: Memory | None = None
    speed: Speed | None = None
    run: str = ""  # shared by the phases that continue one checkpoint
    run_nodes: int = 0  # the run's node count; a phase may have another
    sweep: str = ""  # a label for its run's point in the sweep, if there is one
    needs: str | None = None  # the job of the phase before
    time_limit_min: int | None = None
    continues: bool = False  # with the optimizer state and step count of the phase before
    init_from: str | None = None  # a checkpoint whose weights it starts from
    first_step: int = 0  # the trainer's step count when it starts
    samples_before: int = 0  # that the phases which it continues have read
    previous: Job | None = field(default=None, repr=False, compare=False)  # the one it continues
    has_new_data: bool = False  # its command names other data than that job's
    schedule: JobSchedule | None = None  # None: the trainer's own, or that of the user's flags
    is_trial: bool = False  # a short job that measures speed, and so logs every step
    restarts: int = 0  # further attempts that it may take
    attempts: int | None = None  # that it is expected to take, if it restarts and has an estimate
    save_steps: int | None = None  # between checkpoints, if it is told to save at an interval
    keep_checkpoints: int | None = None  # None: as many as the trainer keeps by itself
    checkpoints_kept: int | None = None  # that it leaves on disk, where that is known
    checkpoint_gib: float | None = None  # the size of one
    save_s: int | None = None  # how long before its time limit it is told to save
    point: Point = field(default_factory=dict)  # each swept key, and its value here

    @property
    def trainer(self) -> Trainer:
        return self.setup.trainer

    @property
    def training(self) -> Training:
        return self.setup.training

    @property
    def node_type(self) -> str:
        return self.setup.node.name

    @property
    def nodes(self) -> int:
        return self.setup.nodes

    @property
    def gpus_per_node(self) -> int:
        return self.setup.node.gpus

    @property
    def gpus(self) -> int:
        return self.setup.gpus

    @property
    def micro_batch(self) -> int:
        return self.setup.micro_batch

    @property
    def gradient_steps(self) -> int:
        return self.setup.gradient_steps

    @property
    def node(self) -> NodeType | None:
        return self.setup.node if self.setup.knows_gpu else None

    @property
    def seq_len(self) -> int | None:
        return self.setup.seq_len if self.states_seq_len else None

    @property
    def tp(self) -> int:
        return self.training.tp

    @property
    def pp(self) -> int:
        return self.training.pp

    @property
    def cp(self) -> int:
        return self.training.cp

    @property
    def ep(self) -> int:
        return self.training.ep

    @property
    def vpp(self) -> int:
        return self.training.vpp

    @property
    def dp(self) -> int:
        return self.setup.dp

    @property
    def last_step(self) -> int | None:
        """The trainer's step count when it ends."""
        return self.steps and self.first_step + self.steps

    @property
    def last_sample(self) -> int:
        return self.samples_before + (self.steps or 0) * self.global_batch

    def learning_rate_at(self, steps_done: int) -> float | None:
        """The learning rate when the trainer has counted these steps. None without a schedule."""
        if not (self.schedule and self.lr):
            return None
        return self.schedule.learning_rate(float(self.lr.value), steps_done)

    @property
    def split(self) -> Split:
        return self.setup.split

    @property
    def per_gpu_batch(self) -> int:
        return self.setup.per_gpu_batch

    @property
    def global_batch(self) -> int:
        return self.setup.global_batch

    def to_json(self) -> dict[str, object]:
        return {
            "name": self.name,
            "node_type": self.node_type or None,
            "nodes": self.nodes,
            "gpus_per_node": self.gpus_per_node,
            "phase": self.phase or None,
            "global_batch": self.global_batch,
            "per_gpu_batch": self.per_gpu_batch,
            "micro_batch": self.micro_batch,
            "gradient_steps": self.gradient_steps,
            "lr": self.lr and self.lr.text,
            **self.training.sizes,
            "dp": self.dp,
            **{
                key: getattr(self.training, key) for key in (*REFINEMENTS, *STORAGE_KEYS, "overlap")
            },
            "sharding": self.training.sharding,
            "recompute": self.training.recompute,
            "sweep": dict(self.point),
            "last_step": self.last_step,
            "schedule": str(self.schedule.given) if self.schedule else None,
            "checkpoint_gib": self.checkpoint_gib and round(self.checkpoint_gib, 3),
            "checkpoints_kept": self.checkpoints_kept,
            "restarts": self.restarts,
            "attempts": self.attempts,
            "variables": dict(self.variables),
            "memory": self.memory and self.memory.to_json(),
            "speed": self.speed and self.speed.to_json(),
        }
