"""An unquoted value that GitLab rewrites, or refuses."""

import re
from collections.abc import Iterator
from decimal import Decimal

from matrix.check.infer.matrix import Matrix
from matrix.check.readers.description import Value
from matrix.check.readers.gitlab.pipeline import Pipeline
from matrix.check.readers.gitlab.values import Typed, typed
from matrix.check.rules.topics import variable_topics
from matrix.text.problem import Edit, Problem
from matrix.text.wording import quoted
from matrix.text.yaml import Scalar

NAME = "unquoted-value"
INPUT = "gitlab"


def check(pipeline: Pipeline, matrix: Matrix) -> Iterator[Problem]:
    for node in pipeline.remarks.refused:
        owner = pipeline.definition_at(node.source, node.line)
        if node.tag:
            yield Problem(NAME, "error", f"GitLab refuses the tag {node.tag}", node.location, owner)
        else:
            message = f"GitLab reads {node.text} as a date, and refuses the file"
            yield Problem(
                NAME, "error", message, node.location, owner, "quote it", edits=_quote(node)
            )
    yield from _rewritten(pipeline, matrix)


def _rewritten(pipeline: Pipeline, matrix: Matrix) -> Iterator[Problem]:
    seen: set[Value] = set()
    for job in pipeline.jobs:
        for name, variable in job.variables.items():
            node = variable.place
            if not isinstance(node, Scalar) or node.style or variable.text == node.text:
                continue
            if variable not in seen and _changes_meaning(node.text, received := typed(node)):
                seen.add(variable)
                topics = variable_topics(matrix.by_definition.get(job.definition, ()), [name])
                message = f"{name} is written {node.text}, but the job receives "
                details = (message + quoted(received.text), node.location, job.name)
                hint = f'quote it: "{node.text}"'
                if topics:  # of 010, either 8 or 10 may be meant, so there is no edit
                    yield Problem(NAME, "error", *details, hint, topics=topics)
                else:
                    yield Problem(NAME, "warning", *details, hint, edits=_quote(node))


def _changes_meaning(written: str, received: Typed) -> bool:
    """`6.0e-3` and `1_024` keep their value. `1.10` does too, but it is usually a version."""
    if received.text == written:
        return False
    if received.kind == "float" and re.fullmatch(r"[-+]?\d*\.\d*([eE][-+]\d{1,3})?", written):
        version = re.fullmatch(r"[1-9]\d*\.[1-9]\d*0", written)
        return bool(version) or Decimal(written) != Decimal(received.text)
    if received.kind == "integer" and re.fullmatch(r"\+?[1-9]\d{0,2}([,_]\d{3})*", written):
        return False
    return received.kind != "null"


def _quote(node: Scalar) -> tuple[Edit, ...]:
    as_written = node.source.text[node.start : node.end]
    if as_written != node.text or re.search(r'["\\]', as_written):
        return ()
    return (Edit(node.source.name, node.start, node.end, f'"{as_written}"', same_for_all=True),)
