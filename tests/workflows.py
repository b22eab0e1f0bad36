"""What the tests of generated GitHub workflows share."""

import subprocess

import yaml

from tests.specs import HOSTILE

WORKFLOW = ".github/workflows/train.yml"
# What GitHub's parser, its expressions or its `env` would change.
AWKWARD = {
    "TEXT": HOSTILE,
    "EXPRESSION": "${{ github.token }} $\\{{ x }} $${{",
    "RATE": "3e-4",
    "OCTAL": "010",
    "SWITCH": "on",
    "http_proxy_name": "lower",
    "HTTP_PROXY_NAME": "upper",
    "GITHUB_LIKE": "JOBS",
}


def job_of(text):
    [job] = yaml.safe_load(text)["jobs"].values()
    return job


def steps_of(text):
    return {step["name"]: step for step in job_of(text)["steps"] if "run" in step}


def commit(directory):
    git = "git init -q && git add -A && git -c user.name=t -c user.email=t@t.test commit -qm t"
    subprocess.run(git, shell=True, cwd=directory, check=True)


def act_command(act, home, **inputs):
    """Run the workflow on this machine. Start it where there is no network but loopback."""
    return [
        *("env", "ACT_DISABLE_VERSION_CHECK=1", f"DOCKER_HOST=unix://{home}/none", f"HOME={home}"),
        *(act, "workflow_dispatch", "-W", WORKFLOW, "-P", "self-hosted=-self-hosted"),
        *("-s", "GITHUB_TOKEN=none", "--no-cache-server", "--container-daemon-socket", "-"),
        *("--action-offline-mode", "--artifact-server-addr", "127.0.0.1"),
        *("--cache-server-addr", "127.0.0.1"),
        *(f"--input={name}={value}" for name, value in inputs.items()),
    ]
