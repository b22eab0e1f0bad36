"""`--smoke` and `tune`, from a machine that does not mount the volume."""

import json

from tests.run.runner import tuned


def test_a_smoke_test_saves_and_resumes(project):
    project.define()
    result = json.loads(project.jobmatrix("submit", "spec.yaml", "--smoke", "--format=json"))
    (job,) = result["jobs"]
    assert [job[check] for check in ("passed", "starts", "saves", "resumes")] == [True] * 4
    assert result["submission"].startswith(f"/mnt/runs/{project.name}/smoke-")


def test_tune_pins_the_measured_best_and_deletes_the_trials_checkpoints(project):
    project.define(
        model=tuned.MODEL,
        node_types={"box": {"gpu": "t4", "gpus": 1, "nodes": [1]}},
        phases=[tuned.PHASE],
        launch={"command": "bash t.sh", "launcher": "srun"},
        kubernetes={"restarts": 0},
    )
    (project.directory / "t.sh").write_text(tuned.trainer())
    assert "out of memory" in project.jobmatrix("tune", "spec.yaml", "--trials=3")
    assert [pin["micro_batch"] for pin in tuned.pins(project.directory)] == [2]
    trials = tuned.started(project.directory)
    assert sorted(micro_batch for micro_batch, _, _ in trials) == [2, 4, 8]
    assert not any(project.on_the_claim(folder).exists() for _, _, folder in trials)
