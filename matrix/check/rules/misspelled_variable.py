"""A variable that is spelled almost like the one that the trainer reads."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from functools import cache, lru_cache

from matrix.catalog.lookup import fold
from matrix.catalog.trainers import Setting, Trainer, all_trainers
from matrix.check.infer.job import InferredJob
from matrix.check.infer.matrix import Matrix
from matrix.check.infer.vocabulary import known_variables, variables_of
from matrix.check.rules.missing_setting import absent_settings, is_needed, unset_variables
from matrix.check.rules.topics import topics_of
from matrix.core.batch import FACTORS, RATES
from matrix.text.problem import Edit, Problem
from matrix.text.source import Span
from matrix.text.wording import quoted

NAME = "misspelled-variable"
INPUT = "jobs"
_ALIKE = 0.85  # one slip in six letters
_MOST_VARIABLES = 200
_OVERRIDDEN = frozenset((*FACTORS, *RATES, "nodes"))


def check(matrix: Matrix) -> Iterator[Problem]:
    jobs = [
        job for job in matrix.jobs if job.command.is_ci and (job.has_batch or job.trainer_is_known)
    ]
    for job in jobs:
        yield from _misspelled_settings(matrix, job)
    for job in jobs:
        yield from _failed_overrides(job)
        yield from _passed_under_another_name(matrix, job)


def _misspelled_settings(matrix: Matrix, job: InferredJob) -> Iterator[Problem]:
    if not (absent := absent_settings(job)):
        return
    taken = {value.name for value in job.settings.values()}
    spare = [name for name in job.description.variables if name not in taken][:_MOST_VARIABLES]
    for setting in absent:
        needed = is_needed(matrix, job, setting)
        slips = [name for name in spare if _is_slip(name, setting, job.trainer, needed)]
        if slips := [name for name in slips if not job.command.reads(name)]:
            key, right = _key(job, slips[0]), setting.variable
            # A guessed trainer is no evidence of the right name, but the other jobs' spelling is.
            has_evidence = job.trainer_is_known or matrix.peers_have_variable(right)
            edits = _rename(job, slips[0], right, proven=job.trainer_is_known)
            doubt = "" if has_evidence else " The trainer is only a guess, so pass --trainer"
            yield Problem(
                NAME,
                "error" if has_evidence else "warning",
                f"{job.trainer.name} reads {right}, and ignores {slips[0]}",
                key.location,
                job.name,
                f"did you mean {right}?{doubt}",
                edits=edits if has_evidence and _is_only_a_spelling(slips, setting) else (),
                topics=topics_of(setting.holds),
                once=True,
            )


def _key(job: InferredJob, name: str) -> Span:
    variable = job.description.variables[name]
    return variable.key or variable.place


def _rename(job: InferredJob, old: str, new: str, *, proven: bool) -> tuple[Edit, ...]:
    key = _key(job, old)
    edit = Edit(key.source.name, key.start, key.end, key.written.replace(old, new), proven=proven)
    return (edit,) if old in key.written else ()


def _passed_under_another_name(matrix: Matrix, job: InferredJob) -> Iterator[Problem]:
    """Report a variable that the script passes on in one spelling, and the job sets in another."""
    for name, quantity, flag, place in unset_variables(job):
        candidates = list(job.description.variables)[-_MOST_VARIABLES:]
        if slips := [
            each for each in candidates if _is_alike(each, name) and not job.command.reads(each)
        ]:
            key, job_is_wrong = _key(job, slips[0]), matrix.peers_have_variable(name)
            edits = _rename(job, slips[0], name, proven=True)  # its own script names the variable
            yield Problem(
                NAME,
                "error",
                f"{flag} passes on ${name}, but the job sets {slips[0]}",
                key.location if job_is_wrong else place,
                job.name,
                f"did you mean {name if job_is_wrong else slips[0]}?",
                edits=edits if job_is_wrong and len(slips) == 1 else (),
                topics=topics_of(quantity),
                once=True,
            )


def _is_only_a_spelling(slips: list[str], setting: Setting) -> bool:
    """Whether there is one candidate, and it is not another trainer's name for another quantity."""
    settings = (s for trainer in all_trainers() for s in trainer.settings)
    meanings = {s.holds for s in settings if slips[0] in variables_of(s)}
    same = not meanings or setting.holds in meanings or fold(slips[0]) == fold(setting.variable)
    return len(slips) == 1 and same


def _failed_overrides(job: InferredJob) -> Iterator[Problem]:
    """Report a misspelt override of a template's value, which therefore stands."""
    variables, is_own = job.description.variables, job.description.body.contains
    for quantity, value in job.settings.items():
        inherited = quantity in _OVERRIDDEN and value.key and not is_own(value.place)
        if inherited and (setting := job.trainer.setting(quantity)):
            for name in list(variables)[-_MOST_VARIABLES:]:
                slip = name != value.name and _is_slip(name, setting, job.trainer, False)
                if slip and is_own(_key(job, name)) and not job.command.reads(name):
                    message = f"{name} does not override {value.name}: {quoted(value.text)} stands"
                    hint = f"did you mean {value.name}?"
                    place, topics = _key(job, name).location, topics_of(quantity)
                    yield Problem(NAME, "error", message, place, job.name, hint, topics=topics)


@lru_cache(maxsize=8192)
def _is_slip(name: str, setting: Setting, trainer: Trainer, needed: bool) -> bool:
    if name in _known_names(trainer) and fold(name) != fold(setting.variable):
        # Another trainer's name is a slip only where the job cannot do without its own.
        return needed and name in _synonyms(setting.holds) - known_variables([trainer])
    return _is_alike(name, setting.variable, _ALIKE - 0.05 * needed)


@lru_cache(maxsize=8192)
def _is_alike(name: str, right: str, least: float = _ALIKE) -> bool:
    one, other = fold(name), fold(right)
    close = len(other) > 4 and abs(len(name) - len(right)) < 3
    return one == other or (close and SequenceMatcher(None, one, other).ratio() >= least)


@cache
def _known_names(trainer: Trainer) -> frozenset[str]:
    return known_variables([trainer, *all_trainers()])


@cache
def _synonyms(quantity: str) -> set[str]:
    steps = ("gradient_steps", "total_gradient_steps")
    kind = next(
        (kind for kind in (RATES, steps, FACTORS.keys() - steps) if quantity in kind), (quantity,)
    )
    settings = (s for trainer in all_trainers() for s in trainer.settings if s.holds in kind)
    return {name for setting in settings for name in variables_of(setting)}
