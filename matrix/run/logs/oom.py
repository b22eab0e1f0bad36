"""Why a GPU ran out of memory, and what to change."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from matrix.catalog.trainers import Trainer
from matrix.core.constraints import micro_batches
from matrix.plan.measurements.key import SetupKey
from matrix.run.logs.error_formats import PYTORCH, TENSORFLOW
from matrix.run.logs.log import Finding
from matrix.text.numbers import as_size
from matrix.text.wording import count

# Published logs show 1.1 to 1.6 GiB for the CUDA context. NCCL adds more on the large GPUs, so
# only what exceeds that by a tenth of the GPU is taken for someone else's.
CONTEXT_GIB = 1.6
NOTABLE_SHARE = 0.1


def explain_oom(finding: Finding, job: SetupKey | None, trainer: Trainer | None) -> Finding:
    figures = dict(finding.figures)
    if {"capacity_gib", "free_gib", "reserved_gib"} <= figures.keys():
        used_gib = figures["capacity_gib"] - figures["free_gib"]
        figures["outside_gib"] = max(used_gib - figures["reserved_gib"], 0.0)
    cause = _cause(figures, finding.source)
    message = f"{finding.source} ran out of GPU memory"
    if "requested_gib" in figures:
        message += f" asking for {as_size(figures['requested_gib'])}"
    if finding.source == TENSORFLOW and finding.detail:
        message += f", for {finding.detail}"
    message += finding.place
    advice = [*_memory_breakdown(figures), *_advice(cause, figures, finding.source, job)]
    smaller = _smaller_micro_batch(job, trainer)
    advice.append(smaller if cause in (None, "too-big") else f"failing that, {smaller}")
    if job and (other := other_gpu(finding, job)):
        advice.append(other)
    return replace(finding, figures=figures, message=message, advice=tuple(advice), cause=cause)


def _cause(figures: Mapping[str, float], source: str) -> str | None:
    """Name the cause of running out of memory, or None if the log lacks the figures.

    Wasted memory is blamed only if it is large, and the request would have been met without it.
    """
    if not {"requested_gib", "capacity_gib", "allocated_gib"} <= figures.keys():
        return None
    short_gib = figures["requested_gib"] - figures.get("free_gib", 0)
    if "allowed_gib" in figures and short_gib <= 0:
        return "capped"
    waste_gib = {"outside": _foreign_gib(figures), "fragmentation": _idle_gib(figures, source)}
    cause = max(waste_gib, key=waste_gib.__getitem__)
    notable = waste_gib[cause] > NOTABLE_SHARE * figures["capacity_gib"]
    return cause if notable and waste_gib[cause] >= short_gib else "too-big"


def _foreign_gib(figures: Mapping[str, float]) -> float:
    """The memory that others hold: it is outside this process's allocator and CUDA context."""
    own_gib = CONTEXT_GIB
    if "process_gib" in figures and "reserved_gib" in figures:
        own_gib = min(own_gib, max(figures["process_gib"] - figures["reserved_gib"], 0))
    return figures.get("outside_gib", 0) - own_gib


def _idle_gib(figures: Mapping[str, float], source: str) -> float:
    """The memory that the allocator holds but no tensor uses.

    TensorFlow's allocator takes its whole limit at the start.
    """
    held_gib = figures.get("capacity_gib" if source == TENSORFLOW else "reserved_gib", 0)
    return held_gib - figures["allocated_gib"]


def _memory_breakdown(figures: Mapping[str, float]) -> Iterator[str]:
    if {"allocated_gib", "outside_gib"} <= figures.keys():
        yield (
            f"{as_size(figures['capacity_gib'])} = {as_size(figures['allocated_gib'])} allocated"
            f" + {as_size(max(figures['reserved_gib'] - figures['allocated_gib'], 0))} cached"
            f" + {as_size(figures['outside_gib'])} outside + {as_size(figures['free_gib'])} free"
        )
    elif {"allocated_gib", "capacity_gib"} <= figures.keys():
        allocated, capacity = as_size(figures["allocated_gib"]), as_size(figures["capacity_gib"])
        yield f"{allocated} of {capacity} was allocated"


def _advice(
    cause: str | None, figures: Mapping[str, float], source: str, job: SetupKey | None
) -> Iterator[str]:
    if cause == "outside":
        yield (
            f"{as_size(figures['outside_gib'])} was held outside this process's allocator;"
            f" a context takes about {CONTEXT_GIB} GiB at most"
        )
        yield "look in nvidia-smi for another process, or for other ranks on this GPU, and free it"
    elif cause == "fragmentation":
        yield (
            f"fragmentation: {as_size(_idle_gib(figures, source))} was reserved but unused,"
            " in pieces too small for the request"
        )
        if source == TENSORFLOW:
            yield "set TF_GPU_ALLOCATOR=cuda_malloc_async"
        else:
            yield "set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True (or max_split_size_mb:128)"
    elif cause == "capped":
        allowed = as_size(figures["allowed_gib"])
        yield f"the GPU had room, but the process was allowed only {allowed}"
        yield "raise the limit given to torch.cuda.set_per_process_memory_fraction"
    elif cause == "too-big":
        needed_gib = figures["allocated_gib"] + figures["requested_gib"]
        yield f"the model is too big at this batch: its tensors alone reached {as_size(needed_gib)}"
    if source.endswith("Caffe") and not (job and job.trainer == "nvcaffe"):
        yield "batch_size is per GPU, so more GPUs do not help; iter_size accumulates"


def other_gpu(oom: Finding, job: SetupKey) -> str:
    """How the GPU that ran out differs from the job's, if it does."""
    expected_gib = job.memory_mib / 1024
    capacity_gib = oom.figures.get("capacity_gib", expected_gib)
    # TensorFlow prints its allocator's limit, which may be any part of the GPU.
    excess_gib = capacity_gib - expected_gib
    if (abs(excess_gib) if oom.source == PYTORCH else excess_gib) <= NOTABLE_SHARE * expected_gib:
        return ""
    return f"the spec's {job.gpu} has {as_size(expected_gib)}, this GPU {as_size(capacity_gib)}"


def _smaller_micro_batch(job: SetupKey | None, trainer: Trainer | None) -> str:
    if job is None or trainer is None:
        return "lower the micro batch, with more gradient steps; see `jobmatrix fit`"
    per_gpu_batch = job.micro_batch * job.gradient_steps
    sizes = micro_batches(trainer, per_gpu_batch, job.training)
    if smaller := [n for n in sizes if n < job.micro_batch]:
        return (
            f"lower the micro batch from {job.micro_batch:,} to {smaller[-1]:,}; with"
            f" {count(per_gpu_batch // smaller[-1], 'gradient step')} the global batch"
            f" stays {job.global_batch:,}"
        )
    if job.micro_batch > trainer.micro_batch_multiple:
        return f"{trainer.name} cannot split this batch further: use more GPUs or a smaller batch"
    least = f"the micro batch is {job.micro_batch:,} already, the least that {trainer.name} takes"
    return f"{least}; `jobmatrix fit` lists what else would help"
