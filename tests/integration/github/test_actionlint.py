"""Generated workflows, put to actionlint, which runs shellcheck too, and to `validate`."""

import subprocess
from pathlib import Path

import pytest

from matrix.catalog.lookup import workload_names
from tests.manual import BLOCK, ROOT
from tests.specs import spec_text
from tests.workflows import AWKWARD

ON_KUBERNETES = {"image": "trainer", "volumes": {"data": "/data"}, "checkpoint_root": "/data/runs"}
AFTER = [{"name": "eval", "command": "evaluate.py --note '${{ x }}'", "gpus": 1}]
SPECS = {
    "awkward ${{ name }}": {
        "name": "it's: ${{ 1 }}",
        "variables": AWKWARD,
        "phase": {"after": AFTER},
    },
    "kubernetes": {"kubernetes": ON_KUBERNETES, "variables": AWKWARD},
    "reviewed": {
        "github": {
            "runs_on": ["self-hosted", "linux"],
            "environment": "a: b",
            "secrets": ["HF_TOKEN"],
        }
    },
    "sweep": {"variables": {"SEED": list(range(300))}},
}


def lint(require, jobmatrix, *specs):
    require("shellcheck")
    paths = [Path(f"workflow-{number}.yml") for number in range(len(specs))]
    for spec, path in zip(specs, paths, strict=True):
        result = jobmatrix("render", spec, "--format", "github", "-o", path)
        assert result.status == 0, result.err
        result = jobmatrix("validate", path, "--spec", spec)
        assert result.status == 0, result.out + result.err
    done = subprocess.run([require("actionlint"), *paths], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_it_passes_every_workload(require, jobmatrix):
    lint(require, jobmatrix, *workload_names())


@pytest.mark.parametrize("name", SPECS)
def test_it_passes_what_a_spec_can_add(require, jobmatrix, write, name):
    spec = write(f"{name}.yaml", spec_text(launch={"command": "train.py"}, **SPECS[name]))
    lint(require, jobmatrix, spec)


def test_it_passes_the_manuals_freshness_workflow(require, write):
    blocks = BLOCK.findall((ROOT / "docs/github.md").read_text(encoding="utf-8"))
    (text,) = (body for _, title, body in blocks if title.endswith("fresh.yml"))
    path = write("fresh.yml", text)
    done = subprocess.run([require("actionlint"), path], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
