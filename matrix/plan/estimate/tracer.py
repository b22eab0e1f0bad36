"""Run a Hugging Face model forward and backward on fake tensors, and count its bytes."""

import logging
import weakref
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
import transformers
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from matrix.core.precision import FP32_BYTES
from matrix.core.setup import Setup
from matrix.plan.estimate.flops import predicted_positions
from matrix.plan.estimate.parameters import Share
from matrix.plan.estimate.states import byte_widths

# CUDA's autocast runs these in fp32; the CPU's leaves them as they are.
_FP32_UNDER_AUTOCAST = {"softmax", "log_softmax", "layer_norm", "pow", "__pow__", "rsqrt", "exp"}
# PyTorch's kernel, without the mask that transformers builds when it cannot see the data.
_FLASH = "unmasked"
transformers.AttentionInterface.register(_FLASH, sdpa_attention_forward)


class Trace(NamedTuple):
    """Bytes beyond the weights, for one micro batch."""

    share: Share
    saved: int  # at the end of the forward pass
    peak: int  # with gradients, as they appear
    peak_without_gradients: int


def trace_step(settings: Mapping[str, Any], setup: Setup, micro_batch: int) -> Trace:
    """Trace a model from its config.json's `settings`. Only transformers' own classes are built."""
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    logging.getLogger("torch._subclasses.fake_tensor").setLevel(logging.CRITICAL)
    if settings["model_type"] not in transformers.CONFIG_MAPPING:
        raise ValueError("transformers has no such architecture, and remote code is never run")
    config = transformers.CONFIG_MAPPING[settings["model_type"]].from_dict(dict(settings))
    config.use_cache = False
    with FakeTensorMode(allow_non_fake_inputs=True):
        model = _build(config, setup)
        inputs = _inputs(config, setup, micro_batch)
        live = LiveBytes()
        for tensor in (*model.parameters(), *model.buffers(), *inputs.values()):
            live.ignore(tensor)
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.register_post_accumulate_grad_hook(live.count_gradient)
        autocast = torch.autocast("cpu", torch.bfloat16, enabled=byte_widths(setup).autocasts)
        with live:
            with LikeCuda(), autocast:
                loss = model(**inputs).loss
            saved = live.now
            loss.backward()
    return Trace(_share(model), saved, live.peak, live.peak_without_gradients)


def _build(config: Any, setup: Setup) -> Any:
    decodes = getattr(config, "is_decoder", False)
    if setup.model.head == "classifier":
        config.pad_token_id = getattr(config, "pad_token_id", None) or 0
        auto = transformers.AutoModelForSequenceClassification
    elif type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not decodes:
        auto = transformers.AutoModelForMaskedLM
    elif type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        auto = transformers.AutoModelForCausalLM
    else:
        raise ValueError("it is neither a causal nor a masked language model")
    model = auto.from_config(
        config,
        trust_remote_code=False,
        attn_implementation=_FLASH if setup.training.attention == "flash" else "eager",
        dtype=_dtype(setup),
    )
    if setup.training.recompute == "full":
        # The backward pass runs outside any function mode, so the rebuilt layers need their own.
        contexts = {"use_reentrant": False, "context_fn": lambda: (nullcontext(), LikeCuda())}
        model.gradient_checkpointing_enable(gradient_checkpointing_kwargs=contexts)
    return model.train()


def _dtype(setup: Setup) -> Any:
    """The type to trace in. bf16 stands in for fp16: it is as wide, and has more CPU kernels."""
    return torch.float32 if byte_widths(setup).weight == FP32_BYTES else torch.bfloat16


def _inputs(config: Any, setup: Setup, samples: int) -> dict[str, Any]:
    length = setup.seq_len
    tokens = torch.zeros(samples, length, dtype=torch.long)
    inputs = {"input_ids": tokens, "labels": tokens}
    if setup.model.head == "classifier":
        inputs["labels"] = tokens[:, 0]
    if not setup.model.traits.relative_attention:
        return inputs
    dtype = _dtype(setup)
    inputs["token_type_ids"] = tokens
    if config.mem_len:
        shape = config.n_layer, config.mem_len, samples, config.d_model
        inputs["mems"] = torch.zeros(shape, dtype=dtype)
    if setup.model.head == "lm":
        predicted = predicted_positions(setup.model, length)
        inputs["perm_mask"] = torch.zeros(samples, length, length, dtype=dtype)
        inputs["target_mapping"] = torch.zeros(samples, predicted, length, dtype=dtype)
        inputs["labels"] = torch.zeros(samples, predicted, dtype=torch.long)
    return inputs


def _share(model: Any) -> Share:
    def size(module: Any) -> int:
        return sum(parameter.numel() for parameter in module.parameters())

    stacks = [module for module in model.modules() if isinstance(module, torch.nn.ModuleList)]
    blocks = max(stacks, key=size, default=[model])
    return Share(size(model), max(map(size, blocks)), size(model) - sum(map(size, blocks)))


class LiveBytes(TorchDispatchMode):  # type: ignore[misc]
    """Counts each storage from the operation that makes it until it is freed."""

    def __init__(self) -> None:
        super().__init__()
        self.now = self.peak = self.peak_without_gradients = 0
        self.gradients = 0  # the part of `now` that parameters hold
        self._known: set[int] = set()

    def ignore(self, tensor: Any) -> None:
        self._known.add(id(tensor.untyped_storage()))

    def count_gradient(self, parameter: Any) -> None:
        self.gradients += parameter.grad.untyped_storage().nbytes()

    def __torch_dispatch__(
        self, operation: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = operation(*args, **(kwargs or {}))
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and id(tensor.untyped_storage()) not in self._known:
                self._add(tensor.untyped_storage())
        return result

    def _add(self, storage: Any) -> None:
        self._known.add(id(storage))
        self.now += storage.nbytes()
        self.peak = max(self.peak, self.now)
        self.peak_without_gradients = max(self.peak_without_gradients, self.now - self.gradients)
        weakref.finalize(storage, self._free, id(storage), storage.nbytes())

    def _free(self, key: int, size: int) -> None:
        self._known.discard(key)
        self.now -= size


class _NarrowValues(torch.autograd.Function):  # type: ignore[misc]
    """What flash attention saves under MLA. The CPU's kernel needs values as wide as the keys."""

    @staticmethod
    def forward(context: Any, *inputs: Any) -> Any:
        if torch.is_autocast_enabled("cpu"):
            inputs = tuple(tensor.to(torch.bfloat16) for tensor in inputs)
        queries, _, values = inputs
        samples, heads, length, _ = queries.shape
        output = values.new_empty(samples, length, heads, values.shape[-1]).transpose(1, 2)
        context.save_for_backward(*inputs, output)
        return output

    @staticmethod
    def backward(context: Any, _gradient: Any) -> Any:
        return tuple(torch.empty_like(tensor) for tensor in context.saved_tensors[:3])


class LikeCuda(TorchFunctionMode):  # type: ignore[misc]
    """Picks what CUDA would, where the CPU's kernels save other tensors."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if function is torch.nn.functional.dropout and kwargs["training"] and kwargs["p"]:
            return torch.native_dropout(args[0], kwargs["p"], True)[0]  # a mask of bytes
        if name.endswith("grouped_mm"):
            # Its fake kernel takes only bf16. Sending every token to one expert saves the same.
            with torch.autocast("cpu", enabled=False):
                return args[0] @ args[1][0]
        if name == "scaled_dot_product_attention":
            kwargs["dropout_p"] = 0.0  # the flash kernel keeps only a seed
            if args[0].shape[-1] != args[2].shape[-1]:
                return _NarrowValues.apply(*args[:3])
        if name in _FP32_UNDER_AUTOCAST and torch.is_autocast_enabled("cpu"):
            if name.endswith("softmax"):
                kwargs["dtype"] = torch.float32
            elif isinstance(args[0], torch.Tensor) and args[0].is_floating_point():
                args = (args[0].float(), *args[1:])
        return function(*args, **kwargs)
