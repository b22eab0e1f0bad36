"""What one sample leaves behind for the backward pass, in bytes on one GPU."""

from collections import Counter
from typing import NamedTuple

from matrix.catalog.convnets import convnet_layers
from matrix.core.precision import FP32_BYTES, HALF_BYTES, PRECISIONS
from matrix.core.setup import Setup
from matrix.plan.estimate.flops import predicted_positions
from matrix.plan.estimate.parameters import Share
from matrix.plan.estimate.states import byte_widths, has_sequence_parallelism, runtime_of

_GELU_IN_STEPS = ("gelu_new", "gelu_fast", "gelu_python")  # Hugging Face's names
_INDEX_BYTES = 8  # PyTorch's max pooling remembers each winner as an int64
# In units of an image model's largest tensor.
_REBUILT_BLOCK = 6  # under recompute: its three outputs and their gradients
_WORKSPACE = 2  # a convolution's input and output, in the layout that its kernel wants


class Layer(NamedTuple):
    saved: float  # apart from the scores
    scores: float
    working: float  # alive only while this layer is differentiated


class Activations:
    """The bytes that one sample leaves in each part of a transformer."""

    def __init__(self, setup: Setup) -> None:
        self.setup, self.model, self.training = setup, setup.model, setup.training
        self.traits, self.runtime = setup.model.traits, runtime_of(setup)
        self.widths = byte_widths(setup)
        self.tp = tp = setup.training.tp
        self.tokens = setup.seq_len / setup.training.cp
        # Outside the products that tp splits, each of its GPUs has all tokens, or a share of them.
        self.token_share = 1 / tp if has_sequence_parallelism(setup) else 1
        self.gathered = 1 / self.token_share if self.runtime.saves_gathered else 1
        self.residual_width = self.model.hidden * self.token_share
        self.streams = 2 if self.traits.two_streams and self.model.head == "lm" else 1
        in_fp8 = self.runtime.fp8_saves_inputs and PRECISIONS[self.training.precision].is_fp8
        self.operand = 1 if in_fp8 else self.widths.value  # bytes that a product saves of its input

    def mean_layer(self, share: Share, rank: int) -> Layer:
        """Average a rank's layers, of which only some may have experts or be recomputed."""
        training, recomputed = self.training, 1.0
        if training.recompute_layers and share.layers:
            stages = self.setup.stage_layers[rank :: training.pp]
            recomputed = sum(min(training.recompute_layers, n) for n in stages) / share.layers
        if share.expert_layers in (0, share.layers):
            return self.layer(share.expert_layers > 0, recomputed)
        dense, sparse = self.layer(False, recomputed), self.layer(True, recomputed)
        saved = dense.saved + (sparse.saved - dense.saved) * share.expert_layers / share.layers
        return Layer(saved, dense.scores, max(dense.working, sparse.working))

    def layer(self, experts: bool = False, recomputed: float = 1) -> Layer:
        """One layer. `recomputed` is the share of such layers that full recompute covers."""
        tokens, recompute = self.tokens, self.training.recompute
        if self.traits.relative_attention:
            whole = self._relative_layer()
        else:
            feed_forward = self._experts() if experts else self._feed_forward(self.model.ffn)
            whole = tokens * (self._stream(experts) + self._attention() + feed_forward)
        scores, score_gradients = self._scores()
        working = max(score_gradients, self._gathered_keys(), tokens * self._ffn_gradients(experts))

        if recompute == "none":
            return Layer(whole, scores, working)
        if recompute == "full":
            saved = recomputed * self.layer_input() + (1 - recomputed) * whole
            return Layer(saved, (1 - recomputed) * scores, whole + scores + working)
        if self.runtime.selective == "scores":
            return Layer(whole, 0, scores + working)
        return Layer(self._kept_products(experts), 0, whole + scores + working)

    def layer_input(self) -> float:
        """The tensor that one layer hands to the next."""
        return self.tokens * self.residual_width * self.widths.residual

    def embedding(self) -> float:
        model = self.model
        norm = self._norm() if self.traits.token_types else 0
        saved = self.tokens * self.residual_width * (norm + self._mask(model.dropout))
        if self.traits.relative_attention and not self.widths.autocasts:
            # The relative positions, which all layers share.
            saved += (2 * self.tokens + model.mem_len) * model.hidden * self.widths.value
        return saved

    def head(self) -> float:
        """The bytes saved between the last layer and the logits."""
        value: float = self.widths.value
        if self.traits.head_transform and self.model.head == "lm":
            per_value = self._norm() + 3 * value
        elif self.traits.post_norm:
            per_value = self.widths.residual
        else:
            per_value = self._norm() + value * self.gathered
        return self.tokens * self.residual_width * per_value

    def logits(self) -> float:
        """The bytes of the logits and their copies, while the loss is differentiated."""
        runtime, dp = self.runtime, self.setup.dp
        each = runtime.half_logit_bytes if self.widths.value == HALF_BYTES else runtime.logit_bytes
        if not self.traits.causal:  # unlike the decoders, the encoders never upcast
            each = min(each, 3 * self.widths.residual)
        if self.training.sharding == "dataparallel" and dp > 1:
            each += dp * FP32_BYTES  # GPU 0 gathers everyone's
        return self._predicted() * self.model.vocab / self.tp * each

    def _predicted(self) -> float:
        return predicted_positions(self.model, self.setup.seq_len) / self.training.cp

    # The next five give bytes for one token.

    def _stream(self, experts: bool) -> float:
        """The norms, the inputs of the products that follow them, and dropout."""
        model, traits, widths = self.model, self.traits, self.widths
        inputs: float = 2 * self.operand
        if widths.autocasts and widths.residual == FP32_BYTES:
            # Autocast makes a half copy of the input for each product that reads it.
            attention = 2 if model.mla else 1 if traits.fused_qkv else 3
            feed_forward = 2 if traits.gated else 1
            if experts:  # the router, and the shared experts
                feed_forward = 3 if model.shared_expert_ffn else 1
            inputs = (attention + feed_forward) * widths.value
        inputs *= self.gathered
        norms = (4 if model.sandwich_norm else 2) * self._norm()
        return self.residual_width * (norms + inputs + 2 * self._mask(model.dropout))

    def _attention(self) -> float:
        model, value = self.model, self.widths.value
        heads, kv_heads = model.heads / self.tp, max(model.kv_heads / self.tp, 1)
        flash = self.training.attention == "flash"
        # Queries and output; keys and values, which eager attention repeats for every query head.
        saved_heads = heads + (kv_heads if flash else heads)
        saved = saved_heads * (model.head_dim + model.value_dim) * value
        if self.operand < value:  # the output again, as the next product's input
            saved += heads * model.value_dim * self.operand
        if model.qk_norm:
            saved += (heads + kv_heads) * model.head_dim * self._norm(value)
        if mla := model.mla:
            ranks = (mla.q_rank + mla.kv_rank) * self.token_share
            saved += ranks * (self._norm(value) + self.operand)
            if flash and "mla" not in self.runtime.fused:  # values are a view, keys and all
                saved += heads * mla.nope_dim * value
        return saved

    def _feed_forward(self, width: int) -> float:
        return width / self.tp * self._nonlinearity()

    def _experts(self) -> float:
        """The experts and their router. With even routing, a GPU receives what it sends."""
        model, fused, widths = self.model, self.runtime.fused, self.widths
        # Autocast leaves grouped products alone, so they run in the precision of their weights.
        upcast = widths.weight / widths.value
        # Each of etp's GPUs takes all their tokens, through its slice of the experts.
        inputs = self.operand * self.training.expert_tp
        # The outputs are saved to be put back in order, and again to be weighted.
        outputs = sum(widths.value for kernel in ("unsort", "combine") if kernel not in fused)
        row = model.hidden * (inputs + outputs) + model.expert_ffn * self._nonlinearity()
        routed = model.top_k * self.token_share * row * upcast
        router = self.token_share * model.experts * FP32_BYTES
        return routed + router + self._feed_forward(model.shared_expert_ffn)

    def _ffn_gradients(self, experts: bool) -> float:
        model, value = self.model, self.widths.value
        if not experts:
            return 2 * model.ffn * value / self.tp
        # Each token's copies, before and after they are sent and sorted by expert.
        rows = 2 * model.hidden * self.training.expert_tp + 2 * model.expert_ffn
        return model.top_k * self.token_share * rows * value

    def _gathered_keys(self) -> float:
        """The whole sample's keys and values with their gradients, which pass through under cp."""
        if self.training.cp == 1:
            return 0
        model = self.model
        width = max(model.kv_heads / self.tp, 1) * (model.head_dim + model.value_dim)
        return 2 * self.setup.seq_len * width * self.widths.value

    def _kept_products(self, experts: bool) -> float:
        """The outputs of attention and of every second product: queries, values, gate and down."""
        model = self.model
        width = model.heads * model.head_dim + (model.heads + model.kv_heads) * model.value_dim
        width += model.shared_expert_ffn if experts else model.ffn
        # What went to the experts and back is kept too, so as not to send it again.
        sent = 2 * model.top_k * self.residual_width if experts and self.training.ep > 1 else 0
        return 2 * self.layer_input() + self.tokens * (width / self.tp + sent) * self.widths.value

    def _relative_layer(self) -> float:
        """One layer of XLNet, whose keys include its memory and which has a second stream."""
        model, tp, value, length = self.model, self.tp, self.widths.value, self.tokens
        keys = length + model.mem_len
        relative_positions = keys + length
        mask = self._mask(model.dropout)
        tokens = length + self._predicted()

        residual = tokens * self.residual_width * (2 * self._norm() + 2 * value + 2 * mask)
        memory = keys * model.hidden * value
        if self.widths.autocasts:  # a half copy for the values as well, and one of the positions
            memory += (keys + relative_positions) * model.hidden * value
        queries = 3 * length * self.streams  # with the biases of content, position and segment
        attention = (queries + tokens + 2 * keys + relative_positions) * model.hidden / tp * value
        same_segment = self.streams * length * keys * 2 * value
        feed_forward = tokens * model.ffn / tp * (self._nonlinearity() + mask)
        return residual + memory + attention + same_segment + feed_forward

    def _scores(self) -> tuple[float, float]:
        """The bytes of attention scores that a layer saves, and of their gradients at the peak."""
        model, runtime, value = self.model, self.runtime, self.widths.value
        if self.training.attention == "flash":
            return 0, 0
        upcasts = self.widths.autocasts or self.traits.fp32_softmax
        softmax = FP32_BYTES if upcasts and "softmax" not in runtime.fused else value
        mask = self._mask(model.attention_dropout)
        probabilities = value if mask or softmax != value else 0  # dropped or cast: a new tensor
        unscaled = value if "scaling" in runtime.stepwise else 0

        count = model.heads / self.tp * self.tokens * (self.setup.seq_len + model.mem_len)
        saved = softmax + mask + probabilities + unscaled
        gradients = max(2 * softmax - mask - probabilities, value)
        if self.traits.relative_attention:  # three terms and their sum, one wider before its shift
            gradients = 4 * softmax
        return count * self.streams * saved, count * gradients

    def _norm(self, input_bytes: int = 0) -> int:
        """Bytes that a norm saves for each value; by default, of the residual stream."""
        if self.traits.rms_norm and "rms_norm" not in self.runtime.fused:
            # Its input in fp32, and the unscaled result.
            return FP32_BYTES + (input_bytes or self.widths.residual)
        spelled_out = "layer_norm" in self.runtime.stepwise
        return self.widths.precise * (2 if spelled_out else 1)  # its input, and the unscaled result

    def _nonlinearity(self) -> int:
        """Bytes saved for each value of the feed-forward layer's inner width."""
        activation, runtime, value = self.model.activation, self.runtime, self.widths.value
        if self.traits.gated:
            # Gate and up, SiLU unless it is fused, and their product.
            return value * (2 if "swiglu" in runtime.fused else 3) + self.operand
        if activation == "relu":
            return value
        in_steps = activation in _GELU_IN_STEPS and "gelu" not in runtime.fused
        if in_steps or "gelu" in runtime.stepwise:
            return 2 * value + 3 * self.widths.precise
        return value + self.operand  # input and output

    def _mask(self, drops: bool) -> int:
        """Bytes that dropout saves for each value: a byte, or a float when it is spelled out."""
        if not (drops and self.runtime.dropout):
            return 0
        return self.widths.value if "dropout" in self.runtime.stepwise else 1


def image_bytes(setup: Setup) -> Layer:
    """A whole convolutional network, taken as one layer."""
    layers, value = convnet_layers(setup.model, setup.seq_len), byte_widths(setup).value
    outputs: Counter[str] = Counter()
    for layer in layers:
        outputs[layer.kind] += layer.outputs
    largest = value * max(layer.outputs for layer in layers if layer.kind != "fork")
    workspace = _WORKSPACE * largest
    values = outputs.total() - outputs["fork"]

    if runtime_of(setup).keeps_every_blob:
        gradients = outputs.total() - outputs["input"]  # each reader of a fork has its own
        scratch = outputs["max_pool"] + outputs["local_norm"]  # indices and scales
        return Layer(FP32_BYTES * (values + gradients + scratch), 0, workspace)

    if setup.training.recompute == "full":  # each block keeps its input, and one is rebuilt
        inputs = outputs["input"] + outputs["add"] + outputs["concat"]
        return Layer(value * inputs, 0, workspace + _REBUILT_BLOCK * largest)
    kept = values - outputs["add"]  # a sum is written over one of its terms
    return Layer(value * kept + _INDEX_BYTES * outputs["max_pool"], 0, workspace)
