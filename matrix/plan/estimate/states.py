"""Bytes for each value, and the memory that follows the parameters: weights, gradients, state."""

from functools import lru_cache
from typing import NamedTuple

from matrix.catalog.trainers import Runtime, find_runtime
from matrix.core.precision import FP32_BYTES, GRADIENT_BYTES, PRECISIONS, Precision
from matrix.core.setup import Setup
from matrix.plan.estimate.parameters import Share, count_parameters

GIB = 2**30

_ADAM_LIKE = ("adam", "adamw", "lamb")
# Values that an optimizer keeps for a parameter, if not Adam's two. Adafactor's round to none.
_MOMENTS = {"sgd-momentum": 1, "muon": 1, "sgd": 0, "adafactor": 0}
_GATHERED_LAYERS = 2  # the one at work, and the next, prefetched


class Widths(NamedTuple):
    """Bytes for each value, given the precision, the sharding and the trainer's code."""

    value: int  # that matrix products take and give
    residual: int  # of the stream that one layer hands to the next
    precise: int  # that layer norms and powers take
    weight: int  # as the forward pass finds it
    gradient: int
    autocasts: bool  # norms, softmax and powers run in fp32, and products in half precision
    casts_weights: bool  # they reach the products in fp32, so autocast makes half copies


class States(NamedTuple):
    """The bytes on one GPU that follow from its parameters."""

    weights: float
    gradients: float
    optimizer: float
    buffers: float
    update: float  # temporaries of the optimizer's step


def runtime_of(setup: Setup) -> Runtime:
    return find_runtime(setup.trainer.runtime, setup.training.attention)


def has_sequence_parallelism(setup: Setup) -> bool:
    return setup.trainer.sequence_parallel or runtime_of(setup).sequence_parallel


def shards_gradients(setup: Setup) -> bool:
    return setup.training.sharding in ("zero2", "zero3")


def byte_widths(setup: Setup) -> Widths:
    training, post_norm = setup.training, setup.model.traits.post_norm
    widths = _widths(training.precision, runtime_of(setup), shards_gradients(setup), post_norm)
    if training.grad_precision:
        return widths._replace(gradient=GRADIENT_BYTES[training.grad_precision])
    return widths


@lru_cache(maxsize=256)
def _widths(name: str, runtime: Runtime, sharded: bool, post_norm: bool) -> Widths:
    precision = _stored_as(name, runtime)
    value = precision.activation_bytes
    casts_weights = precision.autocast and not sharded  # sharded ones arrive in half precision
    autocasts = casts_weights or (precision.autocast and runtime.autocasts_when_sharded)
    # Too few of bf16's bits are left for a long sum; fp16 has more, and scales its loss.
    sums_bf16 = precision.master_weights and precision.number_format == "bf16"
    return Widths(
        value=value,
        # The stream starts in the embedding's precision, unless it passes through the norms.
        residual=FP32_BYTES if casts_weights or (autocasts and post_norm) else value,
        precise=FP32_BYTES if autocasts else value,
        weight=FP32_BYTES if casts_weights else value,
        gradient=runtime.bf16_gradient_bytes if sums_bf16 else precision.weight_bytes,
        autocasts=autocasts,
        casts_weights=casts_weights,
    )


def _stored_as(name: str, runtime: Runtime) -> Precision:
    return PRECISIONS[runtime.fp8_states if PRECISIONS[name].is_fp8 else name]


def sharded_parameters(setup: Setup, share: Share) -> float:
    """One GPU's shard. The experts have a grid of their own, with fewer GPUs to shard among."""
    training, gpus = setup.training, setup.gpus
    dense, experts = training.shard_gpus(gpus), training.expert_shard_gpus(gpus)
    return share.total / max(dense, 1) + share.experts / max(experts, 1)


def checkpoint_gib(setup: Setup) -> float:
    """The size of one checkpoint: the weights, their fp32 master copy and the optimizer's state."""
    precision = _stored_as(setup.training.precision, runtime_of(setup))
    optimizer = setup.training.optimizer
    master_bytes = FP32_BYTES if precision.master_weights else 0
    moment_bytes = 1 if optimizer == "adam-8bit" else master_bytes or precision.weight_bytes
    each = precision.weight_bytes + master_bytes + _MOMENTS.get(optimizer, 2) * moment_bytes
    return count_parameters(setup.model) * each / GIB


def model_states(setup: Setup, share: Share) -> States:
    training, runtime, widths = setup.training, runtime_of(setup), byte_widths(setup)
    precision, optimizer = _stored_as(training.precision, runtime), training.optimizer
    has_master, adam_like = precision.master_weights, optimizer in _ADAM_LIKE
    whole, shard = share.total + share.experts, sharded_parameters(setup, share)
    has_shards = training.shard_gpus(setup.gpus) > 1

    state_bytes = FP32_BYTES if has_master else precision.weight_bytes
    # Muon leaves the embedding and the head to Adam.
    moments = _MOMENTS.get(optimizer, 2) + (share.outer / whole if optimizer == "muon" else 0)
    optimizer_bytes = moments * (1 if optimizer == "adam-8bit" else state_bytes)
    optimizer_bytes += FP32_BYTES if has_master else 0
    optimizer_bytes += FP32_BYTES * runtime.scratch_copies if adam_like else 0
    if has_master:  # such optimizers are fused, but take their gradients in fp32
        update_bytes = FP32_BYTES if widths.gradient < FP32_BYTES else 0
    else:
        update_bytes = runtime.update_copies * state_bytes if adam_like else 0

    # PyTorch's pipelines leave weights gathered, and gradients whole, until the last micro batch.
    stays_whole = setup.trainer.torch_pipelining and training.pp > 1 and has_shards
    weights = precision.weight_bytes * whole
    if training.sharding == "zero3":
        weights = precision.weight_bytes * shard + (widths.value * whole if stays_whole else 0)
    elif training.sharding == "zero2" and not has_master and has_shards:
        weights = precision.weight_bytes * shard + widths.value * whole  # gathered for the step
    # With fp8_params, the 8-bit weights and their transposes take the place of those in bf16.
    has_fp8_copies = PRECISIONS[training.precision].is_fp8 and not training.has_fp8_weights
    if has_fp8_copies and training.sharding != "zero3":
        weights += runtime.fp8_weight_bytes * (whole - share.outer)

    optimized = shard if training.is_sharded else whole
    with_gradients = shard if shards_gradients(setup) and not stays_whole else whole
    return States(
        weights=weights,
        gradients=widths.gradient * with_gradients,
        optimizer=optimizer_bytes * optimized,
        buffers=_buffers(setup, share, stays_whole) if shares_weights(setup) else 0,
        update=update_bytes * optimized,
    )


def shares_weights(setup: Setup) -> bool:
    """Whether other GPUs hold the same weights, so that gradients are reduced."""
    return setup.training.cp > 1 or setup.dp > 1


def _buffers(setup: Setup, share: Share, stays_whole: bool) -> float:
    runtime, widths = runtime_of(setup), byte_widths(setup)
    buckets = runtime.bucket_gib * GIB
    if not shards_gradients(setup):
        return buckets + runtime.bucket_copies * widths.gradient * (share.total + share.experts)
    reducing = widths.gradient * share.layer
    if setup.training.sharding == "zero2" or stays_whole:
        return buckets + reducing
    gathered = widths.value * (share.outer + _GATHERED_LAYERS * share.layer)
    return buckets + reducing + gathered
