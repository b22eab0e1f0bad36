"""The memory of a job's fullest GPU, in closed form. docs/memory.md has the method.

The peak is the maximum over the moments of a step at which a GPU may be fullest.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from matrix.catalog.models import Model
from matrix.catalog.trainers import Trainer
from matrix.core.estimates import Memory, Verdict
from matrix.core.layout import Training
from matrix.core.precision import HALF_BYTES, PRECISIONS
from matrix.core.setup import Setup, unknown_node
from matrix.plan.estimate.activations import Activations, image_bytes
from matrix.plan.estimate.parameters import gpu_share, rank_layers, transformer_parameters
from matrix.plan.estimate.states import (
    GIB,
    States,
    byte_widths,
    model_states,
    runtime_of,
    shards_gradients,
    shares_weights,
)
from matrix.text.limits import MAX_COUNT

MARGIN = 0.08  # the least of the margins below
_COMMUNICATOR_GIB = 0.5  # NCCL's buffers, for each kind of parallelism in use
_PARTS = (
    *("weights", "gradients", "optimizer", "activations", "scores", "logits"),
    *("temporaries", "buffers", "context", "slack"),
)


class Kind(NamedTuple):
    """Jobs whose estimates are about equally good. benchmarks/memory.py prints their errors."""

    name: str
    margin: float  # of the GPU, left free: one estimate in four is lower than its peak by more
    error: float  # three estimates in four are within this


_DATA_PARALLEL = Kind("data-parallel jobs", MARGIN, 0.20)
_MODEL_PARALLEL = Kind("jobs with tp, pp or cp", 0.14, 0.25)
# Assumed, from three peaks. Uneven routing has put 10% more on the fullest GPU (Megatron-Bridge).
_EXPERTS = Kind("jobs with experts", MARGIN + 0.10, 0.35)
_UNTESTED_WIDENING = 1.5  # assumed


class Moment(NamedTuple):
    """A moment of a step, when the GPU holds `fixed_bytes` + `sample_bytes` x the micro batch."""

    fixed_bytes: float
    sample_bytes: float
    fixed: Mapping[str, float]  # the same two, by part
    per_sample: Mapping[str, float]


def kind_of(setup: Setup) -> Kind:
    if setup.model.experts:
        return _EXPERTS
    return _MODEL_PARALLEL if setup.training.replica_gpus > 1 else _DATA_PARALLEL


def untested_part(setup: Setup) -> str:
    """Name the part of a job that published peaks do not cover, if any. It widens the range."""
    if setup.node.gpu.vendor == "AMD":
        return "AMD's GPUs"
    is_fp8 = PRECISIONS[setup.training.precision].is_fp8
    return "fp8 in this trainer" if is_fp8 and runtime_of(setup).fp8_saves_inputs else ""


def estimate_memory(setup: Setup) -> Memory:
    return memory_at_peak(setup, step_moments(setup))


def fits(setup: Setup) -> bool:
    """Whether the verdict would be `fits`."""
    return setup.micro_batch <= _most_samples(setup, step_moments(setup))


def holds_state(setup: Setup) -> bool:
    """Whether the model's state alone fits. Where it does not, this is far quicker than `fits`."""
    if not setup.model.heads:
        return True
    setup = setup.as_run()
    states = model_states(setup, gpu_share(setup, rank=0))
    return states.weights + states.gradients + states.optimizer < setup.node.gpu.memory_mib * 2**20


def memory_at_peak(setup: Setup, moments: Sequence[Moment]) -> Memory:
    samples = setup.micro_batch
    peak = max(moments, key=lambda moment: moment.fixed_bytes + samples * moment.sample_bytes)
    parts = {
        name: (peak.fixed.get(name, 0) + samples * peak.per_sample.get(name, 0)) / GIB
        for name in _PARTS
    }
    total_gib = sum(parts.values())
    capacity_gib = setup.node.gpu.memory_mib / 1024
    kind, most = kind_of(setup), _most_samples(setup, moments)
    verdict: Verdict = "fits" if samples <= most else "oom" if total_gib > capacity_gib else "tight"
    return Memory(
        verdict=verdict,
        total_gib=total_gib,
        reserved_gib=total_gib - parts["context"],
        allocated_gib=total_gib - parts["context"] - parts["slack"],
        capacity_gib=capacity_gib,
        max_micro_batch=most - most % setup.trainer.micro_batch_multiple,
        parts=parts,
        margin=kind.margin,
        error=kind.error * (_UNTESTED_WIDENING if untested_part(setup) else 1),
    )


def _most_samples(setup: Setup, moments: Sequence[Moment]) -> int:
    """Find the largest micro batch that fits with the margin. Every moment is linear in it."""
    budget_bytes = (1 - kind_of(setup).margin) * setup.node.gpu.memory_mib * 2**20
    most = MAX_COUNT
    for moment in moments:
        free_bytes = budget_bytes - moment.fixed_bytes
        if free_bytes < 0:
            return 0
        if moment.sample_bytes > 0:
            most = min(most, int(free_bytes / moment.sample_bytes))
    return most


def step_moments(setup: Setup) -> tuple[Moment, ...]:
    setup = setup.as_run()
    training, steps = setup.training, setup.gradient_steps
    # Once the pipeline is full, further steps change nothing, unless each has buffers of its own.
    if training.pp == 1 or not setup.trainer.torch_pipelining:
        steps = min(steps, 2 * training.pp if training.vpp > 1 else max(training.pp, 2))
    return _step_moments(setup.model, setup.trainer, training, setup.gpus, setup.seq_len, steps)


@lru_cache(maxsize=4096)
def _step_moments(
    model: Model, trainer: Trainer, training: Training, gpus: int, seq_len: int, steps: int
) -> tuple[Moment, ...]:
    """List a step's moments. They hold for any node type and micro batch, so they are cached."""
    setup = Setup(model, trainer, unknown_node("", gpus), 1, training, seq_len, 1, steps)
    if not model.heads:
        return tuple(_image_moments(setup))
    activations, pp = Activations(setup), training.pp
    # Earlier ranks hold more micro batches, so a later one matters only for more layers, or logits.
    ranks, most = {pp - 1}, (-1, -1)
    for rank, (layers, sparse) in enumerate(rank_layers(model, setup.stage_layers, pp)):
        if layers > most[0] or sparse > most[1]:
            ranks.add(rank)
            most = layers, sparse
    return tuple(found for rank in sorted(ranks) for found in rank_moments(activations, rank))


def moment_builder(setup: Setup, states: States) -> Callable[..., Moment]:
    """A function that adds the states and the overheads to what is alive at one moment."""
    runtime, training = runtime_of(setup), setup.training
    groups = sum(n > 1 for n in (setup.dp, training.tp, training.pp, training.cp, training.ep))
    context = (runtime.context_gib + groups * _COMMUNICATOR_GIB) * GIB
    idle = runtime.idle_weight_copies * states.weights + (runtime.idle_gib * GIB if groups else 0)
    resident = {"weights": states.weights, "optimizer": states.optimizer, "buffers": states.buffers}

    def moment(gradients: float, temporaries: float, /, **per_sample: float) -> Moment:
        fixed = {**resident, "gradients": gradients, "temporaries": temporaries, "context": context}
        fixed["slack"] = idle + runtime.slack * temporaries
        per_sample["slack"] = runtime.slack * sum(per_sample.values())
        return Moment(sum(fixed.values()), sum(per_sample.values()), fixed, per_sample)

    return moment


def keeps_gradients(setup: Setup) -> bool:
    """Whether gradients sit beside all the activations, or only appear as those are freed."""
    # Sharded gradients are made on a stream of their own, which cannot reuse freed blocks.
    sharded = shards_gradients(setup) and shares_weights(setup)
    return setup.gradient_steps > 1 or runtime_of(setup).keeps_gradients or sharded


def _image_moments(setup: Setup) -> Iterator[Moment]:
    share = gpu_share(setup, rank=0)
    states, (saved, _, working) = model_states(setup, share), image_bytes(setup)
    copies = HALF_BYTES * share.total if byte_widths(setup).casts_weights else 0
    gradients = states.gradients if keeps_gradients(setup) else 0
    moment = moment_builder(setup, states)
    yield moment(gradients, copies, activations=saved, temporaries=working)
    yield moment(states.gradients, states.update)


def _in_flight(setup: Setup, rank: int) -> float:
    """The micro batches that a pipeline rank's layers hold at once, on average."""
    pp, vpp, steps = setup.training.pp, setup.training.vpp, setup.gradient_steps
    if vpp == 1:  # one forward, one backward: the first rank waits longest for its gradients
        return min(steps, pp - rank)
    # Megatron's and PyTorch's interleaved schedules, in forward passes of one virtual stage.
    warm_up = 2 * (pp - 1 - rank) + (vpp - 1) * pp
    return min(steps, (warm_up + 1) / vpp)


def rank_moments(activations: Activations, rank: int) -> Iterator[Moment]:
    """Yield the moments of one pipeline rank. Without pp, the only rank is both first and last."""
    setup, model, widths = activations.setup, activations.model, activations.widths
    training, share = setup.training, gpu_share(setup, rank)
    first, last = rank == 0, rank == training.pp - 1
    layer = activations.mean_layer(share, rank)

    table = model.vocab * model.hidden / training.tp  # the token embedding, or the output layer
    predicts = last and model.head == "lm"
    shares_table = first and predicts and model.tied  # one tensor is both

    # Copies of weights that last from the forward pass to the backward.
    copies = 0.0
    if widths.casts_weights:  # of all that products read, but for the routed experts
        looked_up = first * transformer_parameters(model).embedding / training.tp
        copies = HALF_BYTES * (share.total - looked_up + shares_table * table)
    elif model.traits.relative_attention:  # einsum transposes the output projection, each stream
        copies = widths.value * activations.streams * share.layers * model.hidden**2 / training.tp

    # The loss reads only one of the last layer's two streams, so the other is freed.
    layers = share.layers - ((activations.streams - 1) / 2 if last else 0)
    in_flight = _in_flight(setup, rank)
    saved = in_flight * (layers * layer.saved + first * activations.embedding())
    scores = in_flight * layers * layer.scores
    if setup.trainer.torch_pipelining and training.pp > 1:
        # Each stage has a buffer to receive every micro batch's input, and one for its gradient.
        buffers = setup.gradient_steps * (2 * training.vpp - first - last)
        saved += buffers * activations.layer_input()

    states = model_states(setup, share)
    moment = moment_builder(setup, states)
    made = states.gradients  # by the end of the backward pass
    kept = made if keeps_gradients(setup) else 0  # before it starts
    table_gradient = table * widths.weight

    if last:  # The loss is differentiated.
        head, logits = activations.head(), activations.logits()
        yield moment(kept, copies, activations=saved + head, scores=scores, logits=logits)

    # The backward pass enters the last layer, with the output layer's gradient behind it.
    behind = copies + predicts * table_gradient
    yield moment(kept, behind, activations=saved, scores=scores, temporaries=layer.working)

    # It reaches the first layer, with nearly every gradient made.
    yield moment(made, 0, activations=layer.saved, scores=layer.scores, temporaries=layer.working)

    # A shared table's two gradients are summed; then the optimizer steps.
    yield moment(made, max(shares_table * 2 * table_gradient, states.update))
