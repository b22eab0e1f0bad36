"""The spec, pins, measurements and logs that commit 30729d9 stored open whole.

That commit pinned the spec, ran three of its Slurm scripts around a stand-in for Megatron, and
recorded the two jobs that finished. results.json holds what its `plan` and `report` then said.
"""

import json
import shutil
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
