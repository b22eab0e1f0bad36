"""A repository with a spec, whose pipeline runs on the test cluster."""

import re
import shlex
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

import yaml

from matrix.cli.main import run
from tests.integration.slurm.cluster import PATIENCE_S, kill_group, wait_until
from tests.specs import ci_jobs

SPEC = {
    "version": 1,
    "name": "t",
    "node_types": {"box": {"gpu": "t4", "gpus": 2, "nodes": [1]}},
    "phases": [{"name": "1", "global_batch": 16, "lr": "1e-3", "max_micro_batch": 2}],
}
JOB = "t--box"


@dataclass
class RunningJob:
    process: subprocess.Popen
    trace: Path

    @property
    def log(self):
        return self.trace.read_text()

    @property
    def slurm_id(self):
        return self.wait_for(r"Slurm job (\d+)")[1]

    def wait_for(self, pattern):
        return wait_until(lambda: re.search(pattern, self.log), lambda: f"{pattern}:\n{self.log}")

    def finish(self):
        return self.process.wait(PATIENCE_S)


class Project:
    def __init__(self, directory, cluster, require):
        self.directory = directory / "the checkout"
        self.home = directory / "home 100%j"
        self.cluster = cluster
        self._require = require
        self._started = []
        self.directory.mkdir()
        self.home.mkdir()

    def write(self, name, text):
        (self.directory / name).write_text(text)

    def define(self, script=None, **keys):
        """A small spec with these keys, which runs `script` unless it has its own `launch`."""
        self.write("spec.yaml", yaml.safe_dump({**SPEC, **keys}))
        if script:
            self.write("run.sub", f"#!/bin/bash\n{script}\n")
        self.render()

    def render(self, *flags, spec=None):
        """Writes both the pipeline and the plain scripts."""
        command = ["render", str(spec or self.directory / "spec.yaml"), *flags, "-o"]
        assert run([*command, str(self.directory / ".gitlab-ci.yml")]) == 0
        assert run([*command, str(self.directory / "jobs"), "--format", "slurm"]) == 0

    def attempt(self, *command, **variables):
        variables = {"HOME": str(self.home), **variables}
        return self.cluster.attempt(*command, cwd=self.directory, variables=variables)

    def submit(self, *arguments, **variables):
        """Runs submit.sh, and waits. Returns each job's final state and log by its name."""
        status, output = self.attempt("jobs/submit.sh", *arguments, **variables)
        assert status == 0, output
        wait_until(lambda: not self.cluster.queue(), "the jobs to end")
        results = {}
        for job_id, name in re.findall(r"^(\d+) (\S+)$", output, re.MULTILINE):
            log = "".join(path.read_text() for path in self.home.rglob(f"{name}.{job_id}.log"))
            results[name] = (self.cluster.job(job_id)["JobState"], log)
        return results

    def start_waiting(self, *arguments, **variables):
        return self.spawn(["jobs/submit.sh", "--wait", *arguments], variables)

    def gitlab_ci_local(self, *arguments):
        pipeline = self.start_gitlab_ci_local(*arguments)
        return pipeline.process.wait(2 * PATIENCE_S), pipeline.log

    def start_gitlab_ci_local(self, *arguments):
        git = "git init -q && git add . && git -c user.name=t -c user.email=t@t.test commit -qm t"
        assert self.attempt("sh", "-c", git)[0] == 0
        program = self._require("gitlab-ci-local")
        return self.spawn([program, "--force-shell-executor", "--shell-isolation", *arguments], {})

    def start(self, name=JOB, keyword="script", pipeline="7", **variables):
        """One job, started as GitLab's shell runner does it, so that a test can signal it."""
        job = ci_jobs(yaml.safe_load((self.directory / ".gitlab-ci.yml").read_text()))[name]
        lines = [*job.get("before_script", []), *job[keyword]]
        script = (
            f"set -eo pipefail\ntrap 'exit 1' TERM\n: | eval {shlex.quote(chr(10).join(lines))}"
        )
        own = {k: v["value"] if isinstance(v, dict) else v for k, v in job["variables"].items()}
        ci = {"CI_JOB_NAME": name, "CI_JOB_ID": str(len(self._started)), "CI_PIPELINE_ID": pipeline}
        return self.spawn(["bash", "-c", script], {**own, **ci, **variables})

    def spawn(self, command, variables):
        trace = self.home / f"trace-{len(self._started)}"
        variables = {"HOME": str(self.home), **variables}
        with trace.open("w") as output:
            process = self.cluster.spawn(
                *command, stdout=output, cwd=self.directory, variables=variables
            )
        self._started.append(process)
        return RunningJob(process, trace)

    def passes(self, name=JOB, **options):
        job = self.start(name, **options)
        assert job.finish() == 0, job.log
        return job.log

    def close(self):
        for process in self._started:
            if process.poll() is None:
                kill_group(process, signal.SIGKILL)
                process.wait()
        self.cluster.reset()
