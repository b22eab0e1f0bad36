"""Find one job's fastest layouts and micro batches that fit and give the exact global batch.

With every axis on auto there are far too many to estimate. So the search settles a few keys at a
time, and always goes on with the partial layout that could still be fastest. An axis's `effect`,
in the table of axes, says at which step it is settled:

1. the axes that may make a GPU's work faster or slower;
2. those that only add to its work;
3. those that only add waiting, with sharding and recompute, which decide whether anything fits;
4. those that never save memory, with the micro batch;
5. the fewest layers to recompute, if that is open.

A smaller micro batch only adds time, and a larger one never saves memory, except that a single
gradient step may need no room for accumulated gradients.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from heapq import heappop, heappush
from itertools import count, takewhile, tee
from typing import Any, NamedTuple

from matrix.core.layout import AXIS_NAMES, Effect, Training, axes_that
from matrix.core.setup import Setup
from matrix.plan.estimate.memory import fits, holds_state, keeps_gradients
from matrix.plan.estimate.speed import step_parts
from matrix.plan.measurements.evidence import Evidence
from matrix.plan.solver.ranking import cost, follow_measurements, preferred_of_sorted, smallest
from matrix.plan.solver.space import SearchSpace
from matrix.text.problem import Problem

_CHANGE_WORK = axes_that(Effect.CHANGES_WORK)
_ADD_WORK = axes_that(Effect.ADDS_WORK)
_ADD_WAITING = axes_that(Effect.ADDS_WAITING)
_ADD_MEMORY = axes_that(Effect.ADDS_MEMORY)
# A layout with these changes keeps its GPUs busy for no longer, and they never wait for each other.
_WITHOUT_WAITING: dict[str, Any] = dict.fromkeys((*_ADD_WAITING, *_ADD_MEMORY), 1)
_ONCE_A_STEP = ("optimizer", "dp traffic")


class _Branch(NamedTuple):
    """A whole candidate; or a partial one, with a bound on its cost and what may follow from it."""

    cost: float
    training: Training
    micro_batch: int = 0
    rest: Iterator["_Branch"] | None = None


class Search:
    """A search that goes only as far as it is asked to, and remembers why each layout lost."""

    def __init__(self, space: SearchSpace, evidence: Evidence) -> None:
        self.space, self._evidence = space, evidence
        self.too_big: list[Setup] = []  # each at its smallest micro batch
        self.ran_out: dict[Training, Setup] = {}  # ruled out by a recorded run
        self.indivisible: list[Training] = []
        self.invalid: list[Problem] = []  # the first fault of each
        self._bounds: dict[object, float] = {}
        self._results = self._without_doubted()

    @property
    def has_fit(self) -> bool:
        return any(self.fastest_first())

    def best(self) -> Setup | None:
        """Find the preferred setup that fits; failing that, the one that comes nearest."""
        if self.has_fit:
            found = self.fastest_first()
            chosen = preferred_of_sorted(found) if self.space.auto else next(found)
            return follow_measurements(chosen, self._measured(chosen), self._evidence)
        if not self.too_big:
            return None
        lean = smallest(self.too_big)
        layouts = self.space.mixes(lean.training, "recompute")
        alike = (self.space.candidate(training, lean.micro_batch) for training in layouts)
        return smallest([lean, *(setup for setup in alike if not self._evidence.ran_out(setup))])

    def shortlist(self, most: int) -> list[Setup]:
        """List the best setup, then the fastest that differ from it and each other the most."""
        if not (chosen := self.best()):
            return []
        kinds: tuple[Callable[[Setup], object], ...] = (
            lambda setup: family(setup.training),
            lambda setup: setup.training,
            lambda setup: setup,
        )
        for kind in kinds:
            distinct = {kind(chosen): chosen}
            for setup in self.fastest_first():
                if len(distinct) == most:
                    break
                distinct.setdefault(kind(setup), setup)
            if len(distinct) > 1:
                break
        return list(distinct.values())

    def fastest_first(self) -> Iterator[Setup]:
        """Yield every setup that fits, in the order of the estimates."""
        # `tee` keeps what the search has found so far, so that every caller starts at the top.
        self._results, from_the_start = tee(self._results)
        return from_the_start

    def _measured(self, chosen: Setup) -> dict[Setup, float]:
        """Find the step time of each allowed setup that has run with memory to spare."""
        space, evidence = self.space, self._evidence
        measured = {}
        for record in evidence.on_same_nodes(space.setup) if evidence else ():
            setup = record.key.to_setup(space.setup)
            if record.step_s and space.allows(setup) and evidence.has_memory_to_spare(setup):
                measured[setup] = record.step_s
        if not measured:
            return {}
        if space.is_bounded and not evidence.step_seconds(chosen):
            # A user who has raised max_micro_batch wants the larger one, until it proves slower.
            return {
                setup: step_s
                for setup, step_s in measured.items()
                if setup.micro_batch in self._sizes(setup.training)
            }
        return measured

    def _without_doubted(self) -> Iterator[Setup]:
        """Yield the setups that fit, except those nearly as large as a run that ran out.

        If that leaves none, the smallest of them is yielded after all.
        """
        doubted, any_sure = [], False
        for setup in self._walk():
            if self._is_doubted(setup):
                doubted.append(setup)
                self.ran_out.setdefault(setup.training, setup)
            else:
                any_sure = True
                yield setup
        if doubted and not any_sure:
            yield smallest(doubted)

    def _is_doubted(self, setup: Setup) -> bool:
        may_doubt = self.space.auto and self._evidence and setup.can_estimate
        return bool(may_doubt) and self._evidence.doubts(setup)

    def _walk(self) -> Iterator[Setup]:
        """Yield the setups that fit, fastest first."""
        space, serial = self.space, count()
        queue: list[tuple[tuple[object, ...], _Branch]] = []

        def push(branches: Iterable[_Branch]) -> None:
            for branch in branches:
                # At equal cost: the simpler layout, then a partial one, then the larger batch.
                is_whole = not branch.rest
                order = branch.cost, branch.training.complexity, is_whole, -branch.micro_batch
                heappush(queue, ((*order, next(serial)), branch))

        for training in space.mixes(space.simplest, *_CHANGE_WORK):
            push([self._partial(training, space.batch, self._settle_work(training))])
        while queue:
            _, (_, training, micro_batch, rest) = heappop(queue)
            if rest:
                push(rest)
            elif should_fit(setup := space.candidate(training, micro_batch), self._evidence):
                yield setup
            elif micro_batch == self._sizes(training)[0]:
                self.too_big.append(setup)

    def _partial(self, layout: Training, most_micro_batch: int, rest: Iterator[_Branch]) -> _Branch:
        return _Branch(self._bound(layout, most_micro_batch), layout, rest=rest)

    def _settle_work(self, partial_layout: Training) -> Iterator[_Branch]:
        """Settle the last axes that decide how long a GPU is busy at best."""
        space = self.space
        for training in space.mixes(partial_layout, *_ADD_WORK):
            # An error in this simplest form is an error in every layout that follows from it.
            plain = replace(training, **_WITHOUT_WAITING, sharding=space.options["sharding"][-1])
            if not space.auto or self._is_valid(plain, errors_only=True):
                yield self._partial(training, space.batch, self._settle_state(training))

    def _settle_state(self, partial_layout: Training) -> Iterator[_Branch]:
        """Settle what decides whether the model's state fits, and what is recomputed."""
        space = self.space
        for training in space.mixes(partial_layout, *_ADD_WAITING, "sharding"):
            if self._is_valid(training) and self._divides(training):
                layouts = list(space.mixes(training, "recompute"))
                if largest := self._largest_micro_batch(layouts[-1]):
                    for layout in layouts:
                        yield self._partial(layout, largest, self._settle_split(layout))

    def _settle_split(self, partial_layout: Training) -> Iterator[_Branch]:
        """Settle the micro batch, and the axes that never save memory."""
        space, largest = self.space, self._largest_micro_batch(partial_layout)
        if not largest:
            return
        most_sizes = 1 if space.recomputes_only_to_fit(partial_layout) else None
        for training in space.mixes(partial_layout, *_ADD_MEMORY):
            if training == partial_layout or (self._is_valid(training) and self._divides(training)):
                least = space.with_least_recompute(training)
                sizes = self._sizes(training)[:most_sizes]
                for size in takewhile(lambda size: size <= largest, sizes):
                    rest = None if least == training else self._fewest_layers(training, size)
                    yield _Branch(cost(space.candidate(least, size)), training, size, rest)

    def _fewest_layers(self, training: Training, micro_batch: int) -> Iterator[_Branch]:
        """Recompute as few layers of each stage as make this split fit; all of them come last."""
        space, evidence = self.space, self._evidence
        layers_in_a_stage = max(space.candidate(training, micro_batch).stage_layers)

        def with_layers(layers: int) -> Setup:
            some = layers if layers < layers_in_a_stage else None
            return space.candidate(replace(training, recompute_layers=some), micro_batch)

        def works(setup: Setup) -> bool:
            is_ruled_out = evidence.ran_out(setup) or self._is_doubted(setup)
            return should_fit(setup, evidence) and not is_ruled_out

        plain = space.candidate(replace(training, recompute="none"), micro_batch)
        if "none" in space.options["recompute"] and works(plain):
            return
        layers = range(layers_in_a_stage)
        setup = with_layers(bisect_left(layers, True, lo=1, key=lambda n: works(with_layers(n))))
        yield _Branch(cost(setup), setup.training, micro_batch)

    def _is_valid(self, training: Training, errors_only: bool = False) -> bool:
        """Check a layout against the rules, and note its fault for `plan --explain`."""
        if self.space.setup.gpus % training.fewest_gpus:
            return False  # too common and too plain to report
        if fault := self.space.fault(training, errors_only):
            self.invalid.append(fault)
        return not fault

    def _divides(self, training: Training) -> bool:
        """Check that a layout can give the exact global batch, and note it if not."""
        if not (sizes := self.space.micro_batches(training)):
            self.indivisible.append(training)
        return bool(sizes)

    def _sizes(self, training: Training) -> list[int]:
        """List the micro batches to try. With a user's bound, or no model, only the largest."""
        space = self.space
        sizes = allowed = space.micro_batches(training)
        if self._evidence:
            sizes = [n for n in allowed if not self._evidence.ran_out(space.candidate(training, n))]
            if not sizes:
                self.ran_out.setdefault(training, space.candidate(training, allowed[0]))
        return sizes[-1:] if space.is_bounded or not space.setup.can_estimate else sizes

    def _largest_micro_batch(self, training: Training) -> int:
        """Find the largest micro batch that may fit a layout that follows from this one, or 0."""
        space, largest = self.space, 0
        sizes = space.micro_batches(training)
        # A recorded run may overrule the estimate either way.
        recorded = (record.key.training for record in self._evidence.records)
        if not space.setup.can_estimate or _grid(training) in map(_grid, recorded):
            return sizes[-1]
        if space.is_bounded and all(len(space.options[axis]) == 1 for axis in _ADD_MEMORY):
            sizes = sizes[-1:]
        if holds_state(space.candidate(training, sizes[0])):
            fitting = takewhile(lambda size: fits(space.candidate(training, size)), sizes)
            largest = max(fitting, default=0)
            whole = space.candidate(training, sizes[-1])
            if largest < whole.micro_batch and not keeps_gradients(whole) and fits(whole):
                return whole.micro_batch
        if not largest:
            self.too_big += [space.candidate(training, n) for n in self._sizes(training)[:1]]
        return largest

    def _bound(self, training: Training, micro_batch: int) -> float:
        """Find a cost that no later step of the search, nor a smaller micro batch, can beat."""
        if not (self.space.auto and self.space.setup.can_estimate):
            return 0
        sizes = tuple(getattr(training, axis) for axis in (*_CHANGE_WORK, *_ADD_WORK))
        key = sizes, training.recompute, micro_batch
        if key not in self._bounds:
            least = replace(self.space.with_least_recompute(training), **_WITHOUT_WAITING)
            setup = self.space.setup.with_layout(least, micro_batch)
            busy_s = sum(s for name, s in step_parts(setup).items() if name not in _ONCE_A_STEP)
            gpu_s = busy_s * least.replica_gpus / micro_batch
            self._bounds[key] = gpu_s * (1 - 1e-6)  # so that rounding never lifts it above a cost
        return self._bounds[key]


def family(layout: Training) -> object:
    """Give the same value to layouts that differ only in details, such as their virtual stages."""
    return _grid(layout), layout.sharding, layout.recompute


def _grid(layout: Training) -> tuple[int, ...]:
    return tuple(getattr(layout, axis) for axis in AXIS_NAMES if axis not in _ADD_MEMORY)


def should_fit(setup: Setup, evidence: Evidence) -> bool:
    """Whether the estimate, or a recorded run, says that a setup fits."""
    return not setup.can_estimate or fits(setup) or evidence.ran(setup)
