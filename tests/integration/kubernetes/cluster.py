"""A throw-away Kubernetes cluster, in namespaces of its own that have only loopback.

`Cluster` runs this module as PID 1 of those namespaces. It serves until its input closes, and the
kernel then ends every daemon and pod, also when pytest itself was killed.
"""

import json
import os
import select
import subprocess
import sys
from pathlib import Path

from tests.integration.kubernetes.control_plane import CLAIM, ControlPlane, wait_for
from tests.integration.kubernetes.kubelet import Kubelet

PROGRAMS = ("kube-apiserver", "unshare", "nsenter", "ip", "mount", "openssl")
NODES, GPUS_PER_NODE = 2, 2
PATIENCE_S = 400  # only ever spent by a test that fails
ROOT = Path(__file__).parents[3]


class Cluster:
    def __init__(self, home: Path, programs):
        """`programs` are the paths of PROGRAMS. etcd and kubectl lie beside the API server."""
        self.home = home
        self.claim = home / "claims" / CLAIM  # the files of the ReadWriteMany claim `shared`
        self._bin = Path(programs[0]).parent
        directories = [Path(sys.executable).parent, *(Path(path).parent for path in programs)]
        self.environment = {
            "PATH": os.pathsep.join([*map(str, dict.fromkeys(directories)), os.environ["PATH"]]),
            "KUBECONFIG": str(home / "kubeconfig"),
            "HOME": str(home),
            "LANG": "C.UTF-8",
            "PYTHONPATH": str(ROOT),
        }
        self._server = None

    def start(self):
        self.claim.mkdir(parents=True)
        isolate = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        module = "tests.integration.kubernetes.cluster"
        self._server = subprocess.Popen(
            [*isolate, sys.executable, "-m", module, self._bin, self.home],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self.environment,
        )
        is_ready = self._server.stdout.readline() == b"ready\n"
        assert is_ready, f"the cluster did not start; its logs are in {self.home}"

    def stop(self):
        if self._server:
            self._server.communicate(timeout=60)

    def run(self, *command, input="", cwd=None, variables=None):
        """Run a command in the cluster's network, where kubectl reaches this cluster alone."""
        namespace = f"--net=/proc/{self._server.pid}/ns/net"
        return subprocess.run(
            ["env", "--default-signal", "nsenter", namespace, *map(str, command)],
            input=input,
            capture_output=True,
            cwd=cwd or self.home,
            env=self.environment | (variables or {}),
            text=True,
            timeout=PATIENCE_S,
        )

    def spawn(self, *command, log, cwd=None, variables=None):
        """As `run`, in the background, with all its output in the file `log`."""
        namespace = f"--net=/proc/{self._server.pid}/ns/net"
        with log.open("w") as output:
            return subprocess.Popen(
                ["env", "--default-signal", "nsenter", namespace, *map(str, command)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=cwd or self.home,
                env=self.environment | (variables or {}),
            )

    def kubectl(self, *arguments, input=""):
        """What kubectl prints. It must succeed."""
        result = self.run("kubectl", *arguments, input=input)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def wait_for_job(self, name):
        """Wait until a Job ends, and return `Complete` or `Failed`."""

        def ending():
            status = json.loads(self.kubectl("get", "job", name, "--output=json"))["status"]
            met = {
                each["type"] for each in status.get("conditions", []) if each["status"] == "True"
            }
            return met & {"Complete", "Failed"}

        wait_for(f"the job {name}", ending, PATIENCE_S)
        return ending().pop()


def serve(programs: Path, home: Path):
    assert os.getpid() == 1, "this would mount over the machine's own /etc/hosts"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    for name, text in (("hosts", "127.0.0.1 localhost\n"), ("nsswitch.conf", "hosts: files\n")):
        (home / name).write_text(text)
        subprocess.run(["mount", "--bind", home / name, f"/etc/{name}"], check=True)
    plane = ControlPlane(programs, home)
    plane.start(NODES, GPUS_PER_NODE)
    kubelet = Kubelet(plane)
    kubelet.serve_logs()
    print("ready", flush=True)
    while not select.select([sys.stdin], [], [], 0.2)[0]:
        kubelet.step()


if __name__ == "__main__":
    serve(*map(Path, sys.argv[1:]))
