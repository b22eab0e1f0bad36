"""A spec's `schedule`, where the command's flags give all of it."""

from collections.abc import Sequence
from typing import NamedTuple

from matrix.check.importer.draft import Data
from matrix.check.importer.jobs import spec_trainer
from matrix.check.importer.words import flag_of, plain_text, reference
from matrix.check.infer.job import InferredJob
from matrix.check.readers.shell.tracing import Part, Word
from matrix.core.schedule import DECAYS
from matrix.trainers import behaviour_of

_KEYS = ("warmup_steps", "decay", "min_lr")


class ImportedSchedule(NamedTuple):
    keys: Data
    variables: dict[str, str]  # by flag, the variable that gives its value from now on


def import_schedule(jobs: Sequence[InferredJob]) -> ImportedSchedule | None:
    """The schedule that all jobs of one phase give alike, over their whole length."""
    found = _schedule(jobs[0])
    is_shared = all(job.phase == jobs[0].phase and _schedule(job) == found for job in jobs)
    return found if is_shared else None


def _schedule(job: InferredJob) -> ImportedSchedule | None:
    trainer, flags = spec_trainer(job), job.command.flags
    settings = {s.holds: s for s in trainer.schedule_settings if s.flag in flags}
    values = {holds: flags[setting.flag or ""] for holds, setting in settings.items()}
    texts = {holds: value.text for holds, value in values.items() if value.known}
    if "decay_steps" in texts and texts.pop("decay_steps") != str(job.counts.get("steps")):
        return None
    variables = {setting.flag or "": setting.variable for setting in settings.values()}
    others = flags.keys() & set(behaviour_of(trainer).SCHEDULE_FLAGS) - variables.keys()
    if others or texts.keys() != set(_KEYS) or "steps" not in job.counts:
        return None
    if texts["decay"] not in DECAYS or not texts["warmup_steps"].isdecimal():
        return None
    keys: Data = {key: texts[key] for key in _KEYS} | {"warmup_steps": int(texts["warmup_steps"])}
    return ImportedSchedule(keys, variables)


def with_schedule(words: Sequence[Word], schedule: ImportedSchedule) -> list[Word]:
    """The command, with the schedule's variables for the values of its flags."""
    command = list(words)
    for index, word in enumerate(words):
        if variable := schedule.variables.get(flag := flag_of(word) or ""):
            if plain_text(word) != flag:
                command[index] = (Part(f"{flag}="), reference(variable))
            elif index + 1 < len(words):
                command[index + 1] = (reference(variable),)
    return command
