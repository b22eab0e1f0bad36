"""How long a step takes, and what follows from that. docs/speed.md explains the terms."""

from collections.abc import Mapping
from functools import lru_cache
from math import log2
from typing import Literal

from matrix.catalog.models import Model
from matrix.core.estimates import Speed
from matrix.core.precision import PRECISIONS
from matrix.core.setup import Setup
from matrix.plan.estimate.fitted import Constants, fitted_constants, relative_error
from matrix.plan.estimate.flops import (
    PASSES,
    forward_flops,
    layer_work,
    predicted_positions,
    sample_flops,
)
from matrix.plan.estimate.network import Network, exposed_seconds
from matrix.plan.estimate.parameters import Share, gpu_share, rank_layers, transformer_parameters
from matrix.plan.estimate.states import (
    byte_widths,
    has_sequence_parallelism,
    runtime_of,
    sharded_parameters,
)

_PRODUCTS_PER_LAYER = 4  # queries, keys and values; attention's output; feed-forward in and out
_STREAM_VISITS = 10  # two norms, each a read and a write; two residual sums, each 2 reads, 1 write
_SUM_VISITS = 3  # read a sum and its new term, write the sum
_FLASH_PASSES = 3.5  # its backward pass recomputes the scores: 7 products against the forward's 2
_SOFTMAX_GPU_FLOPS = 989e12  # an H100's peak. Faster GPUs are taken to reach the same share
_PADDED_ROWS = 64  # an expert's tokens fill tiles of 128 rows, the last one half on average
_MUON_FLOPS = 30  # a weight and row of its matrix: five Newton-Schulz rounds of three products
# Bytes moved for each parameter: its gradient is unscaled, clipped and cleared (16), and its
# weight (8) and each state (8, or 2 in 8 bits) are read and written. LAMB takes two rounds.
_UPDATE_BYTES = {"sgd": 24, "adam-8bit": 28, "adam": 40, "adamw": 40, "lamb": 56}
_ONE_STATE_BYTES = 32
# The head runs on the last pipeline rank, but in published sweeps it holds the others up by only
# about half its time; many trainers give that rank fewer layers. The rest counts as shared evenly.
_HEAD_ON_LAST_RANK = 0.5


def estimate_speed(
    setup: Setup, steps: int | None = None, price_per_gpu_hour: float | None = None
) -> Speed:
    step_s, error = step_seconds(setup), relative_error(setup)
    return speed_at(setup, step_s, steps, price_per_gpu_hour, error=error, basis="estimated")


def speed_at(
    setup: Setup,
    step_s: float,
    steps: int | None = None,
    price_per_gpu_hour: float | None = None,
    *,
    error: float = 0,
    basis: Literal["estimated", "calibrated", "measured"] = "measured",
) -> Speed:
    samples_per_s = setup.global_batch / step_s
    tokens_per_s = samples_per_s * setup.seq_len if setup.model.heads else None
    peak_flops = setup.gpus * setup.node.gpu.peak_flops(setup.as_run().training.precision)
    mfu = samples_per_s * sample_flops(setup.model, setup.seq_len) / peak_flops
    hours = gpu_hours = cost = None
    if steps is not None:
        hours = steps * step_s / 3600
        gpu_hours = hours * setup.gpus
        cost = None if price_per_gpu_hour is None else gpu_hours * price_per_gpu_hour
    return Speed(step_s, samples_per_s, tokens_per_s, mfu, hours, gpu_hours, cost, error, basis)


def step_seconds(setup: Setup, constants: Constants | None = None) -> float:
    return sum(_Step(setup.as_run(), constants).terms().values())


def step_parts(setup: Setup) -> Mapping[str, float]:
    """Seconds by term, adding up to the step. Terms that do not apply are left out."""
    return {name: seconds for name, seconds in _Step(setup.as_run()).terms().items() if seconds}


class _Step:
    """One GPU's step. Each `_s` attribute is the seconds for one unit of work."""

    def __init__(self, setup: Setup, constants: Constants | None = None) -> None:
        self.setup, self.model, self.training = setup, setup.model, setup.training
        self.constants = constants = constants or fitted_constants(setup.trainer.runtime)
        gpu, widths = setup.node.gpu, byte_widths(setup)
        precision = PRECISIONS[setup.training.precision]
        self.network = Network(setup, constants, widths)

        # Attention and the head never run in fp8.
        self.precise_flop_s = self._flop_seconds(precision.value_format, gpu.matmul_share)
        self.flop_s = self.precise_flop_s / (1 if setup.model.heads else constants.conv_efficiency)
        if precision.is_fp8:
            best_share = gpu.fp8_matmul_share or gpu.matmul_share
            self.flop_s = self._flop_seconds(precision.number_format, best_share)
            self.flop_s /= constants.mxfp8_efficiency if precision.number_format == "mxfp8" else 1
        faster_gpu = max(gpu.peak_flops(precision.value_format) / _SOFTMAX_GPU_FLOPS, 1)
        self.softmax_s = 1 / (constants.softmax_flops * faster_gpu)  # a FLOP of flash attention
        self.byte_s = constants.memory_passes / (1e9 * gpu.bandwidth_gbs)
        self.visit_s = widths.value * self.byte_s  # to read or write one value
        # To round one operand to 8 bits.
        self.rounding_s = constants.rounding_visits * self.visit_s if precision.is_fp8 else 0
        self.summing_s = _SUM_VISITS * widths.gradient * self.byte_s  # one weight's gradient

    def _flop_seconds(self, number_format: str, best_share: float) -> float:
        gpu = self.setup.node.gpu
        peak = gpu.peak_flops(number_format)
        if gpu.tensor_cores and peak > 1e12 * gpu.fp32_tflops:
            return 1 / (peak * best_share * self.constants.sustained)
        return 1 / (peak * self.constants.fp32_efficiency)

    def terms(self) -> dict[str, float]:
        """The seconds of one step on the slowest pipeline rank, by term."""
        setup, model, training = self.setup, self.model, self.training
        steps, last, head_s = setup.gradient_steps, training.pp - 1, self._head_seconds()
        dense = self._layer(has_experts=False) if model.expert_layers < model.layers else {}
        sparse = self._layer(has_experts=True) if model.expert_layers else {}
        dense_s, sparse_s = sum(dense.values()), sum(sparse.values())

        def head_seconds_of(rank: int) -> float:
            shared = (1 - _HEAD_ON_LAST_RANK) / training.pp
            return head_s * (shared + _HEAD_ON_LAST_RANK if rank == last else shared)

        # The slowest pipeline rank sets the pace.
        pace_s, rank, dense_layers, sparse_layers = max(
            (plain * dense_s + routed * sparse_s + head_seconds_of(rank), rank, plain, routed)
            for rank, plain, routed in _distinct_ranks(model, setup.stage_layers, training.pp)
        )
        pp_s = self.network.pp_seconds(pace_s)
        pace_s += pp_s
        all_ranks_s = model.layers * dense_s + model.expert_layers * (sparse_s - dense_s)
        all_ranks_s += head_s + training.pp * pp_s
        # It waits while the first micro batch passes one virtual stage of each other rank.
        bubble_s = (all_ranks_s - pace_s) / training.vpp
        # With too few micro batches to fill the pipeline, it waits again on each later round.
        bubble_s += max(all_ranks_s - steps * pace_s, 0) * (1 - 1 / training.vpp)

        share = gpu_share(setup, rank)
        return {
            name: steps * (dense_layers * dense.get(name, 0) + sparse_layers * sparse.get(name, 0))
            for name in dense or sparse
        } | {
            "head and loss": steps * head_seconds_of(rank),
            "optimizer": self._update_seconds(share),
            "pp traffic": steps * pp_s + self.network.tied_embedding_seconds(),
            "pipeline bubble": bubble_s if last else 0,
            "dp traffic": self.network.dp_seconds(share, pace_s),
            "stragglers": self.constants.straggle * log2(setup.gpus) * steps * pace_s,
        }

    def _layer(self, has_experts: bool) -> dict[str, float]:
        """One layer's seconds for one micro batch, by term."""
        setup, model, training, constants = self.setup, self.model, self.training, self.constants
        work, tp = layer_work(model, setup.seq_len, has_experts), training.tp
        tokens = setup.micro_batch * setup.seq_len / training.cp

        # First, the forward pass.
        # A product with few outputs leaves cores idle: it costs as if it had `tail_outputs` more.
        # Each of its three sides is the one summed over in one of the three passes.
        sides = _PRODUCTS_PER_LAYER * (tokens + model.hidden) + work.inner_width / tp
        tail_flops = 2 * constants.tail_outputs * sides / PASSES if model.heads else 0
        products_s = (tokens * work.flops / tp + tail_flops) * self.flop_s

        if training.attention == "flash":
            attention_s = tokens * work.flash_flops / tp * (self.precise_flop_s + self.softmax_s)
            # Under cp, the output of each further block of keys is merged into the first one's.
            merged = (training.cp - 1) * tokens * model.heads * model.value_dim / tp
            attention_s += _SUM_VISITS * merged * self.visit_s
        else:
            scores_s = constants.score_visits * work.scores * self.visit_s
            attention_s = tokens * (work.eager_flops * self.precise_flop_s + scores_s) / tp

        # tp divides the work on the residual stream only under sequence parallelism.
        stream = tokens * model.hidden / (tp if has_sequence_parallelism(setup) else 1)
        if not model.heads:  # an image model has no residual stream
            stream = 0
        inner = tokens * work.inner_width / tp
        elementwise_s = (_STREAM_VISITS * stream + inner) * self.visit_s
        elementwise_s += (_PRODUCTS_PER_LAYER * stream + inner) * self.rounding_s

        experts_s, routing_s, expert_parameters = self._experts() if has_experts else (0, 0, 0)
        elementwise_s += routing_s

        # Then all its passes.
        repeated = setup.recomputed_share
        recompute_s = repeated * (products_s + experts_s + attention_s + elementwise_s)
        if training.recompute == "selective":
            # One kind keeps the outputs of attention and of every second product.
            keeps_products = runtime_of(setup).selective == "products"
            half_s = (products_s + experts_s) / 2 + elementwise_s
            recompute_s = half_s if keeps_products else attention_s
        attention_s *= _FLASH_PASSES if training.attention == "flash" else PASSES
        summing_s = (work.parameters / tp + expert_parameters) * self.summing_s
        terms = {
            "matrix products": PASSES * products_s,
            "experts": PASSES * experts_s,
            "attention": attention_s,
            "elementwise": PASSES * elementwise_s + summing_s,
            "recompute": recompute_s,
        }
        return terms | self._waits(terms, has_experts, repeated)

    def _waits(
        self, compute: Mapping[str, float], has_experts: bool, repeated: float
    ) -> dict[str, float]:
        """What a layer's compute waits for: other GPUs, and the host that launches its kernels."""
        training, constants, network = self.training, self.constants, self.network
        compute_s, overlap = sum(compute.values()), training.overlap
        tp_s = (2 + repeated) * network.tp_seconds(has_experts)
        tp_s = exposed_seconds(tp_s, compute["matrix products"], overlap * constants.hidden_tp)
        ep_s = (2 + repeated) * network.ep_seconds() if has_experts else 0
        ep_s = exposed_seconds(ep_s, compute_s, overlap * constants.hidden_ep)
        # Keys and values always travel beside attention; on the way back, their gradients do too.
        cp_s = _wait((3 + repeated) * network.cp_seconds(), compute["attention"])

        launches = (PASSES + repeated) * (constants.expert_launches if has_experts else 1)
        if not self.model.heads:  # its layer is one product
            launches /= _PRODUCTS_PER_LAYER
        if training.sharding == "dataparallel":  # one Python process drives every GPU
            launches *= self.setup.node.gpus
        # In published runs with experts, a larger micro batch gains little once the host keeps up.
        sharpness = 4 if has_experts else 2
        host_s = _wait(launches * constants.launch_s, compute_s + tp_s + cp_s + ep_s, sharpness)
        return {
            "tp traffic": tp_s,
            "cp traffic": cp_s,
            "ep traffic": ep_s,
            "kernel launches": host_s,
        }

    def _experts(self) -> tuple[float, float, float]:
        """Give the forward seconds of the experts' products and of routing, and their weights."""
        model, training, constants = self.model, self.training, self.constants
        routed = self.network.routed_tokens()
        local = model.experts / training.ep / training.expert_tp  # the experts on one GPU
        width = 3 * model.expert_ffn
        flops = 2 * (routed + _PADDED_ROWS * local) * model.hidden * width
        # Under etp, a GPU handles its whole group's tokens, at a part of the inner width.
        copied, inner = routed * training.expert_tp * model.hidden, routed * width
        routing_s = (constants.routing_visits * copied + inner) * self.visit_s
        routing_s += (2 * copied + inner) * self.rounding_s
        products_s = flops * self.flop_s / constants.expert_efficiency
        return products_s, routing_s, local * transformer_parameters(model).expert

    def _head_seconds(self) -> float:
        setup, model, training = self.setup, self.model, self.training
        logits = predicted_positions(model, setup.seq_len) * model.vocab
        sample_s = forward_flops(model, setup.seq_len).head * self.precise_flop_s
        sample_s += self.constants.logit_visits * logits * self.visit_s
        summing_s = model.vocab * model.hidden * self.summing_s
        return (PASSES * setup.micro_batch * sample_s / training.cp + summing_s) / training.tp

    def _update_seconds(self, share: Share) -> float:
        setup, training = self.setup, self.training
        whole = share.total + share.experts
        updated = sharded_parameters(setup, share) if training.is_sharded else whole
        weight_s = _UPDATE_BYTES.get(training.optimizer, _ONE_STATE_BYTES) * self.byte_s
        if training.optimizer == "muon":
            rows = min(self.model.hidden, self.model.expert_ffn or self.model.hidden)
            weight_s += _MUON_FLOPS * rows * self.precise_flop_s
        return updated * weight_s


def _wait(other_s: float, own_s: float, sharpness: int = 2) -> float:
    """Find how long work waits for other work beside it.

    Which is slower varies by kernel, so the two take a soft maximum of their times.
    """
    return float((own_s**sharpness + other_s**sharpness) ** (1 / sharpness) - own_s)


@lru_cache(maxsize=1024)
def _distinct_ranks(
    model: Model, stage_layers: tuple[int, ...], pp: int
) -> tuple[tuple[int, int, int], ...]:
    """List one pipeline rank for each different load, with its dense and its expert layers."""
    ranks = {load: rank for rank, load in enumerate(rank_layers(model, stage_layers, pp))}
    return tuple((rank, layers - sparse, sparse) for (layers, sparse), rank in ranks.items())
