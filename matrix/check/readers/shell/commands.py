"""What a single command does to the shell, what it prints, and the scripts that it leads into."""

import re
from collections.abc import Mapping, Sequence
from functools import partial

from matrix.check.readers.description import Allocation, Command, Value
from matrix.check.readers.shell import launchers
from matrix.check.readers.shell.arithmetic import Status
from matrix.check.readers.shell.builtins import Builtins
from matrix.check.readers.shell.files import Files
from matrix.check.readers.shell.state import State, Variable
from matrix.check.readers.shell.text import (
    ASSUMED,
    KNOWN,
    MAYBE,
    UNKNOWN,
    UNSET,
    Piece,
    Text,
    cut,
    shown,
    value_of,
)
from matrix.text.source import Span

# They cannot train, whatever their flags.
_CHORES = frozenset(
    """
    apt apt-get awk aws cat chmod chown clear cp curl cut date df du find free git grep gsutil head
    hostname kill ln ls lscpu mkdir module mount mv nproc nvidia-smi pip pip3 pkill printenv ps rm
    rsync sacct scancel scontrol scp sed sinfo sleep sort squeue sync tail tar tee touch tr trap
    ulimit unzip wait wandb wc wget which xargs yum compgen getent ibstat ifconfig ip rocm-smi type
    """.split()  # noqa: SIM905 - a list would take a line a word
)
_RANK_VARIABLES = ("SLURM_PROCID", "SLURM_NODEID", "SLURM_LOCALID")
_JOB_VARIABLES = ("SLURM_JOB_ID", "SLURM_JOBID", "SLURM_JOB_NODELIST", "SLURM_NODELIST")


class Shell(Builtins):
    def __init__(self, state: State, is_closed: bool, files: Files) -> None:
        super().__init__(state, is_closed, files)
        self._allocations: Sequence[Allocation] = ()  # those under which this shell runs
        self._batch_rank_places: set[Span] = set()  # where the batch shell fills in a rank

    def special(self, name: str, place: Span) -> Text | None:
        schedulers = [each.launcher for each in self._allocations]
        if name in _RANK_VARIABLES and schedulers == ["sbatch"]:
            self._batch_rank_places.add(place)
        if place in self._batch_rank_places or (name in _JOB_VARIABLES and "sbatch" in schedulers):
            return (Piece(f"${name}", place, UNKNOWN),)
        if name in ("0", "BASH_SOURCE") and self.scripts:
            path = self.scripts[-1] if name == "BASH_SOURCE" else self.scripts[0]
            return (Piece(path, place, ASSUMED),) if path else None
        if name in ("PWD", "SLURM_SUBMIT_DIR"):
            return self.working_folder(place)
        return (Piece(str(self.files.root), place, ASSUMED),) if name == "CI_PROJECT_DIR" else None

    def external(self, words: list[Text]) -> None:
        call = launchers.take_apart(words, self._allocations)
        launched = call.allocations[-1] if call.allocations != list(self._allocations) else None
        is_batch = launched is not None and launched.launcher == "sbatch"
        name = launchers.program_name(call.words[0]) if call.words else ""
        words, code, path = list(call.words), call.code, ""
        if name in launchers.SHELLS or (is_batch and not words):
            at = 1
            while at < len(words) and (option := shown(words[at])).startswith(("-", "+")):
                at += 2 if option.endswith("o") else 1  # `-o pipefail` has a value
                if re.fullmatch(r"-[a-z]*c[a-z]*", option) and at < len(words):
                    code, at = words[at], at + 1
                    break
            words = words[at:]
            code = code or (None if words else self.stdin)
        if words and not code and not call.is_python:
            is_script = name in launchers.SHELLS or name.endswith(launchers.SCRIPT_SUFFIXES)
            if is_script or is_batch or shown(words[0]).startswith("./"):
                path, code = self.files.script(words[0], self.state)
        child = self._child(call, words[1:])
        if code and not all(piece.doubt > MAYBE for piece in code):
            if not (path and path in self.files.running):  # a job that submits itself again
                self.in_subshell(partial(self._run_child, code, path, call.allocations), child)
        elif code and launched and not words:  # `srun sh -c "$COMMAND"`
            self._record(call, [code], child)
        elif words and name not in _CHORES:
            self._record(call, words, child)

    def _child(self, call: launchers.CommandLine, arguments: list[Text]) -> State:
        """The state of a new process, which has only the variables that are exported to it."""
        state = self.state
        self.budget.spend((len(state.variables) + len(state.files)) // 30, self.place)
        child = State(state.given, state.folders, arguments=tuple(arguments), blind=state.blind)
        child.files, child.output = dict(state.files), state.output
        for name, variable in state.variables.items():
            if (variable.exported and not variable.is_array) or name in state.given:
                child.variables[name] = variable
        if call.is_isolated:
            child.given, child.variables = {}, {}
        for setting in call.environment:
            name, equals, _ = shown(setting).partition("=")
            if equals:
                key, text = cut(setting, 0, len(name))[0].place, cut(setting, len(name) + 1)
                child.variables[name] = Variable((text,), key, exported=True)
            elif passed := self.variable(name):
                child.variables[name] = passed
        return child

    def run_file(self, code: Text, path: str, allocations: Sequence[Allocation]) -> Status:
        return self.catching("exit", partial(self._run_child, code, path, allocations))

    def _run_child(self, code: Text, path: str, allocations: Sequence[Allocation]) -> Status:
        outer = (self._allocations, self.scripts, self.stdin)
        allocations = list(allocations)
        for index, each in enumerate(allocations):
            if each in self._allocations:
                continue
            if each.launcher in ("sbatch", "qsub", "bsub") and index == len(allocations) - 1:
                options = self.files.directives(code, each.launcher, self.unread) | dict(each.flags)
                place = each.place or self.place
                allocations[index] = launchers.allocation(each.launcher, options, place)
            self.enter(allocations[index])
        self._allocations, self.scripts, self.stdin = allocations, [], None
        status = self.run_script(code, path)
        self._allocations, self.scripts, self.stdin = outer
        return status

    def enter(self, asked: Allocation) -> None:
        """Set the variables by which Slurm tells a job or a step its size."""
        if asked.launcher not in ("sbatch", "salloc", "srun"):
            return
        variables = self.state.variables
        if asked.launcher != "srun":
            for name in [name for name in variables if name.startswith("SLURM_")]:
                del variables[name]
        elif asked.nodes or asked.ranks or asked.ranks_per_node:
            variables.pop("SLURM_NTASKS", None)
            variables.pop("SLURM_NPROCS", None)
            if asked.ranks:
                variables.pop("SLURM_NNODES", None)
        for name, value in launchers.slurm_variables(asked).items():
            variables[name] = Variable((_as_text(value),), value.place, exported=True)

    def _record(self, call: launchers.CommandLine, words: list[Text], child: State) -> None:
        program = shown(words[0])
        if not (call.is_python or "." in program) and words[1:2] and shown(words[1]).isalpha():
            program, words = f"{program} {shown(words[1])}", words[1:]  # `swift sft`
        flags, arguments, is_partial = launchers.read_flags(words[1:])
        variables = {
            name: value_of(
                variable.items[0] if variable.items else _unset(name, variable), name, variable.key
            )
            for name, variable in child.variables.items()
            if not name.startswith("SLURM_")
        }
        command = Command(
            program=program,
            launchers=[each.launcher for each in call.allocations],
            place=self.place,
            variables=variables,
            flags=flags,
            arguments=arguments,
            allocations=call.allocations,
            partial=is_partial,
        )
        if "srun" in command.launchers:
            command.batch_ranks = self._batch_ranks(command)
        size = sum(len(value.text) for value in variables.values())
        self.budget.spend(len(variables) // 2 + size // 100, self.place)
        self.files.add_configs(command, self.state, self.unread)
        if "--rampup-batch-size" in flags:  # what it does depends on the version
            command.megatron_core = self.files.megatron_core(command, self.state)
        if program.endswith(launchers.SCRIPT_SUFFIXES):
            command.partial = True
        self.commands.append(command)

    def _batch_ranks(self, command: Command) -> list[Value]:
        given: list[Mapping[str, Value]] = [command.variables, command.flags]
        given += [each.flags for each in command.allocations]
        return [
            value._replace(name=name)
            for values in given
            for name, value in values.items()
            if "rank" in name.lower() and value.place in self._batch_rank_places
        ]


def _as_text(value: Value) -> Text:
    doubt = UNSET if not value.known else ASSUMED if value.assumed else KNOWN
    return (Piece(value.text, value.place, doubt, False, value, value.swept),)


def _unset(name: str, variable: Variable) -> Text:
    return (Piece(f"${name}", variable.key, UNSET),)
