"""Solve the phases of a run together, so that each can load the checkpoint of the one before.

A trainer's `fixed_on_resume` lists what it cannot change across a checkpoint. Each job is first
solved by itself. If the jobs of a run then differ in such a value, they are solved again for every
value that they could share, and the one that takes the fewest GPU-hours in all is kept.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import islice, product
from math import gcd, log
from typing import Any

from matrix.core.job import Job
from matrix.core.layout import LAYOUT_KEYS, REPLICA_AXES, Training
from matrix.core.setup import Setup
from matrix.plan.measurements.evidence import Evidence
from matrix.plan.solver.choose import Choice, choose
from matrix.plan.solver.fewest_nodes import fewest_nodes
from matrix.plan.solver.ranking import cost
from matrix.plan.solver.request import Request
from matrix.plan.solver.search import Search
from matrix.plan.solver.space import MOST_NODES, SearchSpace
from matrix.text.numbers import divisors
from matrix.text.problem import Problem
from matrix.text.wording import count, listing
from matrix.trainers import behaviour_of
from matrix.trainers.settings import same_value, solved_value

Held = Mapping[str, Any]  # values that a job must have, such as {"dp": 32, "sharding": "zero1"}

SOLVED_KEYS = ("dp", "micro_batch", *LAYOUT_KEYS)  # what the solver has a say in
_NODE_COUNTS_TRIED = 12  # each takes a search of the whole run
_NODE_COUNTS_NAMED = 3
_AUTO_REPLICA_GPUS = tuple(2**power for power in range(11))


@dataclass(frozen=True)
class HeldSpace(SearchSpace):
    """The part of a job's search space that a checkpoint leaves open."""

    held: tuple[tuple[str, Any], ...] = ()

    def micro_batches(self, training: Training, gpus: int = 0) -> list[int]:
        dp = held_values(self).get("dp")
        if dp and training.dp(gpus or self.setup.gpus) != dp:
            return []
        return super().micro_batches(training, gpus)


def held_values(space: SearchSpace) -> Held:
    """List the values to which a job's search was held for the sake of its run."""
    return dict(space.held) if isinstance(space, HeldSpace) else {}


def fixed_values(job: Job) -> Held:
    """List a job's solved values that its trainer cannot change across a checkpoint."""
    fixed = behaviour_of(job.trainer).fixed_on_resume
    return _values(job.setup, [key for key in SOLVED_KEYS if key in fixed])


def space_within_run(request: Request, job: Job) -> SearchSpace:
    """Narrow a job's search space to what needs no change in the rest of its run."""
    return _narrowed(request.space, fixed_values(job)) or request.space


def check_continues(job: Job, before: Job) -> Iterator[Problem]:
    """Report what the spec itself changes from the phase before, though the trainer cannot."""
    for key, fate in behaviour_of(job.trainer).fixed_on_resume.items():
        old, new = solved_value(before, key), solved_value(job, key)
        if key not in SOLVED_KEYS and not same_value(old, new):
            message = (
                f"{job.trainer.name} cannot continue from {key} {old} in phase {before.phase} "
                f"to {new}: {fate}"
            )
            hint = f"keep one {key}; if your code handles the change, set trainer.fixed_on_resume"
            yield Problem("continues", "error", message, hint=hint, key="continues")


class RunSolver:
    """Chooses every job's setup. It remembers its searches, since a sweep repeats many."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._choices: dict[SearchSpace, Choice] = {}
        self._held_choices: dict[SearchSpace, Choice | None] = {}
        self._fewest_nodes: dict[SearchSpace, int | None] = {}

    def solve(
        self, requests: Sequence[Request], recorded: Mapping[Request, Held]
    ) -> dict[Request, Choice]:
        """Make a choice for each request. `recorded` has the values of existing checkpoints."""
        choices: dict[Request, Choice] = {}
        for run in _runs(requests, recorded):
            choices |= self._solve_run(run, recorded.get(run[0], {}))
        return {request: choices[request] for request in requests}

    def _solve_run(self, run: Sequence[Request], recorded: Held) -> dict[Request, Choice]:
        choices = {request: self._best_alone(request) for request in run}
        keys = _held_keys(run[0], recorded)
        setups = [choice.setup for choice in choices.values() if choice.setup]
        values = [_values(setup, keys) for setup in setups]
        is_solved = len(setups) == len(run) or not recorded
        if is_solved and all(each == {**values[0], **recorded} for each in values):
            return choices

        # Take the phases in order, so that the blame falls on the first that cannot follow.
        candidates = list(_candidates(run[0], keys, recorded))
        joined: list[Request] = []
        for request in run:
            working = [held for held in candidates if self._best_with(request, held)]
            if working:
                candidates = working
                joined.append(request)
            elif choices[request].setup or (recorded and request is run[0]):
                refusal = self._refusal(request, joined, candidates, recorded)
                reasons = [] if choices[request].setup else choices[request].problems
                choices[request] = Choice(None, None, [refusal, *reasons], choices[request].search)
                if not joined:
                    break  # the later phases would only repeat it
        if joined:
            best = min(candidates, key=lambda held: self._rank(joined, held))
            choices |= {r: choice for r in joined if (choice := self._best_with(r, best))}
        return choices

    def _best_alone(self, request: Request) -> Choice:
        """Find the job's best choice, whatever the rest of its run needs."""
        if request.space not in self._choices:
            choice = choose(request.space, self._evidence, self._find_fewest_nodes)
            self._choices[request.space] = choice
        return self._choices[request.space]

    def _find_fewest_nodes(self, space: SearchSpace) -> int | None:
        space = space.on_nodes(1)  # so that all node counts share one search
        if space not in self._fewest_nodes:
            self._fewest_nodes[space] = fewest_nodes(space, self._evidence)
        return self._fewest_nodes[space]

    def _best_with(self, request: Request, held: Held) -> Choice | None:
        """Find the job's best choice that has these values, if there is one."""
        space = _narrowed(request.space, held)
        if not space:
            return None
        if space not in self._held_choices:
            # `choose` would explain a failure at length, and not know that held values caused it.
            is_possible = Search(space, self._evidence).best() is not None
            choice = choose(space, self._evidence) if is_possible else None
            self._held_choices[space] = choice if choice and choice.setup else None
        return self._held_choices[space]

    def _rank(self, run: Sequence[Request], held: Held) -> tuple[int, float]:
        """Rank shared values: by the number of jobs that would not fit, then by GPU time."""
        crowded, gpu_seconds = 0, 0.0
        for request in run:
            if (choice := self._best_with(request, held)) and choice.setup:
                crowded += not choice.search.has_fit
                gpu_seconds += cost(choice.setup) * _samples(request, choice.setup)
        return crowded, gpu_seconds

    def _refusal(
        self, request: Request, earlier: Sequence[Request], shared: Sequence[Held], recorded: Held
    ) -> Problem:
        """Say that a job can have none of the values in `shared`, and what would work."""
        trainer, alone = request.trainer, self._best_alone(request).setup
        held = min(shared, key=lambda each: self._rank(earlier, each)) if shared else recorded
        own = _values(alone, list(held)) if alone else {}
        keys = [key for key in held if own.get(key) != held[key]]
        source = f"phase {earlier[-1].phase.name}" if earlier else "its checkpoint"
        message = f"{trainer.name} cannot continue from {_words(held, keys)} in {source}"
        message += f" to {_words(own, keys)}" if own else " on these nodes"
        fixed = behaviour_of(trainer).fixed_on_resume
        if fates := [fixed[key] for key in keys if key in fixed]:
            message += f": {listing(dict.fromkeys(fates), 'and')}"
        if nodes := self._working_node_counts([*earlier, request], recorded):
            whose = "this phase" if request.phase.nodes else "the run"
            hint = f"{whose} works on {listing([*nodes[:-1], count(nodes[-1], 'node')])}"
        else:
            hint = f"no nearby node count works; give every phase the same {listing(keys, 'and')}"
            hint += ", or set more of the layout to auto"
        place = "continues" if earlier else "nodes"
        if request.phase.nodes:
            place = "phase_nodes"
        return Problem("continues", "error", message, hint=hint, key=place)

    def _working_node_counts(self, run: Sequence[Request], recorded: Held) -> list[int]:
        """Find the nearest node counts, for the run or its last phase, that suit all phases."""
        last = run[-1]
        moving = [last] if last.phase.nodes else [r for r in run if not r.phase.nodes]
        keys = _held_keys(last, recorded)

        def works(nodes: int) -> bool:
            moved = [replace(r, nodes=nodes) if r in moving else r for r in run]
            # A later phase tends to be the harder one to fit, so it is tried first.
            return any(
                all(self._best_with(request, held) for request in reversed(moved))
                for held in _candidates(moved[0], keys, recorded)
            )

        likely = set.intersection(*(_node_counts(r.space, recorded.get("dp")) for r in moving))
        nearest = sorted(likely - {last.nodes}, key=lambda n: (abs(log(n / last.nodes)), n))
        return sorted(islice(filter(works, nearest[:_NODE_COUNTS_TRIED]), _NODE_COUNTS_NAMED))


def _runs(requests: Sequence[Request], recorded: Mapping[Request, Held]) -> list[list[Request]]:
    """Group the requests that continue one another. Where a sweep branches, all branches count."""
    runs: list[list[Request]] = []
    run_of: dict[Request | None, list[Request]] = {}
    for request in requests:
        if request.phase.continues and request.parent and request not in recorded:
            run_of[request] = run_of[request.parent]
        else:
            runs.append(run_of.setdefault(request, []))
        run_of[request].append(request)
    return runs


def _held_keys(request: Request, recorded: Held) -> list[str]:
    fixed = behaviour_of(request.trainer).fixed_on_resume
    return [key for key in SOLVED_KEYS if key in fixed or key in recorded]


def _values(setup: Setup, keys: Sequence[str]) -> dict[str, Any]:
    return {key: getattr(setup.training if key in LAYOUT_KEYS else setup, key) for key in keys}


def _words(values: Held, keys: Sequence[str]) -> str:
    return listing((f"{key} {values[key]}" for key in keys), "and")


def _candidates(first: Request, keys: Sequence[str], recorded: Held) -> Iterator[Held]:
    """Yield every combination of values that a run's first job could have, simplest first."""
    space = first.space
    dps = divisors(space.setup.gpus if space.weak else gcd(space.setup.gpus, space.batch))
    options = {**space.options, "dp": dps[::-1], "micro_batch": divisors(space.batch)[::-1]}
    options |= {key: [value] for key, value in recorded.items()}
    for values in product(*(options[key] for key in keys)):
        yield dict(zip(keys, values, strict=True))


def _narrowed(space: SearchSpace, held: Held) -> SearchSpace | None:
    """Narrow a search space to these values. None if the spec rules one of them out."""
    layout = {key: value for key, value in held.items() if key in LAYOUT_KEYS}
    if any(value not in space.options[key] for key, value in layout.items()):
        return None
    if "dp" in held and space.setup.gpus % held["dp"]:
        return None
    micro_batch = held.get("micro_batch", space.micro_batch)
    if space.micro_batch not in (None, micro_batch):
        return None
    if "micro_batch" in held and micro_batch > (space.max_micro_batch or micro_batch):
        return None
    unchanged = {field.name: getattr(space, field.name) for field in fields(SearchSpace)}
    return replace(
        HeldSpace(**unchanged, held=tuple(held.items())),
        setup=replace(space.setup, training=replace(space.setup.training, **layout)),
        auto=tuple(key for key in space.auto if key not in layout),
        micro_batch=micro_batch,
    )


def _samples(request: Request, setup: Setup) -> float:
    """Count the samples that a job trains on, to weigh its speed against the other phases'."""
    phase = request.phase
    if phase.tokens and phase.seq_len:
        return phase.tokens / phase.seq_len
    return (phase.steps or 1) * setup.global_batch


def _node_counts(space: SearchSpace, dp: int | None) -> set[int]:
    """List the node counts that are worth a search, since the batch is likely to divide there."""
    setup = space.setup
    is_open = any(axis in space.auto for axis in REPLICA_AXES)
    replicas = [setup.training.replica_gpus * n for n in (_AUTO_REPLICA_GPUS if is_open else [1])]
    possible_dps = range(1, MOST_NODES) if space.weak else divisors(space.batch)
    dps = [dp] if dp else possible_dps
    gpu_counts = (size * replica for size in dps for replica in replicas)
    whole_nodes = {gpus // setup.node.gpus for gpus in gpu_counts if gpus % setup.node.gpus == 0}
    return {nodes for nodes in whole_nodes if nodes <= MOST_NODES}
