"""Expand a spec into requests: phases x variants x node types x node counts x sweep points.

A point is a mapping of overrides: one value for each key that the spec gives as a list.
Two phases that sweep the same key over lists of one length share that axis, and pair up by
position. A phase that does not sweep an earlier axis runs once for each of its points.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import ceil, prod
from typing import Any, NamedTuple

from matrix.core.layout import Layout
from matrix.core.point import (
    BATCH_AND_RATE,
    SCHEDULE_KEYS,
    SPEC_KEYS,
    TRAINING_KEYS,
    label,
    variable_name,
)
from matrix.plan.estimate.parameters import active_parameters
from matrix.plan.solver.request import Request
from matrix.plan.spec.command import with_args
from matrix.plan.spec.types import (
    AUTO,
    Launch,
    Match,
    NodeGroup,
    Phase,
    Pin,
    Spec,
    Sweep,
    Variant,
    Where,
    plain,
    stated,
)
from matrix.text.limits import MAX_FILE_BYTES, MAX_JOBS
from matrix.text.problem import input_error
from matrix.text.wording import count

Axis = tuple[str, int]  # the key that is swept, and its number of values

_MOST_CHARACTERS = 4 * MAX_FILE_BYTES  # of the spec's own text, over all jobs


class _Stage(NamedTuple):
    """One phase on one node type, with what the spec, the node type and the phase state for it."""

    spec: Spec
    launch: Launch  # the variant's
    group: NodeGroup
    phase: Phase
    fixed: Mapping[str, Any]
    lists: Sweep  # in the order of a job's name
    where: Where

    @property
    def axes(self) -> list[Axis]:
        return [(key, len(values)) for key, values in self.lists.items()]


class _Branch(NamedTuple):
    """One run through the phases so far: which value it has taken from each list."""

    positions: Mapping[Axis, int]  # in each list
    labels: Mapping[Axis, str]  # of those values, for names
    point: Mapping[str, Any]
    last: Request | None  # its latest job


class MatchIndex:
    """Finds a job's entries without trying each, since `plan --pin` writes one for every job."""

    def __init__(self, matches: Sequence[Match]) -> None:
        # Each number is a set of entries, one bit for each.
        self._all = (1 << len(matches)) - 1
        self._with_key: dict[str, int] = {}
        self._with_value: dict[tuple[str, object], int] = {}
        for position, match in enumerate(matches):
            bit = 1 << position
            for key, values in match.values.items():
                self._with_key[key] = self._with_key.get(key, 0) | bit
                for value in values:
                    self._with_value[key, value] = self._with_value.get((key, value), 0) | bit

    def covering(self, job: Mapping[str, object]) -> Iterator[int]:
        """Yield the positions of the entries whose every key the job matches, ascending."""
        matching = self._all
        for key, with_key in self._with_key.items():
            with_same_value = self._with_value.get((key, job.get(key)), 0)
            matching &= ~with_key | with_same_value
        while matching:
            lowest_bit = matching & -matching
            yield lowest_bit.bit_length() - 1
            matching ^= lowest_bit


def expand(spec: Spec) -> list[Request]:
    """Make a request for every job, ordered by phase, node type, node count and point."""
    chains = list(_chains(spec))
    _check_size(spec, chains)
    excluded, pinned = MatchIndex(spec.exclude), MatchIndex([pin.match for pin in spec.pinned])
    by_phase: dict[str, list[Request]] = {phase.name: [] for phase in spec.phases}
    grown: dict[tuple[int, int], list[_Branch]] = {}  # so that a shared phase runs once
    for stages in chains:
        for nodes in stages[0].group.counts:
            branches = [_Branch({}, {}, {}, None)]
            for stage in stages:
                if (id(stage), nodes) not in grown:
                    grown[id(stage), nodes] = longer = []
                    for branch in branches:
                        for new in _grow(stage, nodes, branch, excluded, pinned):
                            longer.append(new)
                            if new.last and new.last is not branch.last:  # not an excluded phase
                                by_phase[stage.phase.name].append(new.last)
                branches = grown[id(stage), nodes]
    requests = [request for some in by_phase.values() for request in some]
    _check_runs_differ(requests)
    return _only(requests, spec.only) if spec.only else requests


def _chains(spec: Spec) -> Iterator[list[_Stage]]:
    """Yield the phases of each variant and node type. Variants share those left unchanged."""
    shared: dict[tuple[str, str], _Stage] = {}
    for name, variant in (spec.variants or {"": Variant(spec, len(spec.phases))}).items():
        for group in variant.spec.node_types:
            stages = []
            for position, phase in enumerate(variant.spec.phases):
                if position >= variant.first_phase:
                    stages.append(_stage(spec, (variant.spec, group, phase), {"variant": (name,)}))
                    continue
                if (group.name, phase.name) not in shared:
                    shared[group.name, phase.name] = _stage(spec, (variant.spec, group, phase), {})
                stages.append(shared[group.name, phase.name])
            yield stages


def _stage(spec: Spec, scopes: tuple[Spec, NodeGroup, Phase], variant: Sweep) -> _Stage:
    """Merge the spec's, the node type's and the phase's values. Each overrides those before it."""
    fixed, lists = {}, dict(variant)
    for scope in scopes:
        for key, values in stated(scope).items():
            # A list of one is a sweep too, so that a second value renames nothing.
            if key in scope.sweep or len(values) > 1:
                lists[key] = values
            else:
                fixed[key] = values[0]
                lists.pop(key, None)
    ordered = {key: lists[key] for key in (*SPEC_KEYS, *lists) if key in lists}
    where = {key: place for scope in scopes for key, place in scope.where.items()}
    return _Stage(spec, scopes[0].launch, *scopes[1:], fixed, ordered, where)


def _check_size(spec: Spec, chains: Sequence[Sequence[_Stage]]) -> None:
    """Refuse a sweep with too many jobs or too much text, before any of it is built."""
    launch = spec.launch
    script = spec.name, launch.command, launch.setup, launch.deepspeed_config, spec.slurm.options
    script_characters = len(str(script))
    factors: dict[int, dict[Axis, int]] = {}
    characters = 0
    for stages in chains:
        axes = {("node counts", 0): len(stages[0].group.counts)}
        for stage in stages:
            axes = axes | {axis: axis[1] for axis in stage.axes}
            if id(stage) not in factors:
                factors[id(stage)] = axes
                texts = stage.group.name, stage.phase.name, *_longest_texts(stage)
                characters += prod(axes.values()) * (script_characters + sum(map(len, texts)))
    sizes = [prod(axes.values()) for axes in factors.values()]
    if sum(sizes) > MAX_JOBS:
        largest = list(factors.values())[sizes.index(max(sizes))]
        terms = " x ".join(f"{size:,} {key}" for (key, _), size in largest.items() if size > 1)
        rest = sum(sizes) - max(sizes)
        others = f", and other phases, node types and variants {rest:,} more" if rest else ""
        limit = f"{MAX_JOBS:,} jobs: {terms or 1} make {count(max(sizes), 'job')}{others}"
        hint = "shorten its lists, or split the spec"
    elif characters > _MOST_CHARACTERS:
        limit = f"{_MOST_CHARACTERS >> 20} MiB of variables and commands, over all its jobs"
        hint = "move long text into a file"
    else:
        return
    message = f"the sweep is over the limit of {limit}"
    raise input_error(message, spec.where.get("phases"), hint=hint, rule="limit")


def _longest_texts(stage: _Stage) -> list[str]:
    """List the longest value of each of the user's texts that a job of this stage receives."""
    values = {**{key: [value] for key, value in stage.fixed.items()}, **stage.lists}
    keys = [key for key in values if variable_name(key) or key in ("args", "init_from")]
    commands = [str(entry.command) for entry in stage.phase.after]
    return [*(key + max(values[key], key=len) for key in keys), *commands]


def _grow(
    stage: _Stage, run_nodes: int, branch: _Branch, excluded: MatchIndex, pinned: MatchIndex
) -> Iterator[_Branch]:
    """Extend a run by one phase, branching for each list that no earlier phase has opened."""
    spec, group, axes = stage.spec, stage.group, stage.axes
    opened = [axis for axis in axes if axis not in branch.positions]
    # Excluding a value of one of these ends the run. Any other exclusion only skips this phase.
    opened_keys = (key for key, _ in opened)
    point_keys = stage.lists.keys() & {*BATCH_AND_RATE, *stage.phase.sweep, *opened_keys}
    for chosen in product(*(range(size) for _, size in opened)):
        positions = {**branch.positions, **dict(zip(opened, chosen, strict=True))}
        swept = {key: stage.lists[key][positions[key, size]] for key, size in axes}
        values = {**stage.fixed, **swept}
        phase = _phase_at(stage, values)
        values["global_batch"] = _at_length(stage.phase, values["global_batch"], phase.seq_len)
        own_labels = {axis: _label(phase, axis[0], values[axis[0]]) for axis in axes}
        labels = {**branch.labels, **{axis: own_labels[axis] for axis in opened}}
        point = {**branch.point, **{key: plain(values[key]) for key in swept}}
        training = {key: value for key, value in values.items() if key in TRAINING_KEYS}
        nodes = phase.nodes or run_nodes
        replicas = Layout.of(training).dp(nodes * group.node.gpus) if phase.weak else 1
        facts = {
            **point,
            **{key: plain(value) for key, value in values.items()},
            "phase": phase.name,
            "node_type": group.name,
            "nodes": run_nodes,
            "global_batch": values["global_batch"] * replicas,
        }
        if exclusions := [spec.exclude[position] for position in excluded.covering(facts)]:
            if not any(match.values.keys() & point_keys for match in exclusions):
                yield _Branch(positions, labels, point, branch.last)
            continue
        inherited = [f"from-{text}" for axis, text in labels.items() if axis not in own_labels]
        if nodes != run_nodes:
            inherited.append(f"from-n{run_nodes}")
        model = values.get("model")  # without layers if its architecture is not modelled
        request = Request(
            model=model if model and model.layers else None,
            trainer=spec.trainer,
            phase=phase,
            group=group,
            nodes=nodes,
            run_nodes=run_nodes,
            launch=_launch_at(stage, phase, values),
            batch=values["global_batch"],
            lr=values["lr"],
            training=training,
            micro_batch=phase.micro_batch.get(group.name),
            time_limit_min=phase.time_limit_min,
            where=stage.where,
            point=point,
            facts=facts,
            sweep="_".join(labels.values()),
            suffix="_".join([*own_labels.values(), *inherited]),
            parent=branch.last,
        )
        for position in pinned.covering(facts):
            request = _with_pin(request, spec.pinned[position])
        yield _Branch(positions, labels, point, request)


def _phase_at(stage: _Stage, values: Mapping[str, Any]) -> Phase:
    """Narrow a phase to one point of its sweep, and give it the variables of every scope."""
    phase, seq_len, tokens = stage.phase, values.get("seq_len"), values.get("tokens")
    if stage.lists.keys() <= {*BATCH_AND_RATE} and not phase.tokens_per_parameter:
        return phase
    if ratio := values.get("tokens_per_parameter"):
        tokens = ceil(ratio.value * active_parameters(values["model"]))
    scaling = phase.lr_scaling
    if scaling and scaling.in_tokens and phase.seq_len and seq_len:
        scaling = scaling._replace(base_batch=scaling.base_batch * phase.seq_len // seq_len)
    schedule = {
        key.removeprefix("schedule."): values[key] for key in SCHEDULE_KEYS if key in values
    }
    return replace(
        phase,
        schedule=phase.schedule and replace(phase.schedule, **schedule),
        seq_len=seq_len,
        steps=values.get("steps"),
        tokens=tokens,
        tokens_per_parameter=ratio,
        lr_scaling=scaling,
        nodes=values.get("phase_nodes"),
        args=values.get("args"),
        init_from=values.get("init_from"),
        variables=_variables(values),
    )


def _variables(values: Mapping[str, Any]) -> dict[str, str]:
    return {name: text for key, text in values.items() if (name := variable_name(key))}


def _launch_at(stage: _Stage, phase: Phase, values: Mapping[str, Any]) -> Launch:
    """Add the phase's args, at this point of its sweep, to the spec's command."""
    if not phase.args:
        return stage.launch
    try:
        return with_args(stage.launch, phase.args, _variables(values))
    except ValueError as error:
        message, hint = error.args
        raise input_error(message, stage.launch.place, hint=hint, rule="spec") from None


def _at_length(phase: Phase, batch: int, seq_len: int | None) -> int:
    """Convert a batch that was given in tokens to samples of a swept length."""
    if phase.in_tokens and phase.seq_len and seq_len:
        return batch * phase.seq_len // seq_len
    return batch


def _label(phase: Phase, key: str, value: Any) -> str:
    if key not in BATCH_AND_RATE:
        return label(key, plain(value))
    prefix = "lr" if key == "lr" else "pgb" if phase.weak else "gb"
    return prefix + str(value).replace("+", "")


def _with_pin(request: Request, pin: Pin) -> Request:
    """Apply a pin to what the spec leaves open, so that a later edit to the spec always wins."""
    taken = {k: v for k, v in pin.training.items() if request.training.get(k, AUTO) == AUTO}
    if "recompute" in pin.training and "recompute" not in taken:
        taken.pop("recompute_layers", None)  # they belong to the recompute that the spec overrules
    size = None if request.micro_batch else pin.micro_batch
    if size and size > (request.max_micro_batch or size):
        size = None
    limit_min = None if request.time_limit_min else pin.time_limit_min
    filled = {**taken, "micro_batch": size, "time_limit": limit_min}
    places = {key: pin.where[key] for key, value in filled.items() if value}
    return replace(
        request,
        training={**request.training, **taken},
        micro_batch=request.micro_batch or size,
        time_limit_min=request.time_limit_min or limit_min,
        where={**request.where, **places},
    )


def _check_runs_differ(requests: Sequence[Request]) -> None:
    seen: dict[tuple[str, str], Request] = {}
    for request in requests:
        if seen.setdefault((request.phase.name, request.run), request) is not request:
            message = f"two runs would share the checkpoint directory {request.run}"
            hint = "rename the variant or the node type whose name reads like another point"
            raise input_error(message, request.where.get("name"), hint=hint, rule="spec")


def _only(requests: Sequence[Request], wanted: Mapping[str, frozenset[object]]) -> list[Request]:
    """Select every phase of the runs that have these values.

    The other requests stay in the list, unselected, so that selecting changes no name or layout.
    """
    kept: set[Request] = set()
    parents = {request.parent for request in requests}
    for last in (request for request in requests if request not in parents):
        run = [last]
        while run[-1].parent:
            run.append(run[-1].parent)
        if all(_values_in(run, key) & values for key, values in wanted.items()):
            kept.update(run)
    marked: dict[Request | None, Request] = {}
    for request in requests:
        phase = request.phase if request in kept else replace(request.phase, selected=False)
        marked[request] = replace(request, phase=phase, parent=marked.get(request.parent))
    return list(marked.values())


def _values_in(run: Sequence[Request], key: str) -> set[object]:
    """Collect a run's values for a key: those of the phases that sweep it, or else those of all."""
    swept = {request.point[key] for request in run if key in request.point}
    return swept or {request.facts.get(key) for request in run}
