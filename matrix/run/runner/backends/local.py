"""This machine: each job is a detached process, which stands in for a scheduler.

It waits for the job before it and for free GPUs, keeps the time limit, and runs the attempts.
Its files, in the submission's `.jobmatrix/local/`, are named for the job's id.
"""

from __future__ import annotations

import fcntl
import itertools
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ..job import UNCOUNTED, Job
from ..launchers import Tasks
from ..processes import kill_marked, marked_processes
from ..submission import Receipt, Submission
from ..system import Refused, read_json, run_on_failure, runner_command, write_json
from .base import UNKNOWN, Allocation, Backend, Order, State

JOB_MARK = "JOBMATRIX_LOCAL_JOB"  # every process of a job inherits it

_KILL_WAIT_S = 10
_VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"  # ROCm reads it too


@dataclass(frozen=True)
class JobFiles:
    submission: Submission
    job_id: str

    def path(self, kind: str) -> Path:
        return self.submission.metadata / "local" / f"{self.job_id}.{kind}"

    def set_state(self, word: str, reason: str = "", pid: int = 0) -> None:
        where = {"host": socket.gethostname(), "pid": pid or os.getpid()}
        write_json(self.path("state"), {"word": word, "reason": reason, **where})

    def state(self) -> State:
        data = read_json(self.path("state"))
        if data is None:
            return UNKNOWN
        state = State(data["word"], data["reason"])
        if state.has_ended:
            return state
        if data["host"] != socket.gethostname() or self._runs(data["pid"]):
            return State("COMPLETING") if self.ending() == "cancelled" else state
        # It may have ended in the ordinary way since the first look.
        if read_json(self.path("state")) != data:
            return self.state()
        return State("FAILED", "its process died")

    def _runs(self, pid: int) -> bool:
        try:
            return self.job_id.encode() in Path(f"/proc/{pid}/cmdline").read_bytes()
        except OSError:
            return False

    def end(self, cause: str) -> None:
        write_json(self.path("ending"), cause)

    def ending(self) -> str:
        return str(read_json(self.path("ending")) or "")


def visible_gpus() -> list[str]:
    if _VISIBLE_GPUS in os.environ:
        return [gpu for gpu in os.environ[_VISIBLE_GPUS].split(",") if gpu not in ("", "-1")]
    for command, pattern in (("nvidia-smi -L", r"GPU (\d+):"), ("rocm-smi -i", r"GPU\[(\d+)\]")):
        with suppress(OSError):
            listed = subprocess.run(command.split(), capture_output=True, text=True, check=False)
            return list(dict.fromkeys(re.findall(pattern, listed.stdout)))
    return []


class Local(Backend):
    name = "local"
    title = "Local"
    quick_poll_s = 0.1
    slow_poll_s = 1
    shares_files = True

    def describe(self, order: Order) -> str:
        job = order.job
        after = f", after {order.after}" if order.after else ""
        return f"run {job.name} here, on {job.nodes} x {job.gpus_per_node} GPUs{after}"

    def check(self, order: Order) -> str:
        return f"{order.job.name} can run here"

    def keeps_apart(self, job: Job) -> bool:
        return UNCOUNTED not in job.options

    def check_here(self, job: Job) -> None:
        if sys.platform != "linux":
            raise Refused("jobs run on this machine only under Linux")
        if job.plan.image:
            raise Refused(
                "launch.container needs a cluster; to run here, start jobmatrix inside the "
                "container, and delete that key"
            )
        if job.plan.script and not Path(job.plan.script).is_file():
            raise Refused(f"{job.plan.script} is not in {Path.cwd()}; or give launch.command")
        if job.plan.script and job.nodes > 1:
            raise Refused(
                f"{job.name} has {job.nodes} nodes, and {job.plan.script} would run once, as one "
                "of them; give launch.command, or use --nodes 1"
            )
        if UNCOUNTED not in job.options and job.gpus > (present := len(visible_gpus())):
            raise Refused(
                f"{job.name} needs {job.gpus} GPUs, and this machine has {present}; use fewer "
                "nodes, or set local.gpu_request to none to run without counting them"
            )

    def submit(self, order: Order) -> None:
        job, receipt, submission = order.job, order.receipt, order.submission
        receipt.job_id = str(10**8 + int.from_bytes(os.urandom(4), "big") % (9 * 10**8))
        receipt.log = str(submission.logs / f"{receipt.label}.{receipt.job_id}.log")
        gpus = 0 if UNCOUNTED in job.options else job.gpus
        limit_s = job.limit_s
        arguments = (submission.directory, receipt.job_id, order.after, gpus, limit_s, job.save_s)
        folder = Path(order.variables["JOBMATRIX_RUNNER"])
        # torchrun is often installed beside jobmatrix, in an environment that is not activated.
        path = os.pathsep.join([os.environ.get("PATH", ""), str(Path(sys.executable).parent)])
        with Path(receipt.log).open("ab") as log:
            process = subprocess.Popen(
                runner_command("local-job", *arguments, folder=folder),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env={**order.environment, "PATH": path},
                start_new_session=True,
            )
        JobFiles(submission, receipt.job_id).set_state("PENDING", pid=process.pid)
        # It starts once it has its script, which may hold secrets and so is never stored.
        assert process.stdin
        with process.stdin:
            process.stdin.write(os.fsencode(job.script))
        process.returncode = 0  # nothing waits for a detached process

    def states(self, submission: Submission, receipts: Sequence[Receipt]) -> dict[str, State]:
        return {each.job_id: JobFiles(submission, each.job_id).state() for each in receipts}

    def cancel(self, submission: Submission, receipts: Sequence[Receipt]) -> None:
        for receipt in receipts:
            files = JobFiles(submission, receipt.job_id)
            if receipt.job_id and not files.state().has_ended:
                files.end("cancelled")

    def is_alive(self, cluster: str, job_id: str) -> bool | None:
        if cluster != socket.gethostname():
            return None
        return any(marked_processes(JOB_MARK, job_id))

    def allocation(self) -> Allocation:
        return LocalAllocation()


def run_job(
    files: JobFiles, script: bytes, after: str, gpus: int, limit_s: int, save_s: int
) -> None:
    """Act as the job's scheduler, from its wait in the queue to its last attempt."""
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: files.end("cancelled"))
    with ExitStack() as held:
        taken = _wait_to_start(files, after, gpus, held)
        if taken is None:
            return
        files.set_state("RUNNING")
        held.enter_context(run_on_failure(runner_command("local-kill", files.job_id)))
        variables = {**os.environ, JOB_MARK: files.job_id}
        if gpus:
            variables[_VISIBLE_GPUS] = variables["JOBMATRIX_LOCAL_GPUS"] = ",".join(taken)
        for attempt in itertools.count(1):
            variables["JOBMATRIX_LOCAL_ATTEMPT"] = str(attempt)
            status, timed_out = _run_attempt(files, script, variables, limit_s, save_s)
            if files.ending() == "cancelled" or not files.path("again").exists():
                break
            files.path("again").unlink()
    if files.ending() == "cancelled":
        files.set_state("CANCELLED")
    elif status < 0 and not timed_out:
        files.set_state("FAILED", f"its runner was killed by signal {-status}")
    else:
        files.set_state("TIMEOUT" if timed_out else "FAILED" if status else "COMPLETED")


def _wait_to_start(files: JobFiles, after: str, gpus: int, held: ExitStack) -> list[str] | None:
    """Wait for the job before and for free GPUs. Returns the GPUs, or None if cancelled."""
    said, present = "", visible_gpus() if gpus else []
    for polls in itertools.count():
        before = JobFiles(files.submission, after).state() if after else State("COMPLETED")
        if files.ending() or (before.has_ended and before.word != "COMPLETED"):
            files.set_state("CANCELLED", "" if files.ending() else "DependencyNeverSatisfied")
            break
        if before.has_ended and (taken := _take_gpus(present, gpus, held)) is not None:
            return taken
        if (reason := "Resources" if before.has_ended else "Dependency") != said:
            said = reason
            files.set_state("PENDING", reason)
        time.sleep(0.05 if polls < 200 else 0.5)
    return None


def _take_gpus(present: Sequence[str], count: int, held: ExitStack) -> list[str] | None:
    """Lock `count` GPUs against this user's other jobs. None if too few are free."""
    if not count:
        return []
    folder = Path(tempfile.gettempdir(), f"jobmatrix-gpus-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    # One job looks at a time, or two could each hold half of what both need.
    with _locked(folder / "queue", fcntl.LOCK_EX), ExitStack() as locks:
        taken: list[str] = []
        for gpu in present:
            with suppress(BlockingIOError):
                path = folder / f"gpu-{gpu.replace('/', '_')}"
                locks.enter_context(_locked(path, fcntl.LOCK_EX | fcntl.LOCK_NB))
                taken.append(gpu)
            if len(taken) == count:
                held.enter_context(locks.pop_all())
                return taken
    return None


@contextmanager
def _locked(path: Path, how: int) -> Iterator[None]:
    with path.open("a") as file:
        fcntl.flock(file, how)
        yield


def _run_attempt(
    files: JobFiles, script: bytes, variables: Mapping[str, str], limit_s: int, save_s: int
) -> tuple[int, bool]:
    """Run the job's script once. Returns its exit status, and whether it ran out of time."""
    with tempfile.TemporaryFile() as file:
        file.write(script)
        file.seek(0)
        supervisor = subprocess.Popen(["bash", "-s"], stdin=file, env=variables)
    started, was_warned = time.monotonic(), False
    while supervisor.poll() is None and not files.ending():
        left_s = limit_s - (time.monotonic() - started)
        if limit_s and left_s <= 0:
            files.end("time-limit")
        elif limit_s and left_s <= save_s and not was_warned:
            supervisor.send_signal(signal.SIGUSR1)
            was_warned = True
        with suppress(subprocess.TimeoutExpired):
            supervisor.wait(0.25)
    kill_job(files.job_id, _KILL_WAIT_S)
    timed_out = files.ending() == "time-limit"
    if timed_out:
        files.path("ending").unlink()
    return supervisor.wait(), timed_out


def kill_job(job_id: str, wait_s: float = 0) -> None:
    """End every process of the job, as a scheduler does: SIGTERM, and SIGKILL after a while."""
    kill_marked(JOB_MARK, job_id, signal.SIGTERM)
    deadline = time.monotonic() + wait_s
    while any(marked_processes(JOB_MARK, job_id)):
        if time.monotonic() >= deadline:
            kill_marked(JOB_MARK, job_id, signal.SIGKILL)
        time.sleep(0.05)


class LocalAllocation(Allocation):
    backend = "local"
    nodes = 0  # any number

    def __init__(self) -> None:
        self.cluster = socket.gethostname()
        self.job_id = self.job_name = os.environ[JOB_MARK]
        self.attempt = int(os.environ["JOBMATRIX_LOCAL_ATTEMPT"])
        self.has_gpus = "JOBMATRIX_LOCAL_GPUS" in os.environ
        self.logs = [Path("/proc/self/fd/1").resolve()]
        self._files = JobFiles(Submission(Path(os.environ["JOBMATRIX_DIR"])), self.job_id)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self._port = int(probe.getsockname()[1])

    def rendezvous(self) -> tuple[str, int]:
        return "127.0.0.1", self._port

    def start(self, job: Job, tasks: Tasks) -> list[subprocess.Popen[bytes]]:
        gpus = os.environ.get("JOBMATRIX_LOCAL_GPUS", "").split(",")
        started = []
        for node, task in itertools.product(range(job.nodes), range(tasks.per_node)):
            own = {"JOBMATRIX_NODE_RANK": str(node)}
            if any(gpus):
                share = job.gpus_per_node
                own[_VISIBLE_GPUS] = ",".join(gpus[node * share : (node + 1) * share])
            if tasks.are_ranks:
                own.update(RANK=str(node * tasks.per_node + task), LOCAL_RANK=str(task))
            command = ["bash", "-c", 'exec "$@"', "task", *tasks.command]
            variables = {**job.variables, **own}
            started.append(subprocess.Popen(command, stdin=subprocess.DEVNULL, env=variables))
        return started

    def on_each_node(self, *arguments: str) -> str:
        return subprocess.run(
            runner_command(*arguments), stdout=subprocess.PIPE, text=True, check=False
        ).stdout

    def ending(self) -> str:
        return self._files.ending()

    def ask_for_another(self) -> None:
        self._files.path("again").touch()
