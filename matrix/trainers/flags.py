"""The flags that a job's trainer gets beside the user's own."""

from collections.abc import Iterator
from itertools import pairwise

from matrix.catalog.trainers import Setting
from matrix.core.batch import RATES
from matrix.core.layout import CHOICES
from matrix.text.expanded import Expanded
from matrix.trainers import behaviour_of
from matrix.trainers.behaviour import Context, Groups, Words
from matrix.trainers.custom import CustomSwitches
from matrix.trainers.options import FLAG, Option, read_options
from matrix.trainers.settings import same_value, setting_word, solved_value


class TrainerFlags:
    """One job's flags, in named groups, of which many are empty.

    Those in `solved` override the user's, the user's must agree with those in `shape`, and the
    user's override those in `defaults`.
    """

    def __init__(self, context: Context) -> None:
        self.context, self.job = context, context.job
        trainer = self.job.trainer
        self.behaviour = behaviour = behaviour_of(trainer)
        self._custom = custom = CustomSwitches(context)

        chosen = [getattr(self.job.training, key) for key in CHOICES]
        solved = behaviour.solved_flags(context) | {
            choice: words for choice, words in trainer.choice_flags.items() if choice in chosen
        }
        if schedule_words := self._schedule_words():
            # A schedule that the user types is the first phase's, which a later one replaces.
            is_replaced = self.job.continues or self.job.is_trial
            solved["continues schedule" if is_replaced else "schedule"] = schedule_words
        self.solved = {s.holds: self._setting_words(s) for s in trainer.settings_and_facts}
        self.solved |= _prefixed("when", solved | custom.groups(trainer.custom.switches))
        self.shape: Groups = {}
        if self.knows_shape:
            shape = behaviour.model_flags(context) | custom.groups(trainer.custom.model_switches)
            self.shape = _prefixed("shape", shape)
        defaults = behaviour.default_flags(context) | custom.groups(trainer.custom.default_switches)
        self.defaults = _prefixed("default", defaults)

    @property
    def knows_shape(self) -> bool:
        return self.job.setup.model.heads > 0

    def added(self) -> Groups:
        """The words to append. A flag of the user's is repeated only to override its value."""
        groups = self.solved | self.shape | self.defaults
        return {key: tuple(self._not_given(key, words)) for key, words in groups.items()}

    def options(self, groups: Groups) -> dict[str, Option]:
        return read_options((w for words in groups.values() for w in words), self.job.variables)

    def is_withheld(self, setting: Setting) -> bool:
        """Whether other flags stand in for this setting's."""
        return (
            self.context.user_gave(*setting.replaced_by)
            or setting.flag in self.behaviour.withheld_flags(self.context)
            or any(map(self._custom.is_met, setting.unless))
        )

    def foreign_model_flags(self) -> list[str]:
        """The user's flags that build something which the spec's model does not have."""
        found = (*self.behaviour.foreign_model_flags(self.context), *self._custom.foreign_flags())
        passed = self.options(self.shape)
        return [name for name in found if name not in passed]

    def unbuilt_traits(self) -> list[str]:
        """The parts of the spec's model that no flag builds, in words."""
        custom = self.job.trainer.custom.unbuilt_traits
        traits = self.behaviour.unbuilt_traits(self.context)
        traits |= {name: text for name, text in custom.items() if self._custom.is_met(name)}
        return [words for words in traits.values() if words]  # a fork clears those that it builds

    def _setting_words(self, setting: Setting) -> Words:
        job = self.job
        words: Words = ()
        is_due = setting.always or setting.variable in job.variables
        value = setting_word(job, setting) if is_due else ""
        if setting.flag and value and not self.is_withheld(setting):
            words = self._flag_words(setting.flag, value)
        if setting.switches:
            words += setting.switches.get(solved_value(job, setting.holds), ())
        return words

    def _schedule_words(self) -> Words:
        values = schedule_variables(self.context)
        return tuple(
            word
            for setting in self.job.trainer.schedule_settings
            if setting.flag and setting.variable in values
            for word in self._flag_words(setting.flag, Expanded(f"${setting.variable}"))
        )

    def _flag_words(self, flag: str, value: str) -> Words:
        if self.job.trainer.flag_separator == "=":
            return (type(value)(f"{flag}={value}"),)
        return flag, value

    def _not_given(self, key: str, words: Words) -> Iterator[str]:
        starts = [n for n, word in enumerate(words) if n == 0 or FLAG.match(word)]
        for start, end in pairwise((*starts, len(words))):
            options = read_options(words[start:end], self.job.variables)
            if not any(self._users_flag_stands(key, name, each) for name, each in options.items()):
                yield from words[start:end]

    def _users_flag_stands(self, key: str, name: str, generated: Option) -> bool:
        # Jobs that differ only in their learning rate share their flags, so it is always passed.
        given = self.context.user_flags.get(name)
        if given is None or key in RATES:
            return False
        return key not in self.solved or same_value(given.value, generated.value)


def schedule_variables(context: Context) -> dict[str, str]:
    """The variables through which a job's schedule reaches its trainer."""
    job = context.job
    if not job.schedule:
        return {}
    values = behaviour_of(job.trainer).schedule_values(context, job.schedule)
    return {
        setting.variable: setting.values.get(value, value)
        for setting in job.trainer.schedule_settings
        if (value := values.get(setting.holds))
    }


def _prefixed(kind: str, groups: Groups) -> Groups:
    return {f"{kind} {name}": words for name, words in groups.items()}
