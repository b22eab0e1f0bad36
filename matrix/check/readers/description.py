"""What every reader makes of a file: plain jobs, whose values know where they are written.

A reader judges nothing and knows no trainer. Which jobs train, and what their settings mean, is
for `infer` to say.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from matrix.text.problem import Location
from matrix.text.source import Source, Span
from matrix.text.wording import Suggester

SIDE_CONFIGS = ("deepspeed", "accelerate")  # formats that serve any trainer

ENVIRONMENT = "the environment"  # names the source of the values that a script is started with


class Value(NamedTuple):
    """A variable, a flag or a config key, as the job receives it.

    A flag that only passes a variable on (`--lr $LR`) is that variable, with its name and place.
    """

    name: str  # as the file spells it
    text: str  # a part that is not known stays as it is written: `$RANK`. A bare flag has ""
    place: Span
    key: Span | None = None  # the name of a variable or a config key; a flag has none
    known: bool = True  # False if it is settled only when the job runs
    editable: bool = False  # `place` holds this value and nothing else, perhaps in quotes
    swept: bool = False  # one of several values that the file lists, each for a job of its own
    joined: bool = False  # a flag that is written `--name=value`
    formula: str | None = None  # before `$NAME` was filled in, with `$$` for a plain dollar
    replaces: Value | None = None  # the same flag or key, given earlier
    assumed: bool = False  # it rests on a default, `${NNODES:-1}`, that the caller may override

    @property
    def location(self) -> Location:
        return self.place.location

    def after(self, earlier: Value | None) -> Value:
        """This value, given on top of another. A repeat does not hide an earlier difference."""
        if earlier is None:
            return self
        if earlier.replaces and earlier.text == self.text:
            earlier = earlier.replaces
        return self._replace(replaces=earlier._replace(replaces=None))

    @property
    def span(self) -> Span | None:
        """The characters that --fix would replace, or None if it cannot."""
        if not self.editable or self.swept:
            return None
        place = self.place
        if place.written[:1] in ("'", '"'):
            return Span(place.source, place.start + 1, place.end - 1)
        return place


class Config(NamedTuple):
    """A trainer's config file."""

    format: str  # its name in the catalog
    source: Source
    values: Mapping[str, Value]  # by dotted key, with the command line's overrides on top
    trainer: str = ""  # the catalog's trainer that reads it, if there is one
    settings: Mapping[str, Value] = {}  # some of the values, by what they hold: `micro_batch`
    defaults: Mapping[str, int] = {}  # what the trainer assumes for those that are left out
    micro_batch_is_a_ceiling: bool = False  # the trainer takes a smaller one where it must


class Allocation(NamedTuple):
    """What a scheduler or a launcher is asked for. Each value's text is a bare count, if known."""

    launcher: str  # sbatch, kubernetes, srun, torchrun, ...
    nodes: Value | None = None
    gpus_per_node: Value | None = None
    gpus: Value | None = None
    ranks_per_node: Value | None = None
    ranks: Value | None = None
    gpus_per_rank: Value | None = None
    flags: Mapping[str, Value] = {}  # all of its options
    place: Span | None = None
    partial: bool = False  # a word that is not known may hold more options

    @property
    def counts(self) -> tuple[Value | None, ...]:
        gpus = self.gpus_per_node, self.gpus
        return self.nodes, *gpus, self.ranks_per_node, self.ranks, self.gpus_per_rank


class Gap(NamedTuple):
    """Something that a file asks for, and that could not be read."""

    message: str
    place: Span
    hint: str = ""


@dataclass(slots=True, eq=False)
class Template:
    """An anchor that a job merges, or a template that it extends. Its name may tell the GPU."""

    name: str
    place: Span  # where the job names it
    parents: Sequence[Template]  # those that it draws on in turn

    @property
    def is_alias(self) -> bool:
        return self.place.written.startswith("*")


@dataclass(slots=True, eq=False, kw_only=True)
class Settings:
    """What a job or a command is given."""

    variables: Mapping[str, Value] = field(default_factory=dict)
    flags: Mapping[str, Value] = field(default_factory=dict)  # by the flag as it is spelled
    configs: Sequence[Config] = ()
    allocations: Sequence[Allocation] = ()  # the outermost first: sbatch, srun, torchrun


@dataclass(slots=True, eq=False, kw_only=True)
class Command(Settings):
    """One command of a script. Its variables are those that the script exports to it."""

    program: str  # what the launchers start, such as `train.py`; "" if it is not known
    launchers: Sequence[str] = ()
    place: Span
    arguments: Sequence[Value] = ()  # the words that belong to no flag
    missing_configs: Sequence[Value] = ()  # the paths of configs that it names and nobody has
    megatron_core: tuple[int, int] | None = None  # the version, if the project holds its source
    partial: bool = False  # a word or a config that is not known may hold more settings
    # `--node_rank $SLURM_PROCID`, where the batch shell fills it in and so every node gets 0.
    batch_ranks: Sequence[Value] = ()


@dataclass(slots=True, eq=False, kw_only=True)
class JobDescription(Settings):
    """One job. Its own flags are those held in variables, for a script that cannot be seen."""

    name: str
    definition: str  # the name as written: `parallel` makes several jobs of one definition
    place: Span  # of the name
    body: Span  # all that is written in the job itself, and not in a template
    commands: Sequence[Command] = ()
    script: Sequence[str] = ()  # the text of the commands, to search for words
    stage: str | None = None
    needs: Sequence[str] = ()  # the jobs that it waits for
    tags: Sequence[Value] = ()
    templates: Sequence[Template] = ()
    comment: str = ""  # the comment line above the name
    keywords: Mapping[str, str] = field(default_factory=dict)  # the rest: `timeout`, `image`
    inherited: Collection[str] = ()  # the variables that the file gives to every job
    conditional: Sequence[Value] = ()  # other values that its variables may get at run time
    partial: bool = False  # some of its settings may stand where they cannot be seen
    declares_training: bool = False  # its kind says so, as a PyTorchJob's does
    unread: Sequence[Gap] = ()
    computed_from: Collection[Span] = ()  # values on which a sum or a branch of its script depends


@dataclass(eq=False, kw_only=True)
class Document:
    """A file that has been read. A format with several jobs in a file refines the methods."""

    format: Literal["gitlab", "github", "kubernetes", "config", "shell", "spec", "other"]
    kind: str = ""  # for another format, what the file seems to be: `a Kubernetes manifest`
    sources: Sequence[Source]  # the file, then those that it includes, sources or names
    jobs: Sequence[JobDescription]
    unread: Sequence[Gap] = ()
    keywords: Collection[str] = ()  # what else it sets for all jobs, which is not read
    missing_templates: Collection[str] = ()  # of a file that is a part of a larger one
    suggester: Suggester = field(default_factory=Suggester)

    @property
    def source(self) -> Source:
        return self.sources[0]

    def definition_at(self, source: Source, line: int) -> str | None:
        """The job or template in which a line is written. None stands for the whole file."""
        return None

    def is_private(self, job: JobDescription, span: Span) -> bool:
        """Whether an edit of these characters would change this job's one value and no other."""
        return job.body.contains(span) and not any(s.contains(span) for s in job.computed_from)

    def has_alias(self, name: str, at: Span) -> bool:
        """Whether `*name` could be written at this place."""
        return False
