"""A Setup in plain values, as the measurements file stores it and as a job prints it in its log.

    jobmatrix-job: job=bert--DGX1_4x8x16x128 model=bert-24x1024-5d0c91aa ... NNODES=4 BATCHSIZE=2048

That line says all that the job ran, so a log keeps its meaning after the spec or the name changes.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from matrix.catalog.models import Model
from matrix.catalog.trainers import Trainer
from matrix.core.batch import FACTORS, factorise
from matrix.core.job import Job
from matrix.core.layout import CHOICES, LAYOUT_KEYS, SIZE_KEYS, STORAGE_KEYS, Training
from matrix.core.precision import GRADIENT_BYTES
from matrix.core.setup import Setup
from matrix.text.numbers import parse_count
from matrix.text.wording import listing, quoted

JOB_LINE_PREFIX = "jobmatrix-job:"

_TRAINING = {field.name: field.default for field in fields(Training) if field.name != "overlap"}
_KERNELS = tuple(key for key in _TRAINING if key not in LAYOUT_KEYS)
TRAINED = ("model", "phase", "seq_len", "trainer", *_KERNELS, "overlap")
_HARDWARE = ("node_type", "gpu", "memory_mib", "gpus_per_node")
KEYS = (*TRAINED, *_HARDWARE, "links", *LAYOUT_KEYS, "nodes", "micro_batch", "gradient_steps")
# Once one of these changes, a measurement says nothing about the job.
WORKLOAD_KEYS = (*TRAINED, *_HARDWARE)

_COUNTS = ("seq_len", "memory_mib", "gpus_per_node", "nodes", *SIZE_KEYS, *FACTORS)
_OPTIONAL = ("model", "phase", "seq_len", "overlap", *SIZE_KEYS, *STORAGE_KEYS)
_WORDS = {**CHOICES, "grad_precision": tuple(GRADIENT_BYTES), "fp8_params": ("true", "false")}
# Any other setting is written only when it is used, so that adding one changes no file.
_ALWAYS_WRITTEN = (*CHOICES, "tp", "pp")
_UNSAFE_IN_SHELL = re.compile(r"[^A-Za-z0-9_.+:/@-]")
_PAIR_START = re.compile(r"\s+([A-Za-z_]\w*)=", re.ASCII)


@dataclass(frozen=True, slots=True, kw_only=True)
class SetupKey:
    """Names the model, trainer and node of a Setup, so that it outlives the spec that had them."""

    model: str = ""  # a fingerprint of its shape
    phase: str = ""  # only without a model, when nothing else tells what a phase trains
    seq_len: int | None = None
    trainer: str
    node_type: str
    gpu: str
    memory_mib: int
    gpus_per_node: int
    links: str  # they bear on speed, not on memory
    # So that older records keep their meaning, these two hold only what is not the trainer's
    # default: its etp is left out, and overlap is "on", "off" or empty.
    training: Training
    overlap: str = ""
    nodes: int
    micro_batch: int
    gradient_steps: int

    @classmethod
    def of(cls, setup: Setup) -> SetupKey:
        model, node, training = setup.model, setup.node, setup.training
        is_usual = training.overlap == setup.trainer.training.overlap
        domain = f"+nvlink{node.domain_gpus}" if node.domain_gpus != node.gpus else ""
        return cls(
            model=fingerprint(model) if setup.knows_model else "",
            phase="" if setup.knows_model else setup.phase,
            seq_len=setup.seq_len or None,
            trainer=setup.trainer.name,
            node_type=node.name,
            gpu=node.gpu.name,
            memory_mib=node.gpu.memory_mib,
            gpus_per_node=node.gpus,
            links=f"{node.intra_node_gbs:g}GB/s+{node.inter_node_gbit:g}Gb/s{domain}",
            training=_without_defaults(training, setup.trainer),
            overlap="" if is_usual else "on" if training.overlap else "off",
            nodes=setup.nodes,
            micro_batch=setup.micro_batch,
            gradient_steps=setup.gradient_steps,
        )

    @classmethod
    def parse(cls, texts: Mapping[str, str]) -> SetupKey:
        """Read a key from the text of each of KEYS. A missing axis is 1. Raises ValueError."""
        values = {key: _parse_value(key, text) for key, text in texts.items()}
        if missing := [key for key in KEYS if key not in values and key not in _OPTIONAL]:
            raise ValueError(f"it gives no {listing(missing)}")
        training = Training(**{key: values[key] for key in values if key in _TRAINING})
        key = cls(training=training, **{k: values[k] for k in values if k not in _TRAINING})
        if not training.divides(key.gpus):
            raise ValueError(f"{training.product_text} does not divide its {key.gpus:,} GPUs")
        return key

    def value(self, key: str) -> Any:
        return getattr(self.training if key in _TRAINING else self, key)

    def values(self) -> dict[str, Any]:
        """List the values to write down, which leaves out empty ones and most defaults."""
        return {
            key: value
            for key in KEYS
            if (value := self.value(key)) not in ("", None)
            and (key in _ALWAYS_WRITTEN or value != _TRAINING.get(key))
        }

    @property
    def workload(self) -> tuple[object, ...]:
        """What is trained, and on which GPUs. Only runs of one workload bear on each other."""
        return tuple(map(self.value, WORKLOAD_KEYS))

    @property
    def layout(self) -> dict[str, Any]:
        return self.training.layout_keys()

    @property
    def gpus(self) -> int:
        return self.nodes * self.gpus_per_node

    @property
    def dp(self) -> int:
        return self.training.dp(self.gpus)

    @property
    def global_batch(self) -> int:
        return self.micro_batch * self.gradient_steps * self.dp

    def to_setup(self, like: Setup) -> Setup:
        """Rebuild the Setup, taking the model, trainer and node from one of the same workload."""
        etp = self.training.etp or like.trainer.training.etp
        shared = {key: getattr(like.training, key) for key in ("overlap", *STORAGE_KEYS)}
        training = replace(self.training, etp=etp, **shared)
        resized = replace(like, nodes=self.nodes)
        return resized.with_layout(training, self.micro_batch, self.gradient_steps)


def _without_defaults(training: Training, trainer: Trainer) -> Training:
    """Blank the values that a key holds only where they differ from the trainer's own."""
    etp = None if training.etp == trainer.training.etp else training.etp
    is_usual = bool(training.fp8_params) == bool(trainer.training.fp8_params)
    fp8_params = None if is_usual else training.fp8_params
    return replace(training, etp=etp, overlap=True, fp8_params=fp8_params)


@lru_cache(maxsize=64)
def fingerprint(model: Model) -> str:
    """Name a model by its shape, as in `bert-24x1024-5d0c91aa`.

    Fields at their defaults are left out, so that a new field renames no model.
    """
    shape = sorted(
        (field.name, value)
        for field in fields(model)
        if field.name not in ("name", "source", "seq_len", "rope_base", "details")
        and (value := getattr(model, field.name)) != field.default
    )
    size = f"{model.layers}x{model.hidden}" if model.hidden else model.layers
    return f"{model.family}-{size}-{zlib.crc32(repr(shape).encode()):08x}"


def job_line_constants(job: Job) -> dict[str, str]:
    """List the job line's pairs that no variable of the job gives. They need no shell quoting."""
    # A job that lacks the variable of a layout key has the trainer's default.
    in_variables = {
        setting.holds
        for setting in job.trainer.settings
        if setting.variable in job.variables or setting.holds in LAYOUT_KEYS
    }
    return {
        key: _UNSAFE_IN_SHELL.sub(_escape, str(value).lower() if key in _WORDS else str(value))
        for key, value in SetupKey.of(job.setup).values().items()
        if key not in in_variables and key not in FACTORS
    }


def _escape(found: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in found[0].encode("utf-8", "replace"))


def parse_job_line(line: str) -> dict[str, str] | None:
    """Split a job line into its pairs. None for any other line, such as the `echo` of this one."""
    _, *pieces = _PAIR_START.split(line.partition(JOB_LINE_PREFIX)[2].rstrip())
    pairs = dict(zip(pieces[::2], pieces[1::2], strict=True))
    if "trainer" not in pairs or line.rstrip().endswith(("'", '"')):
        return None
    return None if any(value.startswith("$") for value in pairs.values()) else pairs


def key_of_job_line(pairs: Mapping[str, str], trainer: Trainer) -> SetupKey:
    """Work out what a job ran, from its line and its trainer's settings. Raises ValueError."""
    texts = {key: str(value) for key, value in trainer.training.layout_keys().items() if value}
    texts |= {key: unquote(pairs[key]) for key in KEYS if pairs.get(key)}
    texts |= {
        setting.holds: setting.choice(pairs[setting.variable])
        for setting in trainer.settings
        if pairs.get(setting.variable) and setting.holds in (*KEYS, *FACTORS)
    }
    if "model" in texts:
        texts.pop("phase", None)
    quantities = {name: _parse_value(name, texts.pop(name)) for name in FACTORS if name in texts}
    unsplit = SetupKey.parse({**texts, "micro_batch": "1", "gradient_steps": "1"})
    given = {"dp": unsplit.dp, "gpus_per_node": unsplit.gpus_per_node}
    if not trainer.accumulates:
        given["gradient_steps"] = 1
    if not (split := factorise(quantities, given).split):
        raise ValueError("its batch settings give no whole micro batch")
    batch = replace(unsplit, micro_batch=split.micro_batch, gradient_steps=split.gradient_steps)
    return replace(batch, training=_without_defaults(unsplit.training, trainer))


def _parse_value(key: str, text: str) -> Any:
    if key in _WORDS and text not in _WORDS[key]:
        raise ValueError(f"{key} is {quoted(text)}, not {listing(_WORDS[key])}")
    if key == "fp8_params":
        return text == "true"
    try:
        return parse_count(text) if key in _COUNTS else text
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None
