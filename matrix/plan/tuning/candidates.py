"""The layouts and micro batches of one job that are worth a trial."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from matrix.core.layout import Training
from matrix.core.setup import Setup
from matrix.plan.estimate.memory import estimate_memory
from matrix.plan.measurements.evidence import Evidence
from matrix.plan.solver.ranking import cost
from matrix.plan.solver.search import Search, family
from matrix.plan.solver.space import SearchSpace

_MOST_LAYOUTS_PER_SEARCH = 24  # far more than anyone runs trials of
# Otherwise one good layout would fill the list with its numbers of virtual stages.
_MOST_LAYOUTS_PER_FAMILY = 3


def candidates(space: SearchSpace) -> list[Setup]:
    """List what the spec leaves open, `auto`'s own choice first and the rest fastest first.

    All have the job's exact global batch. The memory estimate may be wrong either way, so some are
    estimated not to fit, and some are leaner than it finds necessary.
    """
    if not (chosen := Search(space, Evidence()).best()):
        return []
    layouts = dict.fromkeys([chosen.training, *_layouts(space, chosen)])
    setups = (
        space.candidate(layout, size)
        for layout in layouts
        for size in reversed(space.micro_batches(layout))
    )
    # A per_gpu_batch gives another global batch with another number of replicas.
    same_batch = (setup for setup in setups if setup.global_batch == chosen.global_batch)
    others = [
        setup
        for setup in same_batch
        if setup != chosen
        and _may_fit(setup, space, chosen)
        and not _recomputes_in_vain(setup, space)
    ]
    return [chosen, *sorted(others, key=cost)]


def _layouts(space: SearchSpace, chosen: Setup) -> Iterator[Training]:
    """Yield the layouts that `auto` would favour if the memory estimate were off either way.

    To pretend that it is off, the search is repeated on GPUs with more and with less memory.
    """
    if not space.auto:
        return
    if not chosen.can_estimate:
        yield from _best_layouts(space)
        return
    memory = estimate_memory(chosen)
    without_margin = 1 / (1 - memory.margin)
    for scale in (1, without_margin, without_margin * (1 + memory.error), 1 - memory.error):
        node = space.setup.node
        gpu = replace(node.gpu, memory_mib=round(scale * node.gpu.memory_mib))
        yield from _best_layouts(
            replace(space, setup=replace(space.setup, node=replace(node, gpu=gpu)))
        )


def _best_layouts(space: SearchSpace) -> list[Training]:
    """List the layouts with the fastest estimates, but only a few of each family."""
    layouts: list[Training] = []
    family_sizes: Counter[object] = Counter()
    for setup in Search(space, Evidence()).fastest_first():
        layout = setup.training
        if layout not in layouts and family_sizes[family(layout)] < _MOST_LAYOUTS_PER_FAMILY:
            layouts.append(layout)
            family_sizes[family(layout)] += 1
            if len(layouts) == _MOST_LAYOUTS_PER_SEARCH:
                break
    return layouts


def _recomputes_in_vain(setup: Setup, space: SearchSpace) -> bool:
    """Whether recompute is open and saves nothing, as selective does beside flash attention."""
    layout = setup.training
    if layout.recompute == "none" or "none" not in space.options["recompute"]:
        return False
    plain = replace(setup, training=replace(layout, recompute="none", recompute_layers=None))
    return (
        setup.can_estimate and estimate_memory(setup).total_gib >= estimate_memory(plain).total_gib
    )


def _may_fit(setup: Setup, space: SearchSpace, chosen: Setup) -> bool:
    """Whether a setup is within the estimate's error of fitting, or the user has vouched for it.

    A bound on the micro batch vouches only for the layout that the spec gives without trials.
    """
    if not setup.can_estimate or (space.is_bounded and setup.training == chosen.training):
        return True
    return estimate_memory(setup).may_fit
