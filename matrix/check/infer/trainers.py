"""Which jobs train, and with which trainer: judged by the names of their settings."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import NamedTuple

from matrix.catalog.lookup import canonical_name, fold
from matrix.catalog.trainers import Setting, Trainer, find_trainer
from matrix.check.infer.invocation import TRAINS, Invocation
from matrix.check.infer.names import short_name
from matrix.check.infer.vocabulary import (
    BATCH_VARIABLES,
    COMMON,
    NODE_VARIABLES,
    TRAINER_VARIABLE,
    plain_name,
    variables_of,
)
from matrix.check.readers.description import SIDE_CONFIGS
from matrix.core.batch import FACTORS, RATES
from matrix.core.layout import AXIS_NAMES

_CHORE = re.compile(
    r"(?<![a-z])(lint|(py|unit)?tests?|deploy|docs|pages|build|release|publish|eval(uate)?"
    r"|infer(ence)?|export|report|upload|notify|clean(up)?|(pre)?process|download)(?![a-z])"
)
_FULL_BATCH = ("global_batch", "micro_batch", "gradient_steps")
_BY_COMMON_NAMES = "a script whose flags have the names that many use"
ALL_STEPS = "total_gradient_steps"


class _Match(NamedTuple):
    """How well a trainer's settings match a job's names."""

    trainer: Trainer
    quantities: frozenset[str]
    names: frozenset[str]
    score: int
    lacking: int  # settings that the trainer needs and the job does not give


def match_trainers(
    commands: Sequence[Invocation],
    candidates: Sequence[Trainer],
    given: Trainer | None,
    preferred: Trainer | None,
) -> dict[Invocation, tuple[Trainer, ...]]:
    """The commands that train, each with the trainers that fit it best; the first is taken.

    A tie goes to what the other jobs use, so that a slip changes no trainer.
    """
    known = {name for t in candidates for s in t.settings for name in (*variables_of(s), s.flag)}
    by_names: dict[object, list[_Match]] = {}
    best: dict[Invocation, list[_Match]] = {}
    trainers: dict[Invocation, tuple[Trainer, ...]] = {}
    for command in commands:
        if configured := _configured_trainer(command):
            trainers[command] = (configured,)
            continue
        declared = given or _declared(command, preferred)
        names = frozenset(known.intersection([*command.variables, *command.flags]))
        plausible = _plausible(command, candidates, preferred)
        signature = (names, frozenset(command.config), declared, plausible)
        if signature not in by_names:
            by_names[signature] = _best_matches(command, plausible, declared)
        if (matches := by_names[signature]) and _trains(command, matches):
            best[command], trainers[command] = matches, ()
        elif _trains_without_a_batch(command):
            trainers[command] = (declared or find_trainer("generic"),)
    votes = Counter(match.trainer for matches in best.values() for match in matches)
    for command, matches in best.items():
        if len(matches) > 1:
            ranks = {m: _tie_break(command, m, preferred, votes[m.trainer]) for m in matches}
            matches = [match for match in matches if ranks[match] == max(ranks.values())]
        trainers[command] = tuple(dict.fromkeys(match.trainer for match in matches))
    return trainers


def names_its_trainer(command: Invocation) -> bool:
    return command.is_generated or _configured_trainer(command) is not None


def _configured_trainer(command: Invocation) -> Trainer | None:
    """The trainer that the command's config is for. DeepSpeed's config may serve any trainer."""
    for config in command.configs:
        if config.settings and (config.format not in SIDE_CONFIGS or not command.main):
            return find_trainer(config.trainer) if config.trainer else _named(config.format)
    return None


@cache
def _named(name: str) -> Trainer:
    """A trainer outside the catalog, of which only the arithmetic is known."""
    settings = tuple(Setting(key, "") for key in (*_FULL_BATCH, "lr", "etp"))
    return replace(any_script(), name=name, settings=settings, uneven_stages=True)


@cache
def any_script() -> Trainer:
    """The generic trainer, with the default for the experts' tp that fits the most layouts."""
    generic = find_trainer("generic")
    return replace(generic, training=replace(generic.training, etp=1))


def _plausible(
    command: Invocation, candidates: Sequence[Trainer], preferred: Trainer | None
) -> tuple[Trainer, ...]:
    """The trainers worth trying. The last, if any, is a script that goes by the common names."""
    if command.is_ci and not command.flags:
        return tuple(candidates)
    trainers = [t for t in candidates if t is preferred or not _is_ruled_out(command, t)]
    flags = {q: name for q, name in command.common.items() if q in (*_FULL_BATCH, "batch", "lr")}
    # A plain batch size counts all GPUs beside a micro batch, and one GPU's beside gradient steps.
    if (batch := flags.pop("batch", None)) and "micro_batch" in flags:
        flags.setdefault("global_batch", batch)
    elif batch and ("gradient_steps" in flags or command.is_ci or _is_in_shape(command, batch)):
        flags["micro_batch"] = batch
    return (*trainers, _generic_with_flags(tuple(flags.items()))) if flags else tuple(trainers)


def _is_ruled_out(command: Invocation, trainer: Trainer) -> bool:
    """Whether only a common name, such as `--batch_size`, points to this trainer."""
    factors = [setting for setting in trainer.settings if setting.holds in FACTORS]
    flags = [setting.flag for setting in factors if setting.flag in command.flags]
    batches = [v.name for s in factors if "batch" in s.holds for v in command.values_of(s)]
    is_vague = not command.is_ci and batches and all(name in BATCH_VARIABLES for name in batches)
    if not (is_vague or any(COMMON.get(plain_name(flag or "")) == "batch" for flag in flags)):
        return False
    if fold(trainer.name.removeprefix("nvidia-").partition("-")[0]) in opening_text(command):
        return False
    if trainer.setting(ALL_STEPS) and flags:  # nanoGPT takes only `--name=value`
        if command.is_direct and not TRAINS.search(command.program_name):
            return True
        return any(v.key is None and not v.joined for f in flags if (v := command.flags[f or ""]))
    return not command.is_ci


def _is_in_shape(command: Invocation, batch: str) -> bool:
    """Whether the job's name gives this batch as one GPU's, as MLPerf's `2x8x56` does."""
    value = command.get(batch)
    return bool(value and value.text in re.findall(r"\dx\d+x0*(\d+)", short_name(command)))


@lru_cache(maxsize=256)
def _generic_with_flags(flags: tuple[tuple[str, str], ...]) -> Trainer:
    generic, own = any_script(), dict(flags)

    def renamed(setting: Setting, name: str) -> Setting:
        is_a_variable = name in BATCH_VARIABLES
        return replace(setting, aliases=(name,)) if is_a_variable else replace(setting, flag=name)

    settings = tuple(renamed(s, own[s.holds]) if s.holds in own else s for s in generic.settings)
    return replace(generic, settings=settings, description=_BY_COMMON_NAMES)


def _best_matches(
    command: Invocation, candidates: Sequence[Trainer], declared: Trainer | None
) -> list[_Match]:
    matches = [_match(command, trainer) for trainer in ([declared] if declared else candidates)]
    if declared and not matches[0].quantities & FACTORS.keys():
        # A job that trains under another trainer's names still has to answer to the stated one.
        matches = [_match(command, each)._replace(trainer=declared) for each in candidates]
    matches = [match for match in matches if match.quantities & FACTORS.keys()]
    # The program's flags tell more than a DeepSpeed config, which any trainer may be given.
    if command.config:
        matches = [
            m for m in matches if m.trainer.config_flag == "" and m.names & command.flags.keys()
        ] or matches
    top = max((match.score for match in matches), default=0)
    matches = [match for match in matches if match.score == top]
    return [m for m in matches if m.trainer.description != _BY_COMMON_NAMES] or matches


def _declared(command: Invocation, preferred: Trainer | None) -> Trainer | None:
    """The trainer that a generated job names, or spells out."""
    if not command.is_generated:
        return None
    variables = command.variables
    name = variables[TRAINER_VARIABLE].text
    if preferred and preferred.name == name:
        return preferred
    if settings := variables.get("JOBMATRIX_SETTINGS"):
        return _spelled_out(name, settings.text)
    return find_trainer(name) if canonical_name("trainers", name) else None


@lru_cache(maxsize=64)
def _spelled_out(name: str, text: str) -> Trainer:
    pairs = dict(re.findall(r"(\w+)=(\w+)", text[:2000]))
    settings = tuple(
        Setting(quantity, variable, optional=quantity not in (*FACTORS, *RATES, "nodes"))
        for quantity, variable in pairs.items()
    )
    return Trainer(name, settings, parallelism=AXIS_NAMES, uneven_stages=True)


def _match(command: Invocation, trainer: Trainer) -> _Match:
    quantities: set[str] = set()
    names: set[str] = set()
    score = lacking = 0
    for setting in trainer.settings:
        if setting.holds == "phase":
            continue
        is_recipe = setting.holds in FACTORS or setting.holds in RATES
        if values := command.values_of(setting):
            quantities.add(setting.holds)
            names.update(value.name for value in values)
            names.update(command.flags.keys() & {setting.flag})
            # Node counts go by many names, whatever the trainer.
            score += 2 if is_recipe else setting.holds != "nodes"
        elif is_recipe and setting.default != 1:
            lacking += 1
    return _Match(trainer, frozenset(quantities), frozenset(names), score, lacking)


def _trains(command: Invocation, matches: list[_Match]) -> bool:
    """Whether a job with a batch setting trains. Tests have one too, or may inherit it."""
    job = command.job
    if command.is_generated or command.config:
        return True
    match = min(matches, key=lambda match: match.lacking)
    nodes = command.first(NODE_VARIABLES) or next(iter(command.node_counts), None)
    if len(match.quantities - {"nodes"}) + bool(nodes or command.is_distributed) < 2:
        return False
    if not command.is_ci:
        return True
    own = match.names.difference(job.inherited) or (nodes and nodes.name not in job.inherited)
    if own and not match.lacking:
        return True
    title = f"{job.definition} {job.stage or ''}".lower()
    if _CHORE.search(title):
        return bool(own and TRAINS.search(title) and nodes)
    return bool(own or command.is_distributed or TRAINS.search(title + command.program))


def _trains_without_a_batch(command: Invocation) -> bool:
    """Whether a job has a layout of its own, or launches a program on several GPUs."""
    axes = [command.common[axis] for axis in AXIS_NAMES if axis in command.common]
    if command.is_ci:
        own = [name for name in axes if name not in command.job.inherited]
        return len(own) > 1 or bool(own and command.first(NODE_VARIABLES))
    launcher, program = command.launcher.launcher if command.launcher else "", command.program
    if command.job.declares_training or command.common.get("batch") in BATCH_VARIABLES:
        return True
    if len(axes) > 1 or launcher in ("torchrun", "accelerate", "deepspeed"):
        return bool(program)
    # srun and mpirun start all kinds of things.
    is_launched = launcher or (command.step and command.scheduler)
    is_training = TRAINS.search(program) or command.common.keys() & {"batch", "lr"}
    return bool(is_launched and (is_training or command.lightning("devices")))


def _tie_break(
    command: Invocation, match: _Match, preferred: Trainer | None, votes: int
) -> tuple[int, ...]:
    trainer = match.trainer
    spellings = {fold(name) for name in command.variables if name not in match.names}
    misspelt = sum(fold(s.variable) in spellings for s in trainer.settings if s.holds in FACTORS)
    nodes = command.first(NODE_VARIABLES)
    too_many_nodes = trainer.max_nodes == 1 and nodes is not None and nodes.text != "1"
    return (
        trainer is preferred,
        fold(trainer.name) in re.findall(r"[a-z0-9]+", opening_text(command)),
        votes,
        misspelt - match.lacking,
        not too_many_nodes,
    )


def opening_text(command: Invocation) -> str:
    """The job's name and the start of its script, where a trainer may be named."""
    lines = (line[:2000] for line in command.job.script[:20])
    return " ".join((command.job.name, command.program, *lines)).lower()
