"""The layouts and splits that one job may take."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import lcm
from typing import Any

from matrix.core.constraints import check_parallelism, micro_batches
from matrix.core.layout import AXES, LAYOUT_KEYS, Axis, Training
from matrix.core.point import TRAINING_KEYS
from matrix.core.setup import Setup
from matrix.text.numbers import divisors
from matrix.text.problem import Problem

MOST_NODES = 4096
_MOST_STAGES = 256


@dataclass(frozen=True)
class SearchSpace:
    """All that the choice of a layout and a split depends on, so equal ones are searched once."""

    setup: Setup  # its batch, and the keys in `auto`, are yet to be chosen
    batch: int  # global; per GPU under weak scaling
    auto: tuple[str, ...] = ()
    assumed: frozenset[str] = frozenset()  # what nobody stated; see check_setup
    weak: bool = False
    in_tokens: bool = False  # the batch was typed in tokens, so advice must be too
    micro_batch: int | None = None
    max_micro_batch: int | None = None
    gradient_steps: int | None = None

    @property
    def is_bounded(self) -> bool:
        """Whether the user has given a figure for the micro batch, which beats any estimate."""
        return bool(self.micro_batch or self.max_micro_batch)

    @property
    def has_given_layout(self) -> bool:
        """Whether the user has stated a layout, and left none of it to `auto`."""
        is_stated = self.setup.training.used_axes or {"sharding", "recompute"} - self.assumed
        return bool(is_stated) and not self.auto

    def on_nodes(self, nodes: int) -> SearchSpace:
        return replace(self, setup=replace(self.setup, nodes=nodes))

    def global_batch(self, dp: int) -> int:
        return self.batch * dp if self.weak else self.batch

    @cached_property
    def options(self) -> dict[str, Sequence[Any]]:
        """The values that each key of a layout may take, simplest first."""
        setup, node, trainer = self.setup, self.setup.node, self.setup.trainer
        may_have_experts = setup.model.experts or not setup.knows_model
        offered: dict[str, Sequence[Any]] = {
            axis.name: axis.candidates(setup.nodes, node.gpus, node.domain_gpus)
            for axis in AXES
            if axis.name in trainer.parallelism and (axis.splits != "experts" or may_have_experts)
        }
        offered["sharding"] = [s for s in trainer.choices("sharding") if s != "dataparallel"]
        is_partial = setup.training.recompute_layers
        offered["recompute"] = ["full"] if is_partial else trainer.choices("recompute")
        given = {key: [value] for key, value in setup.training.layout_keys().items()}
        return given | {key: offered[key] for key in self.auto if offered.get(key)}

    def sizes_on_any_nodes(self, axis: Axis) -> Sequence[int]:
        """List the sizes that an axis may take when only the model limits it, not the GPUs."""
        setup = self.setup
        is_open = axis.name in self.auto and axis.name in setup.trainer.parallelism
        if axis.within_node or not is_open:
            return self.options[axis.name]
        return {
            "heads": divisors(setup.model.heads or 1),
            "layers": range(1, min(setup.model.layers, _MOST_STAGES) + 1),
            "tokens": divisors(max(setup.seq_len // 2, 1)),
            "experts": divisors(setup.model.experts or 1),
        }[axis.splits]

    @cached_property
    def chooses_recompute_layers(self) -> bool:
        """Whether `recompute: auto` may recompute only some layers of each stage."""
        setup = self.setup
        is_open = "recompute" in self.auto and not setup.training.recompute_layers
        is_transformer = setup.can_estimate and setup.model.heads > 0
        return is_open and is_transformer and bool(setup.trainer.setting("recompute_layers"))

    def with_least_recompute(self, training: Training) -> Training:
        """Cut full recompute down to one layer a stage, where the layers are open."""
        if training.recompute == "full" and self.chooses_recompute_layers:
            return replace(training, recompute_layers=1)
        return training

    def recomputes_only_to_fit(self, training: Training) -> bool:
        """Whether `auto` must not choose this recompute for the sake of a larger micro batch.

        With experts that trades a certain cost for fewer kernel launches, which is the least
        certain part of the estimate. Under zero2 and zero3 it saves traffic too, so it may pay.
        """
        is_chosen = "recompute" in self.auto and training.recompute == "full"
        saves_traffic = training.sharding in ("zero2", "zero3")
        return is_chosen and self.setup.model.experts > 0 and not saves_traffic

    def allows(self, setup: Setup) -> bool:
        """Whether a setup of this job differs from the spec only in what that leaves open."""
        training, keys = setup.training, set(LAYOUT_KEYS)
        if self.chooses_recompute_layers:
            keys.remove("recompute_layers")
        return (
            all(getattr(training, key) in self.options[key] for key in keys)
            and not self.fault(training)
            and setup.micro_batch in self.micro_batches(training)
            and setup.global_batch == self.global_batch(setup.dp)
        )

    @cached_property
    def simplest(self) -> Training:
        """The layout that takes the first option of every key."""
        training = next(self.mixes(self.setup.training, *self.options))
        if training.vpp > 1 and len(self.options["pp"]) > 1:  # virtual stages need a pipeline
            return replace(training, pp=self.options["pp"][1])
        return training

    def mixes(self, training: Training, *keys: str, **others: Sequence[Any]) -> Iterator[Training]:
        """Yield `training` with every combination of these keys' options and the values given."""
        values = {key: self.options[key] for key in keys} | others
        given = {key: getattr(training, key) for key in TRAINING_KEYS}
        for mix in product(*values.values()):
            yield Training(**given | dict(zip(values, mix, strict=True)))

    def problems(self, training: Training) -> list[Problem]:
        return list(check_parallelism(self.setup.with_layout(training, 1), self.assumed))

    def fault(self, training: Training, errors_only: bool = False) -> Problem | None:
        """Find what rules a layout out: an error, or a warning that another layout avoids."""
        for problem in check_parallelism(self.setup.with_layout(training, 1), self.assumed):
            if problem.severity == "error" or not (errors_only or problem in self._unavoidable):
                return problem
        return None

    @cached_property
    def _unavoidable(self) -> list[Problem]:
        """The problems of even the simplest layout, which are no reason to reject another."""
        return self.problems(self.simplest)

    def micro_batches(self, training: Training, gpus: int = 0) -> list[int]:
        """List the micro batches that give the exact global batch and obey the spec, ascending."""
        dp = training.dp(gpus or self.setup.gpus)
        per_gpu_batch, remainder = divmod(self.global_batch(dp), dp)
        sizes = [] if remainder else micro_batches(self.setup.trainer, per_gpu_batch, training)
        if self.gradient_steps:
            sizes = [size for size in sizes if size * self.gradient_steps == per_gpu_batch]
        if self.micro_batch:
            return [size for size in sizes if size == self.micro_batch]
        return [size for size in sizes if size <= (self.max_micro_batch or size)]

    def candidate(self, training: Training, micro_batch: int) -> Setup:
        """Make the setup that has this layout and micro batch, and the gradient steps to match."""
        dp = training.dp(self.setup.gpus)
        steps = self.global_batch(dp) // (dp * micro_batch)
        return self.setup.with_layout(training, micro_batch, steps)

    def gpu_counts(self, training: Training, unit: int, most_nodes: int = 0) -> Sequence[int]:
        """List the GPU counts, in multiples of `unit`, on which the layout and the batch work."""
        setup, unit = self.setup, lcm(unit, training.fewest_gpus)
        # A global batch limits the GPUs by itself, but a batch for each GPU does not.
        limits = (most_nodes, setup.trainer.max_nodes, MOST_NODES if self.weak else None)
        nodes = min(filter(None, limits), default=None)
        if self.weak and nodes:
            divides = self.micro_batches(training, unit)
            return range(unit, nodes * setup.node.gpus + 1, unit) if divides else ()
        counts = (dp * training.replica_gpus for dp in divisors(self.batch))
        return [
            gpus
            for gpus in counts
            if gpus % unit == 0
            and (not nodes or gpus <= nodes * setup.node.gpus)
            and self.micro_batches(training, gpus)
        ]
