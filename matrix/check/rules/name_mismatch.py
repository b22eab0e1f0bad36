"""The name, the comment or the spec says one thing, and the variables another."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from matrix.check.infer.choices import choices_in_name
from matrix.check.infer.job import InferredJob, Label
from matrix.check.infer.matrix import Matrix
from matrix.check.infer.peers import group_by
from matrix.check.rules.edits import edit_settings, matches_labels
from matrix.check.rules.fixes import batch_quantities, setting_name
from matrix.check.rules.topics import EVERYTHING, SIZE, on_a_guess, topics_of
from matrix.core.batch import FACTORS
from matrix.core.layout import AXIS_NAMES
from matrix.text.problem import Edit, Problem
from matrix.text.wording import count, listing
from matrix.trainers.megatron import uses_megatron_core

NAME = "name-mismatch"
INPUT = "jobs"
_ORIGINS = ("name", "comment", "spec")
_PLACEMENT = ("nodes", "gpus_per_node", "gpus", "phase", "dp", *AXIS_NAMES)
_NOUNS = {"nodes": "node", "gpus": "GPU", "gradient_steps": "gradient step"}
_WORDS = {"written_lr": "learning rate", "lr": "learning rate", "per_gpu_batch": "per-GPU batch"}


def check(matrix: Matrix) -> Iterator[Problem]:
    agreeing = Counter(label.prefix for job in matrix.jobs for label in job.labels if label.agrees)
    for job in matrix.jobs:
        failing = [label for label in job.labels if not label.agrees]
        for labels in group_by(failing, lambda label: label.quantity).values():
            problem = _problem(job, labels)
            if _may_be_a_stale_file_name(job, labels[0], agreeing):
                hint = "the name may be out of date; no other job shows which is meant"
                problem = replace(problem, severity="warning", hint=hint, topics=frozenset())
            yield on_a_guess(job, problem)
        if not job.choices:
            continue
        for key, said in choices_in_name(job.command).items():
            actual, value = next(iter(job.choices[key].items()))
            # Megatron's distributed optimizer is a part of its DDP.
            is_ddp = uses_megatron_core(job.trainer) and not job.is_generated and said == "ddp"
            if value and actual != said and not is_ddp:
                message = f"the name says {key} {said}, but {value.name} gives {actual}"
                yield Problem(NAME, "error", message, value.location, job.name)


def _may_be_a_stale_file_name(job: InferredJob, label: Label, agreeing: Counter[str]) -> bool:
    """Whether only a file's name speaks against it, and no other files keep theirs up to date."""
    has_evidence = job.expected_batch or job.is_generated or agreeing[label.prefix] > 1
    return label.origin == "name" and not (job.command.is_ci or has_evidence)


def _problem(job: InferredJob, labels: list[Label]) -> Problem:
    quantity, said, *_ = min(labels, key=lambda label: _ORIGINS.index(label.origin))
    sources = {label.origin for label in labels if label.value == said}
    origins = [f"the {origin}" for origin in _ORIGINS if origin in sources]
    actual = job.value(quantity)
    setting = {"gpus": "nodes", "dp": "nodes"}.get(quantity, quantity)
    setting = "gpus" if quantity == "gpus" and "gpus" in job.settings else setting
    setting = job.lr_quantity if quantity in ("lr", "written_lr") else setting
    found = f"it has {_amount(quantity, actual)}"
    if setting in job.settings and job.settings[setting].text.strip() == str(actual):
        found = f"{setting_name(job, setting)} is {actual}"
    verb = "says" if len(origins) == 1 else "say"
    message = f"{listing(origins, 'and')} {verb} {_amount(quantity, said)}, but {found}"
    location = job.locate(setting, *(batch_quantities(job) if quantity in FACTORS else ()))
    problem = Problem(NAME, "error", message, location, job.name, topics=EVERYTHING, once=True)

    expected = job.expected_batch
    is_sound = expected is not None and job.global_batch == expected.value
    is_confirmed = any(label.agrees and label.quantity == quantity for label in job.labels)
    renamed = job.with_count(quantity, int(said))
    as_named = renamed.global_batch
    if sources == {"comment"} and (is_confirmed or (is_sound and as_named != job.global_batch)):
        hint = "the comment looks stale"
        return replace(problem, severity="warning", hint=hint, topics=frozenset())
    if quantity not in _PLACEMENT:
        edits = _split_as_named(job) if is_sound and quantity in FACTORS else ()
        return replace(problem, topics=topics_of(setting), symptom=True, edits=edits)
    if quantity not in job.counts or not expected:
        return problem
    if is_sound:
        hint = f"its batch is right for {_amount(quantity, actual)}: rename it, or resize it"
        return replace(problem, hint=hint)
    if as_named and as_named == job.batch_expected_of(renamed):
        hint = f"{setting_name(job, quantity)} {said} gives the expected global batch, {as_named:,}"
        edits = edit_settings(job, {quantity: said}, proven=True)
        return replace(problem, hint=hint, edits=() if is_confirmed else edits)
    # The batch is wrong at either size, which is a mistake of its own.
    return replace(problem, topics=SIZE) if job.split and as_named else problem


def _split_as_named(job: InferredJob) -> tuple[Edit, ...]:
    """The edit of one setting that splits the same global batch the way the name says."""
    for label in job.labels:
        if label.quantity in FACTORS and label.quantity in job.settings and not label.agrees:
            change = {label.quantity: int(label.value)}
            changed = job.with_count(label.quantity, int(label.value))
            if changed.global_batch == job.global_batch and matches_labels(job, change):
                return edit_settings(job, change, proven=True)
    return ()


def _amount(quantity: str, value: object) -> str:
    if quantity == "gpus_per_node":
        return f"{value} GPUs per node"
    if quantity in _NOUNS and isinstance(value, int):
        return count(value, _NOUNS[quantity])
    return f"{_WORDS.get(quantity, quantity.replace('_', ' '))} {value}"
