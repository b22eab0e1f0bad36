"""A spec whose jobs run on the test cluster, from a machine that does not mount the volume."""

import json
import re
import sys
import time
from pathlib import Path

import yaml

from tests.integration.kubernetes.cluster import PATIENCE_S

JOBMATRIX = (sys.executable, "-m", "matrix")
PHASE = {"name": "1", "global_batch": 8, "lr": "1e-3", "steps": 3}
NEXT = PHASE | {"name": "2", "continues": True}
LAUNCH = {
    "command": "train.py",
    "launcher": "srun",
    "flags": False,
    "progress": 'cat "$CHECKPOINT_DIR/step" 2>/dev/null',
}
# Each pod runs it once. It trains a step every 0.2 s, and saves when told to and at the end.
# At step 2 it waits while the file `hold` exists.
STAND_IN = """\
import os, pathlib, signal, sys, time
saved = pathlib.Path(os.environ["CHECKPOINT_DIR"], "step")
told = []
signal.signal(signal.SIGUSR1, lambda *_: told.append(True))
step, last = int(os.environ["JOBMATRIX_SAVED_STEP"]), int(os.environ["STEPS"])
while step < last and not told:
    time.sleep(0.2)
    if step != 2 or not os.path.exists("hold"):
        step += 1
        print(f"jobmatrix: step={step} step_s=0.2 loss=1", flush=True)
if os.environ["JOBMATRIX_NODE_RANK"] == "0":
    saved.write_text(str(step))
"""


class Project:
    """Its files lie on the claim, which pods mount at /mnt. This machine has nothing there."""

    def __init__(self, name, cluster, home):
        self.name, self.cluster, self.home = name, cluster, home
        self.directory = cluster.claim / name
        self.directory.mkdir()
        (self.directory / "train.py").write_text(STAND_IN)

    def define(self, kubernetes=(), **keys):
        section = {
            "image": "ignored",
            "volumes": {"shared": "/mnt"},
            "workdir": f"/mnt/{self.name}",
            "checkpoint_root": "/mnt/runs",
            "restarts": 3,
        }
        spec = {
            "version": 1,
            "node_types": {"box": {"gpu": "t4", "gpus": 1, "nodes": [2]}},
            "phases": [PHASE],
            "launch": LAUNCH,
            **keys,
            "name": self.name,
            "kubernetes": section | dict(kubernetes),
        }
        (self.directory / "spec.yaml").write_text(yaml.safe_dump(spec))

    def attempt(self, *command, **variables):
        variables = {"HOME": str(self.home), **variables}
        return self.cluster.run(*command, cwd=self.directory, variables=variables)

    def jobmatrix(self, *arguments, **variables):
        """What the command prints. It must succeed."""
        result = self.attempt(*JOBMATRIX, *arguments, **variables)
        assert result.returncode == 0, result.stdout + result.stderr + self.log
        return result.stdout

    def spawn(self, *command, **variables):
        variables = {"HOME": str(self.home), **variables}
        log = self.home / "trace"
        return self.cluster.spawn(*command, log=log, cwd=self.directory, variables=variables)

    def submit(self, *arguments):
        """Returns the submission."""
        printed = json.loads(self.jobmatrix("submit", "spec.yaml", "--format=json", *arguments))
        self.ids = [job["id"] for job in printed["jobs"]]
        return printed["submission"]

    def status(self, submission, **variables):
        printed = self.attempt(*JOBMATRIX, "status", submission, "--format=json", **variables)
        assert printed.stdout, printed.stderr
        return json.loads(printed.stdout)["jobs"]

    def on_the_claim(self, path):
        return self.cluster.claim / Path(path).relative_to("/mnt")

    @property
    def log(self):
        """Those of all its jobs, oldest first."""
        paths = self.cluster.claim.glob(f"runs/{self.name}/*/logs/*.log")
        return "".join(p.read_text() for p in sorted(paths, key=lambda p: p.stat().st_mtime))

    def wait_until(self, test):
        deadline = time.monotonic() + PATIENCE_S
        while not (found := test()):
            assert time.monotonic() < deadline, self.log
            time.sleep(0.2)
        return found

    def wait_for(self, pattern):
        def search():
            log = self.log
            found = re.search(pattern, log, re.DOTALL)
            assert found or "jobmatrix: stopped" not in log, log
            return found

        return self.wait_until(search)

    def objects(self, kinds="jobs,services,pods"):
        """Those that any submission has created."""
        selector = "--selector=app.kubernetes.io/managed-by=jobmatrix"
        return json.loads(self.cluster.kubectl("get", kinds, selector, "--output=json"))["items"]

    def pod(self, job_id, rank):
        """The name of the job's running pod of this rank."""
        running = [pod for pod in self.objects("pods") if pod["status"]["phase"] == "Running"]
        names = (pod["metadata"]["name"] for pod in running)
        return next(name for name in names if name.startswith(f"{job_id}-{rank}-"))

    def close(self):
        selector = "--selector=app.kubernetes.io/managed-by=jobmatrix"
        self.cluster.kubectl("delete", "jobs", selector, "--wait=false")
