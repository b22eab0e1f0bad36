"""What commit 30729d9 stored opens whole, and what it generated can be upgraded.

That commit pinned the spec, ran three of its Slurm scripts around a stand-in for Megatron, and
recorded the two jobs that finished. results.json holds what its `plan` and `report` then said.
"""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.compatibility import interface

FILES = Path(__file__).parent / "30729d9"
OLD = json.loads((FILES / "results.json").read_text(encoding="utf-8"))
MEASUREMENTS = Path("sweep.measurements.yaml")


@pytest.fixture(autouse=True)
def _among_the_old_files(jobmatrix, tmp_path):
    shutil.copytree(FILES, tmp_path, dirs_exist_ok=True)


def record_finished_jobs(jobmatrix):
    logs = sorted(Path("logs").glob("*.1[12].log"))
    assert jobmatrix("diagnose", *logs, "--record", "sweep.yaml").status == 0


def test_the_spec_with_its_pins_and_measurements_gives_the_same_jobs(jobmatrix):
    result = jobmatrix("plan", "sweep.yaml", "--format", "json")
    assert (result.status, interface.solved(result.out)) == (0, OLD["plan"])


def test_the_logs_give_the_same_report(jobmatrix):
    jobs = jobmatrix("report", "logs", "--spec", "sweep.yaml", "--format", "json").json["jobs"]
    assert [{key: job[key] for key in OLD["report"][0]} for job in jobs] == OLD["report"]
    assert [[run["step_s"] for run in job["history"]] for job in jobs[:2]] == [[8.5], [9.0]]


def test_a_recorded_log_is_not_recorded_twice(jobmatrix):
    record_finished_jobs(jobmatrix)
    assert MEASUREMENTS.read_bytes() == (FILES / MEASUREMENTS).read_bytes()


def test_recording_the_logs_afresh_gives_the_same_measurements(jobmatrix):
    MEASUREMENTS.unlink()
    record_finished_jobs(jobmatrix)
    assert MEASUREMENTS.read_text() == (FILES / MEASUREMENTS).read_text()


@pytest.mark.parametrize(
    ("generated", "runner"), [("sweep.gitlab-ci.yml", ".jobmatrix"), ("jobs", "jobs/.jobmatrix")]
)
def test_render_upgrades_a_generated_file_by_its_header(jobmatrix, generated, runner):
    assert jobmatrix("render", "--check", generated).status == 1
    assert jobmatrix("render", generated).status == 0
    assert Path(runner, "__main__.py").exists()
    assert jobmatrix("render", "--check", generated).status == 0
    jobs = jobmatrix("validate", generated, "--format", "json").json["jobs"]
    assert [job["global_batch"] for job in jobs] == [OLD["plan"][0]["global_batch"]]


@pytest.mark.parametrize("job", [OLD["plan"][0]["name"] + ".sbatch", "sweep--lab_2x*"])
def test_an_upgraded_submit_sh_takes_the_same_arguments(jobmatrix, job):
    jobmatrix("render", "jobs")
    usage = subprocess.check_output(["jobs/submit.sh", "--help"], text=True)
    assert all(flag in usage for flag in ("--wait", "--dry-run", "--test-only", "--resume DIR"))
    commands = subprocess.check_output(["jobs/submit.sh", "--dry-run", job], text=True)
    assert [line.split()[-1] for line in commands.splitlines()] == [
        f"jobs/{OLD['plan'][0]['name']}.sbatch"
    ]


def test_a_pin_of_full_recompute_still_covers_every_layer(jobmatrix):
    jobs = jobmatrix("plan", "recomputed.yaml", "--format", "json").json["jobs"]
    assert [(job["name"], job["recompute_layers"]) for job in jobs] == [
        ("full--DGXA100-40GB_2x8x4x8_tp8pp1_zero1_recompute-full", None),
        ("full--DGXA100-40GB_4x8x1x8_tp4pp1_zero1_recompute-full", None),
    ]
