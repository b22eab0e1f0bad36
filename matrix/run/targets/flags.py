"""The flags that tell a trainer its job's settings, and the shell that passes them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby, pairwise

from matrix.catalog.models import Model
from matrix.catalog.trainers import Setting
from matrix.core.batch import RATES
from matrix.core.job import Job
from matrix.core.layout import CHOICES
from matrix.core.setup import END_LAYERS
from matrix.plan.solver.variables import same_value, solved_value
from matrix.plan.spec.options import FLAG, Option, option_name, read_options
from matrix.plan.spec.types import Expanded, Spec
from matrix.run.targets.shell import case_lines, filled, shell_word
from matrix.text.resources import TEMPLATES

Words = tuple[str, ...]  # an Expanded word names a variable of the job

_PLACEHOLDER = re.compile(r"\{([a-z_]+)\}")
_FOR_RECIPE = ("save_steps", "is_continued", "first_step", "muon")
_SAVE_STEPS = 1000  # between checkpoints, for a job that does not restart
_MODEL_FIELDS = (
    *("layers", "hidden", "heads", "kv_heads", "head_dim", "ffn", "rope_base", "tied"),
    *("experts", "top_k", "expert_ffn", "shared_expert_ffn", "dropout", "attention_dropout"),
    *("has_linear_bias", "qkv_bias", "sandwich_norm", "parallel_residual"),
)


class JobFlags:
    """One job's flags, beside the user's own. Each group has a key, and may be empty."""

    def __init__(self, spec: Spec, job: Job, typed: Mapping[str, Option] | None = None) -> None:
        """The user's are those of the spec's command, unless others are given."""
        self.job, trainer = job, job.trainer
        self.typed = read_options(spec.launch.words, job.variables) if typed is None else typed
        self.values = _values(spec, job)
        self.solved = {s.holds: tuple(self._setting_words(s)) for s in trainer.settings_and_facts}
        self.solved |= self._switched("when", trainer.switches)
        self.shape = self._switched("shape", trainer.model_switches if self.knows_shape else {})
        self.defaults = self._switched("default", trainer.default_switches)

    @property
    def knows_shape(self) -> bool:
        return "layers" in self.values

    def added(self) -> dict[str, Words]:
        """Nothing that is typed is repeated, unless a solved value must override it."""
        groups = self.solved | self.shape | self.defaults
        return {key: tuple(self._untyped(key, words)) for key, words in groups.items()}

    def options(self, groups: Mapping[str, Words]) -> dict[str, Option]:
        return read_options((w for words in groups.values() for w in words), self.job.variables)

    def is_met(self, condition: str) -> bool:
        """All its terms must hold: a value is true, a flag is typed, or after `!` it is not."""
        for term in condition.split():
            name = term.removeprefix("!")
            if bool(self.values.get(name) or option_name(name) in self.typed) != (name == term):
                return False
        return True

    def fill(self, word: str) -> str:
        for name in _PLACEHOLDER.findall(word):
            if name in self.values:
                value = self.values[name]
                text = word.replace(f"{{{name}}}", str(value))
                word = Expanded(text) if Expanded in (type(value), type(word)) else text
        return word

    def _switched(self, kind: str, switches: Mapping[str, Words]) -> dict[str, Words]:
        return {
            f"{kind} {condition}": tuple(map(self.fill, words)) if self.is_met(condition) else ()
            for condition, words in switches.items()
        }

    def _setting_words(self, setting: Setting) -> Iterator[str]:
        job, flag = self.job, setting.flag
        is_due = setting.always or setting.variable in job.variables
        value = _value(job, setting) if is_due else ""
        if flag and value and not any(map(self.is_met, setting.unless)):
            yield from _pair(flag, value) if job.trainer.flag_separator == "=" else (flag, value)
        if setting.switches:
            yield from setting.switches.get(solved_value(job, setting.holds), ())

    def _untyped(self, key: str, words: Words) -> Iterator[str]:
        starts = [n for n, word in enumerate(words) if n == 0 or FLAG.match(word)]
        for start, end in pairwise((*starts, len(words))):
            options = read_options(words[start:end], self.job.variables)
            if not any(self._typed_stands(key, name, own) for name, own in options.items()):
                yield from words[start:end]

    def _typed_stands(self, key: str, name: str, own: Option) -> bool:
        # Jobs that differ only in their rate share their flags, so a typed rate proves nothing.
        if name not in self.typed or key in RATES:
            return False
        return key not in self.solved or same_value(self.typed[name].value, own.value)


def _values(spec: Spec, job: Job) -> dict[str, object]:
    """What a trainer's switches can ask: as a condition, or as a `{name}` in a word."""
    setup, training = job.setup, job.training
    model, resuming = setup.model, _resuming(spec, job)
    values: dict[str, object] = {
        "always": True,
        **dict.fromkeys((getattr(training, key) for key in CHOICES), True),
        **training.used_axes,
        "overlap": training.overlap,
        "recompute_layers": training.recompute_layers,
        "expert_tp": training.expert_tp,
        "micro_batch": job.micro_batch,
        "per_gpu_batch": job.per_gpu_batch,
        **resuming,
    }
    if model.heads:
        # Megatron compares this with the checkpoint's, so all phases of a run need the same.
        longest = _longest(spec) if job.continues or resuming.get("is_continued") else 0
        values |= _shape(model)
        values["positions"] = max(model.positions or max(model.seq_len, longest), setup.seq_len)
        values["assumed_seq_len"] = not job.seq_len and setup.seq_len
        values["uneven_layout"] = solved_value(job, "uneven_layout")
        if training.vpp > 2:  # torchtitan gives a rank two stages, unless it is told their size
            values["layers_per_stage"] = -(-(model.layers + END_LAYERS) // training.stages)
    return values


def _longest(spec: Spec) -> int:
    specs = (spec, *(variant.spec for variant in spec.variants.values()))
    phases = (phase for each in specs for phase in each.phases)
    return max(n or 0 for phase in phases for n in phase.sweep.get("seq_len", [phase.seq_len]))


def _resuming(spec: Spec, job: Job) -> dict[str, object]:
    names = [phase.name for phase in spec.phases]
    is_continued = any(phase.continues for phase in spec.phases[names.index(job.phase) + 1 :])
    if not (job.restarts or job.continues or is_continued):
        return {}
    steps_of_data = job.first_sample // job.global_batch
    return {
        "saves": True,
        "restarts": job.restarts,
        "saved": True,  # the script asks this when it runs
        "saved_step": Expanded("$JOBMATRIX_SAVED_STEP"),
        "checkpoint_dir": Expanded("$CHECKPOINT_DIR"),
        "save_steps": job.save_steps or _SAVE_STEPS,
        "continues": job.continues,
        "is_continued": is_continued,
        "first_step": job.first_step,
        # Megatron's scheduler counts samples, and is told them in steps of the current batch.
        "schedule_start": steps_of_data,
        "schedule_end": steps_of_data + (job.steps or 0),
        "batch_fell": job.first_sample < job.samples_before,
    }


@lru_cache(maxsize=64)
def _shape(model: Model) -> dict[str, object]:
    values = {
        **{name: getattr(model, name) for name in _MODEL_FIELDS},
        **model.traits._asdict(),
        "rotary": not model.positions and not model.traits.relative_attention,
        "grouped_queries": model.kv_heads < model.heads,
        "swiglu": model.traits.gated and model.activation in ("silu", "swish"),
        "other_gate": model.traits.gated and model.activation not in ("silu", "swish"),
        "head_qk_norm": model.qk_norm == "head",
        "layer_qk_norm": model.qk_norm == "layer",
        "one_expert": model.top_k == 1,
    }
    if model.experts and model.dense_layers:
        kinds = groupby(int(model.has_experts(layer)) for layer in range(model.layers))
        runs = "+".join(f"[{kind}]*{len(list(run))}" for kind, run in kinds)
        values["expert_pattern"] = f"({runs})"
    if mla := model.mla:
        values |= {"mla": True, **{name: getattr(mla, name) for name in mla.__slots__}}
    if model.window:
        values["window"] = f"{model.window - 1},0"  # positions to the left and to the right
        full_layers = model.layers - model.window_layers
        values["full_attention_every"] = full_layers and model.layers // full_layers
    return values


def _value(job: Job, setting: Setting) -> str:
    """It comes from its variable, so that one changed in GitLab reaches the trainer."""
    if setting.variable in job.variables:
        return Expanded(f"${setting.variable}")
    return solved_value(job, setting.holds)


def _pair(name: str, value: str) -> Words:
    return (type(value)(f"{name}={value}"),) if value else ()


def flag_lines(spec: Spec, jobs: Sequence[Job]) -> str:
    """Shell lines that add each job's flags to the array `training_command`."""
    flags = [JobFlags(spec, job) for job in jobs]
    lines = _array_lines("training_command", jobs, [own.added() for own in flags])
    return f"{_recipe_lines(flags)}\n{lines}" if jobs[0].trainer.recipe else lines


def _recipe_lines(flags: Sequence[JobFlags]) -> str:
    """Shell lines that write the module through which torchtitan 0.4 gets the solved values."""
    jobs = [own.job for own in flags]
    settings = [s for s in jobs[0].trainer.settings if s.holds not in ("nodes", "phase")]
    solved = [
        {s.holds: _pair(s.holds, _value(own.job, s)) for s in settings}
        | {name: _pair(name, str(own.values.get(name) or "")) for name in _FOR_RECIPE}
        for own in flags
    ]
    lines = (
        "solved=()",
        _array_lines("solved", jobs, solved),
        "recipe_dir=$JOBMATRIX_DIR/logs/recipe.$SLURM_JOB_ID",
        'export JOBMATRIX_SOLVED="${solved[*]}" PYTHONPATH=$recipe_dir${PYTHONPATH:+:$PYTHONPATH}',
        'mkdir -p "$recipe_dir"',
        "cat >\"$recipe_dir/jobmatrix_recipe.py\" <<'PYTHON'",
        (TEMPLATES / "jobmatrix_recipe.py").read_text(encoding="utf-8") + "PYTHON",
    )
    return "\n".join(lines)


def _array_lines(array: str, jobs: Sequence[Job], words: Sequence[Mapping[str, Words]]) -> str:
    def append(texts: Mapping[str, str]) -> Iterator[str]:
        resuming = [text for key, text in texts.items() if "saved" in key.split()]
        plain = (text for text in texts.values() if text not in resuming)
        yield from (f"{array}+=({line})" for line in filled(plain) if line)
        yield from (f"((JOBMATRIX_SAVED_STEP == 0)) || {array}+=({text})" for text in resuming)

    keys = dict.fromkeys(key for own in words for key in own)
    columns = {key: [" ".join(map(_quoted, own.get(key, ()))) for own in words] for key in keys}
    return case_lines(jobs, columns, append)


def _quoted(word: str) -> str:
    if not isinstance(word, Expanded):
        return shell_word(word)
    parts = filter(None, re.split(r"(\$\w+)", word))
    return "".join(f'"{part}"' if part[0] == "$" else shell_word(part) for part in parts)
