"""What runs: the one record that constraints, estimates and measurements are about."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache

from matrix.catalog.hardware import Gpu, NodeType
from matrix.catalog.models import Model
from matrix.catalog.trainers import Trainer
from matrix.core.batch import Split
from matrix.core.layout import Training
from matrix.core.precision import PRECISIONS

# A batch and a layout can be solved and checked without these two, but nothing can be estimated.
UNKNOWN_MODEL = Model("", "", layers=0, hidden=0, heads=0, kv_heads=0, ffn=0, vocab=0, seq_len=0)
UNKNOWN_GPU = Gpu("", memory_mib=0, bandwidth_gbs=0, fp32_tflops=0)
END_LAYERS = 2  # what the embedding and the loss add to the work of a pipeline


@dataclass(frozen=True, slots=True)
class Setup:
    """A model, a trainer, some nodes, a layout and a batch split."""

    model: Model
    trainer: Trainer
    node: NodeType
    nodes: int
    training: Training
    seq_len: int  # for an image model, the side in pixels; 0 when unknown
    micro_batch: int
    gradient_steps: int = 1
    phase: str = ""  # only where the model is unknown, and nothing else tells what is trained

    @property
    def knows_model(self) -> bool:
        return self.model.layers > 0

    @property
    def knows_gpu(self) -> bool:
        return self.node.gpu.memory_mib > 0

    @property
    def can_estimate(self) -> bool:
        return self.knows_model and self.knows_gpu

    @property
    def gpus(self) -> int:
        return self.nodes * self.node.gpus

    @property
    def dp(self) -> int:
        return self.training.dp(self.gpus)

    @property
    def per_gpu_batch(self) -> int:
        return self.micro_batch * self.gradient_steps

    @property
    def global_batch(self) -> int:
        return self.per_gpu_batch * self.dp

    @property
    def split(self) -> Split:
        return Split(self.micro_batch, self.gradient_steps, self.dp, self.node.gpus)

    @property
    def has_even_stages(self) -> bool:
        return len(set(self.stage_layers)) == 1

    @property
    def stage_layers(self) -> tuple[int, ...]:
        """The layers of each virtual stage, in the model's order. Rank r holds `[r::pp]`."""
        return _stage_layers(self.model.layers, self.training.stages, self.trainer.torch_pipelining)

    @property
    def recomputed_share(self) -> float:
        """The share of the layers whose whole forward pass runs again."""
        most = self.training.recompute_layers
        if self.training.recompute != "full" or most is None:
            return float(self.training.recompute == "full")
        return sum(min(layers, most) for layers in self.stage_layers) / self.model.layers

    @property
    def falls_back_to_fp32(self) -> bool:
        """Whether it trains in fp32 although mixed precision was asked for.

        Some trainers leave mixed precision to FSDP, which a single replica does not use.
        """
        is_mixed = PRECISIONS[self.training.precision].autocast
        is_unsharded = self.gpus > 1 and self.dp == self.training.cp == 1
        return self.trainer.fp32_without_dp and is_mixed and is_unsharded

    def with_layout(self, training: Training, micro_batch: int, gradient_steps: int = 1) -> Setup:
        """A copy with another layout and batch split. `replace` is too slow for the search."""
        fixed = self.model, self.trainer, self.node, self.nodes
        return Setup(*fixed, training, self.seq_len, micro_batch, gradient_steps, self.phase)

    def as_run(self) -> Setup:
        """This setup with the precision that the trainer really uses. Estimates start from it."""
        if not self.falls_back_to_fp32:
            return self
        return replace(self, training=replace(self.training, precision="fp32"))


@lru_cache(maxsize=1024)
def _stage_layers(layers: int, stages: int, always_weighs_ends: bool) -> tuple[int, ...]:
    """Share out the layers. If they do not divide, the embedding and the loss count as layers."""
    if layers % stages == 0 and not (always_weighs_ends and layers):
        return (layers // stages,) * stages
    each, extra = divmod(layers + END_LAYERS, stages)
    sizes = [each + 1 if stage < extra else each for stage in range(stages)]
    sizes[0] -= 1  # the embedding
    sizes[-1] -= 1  # the loss
    return tuple(sizes)


def unknown_node(name: str, gpus: int) -> NodeType:
    """A node of which only the number of GPUs is known."""
    return NodeType(name, UNKNOWN_GPU, gpus)
