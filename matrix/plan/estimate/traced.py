"""A memory estimate whose activations come from a trace of the real model."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from matrix.core.estimates import Memory
from matrix.core.layout import Training
from matrix.core.precision import PRECISIONS
from matrix.core.setup import Setup
from matrix.plan.estimate.memory import keeps_gradients, memory_at_peak, moment_builder
from matrix.plan.estimate.states import byte_widths, model_states
from matrix.text.limits import MAX_CONFIG_NESTING, MAX_TRACED_LAYERS
from matrix.text.problem import input_error
from matrix.text.wording import quoted

if TYPE_CHECKING:
    from matrix.plan.estimate.tracer import Trace

_SPAN = 64  # samples between the two traces; a wide span gets past the fixed temporaries
# Keys through which a config could make transformers fetch or run other code.
_CODE_KEYS = ("auto_map", "_implementation", "quantization_config", "custom_pipelines")


@dataclass
class TracedEstimator:
    """Estimates for one config at one length. The states and the overheads stay formulas."""

    config: Mapping[str, Any]
    samples: int  # the micro batch at which it is exact
    _traces: dict[bool, tuple[Trace, Trace]] = field(default_factory=dict)

    def __call__(self, setup: Setup) -> Memory:
        setup = setup.as_run()
        near, far = self._trace(setup)
        states = model_states(setup, near.share)
        saved = (far.saved - near.saved) / _SPAN

        at = moment_builder(setup, states)
        moments = [at(states.gradients, states.update)]
        held = states.gradients * keeps_gradients(setup)
        peaks = [(near.peak_without_gradients, far.peak_without_gradients, held)]
        if not held:  # they appear as activations are freed, and the trace has seen when
            peaks.append((near.peak, far.peak, 0))
        for at_near, at_far, gradients in peaks:
            slope = (at_far - at_near) / _SPAN
            fixed, kept = at_near - slope * self.samples, min(saved, slope)
            moments.append(at(gradients, fixed, activations=kept, temporaries=slope - kept))
        return replace(memory_at_peak(setup, moments), basis="traced")

    @property
    def parameters(self) -> int:
        """The model's parameters, which are known after the first estimate."""
        return int(next(iter(self._traces.values()))[0].share.total)

    def _trace(self, setup: Setup) -> tuple[Trace, Trace]:
        """Trace the model at two micro batches. Only a change in the weights' width needs more."""
        casts_weights = byte_widths(setup).casts_weights
        if casts_weights not in self._traces:
            near, far = (trace(self.config, setup, self.samples + more) for more in (0, _SPAN))
            self._traces[casts_weights] = near, far
        return self._traces[casts_weights]


def check_traceable(training: Training) -> None:
    untraced = {
        "tp, pp, cp or ep": training.used_axes,
        "dataparallel": training.sharding == "dataparallel",
        "fp8": PRECISIONS[training.precision].is_fp8,
        "selective recompute": training.recompute == "selective",
        "recompute_layers": training.recompute_layers,
    }
    if what := next((what for what, is_used in untraced.items() if is_used), None):
        raise input_error(f"a trace cannot follow {what}", hint="change that, or leave out --trace")


def trace(config: Mapping[str, Any], setup: Setup, micro_batch: int) -> Trace:
    """Trace one training step. Raises InputError for a model that cannot be traced."""
    settings = _harmless(config)
    os.environ["HF_HUB_OFFLINE"] = "1"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            from matrix.plan.estimate.tracer import trace_step
        except ImportError as error:
            hint = 'install the extra: pip install ".[trace]" in a clone'
            message = f"a trace needs torch and transformers 5 ({error})"
            raise input_error(message, hint=hint, rule="usage") from None
        try:
            return trace_step(settings, setup, micro_batch)
        except Exception as error:  # a model's own code may raise anything at an odd config
            reason = (str(error).strip() or type(error).__name__).splitlines()[0][:200]
            message = f"cannot trace {quoted(config['model_type'])}: {reason}"
            raise input_error(message, rule="trace") from None


def _harmless(config: Mapping[str, Any], depth: int = 0) -> dict[str, Any]:
    """The config without its hooks for code, checked for a size that a trace can finish."""
    if depth > MAX_CONFIG_NESTING:
        message = f"the config nests deeper than the limit of {MAX_CONFIG_NESTING}"
        raise input_error(message, rule="limit")
    settings = {}
    for key, value in config.items():
        if key.endswith(("layer", "layers")) and type(value) is int and value > MAX_TRACED_LAYERS:
            message = f"{quoted(key)} is over a trace's limit of {MAX_TRACED_LAYERS}"
            raise input_error(message, rule="limit")
        if not any(word in key for word in _CODE_KEYS):
            settings[key] = _harmless(value, depth + 1) if isinstance(value, dict) else value
    return settings
