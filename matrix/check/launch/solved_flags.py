"""Check the flags that a user gives the trainer against a solved job."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import PurePosixPath

from matrix.check.launch.model_names import names_another_model
from matrix.core.job import Job
from matrix.core.layout import CHOICES
from matrix.core.point import TRAINING_KEYS
from matrix.core.precision import number_format
from matrix.plan.estimate.parameters import count_parameters
from matrix.plan.solver.context import job_flags
from matrix.plan.spec.types import Spec
from matrix.run.targets.own_shell import find_file
from matrix.text.numbers import as_words, compact
from matrix.text.problem import Problem, Severity
from matrix.text.wording import listing
from matrix.trainers.checks import check_against_job, check_command_is_complete
from matrix.trainers.checks.torchtitan import DECAY_LENGTH_FLAG, check_decay_length, model_in_config
from matrix.trainers.checks.user_flags import about_option
from matrix.trainers.options import Option, option_name, read_options, whole_number
from matrix.trainers.settings import same_value, solved_value

_OFF = ("false", "no", "0")
_HALF_FORMATS = {"fp16", "bf16"}


class FlagCheck:
    """Checks the spec's command or, with `followed`, what the user's shell leads to.

    `followed` has the options by their flag, and again by the setting that each holds.
    """

    def __init__(self, spec: Spec, job: Job, followed: Mapping[str, Option] | None = None) -> None:
        self.spec, self.job, self.trainer = spec, job, job.trainer
        self.flags = job_flags(spec, job, followed)
        self.user_flags, self.is_followed = self.flags.context.user_flags, followed is not None
        self.adds_flags = spec.launch.flags and not self.is_followed
        overriding = self.flags.options(self.flags.solved) if self.adds_flags else {}
        self.in_force = {k: option for k, option in self.user_flags.items() if k not in overriding}

    def problems(self) -> Iterator[Problem]:
        if self.adds_flags:
            yield from check_command_is_complete(self.flags.context)
        if self.adds_flags and not self.trainer.recipe:
            yield from self._overridden()
        yield from self._values()
        for key in CHOICES:
            yield from self._other_choices(key)
        yield from self._unplanned()
        yield from check_against_job(replace(self.flags.context, user_flags=self.in_force))
        if not self.is_followed:
            yield from self._deepspeed_config()
            yield from self._save_interval()
        yield from self._decay_length()
        if self.flags.knows_shape:
            yield from self._shape()
            yield from self._model_name()

    def _problem(self, severity: Severity, name: str, rest: str, hint: str) -> Problem:
        subject = "the trainer gets" if self.is_followed else "the command has"
        return about_option(self.user_flags[name], severity, rest, hint, subject)

    def left_out(self) -> Iterator[Problem]:
        """Note the flags that the estimates assume, and that the user's shell does not pass."""
        solved = self.flags.solved.items()
        groups = {key: words for key, words in solved if {"overlap", "tp"} & {*key.split()[1:]}}
        lacking = [
            o for name, o in self.flags.options(groups).items() if name not in self.user_flags
        ]
        if lacking and self.job.setup.knows_model:
            message = f"the estimates assume {listing(lacking, 'and')}, which the trainer lacks"
            yield Problem("launch", "note", message, key="left out")

    def _overridden(self) -> Iterator[Problem]:
        """Warn of a user's flag that has no effect, since a generated one follows it."""
        # The schedule that a user types is the first phase's, so a later one may replace it unsaid.
        groups = {
            k: words for k, words in self.flags.solved.items() if "continues" not in k.split()
        }
        for name, passed in self.flags.options(groups).items():
            given = self.user_flags.get(name)
            if given and not same_value(given.value, passed.value):
                hint = "delete it, or set launch.flags to false"
                yield self._problem("warning", name, f"but {passed} is passed after it", hint)

    def _values(self) -> Iterator[Problem]:
        """Report a value that nothing overrides, and that is not the solved one."""
        job = self.job
        for setting in self.trainer.settings_and_facts:
            holds = setting.holds
            name = holds if self.is_followed else option_name(setting.flag or "")
            if name not in self.in_force or self.flags.is_withheld(setting):
                continue
            solved = str(job.training.expert_tp) if holds == "etp" else solved_value(job, holds)
            if solved and not same_value(setting.choice(self.in_force[name].value), solved):
                hint = "delete it" if self.adds_flags else f"set {holds} in the spec"
                if not self.adds_flags and setting.variable in job.variables:
                    hint = f'pass on "${setting.variable}" as the job receives it'
                elif self.adds_flags and holds in TRAINING_KEYS:
                    hint += f", and set {holds} under training"
                rest = f"but {job.name} is solved for {holds} {solved}"
                # A script may have words of its own for what is not a number.
                is_guess = self.is_followed and holds in (*CHOICES, "overlap", "uneven_layout")
                yield self._problem("warning" if is_guess else "error", name, rest, hint)

    def _other_choices(self, key: str) -> Iterator[Problem]:
        """Report the switch of another choice, such as --fp16 in a job solved for bf16."""
        solved, flags_of = solved_value(self.job, key), self.trainer.flags_of_choice
        own = read_options(flags_of(key, solved), {})
        for choice in CHOICES[key]:
            # The first flag of a choice selects it, and the others only refine it.
            switches = read_options(flags_of(key, choice), {})
            name = next(iter(switches), "")
            if not (option := self.in_force.get(name)):
                continue
            if _turns_on(option, switches[name]) and not _turns_on(option, own.get(name)):
                hint = f"delete it, or set {key} to {choice} under training"
                rest = f"but the job is solved for {key} {solved}"
                is_wrong = key == "precision" and self._contradicts_precision(choice)
                yield self._problem("error" if is_wrong else "warning", name, rest, hint)

    def _contradicts_precision(self, choice: str) -> bool:
        """Whether it is fp16 for bf16 or the reverse, where both are passed or the spec chose."""
        setting = self.trainer.setting("precision")
        is_stated = setting is not None and setting.variable in self.job.variables
        formats = {number_format(choice), number_format(self.job.training.precision)}
        return formats == _HALF_FORMATS and (self.adds_flags or is_stated)

    def _unplanned(self) -> Iterator[Problem]:
        """Warn of a flag that changes the memory or the speed in a way that was not estimated."""
        planned = self.flags.options(self.flags.solved | self.flags.defaults)
        for flag, changed in self.trainer.unplanned_flags.items():
            option = self.user_flags.get(name := option_name(flag))
            if option and name not in planned and option.value.lower() not in ("1", *_OFF):
                hint = "the jobs were solved without it"
                yield self._problem("warning", name, f"which changes {changed}", hint)

    def _deepspeed_config(self) -> Iterator[Problem]:
        config = self.user_flags.get(name := option_name(self.trainer.config_flag))
        if config and "DEEPSPEED_CONFIG" not in config.value:
            fate = (
                "the generated config replaces it"
                if self.adds_flags
                else "it lacks the solved values"
            )
            hint = 'move its keys to launch.deepspeed_config, which becomes "$DEEPSPEED_CONFIG"'
            yield self._problem("warning", name, f"but {fate}", hint)

    def _save_interval(self) -> Iterator[Problem]:
        """Warn if the user's save interval is longer than one attempt, so nothing is saved."""
        job, limit_min = self.job, self.job.time_limit_min
        if not (job.restarts and job.speed and limit_min) or self.trainer.saves_on_signal:
            return
        for name, default in self.flags.options(self.flags.defaults).items():
            if name not in self.user_flags or default.value != str(job.save_steps):
                continue
            if whole_number(self.user_flags[name]) * job.speed.step_s > limit_min * 60:
                rest = f"which outlasts an attempt of {as_words(limit_min)}, so none would save"
                yield self._problem("warning", name, rest, f"delete it, to get {job.save_steps:,}")

    def _shape(self) -> Iterator[Problem]:
        """Report the user's flags that build another model than the spec's."""
        flags, given, model = self.flags, self.user_flags, self.job.setup.model
        own, hint = flags.options(flags.shape), "correct the spec's model, or delete the flag"
        for name, option in own.items():
            is_plain = option.value.isalnum()  # a pattern of layers has many spellings
            if name in given and is_plain and not same_value(given[name].value, option.value):
                yield self._problem("error", name, f"but {model.name} has {option.value}", hint)
        for name in flags.foreign_model_flags():
            # A switch may have no effect; a size contradicts the model's own.
            severity: Severity = "error" if given[name].value.isdecimal() else "warning"
            yield self._problem(severity, name, f"which the spec's model {model.name} lacks", hint)
        lacking = flags.unbuilt_traits()
        if lacking and self.adds_flags:
            message = f"the generated flags build {model.name} without {listing(lacking, 'and')}"
            yield Problem("launch", "error", message, hint="your command must add that")

    def _decay_length(self) -> Iterator[Problem]:
        """Report a length of the decay in torchtitan's config file, unless a flag replaces it."""
        context = self.flags.context
        config = context.user_flag("--job.config_file")
        added = self.flags.options(self.flags.added()) if self.adds_flags else {}
        is_replaced = option_name(DECAY_LENGTH_FLAG) in {*added, *self.user_flags}
        if config and not is_replaced and (found := find_file(self.spec, config.value)):
            yield from check_decay_length(context, config.value, found[1])

    def _model_name(self) -> Iterator[Problem]:
        """Warn of a config or a recipe that is named for another model."""
        model, names = self.job.setup.model, map(option_name, self.trainer.model_flags)
        if not (name := next((name for name in names if name in self.user_flags), None)):
            return
        path = self.user_flags[name].value
        config = find_file(self.spec, path) if path.endswith(".toml") else None
        configured = model_in_config(config[1]) if config else None
        named = configured or PurePosixPath(path).name.removesuffix(".toml")
        if names_another_model(named.lower(), model):
            size = compact(count_parameters(model))
            rest = f"which names another model than {model.name}, of {size} parameters"
            hint = "the layout and the estimates are for the spec's model, so change one of them"
            yield self._problem("warning", name, rest, hint)


def _turns_on(option: Option, switch: Option | None) -> bool:
    if switch and switch.value in ("", "true"):
        return option.value.lower() not in _OFF
    return bool(switch and option.value.split()[:1] == switch.value.split()[:1])
