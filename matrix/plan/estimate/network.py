"""Seconds that GPUs spend exchanging values, and how much of that compute waits for.

Ranks are placed as Megatron places them: tp innermost, then cp, dp and pp. The experts have a
grid of their own on the same GPUs: etp, then ep, their dp, and pp.
"""

from matrix.catalog.hardware import PCIE_GBS
from matrix.core.setup import Setup
from matrix.plan.estimate.fitted import Constants
from matrix.plan.estimate.flops import PASSES
from matrix.plan.estimate.parameters import Share
from matrix.plan.estimate.states import Widths, shards_gradients


def exposed_seconds(traffic_s: float, compute_s: float, hidden_share: float) -> float:
    """The seconds of traffic that the compute beside it does not hide."""
    return traffic_s - hidden_share * min(traffic_s, compute_s)


class Network:
    """Times each kind of traffic of one setup, in seconds on one GPU."""

    def __init__(self, setup: Setup, constants: Constants, widths: Widths) -> None:
        self.setup, self.model, self.training = setup, setup.model, setup.training
        self.constants, self.widths = constants, widths
        self.tokens = setup.micro_batch * setup.seq_len / setup.training.cp
        self.token_bytes = setup.model.hidden * widths.value

    def routed_tokens(self) -> float:
        """The copies of its tokens that one GPU sends to experts, and gets back."""
        return self.tokens * self.model.top_k / self.training.tp

    def tp_seconds(self, has_experts: bool) -> float:
        """Time the all-reduces of one pass of one layer: after attention, and feed-forward."""
        all_reduces = 1 if has_experts and not self.model.shared_expert_ffn else 2
        return all_reduces * 2 * self._ring(self.tokens * self.token_bytes, self.training.tp)

    def cp_seconds(self) -> float:
        """Time the ring that passes each GPU's keys and values on, in one layer's forward pass."""
        model, training = self.model, self.training
        if training.cp == 1:
            return 0
        width = max(model.kv_heads / training.tp, 1) * (model.head_dim + model.value_dim)
        block_bytes = self.tokens * width * self.widths.value
        return (training.cp - 1) * self._send(block_bytes, self._link_gbs(training.sequence_gpus))

    def ep_seconds(self) -> float:
        """Time the trip of each token to its experts' GPUs and back, in one pass of one layer."""
        ep, etp, node = self.training.ep, self.training.expert_tp, self.setup.node
        routed_bytes = self.routed_tokens() * self.token_bytes
        # An all-to-all uses both kinds of link at once, so the slower part sets its time.
        near_ranks = min(max(node.domain_gpus // etp, 1), ep)
        near_s = (near_ranks - 1) * self._send(routed_bytes / ep, node.intra_node_gbs, hops=0)
        far_s = (ep - near_ranks) * self._send(routed_bytes / ep, self._link_gbs(etp * ep), hops=0)
        all_to_all_s = max(near_s, far_s) + (ep - 1) * self.constants.hop_s
        return 2 * (all_to_all_s + self._ring(etp * routed_bytes, etp))

    def pp_seconds(self, micro_batch_s: float) -> float:
        """Time one micro batch's sends between stages: a slice forward, and its gradient back."""
        training = self.training
        if training.pp == 1:
            return 0
        slice_bytes = self.tokens * self.token_bytes / training.tp
        send_s = self._send(slice_bytes, self._link_gbs(self.setup.gpus))
        # Plain 1F1B has nothing else to do meanwhile; with virtual stages another one can run.
        hidden_share = self.constants.overlap if training.vpp > 1 else 0
        return exposed_seconds(2 * training.vpp * send_s, micro_batch_s, hidden_share)

    def tied_embedding_seconds(self) -> float:
        """Time the sum, once a step, of the gradients that a pipeline's two ends share."""
        model = self.model
        if self.training.pp == 1 or not model.tied or model.head != "lm":
            return 0
        size_bytes = model.vocab * model.hidden / self.training.tp * self.widths.gradient
        return self._send(size_bytes, self._link_gbs(self.setup.gpus))

    def dp_seconds(self, share: Share, micro_batch_s: float) -> float:
        """Time a whole step's traffic of gradients and weights, less what compute hides."""
        training, gpus, steps = self.training, self.setup.gpus, self.setup.gradient_steps
        # Sharded gradients travel layer by layer; whole ones in a few large buckets.
        messages = max(share.layers, 1) if shards_gradients(self.setup) else 1
        grids = [(share.total, training.shard_gpus(gpus), training.tp)]
        if share.experts:
            stride = training.expert_gpus // training.pp
            grids.append((share.experts, training.expert_shard_gpus(gpus), stride))
        reduce_s = gather_s = copies_s = 0.0
        for parameters, ranks, stride in grids:
            gradient_bytes = self.widths.gradient * parameters
            reduce_s += self._ring(gradient_bytes, ranks, stride, messages)
            gather_s += self._ring(self.widths.value * parameters, ranks, stride, messages)
            # The copies of a shard add up their gradients.
            shard_bytes = gradient_bytes / max(ranks, 1)
            copies_s += 2 * self._ring(shard_bytes, training.dp_replicate, stride * ranks)

        # A virtual stage's traffic runs beside the next, which takes pp micro batches at a time.
        forward_s = micro_batch_s / PASSES * max(training.pp * (1 - 1 / training.vpp), 1)
        hidden_share = training.overlap * self.constants.overlap

        def backward(traffic_s: float) -> float:
            return exposed_seconds(traffic_s + copies_s, (PASSES - 1) * forward_s, hidden_share)

        forward_gather_s = exposed_seconds(gather_s, forward_s, hidden_share)
        if training.sharding == "ddp":  # one all-reduce, during the last backward pass
            return backward(2 * reduce_s)
        if training.sharding == "dataparallel":  # weights go out and gradients back, each time
            return steps * 2 * reduce_s
        # Reduce once, then gather the updated weights. A pipeline keeps both whole in its step.
        if training.sharding == "zero1" or training.pp > 1:
            return backward(reduce_s) + forward_gather_s
        if training.sharding == "zero2":  # no GPU keeps whole gradients: each micro batch reduces
            return steps * backward(reduce_s) + forward_gather_s
        # Under zero3 none keeps whole weights either, so each pass gathers them too.
        return steps * (backward(gather_s + reduce_s) + forward_gather_s)

    def _ring(self, size_bytes: float, ranks: int, stride: int = 1, parts: int = 1) -> float:
        """One all-gather or reduce-scatter among GPUs `stride` apart. An all-reduce is two."""
        if ranks <= 1:
            return 0
        # A ring leaves a domain through the NICs of all its GPUs there.
        nics = max(max(self.setup.node.domain_gpus, self.setup.node.gpus) / stride, 1)
        link_gbs = self._link_gbs(ranks * stride, nics)
        return (ranks - 1) * self._send(size_bytes / ranks, link_gbs, hops=parts)

    def _send(self, size_bytes: float, link_gbs: float, hops: int = 1) -> float:
        constants = self.constants
        return size_bytes / (1e9 * link_gbs * constants.link_efficiency) + hops * constants.hop_s

    def _link_gbs(self, span: int, nics: float = 1) -> float:
        """The slowest link in a group that reaches over `span` neighbouring GPUs."""
        node = self.setup.node
        link_gbs = node.intra_node_gbs
        if span > node.domain_gpus:
            if node.domain_gpus < node.gpus:
                link_gbs = min(link_gbs, PCIE_GBS)
            if span > node.gpus:
                link_gbs = min(link_gbs, nics * node.inter_node_gbit / 8 / node.gpus)
        return link_gbs
