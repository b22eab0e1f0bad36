"""The first process of every pod.

Pod 0 runs the job's supervisor, and every pod starts the processes that the supervisor orders. The
pods stay through restarts and phases, so they keep their nodes. Kubernetes replaces only a pod that
dies.
"""

from __future__ import annotations

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...launchers import Tasks
from ...processes import kill_marked, marked_processes
from ...submission import Submission
from ...system import read_json, say, write_json
from .gang import ATTEMPT_VARIABLE, NODE_VARIABLE, Attempt, Gang, names_in, pause_s
from .manifests import GIVE_UP_STATUS

JOBS_VARIABLE = "JOBMATRIX_POD_JOBS"

_EVICTED_STATUS = 128 + signal.SIGTERM


class PodJob(NamedTuple):
    """What a pod must know of a job, beside its script."""

    job_id: str
    nodes: int
    log: str
    restarts: int
    save_s: int
    limit_s: int  # of one attempt; 0 for none
    variables: dict[str, str]  # those that the runner sets, such as JOBMATRIX_DIR


def run_pod(scripts: Sequence[str]) -> int:
    """Run the jobs in turn. The exit status is 0 only once all of them have finished."""
    jobs = [PodJob(**each) for each in json.loads(os.environ[JOBS_VARIABLE])]
    pod = Pod(int(os.environ["JOB_COMPLETION_INDEX"]))
    for job, script in zip(jobs, scripts):
        if status := pod.run(job, script):
            return status
    return 0


class Pod:
    def __init__(self, rank: int) -> None:
        self.rank = rank
        self.node = os.environ[NODE_VARIABLE]
        self.token = [self.node, os.urandom(8).hex()]  # differs from a replaced pod's
        self.is_evicted = False
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "is_evicted", True))

    def run(self, job: PodJob, script: str) -> int:
        """Take part in a job's attempts until it has a verdict. Returns the pod's exit status."""
        gang = Gang(Submission(Path(job.variables["JOBMATRIX_DIR"])), job.job_id)
        say(f"jobmatrix: the log of all pods is {job.log}")
        if not gang.submission.verdict(job.job_id) and (number := gang.attempts_started()):
            # This pod replaces one that has died, and the others may be waiting for that one.
            gang.attempt(number).end("lost")
            if self.rank == 0:
                _close(gang.attempt(number))
        has_tried = False
        while not (verdict := gang.submission.verdict(job.job_id)):
            if self.is_evicted:
                return _EVICTED_STATUS
            if has_tried and self.node in gang.submission.bad_nodes():
                # Its replacement comes after a pause, and elsewhere once the node is cordoned.
                return 1
            attempt = gang.attempt(gang.attempts_started() + 1)
            if not self._join(job, gang, attempt):
                continue
            has_tried = True
            try:
                if self.rank == 0:
                    self._run_supervisor(job, gang, attempt, script)
                else:
                    self._follow_orders(job, attempt)
            finally:
                _kill_leftover_processes(attempt)
        return 0 if verdict[0] == "COMPLETED" else GIVE_UP_STATUS

    def _join(self, job: PodJob, gang: Gang, attempt: Attempt) -> bool:
        """Wait until all pods are there. Returns whether this one takes part in the attempt."""
        joined = attempt.folder / "joined"
        write_json(joined / str(self.rank), self.token)
        while not attempt.has("started"):
            if self.is_evicted or gang.submission.verdict(job.job_id):
                (joined / str(self.rank)).unlink(missing_ok=True)
                return False
            if self.rank == 0 and gang.is_cancelled:
                gang.submission.note_verdict(job.job_id, "CANCELLED", "it was cancelled")
            elif self.rank == 0 and attempt.number > 1 and not job.restarts:
                _give_up(job, gang, "one of its pods was replaced, and it has no restarts")
            elif self.rank == 0 and len(names_in(joined)) == job.nodes:
                attempt.orders.mkdir(mode=0o700, exist_ok=True)  # a command may hold a secret
                attempt.mark("started", [read_json(joined / str(n)) for n in range(job.nodes)])
            else:
                time.sleep(pause_s(job.nodes))
        if self.token in read_json(attempt.folder / "started"):
            return True
        attempt.end("lost")
        return False

    def _follow_orders(self, job: PodJob, attempt: Attempt) -> None:
        """In every pod but the first: carry out the orders until the attempt is over."""
        orders = Orders(attempt, self.rank)
        while not attempt.has("over"):
            if self.is_evicted:
                attempt.end("preempted")
            orders.carry_out()
            time.sleep(pause_s(job.nodes))

    def _run_supervisor(self, job: PodJob, gang: Gang, attempt: Attempt, script: str) -> None:
        """In pod 0: run the supervisor, signal it as Slurm would, and carry out its orders."""
        orders, started, sent = Orders(attempt, self.rank), time.monotonic(), set()
        variables = {**os.environ, **job.variables, ATTEMPT_VARIABLE: str(attempt.folder)}
        with Path(job.log).open("ab") as log, Path(job.log).open("rb") as echo:
            echo.seek(0, os.SEEK_END)
            supervisor = subprocess.Popen(
                ["bash", "-c", script],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=variables,
            )
            while supervisor.poll() is None:
                left_s = job.limit_s - (time.monotonic() - started) if job.limit_s else float("inf")
                if self.is_evicted or left_s <= 0:
                    attempt.end("preempted" if self.is_evicted else "time-limit")
                # While its Job is there, a cancelled job is left to its supervisor, which saves.
                ending = "cancelled" if self.is_evicted and gang.is_cancelled else attempt.ending()
                if (number := _signal_due(job, ending, left_s)) and number not in sent:
                    supervisor.send_signal(number)
                    sent.add(number)
                orders.carry_out()
                time.sleep(pause_s(job.nodes))
                shutil.copyfileobj(echo, sys.stdout.buffer)  # for `kubectl logs`
                sys.stdout.buffer.flush()
        # A signal can come before the supervisor is ready for it.
        was_interrupted = supervisor.returncode < 0 and sent and attempt.number <= job.restarts
        if not (gang.submission.verdict(job.job_id) or attempt.has("again") or was_interrupted):
            _give_up(job, gang, f"its supervisor ended with status {supervisor.returncode}")
        _close(attempt)


def _signal_due(job: PodJob, ending: str, left_s: float) -> int:
    """Return the signal that the supervisor should get now, or 0 for none.

    SIGUSR1 has the trainer save and stop. SIGTERM ends the attempt at once.
    """
    can_save = job.restarts and ending == "preempted"
    if ending and not can_save:
        return signal.SIGTERM
    return signal.SIGUSR1 if can_save or left_s <= job.save_s else 0


def _give_up(job: PodJob, gang: Gang, why: str) -> None:
    """End the job for good, and write the reason into its log and its verdict."""
    with suppress(OSError), Path(job.log).open("a", encoding="utf-8") as log:
        log.write(f"jobmatrix: stopped: {why}\n")
    gang.submission.note_verdict(job.job_id, "CANCELLED" if gang.is_cancelled else "FAILED", why)


def _close(attempt: Attempt) -> None:
    """Tell all pods that the attempt is over, and delete its orders, which may hold secrets."""
    attempt.mark("over")
    shutil.rmtree(attempt.orders, ignore_errors=True)


def _kill_leftover_processes(attempt: Attempt) -> None:
    while any(marked_processes(ATTEMPT_VARIABLE, str(attempt.folder))):
        kill_marked(ATTEMPT_VARIABLE, str(attempt.folder), signal.SIGKILL)
        time.sleep(0.05)
    with suppress(ChildProcessError):  # as the first process, this one inherits every orphan
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _set_limits(limits: dict[str, tuple[int, int]]) -> None:
    for name, limit in limits.items():
        with suppress(OSError, ValueError):  # this node allows less
            resource.setrlimit(getattr(resource, name), limit)


class Orders:
    """Carries out, in this pod, what the supervisor orders during one attempt."""

    def __init__(self, attempt: Attempt, rank: int) -> None:
        self.attempt, self.rank = attempt, rank
        self._seen: set[str] = set()
        self._running: dict[str, list[subprocess.Popen[bytes]]] = {}
        self._trainer: list[subprocess.Popen[bytes]] = []

    def carry_out(self) -> None:
        """Start new orders, stop the trainer if told to, and report the orders that have ended."""
        for name in names_in(self.attempt.orders):
            if name not in self._seen and (order := read_json(self.attempt.orders / name)):
                self._seen.add(name)
                self._running[name] = self._start(name, **order)
        if self._trainer and self.attempt.has("stop"):
            while self._trainer:
                self._trainer.pop().terminate()
        for name, processes in list(self._running.items()):
            statuses = [process.poll() for process in processes]
            failed = next(filter(None, statuses), 0)
            if failed or None not in statuses:
                status = 128 - failed if failed < 0 else failed
                write_json(self.attempt.answer(name, self.rank, "status"), status)
                del self._running[name]

    def _start(
        self,
        name: str,
        tasks: dict[str, object],
        variables: dict[str, str | None],
        directory: str,
        umask: int,
        limits: dict[str, tuple[int, int]],
        is_trainer: bool,
    ) -> list[subprocess.Popen[bytes]]:
        command, per_node, are_ranks = Tasks(**tasks)  # type: ignore[arg-type]
        changed = {**os.environ, **variables, "JOBMATRIX_NODE_RANK": str(self.rank)}
        given = {key: text for key, text in changed.items() if text is not None}
        path = self.attempt.answer(name, self.rank, "output")
        path.parent.mkdir(exist_ok=True)
        processes = []
        with path.open("ab") as output:
            for task in range(per_node):
                if are_ranks:
                    given.update(RANK=str(self.rank * per_node + task), LOCAL_RANK=str(task))
                process = subprocess.Popen(
                    ["bash", "-c", 'cd "$1" && shift && exec "$@"', "task", directory, *command],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output if is_trainer else None,
                    env=given,
                    umask=umask,
                    preexec_fn=lambda: _set_limits(limits),
                )
                processes.append(process)
        if is_trainer:
            self._trainer += processes
        return processes
