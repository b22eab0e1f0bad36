"""Find one job's fastest layouts and micro batches that fit and give the exact global batch.

With every axis on auto there are far too many to estimate, so the search settles a few keys at a
time, and always goes on with the partial layout that could still be fastest. It relies on this:

- a pipeline, sharding, more cp and a smaller micro batch only add to the time that a GPU is busy;
- less recompute, more virtual stages and a larger micro batch never save memory, except that a
  single gradient step may need no room for accumulated gradients.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from heapq import heappop, heappush
from itertools import chain, count, takewhile, tee
from typing import NamedTuple

from matrix.core.layout import Training
from matrix.core.setup import Setup
from matrix.plan.estimate.memory import estimate_memory, fits, keeps_gradients
from matrix.plan.estimate.parameters import gpu_share
from matrix.plan.estimate.speed import step_parts, step_seconds
from matrix.plan.estimate.states import model_states
from matrix.plan.measurements.evidence import Evidence
from matrix.plan.solver.space import MOST_NODES, SearchSpace
from matrix.text.numbers import divisors
from matrix.text.problem import Problem

TOO_CLOSE = 0.02  # the estimate cannot tell step times apart that differ by less
TOO_CLOSE_WITH_EXPERTS = 0.05  # assumed, since their measured error is over twice as large
_CROWDED = 0.75  # of a GPU's memory; with less in use, more to spare is of no value
_MOST_STAGES = 256
_ONCE_A_STEP = ("optimizer", "dp traffic")
# What the candidates of a shortlist differ in: more than vpp; if none can, vpp; else anything.
_KINDS: tuple[Callable[[Setup], object], ...] = (
    lambda setup: replace(setup.training, vpp=1),
    lambda setup: setup.training,
    lambda setup: setup,
)


class _Branch(NamedTuple):
    """A whole candidate; or a partial one, with a bound on its cost and what may follow from it."""

    cost: float
    training: Training
    micro_batch: int = 0
    rest: Iterator["_Branch"] | None = None


class Search:
    """It goes as far as it is asked to, and remembers why each layout that it met has lost."""

    def __init__(self, space: SearchSpace, evidence: Evidence) -> None:
        self.space, self._evidence = space, evidence
        self.too_big: list[Setup] = []  # each at its smallest micro batch
        self.ran_out: dict[Training, Setup] = {}  # ruled out by a recorded run
        self.indivisible: list[Training] = []
        self.uneven: list[Training] = []
        self.invalid: list[Problem] = []  # the first fault of each
        self._bounds: dict[object, float] = {}
        self._results = self._trusted()

    @property
    def has_fit(self) -> bool:
        return any(self._fastest_first())

    def best(self) -> Setup | None:
        """The preferred one that fits; failing that, the one that comes nearest."""
        if self.has_fit:
            found = self._fastest_first()
            return _break_tie(found) if self.space.auto else next(found)
        if not self.too_big:
            return None
        lean = smallest(self.too_big)
        layouts = self.space.mixes(lean.training, "recompute")
        alike = (self.space.candidate(training, lean.micro_batch) for training in layouts)
        return smallest([lean, *(setup for setup in alike if not self._evidence.ran_out(setup))])

    def shortlist(self, most: int) -> list[Setup]:
        """The best one, then the fastest that differ from it and from each other."""
        if not (chosen := self.best()):
            return []
        for kind in _KINDS:
            kinds = {kind(chosen): chosen}
            for setup in self._fastest_first():
                if len(kinds) == most:
                    break
                kinds.setdefault(kind(setup), setup)
            if len(kinds) > 1:
                break
        return list(kinds.values())

    def _fastest_first(self) -> Iterator[Setup]:
        self._results, from_the_start = tee(self._results)
        return from_the_start

    def _trusted(self) -> Iterator[Setup]:
        """A doubt is only an inference, so if all are in doubt the smallest stays."""
        space, trainer, doubted, any_sure = self.space, self.space.setup.trainer, [], False
        may_doubt = space.auto and self._evidence and space.setup.can_estimate
        # Megatron must be told an uneven split, which a script from before vpp may not pass on.
        must_be_told = "vpp" in trainer.parallelism and not trainer.torch_pipelining
        prefers_even = must_be_told and "pp" in space.auto and space.options["vpp"] == [1]
        for even in (True, False) if prefers_even else (None,):
            self.uneven.clear()
            for setup in self._walk(even):
                if may_doubt and self._evidence.doubts(setup):
                    doubted.append(setup)
                    self.ran_out.setdefault(setup.training, setup)
                else:
                    any_sure = True
                    yield setup
            if any_sure:
                return
        if doubted:
            yield smallest(doubted)

    def _walk(self, even: bool | None) -> Iterator[Setup]:
        """Those that fit, fastest first. `even` asks for even or for uneven stages only."""
        space, serial = self.space, count()
        queue: list[tuple[tuple[object, ...], _Branch]] = []

        def push(branches: Iterable[_Branch]) -> None:
            for b in branches:
                order = b.cost, b.training.complexity, not b.rest, -b.micro_batch, next(serial)
                heappush(queue, (order, b))

        for training in space.mixes(space.simplest, "tp", "ep"):
            push(self._next_cp(space.mixes(training, "cp"), even))
        while queue:
            _, (_, training, micro_batch, rest) = heappop(queue)
            if rest:
                push(rest)
            elif _runs(setup := space.candidate(training, micro_batch), self._evidence):
                yield setup
            elif micro_batch == self._sizes(training)[0]:
                self.too_big.append(setup)

    def _next_cp(self, layouts: Iterator[Training], even: bool | None) -> Iterator[_Branch]:
        """tp, ep and cp settle how long a GPU is busy at best. A larger cp waits for its turn."""
        space = self.space
        for training in layouts:
            # An error without a pipeline is one with any.
            plain = replace(training, pp=1, vpp=1, sharding=space.options["sharding"][-1])
            if not space.auto or self._is_valid(plain, errors_only=True):
                rest = chain(self._pipelines(training, even), self._next_cp(layouts, even))
                yield _Branch(self._bound(training, space.batch), training, rest=rest)
                return

    def _pipelines(self, partial_layout: Training, even: bool | None) -> Iterator[_Branch]:
        """pp and sharding settle whether the model's state fits."""
        space = self.space
        for training in space.mixes(partial_layout, "pp", "sharding"):
            if even is not None and even != space.setup.with_layout(training, 1).has_even_stages:
                self.uneven += [training] * even
            elif self._is_valid(training) and self._divides(training):
                layouts = list(space.mixes(training, "recompute"))
                if largest := self._largest(layouts[-1]):
                    for each in layouts:
                        yield _Branch(self._bound(each, largest), each, rest=self._splits(each))

    def _splits(self, partial_layout: Training) -> Iterator[_Branch]:
        """Recompute settles how large the micro batch may be, which leaves that and vpp."""
        space, largest = self.space, self._largest(partial_layout)
        for training in space.mixes(partial_layout, "vpp") if largest else ():
            if training == partial_layout or (self._is_valid(training) and self._divides(training)):
                for size in takewhile(lambda size: size <= largest, self._sizes(training)):
                    yield _Branch(cost(space.candidate(training, size)), training, size)

    def _is_valid(self, training: Training, errors_only: bool = False) -> bool:
        if self.space.setup.gpus % training.fewest_gpus:
            return False  # not worth a word
        if fault := self.space.fault(training, errors_only):
            self.invalid.append(fault)
        return not fault

    def _divides(self, training: Training) -> bool:
        if not (sizes := self.space.micro_batches(training)):
            self.indivisible.append(training)
        return bool(sizes)

    def _sizes(self, training: Training) -> list[int]:
        """The micro batches worth trying. The user's figure, or the lack of a model, leaves one."""
        space = self.space
        sizes = allowed = space.micro_batches(training)
        if self._evidence:
            sizes = [n for n in allowed if not self._evidence.ran_out(space.candidate(training, n))]
            if not sizes:
                self.ran_out.setdefault(training, space.candidate(training, allowed[0]))
        return sizes[-1:] if space.is_bounded or not space.setup.can_estimate else sizes

    def _largest(self, training: Training) -> int:
        """The largest micro batch that may fit, here or with more virtual stages; 0 for none."""
        space, largest = self.space, 0
        sizes = space.micro_batches(training)
        # A recorded run may overrule the estimate either way.
        recorded = (record.key.training for record in self._evidence.records)
        if not space.setup.can_estimate or _grid(training) in map(_grid, recorded):
            return sizes[-1]
        if space.is_bounded and len(space.options["vpp"]) == 1:
            sizes = sizes[-1:]
        if _holds_state(space.candidate(training, sizes[0])):
            fitting = takewhile(lambda size: fits(space.candidate(training, size)), sizes)
            largest = max(fitting, default=0)
            whole = space.candidate(training, sizes[-1])
            if largest < whole.micro_batch and not keeps_gradients(whole) and fits(whole):
                return whole.micro_batch
        if not largest:
            self.too_big += [space.candidate(training, n) for n in self._sizes(training)[:1]]
        return largest

    def _bound(self, training: Training, micro_batch: int) -> float:
        """A cost that no pipeline, sharding or smaller micro batch can beat."""
        if not (self.space.auto and self.space.setup.can_estimate):
            return 0
        key = training.tp, training.cp, training.ep, training.recompute, micro_batch
        if key not in self._bounds:
            setup = self.space.setup.with_layout(replace(training, pp=1, vpp=1), micro_batch)
            busy_s = sum(s for name, s in step_parts(setup).items() if name not in _ONCE_A_STEP)
            self._bounds[key] = busy_s * setup.gpus / setup.global_batch * (1 - 1e-6)
        return self._bounds[key]


def cost(setup: Setup) -> float:
    """GPU-seconds for one sample. Rounded, so that the last bits of a float never decide."""
    if not setup.can_estimate:
        return 0
    return float(f"{step_seconds(setup) * setup.gpus / setup.global_batch:.9e}")


def preferred(setups: Iterable[Setup]) -> Setup:
    """What `auto` takes of these: the fastest, unless another is too close to tell and better."""
    return _break_tie(iter(sorted(setups, key=cost)))


def _break_tie(fastest_first: Iterator[Setup]) -> Setup:
    first = next(fastest_first)
    limit = cost(first) * (1 + (TOO_CLOSE_WITH_EXPERTS if first.model.experts else TOO_CLOSE))
    close = {first.training: first}  # each layout, at its best micro batch
    for setup in takewhile(lambda setup: 0 < cost(setup) <= limit, fastest_first):
        close.setdefault(setup.training, setup)
    return min(close.values(), key=preference) if len(close) > 1 else first


def preference(setup: Setup) -> tuple[int, bool, float, tuple[int, ...]]:
    """Sorts first the fewest axes, then even stages, memory to spare, and the smallest sizes."""
    memory, layout = estimate_memory(setup), setup.training
    share = round(max(memory.total_gib / memory.capacity_gib, _CROWDED), 2)
    return len(layout.used_axes), not setup.has_even_stages, share, layout.complexity


def smallest(setups: Iterable[Setup]) -> Setup:
    """The one that takes the least memory."""
    return min(setups, key=lambda s: (estimate_memory(s).total_gib, s.training.complexity))


def _grid(layout: Training) -> tuple[int, ...]:
    return layout.tp, layout.pp, layout.cp, layout.ep


def _holds_state(setup: Setup) -> bool:
    """Far quicker than `fits`, and false only where that is false at any micro batch."""
    if not setup.model.heads:
        return True
    setup = setup.as_run()
    states = model_states(setup, gpu_share(setup, rank=0))
    return states.weights + states.gradients + states.optimizer < setup.node.gpu.memory_mib * 2**20


def _runs(setup: Setup, evidence: Evidence) -> bool:
    return not setup.can_estimate or fits(setup) or evidence.ran(setup)


def fewest_nodes(space: SearchSpace, evidence: Evidence) -> int | None:
    """The smallest node count on which some layout fits and the batch divides."""
    setup, model, per_node = space.setup, space.setup.model, space.setup.node.gpus
    limit = most = min(setup.trainer.max_nodes or MOST_NODES, MOST_NODES)
    # What auto tries depends on the node count; here only the model limits it.
    wider = {
        "pp": range(1, min(model.layers, _MOST_STAGES) + 1),
        "cp": divisors(max(setup.seq_len // 2, 1)),
        "ep": divisors(model.experts or 1),
    }
    wider = {k: wider[k] for k in wider if k in space.auto and k in setup.trainer.parallelism}
    leanest = replace(space.simplest, recompute=space.options["recompute"][-1])
    layouts = space.mixes(leanest, "tp", "sharding", **wider)

    def fits_on(training: Training, gpus: int) -> bool:
        resized = space.on_nodes(gpus // per_node)
        if not (evidence or _holds_state(resized.setup.with_layout(training, 1))):
            return False
        sizes = resized.micro_batches(training)
        ends = [sizes[-1]] if space.is_bounded else [sizes[0], sizes[-1]]
        splits = (resized.candidate(training, size) for size in ends)
        runs = (_runs(split, evidence) and not evidence.ran_out(split) for split in splits)
        return not resized.fault(training) and any(runs)

    for training in sorted(layouts, key=lambda layout: layout.fewest_gpus):
        if training.fewest_gpus > most * per_node:
            break
        counts, fit = space.gpu_counts(training, per_node, most), partial(fits_on, training)
        # A second replica brings buffers of its own; from there on, memory only falls.
        if counts and fit(counts[0]):
            most = counts[0] // per_node - 1
        elif len(counts) > 1 and fit(counts[-1]):
            most = counts[bisect_left(counts, True, lo=1, key=fit)] // per_node - 1
    return most + 1 if most < limit else None
