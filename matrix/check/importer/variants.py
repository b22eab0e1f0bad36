"""Jobs that form no grid become a spec's variants, one for each recipe."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath

from matrix.catalog.trainers import Trainer
from matrix.check.importer.draft import Data, draft_spec, lost_variables
from matrix.check.importer.jobs import ImportedJob
from matrix.check.importer.sweeps import join_points
from matrix.check.infer.peers import group_by
from matrix.check.infer.rates import LrScaling
from matrix.text.wording import shared_start

_MOST_VARIANTS = 200  # more would be no easier to keep than the jobs themselves
_LONGEST_NAME = 24
_OF_A_RECIPE = ("training", "variables")


def as_variants(
    grid: Data, trainer: Trainer, jobs: Sequence[ImportedJob], scalings: Mapping[str, LrScaling]
) -> Data | None:
    """A spec with variants, where the `grid` of one phase would lose values or be mostly gaps."""
    if len(grid["phases"]) > 1:
        return None
    is_sparse = _cells(jobs, scalings) > 2 * len(jobs)
    has_tokens = "tokens" in grid["phases"][0]
    own_variables = list(lost_variables(grid, jobs))

    def recipe(job: ImportedJob) -> object:
        values = job.intended
        batch = (values.global_batch, values.lr) if is_sparse else None
        steps = None if has_tokens else values.steps
        return batch, steps, values.seq_len, *map(job.variables.get, own_variables)

    groups = list(group_by(jobs, recipe).values())
    if not 1 < len(groups) <= _MOST_VARIANTS:
        return None
    drafts = {}
    for name, group in zip(_names(groups), groups, strict=True):
        draft = draft_spec(grid["name"], trainer, group, scalings)
        for kind in [kind for kind in grid["node_types"] if kind not in draft["node_types"]]:
            node = grid["node_types"][kind]
            draft["node_types"][kind] = {k: v for k, v in node.items() if k not in _OF_A_RECIPE}
            draft.setdefault("exclude", []).append({"node_type": kind})
        drafts[(("variant", (name,)),)] = draft, ()
    spec = join_points(drafts)  # type: ignore[arg-type]
    has_one_type = len(spec["node_types"]) == 1
    variants = {name: _shortened(each, has_one_type) for name, each in spec["variants"].items()}
    return spec | {"variants": variants}


def _shortened(variant: Data, has_one_type: bool) -> Data:
    """The variant, with what needs no phase's or node type's name at its own top level."""
    short = {key: value for key, value in variant.items() if key not in ("phases", "node_types")}
    for name, node in variant.get("node_types", {}).items():
        if has_one_type and node.keys() == {"nodes"}:
            short["nodes"] = node["nodes"]
        else:
            short.setdefault("node_types", {})[name] = node
    for name, phase in variant.get("phases", {}).items():
        short |= {key: phase[key] for key in _OF_A_RECIPE if key in phase}
        if rest := {key: value for key, value in phase.items() if key not in _OF_A_RECIPE}:
            short["phases"] = {name: rest}
    return short


def _cells(jobs: Sequence[ImportedJob], scalings: Mapping[str, LrScaling]) -> int:
    """How many jobs a grid of these sizes, batches and learning rates would have."""
    sizes = {job.intended.size for job in jobs}
    batches = {job.intended.global_batch for job in jobs}
    per_gpu = {job.per_gpu_batch for job in jobs}
    learning_rates = 1 if scalings else len({job.intended.lr for job in jobs})
    return len(sizes) * min(len(batches), len(per_gpu)) * learning_rates


def _names(groups: Sequence[Sequence[ImportedJob]]) -> list[str]:
    """What tells the name of each group's first job from the others; or else v1, v2 and so on."""
    stems = [re.sub(r"\.(sh|sbatch|slurm|sub)\b", "", PurePath(g[0].name).name) for g in groups]
    words = [re.findall(r"(?:\de-(?=\d)|[A-Za-z0-9.])+", stem) for stem in stems]
    start = shared_start(words)
    end = shared_start(each[start:][::-1] for each in words)
    names = ["-".join(each[start : len(each) - end]) for each in words]
    if len(set(names)) == len(names) and all(0 < len(name) <= _LONGEST_NAME for name in names):
        return names
    return [f"v{number}" for number in range(1, len(groups) + 1)]
