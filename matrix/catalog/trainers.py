"""Trainers: what each one's settings hold, what it can do, and how its code uses memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from matrix.catalog.lookup import entries, find_entry
from matrix.core.layout import CHOICES, Training

Switches = Mapping[str, tuple[str, ...]]
# With `base`, these keep the entries that are not given.
_MERGED = ("supports", "fact_flags", "environment")


@dataclass(frozen=True, slots=True, eq=False)
class Setting:
    """One knob of a trainer. `render` writes it, and `validate` reads it back."""

    holds: str  # a quantity of matrix.core.batch, a training key, or another fact of the job
    variable: str
    aliases: tuple[str, ...] = ()  # other variables that hand-written matrices use for it
    flag: str | None = None
    key: str | None = None  # its dotted path in the trainer's config file
    switches: Switches = field(default_factory=dict)  # flags for each choice
    default: int | None = None  # what the trainer assumes when it is left out
    optional: bool = False  # written only when the spec speaks of it
    values: Mapping[str, str] = field(default_factory=dict)  # the trainer's own word for a choice
    always: bool = False  # its flag is passed even without the variable, to beat a config file
    replaced_by: tuple[str, ...] = ()  # the user's flags that stand in for its flag
    unless: tuple[str, ...] = ()  # in a spec's own trainer: conditions that withhold its flag

    def choice(self, word: str) -> str:
        """The value that the trainer's own word stands for."""
        return next((value for value, own in self.values.items() if own == word), word)


@dataclass(frozen=True, slots=True)
class Custom:
    """The behaviour that a spec gives its own trainer. matrix.trainers.custom evaluates it."""

    switches: Switches = field(default_factory=dict)  # by condition; they override the user's
    model_switches: Switches = field(default_factory=dict)  # the user's must agree with these
    default_switches: Switches = field(default_factory=dict)  # the user's override these
    unbuilt_traits: Mapping[str, str] = field(default_factory=dict)
    progress: str | None = None  # None: as its base
    fixed_on_resume: Mapping[str, str] | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Trainer:
    """A training program: its settings, its defaults, and the layouts that it can run."""

    name: str
    settings: tuple[Setting, ...]
    description: str = ""
    schedule_settings: tuple[Setting, ...] = ()  # its module gives them their values
    runtime: str = "pytorch"  # whose memory and speed constants apply
    launcher: str = "torchrun"  # or "srun": one task a GPU; or "single": one process a node
    script_launcher: str = ""  # how its published sbatch script starts ranks, if not as above
    flag_separator: str = " "
    behaviour: str = ""  # its class in matrix.trainers.BEHAVIOURS
    custom: Custom = field(default_factory=Custom)
    choice_flags: Switches = field(default_factory=dict)  # for choices that no setting passes
    model_flags: tuple[str, ...] = ()  # those whose value is named for a model; the first wins
    # Flags for seq_len or steps, where no variable holds them.
    fact_flags: Mapping[str, str] = field(default_factory=dict)
    config_flag: str = ""  # takes the path of a generated DeepSpeed config
    recipe: bool = False  # it takes no flags, so a generated module carries the settings
    # Flags of its own that would undo what was solved, each with what it changes.
    unplanned_flags: Mapping[str, str] = field(default_factory=dict)
    # What its published sbatch script hard-codes, by phase; and what else to know of that script.
    script_constants: Mapping[str, Mapping[str, str | int]] = field(default_factory=dict)
    script_caveat: str = ""
    environment: Mapping[str, str] = field(default_factory=dict)  # set unless the job has them
    save_signal: str = "USR1"  # what its ranks are sent before a time limit
    saves_on_signal: bool = False
    counts_on: bool = False  # a later phase numbers its checkpoints on, but is told its own steps
    naming: str = "shape"  # 4x8x16x128; or "nodes": n4p2
    training: Training = field(default_factory=Training)  # its defaults
    supports: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # no key: every choice
    parallelism: tuple[str, ...] = ()  # the axes that it has
    pipeline_sharding: tuple[str, ...] = ("ddp", "zero1")  # what it can combine with pp
    tp_sharding: tuple[str, ...] = ()  # and with tp; empty: any
    sharded_optimizers: tuple[str, ...] = ()  # those whose state it can shard; empty: any
    uneven_stages: bool = False  # pp need not divide the layers
    torch_pipelining: bool = False  # its stages and schedules are torch.distributed.pipelining's
    limits: tuple[str, ...] = ()  # further rules of its own, from matrix.core.constraints.LIMITS
    sequence_parallel: bool = False  # tp also splits each sample's tokens
    seq_len_multiple: int = 0  # seq_len must be a multiple of this x tp, at tp 1 too; 0: no rule
    tp_above_kv_heads: bool = True  # tp may be a multiple of the KV heads
    fp32_without_dp: bool = False  # a single replica on several GPUs has no autocast
    max_nodes: int | None = None
    micro_batch_multiple: int = 1
    micro_batch_reason: str = ""
    caveat: str = ""
    source: str = ""

    def setting(self, holds: str) -> Setting | None:
        return next((setting for setting in self.settings if setting.holds == holds), None)

    @property
    def settings_and_facts(self) -> tuple[Setting, ...]:
        """Its settings, and one without a variable for each of its other flags."""
        facts = {fact: flag for fact, flag in self.fact_flags.items() if not self.setting(fact)}
        return (*self.settings, *(Setting(k, "", flag=v, always=True) for k, v in facts.items()))

    def flags_of_choice(self, key: str, choice: str) -> tuple[str, ...]:
        """The flags that select one value of a training key. The first flag is the decisive one."""
        setting = self.setting(key)
        of_setting = setting.switches if setting else {}
        return {**self.choice_flags, **self.custom.switches, **of_setting}.get(choice, ())

    def choices(self, key: str) -> tuple[str, ...]:
        """The values of a training key that this trainer offers."""
        return self.supports.get(key, CHOICES[key])

    @property
    def accumulates(self) -> bool:
        """Whether its settings can express more than one gradient step."""
        held = {setting.holds for setting in self.settings}
        return bool(
            held & {"gradient_steps", "total_gradient_steps"}
            or (held & {"micro_batch", "node_batch"} and held & {"per_gpu_batch", "global_batch"})
        )


@dataclass(frozen=True, slots=True, eq=False)
class Runtime:
    """How a trainer's code uses memory."""

    name: str

    # Outside the tensors
    context_gib: float = 1.2  # the CUDA context and libraries; published: 1.1 to 1.6
    slack: float = 0.06  # fitted: what the allocator loses, as a share of short-lived tensors
    idle_gib: float = 0  # what it loses besides, with several GPUs
    idle_weight_copies: int = 0  # and in blocks that the weights have moved out of

    # What a layer saves for the backward pass
    fused: Sequence[str] = ()  # one kernel, where Hugging Face's code takes several steps
    stepwise: Sequence[str] = ()  # several steps, where Hugging Face's code has one kernel
    dropout: bool = True  # whether it applies the model's dropout
    autocasts_when_sharded: bool = True  # Accelerate and Lightning leave it on under FSDP
    sequence_parallel: bool = False  # even where the trainer does not turn it on
    saves_gathered: bool = False  # under it, products save all the tokens, not their own share
    selective: str = "scores"  # selective recompute drops the scores, or keeps a few `products`
    keeps_every_blob: bool = False  # each layer's output stays allocated, with its gradient

    # Under fp8
    fp8_saves_inputs: bool = False  # products save their 8-bit input, and not the one in bf16
    fp8_weight_bytes: int = 0  # 8-bit copies of the layers' weights, kept for the step
    fp8_states: str = "mixed-bf16"  # the precision whose weights, gradients and state it has

    # Bytes for each logit as the loss is differentiated: its log-softmax and two gradients in fp32
    logit_bytes: int = 12
    half_logit_bytes: int = 12  # when the model computes in half precision

    # Copies of the parameters
    keeps_gradients: bool = False  # they stay allocated between steps
    bf16_gradient_bytes: int = 2  # under mixed-bf16
    update_copies: int = 1  # during Adam's step: one for the foreach kernels, none when fused
    scratch_copies: int = 0  # of fp32 Adam or LAMB updates, held throughout
    bucket_copies: int = 1  # of the gradients, for the all-reduce
    bucket_gib: float = 0  # buckets of a fixed size


@cache
def find_runtime(name: str, attention: str = "eager") -> Runtime:
    found, fields = find_entry("runtimes", "runtime", name)
    with_flash = fields.pop("with_flash", {})
    return Runtime(found, **{**fields, **(with_flash if attention == "flash" else {})})


@cache
def find_trainer(name: str) -> Trainer:
    found, fields = find_entry("trainers", "trainer", name)
    # One object for each trainer, whatever the spelling: trainers compare by identity.
    return build_trainer({"name": found, **fields}) if found == name else find_trainer(found)


def all_trainers() -> list[Trainer]:
    return [find_trainer(name) for name in entries("trainers")]


def build_trainer(entry: Mapping[str, Any]) -> Trainer:
    """A trainer from a catalog entry or a spec's mapping. With `base`, settings replace by name."""
    fields = _frozen(entry)
    base = find_trainer(fields.pop("base")) if "base" in fields else Trainer("custom", ())
    for key in ("settings", "schedule_settings"):
        fields[key] = _merged_settings(getattr(base, key), fields.get(key, {}))
    fields["training"] = replace(base.training, **fields.get("training", {}))
    for key in _MERGED:
        fields[key] = {**getattr(base, key), **fields.get(key, {})}
    given = {key: fields.pop(key) for key in Custom.__slots__ if key in fields}
    custom = fields["custom"] = Custom(**given)
    if "--sequence-parallel" in custom.switches.get("tp", ()):
        fields.setdefault("sequence_parallel", True)
    return replace(base, **fields)


def _merged_settings(base: Sequence[Setting], given: Mapping[str, Any]) -> tuple[Setting, ...]:
    settings = {setting.holds: setting for setting in base}
    for holds, setting in given.items():
        if setting is None:
            settings.pop(holds, None)
        elif isinstance(setting, str):
            settings[holds] = Setting(holds, setting)
        else:
            settings[holds] = Setting(holds, **setting)
    return tuple(settings.values())


def _frozen(data: Any) -> Any:
    if isinstance(data, Mapping):
        return {key: _frozen(value) for key, value in data.items()}
    return tuple(data) if isinstance(data, list) else data
