"""Slurm: each job is one batch job, and each further attempt is that job, requeued."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ..job import Job
from ..launchers import Tasks
from ..plan import expand
from ..submission import Receipt, Submission
from ..system import Refused, runner_command, tell
from .base import UNKNOWN, Allocation, Backend, NoAnswer, Order, State

_RETRY_S = 10
_MOST_TRIES = 30
_MOST_RELEASES = 3
_HELD_BY_A_PROLOG = "launch failed requeued held"
_OPTION_VARIABLES = {
    "JOBMATRIX_PARTITION": "--partition",
    "JOBMATRIX_ACCOUNT": "--account",
    "JOBMATRIX_TIME": "--time",
}
_EXCLUDE = re.compile(r"""(?:#SBATCH.*?\s"?)?(?:--exclude[= ]|-x ?)['"]?([^\s'"]+)""")
_AS_TASK = 'JOBMATRIX_NODE_RANK=$SLURM_NODEID exec "$@"'
_AS_RANK = f"RANK=$SLURM_PROCID LOCAL_RANK=$SLURM_LOCALID {_AS_TASK}"


def _run(
    *command: str, text: str = "", variables: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            input=text,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            env={**os.environ, **(variables or {})},
            check=False,
        )
    except FileNotFoundError:
        raise Refused(
            f"{command[0]} is not installed here; submit from a login node of the Slurm cluster, "
            "or run on this machine with `jobmatrix submit SPEC --on local`"
        ) from None


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def options_from_variables(variables: Mapping[str, str]) -> list[str]:
    """The sbatch options that a job's variables hold, so that a pipeline can override them."""
    given = [(option, variables.get(name)) for name, option in _OPTION_VARIABLES.items()]
    return [f"{option}={value}" for option, value in given if value]


class Slurm(Backend):
    name = "slurm"
    title = "Slurm"
    shares_files = True

    def __init__(self) -> None:
        self._releases: Counter[str] = Counter()

    def describe(self, order: Order) -> str:
        return shlex.join(["sbatch", *self._options(order), *filter(None, [order.job.path])])

    def check(self, order: Order) -> str:
        answer = self._sbatch(order._replace(after=""), "--test-only")
        return answer.stderr.strip()

    def submit(self, order: Order) -> None:
        answer, receipt = self._sbatch(order), order.receipt
        if answer.stderr:
            tell(answer.stderr.rstrip())
        receipt.job_id, _, receipt.cluster = _last_line(answer.stdout).partition(";")
        receipt.log = str(order.submission.logs / f"{receipt.label}.{receipt.job_id}.log")

    def _options(self, order: Order) -> list[str]:
        job, label = order.job, order.receipt.label
        log = str(order.submission.logs / label).replace("%", "%%") + ".%j.log"
        options = ["--parsable", "--export=ALL", f"--output={log}", f"--error={log}"]
        options += ["--open-mode=append", *job.options]
        if order.receipt.origin:
            # A pipeline's job has no #SBATCH lines. Its retry waits until the last try has gone.
            options += [f"--job-name={label}", "--dependency=singleton"]
            options += options_from_variables(job.variables)
        if bad_nodes := order.submission.bad_nodes():
            # The last --exclude counts, so it repeats the user's.
            given = [*_directives(job.plan.script), *job.script.splitlines(), *job.options]
            users = [found[1] for each in given if (found := _EXCLUDE.match(each))]
            options.append(f"--exclude={','.join([*users[-1:], *bad_nodes])}")
        if order.after:
            options += [f"--dependency=afterok:{order.after}", "--kill-on-invalid-dep=yes"]
        return options

    def _sbatch(self, order: Order, *more: str) -> subprocess.CompletedProcess[str]:
        # sbatch reads directives only from the script that it is given. Later ones win.
        first_line, _, rest = order.job.script.partition("\n")
        script = "\n".join([first_line, *_directives(order.job.plan.script), rest])
        command = ["sbatch", *self._options(order), *more]
        for _ in range(_MOST_TRIES):
            answer = _run(*command, text=script, variables=order.environment)
            # After any other failure the job may have been queued all the same.
            if "Unable to contact slurm controller" not in answer.stderr:
                break
            tell(_last_line(answer.stderr))
            time.sleep(_RETRY_S)
        if answer.returncode:
            why = "; ".join(answer.stderr.strip().splitlines())
            raise Refused(f"Slurm refused {order.job.name}: {why}")
        return answer

    def states(self, submission: Submission, receipts: Sequence[Receipt]) -> dict[str, State]:
        states: dict[str, State] = {}
        for cluster in dict.fromkeys(receipt.cluster for receipt in receipts):
            ids = {each.job_id: _owner(each) for each in receipts if each.cluster == cluster}
            queued, strangers = _queued(ids, cluster)
            states.update(queued)
            for job_id in ids:
                if job_id not in states and (verdict := submission.verdict(job_id)):
                    states[job_id] = State(verdict[0])
                elif job_id in strangers:
                    states[job_id] = UNKNOWN
            if forgotten := [job_id for job_id in ids if job_id not in states]:
                states.update({**dict.fromkeys(forgotten, UNKNOWN), **_past(forgotten, cluster)})
            self._release_held(states, cluster)
        return states

    def _release_held(self, states: Mapping[str, State], cluster: str) -> None:
        """Release a job that Slurm holds since a Prolog failed. That node is drained by now."""
        for job_id, state in states.items():
            is_held = state.reason.replace("_", " ") == _HELD_BY_A_PROLOG
            if is_held and self._releases[job_id] < _MOST_RELEASES:
                self._releases[job_id] += 1
                _run("scontrol", *_on(cluster), "release", job_id)

    def cancel(self, submission: Submission, receipts: Sequence[Receipt]) -> None:
        for cluster in dict.fromkeys(receipt.cluster for receipt in receipts):
            own = [receipt for receipt in receipts if receipt.cluster == cluster]
            owners = {receipt.job_id: _owner(receipt) for receipt in own if receipt.job_id}
            ids = list(_queued(owners, cluster)[0]) if owners else []
            # Only a pipeline's label is unique enough to cancel by.
            names = [[f"--name={each.label}"] for each in own if each.origin and not each.job_id]
            for targets in filter(None, [ids, *names]):
                answer = _run("scancel", "--quiet", *_on(cluster), *targets)
                if "Unable to contact" in answer.stderr or "timed out" in answer.stderr:
                    raise NoAnswer(_last_line(answer.stderr))

    def release_command(self, receipts: Sequence[Receipt]) -> str:
        ids = ",".join(receipt.job_id for receipt in receipts)
        return shlex.join(["scontrol", *_on(receipts[0].cluster), "release", ids])

    def is_alive(self, cluster: str, job_id: str) -> bool | None:
        try:
            own_cluster = os.environ.get("SLURM_CLUSTER_NAME") or _configured_cluster()
            if cluster != own_cluster:
                return None
            state = _queued({job_id: ""}, "")[0].get(job_id, UNKNOWN)
        except (NoAnswer, Refused):
            return None
        return None if state.word == "COMPLETING" else not state.has_ended

    def allocation(self) -> Allocation:
        return SlurmAllocation()


def _directives(script: str) -> Iterator[str]:
    """The #SBATCH lines of the user's own script."""
    if not script:
        return
    if not Path(script).is_file():
        raise Refused(f"{script} is not in {Path.cwd()}; run this from the directory that has it")
    for line in os.fsdecode(Path(script).read_bytes()).splitlines():
        if line.startswith("#SBATCH"):
            yield line
        elif line.strip() and not line.lstrip().startswith("#"):
            return


def _on(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


def _configured_cluster() -> str:
    found = re.search(r"(?m)^ClusterName\s*=\s*(\S+)", _run("scontrol", "show", "config").stdout)
    return found[1] if found else ""


def _owner(receipt: Receipt) -> str:
    """Text that the path of this job's log has, and that of another submission's job has not."""
    logs = Path(receipt.log).parent
    is_plain = logs.name == "logs" and "%" not in logs.parent.name
    return f"/{logs.parent.name}/logs/" if is_plain else ""


def _queued(owners: Mapping[str, str], cluster: str) -> tuple[dict[str, State], set[str]]:
    """The states of the jobs that the controller still knows, and the ids that it has used again.

    Slurm's ids start over when they run out, and after the controller has lost its state.
    """
    fields = "--Format=JobID:24,State:24,Reason:200,STDOUT:1024"
    options = ["--noheader", "--states=all", fields, f"--jobs={','.join(owners)}"]
    answer = _run("squeue", *_on(cluster), *options)
    if answer.returncode and "Invalid job id" not in answer.stderr:
        raise NoAnswer(_last_line(answer.stderr))
    states, strangers = {}, set()
    for row in re.findall(r"(?m)^(\d.{23})(.{24})(.{200})(.*)", answer.stdout):
        job_id, word, why, log = (cell.strip() for cell in row)
        if owners.get(job_id, "") in log:
            states[job_id] = State(word, "" if why == "None" else why)
        else:
            strangers.add(job_id)
    return states, strangers


def _past(ids: Sequence[str], cluster: str) -> dict[str, State]:
    """The states that the accounting database has, if the cluster keeps one."""
    try:
        answer = _run("sacct", *_on(cluster), "-XnP", "-o", "JobID,State", "-j", ",".join(ids))
    except Refused:
        return {}
    return {job_id: State(word) for job_id, word in re.findall(r"(?m)^(\d+)\|(\w+)", answer.stdout)}


class SlurmAllocation(Allocation):
    backend = "slurm"
    node_variable = "SLURMD_NODENAME"

    def __init__(self) -> None:
        if "SLURM_JOB_ID" not in os.environ:
            raise Refused("this script is a Slurm job; start it with sbatch, or with submit.sh")
        self.cluster = os.environ.get("SLURM_CLUSTER_NAME", "")
        self.job_id = os.environ["SLURM_JOB_ID"]
        self.job_name = os.environ["SLURM_JOB_NAME"]
        self.attempt = int(os.environ.get("SLURM_RESTART_COUNT", 0)) + 1
        self.nodes = int(os.environ["SLURM_JOB_NUM_NODES"])
        # With GPUs by task, one task a node does not see them all.
        self.has_gpus = "SLURM_JOB_GPUS" in os.environ and "SLURM_GPUS_PER_TASK" not in os.environ
        streams = dict.fromkeys(Path(f"/proc/self/fd/{number}").resolve() for number in (1, 2))
        self.logs = [path for path in streams if path.is_file()]
        self._log_sizes = [path.stat().st_size for path in self.logs]
        self._worst_status_before = self._worst_status() if self.attempt > 1 else "0:0"

    def _show(self, *what: str) -> str:
        """Ask the controller, and wait out a time when it is down."""
        while (answer := _run("scontrol", "--details", "show", *what)).returncode:
            if "Invalid" in answer.stderr:
                return ""
            time.sleep(_RETRY_S)
        return answer.stdout

    def _address(self, node: str) -> str:
        """A node's name in Slurm need not resolve."""
        found = re.search(r"NodeAddr=(\S+)", self._show("node", node))
        return found[1] if found else node

    def node_names(self) -> list[str]:
        return self._show("hostnames", os.environ["SLURM_JOB_NODELIST"]).split()

    def leave_out(self, job_id: str, nodes: Sequence[str]) -> None:
        before = re.findall(r"ExcNodeList=(?!\(null\))(\S+)", self._show("job", job_id))
        update = f"ExcNodeList={','.join([*before, *nodes])}"
        if (answer := _run("scontrol", "update", f"JobId={job_id}", update)).returncode:
            tell(f"jobmatrix: note: Slurm refuses {update}: {_last_line(answer.stderr)}")

    def rendezvous(self) -> tuple[str, int]:
        return self._address(self.node_names()[0]), 20000 + int(self.job_id) % 10000

    def address_of_rank_0(self, job: Job) -> str:
        # With a topology plugin, task 0 need not be on the first node of the list.
        ask = 'test "$SLURM_PROCID" != 0 || echo "$SLURMD_NODENAME"'
        srun = self._srun(job, job.gpus_per_node)
        node = _run(*srun, "--mpi=none", "sh", "-c", ask).stdout.split() if job.nodes > 1 else []
        return self._address(node[-1]) if node else self.rendezvous()[0]

    def _srun(self, job: Job, per_node: int) -> list[str]:
        options = [f"--nodes={job.nodes}", f"--ntasks-per-node={per_node}"]
        options += [f"--ntasks={job.nodes * per_node}", "--kill-on-bad-exit=1", "--export=ALL"]
        # From Slurm 22.05 to 23.02, srun does not inherit this.
        if cpus := os.environ.get("SLURM_CPUS_PER_TASK"):
            options.append(f"--cpus-per-task={cpus}")
        return ["srun", *options]

    def start(self, job: Job, tasks: Tasks) -> list[subprocess.Popen[bytes]]:
        command = [*self._srun(job, tasks.per_node), *container_options(job)]
        if not tasks.are_ranks:
            command.append("--cpu-bind=none")  # the task starts processes of its own
        command += ["bash", "-c", _AS_RANK if tasks.are_ranks else _AS_TASK, "task", *tasks.command]
        return [subprocess.Popen(command, stdin=subprocess.DEVNULL, env=job.variables)]

    def on_each_node(self, *arguments: str) -> str:
        options = [f"--nodes={self.nodes}", f"--ntasks={self.nodes}", "--ntasks-per-node=1"]
        options.append("--kill-on-bad-exit=0")  # the other nodes still answer
        # It must not count as a failed step of the job, whatever happens to it.
        command = ["sh", "-c", '"$@" || true', "runner", *runner_command(*arguments)]
        sharing = {"SLURM_OVERLAP": "1"}
        return _run("srun", *options, "--mpi=none", *command, variables=sharing).stdout

    def _worst_status(self) -> str:
        found = re.search(r"DerivedExitCode=(\S+)", self._show("job", self.job_id))
        return found[1] if found else "0:0"

    def has_failed_step(self) -> bool:
        return self._worst_status() not in ("0:0", self._worst_status_before)

    def ending(self) -> str:
        return why_slurm_ends(self._show("job", self.job_id), self.attempt, self._last_output())

    def _last_output(self) -> str:
        text = b""
        for path, start in zip(self.logs, self._log_sizes):
            with path.open("rb") as file:
                file.seek(max(start, file.seek(0, 2) - (4 << 20)))
                text += file.read()
        return text.decode("utf-8", "replace")

    def ask_for_another(self) -> None:
        for _ in range(10):
            if self.ending() in ("cancelled", "requeued"):
                return
            if not (answer := _run("scontrol", "requeue", self.job_id)).returncode:
                return
            time.sleep(_RETRY_S)
        raise Refused(f"Slurm does not requeue it: {_last_line(answer.stderr)}")


def why_slurm_ends(job: str, attempt: int, output: str) -> str:
    """Read the cause from `scontrol show job`, and from what Slurm wrote into the job's log."""
    if f" Restarts={attempt} " in job:
        return "requeued"
    was_preempted = bool(re.search(r"PreemptTime=(?!None)", job))
    if "JobState=RUNNING" in job:
        return "preempted" if was_preempted else ""
    if "Reason=TimeLimit" in job:
        return "preempted" if was_preempted else "time-limit"
    # PreemptTime stays set when a user cancels the job during its grace period.
    if was_preempted and re.search(r"\*\*\* JOB \d+ .*DUE TO PREEMPTION", output):
        return "preempted"
    return "cancelled"


def container_options(job: Job) -> list[str]:
    """For pyxis. The checkout and the checkpoints keep their paths inside the container."""
    plan, variables = job.plan, job.variables
    if not plan.image:
        return []
    kept = [Path.cwd(), Path(variables["JOBMATRIX_DIR"])]
    if kept[1] not in (checkpoints := Path(variables["CHECKPOINT_DIR"])).parents:
        kept.append(checkpoints)
    mounts = [f"{path}:{path}" for path in kept]
    mounts += [expand(mount, variables, required=True) for mount in plan.mounts]
    return [
        f"--container-image={expand(plan.image, variables, required=True)}",
        f"--container-workdir={Path.cwd()}",
        f"--container-mounts={','.join(mounts)}",
        f"--container-env={','.join(name for name in plan.over_image if name in variables)}",
    ]
