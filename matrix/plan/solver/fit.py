"""Estimate the memory of one fully described job, and find changes that would make it fit."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

from matrix.catalog.hardware import all_gpus
from matrix.catalog.models import all_models
from matrix.catalog.trainers import Setting, Trainer
from matrix.core.constraints import check_choices, check_parallelism, check_setup, micro_batches
from matrix.core.estimates import Memory
from matrix.core.layout import AXIS_NAMES, CHOICES, REFINEMENTS, SIZE_KEYS, STORAGE_KEYS
from matrix.core.precision import PRECISIONS
from matrix.core.setup import Setup
from matrix.plan.estimate.memory import estimate_memory
from matrix.plan.estimate.parameters import count_parameters
from matrix.plan.estimate.traced import TracedEstimator, check_traceable
from matrix.plan.measurements.evidence import Evidence
from matrix.plan.solver.choose import why_invalid, why_no_split
from matrix.plan.solver.ranking import preferred
from matrix.plan.solver.search import Search
from matrix.plan.solver.space import SearchSpace
from matrix.text.limits import MAX_COUNT
from matrix.text.numbers import divisors
from matrix.text.problem import InputError, NoSolution, Problem, input_error
from matrix.text.wording import count, listing

Estimator = Callable[[Setup], Memory]

USUAL_NODE_GPUS = 8
_MOST_GPUS = 4096
_SHORTEST_SEQ_LEN = 64
# What a remedy may change, least intrusive first.
_MODES = ("precision", "attention", "recompute", "sharding")
_SIZES = ("recompute_layers", "vpp", "dp_replicate", "ep", "tp", "pp", "cp")
_LADDERS = {**CHOICES, "sharding": ("dataparallel", "ddp", "zero1", "zero2", "zero3")}
_HALF_PRECISIONS = (("amp-bf16", "mixed-bf16"), ("amp-fp16", "mixed-fp16"))
# Forks often do more than the trainer they came from, so only what stops this one is an error.
_ANY_TRAINER = Trainer(
    "any trainer",
    settings=tuple(Setting(key, key) for key in ("gradient_steps", *REFINEMENTS, *STORAGE_KEYS)),
    parallelism=AXIS_NAMES,
    pipeline_sharding=CHOICES["sharding"],
    uneven_stages=True,
)


class Remedy(NamedTuple):
    kind: str  # a training key; or micro_batch, combination, gpus, seq_len, gpu or model
    text: str
    setup: Setup
    memory: Memory

    def to_json(self) -> dict[str, object]:
        return {
            "kind": self.kind,
            "text": self.text,
            "micro_batch": self.setup.micro_batch,
            "gradient_steps": self.setup.gradient_steps,
            "global_batch": self.setup.global_batch,
            "total_gib": round(self.memory.total_gib, 2),
            "capacity_gib": round(self.memory.capacity_gib, 2),
        }


class Fit(NamedTuple):
    setup: Setup
    parameters: int
    memory: Memory
    remedies: list[Remedy]
    notes: list[str]
    warnings: list[Problem]


def fit_job(space: SearchSpace, traced: TracedEstimator | None = None) -> Fit:
    """Split a job's batch, estimate its memory and list remedies.

    A batch of 0 means that the micro batch and the gradient steps are taken as given. Raises
    InputError or NoSolution.
    """
    if traced:
        check_traceable(space.setup.training)
    _refuse_impossible(space)
    setup = _split(space, traced)
    if setup.per_gpu_batch > MAX_COUNT:
        message = f"micro batch x gradient steps is over the limit of {MAX_COUNT:,}"
        raise input_error(message, rule="usage")
    memory = (traced or estimate_memory)(setup)
    return Fit(
        setup=setup,
        parameters=traced.parameters if traced else count_parameters(setup.model),
        memory=memory,
        remedies=find_remedies(setup, traced),
        notes=explain_shortage(setup, memory),
        warnings=[replace(p, severity="warning") for p in check_setup(setup, space.assumed)],
    )


def _refuse_impossible(space: SearchSpace) -> None:
    defaults = space.setup.trainer.training  # its own etp is no request for experts
    setup = replace(space.setup, trainer=replace(_ANY_TRAINER, training=defaults))
    any_batch = SearchSpace(setup, setup.training.pp, assumed=space.assumed, weak=True)
    found = [*check_choices(setup), *why_invalid(any_batch)]
    if errors := [problem for problem in found if problem.severity == "error"]:
        raise InputError(*errors)


def _split(space: SearchSpace, traced: Estimator | None) -> Setup:
    """Choose the micro batch and the gradient steps."""
    setup, training = space.setup, space.setup.training
    if not space.batch:
        # A pipeline is only worth running full, and virtual stages take two rounds to fill it.
        steps = space.gradient_steps or training.pp * min(training.vpp, 2)
        micro_batch = space.micro_batch or setup.trainer.micro_batch_multiple
        return setup.with_layout(training, micro_batch, steps)
    splits = [space.candidate(training, n) for n in reversed(space.micro_batches(training))]
    if not splits:
        raise NoSolution(why_no_split(space, training))
    fitting = (split for split in splits if (traced or estimate_memory)(split).verdict == "fits")
    # A trace tells nothing about speed, so it takes the largest that fits.
    return next(fitting, splits[-1]) if traced else preferred(list(fitting) or splits[-1:])


def find_remedies(setup: Setup, traced: Estimator | None = None) -> list[Remedy]:
    """List the changes that would make a job fit, least intrusive first; empty if it fits.

    A `traced` estimator knows one model at one length and precision, so those stay as they are.
    """
    estimate = traced or estimate_memory
    if estimate(setup).verdict == "fits":
        return []
    found: list[Remedy] = []

    def add(kind: str, setups: Iterable[Setup], to_beat: int = 0) -> None:
        """Add the first setup that fits as it is, or else the first that fits a smaller batch."""
        setups = list(setups)
        for changed in [each for each in setups if estimate(each).verdict == "fits"] or setups:
            for split in _smaller_splits(changed, estimate(changed).max_micro_batch):
                if split.micro_batch > to_beat and (memory := estimate(split)).verdict == "fits":
                    found.append(Remedy(kind, _describe(setup, split), split, memory))
                    return

    def reached() -> int:
        """Find the largest micro batch so far, which a more intrusive remedy has to beat."""
        return max((remedy.setup.micro_batch for remedy in found), default=0)

    add("micro_batch", [setup])
    plain_micro_batch = reached()
    for key in ("sharding",) if traced else _MODES:
        add(key, _one_key(setup, key), plain_micro_batch)
    if traced:
        add("gpu", _on_larger_gpus(setup), plain_micro_batch)
        return found

    add("combination", _combinations(setup, _MODES), reached())
    needs_layout = not found
    for key in _SIZES:
        add(key, _one_key(setup, key), plain_micro_batch)
    # One size alone may fit, and still be far slower than several together.
    clusters = [setup] if found else _on_more_gpus(setup)
    best = next(filter(None, map(_with_auto_layout, clusters)), None) if needs_layout else None
    if best and all(best.training != remedy.setup.training for remedy in found):
        add("combination" if best.gpus == setup.gpus else "gpus", [best])
    models = () if found else _with_smaller_models(setup)
    add("seq_len", _shorter(setup), plain_micro_batch)
    add("gpu", _on_larger_gpus(setup), plain_micro_batch)
    add("model", models, plain_micro_batch)
    return found


def _smaller_splits(setup: Setup, largest: int) -> Iterator[Setup]:
    """Yield the splits up to `largest`, largest first. Without gradient steps the batch shrinks."""
    if largest := min(largest, setup.micro_batch):
        per_gpu_batch = setup.per_gpu_batch if setup.trainer.accumulates else largest
        for size in reversed(micro_batches(setup.trainer, per_gpu_batch, setup.training)):
            if size <= largest:
                yield setup.with_layout(setup.training, size, per_gpu_batch // size)


def _one_key(setup: Setup, key: str) -> Iterator[Setup]:
    """Yield the setup with each leaner value of one key."""
    # Flash attention brings half precision with it, where that is not in use already.
    mixes = _combinations(setup, ("precision", key) if key == "attention" else (key,))
    return (mix for mix in mixes if getattr(mix.training, key) != getattr(setup.training, key))


def _combinations(setup: Setup, keys: Sequence[str]) -> Iterator[Setup]:
    """Yield the leaner combinations of these keys at the same global batch, earlier keys first."""
    keys = keys[::-1]
    known = [problem for problem in check_parallelism(setup) if problem.severity != "error"]
    for values in product(*([None, *_leaner_values(setup, key)] for key in keys)):
        mix = {key: value for key, value in zip(keys, values, strict=True) if value}
        changed = replace(setup, training=replace(setup.training, **mix))
        if "attention" in mix and not PRECISIONS[changed.training.precision].is_half:
            continue  # flash kernels take half precision only
        if any(problem not in known for problem in check_parallelism(changed)):
            continue
        if "sharding" in mix and changed.training.shard_gpus(changed.gpus) == 1:
            continue
        steps, remainder = divmod(setup.gradient_steps * setup.dp, changed.dp)
        if not remainder:
            yield replace(changed, gradient_steps=steps)


def _leaner_values(setup: Setup, key: str) -> Sequence[Any]:
    """List the values of one training key that may save memory, least intrusive first."""
    gpu, now = setup.node.gpu, getattr(setup.training, key)
    if key in ("vpp", "dp_replicate"):
        return [size for size in reversed(divisors(now)) if size < now]
    if key == "recompute_layers":
        return range(now + 1, max(setup.stage_layers) + 1) if now else ()
    if key in AXIS_NAMES:
        return [size for size in divisors(setup.gpus) if size > now]
    if key == "precision":
        halves = next((pair for pair in _HALF_PRECISIONS if gpu.peak_tflops(pair[0])), ())
        values: Sequence[str] = () if PRECISIONS[now].is_half else halves
    elif key == "attention" and not (gpu.has_flash_attention and setup.model.has_flash_attention):
        values = ()
    else:
        values = _LADDERS[key][_LADDERS[key].index(now) + 1 :]
    return [value for value in values if value in setup.trainer.choices(key)]


def _with_auto_layout(setup: Setup) -> Setup | None:
    """Let `auto` choose the whole layout, at the leanest precision and attention."""
    plain = replace(setup.training, **setup.trainer.training.layout_keys())
    opened = replace(setup, training=replace(plain, etp=setup.training.etp))
    leanest = [opened, *_combinations(opened, ("precision", "attention"))][-1]
    auto = (*AXIS_NAMES, "sharding", "recompute")
    search = Search(SearchSpace(leanest, setup.global_batch, auto), Evidence())
    return search.best() if search.has_fit else None


def _on_more_gpus(setup: Setup) -> Iterator[Setup]:
    """Yield the setup, then double its GPUs, halving the gradient steps while that is possible."""
    yield setup
    while 2 * setup.gpus <= _MOST_GPUS:
        if setup.nodes == 1 and 2 * setup.node.gpus <= USUAL_NODE_GPUS:
            setup = replace(setup, node=replace(setup.node, gpus=2 * setup.node.gpus))
        elif 2 * setup.nodes <= (setup.trainer.max_nodes or _MOST_GPUS):
            setup = replace(setup, nodes=2 * setup.nodes)
        else:
            return
        if setup.gradient_steps % 2 == 0:
            setup = replace(setup, gradient_steps=setup.gradient_steps // 2)
        yield setup


def _shorter(setup: Setup) -> Iterator[Setup]:
    """Yield the setup at half the length, again and again. XLNet's mem_len is halved too."""
    while setup.model.heads and setup.seq_len >= 2 * _SHORTEST_SEQ_LEN:
        model = replace(setup.model, mem_len=setup.model.mem_len // 2)
        setup = replace(setup, model=model, seq_len=setup.seq_len // 2)
        if setup.seq_len % (2 * setup.training.sequence_gpus) == 0 or setup.training.cp == 1:
            yield setup


def _on_larger_gpus(setup: Setup) -> Iterator[Setup]:
    """Yield the setup on each larger GPU of the same maker, on which its code runs unchanged."""
    own, training = setup.node.gpu, setup.training
    for gpu in sorted(all_gpus(), key=lambda gpu: gpu.memory_mib):
        if (
            gpu.memory_mib > own.memory_mib
            and gpu.vendor == own.vendor
            and gpu.peak_tflops(training.precision)
            and (gpu.has_flash_attention or training.attention == "eager")
        ):
            yield replace(setup, node=replace(setup.node, gpu=gpu))


def _with_smaller_models(setup: Setup) -> Iterator[Setup]:
    """Yield the setup with each smaller model of the same family, largest first."""
    own = setup.model
    for model in sorted(all_models(), key=count_parameters, reverse=True):
        is_smaller = model.layers < own.layers and count_parameters(model) < count_parameters(own)
        sibling = replace(setup, model=replace(model, head=own.head, mem_len=own.mem_len))
        if model.family == own.family and is_smaller and not any(check_parallelism(sibling)):
            yield sibling


def _describe(asked: Setup, remedy: Setup) -> str:
    values = {key: getattr(remedy.training, key) for key in (*CHOICES, *SIZE_KEYS)}
    changes = [f"{k} {v or 'all'}" for k, v in values.items() if v != getattr(asked.training, k)]
    if remedy.gpus != asked.gpus:
        changes.insert(0, count(remedy.gpus, "GPU"))
    if remedy.seq_len != asked.seq_len:
        changes.append(f"a shorter sequence, seq_len {remedy.seq_len:,}")
    if remedy.model.mem_len != asked.model.mem_len:
        changes.append(f"mem_len {remedy.model.mem_len:,}")
    if remedy.node.gpu != asked.node.gpu:
        changes.append(f"a larger GPU, {remedy.node.gpu.name}")
    if remedy.model.name != asked.model.name:
        changes.append(f"a smaller model, {remedy.model.name}")
    if (remedy.micro_batch, remedy.gradient_steps) != (asked.micro_batch, asked.gradient_steps):
        steps = f" with {count(remedy.gradient_steps, 'gradient step')}"
        steps = steps if asked.trainer.accumulates else ""
        changes.append(f"micro batch {remedy.micro_batch:,}{steps}")
    text = listing(changes, "and")
    if remedy.global_batch != asked.global_batch:
        text += f", which makes the global batch {remedy.global_batch:,}"
    return text


def explain_shortage(setup: Setup, memory: Memory) -> list[str]:
    """Write notes on the changes that people expect to cure a lack of memory, and that do not."""
    if memory.verdict == "fits":
        return []
    trainer, notes = setup.trainer, []
    if not memory.max_micro_batch:
        smallest = f"even the smallest micro batch, {trainer.micro_batch_multiple}, is too large"
        if trainer.micro_batch_reason:
            smallest += f" ({trainer.micro_batch_reason})"
        margin = " with the margin" if memory.verdict == "tight" else ""
        notes.append(f"No batch size can fit{margin}: {smallest}.")
        if memory.basis != "traced":
            notes += _too_large_at_any_length(setup)
    held = "each needs all of this for itself"
    if setup.training.sharding.startswith("zero"):
        held = "sharding divides states, never activations"
    return [*notes, f"More data-parallel GPUs do not pool their memory: {held}."]


def _too_large_at_any_length(setup: Setup) -> Iterator[str]:
    """Say why no shorter sequence is among the remedies."""
    smallest = replace(setup, micro_batch=setup.trainer.micro_batch_multiple, gradient_steps=1)
    shortest = min(_shorter(smallest), key=lambda each: each.seq_len, default=None)
    if shortest and (memory := estimate_memory(shortest)).verdict != "fits":
        yield (
            f"A shorter sequence alone is not enough: at {shortest.seq_len:,} the estimate is"
            f" still {memory.total_gib:,.1f} GiB."
        )
