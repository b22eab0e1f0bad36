"""GitLab cannot put the file together: an alias, include, input, parent, reference or variable."""

from collections.abc import Iterator

from matrix.check.infer.matrix import Matrix
from matrix.check.infer.peers import group_by
from matrix.check.readers.description import Document
from matrix.check.readers.gitlab.jobs import TOP_LEVEL
from matrix.check.readers.gitlab.pipeline import Pipeline
from matrix.check.rules.topics import EVERYTHING
from matrix.text.problem import Problem
from matrix.text.wording import some

NAMES = FRAGMENT, UNDEFINED, UNRESOLVED = ("fragment", "undefined-alias", "unresolved")
INPUT = "any"  # also YAML that turns out to be no CI file


def check(pipeline: Document, matrix: Matrix) -> Iterator[Problem]:
    if not isinstance(pipeline, Pipeline):
        return
    if aliases := pipeline.remarks.fragment_aliases:
        names = [*dict.fromkeys(f"*{alias.name}" for alias in aliases)]
        message = f"this is a fragment: it defines no anchor, but uses {some(names)}"
        hint = "what they hold is not checked, and GitLab needs them in this same file"
        yield Problem(FRAGMENT, "warning", message, aliases[0].location, hint=hint)
    else:
        yield from _undefined_aliases(pipeline)
    for message, node, hint in dict.fromkeys(pipeline.remarks.unresolved):
        owner = pipeline.definition_at(node.source, node.line)
        owner = None if owner in TOP_LEVEL else owner
        yield Problem(UNRESOLVED, "error", message, node.location, owner, hint, topics=EVERYTHING)


def _undefined_aliases(pipeline: Pipeline) -> Iterator[Problem]:
    remarks = pipeline.remarks
    for uses in group_by(remarks.undefined, lambda alias: (alias.source.name, alias.name)).values():
        alias = uses[0]
        anchor = remarks.anchors.get(alias.name)
        if anchor is None:
            hint = pipeline.suggester.hint(alias.name, remarks.anchors)
        elif anchor.source is alias.source and anchor.start > alias.start:
            hint = f"its anchor comes later, on line {anchor.line}; move that above its first use"
        else:
            hint = "anchors cross neither files nor documents; use `extends` or `!reference`"
        message, place = f"*{alias.name} is not defined", alias.location
        for job in dict.fromkeys(pipeline.definition_at(use.source, use.line) for use in uses):
            yield Problem(
                UNDEFINED, "error", message, place, job, hint, topics=EVERYTHING, once=True
            )
