"""The edits that give a job's settings new values, and whether the job itself proves them right."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from matrix.catalog.lookup import fold
from matrix.check.infer.job import InferredJob
from matrix.check.infer.vocabulary import COMMON, plain_name
from matrix.check.readers.description import Value
from matrix.core.batch import FACTORS
from matrix.text.problem import Edit
from matrix.text.source import Span

# `--steps 4`, `STEPS=4` or `"steps": 4`, wherever it stands.
_NAME_AND_NUMBER = re.compile(
    r"""(?<![\w.-])([\w.-]+)\\?["']?(?:[ \t]*[:=][ \t]*|[ \t]+)\\?["']?(\d[\d.e+-]*)(?!\w)"""
)
_COMMENT = re.compile(r"[ \t]*#(?!SBATCH)")


def edit_settings(
    job: InferredJob, changes: Mapping[str, object], *, proven: bool
) -> tuple[Edit, ...]:
    """Edit every place that holds these settings, or none if any of them cannot be edited.

    `proven`: the job itself or a spec shows that the new values are right, not only other jobs.
    """
    names = {value.name for value in job.settings.values()}
    may_change_at_run_time = any(other.name in names for other in job.description.conditional)
    if job.guess or job.conflicts or job.command.second_run or may_change_at_run_time:
        return ()
    edits: dict[Edit, None] = {}
    for quantity, new in changes.items():
        if quantity not in job.settings:
            return ()
        spans = []
        for value in places_of(job, quantity):
            if value.assumed or not value.span:
                return ()
            spans.append(value.span)
        if _has_unread_copy(job, quantity, spans):
            return ()
        for span in spans:
            edits[Edit(span.source.name, span.start, span.end, str(new), proven=proven)] = None
    return tuple(edits)


def places_of(job: InferredJob, quantity: str) -> Iterator[Value]:
    """Every flag, variable, config key and allocation that gives a setting its present value."""
    command, used = job.command, job.settings[quantity]
    others = [config.settings.get(quantity) for config in command.configs]
    if setting := job.trainer.setting(quantity):
        others += command.values_of(setting)
    if quantity == "nodes":
        others += [
            each.nodes for each in (command.launcher, command.step, command.scheduler) if each
        ]
    yield used
    yield from (value for value in others if value and value.text == used.text)


def _has_unread_copy(job: InferredJob, quantity: str, spans: list[Span]) -> bool:
    """Whether the job's text gives the same number under a like name, in a place not understood."""
    value, body = job.settings[quantity], job.description.body
    for found in _NAME_AND_NUMBER.finditer(body.written):
        name = plain_name(found[1])
        is_alike = (
            fold(name) == fold(plain_name(value.name)) or COMMON.get(name.lower()) == quantity
        )
        if is_alike and found[2] == value.text:
            copy = Span(body.source, body.start + found.start(2), body.start + found.end(2))
            if not (_COMMENT.match(copy.location.excerpt) or any(s.contains(copy) for s in spans)):
                return True
    return False


def matches_labels(job: InferredJob, changes: Mapping[str, int]) -> bool:
    """Whether the job's name or comment contradicts its batch, and these changes end that."""
    labels = [label for label in job.labels if label.quantity in FACTORS]
    changed = replace(job, counts={**job.counts, **changes})
    return any(not label.agrees for label in labels) and all(
        changed.value(label.quantity) == label.value for label in labels
    )
