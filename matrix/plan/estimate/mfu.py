"""The MFU of a run that was timed, and which input to doubt when it cannot be right."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from matrix.catalog.hardware import Gpu
from matrix.catalog.models import Model
from matrix.core.precision import number_format
from matrix.plan.estimate.fitted import fitted
from matrix.plan.estimate.flops import (
    PASSES,
    forward_flops,
    recomputed_flops,
    rule_of_thumb_flops,
    sample_flops,
)
from matrix.plan.estimate.parameters import active_parameters, count_parameters
from matrix.text.problem import Problem
from matrix.text.wording import count

_RULE = "utilisation"
_FULL_FORMATS = ("fp32", "tf32")
_BELIEVABLE_MFU = 0.85  # above every published run
_LEAST_BELIEVABLE_MFU = 0.02
_SUSPICIOUSLY_LOW_MFU = 0.005
_PETAFLOPS_BELOW = 10  # a peak under this was probably typed in PFLOPS
_PARAMETERS_APART = 2  # leaving out the embeddings changes a count by less
_BITS = {"fp16": "16 bits", "bf16": "16 bits", "fp8": "8 bits", "mxfp8": "8 bits"}


class UsualMfu(NamedTuple):
    """The MFU that published runs of one kind reach."""

    kind: str
    runs: int
    lowest: float
    median: float
    highest: float


@dataclass(frozen=True, slots=True)
class TimedRun:
    """A timed run. Its owner may know only the model, the GPUs and the speed, so it is no Setup."""

    model: Model
    gpu: Gpu
    gpus: int
    precision: str  # a number format
    seq_len: int
    samples_per_s: float
    global_batch: int | None = None  # when the rate comes from a step time
    parameters: int | None = None  # the user's own count, for the 6N formula
    recompute: str = "none"

    @property
    def sample_flops(self) -> float:
        if self.parameters:
            return rule_of_thumb_flops(self.model, self.seq_len, self.parameters)
        return sample_flops(self.model, self.seq_len)

    @property
    def mfu(self) -> float:
        return self._share_of_peak(self.sample_flops)

    @property
    def hfu(self) -> float:
        """Hardware utilisation, which also counts what is recomputed."""
        repeated = recomputed_flops(self.model, self.seq_len, self.recompute)
        return self._share_of_peak(self.sample_flops + repeated)

    def problems(self) -> list[Problem]:
        if self.hfu > 1:
            name = "MFU" if self.hfu == self.mfu else "hardware utilisation"
            return [_over_the_peak(name, self.hfu, _likely_mistake(self))]
        return [Problem(_RULE, "warning", text, hint=hint) for text, hint in _doubts(self)]

    def _share_of_peak(self, flops: float) -> float:
        return self.samples_per_s * flops / (self.gpus * self.gpu.peak_flops(self.precision))


def correct(
    reported: float, assumed_gpu: Gpu, gpu: Gpu, precision: str
) -> tuple[float, list[Problem]]:
    """The true MFU, from one that a trainer computed against another GPU's 16-bit peak."""
    mfu = reported * assumed_gpu.peak_flops("fp16") / gpu.peak_flops(precision)
    peak_flag = "--gpu" if gpu.memory_mib else "--peak-tflops"
    suspect = "--precision" if precision in _FULL_FORMATS and gpu.tensor_cores else peak_flag
    hint = f"{suspect} or --assumed-gpu is probably wrong, unless --reported lacks its % sign"
    return mfu, [_over_the_peak("MFU", mfu, hint)] if mfu > 1 else []


def kinds_of_run(model: Model, gpu: Gpu, precision: str, parameters: int | None) -> list[str]:
    """Name the kinds of run that this one belongs to: on its own series of GPU, then on any."""
    parameters = parameters or count_parameters(model)
    if not model.heads:
        size = "image models"
    elif model.experts:
        size = "mixtures of experts"
    elif parameters < 1e9:
        size = "transformers under 1B"
    else:
        size = "transformers of 1B to 10B" if parameters < 1e10 else "transformers over 10B"
    numbers = _BITS.get(number_format(precision), number_format(precision))
    return [f"{size} in {numbers} on {gpus}" for gpus in (gpu.series, "any GPU")]


def usual_mfu(model: Model, gpu: Gpu, precision: str, parameters: int | None) -> UsualMfu | None:
    kinds, usual = kinds_of_run(model, gpu, precision, parameters), fitted()["mfu"]
    return next((UsualMfu(kind, **usual[kind]) for kind in kinds if kind in usual), None)


def _over_the_peak(name: str, share: float, hint: str) -> Problem:
    message = f"{name} is {share:,.0%}, which is more than the GPU's peak"
    return Problem(_RULE, "error", message, hint=hint)


def _doubts(run: TimedRun) -> Iterator[tuple[str, str]]:
    """Say what is odd about a possible but unusual MFU, and which input to check."""
    counted = active_parameters(run.model)
    usual = usual_mfu(run.model, run.gpu, run.precision, run.parameters)
    if run.parameters and not 1 / _PARAMETERS_APART < run.parameters / counted < _PARAMETERS_APART:
        yield _other_count(run), "attention is still counted from that model's layers and width"
    if_per_gpu = run.mfu * run.gpus
    if usual and run.mfu < usual.lowest / 2 and usual.lowest <= if_per_gpu <= usual.highest:
        flag = "--global-batch" if run.global_batch else "--tokens-per-s"
        hint = f"{flag} is over all GPUs; if yours is one GPU's, the MFU is {if_per_gpu:.1%}"
        yield "the MFU is under half of the lowest published one", hint
    elif run.mfu < _SUSPICIOUSLY_LOW_MFU:
        hint = "--step-time is in seconds; --global-batch and --tokens-per-s are over all GPUs"
        yield "the MFU is far below any usual one", hint


def _other_count(run: TimedRun) -> str:
    counted = active_parameters(run.model)
    which = " active ones, and only those count" if run.model.experts else ""
    return f"--params is {run.parameters:,}, but {run.model.name} has {counted:,}{which}"


def _likely_mistake(run: TimedRun) -> str:
    """Name the input that best explains an MFU above 100%, and how to correct it."""
    counted, batch, gpu = active_parameters(run.model), run.global_batch, run.gpu

    def explains(factor: float) -> bool:
        return _LEAST_BELIEVABLE_MFU < run.hfu / factor < _BELIEVABLE_MFU

    if run.parameters and run.parameters > 1.5 * counted:
        return _other_count(run)
    if not gpu.memory_mib and gpu.peak_flops(run.precision) < 1e12 * _PETAFLOPS_BELOW:
        return "--peak-tflops is in TFLOPS: 989 for an H100"
    if batch and batch % run.seq_len == 0 and explains(run.seq_len):
        samples = count(batch // run.seq_len, "sequence")
        return f"--global-batch counts sequences, not tokens: {batch:,} tokens are {samples}"
    if run.precision in _FULL_FORMATS and gpu.fp16_tflops:
        speedup = gpu.peak_flops("fp16") / gpu.peak_flops(run.precision)
        if explains(speedup):
            cure = f"in 16 bits the MFU is {run.mfu / speedup:.1%}"
            return f"--precision is probably not {run.precision}: {cure}"
    if run.mfu <= 1:
        return f"--recompute is probably not {run.recompute}: the MFU alone is {run.mfu:.1%}"
    masked_share = PASSES * forward_flops(run.model, run.seq_len).attention / 2 / run.sample_flops
    if run.model.traits.causal and explains(1 / (1 - masked_share)):
        return (
            "at this --seq-len it may be true: MFU counts masked scores, which flash kernels skip"
        )
    fewest = f"this rate needs at least {count(int(run.hfu * run.gpus) + 1, 'GPU')}"
    gpus = f"--gpus is {run.gpus:,}, but it counts those of all nodes, and {fewest}"
    if batch:
        return f"{gpus}; or --step-time is one micro batch's, not a whole optimizer step's"
    return gpus
