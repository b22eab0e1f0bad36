"""Find the fewest nodes on which a job fits, for the hint of an error."""

from bisect import bisect_left
from dataclasses import replace
from functools import partial

from matrix.core.layout import AXES, Effect, Training
from matrix.plan.estimate.memory import holds_state
from matrix.plan.measurements.evidence import Evidence
from matrix.plan.solver.search import should_fit
from matrix.plan.solver.space import MOST_NODES, SearchSpace


def fewest_nodes(space: SearchSpace, evidence: Evidence) -> int | None:
    """Find the smallest node count on which some layout fits and the batch divides."""
    setup, per_node = space.setup, space.setup.node.gpus
    limit = min(setup.trainer.max_nodes or MOST_NODES, MOST_NODES)
    saving_axes = (axis for axis in AXES if axis.effect != Effect.ADDS_MEMORY)
    sizes = {axis.name: space.sizes_on_any_nodes(axis) for axis in saving_axes}
    leanest = replace(space.simplest, recompute=space.options["recompute"][-1])
    layouts = space.mixes(leanest, "sharding", **sizes)

    def fits_on(training: Training, gpus: int) -> bool:
        resized = space.on_nodes(gpus // per_node)
        if not (evidence or holds_state(resized.setup.with_layout(training, 1))):
            return False
        sizes = resized.micro_batches(training)
        # The largest may need the least memory, as one gradient step accumulates nothing.
        ends = [sizes[-1]] if space.is_bounded else [sizes[0], sizes[-1]]
        splits = (resized.candidate(training, size) for size in ends)
        working = (should_fit(split, evidence) and not evidence.ran_out(split) for split in splits)
        return not resized.fault(training) and any(working)

    fewest: int | None = None
    for training in sorted(layouts, key=lambda layout: layout.fewest_gpus):
        most = fewest - 1 if fewest else limit  # only an improvement is of interest
        if training.fewest_gpus > most * per_node:
            break
        counts, fit = space.gpu_counts(training, per_node, most), partial(fits_on, training)
        # A second replica brings buffers of its own; from there on, memory only falls.
        if counts and fit(counts[0]):
            fewest = counts[0] // per_node
        elif len(counts) > 1 and fit(counts[-1]):
            fewest = counts[bisect_left(counts, True, lo=1, key=fit)] // per_node
    return fewest
