"""The shortest spec that has these jobs: as plain data, and then as commented YAML."""

import io
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import product
from typing import Any, TypeVar

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from matrix.catalog.hardware import find_node_type
from matrix.catalog.lookup import canonical_name
from matrix.catalog.trainers import Trainer
from matrix.check.importer.jobs import TRAINING_KEYS, ImportedJob, commonest
from matrix.check.infer.peers import group_by
from matrix.check.infer.rates import LrScaling
from matrix.core.constraints import micro_batches
from matrix.core.layout import LAYOUT_KEYS

T = TypeVar("T")
Data = dict[str, Any]  # a spec, or a part of one

PLACEHOLDER_GPU = "a100-sxm4-80gb"  # a spec needs a GPU, and this one has every number format
_SPARSEST_GRID = 4  # a sweep with fewer than one cell in this many is a list of jobs, not a grid
_COMMENTS = {
    "trainer": "The trainer fixes the variables' names, and what its batch size means.",
    "node_types": "Each phase runs on every node count of every node type.",
    "phases": "global_batch is exact; the micro batch is the largest divisor up to its ceiling.",
    "variants": "Each is a point of the sweep, and changes these keys.",
    "exclude": "The matrix has no job for these.",
    "launch": "How each job starts.",
    "pinned": "These jobs are split or laid out differently from the rest.",
}
_BARE_KEYS = (
    "trainer",
    "precision",
    "sharding",
    "recompute",
    "rule",
    "gpu",
    "family",
    "launcher",
    "decay",
)


def draft_spec(
    name: str, trainer: Trainer, jobs: Sequence[ImportedJob], scalings: Mapping[str, LrScaling]
) -> Data:
    by_type = group_by(jobs, lambda job: job.intended.node_type)
    by_phase = group_by(jobs, lambda job: job.intended.phase)
    if all(phase.isascii() and phase.isdigit() for phase in by_phase):
        by_phase = dict(sorted(by_phase.items(), key=lambda item: (len(item[0]), item[0])))
    # A pin fills in only what the spec leaves open, so each key is given in one kind of scope.
    usual = {key: getattr(trainer.training, key) for key in TRAINING_KEYS}
    overall = _constant_keys(TRAINING_KEYS, [jobs])
    per_type = _constant_keys(set(TRAINING_KEYS) - overall, by_type.values())
    per_phase = _constant_keys(set(TRAINING_KEYS) - overall - per_type, by_phase.values())
    per_job = [k for k in LAYOUT_KEYS if k not in overall | per_type | per_phase]

    def training(some: Sequence[ImportedJob], keys: set[str]) -> Data:
        given = {
            key: getattr(some[0].intended.training, key) for key in TRAINING_KEYS if key in keys
        }
        stated = some[0].stated
        return {k: v for k, v in given.items() if v is not None and (v != usual[k] or k in stated)}

    variables = _shared_variables(jobs, {})
    node_types = {kind: _node_type(kind, some, variables) for kind, some in by_type.items()}
    for kind, some in by_type.items():
        node_types[kind] |= {"training": own} if (own := training(some, per_type)) else {}
    on_nodes = {n: "" for node in node_types.values() for n in node.get("variables", ())}
    phases, exclude, pinned = [], [], []
    for phase, some in by_phase.items():
        entry = _phase(phase, some, scalings.get(phase), variables | on_nodes)
        phases.append(entry | ({"training": own} if (own := training(some, per_phase)) else {}))
        exclude += _exclusions(entry, some, node_types)
        pinned += _pins(entry, some, trainer, per_job)
    spec = {
        "version": 1,
        "name": name,
        "trainer": trainer.name,
        "training": training(jobs, overall),
        "variables": variables,
        "node_types": node_types,
        "phases": phases,
        "exclude": exclude,
        "pinned": pinned,
    }
    return {key: value for key, value in spec.items() if value}


def lost_variables(spec: Data, jobs: Sequence[ImportedJob]) -> dict[str, ImportedJob]:
    """The variables that a draft has no place for, each with the first job that sets it."""
    phases = {phase["name"]: phase for phase in spec["phases"]}
    lost: dict[str, ImportedJob] = {}
    for job in jobs:
        scopes = (spec, spec["node_types"][job.intended.node_type], phases[job.intended.phase])
        for name in job.variables:
            if not any(name in scope.get("variables", ()) for scope in scopes):
                lost.setdefault(name, job)
    return lost


def _constant_keys(keys: Iterable[str], groups: Collection[Sequence[ImportedJob]]) -> set[str]:
    return {
        key
        for key in keys
        if all(len({getattr(job.intended.training, key) for job in jobs}) == 1 for jobs in groups)
    }


def _shared_variables(jobs: Sequence[ImportedJob], above: Mapping[str, object]) -> Data:
    """The variables that all these jobs have alike, and that no wider scope gives already."""
    return {
        name: {"value": text, "expand": True} if "$" in text else text
        for name, text in jobs[0].variables.items()
        if name not in above
        and "${*" not in text
        and all(job.variables.get(name) == text for job in jobs)
    }


def _node_type(name: str, jobs: Sequence[ImportedJob], above: Data) -> Data:
    gpus = commonest(job.intended.gpus_per_node for job in jobs)
    gpu = commonest(job.gpu for job in jobs)
    known = find_node_type(name) if canonical_name("node_types", name) else None
    stand_in = None if known else PLACEHOLDER_GPU
    node = {
        "nodes": sorted({job.intended.nodes for job in jobs}),
        "gpu": gpu.name if gpu else stand_in,
        "gpus": gpus,
        "tags": list(commonest(job.tags for job in jobs)),
        "variables": _shared_variables(jobs, above),
    }
    usual = {"gpu": known.gpu.name, "gpus": known.gpus} if known else {}
    return {key: value for key, value in node.items() if value and value != usual.get(key)}


def _phase(name: str, jobs: Sequence[ImportedJob], scaling: LrScaling | None, above: Data) -> Data:
    def distinct(read: Callable[[ImportedJob], T | None]) -> list[T]:
        return [value for value in dict.fromkeys(map(read, jobs)) if value]

    batches = sorted(distinct(lambda job: job.intended.global_batch))
    per_gpu = sorted(distinct(lambda job: job.per_gpu_batch))
    key = "per_gpu_batch" if len(per_gpu) < len(batches) else "global_batch"
    batches = per_gpu if key == "per_gpu_batch" else batches
    rates = [scaling.rate] if scaling else distinct(lambda job: job.intended.lr)
    sizes = len({(job.intended.node_type, job.intended.nodes) for job in jobs})
    if sizes * len(batches) * len(rates) > _SPARSEST_GRID * max(len(jobs), 100):
        key, batches = "global_batch", [commonest(job.intended.global_batch or 0 for job in jobs)]
        rates = rates[:1]
    ceilings = {
        kind: max(used)
        for kind, some in group_by(jobs, lambda job: job.intended.node_type).items()
        if (used := [job.intended.micro_batch for job in some if job.intended.micro_batch])
    }
    texts = [rate.text for rate in rates]
    lr_scaling = None
    if scaling and scaling.scales:
        lr_scaling = {"rule": scaling.rule, "base_batch": scaling.base_batch}
    one_ceiling = len(set(ceilings.values())) == 1
    phase = {
        "name": name,
        "seq_len": commonest(job.intended.seq_len for job in jobs),
        key: batches if len(batches) > 1 else batches[0],
        "lr": texts if len(texts) > 1 else texts[0],
        "lr_scaling": lr_scaling,
        **_length(jobs),
        "max_micro_batch": max(ceilings.values()) if one_ceiling else ceilings,
        "variables": _shared_variables(jobs, above),
    }
    return {key: value for key, value in phase.items() if value}


def _length(jobs: Sequence[ImportedJob]) -> Data:
    """A phase's `steps`; or its `tokens`, if the jobs' steps fall as their batch grows."""
    values = [job.intended for job in jobs]
    schedules = {(v.steps or 0, (v.global_batch or 0) * (v.seq_len or 0)) for v in values}
    if len({steps for steps, _ in schedules}) > 1 and all(map(all, schedules)):
        tokens = min(steps * step_tokens for steps, step_tokens in schedules)
        if all(-(-tokens // step_tokens) == steps for steps, step_tokens in schedules):
            return {"tokens": tokens}
    return {"steps": commonest(v.steps for v in values)}


def _exclusions(phase: Data, jobs: Sequence[ImportedJob], node_types: Data) -> list[Data]:
    """`exclude` entries for the cells of the grid that the file does not have."""
    cells = group_by(jobs, lambda job: (job.intended.node_type, job.intended.nodes))
    entries = []
    for kind, node in node_types.items():
        absent: dict[tuple[tuple[str, object], ...], list[int]] = {}
        for nodes in node["nodes"]:
            present = cells.get((kind, nodes), [])
            have = {tuple(_sweep_point(phase, job).items()) for job in present}
            for point in _grid(phase, present[0]) if present else [()]:
                if point not in have:
                    absent.setdefault(point, []).append(nodes)
        for point, counts in absent.items():
            place = {"phase": phase["name"], "node_type": kind}
            entries.append(
                {**place, "nodes": counts if len(counts) > 1 else counts[0], **dict(point)}
            )
    return entries


def _sweep_point(phase: Data, job: ImportedJob) -> Data:
    """Where a job lies on the axes that its phase sweeps."""
    point: Data = {}
    if isinstance(phase.get("global_batch") or phase["per_gpu_batch"], list):
        point["global_batch"] = job.intended.global_batch
    if isinstance(phase["lr"], list) and job.intended.lr:
        point["lr"] = job.intended.lr.text
    return point


def _grid(phase: Data, job: ImportedJob) -> list[tuple[tuple[str, object], ...]]:
    weak = phase.get("per_gpu_batch")
    batches = (
        [size * job.dp for size in weak] if isinstance(weak, list) else phase.get("global_batch")
    )
    axes = {"global_batch": batches, "lr": phase["lr"]}
    swept = {key: values for key, values in axes.items() if isinstance(values, list)}
    return [tuple(zip(swept, point, strict=True)) for point in product(*swept.values())]


def _pins(
    phase: Data, jobs: Sequence[ImportedJob], trainer: Trainer, varying: list[str]
) -> list[Data]:
    """Entries for the jobs whose micro batch or layout is not what the solver would take."""
    entries: dict[object, Data] = {}
    for job in jobs:
        intended, ceiling = job.intended, phase.get("max_micro_batch", {})
        ceiling = ceiling if isinstance(ceiling, int) else ceiling.get(intended.node_type, 0)
        sizes = micro_batches(trainer, job.per_gpu_batch or 1)
        fixed = {key: value for key in varying if (value := getattr(intended.training, key))}
        solvers_choice = max((size for size in sizes if size <= ceiling), default=None)
        if intended.micro_batch not in (None, solvers_choice):
            fixed["micro_batch"] = intended.micro_batch
        if fixed:
            pin = {
                "phase": phase["name"],
                "node_type": intended.node_type,
                "nodes": [],
                **_sweep_point(phase, job),
                **fixed,
            }
            entries.setdefault(repr(pin), pin)["nodes"].append(intended.nodes)
    return list(entries.values())


def write_spec(spec: Data) -> str:
    document = CommentedMap((key, _styled(key, value, 0)) for key, value in spec.items())
    for key, comment in _COMMENTS.items():
        if key in document:
            document.yaml_set_comment_before_after_key(key, before=f"\n{comment}")
    yaml = YAML()
    yaml.width = 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    output = io.StringIO()
    yaml.dump(document, output)
    return output.getvalue()


def as_comments(texts: list[str]) -> str:
    lines = ("".join(c if c.isprintable() else "?" for c in text) for text in texts)
    return "".join(f"# {line}\n" for line in lines)


def _styled(key: str, value: Any, depth: int, owner: str = "") -> Any:
    """Style a value for YAML: users' text in quotes, and short lists and mappings on one line."""
    styled: CommentedMap | CommentedSeq
    if isinstance(value, dict):
        styled = CommentedMap((k, _styled(k, v, depth + 1, key)) for k, v in value.items())
        flat = (
            key not in ("phases", "variables", "node_types", "variants", "launch", "slurm")
            and "variables" not in value
        )
    elif isinstance(value, list):
        styled = CommentedSeq(_styled(key, item, depth + 1, owner) for item in value)
        flat = depth > 0 and key != "setup"
    else:
        bare = type(value) is not str or (key in _BARE_KEYS and owner != "variables")
        return value if bare else DoubleQuotedScalarString(value)
    if flat:
        styled.fa.set_flow_style()
    return styled
