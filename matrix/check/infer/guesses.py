"""Weigh the trainers that were guessed, so that no number rests on a guess alone.

A plain batch size, such as `BATCHSIZE` or `--batch_size`, is one GPU's to some programs and all
GPUs' to others. It gets a meaning only from evidence: a setting that is particular to one trainer,
the job's own name, or sibling jobs that hold the global batch constant under that meaning.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from math import prod

from matrix.catalog.trainers import Setting, Trainer, find_trainer
from matrix.check.infer.job import InferredJob
from matrix.check.infer.peers import group_by, majority
from matrix.check.infer.trainers import ALL_STEPS, any_script, opening_text
from matrix.check.infer.vocabulary import COMMON, plain_name, variables_of
from matrix.core.batch import FACTORS, RATES

_ACCUMULATES = re.compile(r"accum|(?<![a-z])(acc|ga|gas|update.freq)(?![a-z])", re.IGNORECASE)
_PLAIN_BATCHES = ("batchsize", "batch_size", "train_batch_size")
_WHOLE_STEP = ("micro_batch", "gradient_steps", "global_batch")


def without_unfounded_meanings(jobs: Sequence[InferredJob]) -> dict[InferredJob, Trainer]:
    """The jobs whose batch was read by a guess, each with a trainer that reads what is sure."""
    guessed = [job for job in jobs if job.has_batch and not job.trainer_is_known]
    better: dict[InferredJob, Trainer] = {}
    for group in group_by(guessed, lambda job: job.trainer).values():
        if any(map(_shows_its_trainer, group)):
            continue
        named = {job: _meaning_in_name(job) for job in group}
        usual = majority(filter(None, named.values()))
        shared = usual[0] if usual else None
        if not shared and _holds_batch_constant(group):
            shared = "micro_batch"
        for job in group:
            meaning = named[job] or shared
            if meaning == "micro_batch" and job.split and "gradient_steps" in job.settings:
                continue  # it was read that way already
            if meaning or _plain_batch(job):
                is_confirmed = bool(meaning) and not _has_unread_steps(job)
                better[job] = _script_with(_sure_names(job, meaning), is_confirmed)
    return better


def _received_as(job: InferredJob, quantity: str) -> str:
    """The flag or the variable by which the trainer gets a setting."""
    setting = job.trainer.setting(quantity)
    if setting and setting.flag and setting.flag in job.command.flags:
        return setting.flag
    return job.settings[quantity].name


def _plain_batch(job: InferredJob) -> str | None:
    """The quantity that the job's plain batch size was taken for, if it has one."""
    for quantity in FACTORS:
        if (
            quantity in job.settings
            and plain_name(_received_as(job, quantity)).lower() in _PLAIN_BATCHES
        ):
            return quantity
    return None


def _shows_its_trainer(job: InferredJob) -> bool:
    """Whether the job has more than common names to point to the trainer that was guessed."""
    trainer, factors = job.trainer, job.settings.keys() & FACTORS.keys()
    if job.command.configs:
        return True
    if trainer.name == "generic":
        return len(factors) > 1 and _plain_batch(job) in (None, "global_batch")
    if len(factors) > 1 or not _plain_batch(job):
        return True
    is_named = trainer.name in opening_text(job.command)
    has_own_size = "gpus_per_node" in job.settings and trainer.setting("gpus_per_node")
    has_own_lr = "lr" in job.settings and plain_name(_received_as(job, "lr")).lower() not in COMMON
    return bool(is_named or has_own_size or has_own_lr)


def _has_unread_steps(job: InferredJob) -> bool:
    """Whether the job seems to accumulate gradients by a setting whose name is not known."""
    names = (*job.command.flags, *job.command.variables)
    return "gradient_steps" not in job.settings and any(map(_ACCUMULATES.search, names))


def _batch_as_written(job: InferredJob) -> int | None:
    return job.counts.get(_plain_batch(job) or "micro_batch")


def _meaning_in_name(job: InferredJob) -> str | None:
    """What the batch holds, if a name such as `8x8x32` or `gbs2048` spells it out."""
    said = {number.prefix: int(number.values[0]) for number in job.parsed_name.numbers}
    if not (batch := _batch_as_written(job)):
        return None
    if batch == said.get("x2"):
        return "micro_batch"
    if job.dp and said.get("gbs") == batch * job.dp * job.counts.get("gradient_steps", 1):
        return "micro_batch"
    in_all = (said.get("gbs"), prod(said.get(prefix, 0) for prefix in ("x0", "x1", "x2")))
    return "global_batch" if _plain_batch(job) and batch in in_all else None


def _holds_batch_constant(jobs: Sequence[InferredJob]) -> bool:
    """Whether jobs of several sizes share a global batch, if what they write is one GPU's."""
    batches = {
        job: batch * job.dp * job.counts.get("gradient_steps", 1)
        for job in jobs
        if job.dp and (batch := _batch_as_written(job))
    }
    return _spans_sizes(batches)


def _spans_sizes(batches: dict[InferredJob, int]) -> bool:
    """Whether most of the jobs have the same global batch, on more than one size."""
    found = majority(batches.values())
    return found is not None and len({job.dp for job in batches if batches[job] == found[0]}) > 1


def _sure_names(job: InferredJob, meaning: str | None) -> tuple[tuple[str, str], ...]:
    """Each quantity of the batch and the learning rate that is certain, with its name."""
    names = {}
    for quantity in (*FACTORS, *RATES):
        if quantity in job.settings:
            holds = meaning if quantity == _plain_batch(job) else quantity
            if holds:
                names["lr" if holds in RATES else holds] = _received_as(job, quantity)
    return tuple(names.items())


@lru_cache(maxsize=256)
def _script_with(names: tuple[tuple[str, str], ...], is_confirmed: bool) -> Trainer:
    """A script that takes these names. A confirmed batch is whole: no steps are left unseen."""
    generic, own = any_script(), dict(names)
    settings = []
    for setting in generic.settings:
        if name := own.get(setting.holds):
            is_a_variable = name.isupper()
            variable, flag = (name, setting.flag) if is_a_variable else (setting.variable, name)
            settings.append(replace(setting, variable=variable, flag=flag))
        elif not (is_confirmed and setting.holds in _WHOLE_STEP):
            settings.append(setting)
    return replace(generic, settings=tuple(settings))


def mistaken_for_nanogpt(jobs: Sequence[InferredJob]) -> dict[InferredJob, Trainer]:
    """The jobs that only share nanoGPT's common names, each with a trainer that fits better.

    nanoGPT counts the steps of all GPUs together. Where steps per GPU keep the batch constant
    across sizes, or only the common names point to nanoGPT, the script is taken for another.
    """
    guessed = [job for job in jobs if not job.trainer_is_known and job.trainer.setting(ALL_STEPS)]
    better: dict[InferredJob, Trainer] = {}
    for group in group_by(guessed, lambda job: job.trainer).values():
        if any(map(_runs_nanogpt, group)):
            continue
        both = {"micro_batch", ALL_STEPS}
        stepped = [j for j in group if j.dp and j.settings.keys() & j.counts.keys() >= both]
        phases = group_by(stepped, lambda job: (job.parsed_name.words, job.phase)).values()
        per_gpu = any(map(_steps_are_per_gpu, phases))
        too_few = bool(stepped) and all(job.counts[ALL_STEPS] < (job.dp or 0) for job in stepped)
        generic = _generic_with_names_of(group)
        no_steps = not any(_may_accumulate(job, generic) for job in group)
        if per_gpu or ((too_few or no_steps) and not any(map(_hints_at_nanogpt, group))):
            better |= dict.fromkeys(group, generic)
    return better


def _runs_nanogpt(job: InferredJob) -> bool:
    """Whether the job names nanoGPT, or calls `train.py` with flags in nanoGPT's style."""
    batch = job.settings.get("micro_batch")
    joined = batch is not None and batch.name == "--batch_size" and batch.joined
    named = job.trainer.name in opening_text(job.command)
    return named or (joined and job.command.program_name == "train.py")


def _hints_at_nanogpt(job: InferredJob) -> bool:
    """Whether the job has nanoGPT's name for the length, or writes out its default steps."""
    steps, setting = job.settings.get(ALL_STEPS), job.trainer.setting(ALL_STEPS)
    return "seq_len" in job.settings or bool(
        steps and setting and steps.text == str(setting.default)
    )


def _may_accumulate(job: InferredJob, generic: Trainer) -> bool:
    """Whether it has steps that a generic script would not account for, under any name."""
    setting = generic.setting("gradient_steps")
    known = variables_of(setting) if setting else ()
    others = (name for name in job.command.variables if name not in known)
    texts = (*others, *job.description.script)
    return ALL_STEPS in job.settings or any(_ACCUMULATES.search(text) for text in texts)


def _steps_are_per_gpu(jobs: list[InferredJob]) -> bool:
    batches = {
        job: job.counts["micro_batch"] * job.counts[ALL_STEPS] * (job.dp or 1) for job in jobs
    }
    return _spans_sizes(batches)


def _generic_with_names_of(jobs: list[InferredJob]) -> Trainer:
    generic = find_trainer("generic")
    theirs = {s.holds.removeprefix("total_"): s for s in jobs[0].trainer.settings}
    flags = {flag for job in jobs for flag in job.command.flags}

    def widened(setting: Setting) -> Setting:
        other = theirs.get(setting.holds, setting)
        flag = other.flag if other.flag in flags else setting.flag
        return replace(setting, aliases=setting.aliases + variables_of(other), flag=flag)

    return replace(generic, settings=tuple(map(widened, generic.settings)))
