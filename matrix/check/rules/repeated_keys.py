"""A key that one mapping receives twice: written twice, or written and merged, or merged twice."""

from collections.abc import Iterator

from matrix.check.infer.matrix import Matrix
from matrix.check.infer.peers import group_by
from matrix.check.readers.description import Config, Document
from matrix.check.readers.gitlab.jobs import is_job_name
from matrix.check.readers.gitlab.merges import Override
from matrix.check.readers.gitlab.pipeline import Pipeline
from matrix.check.readers.gitlab.values import Items, Table, YamlValue, same, text_of
from matrix.check.rules.topics import variable_topics
from matrix.text.problem import Problem
from matrix.text.source import Span
from matrix.text.wording import quoted, some
from matrix.text.yaml import Alias, Scalar

NAMES = DUPLICATE, OVERRIDE, CONFLICT, SHALLOW = (
    "duplicate-key",
    "merge-override",
    "merge-conflict",
    "shallow-merge",
)
INPUT = "any"


def check(document: Document, matrix: Matrix) -> Iterator[Problem]:
    if isinstance(document, Pipeline):
        rules = {("own", "own"): _duplicate, ("own", "merge"): _lost, ("merge", "own"): _shallow}
        for override in document.remarks.overrides:
            if rule := rules.get(override.origins):
                yield from rule(document, matrix, override)
        yield from _conflicts(document)
    elif document.format == "config":
        for config in document.jobs[0].configs:
            yield from _in_config(config)


def _in_config(config: Config) -> Iterator[Problem]:
    for name, value in config.values.items():
        if value.key and value.replaces and (first := value.replaces.key):
            message, hint = f"{name} is given twice", f"delete it here or on line {first.line}"
            # DeepSpeed refuses any repeated key. Most YAML loaders keep the last.
            is_same = bool(value.text) and value.text == value.replaces.text  # a block has no text
            if is_same and config.format != "deepspeed":
                message += ", with the same value"
                yield Problem(DUPLICATE, "warning", message, value.key.location, hint=hint)
            else:
                yield Problem(DUPLICATE, "error", message, value.key.location, hint=hint)


def _duplicate(pipeline: Pipeline, matrix: Matrix, override: Override) -> Iterator[Problem]:
    """Report a key that is given twice, of which GitLab silently keeps the last."""
    name, (first, lost), (last, kept) = override.name, override.loser, override.winner
    owner = _owner(pipeline, override)
    if override.top_level and is_job_name(name):
        message = f"the job {quoted(name)} is defined twice, and only this one runs"
        hint = f"rename it, or the one on line {first.line}"
        yield Problem(DUPLICATE, "error", message, last.location, name, hint)
    elif same(lost, kept):
        message, hint = f"{name} is given twice, with the same value", f"delete line {last.line}"
        yield Problem(DUPLICATE, "warning", message, last.location, owner, hint)
    else:
        message = f"{name} is given twice, and GitLab keeps {_shown(kept)}"
        hint = f"line {first.line} gives {_shown(lost)}; delete one of them"
        topics = _topics_lost(matrix, owner, override)
        yield Problem(DUPLICATE, "error", message, last.location, owner, hint, topics=topics)


def _lost(pipeline: Pipeline, matrix: Matrix, override: Override) -> Iterator[Problem]:
    """A key of the mapping's own that a later `<<` overwrites."""
    lost, kept, merge = override.loser, override.winner, override.places[1]
    if not same(lost.value, kept.value):
        owner = _owner(pipeline, override)
        topics = _topics_lost(matrix, owner, override)
        message = f"{override.name} is lost: {_merged(merge)} comes later, and overwrites it"
        hint = f"GitLab uses {_shown(kept.value)}; move the `<<` on line {merge.line} above it"
        yield Problem(OVERRIDE, "error", message, lost.key.location, owner, hint, topics=topics)


def _shallow(pipeline: Pipeline, matrix: Matrix, override: Override) -> Iterator[Problem]:
    """A job's own `variables` replace the whole block that `<<` brought in."""
    offered, (key, own) = override.loser.value, override.winner
    if not (override.name == "variables" and isinstance(offered, Table) and isinstance(own, Table)):
        return
    owner = _owner(pipeline, override)
    config = pipeline.root.table(owner or "")
    final = (config and config.table("variables")) or own  # `extends` may bring them back
    kept = own.entries | final.entries
    lost = [name for name in offered.entries if name not in kept]
    if lost and not own.partial:
        jobs = matrix.by_definition.get(owner or "", [])
        given = {reading.name for job in jobs[:1] for reading in job.settings.values()}
        topics = variable_topics(jobs, set(lost) - given)
        template = _merged(override.places[0])
        message = f"these variables replace those of {template}, losing {some(lost)}"
        hint = "`<<` is shallow: merge the template's variables here too, or use `extends`"
        details = (message, key.location, owner, hint)
        yield Problem(SHALLOW, "error" if topics else "warning", *details, topics=topics)


def _conflicts(pipeline: Pipeline) -> Iterator[Problem]:
    """Two `<<` keys that set one key differently. Tools disagree on which wins."""
    overrides = pipeline.remarks.overrides
    # A key that the mapping goes on to set itself is the same under every reading.
    settled = {(o.name, o.places[0]) for o in overrides if o.origins == ("merge", "own")}
    conflicts = [
        each
        for each in overrides
        if each.origins == ("merge", "merge")
        and (each.name, each.places[1]) not in settled
        and not same(each.loser.value, each.winner.value)
    ]
    for places, found in group_by(conflicts, lambda each: each.places).items():
        first, last = map(_merged, places)
        message = f"{first} and {last} both set {some([override.name for override in found])}"
        hint = (
            f"GitLab takes {last}, but other tools take the first; "
            f"`<<: [{last}, {first}]` means the same to all"
        )
        owner = _owner(pipeline, found[0])
        yield Problem(CONFLICT, "warning", message, places[1].location, owner, hint)


def _owner(pipeline: Pipeline, override: Override) -> str | None:
    """The job or template in which it happens."""
    place = override.places[1]
    return pipeline.definition_at(place.source, place.line)


def _topics_lost(matrix: Matrix, owner: str | None, override: Override) -> frozenset[str]:
    lost = override.loser.value
    names = list(lost.entries) if isinstance(lost, Table) else [override.name]
    return variable_topics(matrix.by_definition.get(owner or "", ()), names)


def _shown(value: YamlValue) -> str:
    if isinstance(value, Scalar):
        return quoted(text_of(value))
    if isinstance(value, Alias):
        return f"*{value.name}"
    return f"the {'list' if isinstance(value, Items) else 'mapping'} on line {value.node.line}"


def _merged(place: Span) -> str:
    """What a `<<` names."""
    return f"*{place.name}" if isinstance(place, Alias) else f"the merge on line {place.line}"
