"""The anchors, templates, tags, variables and name of a job disagree on its node type."""

import re
from collections.abc import Iterator

from matrix.check.infer.job import InferredJob
from matrix.check.infer.matrix import Matrix
from matrix.check.infer.names import NodeLabel, most_named
from matrix.check.rules.topics import EVERYTHING
from matrix.text.problem import Edit, Problem
from matrix.text.wording import listing

NAME = "node-type"
INPUT = "jobs"


def check(matrix: Matrix) -> Iterator[Problem]:
    for job in matrix.jobs:
        if job.node and (job.gpus_per_node or 0) > job.node.gpus and not job.is_generated:
            message = f"{job.gpus_per_node} GPUs per node, but {job.node_type} has {job.node.gpus}"
            place = job.locate("gpus_per_node")
            yield Problem(
                NAME, "warning", message, place, job.name, topics=EVERYTHING, symptom=True
            )
        if len(job.node_labels) > 1:
            yield from _disagreement(job)


def _disagreement(job: InferredJob) -> Iterator[Problem]:
    meant = most_named(job.node_labels)
    if not (odd := [label for label in job.node_labels if not label.allows(meant)]):
        return
    # What a template holds is only an echo of the alias that brings it in.
    culprit = next((label for label in odd if label.origin.startswith("*")), odd[0])
    others = list(dict.fromkeys(label.origin for label in job.node_labels if label.allows(meant)))
    rest = f"{listing(others, 'and')} {'says' if len(others) == 1 else 'say'} {meant}"
    message = f"{culprit.origin} says {culprit.node_types[0]}, but {rest}"
    place = culprit.place.location
    if [label.origin for label in odd] == ["the comment"]:
        yield Problem(NAME, "warning", message, place, job.name, "fix the comment")
        return
    edits = _swap_alias(job, culprit, meant) if "the name" in others and len(others) > 1 else ()
    hint = f"use {edits[0].text}" if edits else ""
    yield Problem(NAME, "error", message, place, job.name, hint, edits=edits, topics=EVERYTHING)


def _swap_alias(job: InferredJob, culprit: NodeLabel, meant: str) -> tuple[Edit, ...]:
    """The edit that turns `*DGX2_VARS` into `*DGX1_VARS`, if that anchor exists by then."""
    alias, place = culprit.origin, culprit.place
    if not alias.startswith("*"):
        return ()
    wrong = re.compile(re.escape(culprit.node_types[0]), re.IGNORECASE)
    for spelling in (meant, meant.lower()):
        right = wrong.sub(spelling.replace("\\", ""), alias)
        if right != alias and job.document.has_alias(right[1:], place):
            return (Edit(place.source.name, place.start, place.end, right),)
    return ()
