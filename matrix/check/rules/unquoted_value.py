"""An unquoted value that GitLab rewrites, or refuses."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal

from matrix.check.infer.matrix import Matrix
from matrix.check.readers.description import JobDescription, Value
from matrix.check.readers.gitlab.pipeline import Pipeline
from matrix.check.readers.gitlab.values import Typed, typed
from matrix.check.rules.topics import variable_topics
from matrix.run.runner.secrets import is_credential
from matrix.text.problem import Edit, Problem
from matrix.text.wording import quoted
from matrix.text.yaml import Scalar

NAME = "unquoted-value"
INPUT = "gitlab"
_VERSION = re.compile(r"[1-9]\d*\.[1-9]\d*0")  # as a number, it loses its last zero


def check(pipeline: Pipeline, matrix: Matrix) -> Iterator[Problem]:
    for node in pipeline.remarks.refused:
        owner = pipeline.definition_at(node.source, node.line)
        if node.tag:
            yield Problem(NAME, "error", f"GitLab refuses the tag {node.tag}", node.location, owner)
        else:
            message = f"GitLab reads {node.text} as a date, and refuses the file"
            edits = _quote(node, node.text)
            yield Problem(NAME, "error", message, node.location, owner, "quote it", edits=edits)
    yield from _rewritten(pipeline, matrix)


def _rewritten(pipeline: Pipeline, matrix: Matrix) -> Iterator[Problem]:
    users: dict[Value, list[JobDescription]] = defaultdict(list)
    for job in pipeline.jobs:
        for variable in job.variables.values():
            node = variable.place
            if isinstance(node, Scalar) and not node.style and variable.text != node.text:
                users[variable].append(job)
    for variable, jobs in users.items():
        name, node, job = variable.name, variable.place, jobs[0]
        if not isinstance(node, Scalar) or not _changes_meaning(node.text, received := typed(node)):
            continue
        tested = _values_tested(name, jobs)
        if received.text in tested and node.text not in tested:
            continue  # the scripts expect what they receive
        message = f"{name} is written {node.text}, but the job receives {quoted(received.text)}"
        as_written = f'quote it: "{node.text}"'
        topics = variable_topics(matrix.by_definition.get(job.definition, ()), [name])
        problem = Problem(NAME, "warning", message, node.location, job.name, as_written)
        if is_credential(name):
            message = f"GitLab rewrites the value of {name}"
            yield replace(problem, message=message, hint="quote it", edits=_quote(node, node.text))
        elif topics:  # of 010, either 8 or 10 may be meant, so there is no edit
            yield replace(problem, severity="error", topics=topics)
        elif _is_time_or_version(node.text) or (
            node.text in tested and received.text not in tested
        ):
            yield replace(problem, edits=_quote(node, node.text))
        else:
            hint = f'write "{received.text}" to keep that, or "{node.text}" to change it'
            yield replace(problem, hint=hint, edits=_quote(node, received.text))


def _values_tested(name: str, jobs: list[JobDescription]) -> set[str]:
    """The words that these jobs' scripts and rules compare a variable with."""
    test = re.compile(rf"""\$\{{?{re.escape(name)}\}}?"?\s*(?:==?|!=)\s*["']?([\w.:]+)""")
    texts = {text for job in jobs for text in (*job.script, *job.keywords.values())}
    return {word for text in texts for word in test.findall(text)}


def _is_time_or_version(written: str) -> bool:
    """Whether it is such as `04:00:00` or `3.10`, which are surely meant as they are written."""
    return ":" in written or bool(_VERSION.fullmatch(written))


def _changes_meaning(written: str, received: Typed) -> bool:
    """Whether GitLab's rewriting matters: not for `6.0e-3` or `1_024`, but for a version."""
    if received.text == written:
        return False
    if received.kind == "float" and re.fullmatch(r"[-+]?\d*\.\d*([eE][-+]\d{1,3})?", written):
        return bool(_VERSION.fullmatch(written)) or Decimal(written) != Decimal(received.text)
    if received.kind == "integer" and re.fullmatch(r"\+?[1-9]\d{0,2}([,_]\d{3})*", written):
        return False
    return received.kind != "null"


def _quote(node: Scalar, text: str) -> tuple[Edit, ...]:
    as_written = node.source.text[node.start : node.end]
    if as_written != node.text or re.search(r'["\\]', as_written):
        return ()
    return (Edit(node.source.name, node.start, node.end, f'"{text}"', same_for_all=True),)
