"""Run the parts of a generated script that need no Slurm, in real bash."""

import os
import subprocess

from matrix.run.targets.script import script_context


def bash(script, variables=None, cwd=None):
    environment = {"PATH": os.environ["PATH"], **(variables or {})}
    return subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script],
        env=environment,
        cwd=cwd,
        capture_output=True,
        check=True,
        timeout=60,
    ).stdout.decode()


def outputs(solution, script):
    """What `script(context)` prints in each job. A shared script and a job's own must agree."""
    shared = script(script_context(solution.spec, solution.jobs))
    results = {}
    for job in solution:
        results[job.name] = bash(shared, job.variables)
        own = bash(script(script_context(solution.spec, [job])), job.variables)
        assert sorted(own.split()) == sorted(results[job.name].split())
    return results


def flags(solution):
    def script(context):
        return context["train"]["flags"] + '\nprintf "%s\\n" "${training_command[@]}"'

    return {name: text.splitlines() for name, text in outputs(solution, script).items()}
