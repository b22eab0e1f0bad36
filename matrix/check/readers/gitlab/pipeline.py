"""Read a CI file in GitLab's order: parse, inputs, include, extends, !reference, parallel."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from matrix.check.readers.description import Document, JobDescription
from matrix.check.readers.gitlab.extends import apply_extends, apply_references
from matrix.check.readers.gitlab.includes import Includer
from matrix.check.readers.gitlab.jobs import (
    DEFAULT_STAGES,
    JOB,
    Definition,
    JobCreator,
    define_jobs,
    is_job_name,
)
from matrix.check.readers.gitlab.merges import Remarks
from matrix.check.readers.gitlab.values import (
    Items,
    Table,
    YamlValue,
    flatten,
    node_of,
    scalars,
    text_of,
)
from matrix.check.readers.project import Project, is_pipeline_name
from matrix.text.source import Source, Span
from matrix.text.yaml import Alias, Scalar

_SIGNS_OF_A_JOB = frozenset(("script", "extends", "trigger", "before_script", "needs"))
_FOR_ALL_JOBS = frozenset(("default", "image", "workflow", "cache", "services"))


@dataclass(eq=False, kw_only=True)
class Pipeline(Document):
    """A GitLab CI file, with what the rules about GitLab need."""

    files: Mapping[Source, list[YamlValue]]  # the documents of this file and of those it includes
    root: Table
    definitions: Mapping[str, Definition]
    remarks: Remarks

    @cached_property
    def stages(self) -> dict[str, int] | None:
        """Each stage's position, or None when they may be listed where they cannot be seen."""
        listed = self.root.get("stages")
        unseen = any(isinstance(stage, Alias) for stage in flatten(listed))
        if unseen or (listed is None and self.remarks.sees_part):
            return None
        names = [text_of(stage) for stage in scalars(listed)] if listed else DEFAULT_STAGES
        ordered = (".pre", *(name for name in names if name not in (".pre", ".post")), ".post")
        return {name: index for index, name in enumerate(ordered)}

    def definition_at(self, source: Source, line: int) -> str | None:
        lines, names = self._outlines.get(source, ([], []))
        index = bisect_right(lines, line)
        return names[index - 1] if index else None

    @cached_property
    def _outlines(self) -> dict[Source, tuple[list[int], list[str]]]:
        keys = [(name, entry.key) for name, entry in self.root.entries.items()]
        keys += [(o.name, o.loser.key) for o in self.remarks.overrides if o.top_level]
        for documents in self.files.values():
            if isinstance(config := documents[-1], Table):
                keys += [
                    (name, key) for name, (key, _) in config.entries.items() if "$[[" not in name
                ]
        outlines: dict[Source, tuple[list[int], list[str]]] = {}
        for name, key in sorted(keys, key=lambda pair: pair[1].start):
            lines, names = outlines.setdefault(key.source, ([], []))
            lines.append(key.line)
            names.append(name)
        return outlines

    def is_private(self, job: JobDescription, span: Span) -> bool:
        shared = self._shared.get(span.source, [])
        before = bisect_right(shared, span.start, key=lambda node: node.start)
        return super().is_private(job, span) and not (before and shared[before - 1].contains(span))

    def has_alias(self, name: str, at: Span) -> bool:
        anchor = self.remarks.anchors.get(name)
        defined = anchor and anchor.source is at.source and anchor.end <= at.start
        return bool(defined) or name in self.missing_templates

    @cached_property
    def _shared(self) -> dict[Source, list[Span]]:
        """The text that several jobs or templates use, in order and without overlaps."""
        uses = Counter(self._uses())
        shared: dict[Source, list[Span]] = {}
        for node in sorted(uses, key=lambda node: node.start):
            nodes = shared.setdefault(node.source, [])
            if (uses[node] > 1 or getattr(node, "anchor", None)) and not (
                nodes and nodes[-1].contains(node)
            ):
                nodes.append(node)
        return shared

    def _uses(self) -> Iterator[Span]:
        """Each variable, script line and merge, once for every job or template that has it."""
        for job in self.jobs:
            yield from self.definitions[job.definition].script
            for variable in job.variables.values():
                yield from filter(None, (variable.key, variable.place))
        for name, (_, value) in self.root.entries.items():
            if isinstance(value, Table):
                variables = value.table("variables")
                for table in filter(None, (value, variables)):
                    for parent in table.parents:
                        yield parent.place
                        if parent.table:  # whatever a merged table merges itself is shared too
                            yield from (above.place for above in parent.table.parents)
                if variables and name.startswith("."):
                    for entry in variables.entries.values():
                        yield from (entry.key, node_of(entry.value))


def _is_another_format(source: Source, root: Table) -> bool:
    """Whether the file is some other YAML, such as a program's own config."""
    others = [value for name, (_, value) in root.entries.items() if is_job_name(name)]
    if not others or is_pipeline_name(source.name):
        return False
    if any(len(name.split()) > 1 or name != name.strip() for name in root.entries):
        return False  # a job's name, or a pipeline that was damaged in pasting
    tables = [value for value in others if isinstance(value, Table)]
    plain_values = sum(isinstance(value, Scalar | Items) for value in others)
    jobs = sum(not _SIGNS_OF_A_JOB.isdisjoint(table.entries) for table in tables)
    if jobs:
        return plain_values > 2 * jobs
    # Keywords such as `run` and `tags` are ordinary words, but a pipeline has no plain values.
    return bool(plain_values) or all(JOB.isdisjoint(table.entries) for table in tables)


def read(source: Source, project: Project) -> Pipeline:
    remarks = Remarks()
    includer = Includer(project, remarks)
    root = apply_extends(includer.assemble(source), remarks)
    if any("!reference" in file.text for file in includer.files):
        root = apply_references(root, remarks)
    definitions = define_jobs(root)
    is_spec = {"phases", "node_types"} <= root.entries.keys()
    is_foreign = not is_spec and _is_another_format(source, root)
    return Pipeline(
        format="spec" if is_spec else "other" if is_foreign else "gitlab",
        kind="a config of some other program" if is_foreign else "",
        jobs=JobCreator(root, project, remarks).create(definitions),
        sources=project.sources,
        unread=remarks.unread,
        keywords=root.entries.keys() & _FOR_ALL_JOBS,
        missing_templates={alias.name for alias in remarks.fragment_aliases},
        suggester=remarks.suggester,
        files=includer.files,
        root=root,
        definitions={definition.name: definition for definition in definitions},
        remarks=remarks,
    )
