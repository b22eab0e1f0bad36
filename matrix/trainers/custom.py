"""The `switches` of a trainer that a spec describes: flags by condition, with `{name}` values."""

import re
from collections.abc import Iterator
from functools import cached_property

from matrix.catalog.trainers import Switches
from matrix.core.job import Job
from matrix.core.layout import CHOICES
from matrix.text.expanded import Expanded
from matrix.trainers import megatron_model, torchtitan
from matrix.trainers.behaviour import CHECKPOINT_DIR, SAVED_STEP, Context, Groups, when
from matrix.trainers.options import read_options
from matrix.trainers.settings import solved_value

_PLACEHOLDER = re.compile(r"\{([a-z_]+)\}")
_MODEL_FIELDS = (
    *("layers", "hidden", "heads", "kv_heads", "head_dim", "ffn", "rope_base", "tied"),
    *("experts", "top_k", "expert_ffn", "shared_expert_ffn", "dropout", "attention_dropout"),
    *("has_linear_bias", "qkv_bias", "sandwich_norm", "parallel_residual"),
)
# A base trainer's groups of flags are named for their conditions, except for these.
_GROUP_NAMES = {
    "continues !--lr-decay-iters !--lr-warmup-fraction !--train-samples": "continues decay",
    "continues !scheduler.lr_decay_iters": "continues decay",
    "continues batch_fell !--train-samples": "continues data",
}


class CustomSwitches:
    """Evaluates the conditions and values that a spec's own trainer may use, for one job."""

    def __init__(self, context: Context) -> None:
        self.context = context

    def groups(self, switches: Switches) -> Groups:
        """The flags of each switch, named for its condition so as to replace the base trainer's."""
        groups = {}
        for condition, words in switches.items():
            name = _GROUP_NAMES.get(condition, condition)
            groups[name] = when(self.is_met(condition), *map(self._fill, words))
        return groups

    def is_met(self, condition: str) -> bool:
        """Whether all terms hold: each names a true value or a given flag, or has a `!` if not."""
        for term in condition.split():
            name = term.removeprefix("!")
            is_true = bool(self.values.get(name)) or self.context.user_gave(name)
            if is_true == term.startswith("!"):
                return False
        return True

    def foreign_flags(self) -> Iterator[str]:
        """The user's flags that `model_switches` keeps for models of another kind."""
        given = self.context.user_flags
        for condition, words in self.context.job.trainer.custom.model_switches.items():
            options = read_options(map(self._fill, words), {})
            names = [name for name in options if name in given]
            agrees = any(given[n].value and given[n].value == options[n].value for n in names)
            if not self.is_met(condition) and not agrees:
                yield from names[:1]

    def _fill(self, word: str) -> str:
        for name in _PLACEHOLDER.findall(word):
            if name in self.values:
                value = self.values[name]
                text = word.replace(f"{{{name}}}", str(value))
                word = Expanded(text) if Expanded in (type(value), type(word)) else text
        return word

    @cached_property
    def values(self) -> dict[str, object]:
        """What a condition or a `{name}` can ask."""
        job = self.context.job
        training = job.training
        return {
            "always": True,
            **dict.fromkeys((getattr(training, key) for key in CHOICES), True),
            **training.used_axes,
            "overlap": training.overlap,
            "recompute_layers": training.recompute_layers,
            "expert_tp": training.expert_tp,
            "micro_batch": job.micro_batch,
            "per_gpu_batch": job.per_gpu_batch,
            **(_checkpoint_values(self.context) if self.context.saves else {}),
            **(_model_values(self.context) if job.setup.model.heads else {}),
        }


def _checkpoint_values(context: Context) -> dict[str, object]:
    job = context.job
    samples_read, start = _rewound(job)
    steps_of_data = start // job.global_batch
    return {
        "saves": True,
        "restarts": job.restarts,
        "saved": True,  # whether there is a checkpoint is known only when the job runs
        "saved_step": SAVED_STEP,
        "checkpoint_dir": CHECKPOINT_DIR,
        "save_steps": context.save_steps,
        "continues": job.continues,
        "is_continued": context.is_continued,
        "first_step": job.first_step,
        "schedule_start": steps_of_data,
        "schedule_end": steps_of_data + (job.steps or 0),
        "batch_fell": start < samples_read,
    }


def _rewound(job: Job) -> tuple[int, int]:
    """The samples read before a job, and where it starts if it holds only steps x batch."""
    read = 0
    if before := job.previous:
        read = _rewound(before)[1] + (before.steps or 0) * before.global_batch
    return read, min(read, job.first_step * job.global_batch)


def _model_values(context: Context) -> dict[str, object]:
    job = context.job
    model = job.setup.model
    values: dict[str, object] = {
        **{name: getattr(model, name) for name in _MODEL_FIELDS},
        **model.traits._asdict(),
        "rotary": megatron_model.is_rotary(model),
        "grouped_queries": model.kv_heads < model.heads,
        "swiglu": megatron_model.is_swiglu(model),
        "other_gate": model.traits.gated and not megatron_model.is_swiglu(model),
        "head_qk_norm": model.qk_norm == "head",
        "layer_qk_norm": model.qk_norm == "layer",
        "one_expert": model.top_k == 1,
        "expert_pattern": megatron_model.expert_pattern(model),
        "positions": megatron_model.positions(context),
        "assumed_seq_len": not job.seq_len and job.setup.seq_len,
        "uneven_layout": solved_value(job, "uneven_layout"),
        "layers_per_stage": torchtitan.layers_per_stage(job),
    }
    if mla := model.mla:
        values |= {"mla": True, **{name: getattr(mla, name) for name in mla.__slots__}}
    if model.window:
        values["window"] = megatron_model.window_size(model)
        values["full_attention_every"] = megatron_model.full_attention_every(model)
    return values
