"""Published training runs, read from data/ as the estimator's own Setups.

data/README.md describes the files, and says where they come from.
"""

from __future__ import annotations

import csv
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from statistics import median
from typing import TypeVar

from benchmarks.organisations import is_held_out, organisation_of
from matrix.catalog.hardware import NodeType, find_gpu, find_node_type, node_of
from matrix.catalog.models import Model, find_model, resolve_model
from matrix.catalog.shape import EXPERT_KEYS, MLA_KEYS
from matrix.catalog.trainers import Trainer, find_trainer
from matrix.core.layout import CHOICES, SIZE_KEYS
from matrix.core.setup import Setup
from matrix.plan.estimate.flops import PASSES, forward_flops

DATA = Path(__file__).parent / "data"
LEFT_OUT_FILE = DATA / "left-out.json"
TUNED = "megatron-tuned"
# A row may name a runtime in place of a trainer.
_TRAINER_OF_RUNTIME = {TUNED: "megatron", "compiled": "generic"}
_SHAPE = ("layers", "hidden", "heads", "kv_heads", "head_dim", "ffn", "vocab", "window")
_NANOTRON = {
    "trainer": "megatron",
    "family": "llama",
    "precision": "mixed-bf16",
    "attention": "flash",
    "overlap": "no",
    "sequence_parallel": "yes",
}

Item = TypeVar("Item")
Key = TypeVar("Key")
Row = Mapping[str, str]
StepTime = Callable[[Setup], float]


@dataclass(frozen=True)
class Run:
    id: str
    organisation: str
    for_fitting: bool
    phases: tuple[tuple[Setup, int], ...]  # each with its number of steps
    seconds: float  # what all those steps took
    note: str

    @property
    def source(self) -> str:
        """The report that it comes from, of which an organisation may have several."""
        return self.id.partition("-")[0]

    @property
    def setup(self) -> Setup:
        return self.phases[0][0]

    def speed_ratio(self, step_time: StepTime) -> float:
        """Predicted throughput over published throughput."""
        return self.seconds / sum(steps * step_time(setup) for setup, steps in self.phases)

    def as_generic(self) -> Run:
        """The same run, described by someone who does not name the trainer."""
        generic = find_trainer("generic")
        phases = tuple((replace(setup, trainer=generic), steps) for setup, steps in self.phases)
        return replace(self, phases=phases)


def read_rows(name: str) -> list[dict[str, str]]:
    with (DATA / name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def published_runs() -> list[Run]:
    return [_run(row) for row in read_rows("throughput.csv")]


def modern_runs() -> list[Run]:
    return [_modern_run(row) for row in read_rows("modern-runs.csv")]


def playbook_runs() -> list[Run]:
    """nanotron is built as Megatron is, and waits for its tp traffic and its updated weights."""
    runs, node = [], find_node_type("p5.48xlarge")
    for number, row in enumerate(read_rows("layout-sweep.csv"), 1):
        sharding = "zero1" if row["zero"] == "1" else "ddp"
        setup = row_setup({**row, **_NANOTRON, "sharding": sharding}, node)
        seconds = _tokens_per_gpu(setup) / float(row["tokens_per_s_per_gpu"])
        runs.append(Run(f"playbook-{number}", "huggingface", False, ((setup, 1),), seconds, ""))
    return runs


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def by_source(runs: Iterable[Run]) -> dict[str, list[Run]]:
    return grouped(runs, lambda run: run.source)


def by_organisation(runs: Iterable[Run]) -> dict[str, list[Run]]:
    return grouped(runs, lambda run: run.organisation)


def median_error(ratios: Iterable[float]) -> float:
    return median(abs(ratio - 1) for ratio in ratios)


def factor_missed(ratio: float) -> float:
    """Find the least e for which the range from x / (1 + e) to x (1 + e) holds the true value."""
    return max(ratio, 1 / ratio) - 1


def percent_cells(errors: Iterable[float]) -> str:
    return " | ".join(f"{error:.1%}" for error in errors)


def _run(row: Row) -> Run:
    phases = []
    for index in range(row["seq_len"].count("|") + 1):
        cells = {key: cell.split("|")[index] if "|" in cell else cell for key, cell in row.items()}
        phases.append((row_setup(cells, _stated_node(cells)), int(cells["steps"] or 1)))
    setup, value = phases[0][0], float(row["value"])
    tokens = setup.global_batch * setup.seq_len
    seconds = {
        "step_s": value,
        "hours": 3600 * value,
        "gpu_hours": 3600 * value / setup.gpus,
        "samples_per_s": setup.global_batch / value,
        "tokens_per_s": tokens / value,
        "tokens_per_s_per_gpu": tokens / value / setup.gpus,
    }[row["metric"]]
    organisation = organisation_of(row["source"])
    return Run(row["id"], organisation, row["use"] == "fit", tuple(phases), seconds, row["note"])


def _modern_run(row: Row) -> Run:
    setup = modern_setup(row)
    if row["tokens_per_s_per_gpu"]:
        seconds = _tokens_per_gpu(setup) / float(row["tokens_per_s_per_gpu"])
    else:
        forward = forward_flops(setup.model, setup.seq_len)
        masked = 0 if row["counts_masked"] == "yes" else PASSES * forward.attention / 2
        step_flops = setup.global_batch * (forward.training - masked)
        seconds = step_flops / setup.gpus / (1e12 * float(row["tflops_per_gpu"]))
    organisation, for_fitting = organisation_of(row["source"]), not is_held_out(row["source"])
    return Run(row["id"], organisation, for_fitting, ((setup, 1),), seconds, row["note"])


def _tokens_per_gpu(setup: Setup) -> float:
    return setup.global_batch * setup.seq_len / setup.gpus


def modern_setup(row: Row) -> Setup:
    """On the catalog's node for that GPU."""
    node = node_of(find_gpu(row["gpu"]), int(row["gpus_per_node"]))
    if node.gpu.name == "h100-96gb-hbm2e":  # it has no node of its own
        node = replace(find_node_type("DGXH100"), gpu=node.gpu)
    return row_setup({"sequence_parallel": "yes", **row}, node)


def _stated_node(row: Row) -> NodeType:
    links = float(row["intra_node_gbs"]), float(row["inter_node_gbit"])
    return NodeType(row["gpu"], find_gpu(row["gpu"]), int(row["gpus_per_node"]), *links)


def row_setup(row: Row, node: NodeType) -> Setup:
    trainer, gpus = _trainer(row["trainer"], row["sequence_parallel"] == "yes"), int(row["gpus"])
    node = replace(node, gpus=min(gpus, node.gpus))
    training = replace(
        trainer.training,
        overlap=row["overlap"] == "yes",
        grad_precision=row.get("grad_precision") or None,
        fp8_params=row.get("fp8_params") == "yes" or None,
        **{key: row[key] for key in CHOICES if row.get(key)},
        **{key: int(row[key]) for key in SIZE_KEYS if row.get(key)},
    )
    sizes = int(row["seq_len"]), int(row["micro_batch"])
    setup = Setup(_model(row), trainer, node, gpus // node.gpus, training, *sizes)
    gradient_steps, rest = divmod(int(row["global_batch"]), setup.global_batch)
    if rest:
        raise ValueError(f"{row['id']}: the global batch does not divide")
    return replace(setup, gradient_steps=gradient_steps)


@cache
def _trainer(name: str, sequence_parallel: bool) -> Trainer:
    trainer = find_trainer(_TRAINER_OF_RUNTIME.get(name, name))
    if name in _TRAINER_OF_RUNTIME:
        trainer = replace(trainer, runtime=name)
    return replace(trainer, sequence_parallel=sequence_parallel)


def _model(row: Row) -> Model:
    if not row["family"]:
        return find_model(row["model"])
    shape: dict[str, object] = {k: int(row[k]) for k in (*_SHAPE, *EXPERT_KEYS) if row.get(k)}
    if row.get("mla"):
        shape["mla"] = dict(zip(MLA_KEYS, map(int, row["mla"].split("/")), strict=True))
    if row.get("tied"):
        shape["tied"] = row["tied"] == "yes"
    model = resolve_model({"family": row["family"], **shape}, Path())
    # In gpt-oss, the one model here with a window, every second layer has it.
    return replace(model, window_layers=model.layers // 2) if model.window else model
