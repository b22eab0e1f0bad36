"""The command that trains, among a job's commands, with everything that it receives."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from matrix.catalog.trainers import Setting, Trainer
from matrix.check.infer import vocabulary as names
from matrix.check.readers.description import (
    Allocation,
    Command,
    Config,
    Document,
    JobDescription,
    Value,
)
from matrix.core.point import SWEEP_VARIABLE, decode_point

TRAINS = re.compile("train|finetun|fine-tun")
_SCHEDULERS = ("sbatch", "salloc", "bsub", "qsub", "kubernetes")
_SCRIPTS = (".sh", ".sub", ".sbatch", ".slurm", ".bash")


@dataclass(slots=True, eq=False)
class Invocation:
    """A job's training command, with the variables, flags, configs and GPUs that it gets."""

    document: Document
    job: JobDescription
    variables: Mapping[str, Value]  # the job's, under those that its script exports
    is_generated: bool = False  # `render` wrote the job
    main: Command | None = None
    flags: Mapping[str, Value] = field(default_factory=dict)
    configs: Sequence[Config] = ()
    config: Mapping[str, Value] = field(default_factory=dict)  # all their values, by dotted key
    # By quantity, the flag or variable that has one of its common names.
    common: dict[str, str] = field(default_factory=dict)
    scheduler: Allocation | None = None  # what sbatch or its like is asked for
    step: Allocation | None = None  # the same, under srun's own options; None without srun
    launcher: Allocation | None = None  # what starts the ranks: torchrun, accelerate, mpirun
    second_run: Value | None = None  # a flag of a later command that trains just as much

    @property
    def is_ci(self) -> bool:
        """Whether it is a GitLab job, whose variables are its settings even with no command."""
        return self.document.format not in ("shell", "config", "kubernetes", "github")

    @property
    def point(self) -> dict[str, str]:
        """Where a generated job lies in its sweep, the batch and the rate aside."""
        value = self.variables.get(SWEEP_VARIABLE)
        return decode_point(value.text) if value and self.is_generated else {}

    @property
    def program(self) -> str:
        return self.main.program if self.main else ""

    @property
    def program_name(self) -> str:
        """The program without its folder."""
        return self.program.rpartition("/")[2]

    @property
    def is_direct(self) -> bool:
        """Whether the flags are the trainer's own, and not those of a script that is not seen."""
        return bool(self.program) and not self.program.endswith(_SCRIPTS)

    @property
    def is_distributed(self) -> bool:
        return any(command.launchers for command in self.job.commands)

    @property
    def allocations(self) -> list[Allocation]:
        """The allocations in force, the innermost first."""
        return [each for each in (self.launcher, self.step or self.scheduler) if each]

    @property
    def node_counts(self) -> list[Value]:
        return [allocation.nodes for allocation in self.allocations if allocation.nodes]

    def get(self, name: str) -> Value | None:
        """A flag, or a variable. A flag that passes a variable on gives that variable."""
        return self.flags.get(name) or self.variables.get(name)

    def first(self, wanted: Iterable[str]) -> Value | None:
        variables, flags = self.variables, self.flags
        for name in wanted:
            if name in variables or name in flags:
                return self.get(name)
        return None

    def by_common_name(self, quantity: str) -> Value | None:
        return self.get(self.common[quantity]) if quantity in self.common else None

    def lightning(self, name: str) -> Value | None:
        """Lightning's `devices` or `num_nodes`, from a flag or a config."""
        flag = self.first((f"--trainer.{name}", f"trainer.{name}", f"--{name}"))
        return flag or self.config.get(f"trainer.{name}")

    def values_of(self, setting: Setting) -> list[Value]:
        """Every place that gives this setting, the one that the trainer obeys first."""
        flag = self.flags.get(setting.flag or "")
        variable = self.first(names.variables_of(setting))
        if flag and variable and self.reads(variable.name):
            variable = None  # it has a use in the script, such as to work the flag out
        return [value for value in (flag, self.config.get(setting.key or ""), variable) if value]

    def reads(self, name: str) -> bool:
        """Whether the script or another variable reads this variable."""
        use = re.compile(rf"\$\{{?{re.escape(name)}\b|\(\([^\n]{{0,200}}\b{re.escape(name)}\b")
        formulas = (value.formula or "" for value in self.job.variables.values())
        return any(name in text and use.search(text) for text in (*self.job.script, *formulas))

    def has_switch(self, plain_names: frozenset[str]) -> bool:
        """Whether a flag or a config key of one of these names is there, and not turned off."""
        return any(
            names.plain_name(name) in plain_names and value.text.lower() not in ("false", "null")
            for name, value in (*self.flags.items(), *self.config.items())
        )


class CommandFinder:
    """Finds the training command among a job's commands, by the trainers' flags."""

    def __init__(self, trainers: Sequence[Trainer]) -> None:
        self._spellings = names.other_spellings(trainers)
        self._recipe = names.recipe_flags(trainers)

    def find(self, document: Document, job: JobDescription) -> Invocation:
        """Describe the command that trains. Others, such as an evaluation, are left out."""
        commands = list(job.commands)
        if len(commands) > 1:
            commands.sort(key=self._likelihood, reverse=True)
        main = commands[0] if commands else None
        if names.TRAINER_VARIABLE in job.variables:  # its script only passes its variables on
            return Invocation(document, job, job.variables, is_generated=True)
        variables = (
            {**job.variables, **main.variables} if main and main.variables else job.variables
        )
        command = Invocation(document, job, variables, main=main)
        parts = [part for part in (main, job) if part]
        _sort_allocations(command, [each for part in parts for each in part.allocations])
        if names.TRAINER_VARIABLE in variables:
            command.is_generated = True
            return command
        command.flags = flags = {**job.flags, **(main.flags if main else {})}
        for spelling in self._spellings.keys() & flags.keys():
            flags[self._spellings[spelling]] = flags[spelling]
        command.configs = [config for part in parts for config in part.configs]
        for config in command.configs:
            command.config = (
                {**config.values, **command.config} if command.config else config.values
            )
        command.common = {
            **{names.COMMON[n]: n for n in sorted(names.COMMON.keys() & variables) if n.isupper()},
            **{q: flag for flag in flags if (q := names.COMMON.get(names.plain_name(flag)))},
        }
        if "DGXNNODES" in variables and not command.is_ci:  # one of MLPerf's configs
            for name in filter(variables.__contains__, names.BATCH_VARIABLES):
                command.common["batch"] = name
        if main and len(commands) > 1:
            command.second_run = self._second_run(main, commands[1])
        return command

    def _recipe_of(self, command: Command) -> list[Value]:
        return [v for name, v in command.flags.items() if names.plain_name(name) in self._recipe]

    def _likelihood(self, command: Command) -> tuple[int, ...]:
        """Rank how much a command looks like training. Any tool may have one batch flag."""
        flags = len(self._recipe_of(command)) + 2 * bool(command.configs)
        return (
            flags if flags > 1 else 0,
            bool(TRAINS.search(command.program)),
            "sbatch" in command.launchers,
            bool(command.launchers),
            flags,
            command.program.endswith((".py", *_SCRIPTS)),
            len(command.variables),
        )

    def _second_run(self, main: Command, other: Command) -> Value | None:
        alike = self._likelihood(other)[:-1] == self._likelihood(main)[:-1]
        recipe = self._recipe_of(other)
        return recipe[0] if alike and other.program == main.program and len(recipe) > 1 else None


def _sort_allocations(command: Invocation, allocations: Sequence[Allocation]) -> None:
    """Set the command's scheduler, step and launcher. Of repeated options the first wins."""
    for each in allocations:
        if each.launcher in _SCHEDULERS:
            command.scheduler = _merged(command.scheduler, each)
        elif each.launcher == "srun":
            command.step = each
        else:
            command.launcher = _merged(command.launcher, each)
    if (step := command.step) and (granted := command.scheduler):
        if step.ranks or step.ranks_per_node:
            granted = granted._replace(ranks=None, ranks_per_node=None)
        command.step = _merged(step, granted)


def _merged(first: Allocation | None, second: Allocation) -> Allocation:
    """Merge two allocations. Where both give a value, the first wins."""
    given = {field: value for field, value in first._asdict().items() if value} if first else {}
    return second._replace(**given)
