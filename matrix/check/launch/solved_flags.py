"""Check the flags that a user gives the trainer against a solved job."""

import re
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from matrix.catalog.lookup import canonical_name
from matrix.catalog.models import Model, find_model
from matrix.core.job import Job
from matrix.core.layout import CHOICES
from matrix.core.point import TRAINING_KEYS
from matrix.plan.estimate.parameters import count_parameters
from matrix.plan.spec.types import Spec
from matrix.run.targets.flags import JobFlags
from matrix.run.targets.own_shell import find_file
from matrix.text.numbers import about, as_words, suffix_value
from matrix.text.problem import Problem, Severity
from matrix.text.wording import listing
from matrix.trainers.options import Option, option_name, read_options
from matrix.trainers.settings import same_value, solved_value

_OFF = ("false", "no", "0")
# In `llama3_8b` and `qwen3_1_7b`, a digit before the size may be a version or a part of the size.
_SIZE_IN_NAME = re.compile(r"(?<![\dx])(?<!_a)(?<!-a)(?:(\d+)[._p])?(\d+)([bm])(?![a-z\d])")
_SIZE_TOLERANCE = 1.3  # names round, and some leave the embeddings out
_FLAVOR = re.compile(r"""^\s*flavor\s*=\s*["'](.+?)["']""", re.MULTILINE)


class FlagCheck:
    def __init__(self, spec: Spec, job: Job, followed: Mapping[str, Option] | None = None) -> None:
        """Of the spec's command; or of where a shell leads, by flag and by what each holds."""
        self.spec, self.job, self.trainer = spec, job, job.trainer
        self.flags = JobFlags(spec, job, followed)
        self.typed, self.is_followed = self.flags.typed, followed is not None
        self.adds = spec.launch.flags and not self.is_followed
        passed = self.flags.options(self.flags.solved) if self.adds else {}
        self.kept = {name: option for name, option in self.typed.items() if name not in passed}

    def problems(self) -> Iterator[Problem]:
        if self.adds:
            yield from self._recipe() if self.trainer.recipe else self._overridden()
        yield from self._values()
        for key in CHOICES:
            yield from self._other_choices(key)
        yield from self._unplanned()
        yield from self._stages()
        if not self.is_followed:
            yield from self._paths()
            yield from self._save_interval()
        if self.flags.knows_shape:
            yield from self._shape()
            yield from self._model_name()

    def _problem(self, severity: Severity, name: str, rest: str, hint: str) -> Problem:
        option = self.typed[name]
        # A value that is known only when the job runs is no grounds for an error, and nor is a
        # script, which has ways that were not followed.
        severity = "warning" if self.is_followed or "$" in option.value else severity
        subject = "the trainer gets" if self.is_followed else "the command has"
        message, key = f"{subject} {option}, {rest}", f"{option.flag} {option.location}"
        return Problem("launch", severity, message, option.location, hint=hint, key=key)

    def left_out(self) -> Iterator[Problem]:
        """Without generated flags, what the estimates rest on is the user's to pass."""
        solved = self.flags.solved.items()
        groups = {key: words for key, words in solved if {"overlap", "tp"} & {*key.split()[1:]}}
        lacking = [o for name, o in self.flags.options(groups).items() if name not in self.typed]
        if lacking and self.job.setup.knows_model:
            message = f"the estimates assume {listing(lacking, 'and')}, which the trainer lacks"
            yield Problem("launch", "note", message, key="left out")

    def _recipe(self) -> Iterator[Problem]:
        if missing := [flag for flag in ("--module", "--config") if flag not in self.typed]:
            message = f"{self.trainer.name} needs a recipe, but has no {listing(missing)}"
            hint = "add, for example, --module torchtitan_recipes.models.llama3 --config llama3_8b"
            yield Problem("launch", "error", message, hint=hint)

    def _overridden(self) -> Iterator[Problem]:
        # The schedule that a user types is the first phase's, so a later one may replace it unsaid.
        groups = {
            k: words for k, words in self.flags.solved.items() if "continues" not in k.split()
        }
        for name, passed in self.flags.options(groups).items():
            if name in self.typed and not same_value(self.typed[name].value, passed.value):
                hint = "delete it, or set launch.flags to false"
                yield self._problem("warning", name, f"but {passed} is passed after it", hint)

    def _values(self) -> Iterator[Problem]:
        """What nothing overrides must say what was solved."""
        job = self.job
        for setting in self.trainer.settings_and_facts:
            holds = setting.holds
            name = holds if self.is_followed else option_name(setting.flag or "")
            if name not in self.kept or self.flags.is_withheld(setting):
                continue
            solved = str(job.training.expert_tp) if holds == "etp" else solved_value(job, holds)
            if solved and not same_value(setting.choice(self.kept[name].value), solved):
                hint = "delete it" if self.adds else f"set {holds} in the spec"
                if not self.adds and setting.variable in job.variables:
                    hint = f'pass on "${setting.variable}" as the job receives it'
                elif self.adds and holds in TRAINING_KEYS:
                    hint += f", and set {holds} under training"
                rest = f"but {job.name} is solved for {holds} {solved}"
                yield self._problem("error", name, rest, hint)

    def _other_choices(self, key: str) -> Iterator[Problem]:
        """The switch of another choice, such as --fp16 in a job that is solved for bf16."""
        solved, flags_of = solved_value(self.job, key), self.trainer.flags_of_choice
        own = read_options(flags_of(key, solved), {})
        for choice in CHOICES[key]:
            # The first flag of a choice selects it, and the others only refine it.
            for name, switch in list(read_options(flags_of(key, choice), {}).items())[:1]:
                option = self.kept.get(name)
                if option and _turns_on(option, switch) and not _turns_on(option, own.get(name)):
                    hint = f"delete it, or set {key} to {choice} under training"
                    rest = f"but the job is solved for {key} {solved}"
                    yield self._problem("warning", name, rest, hint)

    def _unplanned(self) -> Iterator[Problem]:
        planned = self.flags.options(self.flags.solved | self.flags.defaults)
        for flag, changed in self.trainer.unplanned_flags.items():
            option = self.typed.get(name := option_name(flag))
            if option and name not in planned and option.value.lower() not in ("1", *_OFF):
                hint = "the jobs were solved without it"
                yield self._problem("warning", name, f"which changes {changed}", hint)

    def _stages(self) -> Iterator[Problem]:
        job, layers = self.job, self.job.setup.model.layers
        vpp, stages = job.training.vpp, job.training.stages
        typed = self.typed.get(name := "--num-layers-per-virtual-pipeline-stage")
        if typed and (vpp == 1 or layers) and not same_value(typed.value, str(layers / stages)):
            rest, hint = f"but {job.name} is solved for vpp {vpp}", "set vpp under training instead"
            yield self._problem("error" if vpp > 1 else "warning", name, rest, hint)
        is_told_layers = self.adds and self.trainer.torch_pipelining and not self.trainer.recipe
        if is_told_layers and vpp > 2 and not layers:
            message = f"{job.trainer.name} is told vpp {vpp} as layers a stage, so it needs a model"
            yield Problem("launch", "error", message, hint="add model to the spec")

    def _paths(self) -> Iterator[Problem]:
        """Of the checkpoints, and of DeepSpeed's config."""
        shared = self.job.variables.get("CHECKPOINT_DIR", "$CHECKPOINT_DIR")
        for name, own in self.flags.options(self.flags.defaults).items():
            if name in self.typed and own.value == shared and not self.spec.launch.progress:
                path = self.typed[name].value.rstrip("/").replace("{", "").replace("}", "")
                rest = "but progress is read from $CHECKPOINT_DIR, which a run's phases share"
                if path != shared:
                    yield self._problem("warning", name, rest, "delete it, or give launch.progress")
        config = self.typed.get(name := option_name(self.trainer.config_flag))
        if config and "DEEPSPEED_CONFIG" not in config.value:
            fate = "the generated config replaces it" if self.adds else "it lacks the solved values"
            hint = 'move its keys to launch.deepspeed_config, which becomes "$DEEPSPEED_CONFIG"'
            yield self._problem("warning", name, f"but {fate}", hint)

    def _save_interval(self) -> Iterator[Problem]:
        """One of the user's own, which an attempt never reaches."""
        job, limit_min = self.job, self.job.time_limit_min
        if not (job.restarts and job.speed and limit_min) or self.trainer.saves_on_signal:
            return
        for name, own in self.flags.options(self.flags.defaults).items():
            steps = self.typed[name].value if name in self.typed else ""
            is_interval = own.value == str(job.save_steps) and steps.isdecimal() and len(steps) < 20
            if is_interval and int(steps) * job.speed.step_s > limit_min * 60:
                rest = f"which outlasts an attempt of {as_words(limit_min)}, so none would save"
                yield self._problem("warning", name, rest, f"delete it, to get {job.save_steps:,}")

    def _shape(self) -> Iterator[Problem]:
        flags, typed, model = self.flags, self.typed, self.job.setup.model
        own, hint = flags.options(flags.shape), "delete it, or change the spec's model"
        for name, option in own.items():
            is_plain = option.value.isalnum()  # a pattern of layers has many spellings
            if name in typed and is_plain and not same_value(typed[name].value, option.value):
                yield self._problem("error", name, f"but {model.name} has {option.value}", hint)
        positions, seq_len = typed.get(name := "--max-position-embeddings"), self.job.seq_len or 0
        if positions and positions.value.isdecimal() and int(positions.value) < seq_len:
            yield self._problem("error", name, f"but seq_len is {seq_len:,}", "delete it")
        for name in flags.foreign_model_flags():
            yield self._problem("warning", name, f"but {model.name} is not built so", hint)
        lacking = flags.unbuilt_traits()
        if lacking and self.adds:
            message = f"the generated flags build {model.name} without {listing(lacking, 'and')}"
            yield Problem("launch", "warning", message, hint="your command must add that")

    def _model_name(self) -> Iterator[Problem]:
        """A config or a recipe that is named for another model."""
        model, names = self.job.setup.model, map(option_name, self.trainer.model_flags)
        if not (name := next((name for name in names if name in self.typed), None)):
            return
        path = self.typed[name].value
        config = find_file(self.spec, path) if path.endswith(".toml") else None
        flavor = config and _FLAVOR.search(config[1])
        named = flavor[1] if flavor else PurePosixPath(path).name.removesuffix(".toml")
        if _names_another(named.lower(), model):
            size = about(count_parameters(model) / 1e9)
            rest = f"which names another model than {model.name}, of {size}B parameters"
            hint = "the layout and the estimates are for the spec's model, so change one of them"
            yield self._problem("warning", name, rest, hint)


def _turns_on(option: Option, switch: Option | None) -> bool:
    if switch and switch.value in ("", "true"):
        return option.value.lower() not in _OFF
    return bool(switch and option.value.split()[:1] == switch.value.split()[:1])


def _names_another(name: str, model: Model) -> bool:
    parameters = count_parameters(model)
    if known := canonical_name("models", name.replace("_", "-")):
        other = find_model(known)
        return (other.layers, other.hidden, other.ffn) != (model.layers, model.hidden, model.ffn)
    sizes = [
        float(number) * suffix_value(unit)
        for before, digits, unit in _SIZE_IN_NAME.findall(name)
        for number in (digits, f"{before or 0}.{digits}")
    ]
    if sizes:
        return all(max(s / parameters, parameters / s) > _SIZE_TOLERANCE for s in sizes if s)
    return "debug" in name and parameters > 1e8
