"""Which pods train together, and on how many nodes and GPUs. Such a set of pods is a gang."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from matrix.check.readers.description import Allocation, Command, Value
from matrix.check.readers.kubernetes.workloads import INDEX, Role, Workload, number, total_pods
from matrix.check.readers.shell.launchers import SCRIPT_SUFFIXES
from matrix.check.readers.shell.scripts import may_train

# Each pod runs its own copy of these. The other launchers reach every pod from one.
ONE_A_POD = ("torchrun", "accelerate", "tune")
_PYTHON_PROGRAM = re.compile(r".*\.py|\w+(\.\w+)+")  # a file, or a module
_LOCAL_HOST = re.compile(r"(localhost|127\.0\.0\.1|0\.0\.0\.0)(:.*)?")
_JOINS_OTHERS = re.compile(r"world.?size|master.?addr|dist.url|coordinator", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Launch:
    """A command as the pods of one role run it."""

    role: Role
    command: Command

    @property
    def launcher(self) -> Allocation | None:
        return self.command.allocations[-1] if self.command.allocations else None

    @property
    def variables(self) -> Mapping[str, Value]:
        return {**self.role.provided, **self.command.variables}

    @property
    def is_direct(self) -> bool:
        """Whether the pod starts one Python process, and no launcher."""
        program = self.command.program
        is_python = _PYTHON_PROGRAM.fullmatch(program) and not program.endswith(SCRIPT_SUFFIXES)
        return bool(is_python) and not self.launcher

    def option(self, *names: str) -> Value | None:
        """The first of these options that the launcher has."""
        options = self.launcher.flags if self.launcher else {}
        return next((options[name] for name in names if name in options), None)

    @property
    def is_static(self) -> bool:
        """Whether torchrun has to be told each pod's rank, as it has by default."""
        backend = self.option("--rdzv-backend")
        if not self.launcher or self.launcher.launcher != "torchrun" or self.launcher.partial:
            return False
        return not self.option("--standalone") and (backend is None or backend.text == "static")

    @property
    def address(self) -> Value | None:
        """Where the pods are told to meet."""
        if self.launcher is None:
            return self.variables.get("MASTER_ADDR")
        return self.option("--rdzv-endpoint", "--master-addr", "--main-process-ip")

    @property
    def is_local(self) -> bool:
        return self.address is None or _LOCAL_HOST.fullmatch(self.address.text) is not None

    @property
    def joins_others(self) -> bool:
        """Whether anything tells a pod that there are others."""
        if (launcher := self.launcher) is None:
            return any(map(_JOINS_OTHERS.search, (*self.variables, *self.command.flags)))
        if self.option("--standalone"):
            return False
        return (launcher.nodes is not None and launcher.nodes.text != "1") or not self.is_local

    @property
    def uses_index(self) -> bool:
        """Whether each pod may do something of its own, as in a sweep."""
        values = self.command.variables.values()
        return INDEX in self.role.script or any(INDEX in value.text for value in values)


@dataclass(frozen=True, eq=False)
class Gang:
    workload: Workload
    roles: Sequence[Role]  # the first has the command that is checked

    @property
    def workers(self) -> Sequence[Role]:
        """The roles whose pods train. An MPIJob's Launcher only starts the others."""
        spec = self.workload.spec
        if self.workload.kind != "MPIJob" or spec["runLauncherAsWorker"].text == "true":
            return self.roles
        return self.roles[1:] or self.roles

    @property
    def pods(self) -> Value:
        return total_pods(self.workers)

    def launches(self, program: str) -> list[Launch]:
        """How each role starts this program, for the roles that start it in just one way."""
        return [
            Launch(role, command)
            for role in self.roles
            for command in role.commands
            if command.program == program and program not in role.started_twice
        ]

    def allocation(self, command: Command) -> Allocation:
        """The nodes and GPUs on which this command of the first role trains."""
        launch = Launch(self.roles[0], command)
        nodes, place = self._nodes(launch), self.workload.root["kind"].place
        return Allocation("kubernetes", nodes, self._gpus(launch, nodes), place=place)

    def _gpus(self, launch: Launch, nodes: Value | None) -> Value | None:
        """A pod's GPUs, if they can stand for its ranks where the launcher does not count them."""
        gpus, launcher = self.workers[-1].gpus, launch.launcher
        if len({role.gpus and role.gpus.text for role in self.workers}) > 1 or number(gpus) == 0:
            return None
        if launcher is None:  # it is up to the program how many it uses
            return gpus if number(gpus) == 1 else None
        if launcher.launcher == "mpirun" and not (launcher.ranks or launcher.ranks_per_node):
            slots = self.workload.count(self.workload.spec["slotsPerWorker"])  # it fills them all
            return gpus if number(slots) == number(gpus) else None
        return gpus if nodes or launcher.launcher in ONE_A_POD else None

    def _nodes(self, launch: Launch) -> Value | None:
        """The pods that train together. None if that is not said, or if others may take part."""
        pods, kind, launcher = self.pods, self.workload.kind, launch.launcher
        if kind == "MPIJob" and launcher and (number(launcher.ranks) or 0) % (number(pods) or 1):
            return None  # the ranks are not spread evenly, so only their total is known
        if kind in ("PyTorchJob", "TrainJob", "MPIJob"):
            return pods
        is_one_a_pod = launcher is not None and launcher.launcher in ONE_A_POD
        if len(self.roles) < len(self.workload.roles) and not is_one_a_pod:
            return None
        if not launch.joins_others:
            if is_one_a_pod:
                return pods._replace(text="1", known=True)
            is_unseen = launch.command.program.endswith(SCRIPT_SUFFIXES)
            return pods if number(pods) == 1 or is_unseen else None
        told, have = number(launcher.nodes) if launcher else None, number(pods)
        if kind == "Job" and INDEX not in launch.role.provided:
            # A Job without indexes is often one part of a run, beside a Job for its first node.
            return pods if told and have and told <= have else None
        copies, address = number(launch.role.copies), launch.address
        if told and copies and told * copies == have and not (address and address.known):
            return pods._replace(text=str(told))  # each copy of the Job may have its own address
        return pods


def find_gangs(workload: Workload) -> Iterator[Gang]:
    """Group the roles that train together: all of Kubeflow's, or those with the same program."""
    if workload.kind in ("PyTorchJob", "MPIJob") and workload.roles:
        yield Gang(workload, workload.roles)
        return
    alike: dict[object, list[Role]] = defaultdict(list)
    for role in workload.roles:
        programs = frozenset(each.program for each in role.commands if may_train(each))
        is_apart = role.follows_another or _is_complete(role)
        alike[role if is_apart else programs or role.container["image"].text].append(role)
    yield from (Gang(workload, roles) for roles in alike.values())


def _is_complete(role: Role) -> bool:
    """Whether a role's pods need no others, as when each role is one run of a sweep."""
    launches = [Launch(role, command) for command in role.commands if may_train(command)]
    for launch in launches[-1:]:
        told = number(launch.launcher.nodes) if launch.launcher else None
        return not launch.joins_others or (told is not None and told == number(role.pods))
    return False
