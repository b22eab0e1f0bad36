"""What published runs say about speed: the constants, and how far an estimate can be trusted.

Each constant's default is a first guess; benchmarks/speed_fit.py refines them into fitted.json.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from matrix.core.precision import PRECISIONS
from matrix.core.setup import Setup

FITTED_FILE = Path(__file__).with_name("fitted.json")
DENSE = "dense models"


@dataclass(frozen=True, slots=True)
class Constants:
    sustained: float = 0.9  # a large product's rate in training, over the GPU's best benchmark
    fp32_efficiency: float = 0.85  # the same without tensor cores, over the peak
    conv_efficiency: float = 0.7  # a convolution's rate, over that of a large product
    expert_efficiency: float = 0.8  # and that of the experts' grouped products
    mxfp8_efficiency: float = 0.9  # a product's rate with scales by block, over that with one
    tail_outputs: float = 5e5  # a product with this many outputs runs at half that rate
    score_visits: float = 6.0  # reads and writes of each eager attention score, in one pass
    logit_visits: float = 3.0  # and of each logit
    routing_visits: float = 6.0  # of a token's copy for an expert: permuted, sorted, and back
    rounding_visits: float = 1.0  # of a product's operands, as they are rounded to 8 bits
    expert_launches: float = 3.0  # the kernels of a layer with experts, over a dense layer's
    link_efficiency: float = 0.7  # a collective's bandwidth, over that of its slowest link
    hop_s: float = 3e-6  # a collective's latency, for each rank in its ring
    overlap: float = 0.7  # share of gradient, weight and pipeline traffic that compute can hide
    straggle: float = 0.005  # wait for the slowest GPU, as a share of compute per doubling of GPUs

    # The rest differ between runtimes.
    memory_passes: float = 1.5  # time of memory-bound work, over its least at full bandwidth
    launch_s: float = 5e-4  # the host's time to launch one pass of one layer
    # Flash attention's softmax takes time besides its products: as if they also ran at this rate.
    # Assumed: FlashAttention-2's best on an H100 (arXiv:2307.08691) implies 620e12, and usual
    # lengths and older kernels reach less.
    softmax_flops: float = 400e12
    hidden_tp: float = 0  # share of tp traffic that `overlap` hides behind the products
    hidden_ep: float = 0  # and of the experts' traffic


@cache
def fitted() -> Mapping[str, Any]:
    """What the fitting script wrote: the constants, their error, and what published runs reach."""
    data: Mapping[str, Any] = json.loads(FITTED_FILE.read_bytes())
    return data


@cache
def fitted_constants(runtime: str) -> Constants:
    own = fitted()["runtimes"].get(runtime.removesuffix("-sp"), {})
    return Constants(**fitted()["constants"] | own)


def kind_of_job(setup: Setup) -> str:
    """Name a job's kind. Jobs of one kind are estimated about equally well."""
    if setup.model.experts:
        return "mixtures of experts"
    return f"{DENSE} in fp8" if PRECISIONS[setup.training.precision].is_fp8 else DENSE


def _untested_part(setup: Setup) -> str:
    """The job's GPU or its model family, if few sources have run this kind of job with it."""
    tested = fitted()["ranges"][kind_of_job(setup)]
    if setup.node.gpu.series not in tested["gpus"]:
        return setup.node.gpu.series
    return "" if setup.model.family in tested["families"] else setup.model.family


def relative_error(setup: Setup) -> float:
    """Give the error that holds three published runs of this kind in four."""
    ranges = fitted()["ranges"]
    # Assumed, since by definition no run measures it: an untested part adds a dense model's range.
    untested = ranges[DENSE]["error"] if _untested_part(setup) else 0
    return float(ranges[kind_of_job(setup)]["error"] + untested)


def range_words(setup: Setup) -> str:
    """Write an estimate's range, and why it is that wide: `40% for mixtures of experts`."""
    words, untested = f"{relative_error(setup):.0%} for {kind_of_job(setup)}", _untested_part(setup)
    return f"{words} ({untested} has few published runs)" if untested else words
