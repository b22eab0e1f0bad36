"""Turn a search into one choice with its warnings, or into an error that says what would work."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from math import lcm
from typing import Any, NamedTuple

from matrix.catalog.trainers import Trainer
from matrix.core.constraints import (
    check_choices,
    check_nodes,
    check_setup,
    micro_batches,
    schedule_needs,
)
from matrix.core.estimates import Memory
from matrix.core.layout import AXES, SIZE_KEYS, Training
from matrix.core.setup import Setup
from matrix.plan.estimate.memory import estimate_memory
from matrix.plan.measurements.evidence import Evidence
from matrix.plan.solver.search import Search
from matrix.plan.solver.space import SearchSpace
from matrix.text.limits import MAX_COUNT
from matrix.text.numbers import divisors, multiples_around, neighbours
from matrix.text.problem import Problem, has_errors
from matrix.text.wording import count, listing

NodeFinder = Callable[[SearchSpace], int | None]

_FAR_BELOW = 3  # a micro batch this many times under its ceiling wastes much of the GPU
_TRY_IT = "try it first with `jobmatrix submit --smoke`"
_MOST_VPP = 64
_SUGGESTED_EACH_SIDE = 2
_TRIED_EACH_SIDE = 16


class Choice(NamedTuple):
    setup: Setup | None  # None if any problem is an error
    memory: Memory | None
    problems: list[Problem]
    search: Search


def choose(
    space: SearchSpace, evidence: Evidence, fewest_nodes: NodeFinder = lambda _: None
) -> Choice:
    """Choose a job's layout and micro batch. `fewest_nodes` is slow, and called only for a hint."""
    too_many = list(check_nodes(space.setup.trainer, space.setup.nodes))
    search = Search(space, evidence)
    setup = None if too_many else search.best()
    if not setup:
        problems = [
            *too_many,
            *check_choices(space.setup, space.assumed),
            *_check_trainer_is_told(space),
        ]
        if not too_many:  # or else advice about the batch would mislead
            problems += _why_none(space, search, evidence, fewest_nodes)
        return Choice(None, None, problems, search)
    memory = memory_of(setup, evidence)
    problems = [*check_setup(setup, space.assumed), *_check_trainer_is_told(space)]
    if memory and not search.has_fit:
        problems += _check_memory(space, setup, memory, fewest_nodes)
    problems += _check_micro_batch(space, setup, memory)
    return Choice(None if has_errors(problems) else setup, memory, problems, search)


def memory_of(setup: Setup, evidence: Evidence) -> Memory | None:
    """Estimate a setup's memory and correct it by the records. None without a model."""
    return evidence.memory(setup, estimate_memory(setup)) if setup.can_estimate else None


def _check_trainer_is_told(space: SearchSpace) -> Iterator[Problem]:
    """Report each part of the layout that the trainer has no setting to receive."""
    trainer = space.setup.trainer
    for key in _free_keys(trainer):
        if trainer.setting(key):
            continue
        value = getattr(space.setup.training, key)
        lack = f"{trainer.name} has no setting for {key}"
        hint = f"add {key} under trainer.settings"
        if key in space.auto:
            message = f"{lack}, so the job would not learn what auto chose"
            yield Problem("layout", "error", message, hint=hint, key=key)
        elif value != getattr(trainer.training, key) and key in trainer.parallelism:
            message = f"{lack}, and the global batch holds only if it runs with {key} {value}"
            yield Problem("layout", "warning", message, hint=hint, key=key)


def _free_keys(trainer: Trainer) -> list[str]:
    """List the parts of the layout in which the trainer offers a choice."""
    modes = [key for key in ("sharding", "recompute") if len(trainer.choices(key)) > 1]
    return [*trainer.parallelism, *modes]


def _why_none(
    space: SearchSpace, search: Search, evidence: Evidence, fewest_nodes: NodeFinder
) -> list[Problem]:
    """Explain why a search found nothing, by what stopped the layouts that got furthest."""
    for setup in search.ran_out.values():
        if record := evidence.ran_out(setup):
            failed = record.key.micro_batch
            message = f"a recorded run, {record.job}, ran out of memory at micro batch {failed:,}"
            cure = "take a smaller one" if space.micro_batch else "no smaller one is possible"
            hint = f"{cure}; if the record is wrong, delete it from the spec's measurements file"
            return [Problem("ran-out-of-memory", "error", message, hint=hint, key="micro_batch")]
    if not search.indivisible:
        return why_invalid(space)
    problem = why_no_split(space, min(search.indivisible, key=lambda layout: layout.complexity))
    # The nearest batches and node counts that divide are no cure where they would not fit.
    nodes = fewest_nodes(space) if space.setup.can_estimate and not space.is_bounded else None
    if nodes and nodes > space.setup.nodes:
        floor = f"With this batch, the fewest that would fit is {count(nodes, 'node')}"
        problem = replace(problem, hint=". ".join(filter(None, (problem.hint, floor))))
    return [problem]


def _check_memory(
    space: SearchSpace, setup: Setup, memory: Memory, fewest_nodes: NodeFinder
) -> Iterator[Problem]:
    """Report a job that does not fit with the margin. It is an error only if nobody insisted."""
    need = (
        f"micro batch {setup.micro_batch:,} takes an estimated {memory.total_gib:,.1f} GiB "
        f"of the {setup.node.gpu.name}'s {memory.capacity_gib:.1f}"
    )
    key = "nodes"
    if space.is_bounded:
        key = "micro_batch" if space.micro_batch else "max_micro_batch"
    largest = memory.max_micro_batch
    if memory.verdict == "tight":
        if not space.is_bounded:
            message = f"nothing fits with the margin: {need}"
            yield Problem("memory", "warning", message, hint=_TRY_IT, key=key)
    elif space.is_bounded:
        hint = f"{largest:,} would fit" if largest else "none would fit"
        hint += "; your figure stands, and `jobmatrix fit` lists remedies"
        hint += f". Or {_TRY_IT}" if memory.may_fit else ""
        yield Problem("memory", "warning", f"likely out of memory: {need}", hint=hint, key=key)
    elif space.has_given_layout and memory.may_fit:
        message = f"may run out of memory: {need}, but the estimate may be {memory.error:.0%} off"
        yield Problem("memory", "warning", message, hint=_TRY_IT, key=key)
    else:
        cures = [_more_nodes(space, fewest_nodes(space))]
        if largest and not setup.trainer.accumulates:
            batch = space.batch // setup.micro_batch * largest
            lack = f"With no gradient steps in {setup.trainer.name}"
            cures.append(f"{lack}, the largest batch that fits is {batch:,}")
        hint = ". ".join([*cures, "To overrule the estimate, give micro_batch"])
        yield Problem("memory", "error", f"nothing fits: at best, {need}", hint=hint, key=key)


def _more_nodes(space: SearchSpace, nodes: int | None) -> str:
    if nodes:
        return f"the fewest that would fit is {count(nodes, 'node')}"
    trainer = space.setup.trainer
    free = [key for key in _free_keys(trainer) if trainer.setting(key) and key not in space.auto]
    cure = f"set {listing(free, 'and')} to auto" if free else "`jobmatrix fit` lists remedies"
    return f"more nodes alone would not help; {cure}"


def _check_micro_batch(
    space: SearchSpace, setup: Setup, memory: Memory | None
) -> Iterator[Problem]:
    """Warn of a micro batch that nothing bounds, or that is far smaller than would fit."""
    if space.micro_batch:
        return
    ceiling = space.max_micro_batch or (memory and memory.max_micro_batch)
    if not (space.max_micro_batch or memory) and setup.trainer.accumulates:
        message = "nothing bounds the micro batch, so it is the whole per-GPU batch"
        hint = "give max_micro_batch, or a model to estimate it from"
        yield Problem("micro-batch", "warning", message, hint=hint, key="name")
    elif ceiling and setup.per_gpu_batch > ceiling:
        best = max(
            (n for n in space.micro_batches(setup.training) if n <= ceiling), default=ceiling
        )
        # A pipeline has its own reasons for a small one.
        if best * _FAR_BELOW <= ceiling and best == setup.micro_batch and setup.training.vpp == 1:
            message = (
                f"per-GPU batch {setup.per_gpu_batch:,} allows only micro batch {best:,}, "
                f"far below the ceiling of {ceiling:,}"
            )
            hint = "that is slow; `jobmatrix plan --suggest-batch` lists batches that divide better"
            yield Problem("micro-batch", "warning", message, hint=hint, key="batch")


def why_invalid(space: SearchSpace) -> list[Problem]:
    """List the simplest layout's problems. The first error also says what would work instead."""
    training = space.simplest
    problems = space.problems(training)
    for n, problem in enumerate(problems):
        if problem.severity == "error" and (cures := _nearest_layouts(space, training)):
            start = f"{problem.hint}. The" if problem.hint else "the"
            problems[n] = replace(problem, hint=f"{start} nearest that work: {'; or '.join(cures)}")
            break
    return problems


def _nearest_layouts(space: SearchSpace, training: Training) -> list[str]:
    """Describe the nearest changes of one size, or of the node count, that would work."""
    setup, cures = space.setup, []

    def works(changed: SearchSpace, layout: Training) -> bool:
        return not has_errors(changed.problems(layout)) and bool(changed.micro_batches(layout))

    for key in SIZE_KEYS:
        now = training.expert_tp if key == "etp" and training.ep > 1 else getattr(training, key)
        if (now or 1) > 1:
            sizes = {key: range(1, _MOST_VPP + 1) if key == "vpp" else divisors(setup.gpus)}
            valid = [getattr(t, key) for t in space.mixes(training, **sizes) if works(space, t)]
            cures += [f"{key} {listing(neighbours(valid, now))}"] if valid else []
    counts = [gpus // setup.node.gpus for gpus in space.gpu_counts(training, setup.node.gpus)]
    nodes = [n for n in neighbours(counts, setup.nodes) if works(space.on_nodes(n), training)]
    return [*cures, _counts(nodes, "node")] if nodes else cures


def why_no_split(space: SearchSpace, training: Training) -> Problem:
    """Explain why no micro batch gives the global batch in this layout, and what would."""
    dp = training.dp(space.setup.gpus)
    key, reason = _reason(space, training, dp)
    cures = [
        *_other_split(space, training, dp),
        *_other_batches(space, training, dp),
        *_other_gpu_counts(space, training),
    ]
    hint = f"use {'; or '.join(cures)}" if cures else ""
    return Problem("batch-divides", "error", reason, hint=hint, key=key)


def _reason(space: SearchSpace, training: Training, dp: int) -> tuple[str, str]:
    """Find the key that keeps the batch from dividing, and write out the arithmetic."""
    trainer, micro_batch, steps = space.setup.trainer, space.micro_batch, space.gradient_steps
    batch = space.global_batch(dp)
    replicas = count(dp, "replica" if training.replica_gpus > 1 else "GPU")
    if batch % dp:
        return "batch", f"global batch {batch:,} does not divide among {replicas}"
    per_gpu_batch, multiple = batch // dp, trainer.micro_batch_multiple
    share = f"global batch {batch:,} on {replicas} is {per_gpu_batch:,} each"
    if (micro_batch or per_gpu_batch) % multiple or (space.max_micro_batch or multiple) < multiple:
        reason = f" ({trainer.micro_batch_reason})" if trainer.micro_batch_reason else ""
        need = f"{trainer.name} needs a micro batch that is a multiple of {multiple}{reason}"
        return "micro_batch" if micro_batch else "batch", f"{share}, but {need}"
    if micro_batch and per_gpu_batch % micro_batch:
        return "micro_batch", f"{share}, which micro batch {micro_batch:,} does not divide"
    wanted = steps or per_gpu_batch // (micro_batch or multiple)
    if need := schedule_needs(trainer, training, wanted):
        most = "" if steps or micro_batch else "up to "
        split = f"{share}, in {most}{count(wanted, 'gradient step')}"
        key = "micro_batch" if micro_batch else "vpp" if training.vpp > 1 else "pp"
        return key, f"{split}, but {trainer.name}'s pipeline needs {need}"
    if steps:
        asked = count(steps, "gradient step") + (f" of {micro_batch:,}" if micro_batch else "")
        return "gradient_steps", f"{share}, which {trainer.name} cannot split into {asked}"
    key = "micro_batch" if micro_batch else "max_micro_batch"
    bound = getattr(space, key)
    return key, f"{share}, but {key} is {bound:,} and {trainer.name} has no gradient steps"


def _other_split(space: SearchSpace, training: Training, dp: int) -> list[str]:
    """Suggest the next smaller micro batch that divides, if the user asked for a certain split."""
    trainer = space.setup.trainer
    per_gpu_batch, remainder = divmod(space.global_batch(dp), dp)
    sizes = [] if remainder else micro_batches(trainer, per_gpu_batch, training)
    asked = space.micro_batch or (space.gradient_steps and per_gpu_batch // space.gradient_steps)
    # Only a smaller one is sure to fit.
    smaller = [size for size in sizes if size <= (asked or 0)]
    if not smaller:
        return []
    split = space.candidate(training, smaller[-1]).split
    cure = f"micro batch {split.micro_batch:,} with {count(split.gradient_steps, 'gradient step')}"
    if setting := trainer.setting("total_gradient_steps"):
        cure += f" per GPU ({setting.variable} {split.quantity(setting.holds)})"
    return [cure]


def _other_batches(space: SearchSpace, training: Training, dp: int) -> list[str]:
    """Suggest the nearest batches that divide on these nodes."""

    def working(*multiples: int) -> list[int]:
        batches = (n * unit for n in multiples if n)
        return [batch for batch in batches if replace(space, batch=batch).micro_batches(training)]

    trainer = space.setup.trainer
    micro_batch = space.micro_batch or trainer.micro_batch_multiple
    steps = space.gradient_steps or (training.pp if schedule_needs(trainer, training, 1) else 1)
    unit = micro_batch * steps * (1 if space.weak else dp)
    # Where the gradient steps cannot grow, a bound on the micro batch bounds the batch too.
    most = (space.max_micro_batch or micro_batch) // micro_batch
    if not (batches := working(space.batch // unit, space.batch // unit + 1) or working(most)):
        return []
    cure = f"{'per-GPU' if space.weak else 'global'} batch {listing(batches)}"
    if space.in_tokens:
        cure += f" ({listing(batch * space.setup.seq_len for batch in batches)} tokens)"
    return [cure]


def _other_gpu_counts(space: SearchSpace, training: Training) -> list[str]:
    """Suggest the nearest numbers of nodes or GPUs on which this batch divides."""
    if space.weak:
        return []
    setup, per_node = space.setup, space.setup.node.gpus
    working = space.gpu_counts(training, unit=1)
    cures = []
    if whole := neighbours([gpus for gpus in working if gpus % per_node == 0], setup.gpus):
        nodes = [gpus // per_node for gpus in whole]
        cures.append(f"{_counts(nodes, 'node')} ({_counts(whole, 'GPU')})")
    if setup.nodes == 1 and (near := neighbours(working, setup.gpus)) != whole:
        cures.append(f"{_counts(near, 'GPU')}, set with the node type's gpus or fit's --gpus")
    return cures


def _counts(numbers: list[int], noun: str) -> str:
    """List numbers with the noun after the last, as in `4 or 8 nodes`."""
    return listing([*numbers[:-1], count(numbers[-1], noun)])


def suggest_batches(spaces: Sequence[SearchSpace], evidence: Evidence) -> dict[int, int]:
    """Find nearby batches that all these jobs can run, and the smallest micro batch of each."""

    def solved(batch: int) -> tuple[int, int] | None:
        sizes = []
        for space in spaces:
            if not (setup := choose(replace(space, batch=batch), evidence).setup):
                return None
            sizes.append(setup.micro_batch)
        return batch, min(sizes)

    spaces = list(dict.fromkeys(spaces))  # the points of a sweep may share one
    asked, multiple = spaces[0].batch, spaces[0].setup.trainer.micro_batch_multiple
    unit = lcm(*(_fewest_replicas(space) * (space.micro_batch or multiple) for space in spaces))
    lower = range((asked - 1) // unit * unit, 0, -unit)[:_TRIED_EACH_SIDE]
    higher = range((asked // unit + 1) * unit, MAX_COUNT, unit)[:_TRIED_EACH_SIDE]
    # The nearest multiples may force a tiny micro batch; these keep each job's ceiling in reach.
    roomy = lcm(*(_fewest_replicas(space) * (space.max_micro_batch or 1) for space in spaces), unit)
    round_ones = [n for n in multiples_around(asked, roomy) if asked / 2 <= n <= asked * 2]
    found: dict[int, int] = {}
    for batches in ([asked], lower, higher, round_ones):
        found.update(islice(filter(None, map(solved, batches)), _SUGGESTED_EACH_SIDE))
    return dict(sorted(found.items()))


def _fewest_replicas(space: SearchSpace) -> int:
    """Count the replicas when each axis that stays within a node, if on auto, is as wide as one."""
    setup = space.setup
    open_axes = (a.name for a in AXES if a.within_node and len(space.options[a.name]) > 1)
    widest: dict[str, Any] = dict.fromkeys(open_axes, setup.node.gpus)
    return max(replace(setup.training, **widest).dp(setup.gpus), 1)
