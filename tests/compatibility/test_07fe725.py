"""The specs, pins, measurements and logs that commit 07fe725 stored open whole."""

import json
import shutil
from pathlib import Path

import pytest

from tests.compatibility import interface

FILES = Path(__file__).parent / "07fe725"
OLD = json.loads((FILES / "interface.json").read_text(encoding="utf-8"))
RUNS = {"phases": "phases-oom.log", "pinned": "pinned.log", "weak": "weak.log"}


@pytest.fixture(autouse=True)
def _among_the_old_files(jobmatrix, tmp_path):
    shutil.copytree(FILES, tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize("spec", OLD["plans"])
def test_a_spec_with_its_pins_and_measurements_gives_the_same_jobs(jobmatrix, spec):
    result = jobmatrix("plan", f"{spec}.yaml", "--format", "json")
    assert result.status == 0
    assert interface.solved(result.out) == OLD["plans"][spec]


def test_the_starter_spec_renders(jobmatrix):
    assert jobmatrix("render", "starter.yaml").status == 0


@pytest.mark.parametrize(("spec", "log"), RUNS.items())
def test_a_recorded_log_is_not_recorded_twice(jobmatrix, spec, log):
    path = Path(f"{spec}.measurements.yaml")
    assert jobmatrix("diagnose", log, "--record", f"{spec}.yaml").status == 0
    assert path.read_bytes() == (FILES / path).read_bytes()


@pytest.mark.parametrize(("spec", "log"), RUNS.items())
def test_a_log_still_names_its_job(jobmatrix, spec, log):
    path = Path(f"{spec}.measurements.yaml")
    path.unlink()
    assert jobmatrix("diagnose", log, "--record", f"{spec}.yaml").status == 0
    assert path.exists()
    plan = jobmatrix("plan", f"{spec}.yaml", "--format", "json")
    assert interface.solved(plan.out) == OLD["plans"][spec]
