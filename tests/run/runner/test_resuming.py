"""Resuming, moving and editing a run, with real jobs on this machine."""

import shutil

import pytest

from matrix.run.runner.record import RECORD_NAME
from tests.run.runner.local import ANNEAL, PHASE, TRAINER


def stop_at(project, step, *flags):
    project.write("quit-at", step)
    assert project.run(*flags).status == 1
    project.remove("quit-at")


def test_a_run_moves_to_other_nodes_and_back(project):
    project.define(nodes=[2], phases=[PHASE, ANNEAL])
    stop_at(project, 1)
    stop_at(project, 3, "--resume", project.submission.directory, "--nodes", "1")
    assert project.resume().status == 0
    assert [(line[2], line[5]) for line in project.trace("box_2")] == list(
        zip("123456", "211222", strict=True)
    )
    assert not project.path("box_1").exists()
    assert [attempt.nodes for attempt in project.record("box_2").attempts] == [2, 1, 2, 2]


def test_two_runs_that_could_be_meant_are_listed_and_a_folder_settles_it(project):
    project.define(nodes=[1, 2])
    stop_at(project, 2)
    refusal = project.resume("--nodes", "4")
    assert (refusal.status, "the submission has box_1, box_2" in refusal.err) == (1, True)
    assert project.run("--resume", project.path("box_2"), "--nodes", "4").status == 0
    assert (project.steps("box_1"), project.steps("box_2")) == ([1, 2], [1, 2, 3, 4])


def test_a_change_is_refused_by_name_and_recorded_once_accepted(project):
    project.define(variables={"DATA": "a"})
    stop_at(project, 2)
    project.define(phases=[{**PHASE, "global_batch": 16, "lr": 0.5}], variables={"DATA": "b"})
    refusal = project.resume()
    assert (refusal.status, len(project.queued())) == (1, 1)
    for change in ("global_batch was 8, and is now 16", "lr was 0.1", "$DATA was a, and is now b"):
        assert change in refusal.err
    assert project.resume("--accept-changes").status == 0
    changes = project.record().phases[0].changes
    assert {(each.key, each.from_step) for each in changes} == {
        ("global_batch", 2),
        ("lr", 2),
        ("$DATA", 2),
    }


def test_a_job_that_saved_nothing_may_change_freely(project):
    project.define("exit 1", launch={"command": "bash t.sh --typo"})
    assert project.run().status == 1
    project.define()
    assert project.resume().status == 0


def test_a_finished_run_is_not_queued_again_but_can_grow(project):
    project.define()
    assert project.run().status == 0
    assert (project.resume().status, len(project.queued())) == (0, 1)

    project.define(phases=[{**PHASE, "lr": 0.5}])
    assert project.resume().status == 1

    project.define(phases=[{**PHASE, "steps": 5}, ANNEAL])
    result = project.resume()
    assert (result.status, "now ends at step 5, not 4" in result.err) == (0, True)
    assert [line[1] for line in project.trace()] == ["main"] * 5 + ["anneal"] * 2

    project.define(phases=[{**PHASE, "steps": 6}, ANNEAL])
    refusal = project.resume("--accept-changes")
    assert (refusal.status, "phase anneal has trained on" in refusal.err) == (1, True)


def test_a_sweep_that_grows_keeps_its_checkpoints(project):
    project.define(variables={"DEBUG": 1})
    stop_at(project, 2)
    project.define(phases=[{**PHASE, "lr": [0.1, 0.2]}])
    assert project.resume().status == 0
    assert [line[4] for line in project.trace()] == ["0.1"] * 4
    assert [line[4] for line in project.trace("box_1_lr0.2")] == ["0.2"] * 4


def test_a_later_phase_s_sweep_branches_and_moves(project):
    project.define(phases=[PHASE, {**ANNEAL, "lr": [0.01, 0.02]}])
    stop_at(project, 5)
    assert project.resume("--nodes", "2").status == 0
    for lr in ("0.01", "0.02"):
        assert [line[4] for line in project.trace(f"box_1_lr{lr}")] == ["0.1"] * 4 + [lr] * 2
    runs = ("box_1", "box_1_lr0.01", "box_1_lr0.02")
    assert len({project.record(run).run_id for run in runs}) == 3


def test_a_resume_that_finds_no_run_is_refused(project, tmp_path):
    project.define()
    (tmp_path / "empty").mkdir()
    refusal = project.run("--resume", "empty")
    assert (refusal.status, "holds no run" in refusal.err) == (1, True)


@pytest.mark.parametrize("flags", [(), ("--nodes", "2")])
def test_a_run_has_one_writer(project, flags):
    project.define()
    project.write("hold-at", 2)
    project.start()
    project.wait_for_step(2)
    refusal = project.resume(*flags)
    assert (refusal.status, "only one job may write" in refusal.err, len(project.queued())) == (
        1,
        True,
        1,
    )


def test_a_user_s_own_directory_is_guarded_across_submissions(project, tmp_path):
    own = tmp_path / "mine"
    project.define(variables={"CHECKPOINT_DIR": str(own)})
    project.write("hold-at", 2)
    project.start()
    project.wait_for_step(2, own)
    assert "only one job may write" in project.run().err
    project.cancel()
    project.remove("hold-at")
    assert "lr was 0.1" in project.run("--lr", "0.3").err
    assert project.run().status == 0
    assert (own / "step").read_text() == "4\n"


def test_the_record_moves_in_with_the_checkpoints_and_holds_no_secret(project, monkeypatch):
    monkeypatch.setenv("FROM_THE_SHELL", "s3cret-a")
    variables = {"HF_TOKEN": "s3cret-b", "URL": {"value": "$FROM_THE_SHELL/x", "expand": True}}
    launch = {"command": "bash t.sh --api-key s3cret-c --db pg://me:s3cret-d@host/a"}
    trainer = (
        f'[[ -z $(ls -A "$CHECKPOINT_DIR") ]] || exit 1; echo "id $JOBMATRIX_RUN_ID"\n{TRAINER}'
    )
    project.define(trainer, variables=variables, launch=launch)
    result = project.run()
    assert (result.status, f"id {project.record().run_id}\n" in result.out) == (0, True)
    assert (project.path() / RECORD_NAME).is_file()
    files = [path for path in project.root.rglob("*") if path.is_file()]
    assert [path for path in files if b"s3cret" in path.read_bytes()] == []


def test_a_damaged_record_is_named(project):
    project.define()
    stop_at(project, 2)
    (project.path() / RECORD_NAME).write_text("{")
    refusal = project.resume()
    assert (refusal.status, f"{RECORD_NAME} is damaged" in refusal.err) == (1, True)


def test_a_copied_submission_resumes_in_its_new_place(project, tmp_path):
    project.define()
    stop_at(project, 2)
    copy = shutil.copytree(project.submission.directory, tmp_path / "copy")
    assert project.run("--resume", copy).status == 0
    assert ((copy / "box_1/step").read_text(), project.steps()) == ("4\n", [1, 2])


def test_a_move_keeps_what_the_trainer_cannot_change_or_names_node_counts(project):
    trainer = {"base": "generic", "fixed_on_resume": {"dp": "its data loader refuses"}}
    model = {"family": "gpt2", "layers": 2, "hidden": 32, "heads": 2, "vocab": 64}
    keys = {"trainer": trainer, "model": model, "training": {"tp": "auto"}}
    project.define(nodes=[2], gpus=2, phases=[{**PHASE, "seq_len": 16}], **keys)
    stop_at(project, 2)
    refusal = project.resume("--nodes", "1")
    assert (refusal.status, "2 or 4 nodes" in refusal.err) == (1, True), refusal.err
    assert project.resume("--nodes", "4").status == 0
    layouts = [attempt.layout for attempt in project.record("box_2").attempts]
    assert [(layout["dp"], layout["tp"]) for layout in layouts] == [("4", "1"), ("4", "2")]
