"""What is asked of one job, before anything is solved."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from matrix.catalog.models import Model
from matrix.catalog.trainers import Trainer
from matrix.core.constraints import default_training
from matrix.core.layout import CHOICES, LAYOUT_KEYS
from matrix.core.point import shortened
from matrix.core.setup import UNKNOWN_MODEL, Setup
from matrix.plan.solver.space import SearchSpace
from matrix.plan.spec.types import AUTO, Launch, NodeGroup, Phase, TrainingKeys, Where
from matrix.text.numbers import Rate
from matrix.text.wording import count, slug

LONGEST_NAME = 128  # of a job; a longer sweep point gives way to a checksum
_LONGEST_RUN = 200  # it names a directory, with room for a suffix


@dataclass(frozen=True, eq=False)
class Request:
    """One job of a spec, with its place in the file and in its run."""

    model: Model | None
    trainer: Trainer
    phase: Phase
    group: NodeGroup
    nodes: int
    run_nodes: int  # which names the run; a phase may have a node count of its own
    launch: Launch  # with the phase's args in its command
    batch: int  # global; per GPU under weak scaling
    lr: Rate  # before any scaling rule
    training: TrainingKeys
    micro_batch: int | None
    time_limit_min: int | None
    where: Where
    point: Mapping[str, Any]  # each key that it or an earlier phase sweeps, and its value
    facts: Mapping[str, Any]  # what `exclude` and `pinned` are compared with
    sweep: str = ""  # the point's label in its run's name
    suffix: str = ""  # the point's label in this job's name
    parent: Request | None = None  # the phase before

    @property
    def max_micro_batch(self) -> int | None:
        return self.phase.max_micro_batch.get(self.group.name)

    @property
    def auto(self) -> tuple[str, ...]:
        """The layout keys that the solver is to choose."""
        return tuple(key for key in LAYOUT_KEYS if self.training.get(key) == AUTO)

    @property
    def run(self) -> str:
        """The name of its run, and so of its checkpoint directory."""
        parts = slug(self.group.name), str(self.run_nodes), self.sweep
        return shortened("_".join(filter(None, parts)), _LONGEST_RUN)

    @property
    def label(self) -> str:
        """How a message refers to a job that may have no name yet."""
        point = f" ({self.suffix})" if self.suffix else ""
        return f"phase {self.phase.name} on {count(self.nodes, f'{self.group.name} node')}{point}"

    @cached_property
    def space(self) -> SearchSpace:
        """The layouts and micro batches that the spec allows this job."""
        phase, node, model = self.phase, self.group.node, self.model or UNKNOWN_MODEL
        fixed: dict[str, Any] = {k: value for k, value in self.training.items() if value != AUTO}
        setup = Setup(
            model=model,
            trainer=self.trainer,
            node=node,
            nodes=self.nodes,
            training=replace(default_training(self.trainer, node.gpu), **fixed),
            seq_len=phase.seq_len or model.seq_len,
            micro_batch=1,
            phase="" if self.model else phase.name,
        )
        stated = {**fixed, "seq_len": phase.seq_len}
        return SearchSpace(
            setup=setup,
            batch=self.batch,
            auto=self.auto,
            assumed=frozenset(key for key in (*CHOICES, "seq_len") if not stated.get(key)),
            weak=phase.weak,
            in_tokens=phase.in_tokens,
            micro_batch=self.micro_batch,
            max_micro_batch=self.max_micro_batch,
        )
