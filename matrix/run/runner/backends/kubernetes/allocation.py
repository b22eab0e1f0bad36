"""A job's pods, as the supervisor in pod 0 sees them."""

from __future__ import annotations

import os
import resource
import signal
import subprocess
import sys
import time
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ...job import Job
from ...launchers import Tasks
from ...submission import Submission
from ...system import Refused, read_json, runner_command, say, write_json
from ..base import Allocation
from .gang import ATTEMPT_VARIABLE, NODE_VARIABLE, Attempt, Gang, names_in, pause_s

_ANSWER_WITHIN_S = 300
_STOP_WITHIN_S = 25
_WITH_NODE_RANK = 'NODE_RANK=$JOBMATRIX_NODE_RANK PET_NODE_RANK=$JOBMATRIX_NODE_RANK exec "$@"'


class KubernetesAllocation(Allocation):
    backend = "kubernetes"
    node_variable = NODE_VARIABLE

    def __init__(self) -> None:
        if ATTEMPT_VARIABLE not in os.environ:
            raise Refused("this script is part of a Kubernetes job; start it with submit.sh")
        self._attempt = Attempt(Path(os.environ[ATTEMPT_VARIABLE]))
        self.cluster = os.environ["JOBMATRIX_CLUSTER"]
        self.job_id = self.job_name = self._attempt.folder.parent.name
        self.attempt = self._attempt.number
        self._node_names = [node for node, _ in read_json(self._attempt.folder / "started")]
        self.nodes = len(self._node_names)
        self.has_gpus = bool(os.environ.get("JOBMATRIX_HAS_GPUS"))
        self.logs = [Path("/proc/self/fd/1").resolve()]
        entries = os.fsdecode(Path(f"/proc/{os.getppid()}/environ").read_bytes()).split("\0")
        self._pod_variables = dict(entry.split("=", 1) for entry in entries if "=" in entry)

    def rendezvous(self) -> tuple[str, int]:
        # With hostNetwork, two jobs may share an address.
        port = 20000 + zlib.crc32(f"{self.job_id} {self.attempt}".encode()) % 10000
        return os.environ["JOBMATRIX_FIRST_POD"], port

    def _write_order(self, tasks: Tasks, variables: Mapping[str, str], *, is_trainer: bool) -> str:
        """Write an order, the file that tells every pod to start these tasks. Returns its name."""
        # Each pod keeps its own secrets, host name and GPUs, so only the changes travel.
        before = self._pod_variables
        changes = {name: variables.get(name) for name in {*variables, *before}}
        umask = os.umask(0o077)  # it can only be read by setting it
        os.umask(umask)
        kinds = (name for name in dir(resource) if name.startswith("RLIMIT_"))
        order = {
            "tasks": tasks._asdict(),
            "variables": {name: text for name, text in changes.items() if text != before.get(name)},
            "directory": str(Path.cwd()),
            "umask": umask,
            "limits": {name: resource.getrlimit(getattr(resource, name)) for name in kinds},
            "is_trainer": is_trainer,
        }
        name = f"{time.time_ns()}-{os.urandom(2).hex()}"
        write_json(self._attempt.orders / name, order)
        return name

    def start(self, job: Job, tasks: Tasks) -> list[subprocess.Popen[bytes]]:
        order = self._write_order(tasks, job.variables, is_trainer=True)
        command = runner_command("kubernetes-relay", self._attempt.folder, order)
        return [subprocess.Popen(command, stdin=subprocess.DEVNULL, env=job.variables)]

    def start_script(self, job: Job, command: Sequence[str]) -> list[subprocess.Popen[bytes]]:
        """Run the script in every pod, with the variables that torchrun needs. There is no srun."""
        address, port = self.rendezvous()
        rendezvous = {"MASTER_ADDR": address, "MASTER_PORT": str(port), "NNODES": str(job.nodes)}
        rendezvous |= {f"PET_{name}": text for name, text in rendezvous.items()}
        variables = {**rendezvous, "PET_NPROC_PER_NODE": str(job.gpus_per_node), **job.variables}
        tasks = Tasks(["bash", "-c", _WITH_NODE_RANK, "script", *command], 1)
        return self.start(Job(job.name, job.plan, variables), tasks)

    def on_each_node(self, *arguments: str) -> str:
        attempt, deadline = self._attempt, time.monotonic() + _ANSWER_WITHIN_S
        order = self._write_order(
            Tasks(runner_command(*arguments), 1), os.environ, is_trainer=False
        )
        while len(statuses := _statuses(attempt, order, self.nodes)) < self.nodes:
            if time.monotonic() > deadline or attempt.ending() == "lost":
                break
            time.sleep(pause_s(self.nodes))
        outputs = [attempt.answer(order, rank, "output") for rank in statuses]
        return "".join(path.read_text("utf-8", "replace") for path in outputs)

    def node_names(self) -> list[str]:
        return self._node_names

    def leave_out(self, job_id: str, nodes: Sequence[str]) -> None:
        if in_use := [node for node in nodes if node in self._node_names]:
            cure = f"run `kubectl cordon {in_use[0]}`, or cancel and resume"
            say(f"jobmatrix: note: a Job that has started cannot be kept off a bad node; {cure}")

    def ending(self) -> str:
        gang = Gang(Submission(Path(os.environ["JOBMATRIX_DIR"])), self.job_id)
        return "cancelled" if gang.is_cancelled else self._attempt.ending()

    def ask_for_another(self) -> None:
        self._attempt.mark("again")


def _statuses(attempt: Attempt, order: str, nodes: int) -> dict[int, int]:
    """Return an order's exit status on each pod where it has ended, by the pod's rank."""
    present = set(names_in(attempt.folder / "answers"))
    paths = {rank: attempt.answer(order, rank, "status") for rank in range(nodes)}
    return {rank: int(read_json(path)) for rank, path in paths.items() if path.name in present}


def relay(folder: str, order: str) -> int:
    """Print the output of all pods' tasks, and return the first failure's status, like srun.

    Each pod writes a file of its own, since appends from several NFS clients overwrite each other.
    """
    attempt = Attempt(Path(folder))
    nodes = len(read_json(attempt.folder / "started"))
    failures: list[int] = []
    # The signal is blocked, because a process with a handler is taken for a rank that can save.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    offsets, stop_at = dict.fromkeys(range(nodes), 0), float("inf")
    while offsets and time.monotonic() < stop_at:
        if signal.sigtimedwait([signal.SIGTERM], pause_s(nodes)):
            failures.append(128 + signal.SIGTERM)
        statuses = _statuses(attempt, order, nodes)
        for rank in list(offsets):
            output = attempt.answer(order, rank, "output")
            offsets[rank] += _print_new(output, offsets[rank], to_the_end=rank in statuses)
            if rank in statuses:
                output.unlink(missing_ok=True)
                del offsets[rank]
        failures += filter(None, statuses.values())
        if failures and stop_at == float("inf"):
            attempt.mark("stop")
            stop_at = time.monotonic() + _STOP_WITHIN_S
    return failures[0] if failures else 0


def _print_new(path: Path, offset: int, *, to_the_end: bool) -> int:
    """Print what a file has past `offset`, and return how many bytes that was.

    Until the end it prints only whole lines, so that those of two pods do not mix.
    """
    data = b""
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(offset)
        data = file.read()
    if not to_the_end:
        data = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
    return len(data)
