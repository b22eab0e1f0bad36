"""What render writes for a sweep validates, and imports back."""

import shutil
from pathlib import Path

import pytest
import yaml

from tests.specs import HOSTILE, spec_text

LADDER = Path(__file__).parents[3] / "examples/ladder.yaml"


def phase(name, **keys):
    common = {"seq_len": 128, "global_batch": 256, "lr": "1e-3", "max_micro_batch": 8}
    return {"name": name, **common, **keys}


SWEEPS = {
    "seeds": {"variables": {"SEED": [1, 2, 3], "NOTE": [HOSTILE, "n4"]}},
    "gaps": {"variables": {"A": [1, 2], "B": ["x", "y"]}, "exclude": [{"A": 2, "B": "y"}]},
    "models": {"model": ["gpt2", "bert-base"], "phases": [phase("a", tokens_per_parameter=20)]},
    "training": {"training": {"tp": [1, 2], "optimizer": ["adamw", "sgd"]}},
    "lengths": {"phases": [phase("a", seq_len=[128, 512], tokens="1B", lr=["1e-3", "2e-3"])]},
    "anneals": {
        "variables": {"SEED": [1, 2]},
        "phases": [phase("main", steps=100), phase("anneal", steps=[10, 20], lr="1e-4")],
    },
    "paired": {"phases": [phase("a", steps=[100, 200]), phase("b", steps=[10, 20])]},
    "late variants": {
        "phases": [phase("main", steps=100), phase("anneal", steps=10)],
        "variants": {"tp2": None, "n4": {"phases": {"anneal": {"steps": 20, "lr": "1e-4"}}}},
    },
}


def what_runs(jobmatrix, spec):
    assert jobmatrix("render", spec, "-o", "again.yml").status == 0
    jobs = jobmatrix("validate", "again.yml", "--format", "json").json["jobs"]
    return sorted(
        sorted(pair for pair in job["variables"].items() if "JOBMATRIX_" not in pair[0])
        for job in jobs
    )


def round_trip(jobmatrix):
    assert jobmatrix("render", "spec.yaml", "-o", "ci.yml").status == 0
    assert jobmatrix("render", "spec.yaml", "--format", "slurm", "-o", "jobs").status == 0
    for arguments in (["ci.yml"], ["ci.yml", "--spec", "spec.yaml"], ["jobs"]):
        problems = jobmatrix("validate", *arguments, "--format", "json").json["problems"]
        assert [problem for problem in problems if problem["severity"] != "note"] == []
    imported = jobmatrix("import", "ci.yml", "-o", "back.yaml")
    assert (imported.status, "warning" in imported.err) == (0, False), imported.err
    assert what_runs(jobmatrix, "back.yaml") == what_runs(jobmatrix, "spec.yaml")
    return yaml.safe_load(Path("back.yaml").read_text())


@pytest.mark.parametrize("sweep", SWEEPS)
@pytest.mark.slow
def test_a_sweep_comes_back(jobmatrix, write, sweep):
    write("spec.yaml", spec_text(node={"nodes": [1, 2]}, **SWEEPS[sweep]))
    back = round_trip(jobmatrix)
    assert ("variants" in back) == (sweep in ("models", "lengths", "late variants"))


@pytest.mark.slow
def test_the_ladder_gives_36_exact_jobs_and_comes_back(jobmatrix):
    assert len(LADDER.read_text().splitlines()) < 30
    shutil.copy(LADDER, "spec.yaml")
    jobs = jobmatrix("plan", "spec.yaml", "--format", "json").json["jobs"]
    batches = [job["micro_batch"] * job["gradient_steps"] * job["nodes"] * 8 for job in jobs]
    assert batches == [256] * 24 + [512] * 6 + [1024] * 6
    back = round_trip(jobmatrix)
    assert (back["variables"]["SEED"], len(back["variants"])) == (["1", "2"], 6)
