"""A real two-node Slurm on this machine, in a network namespace that has only loopback."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

PROGRAMS = ("unshare", "nsenter", "ip", "munged", "slurmctld", "slurmd", "sbatch", "scontrol")
NODES = ("n1", "n2")
PATIENCE_S = int(os.environ.get("PATIENCE_S", 400))  # only ever spent by a test that fails
# A shell's `&` and nohup leave SIGINT or SIGHUP ignored, and a child's bash cannot trap those.
_DEFAULT_SIGNALS = ("env", "--default-signal")

_CONFIG = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=16817
SlurmUser=root
SlurmdUser=root
AuthType=auth/munge
CredType=cred/munge
AuthInfo=socket={home}/munge.sock,cred_expire=5
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool-%n
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
GresTypes=gpu
SlurmdParameters=config_overrides
MailProg=/bin/true
ReturnToService=2
Prolog={home}/prolog
KillWait=2
EnforcePartLimits=ALL
PrivateData=cloud
NodeName=n1 NodeAddr=127.0.0.1 Port=17001 CPUs=8 RealMemory=8000 Gres=gpu:2
NodeName=n2 NodeAddr=127.0.0.1 Port=17002 CPUs=8 RealMemory=8000 Gres=gpu:2
# These need not exist for Slurm to accept a job on them.
NodeName=c[01-64] NodeAddr=127.0.0.1 Port=[18001-18064] CPUs=96 Gres=gpu:16 State=CLOUD
PartitionName=main Nodes=n1,n2 Default=YES
PartitionName=spare Nodes=n1,n2 PreemptMode=REQUEUE
PartitionName=grace Nodes=n1,n2 PreemptMode=REQUEUE GraceTime=150
PartitionName=urgent Nodes=n1,n2 PriorityTier=2
PartitionName=large Nodes=c[01-64]
PartitionName=closed Nodes=c[01-64] State=DOWN
"""


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, (
            f"gave up waiting for {what() if callable(what) else what}"
        )
        time.sleep(0.1)
    return result


class Cluster:
    def __init__(self, home: Path, programs):
        self.home = home
        self._daemons = {}
        directories = [Path(sys.executable).parent, *(Path(path).parent for path in programs)]
        self.environment = {
            "PATH": os.pathsep.join([*map(str, dict.fromkeys(directories)), os.environ["PATH"]]),
            "SLURM_CONF": str(home / "slurm.conf"),
            "HOME": str(home),
            "LANG": "C.UTF-8",
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
        }

    def start(self):
        home = self.home
        (home / "slurm.conf").write_text(_CONFIG.format(home=home))
        (home / "gres.conf").write_text(f"NodeName=n1,n2 Name=gpu File={home}/gpu[0-1]\n")
        # It fails once for each time that a test creates the file.
        (home / "prolog").write_text(f"#!/bin/sh\n! /bin/rm {home}/prolog-fails 2>/dev/null\n")
        (home / "prolog").chmod(0o755)
        (home / "gpu0").symlink_to("/dev/null")
        (home / "gpu1").symlink_to("/dev/null")
        (home / "munge.key").write_bytes(os.urandom(128))
        (home / "munge.key").chmod(0o400)

        # The namespace lasts until this process's input closes. torchrun listens everywhere.
        setup = "ip link set lo up && ip addr add 127.0.0.2/8 dev lo && echo ready && exec cat"
        self._namespace = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", setup],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self.environment,
        )
        assert self._namespace.stdout.readline() == b"ready\n", "cannot make a network namespace"

        files = {"socket": "sock", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        options = [f"--{option}={home}/munge.{suffix}" for option, suffix in files.items()]
        self._start("munged", "munged", "--foreground", "--force", *options)
        wait_until((home / "munge.sock").exists, "munged")
        self.start_controller()
        for node in NODES:
            self._start(node, "slurmd", "-D", "-N", node)
        self.wait_until_idle()

    def start_controller(self, *options):
        self._start("slurmctld", "slurmctld", "-D", *options)

    def _start(self, name, *command):
        with (self.home / f"{name}.log").open("ab") as log:
            self._daemons[name] = self.spawn(*command, stdout=log)

    def stop_daemon(self, name):
        daemon = self._daemons.pop(name)
        daemon.terminate()
        try:
            daemon.wait(20)
        except subprocess.TimeoutExpired:
            daemon.kill()
            daemon.wait()

    def stop(self):
        for name in reversed(list(self._daemons)):
            self.stop_daemon(name)
        if namespace := getattr(self, "_namespace", None):
            namespace.communicate(timeout=20)

    def spawn(self, *command, stdout, cwd=None, variables=None):
        """In a process group of its own, as a runner starts a job."""
        namespace = f"--net=/proc/{self._namespace.pid}/ns/net"
        return subprocess.Popen(
            [*_DEFAULT_SIGNALS, "nsenter", namespace, *map(str, command)],
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=subprocess.STDOUT,
            cwd=cwd or self.home,
            env={**self.environment, **(variables or {})},
            text=True,
            start_new_session=True,
        )

    def attempt(self, *command, **options):
        """The exit status, and all output."""
        process = self.spawn(*command, stdout=subprocess.PIPE, **options)
        try:
            output, _ = process.communicate(timeout=PATIENCE_S)
        except subprocess.TimeoutExpired:
            kill_group(process, signal.SIGKILL)
            raise
        return process.returncode, output

    def run(self, *command, **options):
        status, output = self.attempt(*command, **options)
        assert status == 0, output
        return output

    def queue(self):
        """The state of each job that has not ended, by its id."""
        lines = self.run("squeue", "--noheader", "--format=%i %T").splitlines()
        return dict(line.split() for line in lines)

    def job(self, job_id):
        return dict(re.findall(r"(\w+)=(\S*)", self.run("scontrol", "show", "job", job_id)))

    def wait_until_idle(self):
        def is_idle():
            _, states = self.attempt("sinfo", "--noheader", "--partition=main", "--format=%t %D")
            return states.split() == ["idle", "2"] and not self.queue()

        wait_until(is_idle, lambda: "idle nodes:\n" + (self.home / "slurmctld.log").read_text())

    def reset(self):
        """Undo what a test did, also one that failed half-way."""
        if "slurmctld" not in self._daemons:
            self.start_controller()
        self.attempt("scancel", "--user=root")
        if down := self.run("sinfo", "-h", "-p", "main", "--states=down", "--format=%N").strip():
            self.run("scontrol", "update", f"NodeName={down}", "State=IDLE")
        self.attempt("scontrol", "update", "NodeName=n1,n2", "State=UNDRAIN")
        self.wait_until_idle()


def kill_group(process, number):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, number)
